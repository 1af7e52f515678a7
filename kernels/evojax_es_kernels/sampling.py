"""Draws with unequal chances: sparse bit masks, and indices in proportion to weights."""

import math
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from evojax_es_kernels import bits, random
from evojax_es_kernels.ordering import take
from evojax_es_kernels.platform import choose, materialize

_SEGMENT_WORDS = 32
_SKIPS_PER_TRIP = 8


def sparse_strings(key: Array, rows: tuple[int, ...], length: int, rate: ArrayLike) -> Array:
    """Packed strings whose bits are each set with this chance, with no cap on their number."""
    shape, rate = (*rows, bits.word_count(length)), jnp.clip(jnp.asarray(rate, float), 0, 1)
    return bits.trim(
        choose(key, rate, cpu=partial(_by_skipping, shape), accelerator=partial(_by_counts, shape)), length
    )


def _by_counts(shape: tuple[int, ...], key: Array, rate: Array) -> Array:
    """Without a loop: each word draws how many bits it gets from the binomial law, and deals them out uniformly."""
    counts = np.arange(33)
    ways = np.array([math.comb(32, count) for count in counts], np.float32)
    rate = rate.astype(jnp.float32)
    chances = ways * rate ** counts.astype(np.float32) * (1 - rate) ** (32 - counts).astype(np.float32)
    at_least = lax.cumsum(jnp.asarray(chances), reverse=True)
    at_least = materialize(at_least / at_least[0])
    counter, words = lax.iota("uint32", math.prod(shape)), random.words_of(key)
    draws = [word for stream in range(1, 5) for word in random.threefry(words, jnp.full_like(counter, stream), counter)]
    uniform = _open_uniform(draws[7])
    left = sum((uniform < at_least[count]).astype(jnp.uint32) for count in range(1, 33))
    mask = jnp.zeros_like(counter)
    for bit in range(32):
        # A word serves up to five bits: each takes the whole part of it times the bits to come, and leaves the rest.
        to_come, draw = jnp.full_like(counter, 32 - bit), draws[bit % 7]
        is_set, draws[bit % 7] = (lax.mulhi(draw, to_come) < left).astype(jnp.uint32), draw * to_come
        mask, left = mask | is_set << bit, left - is_set
    return mask.reshape(shape)


def _open_uniform(words: Array) -> Array:
    """In (0, 1). Small values decide the rare flips, and float32 keeps all 32 bits of those."""
    return jnp.minimum((words.astype(jnp.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)


def _by_skipping(shape: tuple[int, ...], key: Array, rate: Array) -> Array:
    """At a cost that follows the bits set: each segment of words skips geometrically from one to the next."""
    size = math.prod(shape)
    segments, segment_bits = -(-size // _SEGMENT_WORDS), 32 * _SEGMENT_WORDS
    decay = abs(jnp.log1p(-rate)).astype(jnp.float32)
    word_starts = 32 * lax.broadcasted_iota("uint32", (segments, _SEGMENT_WORDS), 1)

    def skip(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        mask, first_open, trip = carry
        gaps = -jnp.log1p(-_open_uniform(random.words(key, (_SKIPS_PER_TRIP, segments), trip))) / decay
        for gap in materialize(jnp.minimum(gaps, segment_bits).astype(jnp.uint32)):
            position = first_open + gap
            # XLA defines a shift by 32 or more to give 0, and a position before the word wraps around to one.
            mask |= np.uint32(1) << (position[:, None] - word_starts)
            first_open = position + 1
        return mask, jnp.minimum(first_open, segment_bits), trip + 1

    start = jnp.zeros_like(word_starts), jnp.zeros(segments, jnp.uint32), jnp.uint32(1)
    mask, _, _ = lax.while_loop(lambda carry: jnp.any(carry[1] < segment_bits), skip, start)
    return mask.reshape(-1)[:size].reshape(shape)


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
