"""Exact non-dominated sorting in linear memory.

Only an earlier point in lexicographic order can dominate a later one, so ranks need no peeling: in that order, a
point's rank is one more than the highest rank that dominates it. Of equal points only the last is a *source*, a point
that may dominate, so that they all get one rank.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from evojax_es_kernels import ordering
from evojax_es_kernels.ordering import Keys
from evojax_es_kernels.platform import materialize

_CPU_TILE = 32
_CPU_SPANS = (512, 4096)
_ACCELERATOR_TILE = 512


def rank(objectives: Sequence[Keys]) -> Array:
    """The front of each point, from 0. Each objective comes as its ordering keys."""
    keys = [key for objective in objectives for key in objective]
    permutation = ordering.order(keys)
    in_order = [[ordering.take(key, permutation) for key in objective] for objective in objectives]
    is_source = ordering.differs_from_next([key for objective in in_order for key in objective])
    if len(objectives) == 1:
        ranks = jnp.cumsum(is_source, dtype=jnp.int32) - is_source.astype(jnp.int32)
    else:
        # The order settles the first objective. Stable positions stand for the others, in fewer bits and without ties.
        columns = jax.vmap(ordering.positions)([jnp.stack(parts) for parts in zip(*in_order[1:], strict=True)])
        on_cpu = rank_by_search if len(objectives) == 2 else rank_by_narrow_tiles
        ranks = lax.platform_dependent(columns, is_source, cpu=on_cpu, default=rank_by_wide_tiles)
    return ordering.put_back(ranks, permutation)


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
            return jnp.where(_at(lowest, front + stride - 1) < value, front + stride, front), stride >> 1

        start = jnp.int32(0), jnp.int32(1) << (31 - lax.clz(fronts))
        front, _ = lax.while_loop(lambda search: search[1] > 0, halve, start)
        lowest = _with(lowest, jnp.where(_at(is_source, index), front, 2 * size), value)
        return lowest, _with(ranks, index, front), jnp.maximum(fronts, front + 1)

    empty = jnp.full(2 * size + 1, size, jnp.int32)
    return lax.fori_loop(0, size, place, (empty, jnp.zeros(size, jnp.int32), jnp.int32(1)))[1]


def rank_by_narrow_tiles(columns: Array, is_source: Array) -> Array:
    """On a CPU: small tiles against spans that stay in the cache, skipping the spans already ranked."""
    size = len(is_source)
    spans = -(-size // min(max(size // 8, _CPU_SPANS[0]), _CPU_SPANS[1]))
    span = -(-size // (spans * _CPU_TILE)) * _CPU_TILE
    return _rank_by_tiles(columns, is_source, _CPU_TILE, span, _settle_in_turn, _raise_unrolled)


def rank_by_wide_tiles(columns: Array, is_source: Array) -> Array:
    """On an accelerator: large tiles against all points, in loops of known length and none over points."""
    size = len(is_source)
    tile = min(size, _ACCELERATOR_TILE)
    return _rank_by_tiles(columns, is_source, tile, -(-size // tile) * tile, _settle_by_squaring, _raise_at_once)


def _rank_by_tiles(
    columns: Array,
    is_source: Array,
    tile: int,
    span: int,
    settle: Callable[[Array, Array], Array],
    lift: Callable[[Array, Array, Array, Array], Array],
) -> Array:
    """Tile by tile: `settle` the ranks within it, then `lift` the lower bounds of all later points."""
    count, size = columns.shape
    spans = -(-size // span)
    padded = spans * span
    dtype = jnp.int16 if padded < 2**15 else jnp.int32
    targets = jnp.pad(columns.astype(dtype), ((0, 0), (0, padded - size)))
    sources = jnp.where(jnp.pad(is_source, (0, padded - size))[None], targets, padded)
    by_span = targets.reshape(count, spans, span).swapaxes(0, 1)
    by_tile = [points.reshape(count, -1, tile).swapaxes(0, 1) for points in (sources, targets)]

    def rank_tile(bounds: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        start, own_sources, own_targets = inputs
        index = lax.iota("int32", tile)
        dominates = _below(own_sources[:, :, None], own_targets[:, None, :]) & (index[:, None] < index[None, :])
        ranks = settle(dominates, lax.dynamic_slice(bounds.reshape(-1), [start], [tile], allow_negative_indices=False))
        own_sources, next_ranks = materialize((own_sources, ranks + 1))

        def lift_span(index: Array, bounds: Array) -> Array:
            return _with(bounds, index, lift(own_sources, next_ranks, _at(by_span, index), _at(bounds, index)))

        if spans == 1:
            return lift(own_sources, next_ranks, targets, bounds[0])[None], ranks
        return lax.fori_loop(lax.div(start + tile, jnp.int32(span)), jnp.int32(spans), lift_span, bounds), ranks

    starts = lax.iota("int32", padded // tile) * tile
    _, ranks = lax.scan(rank_tile, jnp.zeros((spans, span), dtype), (starts, *by_tile))
    return ranks.reshape(-1)[:size].astype(jnp.int32)


def _below(sources: Array, targets: Array) -> Array:
    return functools.reduce(jnp.logical_and, [source < target for source, target in zip(sources, targets, strict=True)])


def _settle_in_turn(dominates: Array, bounds: Array) -> Array:
    def pass_on(index: Array, ranks: Array) -> Array:
        return jnp.maximum(ranks, jnp.where(_at(dominates, index), _at(ranks, index) + 1, 0))

    return lax.fori_loop(0, len(bounds) - 1, pass_on, bounds)


def _settle_by_squaring(dominates: Array, bounds: Array) -> Array:
    """The longest chain between each two points, by squaring in the (max, +) algebra."""
    tile = len(bounds)
    no_chain = -(2**29)
    chains = jnp.where(jnp.eye(tile, dtype=bool), 0, jnp.where(dominates, 1, no_chain)).astype(jnp.int32)

    def square(_: Array, chains: Array) -> Array:
        return jnp.max(chains[:, :, None] + chains[None, :, :], axis=1)

    chains = lax.fori_loop(0, (tile - 1).bit_length(), square, chains)
    return jnp.max(bounds.astype(jnp.int32)[:, None] + chains, axis=0).astype(bounds.dtype)


@jax.jit
def _raise_by_one(source: Array, next_rank: Array, targets: Array, bounds: Array) -> Array:
    return jnp.maximum(bounds, jnp.where(_below(source, targets), next_rank, 0))


def _raise_unrolled(sources: Array, next_ranks: Array, targets: Array, bounds: Array) -> Array:
    # On a CPU, XLA may hand a reduction to a library that first writes out every pair: a hundred times slower.
    for index in range(len(next_ranks)):
        source, next_rank = lax.index_in_dim(sources, index, 1, False), lax.index_in_dim(next_ranks, index, 0, False)
        bounds = _raise_by_one(source, next_rank, targets, bounds)
    return bounds


def _raise_at_once(sources: Array, next_ranks: Array, targets: Array, bounds: Array) -> Array:
    dominates = _below(sources[:, :, None], targets[:, None, :])
    return jnp.maximum(bounds, jnp.max(jnp.where(dominates, next_ranks[:, None], 0), axis=0))
