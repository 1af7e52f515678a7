"""Bit strings packed 32 to a word: bit i is at `words[i // 32] >> (i % 32)`, and the padding is 0."""

import jax.numpy as jnp
from jax import Array, lax


def word_count(length: int) -> int:
    """How many words hold this many bits."""
    return -(-length // 32)


def pack(bits: Array) -> Array:
    """`bool[..., length]` to `uint32[..., words]`."""
    *batch, length = bits.shape
    padded = jnp.pad(bits, [(0, 0)] * len(batch) + [(0, -length % 32)])
    grouped = padded.reshape(*batch, word_count(length), 32).astype(jnp.uint32)
    return jnp.sum(grouped << lax.broadcasted_iota("uint32", grouped.shape, grouped.ndim - 1), -1, dtype=jnp.uint32)


def unpack(words: Array, length: int) -> Array:
    """`uint32[..., words]` to `bool[..., length]`."""
    shifts = lax.broadcasted_iota("uint32", (*words.shape, 32), words.ndim)
    bits = (words[..., None] >> shifts) & 1 == 1
    return bits.reshape(*words.shape[:-1], words.shape[-1] * 32)[..., :length]
