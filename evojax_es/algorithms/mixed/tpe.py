"""The tree-structured Parzen estimator (Bergstra and others, 2011), with one kernel over all variables together.

The best few points so far make a density l, and the rest a density g. Each candidate is that of some draws from l at
which l/g is highest. The kernels are as wide as the good points are spread, so the search narrows by itself.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.algorithms.mixed.points import MixedBox, Points
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Population, join, take, where
from evojax_es.core.fields import count, number
from evojax_es.core.layout import KINDS
from evojax_es.core.node import Node
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import ordering, random

_GOOD_SHARE, _MOST_GOOD = 0.15, 6
_FIRST_WIDTH = 1.5  # the least width, as a share of the range, is this over the evaluations made
_LEAST_INTEGER_WIDTH = 0.4
_MOVING_SHARE = 0.6  # of the numbers, in a draw
_LEVEL_CHANGE = 0.3


class TPEState(Node):
    points: Population  # the best first
    evaluations: Array


class TPE(Algorithm):
    """For a few hundred costly evaluations, as in tuning: it looks where good points are dense and bad ones are not.

    After Bergstra and others, "Algorithms for hyper-parameter optimization" (2011).
    For example, `run(problem, TPE(), evaluations=200)`.
    """

    kinds = KINDS
    needs_bounds = True

    offspring: int = count(2, "Candidates in each generation.")
    random_points: float = number(10.0, "The candidates are random until so many are evaluated.", at_least=0)
    memory: int = count(128, "How many of the best points are remembered.", at_least=2 * _MOST_GOOD)
    draws: int = count(16, "The draws from which each candidate is chosen.")
    width: float = number(1.1, "A kernel's standard deviation, over that of the good points.", above=0)

    @property
    def batch_size(self) -> int:
        return self.offspring

    def start(self, task: Task, population: Population) -> TPEState:
        blank = Population(take(population.variables, np.zeros(self.memory, np.int32)), task.unknown(self.memory))
        return self.update(task, TPEState(blank, jnp.zeros(())), population, None)

    def propose(self, key: Array, task: Task, search: TPEState) -> Batch:
        box, made, rank = MixedBox(task.layout), search.evaluations, jnp.arange(self.memory, dtype=float)
        known, good = box.encode(search.points.variables), jnp.minimum(jnp.ceil(_GOOD_SHARE * made), _MOST_GOOD)
        of_good, of_bad = jnp.maximum(good - rank, 0), ((good <= rank) & (rank < made)).astype(float)
        of_good, of_bad = of_good / of_good.sum(), of_bad / jnp.maximum(of_bad.sum(), 1)

        # The kernel: normal for a number, and for a level a chance to be drawn anew.
        x = (known.numbers - known.numbers[:1]) / box.scale[None]
        spread = jnp.sqrt(jnp.sum(of_good[:, None] * (x - jnp.sum(of_good[:, None] * x, axis=0)[None]) ** 2, axis=0))
        least = jnp.maximum(_FIRST_WIDTH / made, jnp.where(box.is_integer, _LEAST_INTEGER_WIDTH / box.scale, 0))
        widths, change = jnp.maximum(self.width * spread, least), _LEVEL_CHANGE / math.sqrt(len(box.counts) or 1)
        odds = 1 + box.counts * (1 - change) / change  # of a level against each other one

        # Draws from l. The inverse of a triangular distribution picks the good points by their weights.
        rows, (birth_key, key) = self.offspring * self.draws, random.split(key, 2)
        centres = take(known, (good * (1 - jnp.sqrt(random.uniform(key, (rows,), stream=2)))).astype(jnp.int32))
        steps = (widths * box.scale)[None] * random.normal(key, centres.numbers.shape)
        moves = random.bernoulli(key, steps.shape, _MOVING_SHARE, stream=3)
        fresh = random.below(key, centres.levels.shape, box.counts[None], stream=4)
        levels = jnp.where(random.bernoulli(key, fresh.shape, change, stream=5), fresh, centres.levels)
        drawn = box.decode(Points(centres.numbers + jnp.where(moves, steps, 0), levels))

        # Both densities, each with the uniform one as a further point. A point that is known already comes last.
        numbers = box.encode(drawn).numbers
        apart = (numbers.T[:, :, None] - known.numbers.T[:, None]) * (1 / (widths * box.scale))[:, None, None]
        differ = jnp.where(levels.T[:, :, None] != known.levels.T[:, None], jnp.log(odds)[:, None, None], 0)
        distances = jnp.sum(apart**2, axis=0) / 2 + differ.sum(axis=0)
        uniform = jnp.prod(widths * math.sqrt(2 * math.pi)) * float(np.prod(1 / (change * odds)))
        densities = jnp.matmul(jnp.exp(-distances), jnp.stack([of_good, of_bad], axis=1), precision="highest")
        ratios = (densities[:, 0] + uniform / good) / (densities[:, 1] + uniform / made + jnp.finfo(x.dtype).tiny)
        ratios = jnp.where(distances.min(axis=1) > 0, ratios, -1).reshape(self.offspring, self.draws)
        chosen = take(drawn, jnp.arange(0, rows, self.draws) + ratios.argmax(axis=1))
        # Until some point is better than another, there is nothing to model.
        is_blind = take(search.points.score, jnp.minimum(made, self.memory).astype(jnp.int32) - 1).no_worse_than(
            take(search.points.score, 0)
        )
        return Batch(
            where((made < self.random_points) | is_blind, task.layout.sample(birth_key, self.offspring), chosen)
        )

    def update(self, task: Task, search: TPEState, offspring: Population, notes: None) -> TPEState:
        pool = join(offspring, search.points)
        return TPEState(take(pool, ordering.least(pool.score.keys, self.memory)), search.evaluations + len(offspring))

    def survivors(self, task: Task, search: TPEState, latest: Population) -> Population:
        return search.points
