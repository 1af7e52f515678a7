"""What the algorithms with a population of fixed size in a bounded space share."""

from evojax_es import selection
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Population, take
from evojax_es.core.fields import count


class Populated(Algorithm):
    """The base of the algorithms that start from a random population, and make as many offspring."""

    abstract = True
    needs_bounds = True

    population: int = count(100, "The population, and the offspring of each generation.", at_least=2)

    @property
    def batch_size(self) -> int:
        return self.population

    @property
    def initial_size(self) -> int:
        return self.population

    def founders(self, population: Population) -> Population:
        """The initial population, or its best if `x0` brought more."""
        return population if len(population) == self.population else best_of(population, self.population)


def best_of(population: Population, count: int) -> Population:
    """So many of the best, best first."""
    return take(population, selection.truncation(population.score.comparable, count, population.score.violation))
