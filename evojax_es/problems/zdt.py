"""The two-objective problems of Zitzler, Deb and Thiele (2000): f2 = g·h(f1, g), and g = 1 on the front."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.fields import check_count
from evojax_es.core.problem import Problem
from evojax_es.core.spaces import Real
from evojax_es_kernels.elementwise import sin_pi


def _problem(objective: Callable[[Array], Array], size: int, optimum: tuple[float, float]) -> Problem:
    return Problem(objective, Real(0, 1, check_count("size", size, at_least=2)), optimum=np.array(optimum))


def _linear_g(x: Array) -> Array:
    return 1 + 9 * jnp.mean(x[1:])


def _convex(f1: Array, g: Array) -> Array:
    return jnp.stack([f1, g * (1 - jnp.sqrt(f1 / g))])


def _concave(f1: Array, g: Array) -> Array:
    return jnp.stack([f1, g * (1 - (f1 / g) ** 2)])


def _zdt1(x: Array) -> Array:
    return _convex(x[0], _linear_g(x))


def _zdt2(x: Array) -> Array:
    return _concave(x[0], _linear_g(x))


def _zdt3(x: Array) -> Array:
    g = _linear_g(x)
    return jnp.stack([x[0], g * (1 - jnp.sqrt(x[0] / g)) - x[0] * sin_pi(10 * x[0])])


def _zdt4(x: Array) -> Array:
    return _convex(x[0], 1 + jnp.sum(x[1:] ** 2 + 20 * sin_pi(2 * x[1:]) ** 2))


def _zdt6(x: Array) -> Array:
    return _concave(1 - jnp.exp(-4 * x[0]) * sin_pi(6 * x[0]) ** 6, 1 + 9 * jnp.mean(x[1:]) ** 0.25)


def zdt1(size: int = 30) -> Problem:
    """A convex front."""
    return _problem(_zdt1, size, (0, 0))


def zdt2(size: int = 30) -> Problem:
    """A concave front."""
    return _problem(_zdt2, size, (0, 0))


def zdt3(size: int = 30) -> Problem:
    """A front in five pieces."""
    return _problem(_zdt3, size, (0, -0.7733690123))


def zdt4(size: int = 10) -> Problem:
    """The front of ZDT1, behind many local ones."""
    is_first = np.arange(check_count("size", size, at_least=2)) == 0
    return Problem(_zdt4, Real(np.where(is_first, 0, -5), np.where(is_first, 1, 5)), optimum=np.zeros(2))


def zdt6(size: int = 10) -> Problem:
    """A concave front, unevenly reached."""
    return _problem(_zdt6, size, (0.2807753188, 0))
