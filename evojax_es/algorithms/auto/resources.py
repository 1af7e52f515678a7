"""What a run has to spend, and a population that fits it."""

from typing import NamedTuple

from evojax_es.core.algorithm import Algorithm
from evojax_es.core.task import Task

_GENERATIONS_WANTED, _FEWEST_GENERATIONS = 20, 8
_SMALL_POPULATION = 8


class Resources(NamedTuple):
    """What `Auto` follows besides the task."""

    evaluations: int | None = None  # the budget, if the user gave one
    workers: int = 1  # how many candidates a host objective's executor takes at once


def fitted[A: Algorithm](algorithm: A, task: Task, resources: Resources) -> A:
    """The algorithm with a population that leaves the budget room for generations."""
    if (evaluations := resources.evaluations) is None:
        return algorithm
    size = max(evaluations // _GENERATIONS_WANTED, min(_SMALL_POPULATION, evaluations // _FEWEST_GENERATIONS), 2)
    if size >= algorithm.resolve(task).batch_size:
        return algorithm
    return algorithm.replace(**{"population" if hasattr(algorithm, "population") else "offspring": size})
