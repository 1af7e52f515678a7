"""One objective over integers or categoricals, or over several kinds of variables."""

from evojax_es.algorithms.auto.resources import Resources, fitted
from evojax_es.algorithms.distributions.cma import CMAES, MOST_FOR_A_FULL_COVARIANCE, SepCMAES
from evojax_es.algorithms.growing.restarts import Restarts
from evojax_es.algorithms.strategies.mmes import MMES
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.task import Task


def choose(task: Task, resources: Resources) -> Algorithm:
    """The algorithm for such a task."""
    if CMAES().misfit(task):
        return fitted(MMES(), task, resources)
    inner = CMAES() if task.layout.count() <= MOST_FOR_A_FULL_COVARIANCE else SepCMAES()
    return Restarts(fitted(inner, task, resources))
