import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from evojax_es import mutation, recombination, selection

KEY = jax.random.key(5)
MANY = 200_000


def bounce(x, low, high):
    """Reflection, one mirror at a time."""
    while low < high and not low <= x <= high:
        x = 2 * low - x if x < low else 2 * high - x
    return min(max(x, low), high)


@pytest.mark.parametrize(("low", "high"), [(0, 4), (-3, -2), (7, 7), (-50, 11)])
def test_reflect_is_bouncing(low, high):
    whole = np.arange(-207, 207).reshape(-1, 23)
    for x in (whole, whole * 0.37):
        np.testing.assert_allclose(
            mutation.reflect(x, low, high), np.vectorize(bounce, [float])(x, low, high), atol=2e-5
        )


def test_reflect_at_the_extremes():
    inside = np.array([1e-30, 0.001, -999_999.94, 1e6], np.float32)
    np.testing.assert_array_equal(mutation.reflect(inside, -1e6, 1e6), inside)
    assert mutation.reflect(jnp.array(2e-9), -1e6, 0.0) == np.float32(-2e-9)
    assert np.all(abs(mutation.reflect(jnp.array([1e30, -3e38, np.inf]), -1, 1)) <= 1)
    one_sided = mutation.reflect(
        jnp.array([-5.0, 9.0, 1e30]), np.array([1, -np.inf, -np.inf]), np.array([np.inf, 2, np.inf])
    )
    np.testing.assert_allclose(one_sided, [7, -5, 1e30])
    limit = 2**31 - 1
    assert mutation.reflect(jnp.array([-limit, limit]), -limit + 5, limit - 3).tolist() == [-limit + 10, limit - 6]


def test_reflect_can_be_differentiated():
    slopes = jax.grad(lambda x: mutation.reflect(x, 0.0, 1.0).sum())(
        jnp.tile(jnp.array([[0.5], [1.5], [-0.5]]), (1, 23))
    )
    np.testing.assert_array_equal(slopes[:, 0], [1, -1, -1])


def test_gaussian():
    x = mutation.gaussian(KEY, jnp.full((MANY, 2), 3.0), np.array([0.5, 2]))
    assert stats.kstest(((np.asarray(x) - 3) / [0.5, 2]).ravel(), "norm").pvalue > 0.01


@pytest.mark.parametrize("step", [0.02, 1, 30])
def test_geometric_is_discrete_laplace_with_this_mean_distance(step):
    moves = np.asarray(mutation.geometric(KEY, jnp.full(MANY, 10), step)) - 10
    law = stats.dlaplace(np.arcsinh(1 / step))
    assert abs(moves).mean() == pytest.approx(step, rel=0.05)
    edges = (
        np.array([-np.inf, -step - 0.5, 0.5, step + 0.5, np.inf])
        if step >= 1
        else np.array([-np.inf, -0.5, 0.5, np.inf])
    )
    assert (
        stats.chisquare(
            np.histogram(moves, edges)[0], np.diff(stats.dlaplace.cdf(np.clip(edges, -1e4, 1e4), *law.args)) * MANY
        ).pvalue
        > 0.01
    )


def test_geometric_at_the_extremes():
    assert not mutation.geometric(KEY, jnp.zeros(99, int), 0.0).any()
    assert abs(mutation.geometric(KEY, jnp.zeros(99, int), 1e30)).max() <= 2**30


def test_categorical_moves_to_another_level():
    x = np.asarray(mutation.categorical(KEY, jnp.tile(jnp.array([2, 0]), (MANY, 1)), np.array([4, 1]), 0.3))
    assert stats.chisquare(np.bincount(x[:, 0]), np.array([0.1, 0.1, 0.7, 0.1]) * MANY).pvalue > 0.01
    assert not x[:, 1].any()


def test_self_adaptation_has_the_stated_rates():
    n = 9
    logs = np.log(mutation.self_adapt(KEY, jnp.ones((MANY, n))))
    np.testing.assert_allclose(np.cov(logs.T), 1 / (2 * n) + np.eye(n) / (2 * np.sqrt(n)), atol=0.003)
    assert np.log(mutation.self_adapt(KEY, jnp.ones((MANY, 1)), n, 1.3**2)).std() == pytest.approx(2 / 3, rel=0.01)
    np.testing.assert_array_equal(mutation.self_adapt(KEY, jnp.ones((5, n)), speed=1.0), 1)


def test_rates_adapt_by_their_odds_within_limits():
    factor = np.asarray(mutation.self_adapt(KEY, jnp.ones((999, 4))))
    expected = np.clip(1 / (1 + 0.8 / 0.2 / factor), 1 / 12, 1 / 2)
    np.testing.assert_allclose(mutation.self_adapt_rate(KEY, jnp.full((999, 4), 0.2)), expected, rtol=1e-5)
    assert (expected.min(), expected.max()) == (1 / 12, 1 / 2)


def test_intermediate():
    assert recombination.intermediate(KEY, jnp.array([1.0, -4.0]), jnp.array([2.0, 8.0])).tolist() == [1.5, 2]
    first, second = (jnp.tile(jnp.array(row), (9999, 1)) for row in ([-3, 2, 2**31 - 1], [0, 6, 2**31 - 3]))
    children = np.asarray(recombination.intermediate(KEY, first, second))
    assert [set(column) for column in children.T] == [{-2, -1}, {4}, {2**31 - 2}]
    assert children[:, 0].mean() == pytest.approx(-1.5, abs=0.02)


def test_discrete():
    children = recombination.discrete(KEY, jnp.zeros((9999, 37)), jnp.ones((9999, 37)))
    np.testing.assert_allclose(children.mean(axis=0), 0.5, atol=0.02)
    assert children.sum(axis=1).var() == pytest.approx(37 / 4, rel=0.05)


def test_pairs_are_uniform_over_different_individuals():
    first, second = map(np.asarray, selection.pairs(KEY, 5, MANY))
    counts = np.bincount(first * 5 + second, minlength=25).reshape(5, 5)
    assert np.trace(counts) == 0
    assert stats.chisquare(counts[~np.eye(5, dtype=bool)]).pvalue > 0.01
    assert not np.any(selection.pairs(KEY, 1, 4))


def test_truncation_follows_the_comparison_rule():
    assert selection.truncation(np.array([0, 5, 9]), 3, np.array([np.nan, -1, 2])).tolist() == [1, 2, 0]
    f = np.array([np.nan, np.inf, 3, -np.inf, 3, 0, -9, 7])
    violation = np.array([0, 0, 0, 0, 0, np.inf, 2, 1])
    assert selection.truncation(f, 8, violation).tolist() == [3, 2, 4, 7, 6, 5, 0, 1]
    assert selection.truncation(f, 4).tolist() == [3, 6, 5, 2]


@pytest.mark.parametrize(("lifespan", "expected"), [(1, [1, 0]), (3, [2, 1]), (np.inf, [3, 2])])
def test_survival_from_comma_to_plus(lifespan, expected):
    assert selection.survival(np.array([4, 3, 2, 1]), 2, np.array([0, 0, 2, 3]), lifespan).tolist() == expected
