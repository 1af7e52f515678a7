"""Exact non-dominated sorting in linear memory.

Only an earlier point in lexicographic order can dominate a later one, so ranks need no peeling: in that order, a
point's rank is one more than the highest rank that dominates it. Of equal points only the last is a *source*, a point
that may dominate, so that they all get one rank.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from evojax_es_kernels import ordering
from evojax_es_kernels.ordering import Keys
from evojax_es_kernels.platform import choose, materialize

_CPU_TILE = 32
_CPU_SPANS = (512, 4096)
_LEAST_STRIPED = 2**15
_STRIPES_IN_A_BLOCK = 8
_ACCELERATOR_TILE = 256
_ACCELERATOR_GROUP = 128


def rank(objectives: Sequence[Keys]) -> Array:
    """The front of each point, from 0. Each objective comes as its ordering keys."""
    keys = [key for objective in objectives for key in objective]
    permutation = ordering.order(keys)
    in_order = [[ordering.take(key, permutation) for key in objective] for objective in objectives]
    is_source = ordering.differs_from_next([key for objective in in_order for key in objective])
    if len(objectives) == 1:
        ranks = jnp.cumsum(is_source, dtype=jnp.int32) - is_source.astype(jnp.int32)
    else:
        # The order settles the first objective.
        others = [jnp.stack(parts) for parts in zip(*in_order[1:], strict=True)]
        ranks = choose(others, is_source, cpu=_rank_on_cpu, accelerator=_rank_on_accelerator)
    return ordering.put_back(ranks, permutation)


def _positions(keys: Keys) -> Array:
    """Stable positions stand for the objectives, in fewer bits and without ties."""
    return jax.vmap(ordering.positions)(keys)


def _rank_on_cpu(keys: Keys, is_source: Array) -> Array:
    count, size = keys[0].shape
    if count == 1:
        return rank_by_search(keys[0] if len(keys) == 1 else _positions(keys), is_source)
    is_striped = count == 2 and size >= _LEAST_STRIPED
    return (rank_by_stripes if is_striped else rank_by_narrow_tiles)(_positions(keys), is_source)


def _rank_on_accelerator(keys: Keys, is_source: Array) -> Array:
    return rank_by_wide_tiles(_positions(keys), is_source)


def _at(values: Array, index: Array, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(values, index, axis, keepdims=False, allow_negative_indices=False)


def _with(values: Array, index: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(values, value, index, 0, allow_negative_indices=False)


@sequential_vmap
def rank_by_search(columns: Array, is_source: Array) -> Array:
    """Two objectives on a CPU: a binary search among the fronts' lowest values.

    XLA compiles a loop this small to one native function. Batching would spoil that, so batches go one by one.
    """
    (column,) = columns
    size = len(column)

    def place(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        lowest, ranks, fronts = carry
        value = _at(column, index)

        def halve(search: tuple[Array, Array]) -> tuple[Array, Array]:
            front, stride = search
            is_dominated = (front + stride <= fronts) & (_at(lowest, front + stride - 1) <= value)
            return jnp.where(is_dominated, front + stride, front), stride >> 1

        start = jnp.int32(0), jnp.int32(1) << (31 - lax.clz(fronts | 1))
        front, _ = lax.while_loop(lambda search: search[1] > 0, halve, start)
        counts = _at(is_source, index)
        lowest = _with(lowest, jnp.where(counts, front, size), value)
        return lowest, _with(ranks, index, front), jnp.maximum(fronts, front + counts.astype(jnp.int32))

    empty = jnp.zeros(size + 1, column.dtype), jnp.zeros(size, jnp.int32), jnp.int32(0)
    return lax.fori_loop(0, size, place, empty)[1]


def _tiled(columns: Array, is_source: Array, padded: int, dtype: Any = None) -> tuple[Array, Array]:
    """The points as sources and as targets, filled up with points that dominate nothing."""
    extra, dtype = padded - len(is_source), dtype or (jnp.int16 if padded < 2**15 else jnp.int32)
    targets = jnp.pad(columns.astype(dtype), ((0, 0), (0, extra)))
    return jnp.where(jnp.pad(is_source, (0, extra))[None], targets, jnp.iinfo(dtype).max), targets


def _below(sources: Array, targets: Array) -> Array:
    return functools.reduce(jnp.logical_and, [source < target for source, target in zip(sources, targets, strict=True)])


def _dominance_within(sources: Array, targets: Array) -> Array:
    index = lax.iota("int32", sources.shape[1])
    return _below(sources[:, :, None], targets[:, None, :]) & (index[:, None] < index[None, :])


def rank_by_narrow_tiles(columns: Array, is_source: Array, least: Array | None = None) -> Array:
    """On a CPU, tile by tile: settle the ranks within it, then lift the lower bounds of all later points.

    Those come in spans that stay in the cache, and the spans already ranked are skipped. `least` has the bounds
    that earlier points set, if these points are a part of many.
    """
    (count, size), tile = columns.shape, _CPU_TILE
    spans = -(-size // min(max(size // 8, _CPU_SPANS[0]), _CPU_SPANS[1]))
    span = -(-size // (spans * tile)) * tile
    spans = -(-size // span)
    sources, targets = _tiled(columns, is_source, spans * span, None if least is None else least.dtype)
    by_span = targets.reshape(count, spans, span).swapaxes(0, 1)
    by_tile = [points.reshape(count, -1, tile).swapaxes(0, 1) for points in (sources, targets)]

    def rank_tile(bounds: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        start, own_sources, own_targets = inputs
        own_bounds = lax.dynamic_slice(bounds.reshape(-1), [start], [tile], allow_negative_indices=False)
        ranks = _settle(_dominance_within(own_sources, own_targets), own_bounds)
        own_sources, next_ranks = materialize((own_sources, ranks + 1))

        def lift_span(index: Array, bounds: Array) -> Array:
            return _with(bounds, index, _lift(own_sources, next_ranks, _at(by_span, index), _at(bounds, index)))

        if spans == 1:
            return _lift(own_sources, next_ranks, targets, bounds[0])[None], ranks
        return lax.fori_loop(lax.div(start + tile, jnp.int32(span)), jnp.int32(spans), lift_span, bounds), ranks

    starts = lax.iota("int32", spans * span // tile) * tile
    bounds = jnp.zeros(spans * span, targets.dtype) if least is None else jnp.pad(least, (0, spans * span - size))
    _, ranks = lax.scan(rank_tile, bounds.reshape(spans, span), (starts, *by_tile))
    return ranks.reshape(-1)[:size].astype(jnp.int32)


def _settle(dominates: Array, bounds: Array) -> Array:
    def pass_on(index: Array, ranks: Array) -> Array:
        return jnp.maximum(ranks, jnp.where(_at(dominates, index), _at(ranks, index) + 1, 0))

    return lax.fori_loop(0, len(bounds) - 1, pass_on, bounds)


@jax.jit
def _lift_by_one(source: Array, next_rank: Array, targets: Array, bounds: Array) -> Array:
    return jnp.maximum(bounds, jnp.where(_below(source, targets), next_rank, 0))


def _lift(sources: Array, next_ranks: Array, targets: Array, bounds: Array) -> Array:
    # On a CPU, XLA may hand a reduction to a library that first writes out every pair: a hundred times slower.
    for index in range(len(next_ranks)):
        source, next_rank = lax.index_in_dim(sources, index, 1, False), lax.index_in_dim(next_ranks, index, 0, False)
        bounds = _lift_by_one(source, next_rank, targets, bounds)
    return bounds


def rank_by_stripes(columns: Array, is_source: Array) -> Array:
    """Very many points with three objectives on a CPU, in N^1.5 steps: block by block, on a grid of both columns.

    An earlier point that dominates is in a cell wholly below, for which a table answers, or in one of the two stripes.
    """
    size = len(is_source)
    width = 32 * math.ceil(math.sqrt(size) / 32)
    stripes, blocks = -(-size // width), -(-size // (_STRIPES_IN_A_BLOCK * width))
    # For each column, in its order: the other column.
    across = [jnp.zeros(stripes * width, jnp.int32).at[own].set(other) for own, other in (columns, columns[::-1])]

    def in_stripe(own: Array, other: Array, others: Array, next_ranks: Array) -> Array:
        others, next_ranks = (ordering.take(a.reshape(stripes, -1, 32), own // width) for a in (others, next_ranks))
        place = lax.iota("int32", width).reshape(1, -1, 32)
        lifts = jnp.where((place < (own % width)[:, None, None]) & (others < other[:, None, None]), next_ranks, 0)
        return lifts.max(axis=2).max(axis=1)

    def rank_block(carry: tuple[Array, ...], block: tuple[Array, Array]) -> tuple[tuple[Array, ...], Array]:
        (cells, *by_column), (points, is_source) = carry, block
        row, column = points // width
        least = _running_max(_running_max(cells).T)[column, row]
        for side in (0, 1):
            least = jnp.maximum(least, in_stripe(points[side], points[1 - side], across[side], by_column[side]))
        ranks = rank_by_narrow_tiles(points, is_source, least)
        next_ranks = jnp.where(is_source, ranks + 1, 0)
        by_column = [known.at[own].max(next_ranks) for known, own in zip(by_column, points, strict=True)]
        return (cells.at[row + 1, column + 1].max(next_ranks), *by_column), ranks

    extra = blocks * _STRIPES_IN_A_BLOCK * width - size
    points = jnp.pad(columns, ((0, 0), (0, extra))).reshape(2, blocks, -1).swapaxes(0, 1)
    start = jnp.zeros((stripes + 1,) * 2, jnp.int32), *jnp.zeros((2, stripes * width), jnp.int32)
    return lax.scan(rank_block, start, (points, jnp.pad(is_source, (0, extra)).reshape(blocks, -1)))[1].ravel()[:size]


def _running_max(rows: Array) -> Array:
    """On a CPU, XLA vectorizes this and is slow at `lax.cummax`."""
    return lax.scan(lambda most, row: (jnp.maximum(most, row),) * 2, rows[0], rows)[1]


def rank_by_wide_tiles(columns: Array, is_source: Array) -> Array:
    """On an accelerator, in loops of known length and none over points.

    The longest chains within tiles need no ranks, so a whole group of tiles finds them at once. What is left for each
    tile in turn is two reductions: its bounds from all earlier points, and its ranks from those along its chains.
    """
    count, size = columns.shape
    tile = min(size, _ACCELERATOR_TILE)
    groups = -(-size // (tile * _ACCELERATOR_GROUP))
    group = -(-size // (tile * groups))
    sources, targets = _tiled(columns, is_source, groups * group * tile)
    by_tile = [jnp.moveaxis(points.reshape(count, groups, group, tile), 0, 2) for points in (sources, targets)]

    def rank_tile(next_ranks: Array, inputs: tuple[Array, ...]) -> tuple[Array, None]:
        start, own_targets, chains = inputs
        # A point not yet ranked still has 0 here, and lifts nothing.
        bounds = jnp.max(jnp.where(_below(sources[:, None, :], own_targets[:, :, None]), next_ranks[None], 0), axis=1)
        ranks = jnp.max(jnp.where(chains >= 0, bounds[:, None] + chains.astype(jnp.int32), 0), axis=0)
        return lax.dynamic_update_slice(next_ranks, ranks + 1, [start], allow_negative_indices=False), None

    def rank_group(next_ranks: Array, inputs: tuple[Array, ...]) -> tuple[Array, None]:
        starts, own_sources, own_targets = inputs
        chains = jax.vmap(lambda *points: _longest_chains(_dominance_within(*points)))(own_sources, own_targets)
        return lax.scan(rank_tile, next_ranks, (starts, own_targets, chains))

    starts = (lax.iota("int32", groups * group) * tile).reshape(groups, group)
    return lax.scan(rank_group, jnp.zeros(targets.shape[1], jnp.int32), (starts, *by_tile))[0][:size] - 1


def _longest_chains(dominates: Array) -> Array:
    """Between each two points, negative if there is none: by squaring in the (max, +) algebra."""
    tile = len(dominates)
    chains = jnp.where(jnp.eye(tile, dtype=bool), 0, jnp.where(dominates, 1, -(2**13))).astype(jnp.int16)

    def square(_: Array, chains: Array) -> Array:
        return jnp.max(chains[:, :, None] + chains[None, :, :], axis=1)

    return lax.fori_loop(0, (tile - 1).bit_length(), square, chains)
