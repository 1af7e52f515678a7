"""Batches that keep the workers busy."""

from evojax_es.algorithms.auto.resources import Resources, fitted
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.task import Task


def for_workers[A: Algorithm](algorithm: A, task: Task, resources: Resources) -> A:
    """The algorithm with a multiple of the workers as its population, as far as the budget allows."""
    size = algorithm.resolve(task).batch_size
    field = "population" if hasattr(algorithm, "population") else "offspring"
    return fitted(algorithm.replace(**{field: size + -size % resources.workers}), task, resources)
