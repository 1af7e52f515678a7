"""How well bit strings suit models of a desired mate, and who meets whom in a round of courtship."""

import jax.numpy as jnp
from jax import Array, lax

from evojax_es_kernels import bits, elementwise
from evojax_es_kernels.ordering import take
from evojax_es_kernels.platform import choose, materialize

_LEAST_STRETCH, _MOST_STRETCH = 16, 256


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


def of_couples(models: tuple[Array, Array], words: Array, judges: Array, suitors: Array, present: Array) -> Array:
    """Each judge's model against the packed string of the suitor in the same place, for the first `present` places."""

    def of_places(judges: Array, suitors: Array) -> Array:
        gains, of_zeros = (take(part, judges) for part in models)
        ones = bits.unpack(materialize(take(words, suitors))[..., None], 32)
        return of_zeros + elementwise.sum_of_words(jnp.where(ones, gains, 0))

    def as_far_as_present(judges: Array, suitors: Array) -> Array:
        stretch = min(len(judges), max(_LEAST_STRETCH, min(len(judges) // 16, _MOST_STRETCH)))

        def add_stretch(index: Array, chances: Array) -> Array:
            # A stretch that would pass the end is moved back, in reading and in writing alike.
            places = materialize([lax.dynamic_slice_in_dim(a, index * stretch, stretch) for a in (judges, suitors)])
            return lax.dynamic_update_slice_in_dim(chances, materialize(of_places(*places)), index * stretch, 0)

        return lax.fori_loop(jnp.int32(0), (present + stretch - 1) // stretch, add_stretch, jnp.zeros_like(models[1]))

    return choose(judges, suitors, cpu=as_far_as_present, accelerator=of_places)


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
