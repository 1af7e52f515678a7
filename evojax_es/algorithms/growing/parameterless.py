"""The parameter-less genetic algorithm (Harik and Lobo)."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_es.algorithms.growing.doubling import Doubling
from evojax_es.algorithms.growing.ladder import Climb, Turn
from evojax_es.core.fields import count
from evojax_es.core.node import Node
from evojax_es.core.task import Task

_FIRST_STAGE_LEVELS = 5
_FURTHER_LEVELS = 3


class Race(Node):
    """For every level."""

    ended: Array
    generations: Array


class ParameterlessGA(Doubling):
    """Any number of populations of doubling size, each making one generation for four of the next smaller."""

    first_population: int = count(8, "The smallest population.", at_least=2)

    @property
    def stages(self) -> list[range]:
        count = len(self.sizes)
        return [*map(range, range(_FIRST_STAGE_LEVELS, count, _FURTHER_LEVELS)), range(count)]

    def first_plan(self, task: Task) -> Race:
        return Race(jnp.zeros(len(self.sizes), bool), jnp.zeros(len(self.sizes), jnp.uint32))

    def schedule(self, task: Task, climb: Climb, turn: Turn) -> Climb:
        levels = lax.iota("int32", len(self.sizes))
        climb, spent = self.restart_at_the_top(climb, turn, self.is_spent(turn))
        generations = climb.plan.generations + (levels == turn.level).astype(jnp.uint32)

        # A population ends when it has converged, or when the mean of a larger one passes its own.
        beats = jax.vmap(lambda mean: mean.beats(climb.means))(climb.means)
        passed = jnp.any(beats & (levels[:, None] > levels[None]), axis=0)
        ended = climb.plan.ended | passed | ((levels == turn.level) & spent)

        # A counter in base 4: the smallest living population runs unless a larger one is owed a generation.
        smallest = jnp.min(jnp.where(ended, len(levels), levels))
        owed = generations[smallest] >> 2 * jnp.maximum(levels - smallest, 0).astype(jnp.uint32) > generations
        waiting = jnp.min(jnp.where(owed & ~ended, levels, len(levels)))
        return climb.replace(plan=Race(ended, generations), due=jnp.where(waiting < len(levels), waiting, smallest))
