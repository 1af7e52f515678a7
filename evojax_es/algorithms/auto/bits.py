"""One objective over bits."""

import math

from evojax_es.algorithms.auto.resources import Resources, fitted
from evojax_es.algorithms.genetic.linkage import LinkageGA
from evojax_es.algorithms.mixed.catcma import CatCMA
from evojax_es.algorithms.mixed.portfolio import MixedPortfolio
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.task import Task

# All are evaluations for each bit.
_USUAL_BUDGET = 1000
_TO_SETTLE = 60  # what CatCMA's chances need at their default rate
_FOR_A_MEMBER = 5  # of LinkageGA

_ONCE_SETTLED = 0.1  # CatCMA's share of the generations, since on bits it never restarts
_LARGEST_POPULATION, _MOST_BITS_TO_LINK = 256, 10_000


def choose(task: Task, resources: Resources) -> Algorithm:
    """The algorithm for such a task."""
    length = task.layout.count()
    for_each_bit = resources.evaluations / length if resources.evaluations else _USUAL_BUDGET
    # With constraints CatCMA comes first, and a second search pays only with as much again to spend.
    is_short = for_each_bit < _TO_SETTLE * (2 if task.constrained else 1)
    if is_short or task.stochastic or length > _MOST_BITS_TO_LINK:
        catcma = fitted(CatCMA(), task, resources)
        rate = catcma.defaults(task)["learning_rate"] * max(_TO_SETTLE / for_each_bit, 1)
        return catcma.replace(learning_rate=min(rate, 1))
    # A power of two, so that like budgets share a program.
    population = min(2 ** int(math.log2(for_each_bit / _FOR_A_MEMBER)), _LARGEST_POPULATION)
    # A run of unknown length may end before the members of LinkageGA have tried each bit once.
    if task.constrained or not resources.evaluations:
        return fitted(
            MixedPortfolio(offspring=population, opening=_TO_SETTLE * length, share=_ONCE_SETTLED), task, resources
        )
    return fitted(LinkageGA(population=population), task, resources)
