"""Mutation of arrays whose last axis is the variables. Steps, rates and bounds broadcast against them."""

import math

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from evojax_es.bits import check_words
from evojax_es_kernels import elementwise, random, sampling
from evojax_es_kernels.platform import compiled

STANDARD_SPEED = 1.3


@compiled()
def gaussian(key: Array, x: Array, step: ArrayLike) -> Array:
    """Add normal noise with this standard deviation."""
    chex.assert_type(x, float)
    return x + jnp.broadcast_to(step, x.shape).astype(x.dtype) * random.normal(key, x.shape, x.dtype)


@compiled()
def geometric(key: Array, x: Array, step: ArrayLike) -> Array:
    """Add the difference of two geometric draws to integers. Its mean absolute value is `step`."""
    chex.assert_type(x, int)
    decay = jnp.broadcast_to(jnp.arcsinh(1 / jnp.asarray(step, float)), (2, *x.shape))
    draws = jnp.minimum(-jnp.log(1 - random.uniform(key, decay.shape)) / decay, 2**30).astype(x.dtype)
    return x + draws[0] - draws[1]


@compiled()
def categorical(key: Array, x: Array, levels: ArrayLike, rate: ArrayLike) -> Array:
    """With chance `rate`, replace an index below `levels` by another one, chosen uniformly."""
    chex.assert_type(x, int)
    levels = jnp.broadcast_to(levels, x.shape).astype(x.dtype)
    other = x + 1 + random.below(key, x.shape, levels - 1, stream=2).astype(x.dtype)
    return jnp.where(random.bernoulli(key, x.shape, rate), jnp.where(other < levels, other, other - levels), x)


@compiled()
def polynomial(
    key: Array, x: Array, low: ArrayLike, high: ArrayLike, rate: ArrayLike, index: ArrayLike = 20.0
) -> Array:
    """With chance `rate`, move a real by ±(1 − u^(1/(`index` + 1))) of its range. Then clip it to the bounds."""
    chex.assert_type(x, float)
    low, high = (jnp.broadcast_to(bound, x.shape).astype(x.dtype) for bound in (low, high))
    words = random.words(key, x.shape, stream=2)
    share = 1 - random.root_of_uniform(words, jnp.asarray(index, x.dtype) + 1)
    move = jnp.where(words & 1 == 1, share, -share) * (high - low)
    return jnp.clip(x + jnp.where(random.bernoulli(key, x.shape, rate), move, 0), low, high)


@compiled("length")
def bit_flip(key: Array, words: Array, length: int, rate: ArrayLike) -> Array:
    """Flip each of the `length` bits of packed strings with chance `rate`, a scalar. The padding stays 0."""
    check_words(words, length)
    chex.assert_rank(jnp.asarray(rate), 0, exception_type=ValueError)
    return words ^ sampling.sparse_strings(key, words.shape[:-1], length, rate)


def _log_normal_factor(key: Array, steps: Array, variables: int | None, speed: ArrayLike) -> Array:
    chex.assert_type(steps, float)
    *batch, count = steps.shape
    n = variables or count
    gain = (jnp.log(jnp.asarray(speed, float)) / math.log(STANDARD_SPEED)).astype(steps.dtype)
    common = random.normal(key, (*batch, 1), steps.dtype)
    if count == 1:
        return jnp.exp(gain / math.sqrt(n) * common)
    own = random.normal(key, steps.shape, steps.dtype, stream=2)
    own = elementwise.flat(lambda own: jnp.exp(gain / math.sqrt(2 * math.sqrt(n)) * own), own)
    return jnp.exp(gain / math.sqrt(2 * n) * common) * own


@compiled("variables")
def self_adapt(key: Array, steps: Array, variables: int | None = None, speed: ArrayLike = STANDARD_SPEED) -> Array:
    """Multiply step sizes by exp(τN + τ'N_i), with one N for each individual and one N_i for each step.

    For n variables τ = 1/√(2n) and τ' = 1/√(2√n). A last axis of length 1 is a single step for `variables` of them,
    with τ = 1/√n and no τ'. Both are multiplied by ln(speed)/ln(1.3), so a `speed` of 1 changes nothing.
    """
    return steps * _log_normal_factor(key, steps, variables, speed)


@compiled("variables")
def self_adapt_rate(key: Array, rates: Array, variables: int | None = None, speed: ArrayLike = STANDARD_SPEED) -> Array:
    """`self_adapt` on the odds of mutation rates, which then stay within [1/(3n), 1/2]."""
    odds = rates / (1 - rates) * _log_normal_factor(key, rates, variables, speed)
    return jnp.clip(1 / (1 + 1 / odds), 1 / (3 * (variables or rates.shape[-1])), 0.5)


@compiled()
def reflect(x: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """Fold reals or integers into [low, high] as between two mirrors, however far out. Values inside stay untouched."""
    is_real = jnp.issubdtype(x.dtype, jnp.floating)
    bounds = [jnp.broadcast_to(bound, x.shape).astype(x.dtype) for bound in (low, high)]
    return (_reflect_reals if is_real else _reflect_integers)(x, *bounds)


def _reflect_reals(x: Array, low: Array, high: Array) -> Array:
    def clip(values: Array) -> Array:
        return jnp.where(values < low, low, jnp.where(values > high, high, values))

    # Measured from the bound that was crossed, so that the other bound's magnitude costs no precision.
    crossed = clip(x)
    beyond, period = x - crossed, jnp.minimum(2 * (high - low), jnp.finfo(x.dtype).max)
    depth = beyond - period * jnp.rint(beyond / period)
    # A zero width or an infinite x makes the depth NaN.
    return clip(crossed - jnp.copysign(jnp.where(depth == depth, depth, 0), beyond))


def _reflect_integers(x: Array, low: Array, high: Array) -> Array:
    # Unsigned, since a distance may not fit the signed type.
    unsigned = f"uint{8 * x.dtype.itemsize}"
    distance, width = (jnp.maximum(x, low) - jnp.minimum(x, low)).astype(unsigned), (high - low).astype(unsigned)
    crossings, rest = jnp.divmod(distance, jnp.maximum(width, 1))
    return low + jnp.where(crossings % 2 == 1, width - rest, rest).astype(x.dtype)
