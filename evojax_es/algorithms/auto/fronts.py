"""Several objectives."""

from evojax_es.algorithms.auto.resources import Resources, fitted
from evojax_es.algorithms.populations.nsga2 import NSGA2
from evojax_es.algorithms.strategies.mmes import MMES
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.task import Task


def choose(task: Task, resources: Resources) -> Algorithm:
    """The algorithm for such a task."""
    return fitted(MMES() if NSGA2().misfit(task) else NSGA2(), task, resources)
