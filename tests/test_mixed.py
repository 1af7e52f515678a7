"""The algorithms for mixed variables, bits and noise, and the default that runs them."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es
from evojax_es.algorithms.auto.resources import Resources
from evojax_es.algorithms.distributions.lra import LearningRate
from evojax_es.algorithms.mixed.frequencies import Categoricals

TUNING = {"rate": es.Real(1e-4, 1, log=True), "layers": es.Integer(1, 16), "kind": es.Categorical(5), "on": es.Bits(2)}


def tuning_loss(x):
    return (jnp.log10(x["rate"]) + 2) ** 2 + (x["layers"] - 7.0) ** 2 / 10 + (x["kind"] != 2) + jnp.sum(~x["on"])


@pytest.mark.parametrize(
    ("space", "options", "budget", "expected"),
    [
        (TUNING, {}, 300, es.TPE),
        (TUNING, {}, None, es.MixedPortfolio),
        (TUNING, {"stochastic": True}, 300, es.CatCMA),
        ((es.Real(), es.Integer(0, 9)), {}, 300, es.MixedPortfolio),
        ((es.Integer(0, 2**30), es.Categorical(3)), {}, None, es.MMES),
        (es.Integer(0, 9, 200), {}, None, es.CatCMA),
        (es.Bits(100), {}, None, es.MixedPortfolio),
        (es.Bits(100), {}, 1000, es.CatCMA),
        (es.Bits(100), {"stochastic": True}, None, es.CatCMA),
        (es.Real(0, 1, 5), {"stochastic": True}, None, es.LRACMAES),
    ],
)
def test_the_default_follows_the_space_the_noise_and_the_budget(space, options, budget, expected):
    assert type(es.Auto().choose(es.Problem(None, space, **options).task(), Resources(budget))) is expected


@pytest.mark.parametrize("space", [TUNING, es.Bits(100), es.Real(0, 1, 5)], ids=["mixed", "bits", "reals"])
@pytest.mark.parametrize("stochastic", [False, True])
def test_the_default_has_a_candidate_for_every_worker(space, stochastic):
    task = es.Problem(None, space, stochastic=stochastic).task()
    assert es.Auto(budget=50_000, workers=7).resolve(task).batch_size % 7 == 0


@pytest.mark.parametrize("correlation", ["none", "weak", "strong"])
def test_a_knapsack_has_the_optimum_of_a_brute_force(correlation):
    problem = es.problems.knapsack(12, correlation, share=0.3)
    (values, weights, capacity), choices = problem.args, np.array(list(itertools.product([0, 1], repeat=12)))
    assert problem.optimum == (choices @ values)[choices @ weights <= capacity].max()


def test_the_default_comes_within_half_a_percent_of_a_large_knapsack():
    for correlation in ("none", "weak", "strong"):
        problem = es.problems.knapsack(200, correlation)
        result, (values, weights, capacity) = es.run(problem, evaluations=20_000), problem.args
        assert weights[result.x].sum() <= capacity
        assert values[result.x].sum() >= 0.995 * problem.optimum


@pytest.mark.parametrize("constrained", [False, True])
def test_the_default_solves_traps_whose_bits_are_scattered(constrained):
    order = np.random.default_rng(0).permutation(40)

    def traps(x):
        ones = x[order].reshape(-1, 4).sum(axis=1, dtype=jnp.int32)
        value = jnp.where(ones == 4, 4, 3 - ones).sum()
        return es.Evaluation(value, x.sum(dtype=jnp.int32) - 32) if constrained else value

    # Eight blocks of ones and two of zeros, if only 32 bits may be set.
    assert es.run(es.Problem(traps, es.Bits(40), maximize=True), evaluations=50_000).f == (38 if constrained else 40)


def test_a_run_of_fewer_generations_than_bits_still_sets_them_all():
    assert es.run(es.problems.onemax(500), generations=100).f == 500


def test_a_state_of_a_short_run_goes_on_with_ask_and_tell_and_under_jit():
    problem = es.Problem(tuning_loss, TUNING)
    first = es.run(problem, evaluations=150)
    with jax.enable_x64():
        asked, expected = (one.ask(first.state)[0] for one in (es.Auto(), first.algorithm))
        np.testing.assert_array_equal(asked["rate"], expected["rate"])
        longer = jax.eval_shape(lambda state: es.run(problem, state=state, evaluations=150), first.state)
    assert type(longer.algorithm) is type(first.algorithm) is es.TPE


def test_a_good_guess_of_the_bits_is_improved():
    def ridge(x):
        return jnp.where(x.sum() > 85, x.sum(), 0)

    result = es.run(es.Problem(ridge, es.Bits(100), maximize=True), x0=np.arange(100) < 92, evaluations=3000)
    assert result.f == 100


def test_the_chances_keep_their_margin_and_are_drawn_as_they_say():
    way = Categoricals(es.Problem(None, [es.Categorical(2), es.Categorical(4)]).task().layout)
    chances = way.within_margin(jnp.array([[1.2, -0.2, 0, 0], [0.5, 0.0, 0.3, 0.2]]), 0.15)
    expected = [[0.85, 0.15, 0, 0], 0.05 + np.array([0.45, 0, 0.25, 0.15]) * 0.8 / 0.85]
    np.testing.assert_allclose(chances, expected, atol=1e-6)
    drawn = np.asarray(way.sample(jax.random.key(0), chances, 20_000))
    np.testing.assert_allclose([np.bincount(one, minlength=4) / 20_000 for one in drawn.T], expected, atol=0.012)


def test_tpe_tunes_all_kinds_of_variables_in_150_evaluations():
    # A random point is this good with a chance of 1/6,400.
    sweep = es.sweep(es.Problem(tuning_loss, TUNING), seeds=12, evaluations=150)
    assert np.sum(sweep.f < 0.01) >= 9


def test_the_default_solves_the_pressure_vessel():
    problem = es.problems.pressure_vessel()
    sweep = es.sweep(problem, seeds=16, evaluations=10_000)
    assert np.sum(sweep.feasible & (sweep.f < 1.001 * problem.optimum)) >= 12


def test_catcma_learns_scales_quickly_and_then_restarts_with_twice_the_population():
    def ellipsoid(x):
        offsets = jnp.concatenate([x[0] - 1, x[1] - 3.0])
        return jnp.sum((np.logspace(0, 3, 8) * offsets) ** 2) + jnp.sum(x[2] != 1)

    problem = es.Problem(ellipsoid, (es.Real(-3, 3, 4), es.Integer(-10, 10, 4), es.Categorical(4, 4)))
    # Learning the scales with the covariance takes about 2,900 evaluations.
    sweep = es.sweep(problem, es.CatCMA(), seeds=9, evaluations=8000, target=1e-8)
    assert np.median(sweep.evaluations) < 2400
    history = es.sweep(problem, es.CatCMA(), seeds=9, evaluations=8000)[0, 0].history
    assert np.max(history.restarts) >= 1
    np.testing.assert_array_equal(history.population, 11 * 2**history.restarts)


def test_the_default_meets_an_equality_among_mixed_variables_on_the_host():
    def design(x):
        (a, b), count, level = x
        return es.Evaluation(a**2 + b**2 + (count - 4.2) ** 2 + (level != 2), equalities=a + b - count)

    problem = es.Problem(design, (es.Real(-5, 5, 2), es.Integer(0, 9), es.Categorical(4)), host=True)
    result = es.run(problem, evaluations=20_000)
    # For each count, a = b = count/2.
    assert result.feasible
    assert result.f == pytest.approx(min(count**2 / 2 + (count - 4.2) ** 2 for count in range(10)), abs=1e-3)


def test_a_learning_rate_falls_under_noise_and_recovers_with_a_signal():
    noise = np.random.default_rng(0).normal(size=(300, 10))

    def after(rate, changes):
        return jax.lax.scan(lambda rate, change: (rate.after(change, 0.1, 1.4), None), rate, changes)[0]

    low = after(LearningRate.first(10), noise)
    assert low.eta < 0.1
    assert after(low, noise + 3).eta == 1


def test_under_noise_the_default_ends_far_nearer_than_plain_cmaes():
    def noisy(x, key):
        return jnp.sum((x - 1 + 0.3 * jax.random.normal(key, x.shape)) ** 2)

    problem = es.Problem(noisy, es.Real(-5, 5, 5), stochastic=True)
    sweep = es.sweep(problem, [es.Auto(), es.CMAES()], seeds=5, evaluations=10_000)
    ours, plain = ([np.sum((sweep[row, seed].x - 1) ** 2) for seed in range(5)] for row in range(2))
    assert np.median(ours) < np.median(plain) / 10
