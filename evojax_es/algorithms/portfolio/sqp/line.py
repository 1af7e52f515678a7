"""The line search, on the objective plus a penalty for each violated constraint."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.algorithms.box import Box
from evojax_es.algorithms.portfolio.sqp.quadratic import project, times
from evojax_es.algorithms.portfolio.sqp.state import (
    CORRECTING,
    PROBING,
    SEARCHING,
    STARTING,
    Constraints,
    SQPState,
    constraints_of,
    finite,
    rounding,
)
from evojax_es.core.comparison import Population, Score, where
from evojax_es.core.task import Task

_SHRINK, _GROW, _NEAR = 0.1, 4.0, 1.25  # factors from one trial's length to the next
_MOST_TRIALS, _MOST_CORRECTIONS = 10, 2
_PENALTY = 1.5  # over the multiplier
_OVERSHOOT = 1.5  # of a correction, so that it ends on the feasible side
_CREEP, _MOST_SLOW = 3e-3, 3


def aimed(box: Box, search: SQPState) -> SQPState:
    """At the model's least point. In the coordinates L⁻¹·step the model is a sphere, so that is a projection."""
    x, score, factor, constraints = search.point.variables.real, search.point.score, search.factor, search.constraints
    sides = [(factor, box.high - x), (-factor, x - box.low)]
    if constraints:
        room = -constraints_of(score) - constraints.margins - constraints.errors
        sides.append((times(constraints.jacobian.T, factor), room))
    normals, limits = map(jnp.concatenate, zip(*sides, strict=True))
    u, multipliers = project(-times(factor.T, search.gradient), normals, limits)
    direction, rates = times(factor, u), times(normals, u)
    slope = jnp.sum(search.gradient * direction)
    if constraints:
        own = finite(multipliers[2 * box.size :])
        penalties = jnp.maximum(_PENALTY * own, (constraints.penalties + own) / 2)
        weighed = constraints.replace(multipliers=own, penalties=penalties)
        # A correction keeps the merit function, so that its trials compare with the first.
        new, old = (weighed, slope - _penalty(weighed, score)), (constraints, search.line.slope)
        constraints, slope = where(search.line.trials == 0, new, old)

    goes_on = ((slope < -rounding(score.objectives[0])) | ~score.feasible) & jnp.isfinite(direction.sum() + slope)
    line = search.line.replace(
        direction=finite(direction),
        slope=finite(slope),
        # A free step is not expected to gain much more than the last (Fletcher).
        length=jnp.where(
            multipliers.any() | ~(search.gain > 0), 1, finite(jnp.minimum(_GROW * search.gain / -slope, 1))
        ),
        longest=finite(jnp.clip(jnp.min(jnp.where(rates > 0, limits / rates, jnp.inf)), 1, _GROW**_MOST_TRIALS)),
    )
    return search.replace(mode=jnp.where(goes_on, SEARCHING, STARTING), constraints=constraints, line=line)


def after_trial(task: Task, search: SQPState, trial: Population) -> SQPState:
    """Trials go to the least point of a parabola, for as long as that is far from the last and it pays."""
    line, constraints = search.line, search.constraints
    before, least, merit = (_merit(constraints, one.score) for one in (search.point, line.best, trial))
    best, gain = where(merit < least, trial, line.best), finite(before - jnp.minimum(merit, least))
    expected = -line.slope * line.length
    ratio = jnp.where(merit - before > -expected, expected / (2 * (merit - before + expected)), jnp.inf)
    ratio = jnp.clip(ratio, _SHRINK, jnp.minimum(_GROW, line.longest / line.length))
    has_gained = gain > jnp.where(best.score.feasible, rounding(before), 0)
    is_done = has_gained & ((merit >= least) | ((ratio > 1 / _NEAR) & (ratio < _NEAR)))
    is_done |= line.trials + 1 >= _MOST_TRIALS
    if constraints:
        # A full step that the constraints' curvature has made infeasible is aimed again, with that allowed for.
        linear = constraints_of(search.point.score) + times(constraints.jacobian.T, line.direction)
        errors = finite(constraints_of(trial.score) - linear)
        is_inequality = np.arange(len(errors)) < task.constraint_slots[0]
        errors = jnp.where(is_inequality & (errors > 0), _OVERSHOOT * errors, errors)
        corrects = (line.trials < _MOST_CORRECTIONS) & (line.length == 1) & ~trial.score.feasible & ~trial.score.failed
        search = search.replace(
            mode=jnp.where(corrects, CORRECTING, SEARCHING), constraints=constraints.replace(errors=errors)
        )
        is_done &= ~corrects

    # Far behind the best, a start need not be followed to the last digit.
    gap = jnp.where(search.best.score.feasible, best.score.objectives[0] - search.best.score.objectives[0], 0)
    slow = jnp.where(gain < _CREEP * gap, search.slow + 1, 0)
    moved = search.replace(
        mode=jnp.where(has_gained & (slow < _MOST_SLOW), PROBING, STARTING),
        point=best,
        step=best.variables.real - search.point.variables.real,
        gain=gain,
        steps=search.steps + 1,
        slow=slow,
    )
    line = line.replace(length=finite(line.length * ratio), trials=line.trials + 1, best=best)
    return where(is_done, moved, search).replace(line=line)


def _penalty(constraints: Constraints, score: Score) -> Array:
    return jnp.sum(constraints.penalties * jnp.maximum(constraints_of(score) + constraints.margins, 0))


def _merit(constraints: Constraints | None, score: Score) -> Array:
    return jnp.where(score.failed, jnp.inf, score.objectives[0] + (_penalty(constraints, score) if constraints else 0))
