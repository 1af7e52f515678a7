"""One objective over bits."""

from evojax_es.algorithms.auto.resources import Resources, fitted
from evojax_es.algorithms.genetic.ga import GA
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.task import Task


def choose(task: Task, resources: Resources) -> Algorithm:
    """The algorithm for such a task."""
    return fitted(GA(elites=0) if task.stochastic else GA(), task, resources)
