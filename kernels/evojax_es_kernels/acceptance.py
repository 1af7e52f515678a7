"""How well bit strings suit models of a desired mate, and who meets whom in a round of courtship."""

import jax.numpy as jnp
from jax import Array, lax

from evojax_es_kernels import bits, elementwise
from evojax_es_kernels.platform import high_product, materialize


def of_all_pairs(desired: Array, strings: Array) -> Array:
    """`[J, K]` for `desired[J, L]` and `strings[K, L]` of booleans: one matrix product."""
    # The constant term rides along as one more locus, which saves a pass over the answer.
    terms = jnp.concatenate([2 * desired - 1, jnp.sum(1 - desired, axis=1, keepdims=True)], axis=1) / desired.shape[1]
    return jnp.matmul(
        terms, jnp.pad(strings.astype(terms.dtype), ((0, 0), (0, 1)), constant_values=1).T, precision="highest"
    )


def by_words(desired: Array) -> tuple[Array, Array]:
    """Models as `of_couples` takes them: what each 1 adds, `[J, words, 32]`, and the acceptance of all zeros."""
    count, length = desired.shape
    gains = jnp.pad((2 * desired - 1) / length, ((0, 0), (0, -length % 32))).reshape(count, -1, 32)
    return materialize((gains, 1 / 2 - elementwise.sum_of_words(gains) / 2))


def of_couples(gains: Array, of_zeros: Array, words: Array) -> Array:
    """`[J]`: each model against the packed string in the same row."""
    ones = bits.unpack(materialize(words)[..., None], 32)
    return of_zeros + elementwise.sum_of_words(jnp.where(ones, gains, 0))


def round_robin(size: int, present: Array, draw: Array) -> Array:
    """Whom each place meets, in the round of a tournament among the first `present` that a random word picks.

    Any two meet with equal chance. The others, and one of an odd number, meet themselves.
    """
    place = lax.iota("int32", size)
    circle = jnp.maximum(present - 1 + present % 2, 1)
    pivot = high_product(draw, circle.astype(jnp.uint32)).astype(jnp.int32)
    mirrored = 2 * pivot - place
    mirrored += jnp.where(mirrored < 0, circle, jnp.where(mirrored >= circle, -circle, 0))
    # Of an even number, the last stands outside the circle and meets the pivot.
    opposite = jnp.where(place == pivot, circle, jnp.where(place == circle, pivot, mirrored))
    return jnp.where((place < present) & (opposite < present), opposite, place)
