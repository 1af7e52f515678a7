"""Ranking by the objective plus a weight times the violation, for a distribution that straddles the boundary.

The comparison rule ignores the objective of an infeasible candidate, and with it what each unit of violation buys. The
weight is adapted so that most candidates are just infeasible, and it then settles at the Lagrange multiplier.
"""

import jax.numpy as jnp
from jax import Array

from evojax_es.core.comparison import Score, where

_INFEASIBLE_SHARE, _SPEED = 0.75, 0.1


def adapted(weight: Array, score: Score) -> Array:
    """The weight after a generation. It is 0 until one has shown how much objective and violation vary."""
    if score.violation is None:
        return weight
    valid = jnp.isfinite(score.objectives[:, 0])
    first = jnp.std(score.objectives[:, 0], where=valid) / jnp.std(score.violation, where=valid)
    infeasible = jnp.mean((score.violation > 0).astype(float), where=valid)
    new = jnp.where(weight > 0, weight * jnp.exp(_SPEED * (infeasible - _INFEASIBLE_SHARE)), first)
    return jnp.where(jnp.isfinite(new) & (infeasible > 0), new, weight)


def applied(weight: Array, score: Score) -> Score:
    """Scores that order as the penalized values do. Without a weight or a feasible candidate, the rule decides."""
    if score.violation is None:
        return score
    penalized = score.objectives + weight * score.violation[:, None]
    return where(
        (weight > 0) & score.feasible.any(),
        Score.of(penalized, jnp.zeros_like(score.violation), score.remainder),
        score,
    )
