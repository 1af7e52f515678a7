"""Where the search stands."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.comparison import Population, Score
from evojax_es.core.node import Node

# What the next batch is for. The last two modes ask for a new line, and pass within an update.
STARTING, PROBING, SEARCHING, PROBED, CORRECTING = map(np.int32, range(5))


class Constraints(Node):
    """What is known of each, at the present point."""

    changes: Array  # [probes, constraints]
    jacobian: Array  # [variables, constraints]
    multipliers: Array
    penalties: Array  # their weights in the merit function
    margins: Array  # how far inside to stay, so that rounding leaves them satisfied
    errors: Array  # of the linearization at the last trial, for a second-order correction


class Line(Node):
    """A line search."""

    direction: Array
    slope: Array  # of the merit function
    length: Array  # of the next trial
    longest: Array  # within the linearized constraints
    trials: Array
    best: Population


class SQPState(Node):
    mode: Array
    point: Population
    factor: Array  # the triangular L of the inverse Hessian, H = LLᵀ
    gradient: Array
    step: Array  # from the point before
    gain: Array  # in merit, by that step; 0 before the first
    steps: Array  # of this start
    slow: Array  # steps in a row that gained little
    probed: Array  # how many probes are in
    changes: Array  # of the objective, at each probe
    constraints: Constraints | None
    line: Line
    starts: Array  # how many have ended
    best: Population  # of the whole run
    polished: Score  # the last such best that a start was made from

    @property
    def wanted(self) -> Array:
        """How many evaluations it needs for its next decision."""
        return jnp.where(self.mode == PROBING, len(self.step) - self.probed, 1)


def constraints_of(score: Score) -> Array:
    """For a task that has slots for them."""
    assert score.constraints is not None
    return score.constraints


def rounding(values: Array) -> Array:
    """About the distance to the next float."""
    return jnp.finfo(values.dtype).eps * abs(values)


def finite(values: Array) -> Array:
    """With 0 for what has failed or overflowed."""
    return jnp.where(jnp.isfinite(values), values, 0)
