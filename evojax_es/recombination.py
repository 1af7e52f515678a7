"""Recombination of two parents, or of two batches of them: numbers into one child, and packed bits into two."""

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from evojax_es.bits import check_words
from evojax_es.core.fields import check_choice
from evojax_es_kernels import bits, random
from evojax_es_kernels.platform import compiled, materialize

CROSSOVERS = ("one_point", "two_point", "uniform")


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


@compiled()
def sbx(key: Array, first: Array, second: Array, index: ArrayLike = 15.0) -> tuple[Array, Array]:
    """Simulated binary crossover: two children around the parents' mean, β times as far apart as the parents.

    Each variable is crossed with chance 1/2, and then goes to either child. β is (2u)^e below u = 1/2 and
    (2 − 2u)^−e above, with e = 1/(`index` + 1).
    """
    chex.assert_equal_shape([first, second])
    chex.assert_type(first, float)
    words = random.words(key, first.shape)
    crossed, swapped, widens = (words >> bit & 1 == 1 for bit in range(3))
    narrower = random.root_of_uniform(words, jnp.asarray(index, first.dtype) + 1)
    beta = jnp.where(widens, 1 / narrower, narrower)
    shift = materialize(jnp.where(crossed, (1 - jnp.where(swapped, -beta, beta)) * (second - first) / 2, 0))
    return first + shift, second - shift


@compiled("kind", "rows", "length")
def crossover_mask(key: Array, kind: str, rows: tuple[int, ...], length: int, rate: ArrayLike = 1.0) -> Array:
    """For each couple, the packed bits that a crossover of this kind exchanges. With chance 1 − `rate`, none."""
    words = bits.word_count(length)
    if check_choice("kind", kind, options=CROSSOVERS) == "uniform":
        mask = random.strings(key, rows, length)
    else:
        gaps = length - 1
        cut = 1 + random.below(key, rows, gaps)
        other = jnp.full(rows, length, jnp.int32)
        if kind == "two_point" and gaps > 1:
            other = 1 + (cut + random.below(key, rows, gaps - 1, stream=2)) % gaps
        mask = bits.prefix(cut, words) ^ bits.prefix(other, words)
    return jnp.where(random.bernoulli(key, rows, rate, stream=3)[..., None], mask, 0)


@compiled("kind", "length")
def _cross(key: Array, kind: str, first: Array, second: Array, length: int, rate: ArrayLike) -> tuple[Array, Array]:
    chex.assert_equal_shape([first, second])
    check_words(first, length)
    mask = crossover_mask(key, kind, first.shape[:-1], length, rate)
    return bits.blend(first, second, mask), bits.blend(second, first, mask)


def one_point(key: Array, first: Array, second: Array, length: int, rate: ArrayLike = 1.0) -> tuple[Array, Array]:
    """With chance `rate`, exchange the tails after a cut, uniform over the `length` − 1 gaps between bits."""
    return _cross(key, "one_point", first, second, length, rate)


def two_point(key: Array, first: Array, second: Array, length: int, rate: ArrayLike = 1.0) -> tuple[Array, Array]:
    """With chance `rate`, exchange what lies between two different cuts. Under three bits it is `one_point`."""
    return _cross(key, "two_point", first, second, length, rate)


def uniform(key: Array, first: Array, second: Array, length: int, rate: ArrayLike = 1.0) -> tuple[Array, Array]:
    """With chance `rate`, exchange each bit with chance 1/2."""
    return _cross(key, "uniform", first, second, length, rate)
