"""A global line search along every variable at once, for separable objectives: Brent-STEP (Baudiš and Pošík, 2015).

Each round tries a new value for each variable alone, and then the best values of all together. The first round tests
whether the changes add up. If they do not, the search ends there, after n + 1 evaluations.
"""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from evojax_es.algorithms.box import Box
from evojax_es.algorithms.portfolio.rows import filled
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Population
from evojax_es.core.layout import Variables
from evojax_es.core.node import Node, static
from evojax_es.core.state import Batch
from evojax_es.core.task import Task

_ROUNDS = 128
_MOST_INTERACTION = 1e-4
_LEAST_GAIN, _NARROWEST = 1e-8, 1e-5  # as fractions of the values' spread, and of the range
_ROUNDS_BETWEEN_BISECTIONS = 4


class CoordinateState(Node):
    base: Population
    places: Array  # [variables, rounds + 1]: the values tried, in order, then repeats of the last
    changes: Array  # of the objective, from the base
    trial: Array  # this round's value for each variable
    together: Array
    told: Array  # the changes that this round has brought, those of `together` last
    made: Array  # of this round's evaluations
    rounds: Array

    @property
    def wanted(self) -> Array:
        """How many evaluations the round still needs."""
        return len(self.told) - self.made

    @property
    def has_ended(self) -> Array:
        return (self.rounds >= _ROUNDS) | ~self.base.score.feasible


class CoordinateSearch(Algorithm):
    """Every variable needs a range. It ends at the first point that fails or is infeasible."""

    abstract = True
    needs_bounds = True

    rows: int = static()

    @property
    def batch_size(self) -> int:
        return self.rows

    def start(self, task: Task, population: Population) -> CoordinateState:
        box, base = Box(task.layout), population.best()
        x, zero = base.variables.real, jnp.int32(0)
        places = jnp.tile(x[:, None], _ROUNDS + 1)
        trial = jnp.where(x - box.low > box.high - x, box.low, box.high)
        return CoordinateState(base, places, jnp.zeros_like(places), trial, trial, jnp.zeros(box.size + 1), zero, zero)

    def propose(self, key: Array, task: Task, search: CoordinateState) -> Batch:
        n, rows = len(search.trial), search.made + lax.iota("int32", self.rows)[:, None]
        alone = jnp.where(rows == lax.iota("int32", n)[None], search.trial[None], search.base.variables.real[None])
        return Batch(Variables(real=jnp.where(rows < n, alone, search.together[None])), live=rows[:, 0] <= n)

    def update(self, task: Task, search: CoordinateState, offspring: Population, notes: Any) -> CoordinateState:
        score = offspring.score
        changes = score.objectives[:, 0] - search.base.score.objectives[0]
        changes = jnp.where(score.feasible & jnp.isfinite(changes), changes, jnp.finfo(changes.dtype).max)
        search = search.replace(told=filled(search.told, search.made, changes), made=search.made + self.rows)
        return lax.cond(search.made >= len(search.told), partial(_next_round, Box(task.layout)), lambda s: s, search)


def _next_round(box: Box, search: CoordinateState) -> CoordinateState:
    alone, together = search.told[:-1], search.told[-1]
    is_separable = (search.rounds > 0) | (abs(together - alone.sum()) < _MOST_INTERACTION * abs(alone).sum())
    goes_on = is_separable & (search.told.max() < jnp.finfo(alone.dtype).max)

    columns = lax.iota("int32", _ROUNDS + 1)[None]
    place = jnp.sum(
        (search.places < search.trial[:, None]) & (columns <= search.rounds), axis=1, keepdims=True, dtype=jnp.int32
    )

    def inserted(table: Array, new: Array) -> Array:
        return jnp.where(
            columns < place,
            table,
            jnp.where((columns == place) | (place > search.rounds), new[:, None], jnp.roll(table, 1, axis=1)),
        )

    x, f = inserted(search.places, search.trial), inserted(search.changes, alone)
    other_end = jnp.where(search.trial == box.low, box.high, box.low)
    trial = jnp.where(search.rounds == 0, other_end, _brent_step(x, f, search.rounds))
    return search.replace(
        places=x,
        changes=f,
        trial=box.clip(trial),
        together=_at_least(f, x),
        made=jnp.int32(0),
        rounds=jnp.where(goes_on, search.rounds + 1, _ROUNDS),
    )


def _at_least(costs: Array, values: Array) -> Array:
    return jnp.take_along_axis(values, jnp.argmin(costs, axis=1, keepdims=True), axis=1)[:, 0]


def _brent_step(x: Array, f: Array, rounds: Array) -> Array:
    """Each row's least point of a parabola that promises a record, or else the middle of its easiest interval."""
    width, least = jnp.diff(x, axis=1), f.min(axis=1, keepdims=True)
    above = f - least + _LEAST_GAIN * (f.max(axis=1, keepdims=True) - least)
    # STEP's difficulty: the least curvature with which the objective could reach a record in the interval.
    difficulty = (jnp.sqrt(above[:, :-1]) + jnp.sqrt(above[:, 1:])) / width
    middle = _at_least(
        jnp.where(width > _NARROWEST * (x[:, -1:] - x[:, :1]), difficulty, jnp.inf), x[:, :-1] + width / 2
    )

    slope = jnp.diff(f, axis=1) / width
    left, right = slope[:, :-1], slope[:, 1:]
    curvature = (right - left) / (width[:, :-1] + width[:, 1:])
    shift = -(left + curvature * width[:, :-1]) / (2 * curvature)
    promised = jnp.where((left < 0) & (right > 0), above[:, 1:-1] - curvature * shift**2, jnp.inf)
    takes_parabola = (promised.min(axis=1) < 0) & (rounds % _ROUNDS_BETWEEN_BISECTIONS > 0)
    return jnp.where(takes_parabola, _at_least(promised, x[:, 1:-1] + shift), middle)
