"""One stochastic objective over reals."""

from evojax_es.algorithms.auto.resources import Resources, fitted
from evojax_es.algorithms.distributions.cma import MOST_FOR_A_FULL_COVARIANCE, SepCMAES
from evojax_es.algorithms.distributions.lra import LRACMAES
from evojax_es.algorithms.growing.restarts import Restarts
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.task import Task


def choose(task: Task, resources: Resources) -> Algorithm:
    """The algorithm for such a task."""
    if task.layout.count() > MOST_FOR_A_FULL_COVARIANCE:
        return Restarts(fitted(SepCMAES(), task, resources))
    return fitted(LRACMAES(), task, resources)
