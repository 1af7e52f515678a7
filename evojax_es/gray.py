"""The reflected Gray code, in which consecutive integers differ in one bit: 0, 1, 3, 2, 6, 7, 5, 4, …"""

import chex
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from evojax_es_kernels.platform import compiled


def _shifted(values: Array, by: int) -> Array:
    chex.assert_type(values, jnp.integer)
    return lax.shift_right_logical(values, jnp.asarray(by, values.dtype))


@compiled()
def encode(numbers: ArrayLike) -> Array:
    """The code of each non-negative integer, as an integer."""
    numbers = jnp.asarray(numbers)
    return numbers ^ _shifted(numbers, 1)


@compiled()
def decode(codes: ArrayLike) -> Array:
    """The inverse of `encode`."""
    numbers = jnp.asarray(codes)
    for power in range((8 * numbers.dtype.itemsize - 1).bit_length()):
        numbers ^= _shifted(numbers, 2**power)
    return numbers
