"""Restarts with a growing population (Auger and Hansen's IPOP)."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from evojax_es.algorithms.distributions.cma import CMAES
from evojax_es.algorithms.growing.ladder import Climb, Ladder, Turn, growing_sizes
from evojax_es.core import plateaus
from evojax_es.core.algorithm import Algorithm, inner_algorithm
from evojax_es.core.comparison import Population, Score, take, where
from evojax_es.core.fields import count, fixed_number, refusal
from evojax_es.core.node import Node
from evojax_es.core.task import Task

_MOST_GROWTH = 64
_FLAT_GENERATIONS = 10
_CREEP = 1e-3
_MOST_RANGE_OVER_GUESS = 100


class Attempt(Node):
    """The present start."""

    record: Score
    to_beat: Score  # the record of the starts before
    latest: Score  # the best of the last generation
    stale: Array  # generations since the record
    flat: Array  # generations in a row whose best value was that of the one before
    restarts: Array


class Restarts(Ladder):
    """Starts afresh, with a larger population, whenever the inner algorithm has converged or stagnates."""

    inner: Algorithm = inner_algorithm(CMAES(), "The algorithm to restart.")
    growth: float = fixed_number(2.0, "The factor by which the population grows. 2 is IPOP.", at_least=1)
    max_population: int = count(None, "The largest population. Default: 64 times the first.")
    patience: int = count(None, "Generations without a record before a restart. Default: 100 + 100·n^1.5/λ.")

    def resolve(self, task: Task) -> Self:
        resolved = super().resolve(task)
        first = resolved.inner.population_size
        if first and (self.max_population or first) < first:
            raise refusal("Restarts.max_population", self.max_population, f"at least the first population, {first}")
        return resolved

    @property
    def sizes(self) -> list[int]:
        first = self.inner.population_size
        return [1] if first is None else growing_sizes(first, self.growth, self.max_population or _MOST_GROWTH * first)

    @property
    def stages(self) -> list[range]:
        return [range(level, level + 1) for level in range(len(self.sizes))]

    def first_plan(self, task: Task) -> Attempt:
        worst = take(task.unknown(1), 0)
        return Attempt(worst, worst, worst, *jnp.zeros(3, jnp.int32))

    def first_steps(self, task: Task, climb: Climb) -> Array | None:
        """The first start trusts `x0` over a range that is far wider. Every second doubts a tiny one."""
        layout, restarts = task.layout, climb.plan.restarts
        if layout.guess is None:
            return None
        narrowing = jnp.minimum(_MOST_RANGE_OVER_GUESS * layout.guess / layout.real_scale, 1)
        first = jnp.where((layout.guess > 0) & layout.has_range, narrowing, 1)
        return jnp.where(restarts == 0, first, jnp.where(restarts % 2 == 1, layout.widening, 1))

    def steer_level(self, task: Task, climb: Climb, level: int, offspring: Population, best: Population) -> Any:
        """Only the start that found the best candidate goes back to it."""
        inner, search, attempt = self.at(level).inner, climb.levels[level].search, climb.plan
        found_it = attempt.record.no_worse_than(best.score) | _alike(attempt.record, best.score)
        steered = where(found_it, inner.steer(task, search, offspring, best), search)
        if task.layout.guess is None:
            return steered
        # Until something beats `x0`, the steps are too long for it. The later starts search widely.
        is_unbeaten = jnp.all(best.variables.real[None] == climb.origin) & (attempt.restarts == 0)
        is_too_wide = is_unbeaten & best.score.beats(attempt.latest)
        return where(is_too_wide, inner.refocus(task, search, best, jnp.asarray(plateaus.SHRINK, float)), steered)

    def schedule(self, task: Task, climb: Climb, turn: Turn) -> Climb:
        attempt, inner = climb.plan, self.at(turn.level).inner
        best = take(turn.offspring, turn.offspring.argbest())
        improved = turn.was_first | (best.beats(attempt.record) & ~_alike(best, attempt.record))
        stale = jnp.where(improved, 0, attempt.stale + 1)
        # A start that creeps along far behind an earlier one need not be followed to the last digit.
        is_behind = attempt.to_beat.beats(best) & (attempt.to_beat.feasible == best.feasible) & ~best.failed
        slack = jnp.where(is_behind, _CREEP * (best.cost - attempt.to_beat.cost), 0)
        # One that has lost the best candidate of all on a plateau is on its way back there.
        is_lost = attempt.record.beats(attempt.to_beat) & attempt.record.beats(best) & turn.offspring.is_tied()
        is_flat = _alike(best, attempt.latest, slack) & ~turn.was_first
        flat = jnp.where(is_flat, attempt.flat + (~is_lost | _alike(best, attempt.record)).astype(jnp.int32), 0)
        patience = self.patience or min(int(100 + 100 * task.layout.count() ** 1.5 / inner.batch_size), 2**30)
        flat_enough = flat >= _FLAT_GENERATIONS + 30 * task.layout.count() // inner.batch_size
        ends = flat_enough | (stale >= patience) | (turn.evaluations == 0) | inner.has_converged(task, turn.search)

        following = min(turn.level + 1, len(self.sizes) - 1)
        restarts = attempt.restarts + ends.astype(jnp.int32)
        record = where(improved, best, attempt.record)
        return climb.replace(
            plan=Attempt(
                record,
                where(ends & record.beats(attempt.to_beat), record, attempt.to_beat),
                best,
                stale,
                flat,
                restarts,
            ),
            due=jnp.where(ends, following, turn.level).astype(jnp.int32),
            started=climb.started.at[following].set(climb.started[following] & ~ends),
            readings=climb.readings | {"restarts": attempt.restarts.astype(float)},
        )


def _alike(one: Score, other: Score, slack: Array | float = 0.0) -> Array:
    """Equal, but for rounding and the slack."""
    first, second = one.cost, other.cost
    resolution = max(4 * float(jnp.finfo(first.dtype).eps), 1e-13)
    if one.remainder is not None and other.remainder is not None:
        apart = abs(one.remainder[0].astype(float) - other.remainder[0].astype(float)) * 2.0**-52
        close = ((first == second) & (apart <= 1e-13)) | (abs(first - second) < slack)
        return close & (one.feasible == other.feasible)
    close = (first == second) | (abs(first - second) <= slack + resolution * jnp.minimum(abs(first), abs(second)))
    return close & (one.feasible == other.feasible)
