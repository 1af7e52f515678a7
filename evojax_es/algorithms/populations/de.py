"""Differential evolution (Storn and Price)."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from evojax_es import selection
from evojax_es.algorithms.box import Box
from evojax_es.algorithms.optimizers import scheduled
from evojax_es.algorithms.populations.base import Populated
from evojax_es.core.algorithm import Exchange
from evojax_es.core.comparison import Population, Score, take, where
from evojax_es.core.fields import choice, count, function, number
from evojax_es.core.node import Node
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import random


class DEState(Node):
    points: Array
    score: Score
    generation: Array


class DE(Populated):
    """Each member competes with a trial: a base plus a scaled difference of two others, crossed with the member."""

    kinds = ("real", "integer")

    population: int = count(50, "The population, and the trials of each generation.", at_least=4)
    weight: float = number(0.5, "F, the factor of the difference.", above=0, at_most=2)
    dither: float = number(0.3, "Each trial adds a uniform share of this to F.", at_least=0)
    crossover_rate: float = number(0.9, "CR, the chance that a variable comes from the mutant.", at_least=0, at_most=1)
    base: str = choice("random", ("random", "best", "current_to_best"), "What the difference is added to.")
    schedule: Any = function("An optax schedule over generations, which multiplies F.")

    def start(self, task: Task, population: Population) -> DEState:
        founders = self.founders(population)
        return DEState(Box(task.layout).encode(founders.variables), founders.score, jnp.int32(0))

    def propose(self, key: Array, task: Task, search: DEState) -> Batch:
        box, own = Box(task.layout), search.points
        first, second, third = (take(own, rows) for rows in selection.others(key, self.population, 3))
        weight = self.weight + self.dither * random.uniform(key, (self.population, 1), stream=2)
        weight = scheduled(weight, self.schedule, search.generation)
        best = take(own, search.score.argbest())[None]
        start = {"random": first, "best": best, "current_to_best": own + weight * (best - own)}[self.base]
        # One variable at least comes from the mutant.
        forced = random.below(key, (self.population, 1), box.size, stream=3) == lax.iota("int32", box.size)[None]
        crossed = forced | random.bernoulli(key, own.shape, self.crossover_rate, stream=4)
        trials = box.reflect(jnp.where(crossed, start + weight * (second - third), own))
        return Batch(box.decode(trials), notes=trials)

    def update(self, task: Task, search: DEState, offspring: Population, notes: Array) -> DEState:
        replaces = offspring.score.no_worse_than(search.score)
        points, score = where(replaces, (notes, offspring.score), (search.points, search.score))
        return DEState(points, score, search.generation + 1)

    def migrate(self, task: Task, search: DEState, exchange: Exchange) -> DEState:
        points, score = exchange((search.points, search.score))
        return search.replace(points=points, score=score)

    def survivors(self, task: Task, search: DEState, latest: Population) -> Population:
        return Population(Box(task.layout).decode(search.points), search.score)
