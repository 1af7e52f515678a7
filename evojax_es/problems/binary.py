"""Problems on bit strings, all maximized."""

import jax.numpy as jnp
from jax import Array

from evojax_es.core.fields import check_count, refusal
from evojax_es.core.problem import Problem
from evojax_es.core.spaces import Bits
from evojax_es_kernels import bits


def _onemax(x: Array) -> Array:
    return jnp.sum(x, dtype=jnp.int32)


def _trap(x: Array) -> Array:
    ones = jnp.sum(x.reshape(-1, 4), axis=1, dtype=jnp.int32)
    return jnp.sum(jnp.where(ones == 4, 8, 3 - ones))


def _hiff(x: Array) -> Array:
    ones, block, total = x.astype(jnp.int32), 1, jnp.int32(len(x))
    while len(ones) > 1:
        ones, block = ones[::2] + ones[1::2], 2 * block
        total += block * jnp.sum((ones == 0) | (ones == block), dtype=jnp.int32)
    return total


def onemax(size: int = 100, packed: bool = False) -> Problem:
    """The number of ones. With `packed`, candidates stay `uint32` words, which is faster."""
    space = Bits(check_count("size", size), packed)
    return Problem(bits.ones if packed else _onemax, space, maximize=True, optimum=float(size))


def trap(size: int = 100) -> Problem:
    """Each four bits score 3, 2, 1, 0 or 8 by their number of ones, so every slope leads away from the optimum."""
    if check_count("size", size) % 4:
        raise refusal("size", size, "a multiple of 4")
    return Problem(_trap, Bits(size), maximize=True, optimum=2.0 * size)


def hiff(size: int = 32) -> Problem:
    """Hierarchical if-and-only-if: each aligned block of 1, 2, 4, … equal bits scores its length."""
    size = check_count("size", size)
    if size.bit_count() != 1:
        raise refusal("size", size, "a power of 2")
    return Problem(_hiff, Bits(size), maximize=True, optimum=float(size * size.bit_length()))
