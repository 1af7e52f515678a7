"""Greedy population sizing (Smorodkina and Tauritz)."""

import jax.numpy as jnp
from jax import Array

from evojax_es.algorithms.growing.doubling import Doubling
from evojax_es.algorithms.growing.ladder import Climb, Turn
from evojax_es.core import wide
from evojax_es.core.comparison import take
from evojax_es.core.fields import choice
from evojax_es.core.node import Node
from evojax_es.core.task import Task

_LEVELS_PER_STAGE = 3


class Pair(Node):
    """The two populations."""

    smaller: Array  # its level; the larger is on the next
    spent: Array  # for each of the two, the smaller first
    made: Array  # their evaluations, in two words each


class GPS(Doubling):
    """Two populations, of N and 2N, get equal evaluations. When the smaller expires, one of 4N starts afresh."""

    stall_test: bool = choice(True, (False, True), "A population whose members are equally fit expires too.")

    @property
    def stages(self) -> list[range]:
        count, stride = len(self.sizes), _LEVELS_PER_STAGE - 1
        return [range(first, min(first + stride + 1, count)) for first in range(0, max(count - 1, 1), stride)]

    def first_plan(self, task: Task) -> Pair:
        return Pair(jnp.int32(0), jnp.zeros(2, bool), jnp.zeros((2, 2), jnp.uint32))

    def schedule(self, task: Task, climb: Climb, turn: Turn) -> Climb:
        pair, top = climb.plan, len(self.sizes) - 1
        climb, ended = self.restart_at_the_top(climb, turn, self.is_spent(turn, self.stall_test))
        mine = pair.smaller + jnp.arange(2, dtype=jnp.int32) == turn.level
        spent, made = pair.spent | (mine & ended), wide.add(pair.made, jnp.where(mine, turn.evaluations, 0))

        small, large = (take(climb.means, jnp.minimum(pair.smaller + up, top)) for up in (0, 1))
        expires = spent[0] | large.beats(small)
        # A larger one that is already spent goes with it.
        heir = expires & ~spent[1]
        smaller = pair.smaller + expires.astype(jnp.int32) + (expires & spent[1]).astype(jnp.int32)
        spent = spent & ~expires
        made = jnp.where(heir, jnp.stack([made[1], jnp.zeros_like(made[1])]), jnp.where(expires, 0, made))

        # Whichever has had fewer evaluations is next, so a new population first catches up.
        larger_is_due = wide.exceeds(made[0], made[1]) & ~spent[1] & (smaller < top)
        return climb.replace(plan=Pair(smaller, spent, made), due=smaller + larger_is_due.astype(jnp.int32))
