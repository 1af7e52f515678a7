"""64 bits by themselves where 32 cannot be trusted."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es
from evojax_es.evaluation import precision

pytestmark = pytest.mark.xdist_group("precision")

DES = es.DES(4)
VALUES = np.array([7_000_000_001, 2**33, 6_999_999_999, 9_000_000_000, 2**32])


def bits_of(problem, algorithm=DES):
    return 8 * es.run(problem, algorithm, generations=0).f.dtype.itemsize


def one_of_each_pair(x, values):
    return jnp.sum(jnp.where(x, values, values[::-1] // 2))


@pytest.mark.parametrize("given_as", ["args", "closure", "jitted closure", "floats"])
def test_large_whole_numbers_add_up_exactly(given_as):
    values = VALUES.astype(float) if given_as == "floats" else VALUES.copy()
    objective = (jax.jit if given_as == "jitted closure" else lambda f: f)(lambda x: one_of_each_pair(x, values))
    wrapped = objective(jnp.ones(5, bool))  # JAX now holds a copy in 32 bits
    problem = es.Problem(objective, es.Bits(5))
    if given_as == "args":
        problem = es.Problem(one_of_each_pair, es.Bits(5), args=(values,))
    result = es.run(problem, es.GA(10), generations=30)
    assert result.f == min(np.where(x, VALUES, VALUES[::-1] // 2).sum() for x in itertools.product([0, 1], repeat=5))
    assert problem.evaluate(result.x[None]) == result.f
    # The user's own calls are as they were.
    assert jax.jit(lambda x: one_of_each_pair(x, values))(jnp.ones(5, bool)) == wrapped
    assert not jax.config.jax_enable_x64


def test_squares_of_sums_do_not_wrap_and_int32_sums_are_refused():
    weights = np.array([61_001, 40_000, 52_000, 9_000, 20_002, 80_000])
    result = es.run(es.Problem(lambda x: jnp.where(x, weights, -weights).sum() ** 2, es.Bits(6)), evaluations=2000)
    assert result.f == min(np.dot(signs, weights) ** 2 for signs in itertools.product([-1, 1], repeat=6))
    narrow = jnp.asarray(weights * 20_000, jnp.int32)
    with pytest.raises(ValueError, match="would wrap around"):
        es.run(es.Problem(lambda x: x @ narrow, es.Bits(6)))


def test_a_time_axis_and_indices_are_no_sums_under_jit():
    times = np.arange(9000)

    def fit(x):
        curve = x * 1e-3 * times
        return jax.lax.cond(x > 0, lambda: curve[times[::-1]].mean(), lambda: curve.mean())

    assert jax.eval_shape(lambda: es.run(es.Problem(fit, es.Real(-1, 1)), DES, generations=1).f).dtype == np.float32


def test_an_array_changed_in_place_is_seen():
    centre = np.zeros(2)
    problem = es.Problem(lambda x: jnp.sum((x - centre) ** 2), es.Real(3, 3, 2))
    held = jax.make_jaxpr(problem.objective)(jnp.zeros(2))
    for value in (1, 2):
        centre[:] = value
        assert es.run(problem, DES, generations=0).f == 2 * (3 - value) ** 2
    assert held.consts[0].tolist() == [0, 0]


def test_what_takes_64_bits():
    stamps, box = 1.6e9 + np.arange(50) * 20_000.125, es.Real(-1, 1, 2)
    table = np.arange(20_000)
    wide = [
        es.Problem(lambda x: es.Evaluation(x[0], x[1]), box),
        es.Problem(lambda x: x[0], es.Real(5e6, 5e6 + 1, 2)),
        es.Problem(lambda x: x[0], es.Real(0, 1e-40, 2)),
        es.Problem(lambda x: jnp.sum((x[0] + stamps) ** 2), box),
        es.Problem(lambda x: x[0] + 2**40 // (x[1] > 0).astype(int), box),
        es.Problem(lambda x: x[0], box, precision=64),
    ]
    assert [bits_of(problem) for problem in wide] == [64] * 6
    narrow = [
        es.Problem(lambda x: jnp.where(x[0] > 0, 1e12, x[1]), box),
        es.Problem(lambda x: jnp.tile(x, 10_000)[table].sum(), box),
        es.Problem(lambda x: es.Evaluation(x[0], x[1]), box, precision=32),
        es.Problem(lambda x: es.Evaluation(x[0], x[1]), es.like(jnp.zeros(2))),
    ]
    assert [bits_of(problem) for problem in narrow] == [32] * 4


def test_the_default_takes_64_bits_and_its_algorithm_repeats_the_run():
    problem = es.Problem(lambda x: jnp.sum(abs(x - 0.25)) - 3e9, es.Real(-4, 4, 2))
    result = es.run(problem, evaluations=500)
    assert (type(result.x), result.x.dtype) == (np.ndarray, np.float64)
    np.testing.assert_allclose([result.x, result.mean, result.state.mean], 0.25, atol=1e-3)
    np.testing.assert_array_equal(es.run(problem, result.algorithm, evaluations=500).x, result.x)
    assert result.algorithm.ask(result.state)[0].dtype == np.float32


def test_an_objective_that_would_differ_in_64_bits_keeps_32():
    def typed(x):
        return jax.lax.fori_loop(0, 2, lambda _, total: total + x[0], jnp.float32(0))

    def drawn(x):
        return jnp.sum((x - jax.random.normal(jax.random.key(4), (2,))) ** 2)

    def called_back(x):
        return jax.pure_callback(np.sum, jax.ShapeDtypeStruct((), np.float32), x, vmap_method="sequential")

    asking = DES.replace(float64=True)
    assert [bits_of(es.Problem(f, es.Real(-3, 3, 2)), asking) for f in (jnp.sum, typed, drawn, called_back)] == [
        64,
        32,
        32,
        32,
    ]
    with pytest.raises(ValueError, match=r"needs 64 bits.*does not trace in them"):
        es.run(es.Problem(typed, es.Real(1e9, 1e9 + 9, 2)), DES)


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        (es.Problem(lambda x: x, es.Real(1e9, 1e9 + 9)), "only a few values"),
        (es.Problem(lambda x: one_of_each_pair(x, VALUES), es.Bits(5)), "whole numbers"),
        (es.Problem(lambda x: x, es.Real(0, 1), precision=64), "precision=64"),
    ],
)
def test_what_needs_64_bits_is_refused_under_jit(problem, cause):
    def solve(problem):
        return jax.eval_shape(lambda: es.run(problem, es.MMES(offspring=4), generations=1).f)

    with pytest.raises(ValueError, match=f"{cause}.*under jit"):
        solve(problem)
    assert solve(problem.replace(precision=32)).dtype == np.float32


def test_ask_and_tell_refuse_a_box_that_they_cannot_hold():
    with pytest.raises(ValueError, match="only a few values"):
        DES.init(jax.random.key(0), es.Problem(None, es.Real(1e9, 1e9 + 9)))
    with pytest.raises(ValueError, match="cannot reach each value"):
        es.DE().init(jax.random.key(0), es.Problem(None, es.Integer(0, 10**9)))


@pytest.mark.parametrize("algorithm", [es.PSO(), es.NSGA2(), es.SepCMAES(offspring=50)], ids=repr)
def test_ask_and_tell_reach_each_integer_far_from_zero(algorithm):
    state, seen = algorithm.init(jax.random.key(0), es.Problem(None, es.Integer(-(2**31) + 1, -(2**31) + 9))), set()
    for _ in range(6):
        x, state = algorithm.ask(state)
        seen |= set(x.tolist())
        state = algorithm.tell(state, np.zeros(len(x)))
    assert seen == set(range(-(2**31) + 1, -(2**31) + 10))


def test_products_of_integers_do_not_wrap():
    problem = es.Problem(
        lambda n: abs(n[0] * n[0] - 61_803**2) + abs(n[1] - 2_000_000_011), es.Integer(0, [10**5, 2**31 - 1])
    )
    assert es.run(problem, es.DE(20), evaluations=8000).x.tolist() == [61_803, 2_000_000_011]


def test_feasible_holds_in_the_users_own_arithmetic():
    def can(x, pi=np.pi):
        radius, height = x[0], x[1]
        return es.Evaluation(2 * pi * radius * (radius + height), 3.3e5 - pi * radius**2 * height)

    sweep = es.sweep(es.Problem(can, es.Real(1, 500, 2)), es.CMAES(), seeds=40, evaluations=5000)
    radius, height = np.transpose([sweep[0, seed].x for seed in range(40)])
    assert sweep.feasible.all()
    assert np.all(height * radius * radius * np.pi >= 3.3e5)
    np.testing.assert_allclose(sweep.f, 6 * np.pi * (3.3e5 / (2 * np.pi)) ** (2 / 3), rtol=1e-10)


def test_a_run_that_ends_on_rounding_says_so():
    problem = es.Problem(lambda x, floor: floor + jnp.sum(x**2), es.Real(-1, 2, 2), args=(3e5,))
    result = es.run(problem, DES, generations=500)
    assert (result.status, "precision=64" in result.message) == (es.Status.ROUNDING, True)
    assert es.run(problem.replace(args=(3.0,)), DES, generations=500).status == es.Status.CONVERGED


@pytest.mark.parametrize("algorithm", [es.MMES(offspring=30), es.DE(20), es.Restarts(max_population=6)], ids=repr)
@pytest.mark.parametrize(("offset", "gain"), [(-3.7e9, -1.0), (0.0, 1e-60), (0.0, 1e200)])
def test_tell_ranks_float64_values_by_their_own_order(algorithm, offset, gain):
    state = algorithm.init(jax.random.key(1), es.Problem(None, es.Real(-5, 5, 2), maximize=gain < 0))
    points, values = [], []
    for _ in range(70):
        x, state = algorithm.ask(state)
        f = offset + gain * np.sum((np.asarray(x, float) - 1.5) ** 2, axis=1)
        points += list(np.asarray(x)[np.asarray(state.live)])
        values += list(np.sign(gain) * f[np.asarray(state.live)])
        state = algorithm.tell(state, f)
    np.testing.assert_allclose(state.x, 1.5, atol=0.005)
    np.testing.assert_array_equal(state.x, points[np.argmin(values)])


def test_tell_keeps_a_front_of_float64_values_apart():
    algorithm = es.NSGA2(20)
    state = algorithm.init(jax.random.key(0), es.Problem(None, es.Real(-9, 9), objectives=2))
    for _ in range(30):
        x, state = algorithm.ask(state)
        state = algorithm.tell(state, 1e11 + (np.asarray(x, float)[:, None] - [0, 2]) ** 2)
    np.testing.assert_allclose(np.sort(state.x), np.linspace(0, 2, 20), atol=0.3)


def test_products_are_traced_at_full_precision_but_a_models():
    def precision_of(space):
        objective = precision.prepare(es.Problem(lambda x: x @ x, space)).objective
        return next(e.params["precision"] for e in objective.program.jaxpr.eqns if "precision" in e.params)

    assert precision_of(es.Real(0, 1, 3))[0] == jax.lax.Precision.HIGHEST
    assert precision_of(es.like(jnp.ones(3))) is None
    with jax.default_matmul_precision("bfloat16"):
        assert precision_of(es.Real(0, 1, 3))[0] == jax.lax.Precision.DEFAULT
