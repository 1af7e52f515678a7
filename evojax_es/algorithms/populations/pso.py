"""Particle swarm optimization (Kennedy and Eberhart), with Clerc's constants."""

import jax.numpy as jnp
from jax import Array

from evojax_es.algorithms.box import Box
from evojax_es.algorithms.populations.base import Populated
from evojax_es.core.algorithm import Exchange
from evojax_es.core.comparison import Population, Score, take, where
from evojax_es.core.fields import count, number
from evojax_es.core.node import Node
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import random


class Swarm(Node):
    positions: Array
    velocities: Array
    bests: Array  # each particle's best position
    score: Score  # of those


class PSO(Populated):
    """Each particle is pulled toward its own best position and the swarm's."""

    kinds = ("real", "integer")

    population: int = count(40, "The particles.", at_least=2)
    inertia: float = number(0.7298, "The share of its velocity that a particle keeps.", at_least=0, at_most=1)
    cognitive: float = number(1.49618, "The pull toward the particle's own best.", at_least=0)
    social: float = number(1.49618, "The pull toward the swarm's best.", at_least=0)

    def start(self, task: Task, population: Population) -> Swarm:
        founders = self.founders(population)
        positions = Box(task.layout).encode(founders.variables)
        # Halfway to another random point, so that the best particle moves too.
        return Swarm(positions, (jnp.roll(positions, 1, axis=0) - positions) / 2, positions, founders.score)

    def propose(self, key: Array, task: Task, search: Swarm) -> Batch:
        box, x = Box(task.layout), search.positions
        own_pull, common_pull = random.uniform_pairs(key, x.shape)
        velocities = self.inertia * search.velocities + self.cognitive * own_pull * (search.bests - x)
        velocities += self.social * common_pull * (take(search.bests, search.score.argbest())[None] - x)
        positions = box.reflect(x + velocities)
        return Batch(box.decode(positions), notes=positions)

    def update(self, task: Task, search: Swarm, offspring: Population, notes: Array) -> Swarm:
        improved = offspring.score.no_worse_than(search.score)
        bests, score = where(improved, (notes, offspring.score), (search.bests, search.score))
        # The velocity is the move really made, so a wall takes some of it.
        return Swarm(notes, notes - search.positions, bests, score)

    def migrate(self, task: Task, search: Swarm, exchange: Exchange) -> Swarm:
        return exchange(search)

    def survivors(self, task: Task, search: Swarm, latest: Population) -> Population:
        return Population(Box(task.layout).decode(search.bests), search.score)
