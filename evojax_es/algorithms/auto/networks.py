"""One objective over many reals without bounds, such as the weights of a network."""

from typing import Any

import jax

from evojax_es.algorithms.auto.resources import Resources, fitted
from evojax_es.algorithms.distributions.gradient import PGPE
from evojax_es.algorithms.distributions.low_rank import LowRankES, matrices_of
from evojax_es.algorithms.strategies.des import DES
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.arrays import is_readable
from evojax_es.core.layout import Layout
from evojax_es.core.task import Task

_MOST_OF_A_SMALL_NETWORK = 4000
_SMALLEST_WEIGHTS, _LARGEST_WEIGHTS = 1e-3, 2.0  # the root mean square of a layer, by any usual initializer


def choose(task: Task, resources: Resources) -> Algorithm:
    """The algorithm for such a task."""
    if task.layout.count() > _MOST_OF_A_SMALL_NETWORK and _is_a_network(task.layout):
        # A layer's weights start at about 1/√width, and the usual steps would drown those of a wide one.
        step = 0.14 * task.layout.count() ** -0.25
        return fitted(LowRankES(step_size=step, learning_rate=step), task, resources)
    return fitted(PGPE() if task.stochastic else DES(), task, resources)


def _is_a_network(layout: Layout) -> bool:
    """Whether most variables are in matrices that start as weights do. Only then is a fixed step known to fit."""

    def starts_as_weights(value: Any) -> bool:
        if not is_readable(value):
            return True
        with jax.ensure_compile_time_eval():
            return bool(_SMALLEST_WEIGHTS**2 < (value.astype("float32") ** 2).mean() < _LARGEST_WEIGHTS**2)

    return (
        2 * sum(space.size for space in matrices_of(layout).values() if starts_as_weights(space.value)) > layout.count()
    )
