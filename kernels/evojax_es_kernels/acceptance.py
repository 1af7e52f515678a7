"""How well bit strings suit models of a desired mate, and who meets whom in a round of courtship."""

import jax.numpy as jnp
from jax import Array, lax

from evojax_es_kernels import bits


def of_all_pairs(desired: Array, strings: Array) -> Array:
    """`[J, K]` for `desired[J, L]` and `strings[K, L]` of booleans: one matrix product."""
    liked = jnp.matmul(2 * desired - 1, strings.astype(desired.dtype).T, precision="highest")
    return (liked + jnp.sum(1 - desired, axis=1, keepdims=True)) / desired.shape[1]


def of_couples(desired: Array, words: Array) -> Array:
    """`[J]`: each row of `desired[J, L]` against the packed string in the same row."""
    return jnp.mean(jnp.where(bits.unpack(words, desired.shape[1]), desired, 1 - desired), axis=1)


def round_robin(size: int, present: Array, draw: Array) -> Array:
    """Whom each place meets, in the round of a tournament among the first `present` that a random word picks.

    Any two meet with equal chance. The others, and one of an odd number, meet themselves.
    """
    place = lax.iota("int32", size)
    circle = jnp.maximum(present - 1 + present % 2, 1)
    pivot = lax.mulhi(draw, circle.astype(jnp.uint32)).astype(jnp.int32)
    mirrored = 2 * pivot - place
    mirrored += jnp.where(mirrored < 0, circle, jnp.where(mirrored >= circle, -circle, 0))
    # Of an even number, the last stands outside the circle and meets the pivot.
    opposite = jnp.where(place == pivot, circle, jnp.where(place == circle, pivot, mirrored))
    return jnp.where((place < present) & (opposite < present), opposite, place)
