"""A sweep over a dict of problems."""

import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es

pytestmark = pytest.mark.xdist_group("study")


def distance(x, centre):
    return jnp.sum((x - centre) ** 2)


# Integers throughout, so that no rounding depends on the batch.
BOX = es.Integer(-30, 30, 3)
PROBLEMS = {
    "near": es.Problem(distance, BOX, args=(np.array([1, 2, 3]),), optimum=0),
    "007": es.Problem(distance, BOX, args=(np.array([-20, 5, 9]),), optimum=0),
    "ones": es.Problem(lambda x: float(np.sum(x)), es.Integer(0, 9, 2), maximize=True, host=True),
}
OPTIONS = {"grid": {"min_integer_step": [0.1, 1.0]}, "seeds": [4, 9], "generations": 6}
MMES = es.MMES(offspring=14)


@pytest.fixture(scope="module")
def study():
    return es.sweep(PROBLEMS, MMES, **OPTIONS)


def test_each_problem_has_its_own_sweep(study):
    assert repr(study) == "Study(3 problems × 2 configurations × 2 seeds)"
    for index, (name, problem) in enumerate(PROBLEMS.items()):
        alone = es.sweep(problem, MMES, **OPTIONS)
        np.testing.assert_array_equal(study.f[index], alone.f)
        np.testing.assert_array_equal(study[name][1, 0].history.mean, alone[1, 0].history.mean)
        assert study[name].table().equals(alone.table())
    assert study.table().problem.tolist() == np.repeat(list(PROBLEMS), 4).tolist()
    np.testing.assert_array_equal(study.table().f, study.f.ravel())
    np.testing.assert_array_equal(study.summary()["median"], np.median(study.f, axis=2).ravel())
    np.testing.assert_array_equal(study[["ones", "near"]].f, study.f[[2, 0]])


def test_a_saved_study_opens(study, tmp_path):
    study.save(tmp_path / "study.npz")
    for like in (None, PROBLEMS):
        opened = es.load(tmp_path / "study.npz", like)
        assert opened.table().equals(study.table())
        np.testing.assert_array_equal(opened["007"][1, 1].x, study["007"][1, 1].x)


def test_an_interrupted_study_goes_on(study, tmp_path):
    calls = []

    def interrupting(x):
        calls.append(x)
        if len(calls) == 150:
            raise KeyboardInterrupt
        return float(np.sum(x))

    problems, path = PROBLEMS | {"ones": PROBLEMS["ones"].replace(objective=interrupting)}, tmp_path / "study.npz"
    with pytest.raises(es.Interrupted) as caught:
        es.sweep(problems, MMES, checkpoint=path, **OPTIONS)
    for so_far in (caught.value.result, es.load(path)):
        assert so_far.unfinished.sum(axis=(1, 2)).tolist() == [0, 0, 3]
    assert es.sweep(problems, MMES, checkpoint=path, **OPTIONS).table().equals(study.table())
    assert len(calls) < study["ones"].evaluations.sum() + 20


@pytest.mark.parametrize(
    ("problems", "message"),
    [({}, "a dict of at least one"), ({1: PROBLEMS["near"]}, "named by texts"), ({"a": 3}, "problem 'a' must be")],
)
def test_bad_problems_are_refused(problems, message):
    with pytest.raises((TypeError, ValueError), match=message):
        es.sweep(problems)


def test_an_unknown_name_lists_the_known(study):
    with pytest.raises(KeyError, match="'near', '007', 'ones'"):
        study[0]
