import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import evojax_es as es

Pair = collections.namedtuple("Pair", "left right")
SPACE = {
    "rate": es.Real(1e-6, 1e-1, log=True),
    "grid": es.Real([0, 10, 20], [1, 11, 21], shape=(2, 3)),
    "whole": Pair(es.Integer([-5, 0], [-3, 9]), es.Integer(-(2**31) + 1, 2**31 - 1)),
    "levels": [es.Categorical(3, shape=2), es.Categorical([0.1, 2.5, -7]), es.Categorical([16, 32])],
    "bits": (es.Bits(5), es.Bits(40, packed=True)),
}


def first_batch(space, rows, x0=None):
    algorithm = es.MMES(rows, rows)
    return algorithm.ask(algorithm.init(jax.random.key(0), es.Problem(None, space), x0))


def assert_inside(x):
    assert np.all((x["rate"] >= np.float32(1e-6)) & (x["rate"] <= np.float32(0.1)))
    offsets = np.asarray(x["grid"]) - [0, 10, 20]
    assert 0 <= offsets.min() <= offsets.max() <= 1
    assert [set(column) for column in np.asarray(x["whole"].left).T] == [{-5, -4, -3}, set(range(10))]
    assert [set(np.ravel(value)) for value in x["levels"]] == [{0, 1, 2}, set(np.float32([0.1, 2.5, -7])), {16, 32}]
    assert (x["bits"][0].dtype, x["bits"][1].dtype, x["bits"][1][:, 1].max()) == (bool, np.uint32, 255)


def test_a_nested_space_starts_uniform_and_stays_inside():
    x, state = first_batch(SPACE, 3000)
    assert_inside(x)
    assert stats.kstest(np.log10(x["rate"]), "uniform", (-6, 5)).pvalue > 0.01
    assert stats.kstest(np.asarray(x["whole"].right, float), "uniform", (-(2**31), 2**32)).pvalue > 0.01
    algorithm = es.MMES(3000, 3000, recombination="intermediate")
    assert_inside(algorithm.ask(algorithm.tell(state, np.zeros(3000)))[0])


def test_any_candidate_can_start_another_search():
    x, _ = first_batch(SPACE, 3000)
    again, _ = first_batch(SPACE, 3000, x0=x)
    np.testing.assert_allclose(again.pop("rate"), x.pop("rate"), rtol=2e-6)
    jax.tree.map(np.testing.assert_array_equal, again, x)


def test_like_keeps_structure_dtypes_and_other_leaves():
    params = {
        "w": np.full((2, 3), 5, np.float32),
        "b": jnp.ones(2, jnp.bfloat16),
        "ids": jnp.arange(2),
        "act": jnp.abs,
        "n": 2,
    }

    def loss(model):
        return model["act"](model["w"][: model["n"]] - 4).sum() + model["b"].astype(float)[model["ids"]].var()

    problem = es.Problem(loss, es.like(params))
    result = es.run(problem, es.DES(), evaluations=3000)
    assert result.history.best[0] == 6
    assert result.f == pytest.approx(float(loss(result.x)), abs=1e-6)
    assert result.f < 0.01
    assert (result.x["act"], result.x["n"], result.x["b"].dtype) == (jnp.abs, 2, jnp.bfloat16)
    x, _ = result.algorithm.ask(result.state)
    assert problem.evaluate(x).shape == (9,)


def test_bounds_keep_float64_until_a_run_starts():
    space = es.Real(1 + 1e-12, 1 + 2e-12)
    with jax.enable_x64(True):
        x = np.asarray(first_batch(space, 9)[0])
    assert 1 + 1e-12 <= x.min() < x.max() <= 1 + 2e-12


def test_levels_of_equal_value_and_other_type_do_not_mix():
    assert [first_batch(es.Categorical(levels), 2)[0].dtype for levels in ([1, 2], [1.0, 2.0])] == [
        np.int32,
        np.float32,
    ]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: es.Real(2, 1), "low ≤ high.*low=2.0, high=1.0"),
        (lambda: es.Real(np.nan, 1), "low=nan"),
        (lambda: es.Real("0", 1), "Real.low must be a number"),
        (lambda: es.Real(0, 1, log=True), "finite bounds above 0"),
        (lambda: es.Real([0, 0], 1, shape=3), r"broadcast to its shape \(3,\)"),
        (lambda: es.Real(0, 1, shape=0), "Real.shape must be a whole number of at least 1, got 0"),
        (lambda: es.Integer(3, 2), "low ≤ high"),
        (lambda: es.Integer(0, 2.5), "Integer.high must be whole"),
        (lambda: es.Integer(0, 2**31), "Integer.high must be whole, within"),
        (lambda: es.Categorical(0), "at least 1, got 0"),
        (lambda: es.Categorical("ab"), "a count or a list of values"),
        (lambda: es.Bits(0), "Bits.length"),
        (lambda: es.Problem(sum, (0, 1)), "space must hold Real"),
        (lambda: es.Problem(sum, {}), "at least one variable"),
        (lambda: es.Problem(sum, es.Real(), args=np.ones(3)), "args must be a tuple"),
        (lambda: first_batch(es.Real(0, 1e300), 2), "beyond float32"),
        (lambda: first_batch({"a": es.Integer(0, 3)}, 2, {"a": 1.5}), r"x0\['a'\] must lie in Integer.*got 1.5"),
        (lambda: first_batch({"a": es.Real()}, 2, {"b": 1}), "x0 must have the space's structure"),
        (lambda: first_batch(es.Real(shape=3), 2, [1, 2]), r"x0 must have shape \(3,\).*got shape \(2,\)"),
        (lambda: first_batch(es.Categorical([2, 4]), 2, 3), "x0 must lie in Categorical"),
        (lambda: first_batch(es.Bits(3, packed=True), 2, [8]), "x0 must lie in Bits"),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
