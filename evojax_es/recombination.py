"""Recombination of two parents, or of two batches of them, into one child each."""

import chex
import jax.numpy as jnp
from jax import Array

from evojax_es_kernels import random
from evojax_es_kernels.platform import compiled


@compiled()
def intermediate(key: Array, first: Array, second: Array) -> Array:
    """The parents' mean. Integers round up or down with equal chance; reals do not use the key."""
    chex.assert_equal_shape([first, second])
    if jnp.issubdtype(first.dtype, jnp.floating):
        return first + (second - first) / 2
    differing = first ^ second
    rounded_down = (first & second) + (differing >> 1)  # never overflows
    return rounded_down + (differing & random.coins(key, first.shape).astype(first.dtype))


@compiled()
def discrete(key: Array, first: Array, second: Array) -> Array:
    """Each variable from one parent or the other, with equal chance."""
    chex.assert_equal_shape([first, second])
    return jnp.where(random.coins(key, first.shape), first, second)
