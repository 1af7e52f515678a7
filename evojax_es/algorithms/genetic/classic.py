"""Holland's genetic algorithm."""

from jax import Array

from evojax_es.algorithms.genetic import parts
from evojax_es.algorithms.genetic.base import Genetic, GeneticState
from evojax_es.core.task import Task


class ClassicGA(Genetic):
    """Parents in proportion to fitness, one-point crossover and bit flips. The offspring replace all parents."""

    def choose_parents(self, key: Array, task: Task, search: GeneticState, count: int) -> Array:
        return parts.proportional(key, task, search.members.score, count)
