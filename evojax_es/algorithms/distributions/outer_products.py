"""Noise of low rank: sums of outer products of random signs, made from the key whenever they are needed.

Signs, since a product of normal draws has heavy tails, with which convolutions learn more slowly. They are also exact
in bfloat16, and cost a bit each.
"""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from evojax_es.core import lazy
from evojax_es.core.node import Node, static
from evojax_es.evaluation import chunks
from evojax_es.evaluation.low_rank.perturbed import Factors, product
from evojax_es_kernels import random
from evojax_es_kernels.platform import materialize


class OuterProducts(Node):
    """For each mirrored pair and each array, z = Σ_r Π_k s_k[r] / √rank, with a vector of signs s_k for each axis.

    Its entries have the variance 1, and are uncorrelated. Each pair has a random stream of its own.
    """

    words: Array
    shapes: tuple[tuple[int, ...], ...] = static()
    rank: int = static()

    def mirrored(self, step: Array, index: Array | int, size: int) -> list[Factors]:
        """For each array, the factors of a chunk of the rows σz₀, −σz₀, σz₁, −σz₁ and so on."""
        rows = index * size + jnp.arange(size, dtype=jnp.int32)
        scales = jnp.tile(jnp.where(rows % 2 == 0, step, -step)[:, None] / math.sqrt(self.rank), (1, self.rank))
        return [
            (scales.reshape(*scales.shape, *[1] * len(vectors)), *_each_on_its_axis(vectors))
            for vectors in self._signs(rows // 2)
        ]

    def factor_shapes(self) -> list[Any]:
        """What `mirrored` gives for one row."""

        def of_one(shape: tuple[int, ...], axis: int | None) -> jax.ShapeDtypeStruct:
            sizes = (size if own == axis else 1 for own, size in enumerate(shape))
            return jax.ShapeDtypeStruct((self.rank, *sizes), jnp.result_type(float))

        return [tuple(of_one(shape, axis) for axis in (None, *range(len(shape)))) for shape in self.shapes]

    def total(self, mesh: Any, weights: Array, unit: float) -> list[Array]:
        """Σ weights[pair] · z for each array, where the weights are multiples of `unit`.

        Summed as whole numbers, terms that cancel give exactly 0. Adam would make a step out of a rounding error.
        """
        values = self.rank * sum(_rows_plus_columns(shape, _best_cut(shape)) for shape in self.shapes)
        size = chunks.size_for(len(weights), lazy.rows_at_once(values, sum(map(math.prod, self.shapes))), mesh)

        def of_a_chunk(own: OuterProducts, index: Array, weights: Array) -> list[Array]:
            scales = jnp.repeat(weights, own.rank)[:, None]
            return [
                _summed(scales, vectors) for vectors in own._signs(index * size + jnp.arange(size, dtype=jnp.int32))
            ]

        sums = chunks.summed(Partial(of_a_chunk, self), jnp.round(weights / unit), size, mesh)
        return [one * (unit / math.sqrt(self.rank)) for one in sums]

    def _signs(self, pairs: Array) -> list[list[Array]]:
        """For each array and each of its axes, `[pairs, rank, size]`."""
        ends, key = list(itertools.accumulate(itertools.chain(*self.shapes))), random.key_of(self.words)
        coins = jax.vmap(lambda stream: random.coins(key, (self.rank, ends[-1]), stream))(pairs.astype(jnp.uint32) + 1)
        pieces = jnp.split(materialize(coins), ends[:-1], axis=-1)
        vectors = iter(materialize([jnp.where(piece, 1.0, -1.0).astype(float) for piece in pieces]))
        return [[next(vectors) for _ in shape] for shape in self.shapes]


def _rows_plus_columns(shape: tuple[int, ...], cut: int) -> int:
    return math.prod(shape[:cut]) + math.prod(shape[cut:])


def _best_cut(shape: tuple[int, ...]) -> int:
    """Where the axes fall into the rows and columns of the squarest matrix."""
    return min(range(1, len(shape)), key=lambda cut: _rows_plus_columns(shape, cut))


def _summed(scales: Array, vectors: list[Array]) -> Array:
    """The weighted sum of the outer products, as one matrix product."""
    shape = tuple(vector.shape[-1] for vector in vectors)
    cut = _best_cut(shape)
    rows, columns = (
        product(_each_on_its_axis(half)).reshape(len(scales), -1) for half in (vectors[:cut], vectors[cut:])
    )
    return ((scales * rows).T @ columns).reshape(shape)


def _each_on_its_axis(vectors: list[Array]) -> list[Array]:
    """Vectors `[pairs, rank, size]` that broadcast to their outer product."""
    return [
        one.reshape(*one.shape[:2], *[1] * axis, -1, *[1] * (len(vectors) - 1 - axis))
        for axis, one in enumerate(vectors)
    ]
