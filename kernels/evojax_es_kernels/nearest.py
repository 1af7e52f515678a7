"""The nearest unit to each sample, and each unit's sum of samples, in memory independent of samples × units.

`length` is `None` for samples that are rows of numbers, or the number of bits for packed ones.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_es_kernels import bits
from evojax_es_kernels.ordering import take
from evojax_es_kernels.platform import choose, materialize

CPU_TILE = 2**20  # scores
ACCELERATOR_TILE = 2**25
_CPU_RECHECKS = 8
_FOLD = 16


def as_floats(samples: Array, length: int | None, dtype: Any) -> Array:
    """Samples as rows of floats."""
    return (samples if length is None else bits.unpack(samples, length)).astype(dtype)


def over_tiles(step: Callable[..., tuple[Any, Any]], carry: Any, arrays: Any, cost_per_row: int) -> tuple[Any, Any]:
    """A scan over tiles of rows, as large as suits the platform. Its outputs have a row for each row.

    `step(carry, tile, fresh)` is told which rows are new: the last tile overlaps the one before, which saves padding.
    """
    rows = len(jax.tree.leaves(arrays)[0])

    def scan(budget: int, carry: Any, arrays: Any) -> tuple[Any, Any]:
        tiles = -(-rows // max(1, budget // cost_per_row))
        size = min(rows, -(-rows // (tiles * _FOLD)) * _FOLD)
        tiles = -(-rows // size)

        def visit(carry: Any, index: Array) -> tuple[Any, Any]:
            start = jnp.minimum(index * size, rows - size)
            tile = jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, start, size), arrays)
            return step(carry, tile, start + lax.iota("int32", size) >= index * size)

        def join(parts: Array) -> Array:
            return jnp.concatenate([parts[:-1].reshape(-1, *parts.shape[2:]), parts[-1, tiles * size - rows :]])

        carry, outputs = lax.scan(visit, carry, lax.iota("int32", tiles))
        return carry, jax.tree.map(join, outputs)

    if rows * cost_per_row <= CPU_TILE:
        return step(carry, arrays, jnp.ones(rows, bool))
    return choose(carry, arrays, cpu=partial(scan, CPU_TILE), accelerator=partial(scan, ACCELERATOR_TILE))


def _fold(combine: Callable[[Array, Array], Array], term: Callable[[int, int], Array], rows: int) -> Array:
    """The least, or for `lax.max` the greatest, of `term(start, stop)` over all rows."""
    reduce = jnp.max if combine is lax.max else jnp.min
    return choose(cpu=lambda: _fold_by_slabs(combine, term, rows), accelerator=lambda: reduce(term(0, rows), axis=0))


def _fold_by_slabs(combine: Callable[[Array, Array], Array], term: Callable[[int, int], Array], rows: int) -> Array:
    """On a CPU, XLA vectorizes this and not a reduction."""
    slab = -(-rows // _FOLD)
    # The last slab may overlap the one before, which a minimum or a maximum does not mind.
    starts = [min(start, rows - slab) for start in range(0, rows, slab)]
    total = term(starts[0], starts[0] + slab)
    for start in starts[1:]:
        total = combine(total, term(start, start + slab))
    if slab == 1:
        return total[0]
    total = materialize(total)
    return _fold_by_slabs(combine, lambda start, stop: total[start:stop], slab)


def _lesser(one: Array, other: Array) -> Array:
    return lax.select(one < other, one, other)


def nearest(
    units: Array, samples: Array, length: int | None = None, exact: Array | bool = True, barred: Array | None = None
) -> Array:
    """The index of the nearest unit to each sample, the lowest of equals, other than the sample's `barred` one.

    A matrix product scores all pairs. If `exact`, the samples that its rounding leaves in doubt are measured directly.
    """
    count, dimension = units.shape
    centre = units.mean(axis=0, keepdims=True)
    centred = units - centre
    half_norms = jnp.sum(centred**2, axis=1, keepdims=True) / 2
    radius = jnp.sqrt(2 * half_norms.max())
    rounding = (math.sqrt(dimension) + 4) * jnp.finfo(units.dtype).eps

    def search(_: None, tile: tuple[Array, Array | None], _fresh: Array) -> tuple[None, tuple[Array, Array | None]]:
        rows, barred = as_floats(tile[0], length, units.dtype) - centre, tile[1]
        products = materialize(jnp.einsum("ud,sd->us", centred, rows, precision="highest"))

        def index(start: int, stop: int) -> Array:
            return start + lax.broadcasted_iota("int32", (stop - start, len(rows)), 0)

        def score(start: int, stop: int) -> Array:
            scores = half_norms[start:stop] - products[start:stop]
            return scores if barred is None else jnp.where(index(start, stop) == barred[None], jnp.inf, scores)

        lowest = _fold(_lesser, score, count)
        slack = rounding * radius * (jnp.sqrt(jnp.sum(rows**2, axis=1)) + radius) if exact is not False else 0
        limit = materialize(lowest + jnp.where(exact, slack, 0).astype(lowest.dtype))[None]
        first = _fold(lax.min, lambda *span: jnp.where(score(*span) <= limit, index(*span), count), count)
        if exact is False:
            return None, (first, None)
        last = _fold(lax.max, lambda *span: jnp.where(score(*span) <= limit, index(*span), -1), count)
        return None, (first, (first != last) & exact)

    _, (found, doubtful) = over_tiles(search, None, (samples, barred), count + dimension)
    if doubtful is not None:
        recheck = partial(_recheck, units, samples, length, barred, found, doubtful)
        found = choose(
            cpu=lambda: recheck(_CPU_RECHECKS), accelerator=lambda: recheck(max(ACCELERATOR_TILE // count // 8, 1))
        )
    return jnp.minimum(found, count - 1)


def _recheck(
    units: Array, samples: Array, length: int | None, barred: Array | None, found: Array, doubtful: Array, at_once: int
) -> Array:
    size, at_once = len(samples), min(at_once, len(samples))
    ends = jnp.cumsum(doubtful, dtype=jnp.int32)
    queue = jnp.zeros(size, jnp.int32).at[jnp.where(doubtful, ends - 1, size)].set(lax.iota("int32", size), mode="drop")

    def measure(trip: Array, found: Array) -> Array:
        rows = lax.dynamic_slice_in_dim(queue, trip * at_once, at_once)
        points = as_floats(take(samples, rows), length, units.dtype)
        distances = jnp.sum((points[:, None] - units[None]) ** 2, axis=2)
        if barred is not None:
            distances = jnp.where(
                take(barred, rows)[:, None] == lax.iota("int32", len(units))[None], jnp.inf, distances
            )
        return found.at[rows].set(lax.argmin(distances, 1, jnp.int32))

    return lax.fori_loop(jnp.int32(0), (ends[-1] + at_once - 1) // at_once, measure, found)


def totals(samples: Array, owners: Array, count: int, centre: Array, length: int | None = None) -> Array:
    """`[count, dimension + 1]`: for each unit, the sum of its samples' offsets from `centre`, and their number."""

    def add(total: Array, tile: tuple[Array, Array], fresh: Array) -> tuple[Array, None]:
        rows = jnp.pad(as_floats(tile[0], length, centre.dtype) - centre[None], ((0, 0), (0, 1)), constant_values=1)
        return total + sums(rows, jnp.where(fresh, tile[1], count), count), None

    zeros = jnp.zeros((count, len(centre) + 1), centre.dtype)
    return over_tiles(add, zeros, (samples, owners), len(centre) + count // 16)[0]


def sums(rows: Array, owners: Array, count: int) -> Array:
    """The sum of each owner's rows. An owner of `count` is nobody."""
    return choose(rows, owners, cpu=partial(by_scatter, count), accelerator=partial(by_product, count))


def by_scatter(count: int, rows: Array, owners: Array) -> Array:
    """`sums` on a CPU."""
    return jax.ops.segment_sum(rows, owners, count)


def by_product(count: int, rows: Array, owners: Array) -> Array:
    """`sums` on an accelerator, whose scatters add in another order on every call."""
    return jnp.matmul(jax.nn.one_hot(owners, count, dtype=rows.dtype, axis=0), rows, precision="highest")
