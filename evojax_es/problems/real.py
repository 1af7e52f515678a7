"""The standard test functions of real variables, on their usual boxes. Each has the minimum 0."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.fields import check_count, check_number
from evojax_es.core.problem import Problem
from evojax_es.core.spaces import Real
from evojax_es_kernels.elementwise import sin_pi


def _on_box(objective: Callable[..., Array], size: int, half_width: float, *args: object, least: int = 1) -> Problem:
    space = Real(-half_width, half_width, check_count("size", size, at_least=least))
    return Problem(objective, space, args=args, optimum=0.0)


def _sphere(x: Array) -> Array:
    return jnp.sum(x**2)


def _ellipsoid(x: Array, weights: Array) -> Array:
    return jnp.sum(weights * x**2)


def rosenbrock_terms(x: Array) -> Array:
    """One for each pair of neighbouring variables."""
    return 100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2


def _rosenbrock(x: Array) -> Array:
    return jnp.sum(rosenbrock_terms(x))


def rastrigin_ripples(x: Array) -> Array:
    """10 − 10 cos 2πx, in a form that does not cancel near the optimum."""
    return 20 * sin_pi(x) ** 2


def _rastrigin(x: Array) -> Array:
    return jnp.sum(x**2 + rastrigin_ripples(x))


def _ackley(x: Array) -> Array:
    return -20 * jnp.expm1(-0.2 * jnp.sqrt(jnp.mean(x**2))) - jnp.e * jnp.expm1(-2 * jnp.mean(sin_pi(x) ** 2))


def _griewank(x: Array) -> Array:
    return jnp.sum(x**2) / 4000 + (1 - jnp.prod(jnp.cos(x / np.sqrt(np.arange(1, len(x) + 1)))))


def sphere(size: int = 10) -> Problem:
    """Σx² on [−5, 5]."""
    return _on_box(_sphere, size, 5)


def ellipsoid(size: int = 10, condition: float = 1e6) -> Problem:
    """Σw·x² on [−5, 5], with weights rising geometrically from 1 to `condition`."""
    weights = np.geomspace(1, check_number("condition", condition, at_least=1), check_count("size", size))
    return _on_box(_ellipsoid, size, 5, weights)


def rosenbrock(size: int = 10) -> Problem:
    """A curved valley on [−2.048, 2.048], lowest at (1, …, 1)."""
    return _on_box(_rosenbrock, size, 2.048, least=2)


def rastrigin(size: int = 10) -> Problem:
    """A bowl with a local minimum near every integer point, on [−5.12, 5.12]."""
    return _on_box(_rastrigin, size, 5.12)


def ackley(size: int = 10) -> Problem:
    """A rippled plain with one funnel, on [−32.768, 32.768]."""
    return _on_box(_ackley, size, 32.768)


def griewank(size: int = 10) -> Problem:
    """A bowl with ripples that couple the variables, on [−600, 600]."""
    return _on_box(_griewank, size, 600)
