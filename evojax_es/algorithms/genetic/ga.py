"""The composable genetic algorithm."""

from typing import Self

from jax import Array

from evojax_es import recombination
from evojax_es import selection as select
from evojax_es.algorithms.genetic import parts
from evojax_es.algorithms.genetic.base import Genetic, GeneticState, Members
from evojax_es.core.fields import choice, count, refusal
from evojax_es.core.task import Task
from evojax_es_kernels import random


class TournamentGenetic(Genetic):
    """The base of the genetic algorithms that hold tournaments and offer a choice of crossover."""

    abstract = True

    tournament_size: int = count(2, "The individuals in a tournament.")
    crossover: str = choice("one_point", recombination.CROSSOVERS, "How a couple exchanges bits.")

    @property
    def crossover_kind(self) -> str:
        return self.crossover


class GA(TournamentGenetic):
    """A choice of parents, of crossover and of survival."""

    selection: str = choice("tournament", ("tournament", "proportional", "random"), "How parents are chosen.")
    survival: str = choice("generational", ("generational", "plus"), "The offspring alone, or the best of all.")
    elites: int = count(1, "In generational survival, the best parents that replace the worst offspring.", at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.elites >= self.population:
            raise refusal("GA.elites", self.elites, f"below the population of {self.population}")

    def resized(self, size: int) -> Self:
        return self.replace(population=size, elites=min(self.elites, size - 1))

    def choose_parents(self, key: Array, task: Task, search: GeneticState, count: int) -> Array:
        score = search.members.score
        if self.selection == "tournament":
            return select.tournament(key, score.comparable, count, self.tournament_size, score.violation)
        if self.selection == "proportional":
            return parts.proportional(key, task, score, count)
        return random.below(key, (count,), self.population)

    def survive(self, parents: Members, offspring: Members) -> Members:
        if self.survival == "plus":
            return parts.plus(offspring, parents, self.population)
        return parts.generational(parents, offspring, self.elites)
