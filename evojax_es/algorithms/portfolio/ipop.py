"""CMA-ES with a population that doubles at each restart (Auger and Hansen's IPOP), in arrays that never grow.

A population of k·λ is k batches of λ. Each is ranked by itself, and their moments are averaged for one update, with
the learning rates of k times the selected mass. So k is just a number, and all restarts are one program.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.algorithms.distributions.cma import CMAES, CMAState, Rates
from evojax_es.algorithms.growing.attempts import Attempt
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Population, take, where
from evojax_es.core.node import Node
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import random

_MOST_DOUBLINGS = 9


class IPOPState(Node):
    search: CMAState
    moments: tuple[Array, Array]  # summed over this generation's batches
    batches: Array  # how many of those are made
    leader: Population  # the best of them
    is_fresh: Array  # this generation is the first of a restart
    attempt: Attempt
    best: Population
    origin: Array  # the best initial point, where the reals without a range start

    @property
    def doublings(self) -> Array:
        return jnp.minimum(self.attempt.restarts, _MOST_DOUBLINGS)


class IPOP(Algorithm):
    """The first start is at the best initial point, and the others at random ones."""

    abstract = True

    inner: CMAES

    @property
    def batch_size(self) -> int:
        return self.inner.batch_size

    def readings(self, search: IPOPState) -> dict[str, Array]:
        population = self.batch_size * 2 ** search.doublings.astype(float)
        return {"population": population, "restarts": search.attempt.restarts.astype(float)}

    def _rates(self, task: Task, doublings: Array) -> Rates:
        table = [self.inner.rates_for(task, 2**row) for row in range(_MOST_DOUBLINGS + 1)]
        return jax.tree.map(lambda *column: take(jnp.asarray(np.array(column), float), doublings), *table)

    def start(self, task: Task, population: Population) -> IPOPState:
        search, best, zero = self.inner.start(task, population), task.best_of(population), jnp.int32(0)
        moments = jnp.zeros_like(search.mean), jnp.zeros_like(search.factor)
        attempt = Attempt.first(task).replace(record=best.score, latest=best.score)
        return IPOPState(search, moments, zero, best, jnp.bool(False), attempt, best, best.variables.real[None])

    def propose(self, key: Array, task: Task, search: IPOPState) -> Batch:
        batch = self.inner.propose(key, task, search.search)
        return batch.replace(notes=(batch.notes, random.words_of(key)))

    def update(self, task: Task, search: IPOPState, offspring: Population, notes: Any) -> IPOPState:
        (draws, words), best, is_first = notes, task.best_of(offspring), search.batches == 0
        moments = self.inner.moments(task, self._rates(task, search.doublings), offspring, draws)
        search = search.replace(
            moments=jax.tree.map(lambda total, new: jnp.where(is_first, 0, total) + new, search.moments, moments),
            batches=search.batches + 1,
            leader=where(is_first | best.score.beats(search.leader.score), best, search.leader),
        )
        is_whole = search.batches == 1 << search.doublings
        return lax.cond(is_whole, partial(self._generation, task, offspring, words), lambda same: same, search)

    def _generation(self, task: Task, last: Population, words: Array, state: IPOPState) -> IPOPState:
        """The state once the last batch of a generation is in."""
        inner, leader = self.inner, state.leader
        means = (total / state.batches.astype(float) for total in state.moments)
        search = inner.adapted(task, state.search, self._rates(task, state.doublings), *means)
        best = where(leader.score.beats(state.best.score), leader, state.best)
        attempt = state.attempt.after(leader.score, last.score.is_tied(), state.is_fresh)
        search = attempt.steer(task, inner, search, last, best, state.origin)
        ends = attempt.stagnates(task, state.batches * self.batch_size) | inner.has_converged(task, search)
        attempt = attempt.ended(ends)

        def afresh() -> CMAState:
            point = task.layout.sample(random.key_of(words), 1, origin=state.origin)
            search = inner.start(task, founder := Population(point, task.unknown(1)))
            factors = attempt.first_steps(task)
            return search if factors is None else inner.refocus(task, search, take(founder, 0), factors)

        search = lax.cond(ends, afresh, lambda: search)
        return state.replace(search=search, batches=jnp.int32(0), is_fresh=ends, attempt=attempt, best=best)
