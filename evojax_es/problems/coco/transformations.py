"""The transformations from which the functions are built."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es_kernels.elementwise import sin_pi
from evojax_es_kernels.platform import materialize

BOUND = 5.0


def ramp(x: Array) -> np.ndarray:
    """(i − 1) / (D − 1): from 0 for the first variable to 1 for the last."""
    return np.linspace(0, 1, len(x))


def positive_part(x: Array) -> Array:
    """max(x, 0). XLA may let `maximum` within a large sum turn NaN into 0, and a failed point into a good one."""
    return jnp.where(x < 0, 0, x)


def power(base: Array, exponent: float | np.ndarray) -> Array:
    """For a base of at least 0 and a positive exponent. Quicker than `**`, and its slope at 0 is finite."""
    return jnp.where(base == 0, 0, jnp.exp(exponent * jnp.log(jnp.where(base == 0, 1, base))))


def conditioned(x: Array, alpha: float) -> Array:
    """Λ^α·x: scales that rise from 1 to √α."""
    return alpha ** (ramp(x) / 2) * x


def oscillating(x: Array) -> Array:
    """T_osz: smooth ripples, at every scale."""
    half_turns = jnp.log(jnp.where(x == 0, 1, abs(x))) / np.pi
    first, second = jnp.where(x > 0, 10, 5.5), jnp.where(x > 0, 7.9, 3.1)
    # Fused into a sum that follows, this is not vectorized, and is computed again for each use.
    return materialize(x * jnp.exp(0.049 * (sin_pi(first * half_turns) + sin_pi(second * half_turns))))


def asymmetric(x: Array, beta: float) -> Array:
    """T_asy^β: raises a positive x to the power 1 + β·ramp·√x."""
    positive = jnp.where(x > 0, x, 1)
    return materialize(x * jnp.exp(beta * ramp(x) * jnp.sqrt(positive) * jnp.log(positive)))


def penalty(x: Array) -> Array:
    """f_pen: the squared distance from the box."""
    return jnp.sum(positive_part(abs(x) - BOUND) ** 2)
