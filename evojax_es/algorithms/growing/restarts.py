"""Restarts with a growing population (Auger and Hansen's IPOP)."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from evojax_es.algorithms.distributions.cma import CMAES
from evojax_es.algorithms.growing.base import Generation, Growing, GrowingState, Phase, growing_sizes
from evojax_es.core import plateaus
from evojax_es.core.algorithm import Algorithm, Evaluate, Refined, inner_algorithm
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
    best: Population | None  # what the inner algorithm will refine, if it does


class Restarts(Growing):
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
    def groups(self) -> list[range]:
        return [range(index, index + 1) for index in range(len(self.sizes))]

    def first_plan(self, task: Task, population: Population) -> Attempt:
        worst, zero = take(task.unknown(1), 0), jnp.int32(0)
        return Attempt(
            worst,
            worst,
            worst,
            stale=zero,
            flat=zero,
            restarts=zero,
            best=task.best_of(population) if self.closing_phases else None,
        )

    def first_steps(self, task: Task, state: GrowingState) -> Array | None:
        """Every second start doubts a tiny guess."""
        return None if task.layout.guess is None else jnp.where(state.plan.restarts % 2 == 1, task.layout.widening, 1)

    def steer_inner(
        self, task: Task, state: GrowingState, phase: Phase, offspring: Population, best: Population
    ) -> Any:
        """Only the start that found the best candidate goes back to it."""
        inner, search, attempt = phase.inner, state.populations[phase.index].search, state.plan
        found_it = attempt.record.no_worse_than(best.score) | _alike(attempt.record, best.score)
        steered = where(found_it, inner.steer(task, search, offspring, best), search)
        if task.layout.guess is None:
            return steered
        # Until something beats `x0`, the steps are too long for it. The later starts search widely.
        is_unbeaten = jnp.all(best.variables.real[None] == state.origin) & (attempt.restarts == 0)
        is_too_wide = is_unbeaten & best.score.beats(attempt.latest)
        # If every range dwarfs its guess, the ranges say nothing, and the steps go down to the guesses' size at once.
        layout = task.layout
        shares = jnp.where(
            (layout.guess > 0) & layout.has_range, _MOST_RANGE_OVER_GUESS * layout.guess / layout.real_scale, 0
        )
        factors = jnp.where((shares.max() < 1) & (shares > 0) & (attempt.stale == 1), shares, 1) * plateaus.SHRINK
        return where(is_too_wide, inner.refocus(task, search, best, factors), steered)

    def schedule(self, task: Task, state: GrowingState, generation: Generation) -> GrowingState:
        attempt, inner, latest = state.plan, generation.made_by, task.best_of(generation.offspring)
        best = latest.score
        improved = generation.was_first | (best.beats(attempt.record) & ~_alike(best, attempt.record))
        stale = jnp.where(improved, 0, attempt.stale + 1)
        # A start that creeps along far behind an earlier one need not be followed to the last digit.
        is_behind = attempt.to_beat.beats(best) & (attempt.to_beat.feasible == best.feasible) & ~best.failed
        slack = jnp.where(is_behind, _CREEP * (best.cost - attempt.to_beat.cost), 0)
        # One that has lost the best candidate of all on a plateau is on its way back there.
        is_lost = (
            attempt.record.beats(attempt.to_beat) & attempt.record.beats(best) & generation.offspring.score.is_tied()
        )
        is_flat = _alike(best, attempt.latest, slack) & ~generation.was_first
        flat = jnp.where(is_flat, attempt.flat + (~is_lost | _alike(best, attempt.record)).astype(jnp.int32), 0)
        patience = self.patience or min(int(100 + 100 * task.layout.count() ** 1.5 / inner.batch_size), 2**30)
        flat_enough = flat >= _FLAT_GENERATIONS + 30 * task.layout.count() // inner.batch_size
        ends = (
            flat_enough
            | (stale >= patience)
            | (generation.evaluations == 0)
            | inner.has_converged(task, generation.search)
        )

        if attempt.best is not None:
            keeps_old = ~generation.was_first & ~best.beats(attempt.best.score)
            kept = where(keeps_old, attempt.best, latest) if task.keeps_best else task.best_of(generation.members)
            attempt = attempt.replace(best=kept)
        state = state.replace(
            plan=attempt.replace(record=where(improved, best, attempt.record), latest=best, stale=stale, flat=flat),
            readings=state.readings | {"restarts": attempt.restarts.astype(float)},
        )
        if state.part is not None:
            after_the_end = self.inner.stages[-1].stop if self.closing_phases else 0
            state = state.replace(part=jnp.where(ends, after_the_end, inner.due(generation.search)).astype(jnp.int32))
        return state if self.closing_phases else self._restart(state, generation.index, ends)

    def refine_inner(
        self, task: Task, state: GrowingState, phase: Phase, answer: Population, evaluate: Evaluate, goal: Array
    ) -> Refined:
        attempt, index, extras = state.plan, phase.index, answer.score.extras
        start = attempt.best.with_extras(extras)
        refined = phase.inner.refine(task, state.populations[index].search, start, evaluate, goal)
        best = refined.answer.with_extras(None)
        attempt = attempt.replace(best=best, record=where(best.score.beats(attempt.record), best.score, attempt.record))
        state = state.with_search(index, refined.search).replace(plan=attempt)
        if (incumbent := state.incumbent) is None:
            answer = where(best.score.beats(answer.score), refined.answer, answer)
        else:
            incumbent = where(state.holder == index, incumbent.replace(variables=best.variables), incumbent)
            state, answer = state.replace(incumbent=incumbent), incumbent.with_extras(extras)

        is_closing, following = phase.part >= self.inner.stages[-1].stop, (phase.part + 1) % self.parts
        state = state.replace(part=jnp.int32(following if is_closing else phase.inner.due(refined.search)))
        if is_closing and not following:
            state = self._restart(state, index, jnp.bool(True))
        return refined._replace(search=state, answer=answer)

    def _restart(self, state: GrowingState, index: int, ends: Array) -> GrowingState:
        attempt, following = state.plan, min(index + 1, len(self.sizes) - 1)
        to_beat = where(ends & attempt.record.beats(attempt.to_beat), attempt.record, attempt.to_beat)
        return state.replace(
            plan=attempt.replace(to_beat=to_beat, restarts=attempt.restarts + ends.astype(jnp.int32)),
            due=jnp.where(ends, following, index).astype(jnp.int32),
            started=state.started.at[following].set(state.started[following] & ~ends),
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
