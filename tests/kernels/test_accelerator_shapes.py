"""The accelerators' formulations, forced on whatever runs the tests, against the same oracles as the CPU's."""

import jax
import moocore
import numpy as np
import pytest
from scipy import stats

import evojax_es as es
from evojax_es_kernels import dominance, ordering, platform, random

pytestmark = pytest.mark.xdist_group("accelerator")


@pytest.fixture(autouse=True, scope="module")
def forced():
    with platform.accelerator_shapes():
        yield


@pytest.mark.parametrize("size", [37, 600])
def test_ordering(size):
    values = np.random.default_rng(0).integers(0, 20, size, np.uint32)
    order, doubled = jax.jit(lambda keys: (ordering.order(keys), ordering.doubled_mean_positions(keys)))([values])
    np.testing.assert_array_equal(order, np.argsort(values, kind="stable"))
    np.testing.assert_array_equal(doubled, 2 * stats.rankdata(values) - 2)


def test_ranks_over_several_groups_of_tiles(monkeypatch):
    monkeypatch.setattr(dominance, "_ACCELERATOR_TILE", 16)
    monkeypatch.setattr(dominance, "_ACCELERATOR_GROUP", 5)
    f = np.random.default_rng(0).integers(0, 9, (333, 3)).astype(np.float32)
    np.testing.assert_array_equal(es.pareto.rank(f), moocore.pareto_rank(f))


@pytest.mark.parametrize("rate", [0, 1e-10, 1 / 70, 0.5, 0.97, 1])
def test_flips_are_binomial_and_independent(rate):
    words = es.mutation.bit_flip(jax.random.key(0), np.zeros((20_000, 3), np.uint32), 70, float(rate))
    flips = np.asarray(es.bits.unpack(words, 96))
    assert not flips[:, 70:].any()
    counts, law = flips.sum(axis=1), stats.binom(70, rate)
    assert abs(np.mean(counts[:, None] <= np.arange(71), axis=0) - law.cdf(np.arange(71))).max() < 0.015
    together = flips[:, :70].T.astype(float) @ flips[:, :70]
    expected = 20_000 * np.where(np.eye(70), rate, rate**2)
    assert np.all(abs(together - expected) <= 5 * np.sqrt(expected * (1 - expected / 20_000)) + 3 * (0.01 < rate < 1))


def test_normal_draws_are_box_muller_of_the_same_words():
    for_radius, for_angle = np.asarray(random.words(jax.random.key(0), (2, 1008)))
    radius, angle = np.sqrt(-2 * np.log((for_radius + 0.5) / 2**32)), 2 * np.pi * (for_angle / 2**32)
    expected = (radius * [np.cos(angle), np.sin(angle)]).ravel()[:2001]
    np.testing.assert_allclose(jax.jit(lambda key: random.normal(key, (2001,)))(jax.random.key(0)), expected, atol=1e-4)


def test_nearest_units_with_near_ties():
    generator = np.random.default_rng(0)
    units, data = (10_000 + generator.standard_normal((rows, 3), np.float32) for rows in (40, 500))
    units[0] = -20_000
    np.testing.assert_array_equal(es.som.bmu(units, data), ((data[:, None] - units) ** 2).sum(axis=2).argmin(axis=1))


def test_runs_stand_still_between_the_loops_checks():
    problem, algorithm = es.problems.sphere(3), es.Restarts(es.DES(4), max_population=8, patience=4)
    state, best = algorithm.init(jax.random.key(1), problem), []
    for _ in range(46):
        x, state = algorithm.ask(state)
        state = algorithm.tell(state, problem.evaluate(x))
        best.append(state.f)
    result = es.run(problem, algorithm, seed=1, generations=45)
    assert (result.evaluations, result.history.population[-1]) == (state.evaluations, 8)
    np.testing.assert_allclose(result.history.best, best, rtol=1e-3)
