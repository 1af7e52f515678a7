"""Going through a population a chunk at a time, each device through its own."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jax.tree_util import Partial

from evojax_es.evaluation import sharding


def size_for(rows: int, most: int | None, mesh: Mesh | None) -> int:
    """The size of the fewest equal chunks of at most so many rows, as many on each device."""
    on_each = -(-rows // mesh.size) if mesh else rows
    return -(-on_each // -(-on_each // (most or on_each)))


def mapped(function: Partial, batch: Any, size: int, mesh: Mesh | None) -> Any:
    """`function(batch)`, for a batch that is in memory."""
    rows, own = len(jax.tree.leaves(batch)[0]), Partial(partial(_in_slices, size), function)
    return sharding.mapped(mesh, own, batch, rows) if mesh and rows > 1 else own(batch)


def _in_slices(size: int, function: Partial, batch: Any) -> Any:
    """The last chunk overlaps the one before, so that nothing is padded or copied."""
    rows = len(jax.tree.leaves(batch)[0])
    if size >= rows:
        return function(batch)

    def one(start: Array) -> Any:
        return function(jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, start, size), batch))

    def join(parts: Array) -> Array:
        whole = parts[:-1].reshape((len(parts) - 1) * size, *parts.shape[2:])
        return jnp.concatenate([whole, parts[-1, len(parts) * size - rows :]])

    return jax.tree.map(join, lax.map(one, jnp.arange(0, rows, size, dtype=jnp.int32)))


def stacked(function: Partial, rows: int, size: int, mesh: Mesh | None) -> Any:
    """The first so many rows of `function(index)`, which gives those of one chunk. Only they travel."""

    def own(function: Partial, indices: Array) -> Any:
        if len(indices) == 1:
            # Outside a loop, XLA shares this chunk's draws with the update.
            return function(indices[0])
        parts = lax.map(function, indices)
        return jax.tree.map(lambda part: part.reshape(len(part) * size, *part.shape[2:]), parts)

    indices = _indices(rows, size, mesh)
    values = sharding.joined(mesh, Partial(own, function), indices) if mesh else own(function, indices)
    return jax.tree.map(lambda array: array[:rows], values)


def summed(function: Partial, weights: Array, size: int, mesh: Mesh | None) -> Any:
    """The sum of `function(index, its weights)` over the chunks. Rows past the end have the weight 0."""

    def own(function: Partial, terms: tuple[Array, Array]) -> Any:
        first = jax.tree.map(lambda array: array[0], terms)
        if len(terms[0]) == 1:
            return function(*first)
        zeros = jax.tree.map(lambda one: jnp.zeros(one.shape, one.dtype), jax.eval_shape(function, *first))
        return lax.scan(lambda total, term: (jax.tree.map(jnp.add, total, function(*term)), None), zeros, terms)[0]

    indices = _indices(len(weights), size, mesh)
    padded = jnp.pad(weights, [(0, len(indices) * size - len(weights))] + [(0, 0)] * (weights.ndim - 1))
    terms = indices, padded.reshape(-1, size, *weights.shape[1:])
    return sharding.summed(mesh, Partial(own, function), terms) if mesh else own(function, terms)


def _indices(rows: int, size: int, mesh: Mesh | None) -> Array:
    """Of the chunks: as many for each device."""
    devices = mesh.size if mesh else 1
    return jnp.arange(-(-rows // (size * devices)) * devices, dtype=jnp.int32)
