"""What a run has to spend, and a population that fits it."""

import math
from typing import Any, NamedTuple

from evojax_es.core.algorithm import Algorithm
from evojax_es.core.fields import is_traced
from evojax_es.core.task import Task

_GENERATIONS_WANTED, _FEWEST_GENERATIONS = 20, 8
_SMALL_POPULATION = 8


class Resources(NamedTuple):
    """What `Auto` follows besides the task."""

    evaluations: int | None = None  # the budget, if the user gave one
    workers: int = 1  # how many candidates a host objective's executor takes at once


def planned_resources(array: Any, otherwise: Resources) -> Resources:
    """Those that a `Task.planned_for` holds. Under `jit` they cannot be read."""
    if array is None:
        return Resources()
    return otherwise if is_traced(array) else Resources(int(array[0]) or None, int(array[1]))


def fitted[A: Algorithm](algorithm: A, task: Task, resources: Resources) -> A:
    """The algorithm with a population that leaves the budget room for generations, and no worker idle."""
    usual = algorithm.resolve(task).batch_size
    size = usual + -usual % resources.workers
    if evaluations := resources.evaluations:
        wanted = max(evaluations // _GENERATIONS_WANTED, min(_SMALL_POPULATION, evaluations // _FEWEST_GENERATIONS), 2)
        size = min(size, wanted)
    if (evaluations or math.inf) >= resources.workers * _FEWEST_GENERATIONS:
        size += -size % resources.workers
    if size == usual:
        return algorithm
    return algorithm.replace(**{"population" if hasattr(algorithm, "population") else "offspring": size})
