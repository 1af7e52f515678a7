"""Restarts with a growing population (Auger and Hansen's IPOP)."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from evojax_es.algorithms.distributions.cma import CMAES
from evojax_es.algorithms.growing.attempts import Attempt
from evojax_es.algorithms.growing.base import Generation, Growing, GrowingState, Phase, growing_sizes
from evojax_es.core.algorithm import Algorithm, Evaluate, Refined, inner_algorithm
from evojax_es.core.comparison import Population, where
from evojax_es.core.fields import count, fixed_number, refusal
from evojax_es.core.task import Task

_MOST_GROWTH = 64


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
        return Attempt.first(task).replace(best=task.best_of(population) if self.closing_phases else None)

    def first_steps(self, task: Task, state: GrowingState) -> Array | None:
        return state.plan.first_steps(task)

    def steer_inner(
        self, task: Task, state: GrowingState, phase: Phase, offspring: Population, best: Population
    ) -> Any:
        return state.plan.steer(task, phase.inner, state.populations[phase.index].search, offspring, best, state.origin)

    def schedule(self, task: Task, state: GrowingState, generation: Generation) -> GrowingState:
        inner, latest = generation.made_by, task.best_of(generation.offspring)
        best = latest.score
        attempt = state.plan.after(best, generation.offspring.score.is_tied(), generation.was_first)
        ends = (
            attempt.stagnates(task, inner.batch_size, self.patience)
            | (generation.evaluations == 0)
            | inner.has_converged(task, generation.search)
        )

        if attempt.best is not None:
            keeps_old = ~generation.was_first & ~best.beats(attempt.best.score)
            kept = where(keeps_old, attempt.best, latest) if task.keeps_best else task.best_of(generation.members)
            attempt = attempt.replace(best=kept)
        state = state.replace(plan=attempt, readings=state.readings | {"restarts": attempt.restarts.astype(float)})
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
        following = min(index + 1, len(self.sizes) - 1)
        return state.replace(
            plan=state.plan.ended(ends),
            due=jnp.where(ends, following, index).astype(jnp.int32),
            started=state.started.at[following].set(state.started[following] & ~ends),
        )
