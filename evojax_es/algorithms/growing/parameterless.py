"""The parameter-less genetic algorithm (Harik and Lobo)."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_es.algorithms.growing.base import Generation, GrowingState
from evojax_es.algorithms.growing.doubling import Doubling
from evojax_es.core.comparison import Population
from evojax_es.core.fields import count
from evojax_es.core.node import Node
from evojax_es.core.task import Task

_FIRST_STAGE_POPULATIONS = 5
_FURTHER_POPULATIONS = 3


class Race(Node):
    """For every population."""

    ended: Array
    generations: Array


class ParameterlessGA(Doubling):
    """Any number of populations of doubling size, each making one generation for four of the next smaller."""

    first_population: int = count(8, "The smallest population.", at_least=2)

    @property
    def groups(self) -> list[range]:
        count = len(self.sizes)
        return [*map(range, range(_FIRST_STAGE_POPULATIONS, count, _FURTHER_POPULATIONS)), range(count)]

    def first_plan(self, task: Task, population: Population) -> Race:
        return Race(jnp.zeros(len(self.sizes), bool), jnp.zeros(len(self.sizes), jnp.uint32))

    def schedule(self, task: Task, state: GrowingState, generation: Generation) -> GrowingState:
        indices = lax.iota("int32", len(self.sizes))
        state, spent = self.restart_at_the_top(state, generation, self.is_spent(generation))
        generations = state.plan.generations + (indices == generation.index).astype(jnp.uint32)

        # A population ends when it has converged, or when the mean of a larger one passes its own.
        beats = jax.vmap(lambda mean: mean.beats(state.means))(state.means)
        passed = jnp.any(beats & (indices[:, None] > indices[None]), axis=0)
        ended = state.plan.ended | passed | ((indices == generation.index) & spent)

        # A counter in base 4: the smallest living population runs unless a larger one is owed a generation.
        smallest = jnp.min(jnp.where(ended, len(indices), indices))
        owed = generations[smallest] >> 2 * jnp.maximum(indices - smallest, 0).astype(jnp.uint32) > generations
        waiting = jnp.min(jnp.where(owed & ~ended, indices, len(indices)))
        return state.replace(plan=Race(ended, generations), due=jnp.where(waiting < len(indices), waiting, smallest))
