"""Leaving a plateau. A generation of equal scores shows no way, and a search would drift or shrink by chance."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp

from evojax_es.core.comparison import Population, take, where
from evojax_es.core.task import Task

if TYPE_CHECKING:
    from evojax_es.core.algorithm import Algorithm

SHRINK, _GROW = 0.5, 2.0
# The steps of a variable that is still below this size, as its guess was, are the likeliest to be lost in rounding.
_TINY, _GROW_TINY = 1e-3, 32.0


def leave(algorithm: "Algorithm", task: Task, search: Any, offspring: Population, best: Population) -> Any:
    """The state after this generation, for one objective without noise. `best` is the best candidate so far.

    - If all offspring tie below the best, the search goes back there with shorter steps.
    - If all have failed so far, it walks on with longer steps within the bounds.
    - If they tie with the best, the steps may be lost in rounding, and grow.
    """
    layout, first, is_tied = task.layout, take(offspring, 0), offspring.score.is_tied()
    # Discrete candidates often tie, by being the same.
    is_stuck = is_tied & (first.score.failed | ("real" in layout.kinds))
    is_lost, is_blind, growth = best.score.beats(first.score), best.score.failed, jnp.asarray(_GROW)
    if "real" in layout.kinds and not layout.has_range.all():
        growth = jnp.where((layout.widening > 1) & (abs(best.variables.real) < _TINY), _GROW_TINY, _GROW)
        growth = jnp.where(is_blind & ~layout.has_range, 1, growth)
    factors = jnp.where(is_lost, SHRINK, growth)
    moved = algorithm.refocus(task, search, where(is_blind, first, best), factors.astype(float))
    return where(is_stuck, moved, search)
