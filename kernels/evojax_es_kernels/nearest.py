"""The nearest unit to each sample, and each unit's sum of samples, in memory independent of samples × units.

`length` is `None` for samples that are rows of numbers, or the number of bits for packed ones. With `gaps`, NaN in a
sample is a missing value.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es_kernels import bits, platform
from evojax_es_kernels.ordering import take
from evojax_es_kernels.platform import choose, materialize

# In scores. A small job takes tiles that stay in one core's cache, and a large one tiles that all cores can share.
_SMALL_JOB = 2**23
_CORE_TILE, _CPU_TILE = 2**16, 2**20
ACCELERATOR_TILE = 2**25
_CPU_RECHECKS = 8
_FOLD = 16

# In place of a unit: for a sample with no value at all, and for one whose distances are not finite.
EMPTY, UNMEASURED = -1, -2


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

    if rows * cost_per_row <= _CORE_TILE:
        return step(carry, arrays, jnp.ones(rows, bool))
    cpu_tile = _CORE_TILE if rows * cost_per_row <= _SMALL_JOB else _CPU_TILE
    return choose(carry, arrays, cpu=partial(scan, cpu_tile), accelerator=partial(scan, ACCELERATOR_TILE))


def in_shares(function: Callable[[Any], Array], samples: Any, cost_per_row: int) -> Array:
    """`function(samples)`, which has a row for each. A plain call on a CPU makes small jobs of it, a core to each."""
    rows, threads = len(samples), platform.cores()
    if rows * cost_per_row <= _SMALL_JOB or threads == 1 or not platform.is_plain_call_on_cpu(samples):
        return function(samples)
    shares = threads * -(-rows // (threads * max(_SMALL_JOB // cost_per_row, 1)))
    samples, size = np.asarray(samples), -(-rows // shares)
    # The last share overlaps the one before, so that one program serves all.
    starts = [min(start, rows - size) for start in range(0, rows, size)]
    work = platform.with_current_settings(lambda start: np.asarray(function(samples[start : start + size])))
    with ThreadPoolExecutor(threads) as pool:
        *parts, last = pool.map(work, starts)
    return jnp.asarray(np.concatenate([*parts, last[len(starts) * size - rows :]]))


def only_if(needed: Array | bool, work: Callable[[], Array], otherwise: Callable[[], Array]) -> Array:
    """`work()` if it is needed, without a gradient. Unlike a `cond`, it costs nothing in a batch that has no need."""
    if not isinstance(needed, jax.core.Tracer):
        return work() if needed else otherwise()
    start: tuple[Array, Array] = needed, otherwise()
    return lax.while_loop(lambda carry: carry[0], lambda _: (jnp.bool(False), lax.stop_gradient(work())), start)[1]


def _least(values: Array) -> Array:
    """The minimum over the first axis."""
    return choose(values, cpu=_least_by_slabs, accelerator=partial(jnp.min, axis=0))


def _least_by_slabs(values: Array) -> Array:
    """On a CPU, XLA vectorizes this and not a reduction."""
    slab = -(-len(values) // _FOLD)
    # The last slab may overlap the one before, which a minimum does not mind.
    starts = [min(start, len(values) - slab) for start in range(0, len(values), slab)]
    least = materialize(reduce(_lesser, [values[start : start + slab] for start in starts]))
    return least[0] if slab == 1 else _least_by_slabs(least)


def _first_within(values: Array, limit: Array) -> tuple[Array, Array]:
    """For each column, the first row that is within its limit, and whether there is another."""
    rows, row = len(values), lax.broadcasted_iota("int32", values.shape, 0)
    first, from_the_end = (_least(jnp.where(values <= limit[None], place, rows)) for place in (row, rows - 1 - row))
    return jnp.minimum(first, rows - 1), first + from_the_end < rows - 1


def _lesser(one: Array, other: Array) -> Array:
    return lax.select(one < other, one, other)


def nearest(
    units: Array,
    samples: Array,
    length: int | None = None,
    exact: Array | bool = True,
    barred: Array | None = None,
    gaps: bool = False,
    score_type: Any = None,
) -> Array:
    """The index of the nearest unit to each sample, the lowest of equals, other than the sample's `barred` one.

    A matrix product scores all pairs, in `score_type` if that is given. If `exact`, the samples that its rounding
    leaves in doubt are measured directly, in the units' type. A sample whose scores are not finite is `UNMEASURED`;
    with `gaps`, only if its distances are not. `exact=False` checks nothing, and takes no gaps.
    """
    count = len(units)
    centre = units.mean(axis=0, keepdims=True)
    centred = (units - centre).astype(score_type or units.dtype)
    half_norms = jnp.sum(centred**2, axis=1) / 2
    radius = jnp.sqrt(2 * half_norms.max())
    if gaps:
        # The norms are over the components that each sample has, so they become part of the product.
        centred, half_norms = jnp.concatenate([centred, -(centred**2) / 2], axis=1), jnp.zeros_like(half_norms)
    terms, limits = centred.shape[1], jnp.finfo(centred.dtype)
    rounding, underflow = (math.sqrt(terms) + 4) * limits.eps, 4 * terms * limits.tiny

    # Units that never win fill up the last group.
    centred = jnp.pad(centred, ((0, -count % _FOLD), (0, 0)))
    half_norms = jnp.pad(half_norms, (0, -count % _FOLD), constant_values=jnp.inf)

    def search(_: None, tile: tuple[Array, Array | None], _fresh: Array) -> tuple[None, tuple[Array, Array | None]]:
        values, barred = as_floats(tile[0], length, units.dtype), tile[1]
        factors = rows = (values - centre).astype(centred.dtype)
        if gaps:
            present = ~jnp.isnan(values)
            rows = jnp.where(present, rows, 0)
            factors = jnp.concatenate([rows, present.astype(rows.dtype)], axis=1)
        size, products = len(rows), materialize(jnp.einsum("ud,sd->us", centred, factors, precision="highest"))

        def scores(unit: Array, half_norm: Array, product: Array) -> Array:
            score = half_norm - product
            return score if barred is None else jnp.where(unit == barred[None], jnp.inf, score)

        # One pass finds the least score in each group of units. Only the best group's are read again.
        columns = lax.iota("int32", len(centred))[:, None], half_norms[:, None], products
        nth_of_each = zip(*(jnp.unstack(a.reshape(-1, _FOLD, a.shape[1]), axis=1) for a in columns), strict=True)
        by_group = materialize(reduce(_lesser, [scores(*nth) for nth in nth_of_each]))
        reach = jnp.sqrt(jnp.sum(rows**2, axis=1)) + radius
        slack = rounding * radius * reach + underflow if exact is not False else 0
        limit = materialize(_least(by_group) + jnp.where(exact, slack, 0).astype(rows.dtype))
        group, has_rival = _first_within(by_group, limit)
        members = _FOLD * group[None] + lax.iota("int32", _FOLD)[:, None]
        their_products = take(products.reshape(-1), members * size + lax.iota("int32", size)[None])
        in_group = materialize(scores(members, take(half_norms.reshape(-1, _FOLD), group).T, their_products))
        member, has_rival_in_group = _first_within(in_group, limit)
        found = jnp.minimum(_FOLD * group + member, count - 1)
        if exact is False:
            return None, (found, None)
        doubtful, is_scored = (has_rival | has_rival_in_group) & exact, jnp.isfinite(limit)
        if not gaps:
            return None, (jnp.where(is_scored, found, UNMEASURED), doubtful & is_scored)
        has_values, has_units = present.any(axis=1), jnp.isfinite(centre).all()
        found = jnp.where(has_units, jnp.where(has_values, found, EMPTY), UNMEASURED)
        return None, (found, (doubtful | ~is_scored) & has_values & has_units)

    _, (found, doubtful) = over_tiles(search, None, (samples, barred), count + terms)
    if doubtful is None:
        return found
    recheck = partial(_recheck, units, samples, length, barred, gaps, found, doubtful)
    return choose(
        cpu=lambda: recheck(_CPU_RECHECKS), accelerator=lambda: recheck(max(ACCELERATOR_TILE // count // 8, 1))
    )


def _recheck(
    units: Array,
    samples: Array,
    length: int | None,
    barred: Array | None,
    gaps: bool,
    found: Array,
    doubtful: Array,
    at_once: int,
) -> Array:
    size, at_once = len(samples), min(at_once, len(samples))
    ends = jnp.cumsum(doubtful, dtype=jnp.int32)
    queue = jnp.full(size, size, jnp.int32)  # past the end: the rest of the last trip changes nothing
    queue = queue.at[jnp.where(doubtful, ends - 1, size)].set(lax.iota("int32", size), mode="drop")

    def measure(trip: Array, found: Array) -> Array:
        places = lax.dynamic_slice_in_dim(queue, trip * at_once, at_once)
        rows = jnp.minimum(places, size - 1)
        points = as_floats(take(samples, rows), length, units.dtype)[:, None]
        squares = (points - units[None]) ** 2
        distances = jnp.sum(jnp.where(jnp.isnan(points), 0, squares) if gaps else squares, axis=2)
        if barred is not None:
            distances = jnp.where(
                take(barred, rows)[:, None] == lax.iota("int32", len(units))[None], jnp.inf, distances
            )
        best = lax.argmin(distances, 1, jnp.int32)
        if gaps:
            best = jnp.where(jnp.isfinite(distances.min(axis=1)), best, UNMEASURED)
        return found.at[places].set(best, mode="drop")

    return lax.fori_loop(jnp.int32(0), (ends[-1] + at_once - 1) // at_once, measure, found)


def totals(
    samples: Array, owners: Array, count: int, centre: Array, length: int | None = None, gaps: bool = False
) -> Array:
    """`[count, dimension + 1]`: for each unit, the sum of its samples' offsets from `centre`, and their number."""

    def offsets(tile: Array) -> Array:
        rows = as_floats(tile, length, centre.dtype) - centre[None]
        return jnp.pad(jnp.where(jnp.isnan(rows), 0, rows) if gaps else rows, ((0, 0), (0, 1)), constant_values=1)

    return _sums_by_tiles(offsets, samples, owners, jnp.zeros((count, len(centre) + 1), centre.dtype))


def counts_present(samples: Array, owners: Array, count: int, dtype: Any) -> Array:
    """`[count, dimension]`: how many of each unit's samples have each component."""
    zeros = jnp.zeros((count, samples.shape[1]), dtype)
    return _sums_by_tiles(lambda tile: (~jnp.isnan(tile)).astype(dtype), samples, owners, zeros)


def _sums_by_tiles(rows_of: Callable[[Array], Array], samples: Array, owners: Array, zeros: Array) -> Array:
    count, width = zeros.shape

    def add(total: Array, tile: tuple[Array, Array], fresh: Array) -> tuple[Array, None]:
        return total + sums(rows_of(tile[0]), jnp.where(fresh, tile[1], count), count), None

    return over_tiles(add, zeros, (samples, owners), max(width - 1, 1) + count // 16)[0]


def sums(rows: Array, owners: Array, count: int) -> Array:
    """The sum of each owner's rows. An owner of `count`, or below 0, is nobody."""
    return choose(rows, owners, cpu=partial(by_scatter, count), accelerator=partial(by_product, count))


def by_scatter(count: int, rows: Array, owners: Array) -> Array:
    """`sums` on a CPU."""
    return jax.ops.segment_sum(rows, owners, count)


def by_product(count: int, rows: Array, owners: Array) -> Array:
    """`sums` on an accelerator, whose scatters add in another order on every call."""
    return jnp.matmul(jax.nn.one_hot(owners, count, dtype=rows.dtype, axis=0), rows, precision="highest")
