"""The start of one run: from an initial population, or from an earlier state."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from evojax_es.core import step
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Evaluation, Population, Score, take, where
from evojax_es.core.state import State
from evojax_es.evaluation import sharding
from evojax_es.evaluation.compiled import Request
from evojax_es.loop import generation
from evojax_es.loop.job import Earlier, Job, Log, Runs
from evojax_es.loop.monitor import Monitor
from evojax_es_kernels import random

_ROUNDING_ERRORS = 64


def first_request(algorithm: Algorithm, job: Job, seed_words: Array) -> tuple[Array, Request]:
    """The words of the run's key, and the first candidates: the initial population, or the earlier answer."""
    seed, earlier = random.key_of(seed_words), job.earlier
    if earlier is None:
        words, variables = step.draw_initial(algorithm.phase(0), job.task, seed, job.x0)
        return words, generation.request_for(job, variables, words, job.carry)
    # Seed 0 goes on with the draws that the earlier run would have made, and any other branches off.
    mine, usual = (random.words_of(step.first_key(key)) for key in (seed, random.key_of(jnp.zeros_like(seed_words))))
    words, answer = earlier.key ^ mine ^ usual, earlier.answer if job.task.has_front else earlier.answer.as_batch()
    return words, generation.request_for(job, job.task.layout.confine(answer.variables), words, _carry(job, earlier))


def _carry(job: Job, earlier: Earlier) -> Any:
    """The earlier one goes on, unless this problem brings another than that began with."""
    if earlier.carry is None:
        return job.carry
    return where(_are_equal(earlier.first_carry, job.carry), earlier.carry, job.carry)


def _are_equal(old: Any, new: Any) -> Array:
    """Floats are compared in 32 bits, since the two runs may differ in precision."""

    def equal(a: Array, b: Array) -> Array:
        if jnp.issubdtype(a.dtype, jnp.floating):
            return jnp.array_equal(a.astype(jnp.float32), b.astype(jnp.float32), equal_nan=True)
        return jnp.all(a == b)

    return jnp.array(jax.tree.leaves(jax.tree.map(equal, old, new)), bool).all()


def begin(
    algorithm: Algorithm, job: Job, words: Array, request: Request, values: Evaluation, counted: Any = None
) -> Runs:
    """The run that has learned their values. The `counted` rows cost an evaluation: by default, all."""
    phase, rows = algorithm.phase(0), len(request.variables)
    population, told = Population(request.variables, job.task.score(values, rows)), jnp.ones(rows, bool)
    counted = told if counted is None else counted
    if job.earlier is None:
        state = step.begin(phase, job.task, words, population, counted, step.prepare(phase, job.task, words))
    else:
        search, answer = _rescored(job, job.earlier, population)
        counts = step.count(jnp.zeros((3, 2), jnp.uint32), population.score, counted, generations=0)
        state = State(words, job.task, search, answer, counts, told)
    state = state.replace(carry=request.carry)
    progress = generation.observe(
        phase, job, state, Monitor.blank(state), population.score, jnp.int32(0), jnp.bool(True)
    )
    return Runs(progress, Log.of(progress))


def _rescored(job: Job, earlier: Earlier, again: Population) -> tuple[Any, Population]:
    """If the answer scores otherwise now, the problem is another, and all that the search remembers of scores goes."""
    task, answer = job.task, again if job.task.has_front else take(again, 0)
    old, new = ([one.score.objectives, one.score.total_violation] for one in (earlier.answer, answer))
    tolerance = _ROUNDING_ERRORS * float(jnp.finfo(new[0].dtype).eps)
    agrees = [jnp.isclose(a, b, rtol=tolerance, atol=0).all() for a, b in zip(old, new, strict=True)]
    is_same = agrees[0] & agrees[1] & _are_equal(earlier.answer.variables, answer.variables)
    is_same &= not task.stochastic and not earlier.is_another_form

    def forget(node: Any) -> Any:
        if isinstance(node, Score):
            return node.only(jnp.zeros(node.objectives.shape[:-1], bool))
        if not isinstance(node, Population):
            return node
        # A parent that is the answer has just been scored.
        known, score = task.for_algorithm(answer), forget(node.score)
        if task.has_front and jax.tree.map(jnp.shape, node) != jax.tree.map(jnp.shape, known):
            return node.replace(score=score)
        known = jax.tree.map(lambda ours, theirs: jnp.broadcast_to(ours, theirs.shape), known, node)
        equal = jax.tree.leaves(jax.tree.map(jnp.equal, known.variables, node.variables))
        return node.replace(score=where(jnp.concatenate(equal, axis=-1).all(axis=-1), known.score, score))

    def keep(old: Any, new: Any) -> Any:
        return old.with_extras(new.score.extras) if isinstance(old, Population) else old

    def is_scored(node: Any) -> bool:
        return isinstance(node, Population | Score)

    forgotten = jax.tree.map(forget, earlier.search, is_leaf=is_scored), answer
    kept = jax.tree.map(keep, (earlier.search, earlier.answer), forgotten, is_leaf=is_scored)
    return where(is_same, kept, forgotten)


def blank(algorithm: Algorithm, job: Job, seed_words: Array, phases: int) -> Runs:
    """A run with room for so many phases, made without the objective: for its shapes."""
    words, request = first_request(algorithm, job, seed_words)
    values = Evaluation(jnp.zeros((len(request.variables), job.task.objectives)))
    return with_room(algorithm, job, begin(algorithm, job, words, request, values), phases)


def with_room(algorithm: Algorithm, job: Job, runs: Runs, phases: int) -> Runs:
    """The run with room for so many phases."""
    search = algorithm.with_room(job.task, runs.progress.search, phases)
    if job.spreads:
        search = jax.lax.with_sharding_constraint(search, sharding.of_state(job.task.mesh, search))
    return runs._replace(progress=runs.progress.replace(search=search))
