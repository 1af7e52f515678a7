"""Watching a run: what its history shows, when it stops, and what its end says about the problem."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.core import uint64
from evojax_es.core.comparison import Score, where
from evojax_es.core.node import Node
from evojax_es.core.state import State
from evojax_es.loop.budget import ENDLESS, Limits
from evojax_es.loop.status import Status

RUNNING_MEAN_GENERATIONS = 20
_LEAST_STALE_TO_CONVERGE = 100
_DIVERGED_BEYOND = 1e15
_MOST_SIZE_OVER_VARIATION = 8  # beyond this, float32 shows less than a millionth of the variation


class Monitor(Node):
    """Running statistics, of minimized values."""

    best: Score  # what the target is held against, and the history shows as the best
    record: Score  # the best that `best` has been
    mean: Array
    extremes: Array  # the lowest and the negated highest value seen
    stale: Array  # generations since the record
    readings: dict[str, Array]
    aux: list[Array]  # the means of the latest generation

    @classmethod
    def blank(cls, state: State) -> Self:
        """Before any evaluation."""
        worst = state.task.unknown(1)
        best = Score(worst.objectives[0], None if worst.violation is None else worst.violation[0])
        return cls(best, best, best.objectives, jnp.tile(worst.objectives, (2, 1)), jnp.int32(-1), {}, [])

    def observe(self, state: State, score: Score, generation: Array) -> Self:
        """Take in a generation's scores, with the state that they led to."""
        mean, extremes = _mean_and_extremes(score.objectives, ~score.failed[:, None])
        seen = self.replace(mean=mean, extremes=jnp.minimum(self.extremes, extremes))
        if extras := state.task.extras:
            seen = seen.replace(aux=(score.mean_extras() or [])[: extras.aux_count])
        if state.task.has_front:
            return seen.replace(best=self._ideal(score))
        return seen.with_best(seen._running_mean(state, generation) if state.task.stochastic else state.answer.score)

    def with_best(self, best: Score) -> Self:
        """Take in the value that counts as the best now, of one objective."""
        best = Score(best.objectives, best.violation)
        improved = best.beats(self.record)
        stale = jnp.where(improved, 0, jnp.minimum(self.stale + 1, ENDLESS - 1))
        return self.replace(best=best, record=where(improved, best, self.record), stale=stale)

    def _ideal(self, score: Score) -> Score:
        """Each objective's best feasible value so far, and the least violation."""
        objectives = jnp.minimum(self.best.objectives, score.only(score.feasible).objectives.min(axis=0))
        if score.violation is None or self.best.violation is None:
            return Score(objectives)
        return Score(objectives, jnp.minimum(self.best.violation, score.violation.min()))

    def _running_mean(self, state: State, generation: Array) -> Score:
        before = self.best.objectives
        weight = 1 / (jnp.minimum(generation, RUNNING_MEAN_GENERATIONS - 1) + 1).astype(float)
        blended = jnp.where(jnp.isfinite(before), before + weight * (self.mean - before), self.mean)
        return Score(jnp.where(jnp.isnan(blended), before, blended), state.answer.score.violation)

    def row(self) -> Array:
        """What the history keeps: the best values, the mean values, the violation and the algorithm's readings."""
        scalars = [self.best.total_violation, *jax.tree.leaves(self.readings)]
        return jnp.concatenate([self.best.objectives, self.mean, *(one.astype(float)[None] for one in scalars)])

    def stop(self, state: State, limits: Limits, batch_size: Any, generation: Array, anything_live: Array) -> Array:
        """The first stopping rule that holds, or `RUNNING`."""
        target = limits.goal(state.task)
        # A mean of a few noisy values could reach the target by luck.
        trusted = generation >= (RUNNING_MEAN_GENERATIONS if state.task.stochastic else 0)
        return _first(
            {
                Status.TARGET: trusted & self.best.feasible & (self.best.objectives[0] <= target),
                Status.EXHAUSTED: ~anything_live,
                Status.PATIENCE: self.stale >= limits.patience,
                Status.GENERATIONS: ~uint64.exceeds(limits.generations, state.counts[1]),
                Status.EVALUATIONS: uint64.exceeds(uint64.add(state.counts[0], batch_size), limits.evaluations),
            },
            jnp.int32(Status.RUNNING),
        )

    def diagnose(self, state: State, status: Array, generation: Array) -> Array:
        """The final status. A diagnosis never cuts a run short: a plateau or a failing region may yet end."""
        task, answer = state.task, state.answer
        diverged = jnp.any(answer.score.objectives == -jnp.inf)
        if (reals := answer.variables.real) is not None and not task.layout.has_range.all():
            nearest_to_zero = jnp.clip(0, *task.layout.real_bounds)
            usual = jnp.maximum(jnp.maximum(task.layout.real_scale, abs(nearest_to_zero)), 1)
            diverged |= jnp.any(abs(reals) / jnp.broadcast_to(usual, reals.shape) > _DIVERGED_BEYOND)
        compared = (generation > 0) & uint64.exceeds(state.counts[0], jnp.array([0, 1], jnp.uint32))
        idle = self.stale >= jnp.maximum(generation // 2, _LEAST_STALE_TO_CONVERGE)
        converged = idle & (status <= int(Status.SECONDS)) & (not task.stochastic)
        is_coarse = jnp.all(abs(self.extremes[0]) > _MOST_SIZE_OVER_VARIATION * -self.extremes.sum(axis=0))
        is_coarse &= reals is not None and reals.dtype == np.float32
        return _first(
            {
                Status.TARGET: status == int(Status.TARGET),
                Status.FAILED: jnp.all(self.extremes[0] == jnp.inf),
                Status.DIVERGED: diverged,
                Status.FLAT: compared & jnp.all(self.extremes[0] == -self.extremes[1]),
                Status.ROUNDING: is_coarse & (converged | (status == int(Status.PATIENCE))),
                Status.CONVERGED: converged,
                Status.SECONDS: status == int(Status.RUNNING),
            },
            status,
        )


@jax.custom_jvp
def _mean_and_extremes(objectives: Array, valid: Array) -> tuple[Array, Array]:
    """Of the valid rows, in one kernel, which JAX cannot differentiate by itself."""
    total, count, lowest, highest = lax.reduce(
        (
            jnp.where(valid, objectives, 0),
            jnp.broadcast_to(valid, objectives.shape).astype(float),
            objectives,
            jnp.where(valid, objectives, -jnp.inf),
        ),
        tuple(np.array(start, objectives.dtype) for start in (0, 0, np.inf, -np.inf)),
        lambda a, b: (a[0] + b[0], a[1] + b[1], jnp.minimum(a[2], b[2]), jnp.maximum(a[3], b[3])),
        (0,),
    )
    return total / count, jnp.stack([lowest, -highest])


@_mean_and_extremes.defjvp
def _tangent_of_mean(primals: tuple[Array, Array], tangents: tuple[Array, Any]) -> Any:
    (mean, extremes), valid = _mean_and_extremes(*primals), primals[1]
    tangent = jnp.where(valid, tangents[0], 0).sum(axis=0) / jnp.maximum(valid.sum(), 1).astype(mean.dtype)
    # The extremes only decide the status.
    return (mean, extremes), (tangent, jnp.zeros_like(extremes))


def _first(conditions: dict[Status, Array], otherwise: Array) -> Array:
    for status, condition in reversed(conditions.items()):
        otherwise = lax.select(condition, np.int32(status), otherwise)
    return otherwise
