"""What runs when no algorithm is named: what the measurements on the page about choosing favour."""

from typing import Any

import jax

from evojax_es.algorithms.distributions.cma import CMAES, SepCMAES
from evojax_es.algorithms.distributions.gradient import PGPE
from evojax_es.algorithms.distributions.low_rank import LowRankES, matrices_of
from evojax_es.algorithms.genetic.ga import GA
from evojax_es.algorithms.growing.restarts import Restarts
from evojax_es.algorithms.populations.nsga2 import NSGA2
from evojax_es.algorithms.strategies.des import DES
from evojax_es.algorithms.strategies.mmes import MMES
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.arrays import is_readable
from evojax_es.core.layout import Layout
from evojax_es.core.task import Task

_MOST_FOR_A_FULL_COVARIANCE = 100
_GENERATIONS_WANTED, _FEWEST_GENERATIONS = 20, 8
_SMALL_POPULATION = 8
_MOST_OF_A_SMALL_NETWORK = 4000
_SMALLEST_WEIGHTS, _LARGEST_WEIGHTS = 1e-3, 2.0  # the root mean square of a layer, by any usual initializer


def default_algorithm(task: Task, evaluations: int | None = None) -> Algorithm:
    """The algorithm for this task, with a population that leaves so many evaluations room for generations."""
    algorithm = _fitted(_for_the_space(task), task, evaluations)
    if isinstance(algorithm, CMAES):
        algorithm = Restarts(algorithm)
    return algorithm.replace(float64=task.objectives == 1 and "real" in task.layout.kinds)


def _for_the_space(task: Task) -> Algorithm:
    layout = task.layout
    if task.objectives > 1:
        return MMES() if NSGA2().misfit(task) else NSGA2()
    if layout.kinds == ("bits",):
        return GA(elites=0) if task.stochastic else GA()
    if CMAES().misfit(task):
        return MMES()
    if layout.count() <= _MOST_FOR_A_FULL_COVARIANCE:
        return CMAES()
    if layout.kinds == ("real",) and not layout.has_range.any():
        if layout.count() > _MOST_OF_A_SMALL_NETWORK and _is_a_network(layout):
            # A layer's weights start at about 1/√width, and the usual steps would drown those of a wide one.
            step = 0.14 * layout.count() ** -0.25
            return LowRankES(step_size=step, learning_rate=step)
        return PGPE() if task.stochastic else DES()
    return SepCMAES()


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


def _fitted(algorithm: Algorithm, task: Task, evaluations: int | None) -> Algorithm:
    if evaluations is None:
        return algorithm
    size = max(evaluations // _GENERATIONS_WANTED, min(_SMALL_POPULATION, evaluations // _FEWEST_GENERATIONS), 2)
    if size >= algorithm.resolve(task).batch_size:
        return algorithm
    return algorithm.replace(**{"population" if hasattr(algorithm, "population") else "offspring": size})
