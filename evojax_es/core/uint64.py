"""64-bit counts as two `uint32` words, high then low, so that they stay exact without x64."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.fields import is_traced

LARGEST = 2**64 - 1


def of(value: int) -> np.ndarray:
    """The words of a Python integer."""
    return np.array(divmod(value, 2**32), np.uint32)


def of_array(values: np.ndarray) -> np.ndarray:
    """The inverse of `read`."""
    return np.stack(np.divmod(np.asarray(values, np.uint64), 2**32), axis=-1).astype(np.uint32)


def add(words: Array, amount: Array | int) -> Array:
    """Add less than 2^32."""
    low = words[..., 1] + jnp.asarray(amount).astype(jnp.uint32)
    return jnp.stack([words[..., 0] + (low < words[..., 1]).astype(jnp.uint32), low], axis=-1)


def exceeds(words: Array, limit: Array) -> Array:
    """`words > limit`."""
    return jnp.where(words[..., 0] == limit[..., 0], words[..., 1] > limit[..., 1], words[..., 0] > limit[..., 0])


def read(words: Any) -> Any:
    """The count as an exact NumPy integer. Under `jit` it is JAX's own integer, which without x64 stops at 2^31 - 1."""
    if not is_traced(words):
        high, low = np.moveaxis(np.asarray(words, np.uint64), -1, 0)
        value = high << np.uint64(32) | low
        return value.astype(np.int64) if np.all(high < 2**31) else value
    high, low = words[..., 0], words[..., 1]
    if jax.config.jax_enable_x64:
        return high.astype(int) << 32 | low.astype(int)
    return jnp.where(high > 0, 2**31 - 1, jnp.minimum(low, 2**31 - 1).astype(int))
