"""Greedy population sizing (Smorodkina and Tauritz)."""

import jax.numpy as jnp
from jax import Array

from evojax_es.algorithms.growing.base import Generation, GrowingState
from evojax_es.algorithms.growing.doubling import Doubling
from evojax_es.core import uint64
from evojax_es.core.comparison import Population, take
from evojax_es.core.fields import choice
from evojax_es.core.node import Node
from evojax_es.core.task import Task

_POPULATIONS_PER_STAGE = 3


class Pair(Node):
    """The two populations."""

    smaller: Array  # its index; the larger is on the next
    spent: Array  # for each of the two, the smaller first
    made: Array  # their evaluations, in two words each


class GPS(Doubling):
    """Two populations, of N and 2N, get equal evaluations. When the smaller expires, one of 4N starts afresh."""

    stall_test: bool = choice(True, (False, True), "A population whose members are equally fit expires too.")

    @property
    def groups(self) -> list[range]:
        count, stride = len(self.sizes), _POPULATIONS_PER_STAGE - 1
        return [range(first, min(first + stride + 1, count)) for first in range(0, max(count - 1, 1), stride)]

    def first_plan(self, task: Task, population: Population) -> Pair:
        return Pair(jnp.int32(0), jnp.zeros(2, bool), jnp.zeros((2, 2), jnp.uint32))

    def schedule(self, task: Task, state: GrowingState, generation: Generation) -> GrowingState:
        pair, top = state.plan, len(self.sizes) - 1
        state, ended = self.restart_at_the_top(state, generation, self.is_spent(generation, self.stall_test))
        mine = pair.smaller + jnp.arange(2, dtype=jnp.int32) == generation.index
        spent, made = pair.spent | (mine & ended), uint64.add(pair.made, jnp.where(mine, generation.evaluations, 0))

        small, large = (take(state.means, jnp.minimum(pair.smaller + up, top)) for up in (0, 1))
        expires = spent[0] | large.beats(small)
        # A larger one that is already spent goes with it.
        heir = expires & ~spent[1]
        smaller = pair.smaller + expires.astype(jnp.int32) + (expires & spent[1]).astype(jnp.int32)
        spent = spent & ~expires
        made = jnp.where(heir, jnp.stack([made[1], jnp.zeros_like(made[1])]), jnp.where(expires, 0, made))

        # Whichever has had fewer evaluations is next, so a new population first catches up.
        larger_is_due = uint64.exceeds(made[0], made[1]) & ~spent[1] & (smaller < top)
        return state.replace(plan=Pair(smaller, spent, made), due=smaller + larger_is_due.astype(jnp.int32))
