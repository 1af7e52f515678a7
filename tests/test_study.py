"""A sweep over a dict of problems."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es
from evojax_es.loop import lockstep
from evojax_es.running import programs
from evojax_es.running.alternating import AlternatingBlock
from evojax_es.running.plan import Plan
from evojax_es_kernels import platform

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
        if len(calls) == study["ones"].evaluations[0, 0] + 3:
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


def test_a_batch_of_several_problems_is_cut_and_grown(study, tmp_path):
    traced, path = {name: PROBLEMS[name] for name in ("near", "007")}, tmp_path / "study.npz"
    es.sweep(traced, MMES, checkpoint=path, **OPTIONS | {"seeds": [5, 4], "generations": 3})
    assert es.sweep(traced, MMES, checkpoint=path, **OPTIONS).table().equals(study[list(traced)].table())


@pytest.fixture
def blocks(monkeypatch):
    """Those that the latest sweep was cut into."""
    made, cut = [], Plan.blocks

    def noting(*arguments):
        made[:] = cut(*arguments)
        return made[:]

    monkeypatch.setattr(Plan, "blocks", noting)
    monkeypatch.setattr(platform, "cores", lambda: 1)
    return made


def test_only_small_data_are_copied_for_each_run(blocks):
    def planned(problems):
        with pytest.raises(ValueError, match="track must return"):
            es.sweep(problems, MMES, seeds=2, track=lambda _: 0)
        return [(len(block.places), [array.shape for array in (block.own_data or {}).values()]) for block in blocks]

    def problem(table, shift):
        return es.Problem(lambda x, table, shift: distance(x, table[:3] + shift), BOX, args=(table, shift))

    table = np.arange(20_000)
    assert planned({str(shift): problem(table.copy(), shift) for shift in range(3)}) == [(6, [(6,)])]
    assert planned({str(shift): problem(table + shift, 0) for shift in range(3)}) == [(2, [])] * 3


def test_many_objectives_share_the_algorithms_program(blocks, tmp_path, compiles_nothing):
    shapes = {"squares": jnp.square, "lengths": jnp.abs, "steps": lambda x: jnp.abs(x) // 9}
    objectives = {name: lambda x, centre, shape=shape: shape(x - centre).sum() for name, shape in shapes.items()}
    problems = {
        f"{name}/{centre}": es.Problem(objective, BOX, args=(centre,), precision=64)
        for name, objective in objectives.items()
        for centre in (3, -11)
    }
    # The second population takes two calls of the objective, and half of the second is filling.
    algorithm = es.Restarts(es.DE(4), growth=1.5, max_population=6, patience=4)
    options = {"generations": 30, "checkpoint": tmp_path / "study.npz"}
    es.sweep(problems, algorithm, **options, callback=lambda _: True, every=11)
    assert [(type(block), len(block.places)) for block in blocks] == [(AlternatingBlock, 6)]
    study = es.sweep(problems, algorithm, **options)
    for name in ("squares/-11", "steps/3"):
        host = problems[name].replace(
            objective=lambda x, c, name=name: objectives[name[: name.index("/")]](x, c), host=True
        )
        ours, theirs = study[name][0, 0], es.run(host, algorithm, generations=30, record=False)
        assert ours.history.population[-1] == 6
        np.testing.assert_array_equal(ours.history.evaluations, theirs.history.evaluations)
        np.testing.assert_allclose(ours.history.mean, theirs.history.mean)
    with compiles_nothing():
        assert es.sweep(problems, algorithm, generations=30).table().equals(study.table())


def test_objectives_that_share_a_block_keep_their_own_runs(blocks, monkeypatch):
    """The last block is padded, one objective has twice the runs, and another ends early."""

    def problem(shape, centre):
        def objective(x, centre):
            return es.Evaluation(shape(x - centre).sum(), constraints=x[0] - centre, aux={"first": shape(x[0])})

        return es.Problem(objective, BOX, args=(centre,))

    monkeypatch.setattr(platform, "cores", lambda: 2)
    cases = [(jnp.square, 3), (jnp.square, -11), (jnp.sign, 0), (jnp.abs, 7), (lambda x: x % 7, 2)]
    problems, options = {str(index): problem(*case) for index, case in enumerate(cases)}, {"seeds": 2, "target": -3}
    study = es.sweep(problems, es.DE(4), generations=40, **options)
    assert [(type(one), len(one.places), one.padded) for one in blocks] == [(AlternatingBlock, n, 6) for n in (6, 4)]
    assert study.evaluations[2].max() < study.evaluations[1].min()
    for name, one in problems.items():
        alone = es.sweep(one.replace(host=True), es.DE(4), generations=40, record=False, **options)
        np.testing.assert_array_equal(study[name].f, alone.f)
        np.testing.assert_array_equal(study[name].evaluations, alone.evaluations)
        np.testing.assert_allclose(study[name][0, 1].history.aux["first"], alone[0, 1].history.aux["first"])


@pytest.mark.parametrize(("seconds", "sizes"), [(None, [3]), (999, [1, 1, 1])])
def test_noisy_objectives_share_a_block_unless_they_are_timed(seconds, sizes, blocks):
    def problem(shape):
        return es.Problem(lambda x, key: shape(x).sum() + jax.random.randint(key, (), 0, 9), BOX, stochastic=True)

    problems = {shape.__name__: problem(shape) for shape in (jnp.abs, jnp.sign, jnp.square)}
    study = es.sweep(problems, es.DE(4), evaluations=100, seconds=seconds)
    assert [(type(block), block.padded) for block in blocks] == [(AlternatingBlock, size) for size in sizes]
    assert study["square"].f.item() == pytest.approx(es.run(problems["square"], es.DE(4), evaluations=100).f)


@pytest.mark.parametrize("has_room", [True, False])
def test_programs_outlast_a_callback_while_there_is_room(has_room, monkeypatch):
    made, new = [], programs.Program
    monkeypatch.setattr(programs, "_kept", functools.lru_cache(1)(programs._kept.__wrapped__))
    monkeypatch.setattr(programs, "Program", lambda function: made.append(function) or new(function))
    if not has_room:
        monkeypatch.setattr("evojax_es.running.block.has_room", lambda: False)
    problems, counts = {str(size): es.problems.sphere(size) for size in (1, 2)}, []
    es.sweep(problems, es.OnePlusOneES(), generations=9, callback=lambda _: counts.append(len(made)) or counts[1:])
    assert (counts[0] == counts[1]) == has_room


def test_room_is_looked_for_again_after_any_new_program(monkeypatch):
    """The objectives of a study count as one job, however many they are."""
    job = programs.programs_for("a job of many programs")
    assert programs.has_room()
    with monkeypatch.context() as patch:
        patch.setattr(programs.Path, "read_bytes", lambda _: b"4\n\n\n")
        job.of(lockstep.start)
        assert not programs.has_room()
    job.of(lockstep.finish)
    assert programs.has_room()


def test_sweep_takes_no_internal_option():
    with pytest.raises(TypeError, match="unknown option 'runs_per_program'"):
        es.sweep(PROBLEMS, MMES, runs_per_program=4)


def test_a_32_bit_run_that_has_found_the_optimum_reaches_every_target():
    problem = es.Problem(lambda x: jnp.sum(x**2) + 100.3, es.Real(-1, 1, 2), optimum=100.3)
    assert es.sweep({"a": problem}, es.DES(), generations=0, x0=np.zeros(2)).ecdf()["reached"].max() == 1
