"""A generation of one run: the one step, with the observers beside it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core import step, uint64
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Evaluation, Population, Score, where
from evojax_es.core.layout import Variables
from evojax_es.core.state import State
from evojax_es.evaluation import sharding
from evojax_es.evaluation.compiled import Evaluator, Request
from evojax_es.loop.budget import ENDLESS
from evojax_es.loop.job import Job, Progress
from evojax_es.loop.monitor import Monitor
from evojax_es.loop.status import Status
from evojax_es_kernels import random

# A new best that is this close in value and in place owes its gain to rounding, or soon will.
_SAME_VALUE, _SAME_PLACE = 2**-38, 2**-17


def generation(phase: Algorithm, job: Job, evaluator: Evaluator, progress: Progress) -> Progress:
    """The run one generation on."""
    if phase.refines:
        state = refine(phase, job, evaluator, progress.state(job).replace(key=uint64.add(progress.key, 1)), 1)
        score = state.answer.as_batch().score
        return observe(phase, job, state, progress.monitor, score, following(progress.generation), jnp.bool(True))
    asked = step.ask(phase, progress.state(job))
    values = evaluator(job.task.layout, request_of(job, asked))
    return tell(phase, job, progress, asked, values, evaluator.next_carry(progress.carry, values))


def request_of(job: Job, asked: State) -> Request:
    """What the state waits to have evaluated."""
    assert asked.asked is not None
    return request_for(job, asked.asked.variables, asked.key, asked.carry)


def tell(
    phase: Algorithm, job: Job, progress: Progress, asked: State, values: Evaluation, carry: Any, counted: Any = None
) -> Progress:
    """The run that has learned those values."""
    score = job.task.score(values, phase.batch_size)
    state = step.tell(phase, asked, score, counted).replace(carry=carry)
    if job.keeps_clear:
        state = state.replace(answer=where(_is_no_gain(job, asked.answer, state.answer), asked.answer, state.answer))
    goes_on = state.live.any() | (not phase.ends_when_idle)
    return observe(phase, job, state, progress.monitor, score.only(state.live), following(progress.generation), goes_on)


def refine(phase: Algorithm, job: Job, evaluator: Evaluator, state: State, generations: int) -> State:
    """The state after a phase that calls the objective itself, and counts as so many generations."""

    def evaluate(variables: Variables, call: Array) -> Score:
        values = evaluator(job.task.layout, request_for(job, variables, state.key, state.carry, ~call))
        return job.task.score(values, len(variables))

    goal = job.limits.goal(job.task) if job.task.keeps_best else jnp.asarray(jnp.nan)
    search, answer, made, failures = phase.refine(job.task, state.search, state.answer, evaluate, goal)
    counts = uint64.add(state.counts, jnp.stack([made, generations, failures]))
    return state.replace(search=search, answer=answer, counts=counts)


def request_for(job: Job, variables: Variables, words: Array, carry: Any, repeat: Array | int = 0) -> Request:
    """The key for the objective is apart from every key that the algorithm gets from the run's words."""
    counter = jnp.uint32(2**32 - 1), jnp.asarray(repeat).astype(jnp.uint32)
    if job.task.mesh and isinstance(variables, Variables):
        variables = sharding.constrained(job.task.mesh, variables, job.spreads)
    return Request(variables, jnp.stack(random.threefry(words, *counter)) if job.task.stochastic else None, carry)


def observe(
    phase: Algorithm, job: Job, state: State, monitor: Monitor, score: Score, generation: Array, goes_on: Array
) -> Progress:
    """The run in this state, which these scores led to."""
    monitor = monitor.observe(state, score, generation).replace(readings=phase.readings(state.search))
    status, due = _next(phase, job, state, monitor, generation, goes_on)
    return Progress(state.key, state.search, state.answer, state.counts, state.carry, monitor, status, generation, due)


def reconsider(phase: Algorithm, job: Job, progress: Progress) -> Progress:
    """The run under limits that may have changed."""
    goes_on = progress.status != int(Status.EXHAUSTED)
    status, due = _next(phase, job, progress.state(job), progress.monitor, progress.generation, goes_on)
    return progress.replace(status=status, due=due)


def _next(
    phase: Algorithm, job: Job, state: State, monitor: Monitor, generation: Array, goes_on: Array
) -> tuple[Array, Array]:
    status = monitor.stop(state, job.limits, phase.upcoming(state.search), generation, goes_on)
    return status, jnp.where(status == int(Status.RUNNING), phase.due(state.search), np.int32(ENDLESS))


def following(generation: Array) -> Array:
    """One more, short of overflow."""
    return jnp.minimum(generation + 1, ENDLESS - 1)


def _is_no_gain(job: Job, old: Population, new: Population) -> Array:
    """Left to itself, a search creeps up to an active constraint until it holds by the compiler's rounding alone."""
    before, after = old.score.objectives[0], new.score.objectives[0]
    size = jnp.minimum(job.task.layout.real_scale, jnp.maximum(abs(old.variables.real), 1))
    # A value near 0 has no size to go by, and then the place alone must show it.
    reach = jnp.where(before - after <= _SAME_VALUE * abs(before), _SAME_PLACE, _SAME_VALUE) * size
    is_near = jax.tree.map(jnp.equal, old.variables, new.variables)
    is_near = is_near.replace(real=abs(new.variables.real - old.variables.real) <= reach)
    is_same = jnp.concatenate(jax.tree.leaves(is_near)).all()
    return old.score.feasible & is_same & ~(after <= job.limits.goal(job.task))
