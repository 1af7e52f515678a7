"""A generation's standard normal draws. A few are kept; many are made from the key whenever they are needed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from evojax_es.core import lazy
from evojax_es.core.layout import Variables
from evojax_es.core.node import Node, static
from evojax_es.core.task import Task
from evojax_es.evaluation import chunks
from evojax_es_kernels import random

# Up to here, drawing twice would cost more than keeping. The same on every device, since the draws differ beyond it.
MOST_KEPT = 2**22


class Draws(Node):
    """Rows z, one for each offspring or for each mirrored pair."""

    def candidates(self, make: Partial) -> Any:
        """`make(z)`."""
        raise NotImplementedError

    def mirrored_candidates(self, make: Partial, offspring: int) -> Any:
        """So many of `make(z)` and `make(-z)`."""
        raise NotImplementedError

    def by_pair(self, values: Array) -> Array:
        """The values of mirrored candidates, as a row for z and a row for −z. One that is missing has 0."""
        raise NotImplementedError

    def total(self, task: Task, function: Callable[[Array, Array], Any], weights: Array) -> Any:
        """`function(weights, z)`, a sum over the rows that reads no other array. A weight of 0 must add nothing."""
        raise NotImplementedError


class KeptDraws(Draws):
    z: Array

    def candidates(self, make: Partial) -> Variables:
        return make(self.z)

    def mirrored_candidates(self, make: Partial, offspring: int) -> Variables:
        return make((jnp.array([1.0, -1.0])[:, None, None] * self.z[None]).reshape(-1, self.z.shape[1])[:offspring])

    def by_pair(self, values: Array) -> Array:
        return jnp.pad(values, (0, len(values) % 2)).reshape(2, -1)

    def total(self, task: Task, function: Callable[[Array, Array], Any], weights: Array) -> Any:
        return function(weights, self.z)


class LazyDraws(Draws):
    """Each row has a random stream of its own. The two of a mirrored pair are neighbours, and so share a chunk."""

    words: Array
    rows: int = static()
    length: int = static()

    def _draw(self, first: Array | int, count: int) -> Array:
        streams = (first + 1 + jnp.arange(count)).astype(jnp.uint32)
        return jax.vmap(lambda one: random.normal(random.key_of(self.words), (self.length,), stream=one))(streams)

    def candidates(self, make: Partial) -> lazy.Lazy:
        return lazy.Lazy(self.rows, Partial(lambda own, make, i, size: make(own._draw(i * size, size)), self, make))

    def mirrored_candidates(self, make: Partial, offspring: int) -> lazy.Lazy:
        return lazy.Lazy(offspring, Partial(lambda own, make, i, size: make(mirrored(own._draw, i, size)), self, make))

    def by_pair(self, values: Array) -> Array:
        return by_neighbours(values)

    def total(self, task: Task, function: Callable[[Array, Array], Any], weights: Array) -> Any:
        size = chunks.size_for(self.rows, lazy.rows_at_once(self.length), task.mesh)
        term = Partial(lambda own, index, part: function(part, own._draw(index * size, size)), self)
        return chunks.summed(term, weights, size, task.mesh)


def by_neighbours(values: Array) -> Array:
    """`by_pair`, for the rows z₀, −z₀, z₁, −z₁ and so on."""
    return jnp.pad(values, (0, len(values) % 2)).reshape(-1, 2).T


def mirrored(draw: Callable[[Array | int, int], Array], index: Array | int, size: int) -> Array:
    """A chunk of the rows z₀, −z₀, z₁, −z₁ and so on, where `draw(first, count)` gives those z."""
    z = draw(index * size // 2, -(-size // 2))
    signs = jnp.array([1, -1], z.dtype).reshape(1, 2, *[1] * (z.ndim - 1))
    pairs = (signs * z[:, None]).reshape(-1, *z.shape[1:])
    return jax.lax.dynamic_slice_in_dim(pairs, index % 2, size) if size % 2 else pairs


def normal(key: Array, rows: int, length: int, is_lazy: bool) -> Draws:
    """So many rows of this length."""
    return LazyDraws(random.words_of(key), rows, length) if is_lazy else KeptDraws(random.normal(key, (rows, length)))
