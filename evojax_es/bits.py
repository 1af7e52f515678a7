"""Bit strings packed 32 to a `uint32` word: bit i is `words[..., i // 32] >> (i % 32) & 1`, and the padding is 0."""

import jax.numpy as jnp
from jax import Array

from evojax_es.core.fields import check_count
from evojax_es_kernels import bits
from evojax_es_kernels.platform import compiled


def check_words(words: Array, length: int) -> None:
    """Refuse an array that is not packed strings of this length."""
    count = bits.word_count(check_count("length", length))
    if words.dtype != jnp.uint32 or words.shape[-1:] != (count,):
        raise ValueError(
            f"{length} packed bits must be uint32[..., {count}], got {words.dtype}{list(words.shape)}: see bits.pack"
        )


@compiled()
def pack(strings: Array) -> Array:
    """`bool[..., length]` to words."""
    return bits.pack(jnp.asarray(strings).astype(bool))


@compiled("length")
def unpack(words: Array, length: int) -> Array:
    """Words to `bool[..., length]`."""
    check_words(words, length)
    return bits.unpack(words, length)


@compiled()
def hamming(first: Array, second: Array) -> Array:
    """The number of bits in which packed strings differ. Leading axes broadcast."""
    check_words(second, 32 * first.shape[-1])
    return bits.ones(jnp.bitwise_xor(*jnp.broadcast_arrays(first, second)))
