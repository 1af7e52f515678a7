"""Each strategy against its equations in plain float64 NumPy, and against what it is known to achieve."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es
from evojax_es_kernels import random

N = 5
WIDTH = np.array([2.0, 20, 200, 8, 1])
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(N, N)))[0]
BOX = es.Problem(None, es.Real(-WIDTH / 2, WIDTH / 2))


def objective(x):
    return np.sum(np.arange(1, N + 1) * ((x / WIDTH - 0.3) @ ROTATION) ** 2, axis=-1)


def fold(x):
    y = (x / WIDTH + 0.5) % 2
    return (np.minimum(y, 2 - y) - 0.5) * WIDTH


def started(algorithm):
    """The state after the initial population, and that population."""
    x, state = algorithm.ask(algorithm.init(jax.random.key(1), BOX))
    return algorithm.tell(state, objective(np.asarray(x))), np.asarray(x)[np.asarray(state.live)]


def normal(key, *shape, stream=1):
    return np.asarray(random.normal(key, shape, stream=stream))


def test_one_plus_one_follows_its_equations(x64):
    algorithm = es.OnePlusOneES(step_size=0.3)
    state, (parent,) = started(algorithm)
    step = 0.3
    for _ in range(60):
        asked, state = algorithm.ask(state)
        child = fold(parent + step * WIDTH * normal(random.key_of(state.key), N))
        np.testing.assert_allclose(asked[0], child, atol=1e-5)
        state = algorithm.tell(state, [objective(child)])
        success = objective(child) <= objective(parent)
        parent, step = child if success else parent, step * np.exp((success - 0.2) / np.sqrt(N + 1))
    np.testing.assert_allclose(state.search.step, step, rtol=1e-12)


def test_des_follows_its_equations(x64):
    algorithm, offspring = es.DES(), int(3 + 3 * np.log(N))
    state, (parent,) = started(algorithm)
    target, c = 1 / (5 + np.sqrt(offspring) / 2), 1 / np.sqrt(N)
    smoothing, damping = target * offspring / (2 + target * offspring), 1 + N / (2 * offspring)
    step, scales, path, rate = 0.1, np.ones(N), np.zeros(N), target
    for _ in range(40):
        asked, state = algorithm.ask(state)
        z = np.asarray(state.asked.notes)
        x = fold(parent + step * scales * WIDTH * z)
        np.testing.assert_allclose(asked, x, atol=1e-10)
        f, parent_f = objective(x), objective(parent)
        state = algorithm.tell(state, f)
        if f.min() <= parent_f:
            parent, path = x[f.argmin()], (1 - c) * path + c * z[f.argmin()]
            scales = scales * (abs(path) / np.sqrt(c / (2 - c)) + 0.35) ** (1 / N)
            scales /= np.exp(np.log(scales).mean())
        rate = (1 - smoothing) * rate + smoothing * np.mean(f <= parent_f)
        step *= np.exp((rate - target) / (damping * (1 - target)))
    np.testing.assert_allclose(state.search.scales, scales, rtol=1e-10)


@pytest.mark.parametrize(
    ("single_step", "variables", "steps", "lifespan"),
    [(False, "discrete", "intermediate", 3), (True, "intermediate", "none", 1), (False, "none", "discrete", np.inf)],
)
def test_mmes_follows_its_equations(single_step, variables, steps, lifespan, x64):
    mu, lam, floor, speed = 5, 9, 0.02, 1.5
    algorithm = es.MMES(mu, lam, lifespan, 0.2, floor, single_step, variables, steps, speed)
    state, x = started(algorithm)
    sigma, age, gain = np.full((mu, 1 if single_step else N), 0.2), np.zeros(mu), np.log(speed) / np.log(1.3)

    def recombine(key, how, values):
        one, other = values[first], values[second]
        return {
            "none": one,
            "intermediate": (one + other) / 2,
            "discrete": np.where(random.coins(key, one.shape), one, other),
        }[how]

    for _ in range(12):
        asked, state = algorithm.ask(state)
        keys = jax.random.split(random.key_of(state.key), 5)
        first, second = map(np.asarray, es.selection.pairs(keys[0], mu, lam))
        common, own = normal(keys[3], lam, 1), normal(keys[3], lam, N, stream=2)
        exponent = common / np.sqrt(N) if single_step else common / np.sqrt(2 * N) + own / np.sqrt(2 * np.sqrt(N))
        new_sigma = np.clip(recombine(keys[2], steps, sigma) * np.exp(gain * exponent), floor, 1)
        new_x = fold(recombine(keys[1], variables, x) + new_sigma * WIDTH * normal(keys[4], lam, N))
        np.testing.assert_allclose(asked, new_x, atol=1e-4)
        state = algorithm.tell(state, objective(new_x))
        x, sigma, age = np.vstack([new_x, x]), np.vstack([new_sigma, sigma]), np.append(np.zeros(lam), age + 1)
        kept = np.argsort(np.where(age < lifespan, objective(x), np.inf))[:mu]
        x, sigma, age = x[kept], sigma[kept], age[kept]
    assert state.evaluations == mu + 12 * lam


@pytest.mark.parametrize("single_step", [False, True])
def test_mmes_moves_integers_and_levels_as_stated(single_step):
    space = es.Integer(-np.array([500, 500, 5000]), [500, 500, 5000]), es.Categorical(3, 8), es.Bits(40)
    x0 = np.zeros(3, int), np.zeros(8, int), np.zeros(40, bool)
    algorithm = es.MMES(1, 50_000, step_size=0.03, adaptation_speed=1, single_step=single_step)
    _, state = algorithm.ask(algorithm.init(jax.random.key(0), es.Problem(None, space), x0))
    (integers, levels, bits), _ = algorithm.ask(algorithm.tell(state, np.zeros(50_000)))
    np.testing.assert_allclose(abs(integers).mean(axis=0), 0.03 * np.array([1000, 1000, 10_000]) / 3, rtol=0.03)
    np.testing.assert_allclose([(levels > 0).mean(), bits.mean()], [1 / 8, 1 / 40], rtol=0.03)


def test_more_parents_than_offspring_take_several_asks():
    algorithm = es.MMES(parents=7, offspring=3)
    state, live = algorithm.init(jax.random.key(0), BOX), []
    for _ in range(4):
        x, state = algorithm.ask(state)
        live.append(int(state.live.sum()))
        state = algorithm.tell(state, objective(np.asarray(x)))
    assert (live, state.evaluations, state.generations) == ([3, 3, 1, 3], 10, 1)
    parents = state.search.population
    np.testing.assert_allclose(parents.score.objectives[:, 0], objective(np.asarray(parents.variables.real)), rtol=1e-5)


def median_evaluations(problem, algorithm):
    sweep = es.sweep(problem, algorithm, seeds=15, target=1e-10, evaluations=50_000)
    assert np.all(sweep.f <= 1e-10)
    return np.median(sweep.evaluations)


def test_one_plus_one_scales_linearly(x64):
    small, large = (median_evaluations(es.problems.sphere(size), es.OnePlusOneES()) for size in (10, 100))
    assert 8 < large / small < 12


def test_des_learns_an_ellipsoid(x64):
    assert median_evaluations(es.problems.ellipsoid(30), es.DES()) < 20_000


def test_mmes_solves_a_mixed_sphere():
    def mixed(x):
        return jnp.sum((x[0] - 1.5) ** 2) + jnp.sum((x[1] - 7) ** 2) + jnp.sum((x[2] - 3) ** 2)

    problem = es.Problem(mixed, (es.Real(-10, 10, 5), es.Integer(-20, 20, 5), es.Categorical(10, 5)))
    assert np.mean(es.sweep(problem, es.MMES(), seeds=100, target=1e-8, evaluations=20_000).f <= 1e-8) >= 0.95


def test_mmes_is_always_feasible_on_the_pressure_vessel():
    sweep = es.sweep(es.problems.pressure_vessel(), es.MMES(), seeds=100, evaluations=30_000)
    assert sweep.feasible.all()
    assert 6059.7 < sweep.f.min() < 6100


@pytest.mark.parametrize(("name", "nsga2", "share"), [("zdt1", 0.8698, 0.98), ("dtlz2", 0.705, 0.94)])
def test_mmes_comes_close_to_the_hypervolume_of_pymoo(name, nsga2, share):
    populations = es.sweep(getattr(es.problems, name)(), es.MMES(), seeds=31, evaluations=25_000).f[0]
    assert populations.shape[1] == 100
    assert np.median([es.pareto.hypervolume(f, [1.1] * f.shape[1]) for f in populations]) > share * nsga2


@pytest.mark.parametrize(
    ("algorithm", "size"),
    [
        *itertools.product([es.DES(), es.MMES(offspring=14)], [50_000]),
        (es.DES(100_000), 2),
        (es.MMES(offspring=100_000), 2),
    ],
)
def test_extreme_shapes_improve(algorithm, size):
    result = es.run(es.problems.sphere(size), algorithm.replace(step_size=1e-3 if size > 2 else 0.1), generations=4)
    assert 0 <= result.f < result.history.best[0]
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result.state.search))
