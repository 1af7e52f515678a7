"""The problems of Deb, Thiele, Laumanns and Zitzler (2002), for any number of objectives, on [0, 1].

The first `objectives - 1` variables place a point along the front, and the others set its distance g from it.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.fields import check_count
from evojax_es.core.problem import Problem
from evojax_es.core.spaces import Real
from evojax_es_kernels.elementwise import sin_pi

Shape = Callable[[Array, Array], Array]


def _objective(shape: Shape, objectives: int, x: Array) -> Array:
    return shape(x[: objectives - 1], x[objectives - 1 :])


def _problem(shape: Shape, size: int | None, objectives: int, usual_distance_size: int) -> Problem:
    objectives = check_count("objectives", objectives, at_least=2)
    size = objectives - 1 + usual_distance_size if size is None else check_count("size", size, at_least=objectives)
    return Problem(functools.partial(_objective, shape, objectives), Real(0, 1, size), optimum=np.zeros(objectives))


def _products(kept: Array, last: Array) -> Array:
    """Objective i is the product of the first M − 1 − i of `kept`, times the next of `last`."""
    values, product = [], jnp.ones_like(kept[0])
    for one_kept, one_last in zip(kept, last, strict=True):
        values.append(product * one_last)
        product *= one_kept
    return jnp.stack([product, *values[::-1]])


def _on_sphere(place: Array, g: Array) -> Array:
    # The cosine as a sine, which is exactly 0 at the bound and never negative.
    return (1 + g) * _products(sin_pi((1 - place) / 2), sin_pi(place / 2))


def _on_curve(place: Array, g: Array) -> Array:
    return _on_sphere(jnp.concatenate([place[:1], (1 + 2 * g * place[1:]) / (2 * (1 + g))]), g)


def _smooth_g(distance: Array) -> Array:
    return jnp.sum((distance - 0.5) ** 2)


def _rugged_g(distance: Array) -> Array:
    return 100 * jnp.sum((distance - 0.5) ** 2 + 2 * sin_pi(10 * (distance - 0.5)) ** 2)


def _dtlz1(place: Array, distance: Array) -> Array:
    return (1 + _rugged_g(distance)) / 2 * _products(place, 1 - place)


def _dtlz2(place: Array, distance: Array) -> Array:
    return _on_sphere(place, _smooth_g(distance))


def _dtlz3(place: Array, distance: Array) -> Array:
    return _on_sphere(place, _rugged_g(distance))


def _dtlz4(place: Array, distance: Array) -> Array:
    return _on_sphere(place**100, _smooth_g(distance))


def _dtlz5(place: Array, distance: Array) -> Array:
    return _on_curve(place, _smooth_g(distance))


def _dtlz6(place: Array, distance: Array) -> Array:
    return _on_curve(place, jnp.sum(distance**0.1))


def _dtlz7(place: Array, distance: Array) -> Array:
    g = 1 + 9 * jnp.mean(distance)
    return jnp.append(place, (1 + g) * (len(place) + 1) - jnp.sum(place * (1 + sin_pi(3 * place))))


def dtlz1(size: int | None = None, objectives: int = 3) -> Problem:
    """A plane, behind many local fronts. By default of `objectives + 4` variables."""
    return _problem(_dtlz1, size, objectives, 5)


def dtlz2(size: int | None = None, objectives: int = 3) -> Problem:
    """The unit sphere. By default of `objectives + 9` variables, as are the next four."""
    return _problem(_dtlz2, size, objectives, 10)


def dtlz3(size: int | None = None, objectives: int = 3) -> Problem:
    """The unit sphere, behind many local fronts."""
    return _problem(_dtlz3, size, objectives, 10)


def dtlz4(size: int | None = None, objectives: int = 3) -> Problem:
    """The unit sphere, very unevenly reached."""
    return _problem(_dtlz4, size, objectives, 10)


def dtlz5(size: int | None = None, objectives: int = 3) -> Problem:
    """A curve on the unit sphere."""
    return _problem(_dtlz5, size, objectives, 10)


def dtlz6(size: int | None = None, objectives: int = 3) -> Problem:
    """The curve of DTLZ5, harder to approach."""
    return _problem(_dtlz6, size, objectives, 10)


def dtlz7(size: int | None = None, objectives: int = 3) -> Problem:
    """A front in many pieces. By default of `objectives + 19` variables."""
    problem = _problem(_dtlz7, size, objectives, 20)
    highest_wave = 1.6929956345  # the maximum of x·(1 + sin 3πx) on [0, 1]
    return problem.replace(optimum=np.append(problem.optimum[1:], 2 * objectives - highest_wave * (objectives - 1)))
