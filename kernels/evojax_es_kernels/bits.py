"""Bit strings packed 32 to a word: bit i is at `words[i // 32] >> (i % 32)`, and the padding is 0."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from evojax_es_kernels.platform import materialize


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


def prefix(count: ArrayLike, words: int) -> Array:
    """For each `count[...]`, the words whose first that many bits are set."""
    count = jnp.asarray(count).astype(jnp.int32)[..., None]
    within = count - 32 * lax.broadcasted_iota("int32", (*count.shape[:-1], words), count.ndim - 1)
    # XLA defines a shift by 32 or more to give 0.
    return ~(np.uint32(2**32 - 1) << jnp.maximum(within, 0).astype(jnp.uint32))


def trim(words: Array, length: int) -> Array:
    """The first `length` bits, with clear padding."""
    kept = words[..., : word_count(length)]
    return kept & jnp.broadcast_to(prefix(length, word_count(length)), kept.shape) if length % 32 else kept


def blend(own: Array, other: Array, mask: Array) -> Array:
    """The bits of `other` where the mask is set, and `own` elsewhere."""
    return own ^ ((own ^ other) & mask)


def ones(words: Array) -> Array:
    """How many bits are set."""
    return jnp.sum(lax.population_count(words).astype(jnp.int32), axis=-1, dtype=jnp.int32)


def running_count(flags: Array) -> Array:
    """The running sum of a vector of booleans, counted in words."""
    words = materialize(pack(flags))
    counts = lax.population_count(words)
    before = materialize(jnp.cumsum(counts, dtype=jnp.uint32) - counts)
    within = lax.population_count(words[:, None] << 31 - lax.iota("uint32", 32)[None])
    return (before[:, None] + within).reshape(-1)[: len(flags)].astype(jnp.int32)


def read_fields(words: Array, offsets: np.ndarray, widths: np.ndarray) -> Array:
    """`uint32[..., fields]`: the numbers of up to 32 bits that start at these offsets, lowest bit first."""
    shape = (*words.shape[:-1], len(offsets))
    shift, mask = (np.broadcast_to(a.astype(np.uint32), shape) for a in (offsets % 32, 2**widths - 1))
    low, high = (words[..., position // 32] for position in (offsets, offsets + widths - 1))
    return (low >> shift | high << (32 - shift)) & mask


def write_fields(words: Array, offsets: np.ndarray, widths: np.ndarray, values: Array) -> Array:
    """The inverse of `read_fields`, into words that are clear there."""
    shift = np.broadcast_to((offsets % 32).astype(np.uint32), values.shape)
    words = words.at[..., offsets // 32].add(values << shift)
    return words.at[..., (offsets + widths - 1) // 32].add(values >> (32 - shift))
