"""The nearest point of a polyhedron, by the dual active-set method of Goldfarb and Idnani (1983).

The pseudo-inverse of the active normals is changed by rank one when a constraint comes or goes, so nothing is factored.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

_MOST_STEPS_FOR_EACH_VARIABLE = 8


class _Iterate(NamedTuple):
    point: Array
    multipliers: Array
    inverse: Array  # a row for each constraint, which is 0 unless that is active
    is_active: Array
    excess: Array  # how far each inactive constraint is violated; −inf once it is found to conflict with the others
    steps: Array


def project(point: Array, normals: Array, limits: Array) -> tuple[Array, Array]:
    """The u nearest to the point with normals · u ≤ limits, and the multipliers. Conflicting rows are left out."""
    eps, rows = jnp.finfo(point.dtype).eps, jnp.arange(len(limits))
    lengths = jnp.linalg.norm(normals, axis=1)
    limits, lengths = jnp.where(lengths > 0, limits / lengths, jnp.inf), jnp.where(lengths > 0, lengths, 1)
    normals = normals / lengths[:, None]

    def excess_at(point: Array) -> Array:
        return times(normals, point) - limits

    def is_violated(now: _Iterate) -> Array:
        return ~now.is_active & (now.excess > 0)

    def step(now: _Iterate) -> _Iterate:
        # A constraint that has a multiplier already is on its way in.
        new = jnp.argmax(jnp.where(is_violated(now), jnp.where(now.multipliers > 0, jnp.inf, now.excess), 0))
        shift = times(now.inverse, normals[new])
        direction = normals[new] - times(normals.T, shift)
        square = jnp.sum(direction**2)
        to_meet = jnp.where(square > 100 * eps, now.excess[new] / square, jnp.inf)
        to_vanish = jnp.where(shift > 0, now.multipliers / shift, jnp.inf)
        old, length = jnp.argmin(to_vanish), jnp.minimum(to_meet, to_vanish.min())
        conflicts, is_met, is_new = ~(length < jnp.inf), length == to_meet, rows == new

        shift, length = shift - is_new.astype(float), jnp.where(conflicts, 0, length)
        is_active = jnp.where(is_met, now.is_active | is_new, now.is_active & (rows != old))
        vector = jnp.where(is_met, direction, now.inverse[old])
        inverse = now.inverse - jnp.outer(
            jnp.where(is_met, shift, times(now.inverse, vector)), vector / jnp.sum(vector**2)
        )
        point = now.point - length * direction
        return _Iterate(
            point,
            jnp.maximum(now.multipliers - length * shift, 0),
            jnp.where(conflicts, now.inverse, jnp.where(is_active[:, None], inverse, 0)),
            jnp.where(conflicts, now.is_active, is_active),
            jnp.where((now.excess == -jnp.inf) | (conflicts & is_new), -jnp.inf, excess_at(point)),
            now.steps + 1,
        )

    def goes_on(now: _Iterate) -> Array:
        return is_violated(now).any() & (now.steps < _MOST_STEPS_FOR_EACH_VARIABLE * len(point))

    blanks = jnp.zeros_like(limits), jnp.zeros_like(normals), jnp.zeros(len(limits), bool)
    last = lax.while_loop(goes_on, step, _Iterate(point, *blanks, excess_at(point), jnp.int32(0)))
    return last.point, last.multipliers / lengths


def times(matrix: Array, vector: Array) -> Array:
    """Their product, in full precision on every device."""
    return jnp.matmul(matrix, vector, precision="highest")
