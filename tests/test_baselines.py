"""The standard algorithms, against their published equations in float64 NumPy."""

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import evojax_es as es
from evojax_es.algorithms.distributions import cma
from evojax_es_kernels import random

KEY = jax.random.key(3)
FREE = es.Problem(lambda x: jnp.sum((jnp.cumsum(x) - 1) ** 2), es.Real(shape=5))
BOXED = FREE.replace(space=es.Real(-4, 6, 5))


def one_generation(algorithm, problem=FREE):
    """After a few generations: the search before, the key, the candidates, their values and the search after."""
    state = algorithm.init(KEY, problem)
    for _ in range(5):
        before = state.search
        x, asked = algorithm.ask(state)
        state = algorithm.tell(asked, f := problem.evaluate(x))
    return jax.device_get(before), random.key_of(asked.key), np.asarray(x), np.asarray(f), jax.device_get(state.search)


@pytest.mark.parametrize("kind", [es.CMAES, es.SepCMAES])
def test_cma_is_the_tutorial(kind, x64):
    before, _, x, f, after = one_generation(kind(9))
    n, diagonal = 5, kind is es.SepCMAES
    factor, new_factor = (np.diag(s.factor) if diagonal else s.factor for s in (before, after))
    raw = np.log(5) - np.log(np.arange(1, 10))
    mu_eff, mu_minus = (part.sum() ** 2 / np.sum(part**2) for part in (raw[:4], raw[4:]))
    c_s, c_c = (mu_eff + 2) / (n + mu_eff + 5), (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)
    c_1, c_mu = (
        np.array([2 / (6.3**2 + mu_eff), 2 * (mu_eff - 1.75 + 1 / mu_eff) / (49 + mu_eff)]) * (7 / 3) ** diagonal
    )
    alpha = min(1 + c_1 / c_mu, 1 + 2 * mu_minus / (mu_eff + 2), (1 - c_1 - c_mu) / (n * c_mu))
    w = np.append(raw[:4] / raw[:4].sum(), -alpha * raw[4:] / raw[4:].sum())

    y, covariance = (x[np.argsort(f)] - before.mean) / before.step, factor @ factor.T
    y_w = w[:4] @ y[:4]
    p_s = (1 - c_s) * before.step_path + np.sqrt(c_s * (2 - c_s) * mu_eff) * np.linalg.solve(factor, y_w)
    ratio = np.linalg.norm(p_s) / (np.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n * n)))
    step = before.step * np.exp(c_s / (1 + c_s) * (ratio - 1))
    h = ratio / np.sqrt(1 - (1 - c_s) ** 8) < 1.4 + 2 / (n + 1)
    p_c = (1 - c_c) * before.covariance_path + h * np.sqrt(c_c * (2 - c_c) * mu_eff) * y_w
    w_o = np.where(w < 0, w * n / np.einsum("ki,ij,kj->k", y, np.linalg.inv(covariance), y), w)
    covariance *= 1 + c_1 * (1 - h) * c_c * (2 - c_c) - c_1 - c_mu * w.sum()
    covariance += c_1 * np.outer(p_c, p_c) + c_mu * (y.T * w_o) @ y

    np.testing.assert_allclose(after.mean, before.mean + before.step * y_w, rtol=1e-9)
    np.testing.assert_allclose(after.step_path, p_s, rtol=1e-9)
    np.testing.assert_allclose(after.step * after.covariance_path, step * p_c, rtol=1e-9)
    expected = step**2 * covariance * (np.eye(n) if diagonal else 1)
    np.testing.assert_allclose(after.step**2 * new_factor @ new_factor.T, expected, rtol=1e-9)


def test_snes_is_its_equations(x64):
    before, _, x, f, after = one_generation(es.SNES(9))
    z, shaped = (x[np.argsort(f)] - before.mean) / before.steps, np.maximum(np.log(5.5) - np.log(np.arange(1, 10)), 0)
    u = shaped / shaped.sum() - 1 / 9
    np.testing.assert_allclose(after.mean, before.mean + before.steps * (u @ z))
    np.testing.assert_allclose(
        after.steps, before.steps * np.exp((3 + np.log(5)) / (10 * np.sqrt(5)) * (u @ (z**2 - 1)))
    )


@pytest.mark.parametrize("kind", [es.OpenES, es.PGPE])
def test_gradient_followers_are_their_equations(kind, x64):
    schedule = {"schedule": optax.exponential_decay(1, 1, 0.5)} if kind is es.OpenES else {}
    before, _, x, f, after = one_generation(kind(8, 0.3, optimizer=optax.sgd, learning_rate=0.1, **schedule))
    z, loss = (x - before.mean) / before.steps, (stats.rankdata(f) - 1) / 7 - 0.5
    np.testing.assert_allclose(z[:4], -z[4:])
    gradient = loss @ z / 8 * (1 / before.steps if kind is es.OpenES else before.steps)
    np.testing.assert_allclose(after.mean, before.mean - 0.1 * gradient)
    steps = 0.3 / 16 if kind is es.OpenES else before.steps * (1 - np.clip(0.5 * loss @ (z**2 - 1) / 8, -0.2, 0.2))
    np.testing.assert_allclose(after.steps, steps)


def folded(x):
    return -4 + 10 - abs((x + 4) % 20 - 10)


@pytest.mark.parametrize("base", ["random", "best", "current_to_best"])
def test_de_is_its_equations(base, x64):
    before, key, x, f, after = one_generation(es.DE(7, crossover_rate=0.5, base=base), BOXED)
    own, old = before.points, before.score.objectives[:, 0]
    a, b, c = own[np.asarray(es.selection.others(key, 7, 3))]
    weight, best = 0.5 + 0.3 * np.asarray(random.uniform(key, (7, 1), stream=2)), own[old.argmin()]
    mutant = {"random": a, "best": best, "current_to_best": own + weight * (best - own)}[base] + weight * (b - c)
    crossed = np.array(random.bernoulli(key, (7, 5), 0.5, 4))
    crossed[range(7), random.below(key, (7,), 5, 3)] = True
    np.testing.assert_allclose(x, folded(np.where(crossed, mutant, own)))
    np.testing.assert_array_equal(after.points, np.where((f <= old)[:, None], x, own))


@pytest.mark.parametrize("algorithm", [es.DE(7, crossover_rate=1), es.NSGA2(7, crossover_rate=0, mutation_rate=1)])
def test_a_schedule_multiplies_the_weight_or_the_rate(algorithm):
    before, _, x, _, _ = one_generation(algorithm.replace(schedule=lambda generation: 1.0 * (generation != 3)), BOXED)
    assert np.isin(x, jax.tree.leaves(before)[0]).all()


def test_pso_is_its_equations(x64):
    before, key, x, f, after = one_generation(es.PSO(7), BOXED)
    (r, s), old, here = np.asarray(random.uniform_pairs(key, (7, 5))), before.score.objectives[:, 0], before.positions
    pull = r * (before.bests - here) + s * (before.bests[old.argmin()] - here)
    np.testing.assert_allclose(x, folded(here + 0.7298 * before.velocities + 1.49618 * pull))
    np.testing.assert_array_equal(after.bests, np.where((f <= old)[:, None], x, before.bests))


def test_others_are_different_and_uniform():
    rows = np.asarray(jax.vmap(lambda key: es.selection.others(key, 5, 3))(jax.random.split(KEY, 3000)))
    triples, counts = np.unique(rows[:, :, 2], axis=0, return_counts=True)
    assert len(triples) == 24
    assert all(len({2, *triple}) == 4 for triple in triples)
    assert stats.chisquare(counts).pvalue > 1e-3


def test_sbx_and_polynomial_mutation_have_debs_distributions():
    one, other = map(np.asarray, es.recombination.sbx(KEY, jnp.full(20_000, 1.0), jnp.full(20_000, 3.0), 2.0))
    np.testing.assert_allclose(one + other, 4, atol=1e-4)
    beta = abs(other - one)[one != 1] / 2
    assert len(beta) == pytest.approx(10_000, abs=300)
    assert stats.kstest(beta, lambda b: np.where(b < 1, b**3 / 2, 1 - b**-3.0 / 2)).pvalue > 1e-3
    moves = np.asarray(es.mutation.polynomial(KEY, jnp.zeros(20_000), -5, 5, 0.25, 20.0)) / 10
    assert np.mean(moves != 0) == pytest.approx(0.25, abs=0.01)
    assert stats.kstest(moves[moves != 0], lambda d: 0.5 + np.sign(d) * (1 - (1 - abs(d)) ** 21) / 2).pvalue > 1e-3


def test_rotation_costs_cma_nothing():
    ellipsoid = es.problems.ellipsoid(8)
    counts = []
    for rotation in (np.eye(8), stats.ortho_group.rvs(8, random_state=0)):
        problem = es.Problem(
            lambda x, r: ellipsoid.objective(r @ (x - 1), *ellipsoid.args), es.Real(-5, 5, 8), args=(rotation,)
        )
        sweep = es.sweep(problem, es.CMAES(), seeds=16, target=1e-5, evaluations=20_000)
        counts.append(np.median(sweep.evaluations))
    assert max(counts) < min(1.15 * min(counts), 4000)


def test_a_covariance_that_is_not_positive_definite_is_not_taken():
    algorithm = es.CMAES()
    state = algorithm.init(KEY, FREE)
    for spoil in (1, 1, jnp.array([1, 1, 0, 1, 1.0])[:, None], 1):
        x, state = algorithm.ask(state.replace(search=state.search.replace(factor=state.search.factor * spoil)))
        state = algorithm.tell(state, np.zeros(len(x)))
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.search))


@pytest.mark.parametrize(("n", "offspring"), [(2, 100_000), (50_000, 36), (1, 2), (3, 3)])
def test_learning_rates_are_valid_at_any_size(n, offspring):
    for speed_up in (1, (n + 2) / 3):
        rates = cma.rates(n, offspring, True, speed_up)
        assert rates.weights[rates.weights > 0].sum() == pytest.approx(1)
        assert min(rates[2:]) > 0
        assert max(rates.c_sigma, rates.c_c, rates.c_1 + rates.c_mu) <= 1 + 1e-12


def test_integers_do_not_freeze():
    def objective(x):
        return 1e6 * jnp.sum(x[0] ** 2) + jnp.sum((x[1] - 37) ** 2)

    problem = es.Problem(objective, (es.Real(-1, 1, 3), es.Integer(0, 100, 3)))
    x0 = np.zeros(3), np.full(3, 30)
    assert np.all(es.sweep(problem, es.CMAES(step_size=1e-5), seeds=16, x0=x0, evaluations=5000).f < 1e-3)


def test_the_default_follows_an_equality():
    problem = es.Problem(lambda x: es.Evaluation(jnp.sum(x**2), equalities=x.sum() - 1), es.Real(-5, 5, 2))
    result = es.run(problem, evaluations=2500)
    assert (result.feasible, type(result.algorithm.inner)) == (True, es.CMAES)
    np.testing.assert_allclose(result.x, 0.5, atol=2e-3)


def test_nsga2_reaches_pymoos_published_hypervolume():
    sweep = es.sweep(es.problems.zdt1(), seeds=4, evaluations=25_000)
    assert min(es.pareto.hypervolume(f, [1.1, 1.1]) for f in sweep.f[0]) > 0.99 * 0.8698


def test_nsga2_on_every_kind_of_variable():
    def objective(x):
        common = jnp.sum(x["bits"]) + jnp.sum(x["level"] != 3) + (x["real"] - 0.3) ** 2
        return jnp.array([x["n"] + common, 5 - x["n"] + common])

    space = {"bits": es.Bits(9), "level": es.Categorical(7, 2), "real": es.Real(0, 1), "n": es.Integer(0, 5)}
    x, f = es.run(es.Problem(objective, space), es.NSGA2(31), generations=100).front()
    assert (x["n"].tolist(), f.sum(axis=1).max()) == ([0, 1, 2, 3, 4, 5], pytest.approx(5, abs=1e-3))


def test_an_equinox_model_keeps_its_structure_and_dtypes_through_a_file(tmp_path):
    model = equinox.nn.MLP(2, 1, 3, 1, key=KEY, dtype=jnp.bfloat16)
    problem = es.Problem(lambda model: (model(jnp.ones(2, jnp.bfloat16))[0] - 2) ** 2, es.like(model))
    result = es.run(problem, es.OpenES(), generations=100)
    result.save(tmp_path / "model.npz")
    for found in (result.x, result.mean, es.load(tmp_path / "model.npz", like=problem).mean):
        assert (type(found), found.activation, found.layers[0].weight.dtype) == (
            type(model),
            model.activation,
            jnp.bfloat16,
        )
        assert problem.objective(found) < 0.05


@pytest.mark.parametrize("optimizer", [optax.adam, optax.lbfgs])
def test_polish_counts_every_evaluation_and_keeps_the_bounds(optimizer):
    seen = []

    def objective(x):
        jax.debug.callback(seen.append, x)
        return -jnp.sum((x - jnp.array([0.3, 2.0])) ** 2)

    algorithm = es.Polish(es.DES(4), optimizer, None if optimizer is optax.lbfgs else 0.02, steps=200)
    result = es.run(es.Problem(objective, es.Real(-1, 1, 2), maximize=True), algorithm, evaluations=209)
    jax.effects_barrier()
    assert result.evaluations == len(seen) <= 209
    assert np.abs(seen).max() <= 1
    np.testing.assert_allclose(result.x, [0.3, 1], atol=1e-3)
    assert (result.history.best[-1], result.history.evaluations[-1]) == (result.f, result.evaluations)


def test_polish_never_runs_a_stale_derivative_rule():
    def polished(slope):
        square = jax.custom_jvp(lambda x: x**2)
        square.defjvp(lambda x, dx: (x[0] ** 2, slope * x[0] * dx[0]))
        return es.run(
            es.Problem(square, es.Real()), es.Polish(es.OnePlusOneES(), optax.sgd, 0.1, 9), x0=1.0, generations=0
        ).f

    assert [polished(2.0), polished(1.0)] == pytest.approx([0.8**16, 0.9**16], rel=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: es.OpenES(optimizer=optax.adam(0.1)), "such as optax.adam itself"),
        (lambda: es.run(FREE, es.OpenES(optimizer=abs)), "must return an optax transformation"),
        (lambda: es.run(FREE, es.DE()), "cannot handle reals without bounds; these can: Auto, CMAES"),
        (lambda: es.run(FREE.replace(host=True), es.Polish()), "needs gradients"),
        (lambda: es.Polish().init(KEY, FREE), "not with ask and tell"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
