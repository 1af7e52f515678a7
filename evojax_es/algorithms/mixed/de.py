"""DE/rand/1/bin for any kinds of variables, which restarts with a larger population in arrays that never grow.

The population is a number of batches, which get their trials in turn. Members hold whole integers, so that their
differences lead from one good design to another. Levels have no difference: where two members disagree, the mutant
takes the first one's level.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.algorithms.mixed.points import MixedBox, Points
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Population, Score, take, where
from evojax_es.core.node import Node, static
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import random

_BATCHES = np.array([3, 4, 5, 6, 8, 10, 12, 16, 20], np.int32)  # in each start, over and over
_WEIGHT, _DITHER, _CROSSOVER_RATE = 0.5, 0.3, 0.9
_MUTATIONS = 0.2  # in a trial, of the discrete variables: once all members agree, no difference changes them
_CREEP = 0.03  # a start ends once its members differ by this share of their distance behind the best
_PATIENCE = 40  # or after so many generations without a gain


class MixedDEState(Node):
    members: Points
    score: Score
    made: Array  # batches since the start
    stale: Array  # batches since a member improved
    restarts: Array
    origin: Array | None  # where the reals without a range start

    @property
    def batches(self) -> Array:
        return take(jnp.asarray(_BATCHES), self.restarts % len(_BATCHES))

    @property
    def is_founding(self) -> Array:
        return self.made < self.batches


class MixedDE(Algorithm):
    """The second search of `MixedPortfolio`. It starts at random, whatever the initial population."""

    abstract = True

    offspring: int = static()

    @property
    def batch_size(self) -> int:
        return self.offspring

    def _turn(self, search: MixedDEState) -> Array:
        """The members whose turn it is."""
        return search.made % search.batches * self.offspring + lax.iota("int32", self.offspring)

    def start(self, task: Task, population: Population) -> MixedDEState:
        size, zero, reals = self.offspring * int(_BATCHES.max()), jnp.int32(0), population.best().variables.real
        blank = jax.tree.map(
            lambda one: jnp.zeros((size, one.shape[1]), one.dtype), MixedBox(task.layout).encode(population.variables)
        )
        return MixedDEState(blank, task.unknown(size), zero, zero, zero, None if reals is None else reals[None])

    def propose(self, key: Array, task: Task, search: MixedDEState) -> Batch:
        box, size, (birth_key, key) = MixedBox(task.layout), search.batches * self.offspring, random.split(key, 2)
        i, j, k = random.below(key, (3, self.offspring), jnp.stack([size, size, size - 1])[:, None])
        own, base, first, second = (take(search.members, row) for row in (self._turn(search), i, j, (j + 1 + k) % size))
        weight = _WEIGHT + _DITHER * random.uniform(key, (self.offspring, 1), stream=2)
        numbers = base.numbers + weight * (first.numbers - second.numbers)
        levels = jnp.where(first.levels != second.levels, first.levels, base.levels)

        rate = _MUTATIONS / max(task.layout.count("integer", "categorical", "bits"), 1)
        u, v = jnp.split(random.uniform(key, (self.offspring, task.layout.count()), stream=3), [numbers.shape[1]], 1)
        numbers += jnp.where(box.is_integer[None] & (u < rate), jnp.sign(u - rate / 2), 0)
        levels = jnp.where(v < rate, (v / rate * jnp.asarray(box.counts, float)[None]).astype(jnp.int32), levels)
        # The same draws serve, since the variables that mutate are to be crossed anyway.
        numbers = jnp.where(u < _CROSSOVER_RATE, numbers, own.numbers)
        levels = jnp.where(v < _CROSSOVER_RATE, jnp.minimum(levels, box.counts[None] - 1), own.levels)

        founders = task.layout.sample(birth_key, self.offspring, origin=search.origin)
        return Batch(where(search.is_founding, founders, box.decode(Points(numbers, levels))))

    def update(self, task: Task, search: MixedDEState, offspring: Population, notes: None) -> MixedDEState:
        rows, trials, everyone = self._turn(search), offspring.score, (search.members, search.score)
        old = take(everyone, rows)
        replaces = search.is_founding | trials.no_worse_than(old[1])
        new = where(replaces, (MixedBox(task.layout).encode(offspring.variables), trials), old)
        members, score = jax.tree.map(lambda a, b: lax.dynamic_update_slice_in_dim(a, b, rows[0], 0), everyone, new)
        stale = jnp.where(search.is_founding | trials.beats(old[1]).any(), 0, search.stale + 1)
        return search.replace(members=members, score=score, made=search.made + 1, stale=stale)

    def steer(self, task: Task, search: MixedDEState, offspring: Population, best: Population) -> MixedDEState:
        """Restart once most members of a batch agree."""
        score = take(search.score, self._turn(search))
        least, is_comparable = score.cost.min(), (score.feasible == best.score.feasible).all()
        slack = _CREEP * jnp.maximum(least - best.score.cost, 0) + 16 * jnp.finfo(least.dtype).eps * abs(least)
        agrees = is_comparable & (2 * jnp.sum(score.cost - least <= slack) > self.offspring + 2)
        ends = ~search.is_founding & (agrees | (search.stale >= _PATIENCE * search.batches))
        return search.replace(made=jnp.where(ends, 0, search.made), restarts=search.restarts + ends.astype(jnp.int32))
