"""Draws with unequal chances: sparse bit masks, and indices in proportion to weights."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from evojax_es_kernels import bits, random
from evojax_es_kernels.ordering import take
from evojax_es_kernels.platform import materialize

_SEGMENT_WORDS = 32
_SKIPS_PER_TRIP = 8


def sparse_strings(key: Array, rows: tuple[int, ...], length: int, rate: ArrayLike) -> Array:
    """Packed strings whose bits are each set with this chance, at a cost that follows the number set.

    All words are cut into segments. Each skips geometrically from one set bit to the next until it is past its end,
    so there is no cap.
    """
    shape = (*rows, bits.word_count(length))
    size = math.prod(shape)
    segments, segment_bits = -(-size // _SEGMENT_WORDS), 32 * _SEGMENT_WORDS
    decay = abs(jnp.log1p(-jnp.clip(jnp.asarray(rate, float), 0, 1))).astype(jnp.float32)
    word_starts = 32 * lax.broadcasted_iota("uint32", (segments, _SEGMENT_WORDS), 1)

    def skip(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        mask, first_open, trip = carry
        # Small values decide the rare flips, and float32 keeps all 32 bits of those.
        uniform = (random.words(key, (_SKIPS_PER_TRIP, segments), trip).astype(jnp.float32) + 0.5) * 2.0**-32
        gaps = -jnp.log1p(-jnp.minimum(uniform, 1 - 2.0**-24)) / decay
        for gap in materialize(jnp.minimum(gaps, segment_bits).astype(jnp.uint32)):
            position = first_open + gap
            # XLA defines a shift by 32 or more to give 0, and a position before the word wraps around to one.
            mask |= np.uint32(1) << (position[:, None] - word_starts)
            first_open = position + 1
        return mask, jnp.minimum(first_open, segment_bits), trip + 1

    start = jnp.zeros_like(word_starts), jnp.zeros(segments, jnp.uint32), jnp.uint32(1)
    mask, _, _ = lax.while_loop(lambda carry: jnp.any(carry[1] < segment_bits), skip, start)
    return bits.trim(mask.reshape(-1)[:size].reshape(shape), length)


def weighted(key: Array, weights: Array, shape: tuple[int, ...]) -> Array:
    """Indices with chances in proportion to weights, of which the largest is about 1.

    A running sum of floats would swallow the last weights of a large population. So they become whole shares of 2^31,
    rounded at random so that each keeps its expectation.
    """
    exact = weights * (2.0**31 / weights.sum())
    shares = exact.astype(jnp.uint32) + random.bernoulli(key, weights.shape, exact % 1, stream=2).astype(jnp.uint32)
    ends = jnp.cumsum(shares, dtype=jnp.uint32)
    tickets = lax.mulhi(random.words(key, shape), jnp.broadcast_to(ends[-1], shape))
    steps, last = (len(weights) - 1).bit_length(), len(weights) - 1

    def halve(step: Array, index: Array) -> Array:
        further = index + (jnp.int32(1) << (steps - 1 - step))
        return jnp.where(take(ends, jnp.minimum(further - 1, last)) <= tickets, further, index)

    return lax.fori_loop(jnp.int32(0), jnp.int32(steps), halve, jnp.zeros(shape, jnp.int32))
