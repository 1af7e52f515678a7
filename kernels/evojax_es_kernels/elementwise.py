"""Element-by-element arithmetic in the forms that XLA vectorizes."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from evojax_es_kernels.platform import choose, materialize

LANES = 16  # 32-bit values in the widest vector register
_MOST_WORDS_UNROLLED = 8
_SLABS = 16

# Taylor's series of sin(πt). For |t| ≤ 1/2, six terms are within 6e-8, and eleven within 2e-18.
_SINE = tuple((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11))


@jax.jit
def sin_pi(x: Array) -> Array:
    """sin(πx), exactly 0 at the integers. It is a polynomial, which unlike XLA's sine always vectorizes."""
    within_one = x - 2 * lax.round(x / 2, lax.RoundingMethod.TO_NEAREST_EVEN)
    angle = jnp.where(abs(within_one) > 0.5, jnp.copysign(1, within_one) - within_one, within_one)
    if x.dtype not in (jnp.float32, jnp.float64):
        return jnp.sin(math.pi * angle)
    terms = _SINE[:6] if x.dtype == jnp.float32 else _SINE
    square, series = angle * angle, jnp.asarray(terms[-1], x.dtype)
    for coefficient in terms[-2::-1]:
        series = series * square + coefficient
    return angle * series


def flat(function: Callable[..., Array], first: Array, *others: ArrayLike) -> Array:
    """A long function of arrays that broadcast to the first. On a CPU in one loop: each row would leave a remainder."""

    def in_one_loop(*arrays: Array) -> Array:
        # An even length: cut into unequal halves for two cores, the loop would not be vectorized.
        lines = [jnp.pad(array.reshape(-1), (0, first.size % 2)) for array in arrays]
        return materialize(function(*materialize(lines[:1]), *lines[1:]))[: first.size].reshape(first.shape)

    return choose(first, *(jnp.broadcast_to(a, first.shape) for a in others), cpu=in_one_loop, accelerator=function)


def stack(arrays: Sequence[Array], axis: int) -> Array:
    """`jnp.stack` of costly arrays, which a CPU would otherwise compute in one loop that branches on every element."""
    parts: Sequence[Array] = choose(arrays, cpu=materialize, accelerator=lambda arrays: arrays)
    return jnp.stack(parts, axis)


def sum_of_words(values: Array) -> Array:
    """The sum over the last two axes of `[..., words, 32]`. On a CPU, XLA sums an axis above 32 in scalar code."""
    if values.shape[-2] > _MOST_WORDS_UNROLLED:
        return values.sum(axis=-1).sum(axis=-1)
    return reduce(jnp.add, jnp.unstack(values, axis=-2)).sum(axis=-1)


def weighted_sum(weights: Array, rows: Array) -> Array:
    """Σ weights[k] · rows[k]."""
    return choose(weights, rows, cpu=_weighted_sum_by_slabs, accelerator=partial(jnp.matmul, precision="highest"))


def _weighted_sum_by_slabs(weights: Array, rows: Array) -> Array:
    """Up to ten times quicker on a CPU than XLA's product of a vector and a matrix."""
    slab = max(len(rows) // _SLABS, 1)
    whole = len(rows) // slab * slab

    def terms(start: int, stop: int) -> Array:
        return lax.slice_in_dim(weights, start, stop)[:, None] * lax.slice_in_dim(rows, start, stop)

    total = materialize(reduce(lax.add, [terms(start, start + slab) for start in range(0, whole, slab)])).sum(axis=0)
    return total + terms(whole, len(rows)).sum(axis=0) if whole < len(rows) else total
