"""NSGA-II (Deb, Pratap, Agarwal and Meyarivan)."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from evojax_es import mutation, recombination
from evojax_es.algorithms.box import Box
from evojax_es.algorithms.optimizers import scheduled
from evojax_es.algorithms.populations.base import Populated, best_of
from evojax_es.core.algorithm import Exchange
from evojax_es.core.comparison import Population, join, take
from evojax_es.core.fields import function, number
from evojax_es.core.layout import KINDS, Variables
from evojax_es.core.node import Node
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import random


class NSGA2State(Node):
    members: Population  # best first
    generation: Array


class NSGA2(Populated):
    """The best of parents and offspring survive, by front and then by crowding distance."""

    kinds = KINDS
    several_objectives = True

    crossover_rate: float = number(0.9, "The chance that a couple is crossed.", at_least=0, at_most=1)
    crossover_index: float = number(15.0, "SBX's η: the higher, the nearer the children.", at_least=0)
    mutation_rate: float = number(None, "The chance that a variable mutates. Default: 1/n.", at_least=0, at_most=1)
    mutation_index: float = number(20.0, "The polynomial mutation's η.", at_least=0)
    schedule: Any = function("An optax schedule over generations, which multiplies the mutation rate.")

    def defaults(self, task: Task) -> dict[str, Any]:
        return {"mutation_rate": min(1 / task.layout.count(), 0.5)}

    def start(self, task: Task, population: Population) -> NSGA2State:
        return NSGA2State(best_of(population, self.population), jnp.int32(0))

    def propose(self, key: Array, task: Task, search: NSGA2State) -> Batch:
        layout, keys, couples = task.layout, iter(random.split(key, 9)), -(-self.population // 2)
        # The population is in order, so the lower index wins a tournament.
        parents = jnp.minimum(*random.below(next(keys), (2, 2, couples), self.population))
        first, second = (take(search.members.variables, rows) for rows in parents)
        rate = scheduled(self.mutation_rate, self.schedule, search.generation)
        crossed = random.bernoulli(next(keys), (couples, 1), self.crossover_rate)

        def brood(children: tuple[Array, Array], *uncrossed: Array) -> Array:
            return jnp.concatenate([jnp.where(crossed, *pair) for pair in zip(children, uncrossed, strict=True)])

        made = Variables()
        if layout.count("real", "integer"):
            box = Box(layout)
            pair = box.encode(first), box.encode(second)
            x = brood(recombination.sbx(next(keys), *pair, self.crossover_index), *pair)
            made = box.decode(mutation.polynomial(next(keys), x, box.low, box.high, rate, self.mutation_index))
            if made.integer is not None:
                # A small step would be rounded away, so the integers also mutate by whole steps.
                steps = mutation.geometric(next(keys), made.integer, rate)
                made = made.replace(integer=mutation.reflect(steps, *layout.integer_bounds))
        if layout.count("categorical"):
            pair, coins = (first.categorical, second.categorical), next(keys)
            x = brood((recombination.discrete(coins, *pair), recombination.discrete(coins, *pair[::-1])), *pair)
            made = made.replace(categorical=mutation.categorical(next(keys), x, layout.levels, rate))
        if length := layout.count("bits"):
            x = brood(recombination.uniform(next(keys), first.bits, second.bits, length), first.bits, second.bits)
            made = made.replace(bits=mutation.bit_flip(next(keys), x, length, rate))
        return Batch(jax.tree.map(lambda array: array[: self.population], made))

    def update(self, task: Task, search: NSGA2State, offspring: Population, notes: None) -> NSGA2State:
        return NSGA2State(best_of(join(offspring, search.members), self.population), search.generation + 1)

    def migrate(self, task: Task, search: NSGA2State, exchange: Exchange) -> NSGA2State:
        return search.replace(members=best_of(exchange(search.members), self.population))

    def survivors(self, task: Task, search: NSGA2State, latest: Population) -> Population:
        return search.members
