"""The gradients, by forward differences, and the curvature, by BFGS.

The probes go along the columns of L, where the curvature is about 1. So their error does not grow with the condition.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.algorithms.box import Box
from evojax_es.algorithms.portfolio.rows import filled
from evojax_es.algorithms.portfolio.sqp.quadratic import times
from evojax_es.algorithms.portfolio.sqp.state import PROBED, PROBING, SQPState, constraints_of, finite, rounding
from evojax_es.core.comparison import Score, where
from evojax_es_kernels import triangular

_PROBE, _FINE_PROBE, _LONGEST_PROBE, _FIRST_STEP = 1e-5, 1e-8, 1e-4, 0.5  # as fractions of the ranges
_ROUNDINGS = 16  # a distance of so many rounding errors is taken for real
_NEAR_ZERO = 1e-3
_LEAST_CURVATURE, _MOST_SIZING = 0.2, 10
_STEPS_TO_WIDEN, _WIDENING = 9, 100


def probes(box: Box, search: SQPState) -> Array:
    """A point in each row. Their offsets form a triangle, which stays regular where the box turns some around."""
    x, value = search.point.variables.real[None], search.point.score.objectives[0]
    # Short beside the last step, but long enough for the differences to stand out from rounding.
    length = jnp.maximum(_PROBE * jnp.sqrt(search.gain), 2 * jnp.sqrt(rounding(value)))
    # A start from the best point may be nearer to the optimum than the usual probes are long.
    first = jnp.where(value == search.polished.objectives[0], _FINE_PROBE, _PROBE)
    offsets = jnp.where(search.gain > 0, length, first) * search.factor.T
    shares = jnp.max(abs(offsets) / box.scale[None], axis=1, keepdims=True)
    offsets = finite(offsets / jnp.maximum(shares / _LONGEST_PROBE, 1))
    offsets = jnp.where(np.eye(box.size, dtype=bool), jnp.maximum(offsets, _ROUNDINGS * rounding(x)), offsets)
    return box.clip(jnp.where(box.clip(x + offsets) == x + offsets, x + offsets, x - offsets))


def after_probes(search: SQPState, scores: Score) -> SQPState:
    """With the scores of the next few."""
    probed, here = search.probed + len(scores.objectives), search.point.score
    changes = filled(search.changes, search.probed, finite(scores.objectives[:, 0] - here.objectives[0]))
    if constraints := search.constraints:
        theirs = finite(constraints_of(scores) - constraints_of(here)[None])
        constraints = constraints.replace(changes=filled(constraints.changes, search.probed, theirs))
    mode, probed = where(probed >= len(changes), (PROBED, 0), (PROBING, probed))
    return search.replace(mode=mode, probed=probed, changes=changes, constraints=constraints)


def renewed(box: Box, search: SQPState) -> SQPState:
    """With the gradients that the probes give, and the curvature of the Lagrangian that follows."""
    x, constraints = search.point.variables.real, search.constraints
    changes = jnp.column_stack([search.changes, *([constraints.changes] if constraints else [])])
    gradients = finite(lax.linalg.triangular_solve(probes(box, search) - x[None], changes, left_side=True))
    gradient, jacobian = gradients[:, 0], gradients[:, 1:]
    change = gradient - search.gradient
    if constraints:
        change += times(jacobian - constraints.jacobian, constraints.multipliers)
        margins = _ROUNDINGS * times(abs(jacobian.T), rounding(jnp.maximum(abs(x), _NEAR_ZERO * box.scale)))
        constraints = constraints.replace(jacobian=jacobian, margins=margins, errors=jnp.zeros_like(margins))
    first = search.factor * jnp.sqrt(finite(_FIRST_STEP / jnp.linalg.norm(box.scale * gradient)))
    factor = search.factor
    if box.size > 2 * _STEPS_TO_WIDEN:
        # A start that is not done by now is ill-conditioned, and H far too small in the many directions not yet seen.
        factor *= jnp.where(search.steps == _STEPS_TO_WIDEN, _WIDENING, 1.0)
    factor = jnp.where(search.gain > 0, bfgs(factor, search.step, change), first)
    line = search.line.replace(trials=jnp.int32(0), best=search.point)
    return search.replace(factor=factor, gradient=gradient, constraints=constraints, line=line)


def bfgs(factor: Array, step: Array, change: Array) -> Array:
    """L after this step and this change of the gradient."""
    s, y = triangular.solve(factor, step), times(factor.T, change)
    square, curvature = jnp.sum(s * s), jnp.sum(s * y)
    # BFGS is quick to correct an H that is too large, and slow with one too small. So that is scaled up (Al-Baali).
    size = jnp.sqrt(jnp.clip(square / curvature, 1, _MOST_SIZING))
    s, y, square = s / size, y * size, square / size**2
    # Powell's damping keeps the curvature positive.
    least = _LEAST_CURVATURE * square
    y = jnp.where(curvature < least, s + (y - s) * (square - least) / (square - curvature), y)
    curvature = jnp.maximum(curvature, least)
    root = jnp.eye(len(s)) + jnp.outer(s, s / jnp.sqrt(curvature * square) - y / curvature)
    updated = size * times(factor, lax.linalg.cholesky(times(root, root.T), symmetrize_input=False))
    return jnp.where(jnp.isfinite(jnp.sum(updated**2)), updated, factor)
