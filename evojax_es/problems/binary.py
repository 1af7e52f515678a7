"""Problems on bit strings, all maximized."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.comparison import Evaluation
from evojax_es.core.fields import check_choice, check_count, check_number, refusal
from evojax_es.core.problem import Problem
from evojax_es.core.spaces import Bits
from evojax_es_kernels import bits


def _onemax(x: Array) -> Array:
    return jnp.sum(x, dtype=jnp.int32)


def _trap(x: Array) -> Array:
    ones = jnp.sum(x.reshape(-1, 4), axis=1, dtype=jnp.int32)
    return jnp.sum(jnp.where(ones == 4, 8, 3 - ones))


def _hiff(x: Array) -> Array:
    ones, block, total = x.astype(jnp.int32), 1, jnp.int32(len(x))
    while len(ones) > 1:
        ones, block = ones[::2] + ones[1::2], 2 * block
        total += block * jnp.sum((ones == 0) | (ones == block), dtype=jnp.int32)
    return total


def _knapsack(x: Array, values: Array, weights: Array, capacity: Array) -> Evaluation:
    return Evaluation(jnp.sum(jnp.where(x, values, 0)), jnp.sum(jnp.where(x, weights, 0)) - capacity)


def onemax(size: int = 100, packed: bool = False) -> Problem:
    """The number of ones. With `packed`, candidates stay `uint32` words, which is faster."""
    space = Bits(check_count("size", size), packed)
    return Problem(bits.ones if packed else _onemax, space, maximize=True, optimum=float(size))


def trap(size: int = 100) -> Problem:
    """Each four bits score 3, 2, 1, 0 or 8 by their number of ones, so every slope leads away from the optimum."""
    if check_count("size", size) % 4:
        raise refusal("size", size, "a multiple of 4")
    return Problem(_trap, Bits(size), maximize=True, optimum=2.0 * size)


def hiff(size: int = 32) -> Problem:
    """Hierarchical if-and-only-if: each aligned block of 1, 2, 4, … equal bits scores its length."""
    size = check_count("size", size)
    if size.bit_count() != 1:
        raise refusal("size", size, "a power of 2")
    return Problem(_hiff, Bits(size), maximize=True, optimum=float(size * size.bit_length()))


def knapsack(size: int = 200, correlation: str = "none", share: float = 0.5, seed: int = 0) -> Problem:
    """The most valuable items that hold at most this share of the total weight. Each weighs from 1 to 100.

    Pisinger's classes: by `correlation`, a value is from 1 to 100 ("none"), within 10 of the weight ("weak"), or the
    weight plus 10 ("strong").
    """
    size, generator = check_count("size", size), np.random.default_rng(check_count("seed", seed, at_least=0))
    weights, unrelated = generator.integers(1, 101, (2, size), np.int32)
    related = np.maximum(weights + generator.integers(-10, 11, size, np.int32), 1)
    classes = {"none": unrelated, "weak": related, "strong": weights + 10}
    values = classes[check_choice("correlation", correlation, options=tuple(classes))]
    capacity = int(check_number("share", share, above=0, at_most=1) * weights.sum())
    best = np.zeros(capacity + 1)  # by dynamic programming, for each capacity
    for weight, value in zip(weights, values, strict=True):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    return Problem(_knapsack, Bits(size), args=(values, weights, capacity), maximize=True, optimum=float(best[-1]))
