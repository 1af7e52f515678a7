"""Every formulation against the same oracle, whichever platform it serves."""

import jax
import jax.numpy as jnp
import moocore
import numpy as np
import pytest
from scipy.stats import rankdata

from evojax_es_kernels import dominance, ordering

SPECIAL = [-np.inf, -1e30, -1, -1e-30, -0.0, 0.0, 1e-30, 1, 1 + 1e-12, np.inf, np.nan, -np.nan]
ORDERS = {
    "digits": ordering.order_by_digits,
    "comparing": ordering.order_by_comparing,
    "counting": lambda keys: jnp.argsort(ordering.positions_by_counting(keys)),
}


@pytest.mark.parametrize("size", [1, 17, 700])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("formulation", ORDERS)
def test_order_is_numpy_lexsort(formulation, dtype, size):
    generator = np.random.default_rng(size)
    flag, whole = generator.random(size) < 0.5, generator.integers(-3, 3, size, np.int32)
    real = np.where(generator.random(size) < 0.7, generator.choice(SPECIAL, size), generator.normal(size=size)).astype(
        dtype
    )

    @jax.jit
    def order_and_argmin(flag, real, whole):
        keys = [flag, *ordering.keys_of(real), *ordering.keys_of(whole)]
        return ORDERS[formulation](keys), ordering.argmin(keys)

    with jax.enable_x64(dtype == np.float64):
        order, argmin = jax.device_get(order_and_argmin(flag, real, whole))
    np.testing.assert_array_equal(order, np.lexsort([whole, real, flag]))
    assert argmin == order[0]


@pytest.mark.parametrize("size", [5, 256, 257, 600])
def test_narrow_and_extreme_keys_order_and_tie(size):
    generator = np.random.default_rng(size)
    keys = [
        generator.choice(np.array([0, 1, np.iinfo(kind).max], kind), size) for kind in (np.uint16, np.uint32, np.uint16)
    ]
    positions, doubled = jax.jit(lambda keys: (ordering.positions(keys), ordering.doubled_mean_positions(keys)))(keys)
    np.testing.assert_array_equal(positions, np.argsort(np.lexsort(keys[::-1])))
    kinds = np.unique(np.stack(keys), axis=1, return_inverse=True)[1].ravel()
    np.testing.assert_array_equal(doubled, 2 * (rankdata(kinds) - 1))


def test_order_beyond_sixteen_bits_of_index():
    values = np.random.default_rng(0).normal(size=70_001).astype(np.float32)
    order = jax.jit(lambda values: ordering.order(ordering.keys_of(values)))(values)
    np.testing.assert_array_equal(order, np.argsort(values, kind="stable"))


@pytest.mark.parametrize(
    ("formulation", "objectives", "size"),
    [("search", 2, 1), ("search", 2, 1100), ("stripes", 3, 1100)]
    + [(tiles, *shape) for tiles in ("narrow_tiles", "wide_tiles") for shape in [(3, 1), (2, 70), (4, 1100)]],
)
def test_each_ranking_is_moocore(formulation, objectives, size):
    rank = jax.jit(getattr(dominance, f"rank_by_{formulation}"))
    generator = np.random.default_rng(size)
    chain = np.arange(size)[:, None] + np.zeros(objectives)
    for f in (generator.integers(0, 6, (size, objectives)), generator.random((size, objectives)), chain):
        f = f[np.lexsort(f.T[::-1])]
        columns = np.argsort(np.argsort(f.T[1:], kind="stable")).astype(np.int32)
        is_source = np.append((f[1:] != f[:-1]).any(axis=1), True)
        np.testing.assert_array_equal(rank(columns, is_source), moocore.pareto_rank(f))
