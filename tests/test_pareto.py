import itertools

import jax
import jax.numpy as jnp
import moocore
import numpy as np
import pytest

from evojax_es import pareto

INF = np.inf


def brute_rank(f, violation=None):
    """Peel fronts off the full dominance matrix."""
    violation = np.zeros(len(f)) if violation is None else np.maximum(violation, 0)
    failed = np.isnan(f).any(axis=1) | np.isnan(violation)
    dominates = (f[:, None] <= f[None]).all(axis=2) & (f[:, None] < f[None]).any(axis=2)
    dominates = np.where((violation[:, None] > 0) | (violation > 0), violation[:, None] < violation, dominates)
    dominates = np.where(failed[:, None] | failed, ~failed[:, None], dominates)
    ranks = np.full(len(f), -1)
    while (left := ranks < 0).any():
        ranks[left & ~dominates[left].any(axis=0)] = ranks.max() + 1
    return ranks


def brute_crowding(f, ranks):
    distance = np.zeros(len(f))
    for front in np.unique(ranks):
        members = np.flatnonzero(ranks == front)
        distance[members] = INF if len(members) == 1 else 0
        for column in f[members].T:
            if np.ptp(column) > 0:
                order = np.argsort(column, kind="stable")
                distance[members[order]] += [INF, *(column[order[2:]] - column[order[:-2]]) / np.ptp(column), INF]
    return distance


@pytest.mark.parametrize(
    ("f", "expected"), [([(1, 1), (1, 2), (2, 1), (1, 1)], [0, 1, 1, 0]), ([[3], [3], [7], [9], [5]], [0, 0, 2, 3, 1])]
)
def test_known_ranks(f, expected):
    assert pareto.rank(np.array(f)).tolist() == expected


@pytest.mark.parametrize("objectives", [1, 2, 3, 5])
def test_rank_is_brute_force_on_awkward_values(objectives):
    generator = np.random.default_rng(objectives)
    values = [-INF, -2, -1, -0.0, 0.0, 1, 2, INF, np.nan]
    for trial in range(20):
        f = generator.choice(values, (83, objectives), p=[0.123] * 8 + [0.016]).astype(np.float32)
        violation = generator.choice([-1, 0, 0.5, 2, INF, np.nan][trial % 3 :], 83).astype(np.float32)
        np.testing.assert_array_equal(pareto.rank(f), brute_rank(f))
        np.testing.assert_array_equal(pareto.rank(f, violation), brute_rank(f, violation))


@pytest.mark.parametrize(
    ("size", "objectives", "levels"), [(5001, 2, 40), (5001, 3, 12), (3001, 7, 3), (33_000, 3, 50)]
)
def test_rank_is_moocore_with_ties_and_duplicates(size, objectives, levels):
    f = np.random.default_rng(0).integers(0, levels, (size, objectives)).astype(np.float32)
    np.testing.assert_array_equal(pareto.rank(f), moocore.pareto_rank(f))


@pytest.mark.parametrize("shape", [(2**20, 2), (2**17, 3)])
def test_huge_inputs_need_little_memory(shape):
    f = np.random.default_rng(0).random(shape, np.float32)
    program = jax.jit(pareto.rank).lower(f).compile()
    assert program.memory_analysis().temp_size_in_bytes < 100 * len(f)
    np.testing.assert_array_equal(program(f), moocore.pareto_rank(f))


@pytest.mark.parametrize("objectives", [2, 3])
def test_rank_under_vmap_in_float64(objectives, x64):
    f = 1 + 1e-12 * np.random.default_rng(0).integers(0, 9, (4, 600, objectives))
    np.testing.assert_array_equal(jax.vmap(pareto.rank)(f), [moocore.pareto_rank(one) for one in f])


def test_known_crowding():
    np.testing.assert_allclose(
        pareto.crowding(np.array([(1, 2, 5), (0, 3, 5), (3, 0, 5), (2, 1, 5)])), [4 / 3, INF, INF, 4 / 3]
    )
    with_infinity = np.array([(0, INF), (1, 3), (2, 2), (3, 1), (4, 0)])
    np.testing.assert_allclose(pareto.crowding(with_infinity), [INF, INF, 1 / 2 + 2 / 3, 1 / 2 + 2 / 3, INF], rtol=1e-6)
    assert pareto.crowding(np.array([[-3e38], [0], [3e38]]))[1] == 1


@pytest.mark.parametrize("size", [61, 777])
def test_crowding_and_select_are_brute_force(size):
    generator = np.random.default_rng(size)
    for f in (generator.random((size, 3), np.float32), generator.integers(0, 9, (size, 3)).astype(np.float32)):
        ranks = brute_rank(f)
        distance = pareto.crowding(f, ranks)
        np.testing.assert_allclose(distance, brute_crowding(f, ranks), rtol=1e-5)
        np.testing.assert_array_equal(pareto.select(f, 20), np.lexsort([-distance, ranks])[:20])


def test_known_selection():
    assert sorted(pareto.select(np.array([(20, 20), (0, 10), (1, 9), (2, 8), (6, 4), (10, 0)]), 3).tolist()) == [
        1,
        4,
        5,
    ]


def test_indicators():
    assert pareto.hypervolume([(1, 3), (2, 2), (3, 1), (9, 0), (np.nan, 0)], (4, 4)) == 6
    assert pareto.hypervolume(np.zeros((0, 2)), (4, 4)) == 0
    assert pareto.igd([(0, 0)], [(3, 4), (0, 1)]) == 3


def product_front(objectives, blocks, points):
    """Each way to pick a point from several small fronts, on scales far apart. Its volume is the product of theirs."""
    draw = np.random.default_rng(objectives)
    parts = abs(draw.normal(size=(blocks, points, objectives // blocks)))
    parts /= np.linalg.norm(parts, axis=2, keepdims=True)
    f = np.array([np.concatenate(picks) for picks in itertools.product(*parts)])
    scales = 10 ** draw.uniform(-4, 4, objectives)
    volume = np.prod([moocore.hypervolume(part, ref=1.1) for part in parts]) * scales.prod()
    return f * scales - scales, 0.1 * scales, volume


@pytest.mark.parametrize(
    ("objectives", "blocks", "points", "error"),
    [(6, 2, 15, 1e-9), (8, 2, 30, 0.01), (10, 2, 10, 0.01), (12, 2, 10, 0.02), (40, 4, 5, 0.02), (300, 10, 2, 0.02)],
)
def test_hypervolumes_in_many_objectives(objectives, blocks, points, error):
    f, reference, volume = product_front(objectives, blocks, points)
    assert pareto.hypervolume(f, reference) == pytest.approx(volume, rel=error, abs=0)


def test_a_large_front_of_five_objectives_is_exact():
    # The cells of a grid that a plane's lattice points dominate can be counted.
    cells = np.indices((16,) * 5).reshape(5, -1).T
    f = cells[cells.sum(axis=1) == 15]
    assert pareto.hypervolume(f, [16] * 5) == np.sum(cells.sum(axis=1) >= 15)


@pytest.mark.parametrize("objectives", [10, 12])
def test_fronts_that_are_compared_get_one_method(objectives):
    f, reference, _ = product_front(objectives, 2, 10)
    small, large = pareto.hypervolumes([f[:5], f], reference)
    exact = moocore.hypervolume(f[:5], ref=reference)
    assert pareto.hypervolume(np.tile(f[:5], (50, 1)), reference) == pytest.approx(exact, rel=1e-12, abs=0)
    assert 1e-9 < abs(small / exact - 1) < 0.02
    assert large == pareto.hypervolume(f, reference)


@pytest.mark.parametrize("objectives", [2, 8, 50])
def test_hypervolumes_of_points_that_add_nothing_or_everything(objectives):
    f = np.repeat([[np.nan], [INF], [1], [2], [0], [-INF]], objectives, axis=1)
    np.testing.assert_allclose(pareto.hypervolumes([f[:4], f[:5], f], np.ones(objectives)), [0, 1, INF])


def test_bad_input():
    assert pareto.rank(np.zeros((0, 2))).shape == pareto.crowding(np.zeros((0, 2))).shape == (0,)
    with pytest.raises(ValueError, match=r"\[points, objectives\]"):
        pareto.rank(np.zeros(3))
    with pytest.raises(ValueError, match="k must be at most the 3 points, got 4"):
        pareto.select(np.zeros((3, 2)), 4)
    with pytest.raises(ValueError, match=r"f must have shape \[points, 3\]"):
        pareto.hypervolume(np.zeros((3, 2)), (1, 1, 1))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_selection_lowers_for_accelerators(platform):
    traced = jax.jit(lambda f: pareto.select(f, 9)).trace(jnp.zeros((3000, 2)))
    assert "stablehlo.sort" in traced.lower(lowering_platforms=(platform,)).as_text()


def test_very_many_points_with_ties_rank_as_in_moocore():
    f = np.random.default_rng(0).integers(0, 60, (33_001, 3)).astype(np.float32)
    np.testing.assert_array_equal(pareto.rank(f), moocore.pareto_rank(f))
