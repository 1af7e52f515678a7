"""The generation that all genetic algorithms share: choose parents, vary them, and let some survive."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_es import mutation, recombination
from evojax_es.algorithms.genetic.coding import Coding
from evojax_es.algorithms.optimizers import scheduled
from evojax_es.algorithms.populations.base import Populated
from evojax_es.core.algorithm import Exchange
from evojax_es.core.comparison import Population, Score, take
from evojax_es.core.fields import choice, count, function, number, refusal
from evojax_es.core.layout import KINDS
from evojax_es.core.node import Node
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import bits, random

_MOST_BITS_PER_VARIABLE = 30


class Members(Node):
    """Chromosomes with their scores, and with whatever else each carries."""

    chromosomes: Array
    score: Score
    traits: Any = None


class GeneticState(Node):
    """A genetic algorithm's own state."""

    members: Members
    generation: Array


class Genetic(Populated):
    """The base of the genetic algorithms. A subclass replaces `choose_parents`, `vary` or `survive`."""

    abstract = True
    kinds = KINDS

    crossover_rate: float = number(0.7, "The chance that a couple is crossed.", at_least=0, at_most=1)
    mutation_rate: float = number(None, "The chance that a bit flips. Default: 1/L for L bits.", at_least=0, at_most=1)
    bits_per_variable: int = count(16, "The bits that code a real.")
    gray: bool = choice(True, (False, True), "Gray code, or plain binary.")
    schedule: Any = function("An optax schedule over generations, which multiplies the mutation rate.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bits_per_variable > _MOST_BITS_PER_VARIABLE:
            raise refusal("bits_per_variable", self.bits_per_variable, f"at most {_MOST_BITS_PER_VARIABLE}")

    def coding(self, task: Task) -> Coding:
        """Between candidates and chromosomes."""
        return Coding(task.layout, self.bits_per_variable, self.gray)

    def defaults(self, task: Task) -> dict[str, Any]:
        # A lone bit that always flips would make no search.
        return {"mutation_rate": min(1 / self.coding(task).length, 0.5)}

    def start(self, task: Task, population: Population) -> GeneticState:
        population = self.founders(population)
        return GeneticState(Members(self.coding(task).encode(population.variables), population.score), jnp.int32(0))

    def propose(self, key: Array, task: Task, search: GeneticState) -> Batch:
        chromosomes = self.breed(key, task, search)
        return Batch(self.coding(task).decode(chromosomes), notes=chromosomes)

    def update(self, task: Task, search: GeneticState, offspring: Population, notes: Array) -> GeneticState:
        survivors = self.survive(search.members, Members(notes, offspring.score))
        return search.replace(members=survivors, generation=search.generation + 1)

    def migrate(self, task: Task, search: GeneticState, exchange: Exchange) -> GeneticState:
        return search.replace(members=exchange(search.members))

    def survivors(self, task: Task, search: GeneticState, latest: Population) -> Population:
        return Population(self.coding(task).decode(search.members.chromosomes), search.members.score)

    def breed(self, key: Array, task: Task, search: GeneticState) -> Array:
        """A generation's chromosomes."""
        choice_key, cross_key, flip_key = random.split(key, 3)
        couples = self.choose_parents(choice_key, task, search, 2 * math.ceil(self.population / 2)).reshape(2, -1)
        return self.vary(cross_key, flip_key, task, search, couples)[: self.population]

    def choose_parents(self, key: Array, task: Task, search: Any, count: int) -> Array:
        """The indices of `count` parents. The first half mates with the second."""
        raise NotImplementedError

    @property
    def crossover_kind(self) -> str:
        """One of `recombination.CROSSOVERS`."""
        return "one_point"

    def vary(self, cross_key: Array, flip_key: Array, task: Task, search: GeneticState, couples: Array) -> Array:
        """Two complementary children of each of the `couples[2, count]`, mutated. Each is in its parent's place."""
        own, mate = (take(search.members.chromosomes, rows) for rows in (couples, couples[::-1]))
        children = bits.blend(own, mate, self.masks(cross_key, task, couples.shape[1])[None])
        return self.mutate(flip_key, task, search, children.reshape(couples.size, -1))

    def masks(self, key: Array, task: Task, count: int) -> Array:
        """For so many couples, the packed loci that crossover exchanges."""
        length = self.coding(task).length
        return recombination.crossover_mask(key, self.crossover_kind, (count,), length, self.crossover_rate)

    def mutate(self, key: Array, task: Task, search: GeneticState, chromosomes: Array) -> Array:
        """The chromosomes with their bits flipped at this generation's rate."""
        rate = scheduled(self.mutation_rate, self.schedule, search.generation)
        return mutation.bit_flip(key, chromosomes, self.coding(task).length, rate)

    def survive(self, parents: Members, offspring: Members) -> Members:
        """The next population."""
        return offspring
