"""The compiled programs of one run, or of a block of runs in lockstep.

In a block, `algorithm`, `seed_words` and `runs` have a leading axis of runs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Evaluation, where
from evojax_es.evaluation.compiled import Evaluator, Request
from evojax_es.evaluation.tracing import Traced
from evojax_es.loop import finishing, generation, starting, tracking
from evojax_es.loop.budget import ENDLESS
from evojax_es.loop.job import Job, Progress, Runs
from evojax_es.loop.result import Result
from evojax_es_kernels.platform import compiled


class Pause(NamedTuple):
    """When the loop returns to the host."""

    steps: Any  # after so many generations
    until: Any  # or when every run has reached this one
    is_shown: Any  # whether the result so far will be looked at, so that its last generation must be tracked


class _Loop(NamedTuple):
    runs: Runs
    done: Array  # generations since the host called


def each(function: Callable[..., Any], is_a_block: bool, in_turn: bool = False) -> Callable[..., Any]:
    """A function of one run, for a block."""
    if is_a_block and in_turn:
        return lambda *runs: lax.map(lambda run: function(*run), runs)
    return jax.vmap(function) if is_a_block else function


def _in_turn(algorithm: Algorithm, job: Job) -> bool:
    return job.on_cpu and algorithm.phase(0).in_turn


@compiled()
def start(algorithm: Algorithm, job: Job, evaluator: Evaluator, seed_words: Array) -> Runs:
    """Draw and evaluate the initial populations."""

    def one(algorithm: Algorithm, seed_words: Array, own_data: Any) -> Runs:
        words, request = starting.first_request(algorithm, job, seed_words)
        return starting.begin(algorithm, job, words, request, evaluator.for_run(own_data)(job.task.layout, request))

    return each(one, seed_words.ndim > 1, _in_turn(algorithm, job))(algorithm, seed_words, evaluator.own_data)


def due(progress: Progress, until: Array | None) -> Array:
    """The phase that each run is due in, or `ENDLESS` if it has reached this generation."""
    return progress.due if until is None else jnp.where(progress.generation < until, progress.due, ENDLESS)


def one_generation(
    make: Callable[[Algorithm, Progress, Any], Progress],
    algorithm: Algorithm,
    runs: Runs,
    inputs: Any,
    index: int,
    until: Array | None,
    is_sure: bool,
) -> Runs:
    """A generation of the runs that are due in this phase, made from the phase, a run and its row of the inputs.

    `is_sure` says that there is just one run, and that it is due.
    """
    # Runs of one phase keep to one generation, and so write to one slot of their logs. Any behind catch up.
    in_step = runs.is_a_block and algorithm.stages == [range(1)]
    earliest = jnp.min(jnp.where(due(runs.progress, until) == index, runs.progress.generation, ENDLESS - 1))

    def one(algorithm: Algorithm, runs: Runs, inputs: Any) -> Runs:
        progress, log = runs
        new = make(algorithm.phase(index), progress, inputs)
        number = generation.following(earliest) if in_step else new.generation
        if is_sure:
            return Runs(new, log.write(new, number))
        was_made = (due(progress, until) == index) & (progress.generation == earliest if in_step else True)
        return Runs(where(was_made, new, progress), log.write(new, number, was_made))

    return each(one, runs.is_a_block)(algorithm, runs, inputs)


@compiled("stage")
def advance(
    algorithm: Algorithm,
    job: Job,
    evaluator: Evaluator,
    tracker: Traced | None,
    runs: Runs,
    pause: Pause | None,
    stage: range,
) -> Runs:
    """The generations of this stage, up to the pause. The lowest phase that is due goes first."""
    is_a_block, until = runs.is_a_block, pause.until if pause else None
    if is_a_block and _in_turn(algorithm, job):

        def alone(algorithm: Algorithm, runs: Runs, own_data: Any) -> Runs:
            return advance(algorithm, job, evaluator.for_run(own_data), tracker, runs, pause, stage)

        return each(alone, is_a_block, in_turn=True)(algorithm, runs, evaluator.own_data)

    def must_track(runs: Runs) -> Array:
        return tracking.is_pending(runs, pause.is_shown if pause else False).any()

    def goes_on(phases: range, loop: _Loop) -> Array:
        runs, done = loop
        lowest = due(runs.progress, until).min()
        is_due = (phases.start <= lowest) & (lowest < phases.stop) & (done < pause.steps if pause else True)
        return is_due & ~must_track(runs) if tracker else is_due

    def make(phase: Algorithm, progress: Progress, own_data: Any) -> Progress:
        return generation.generation(phase, job, evaluator.for_run(own_data), progress)

    def step(index: int, loop: _Loop) -> _Loop:
        runs = one_generation(make, algorithm, loop.runs, evaluator.own_data, index, until, is_sure=not is_a_block)
        return _Loop(runs, jnp.minimum(loop.done, ENDLESS - 1) + 1)

    def each_phase(loop: _Loop) -> _Loop:
        for index in stage:
            loop = lax.while_loop(partial(goes_on, range(index, index + 1)), partial(step, index), loop)
        if tracker is None:
            return loop
        runs = lax.cond(must_track(loop.runs), partial(track, tracker, job), lambda runs: runs, loop.runs)
        return _Loop(runs, loop.done)

    def has_work(loop: _Loop) -> Array:
        return goes_on(stage, loop) | must_track(loop.runs) if tracker else goes_on(stage, loop)

    loop = _Loop(runs, jnp.int32(0))
    return (lax.while_loop(has_work, each_phase, loop) if tracker or len(stage) > 1 else each_phase(loop)).runs


@compiled()
def finish(algorithm: Algorithm, job: Job, evaluator: Evaluator | None, seed_words: Array, runs: Runs) -> Result:
    """The result. Given an evaluator, a stochastic problem's answer is first evaluated again."""
    if evaluator and job.task.stochastic:
        runs = lax.fori_loop(jnp.int32(0), job.limits.repeats, partial(evaluate_again, job, evaluator), runs)
    return each(lambda a, s, r: finishing.conclude(a, job, s, r), runs.is_a_block)(algorithm, seed_words, runs)


def evaluate_again(job: Job, evaluator: Evaluator, repeat: Array, runs: Runs) -> Runs:
    """The runs with one more value in the mean score of their answers."""
    return average_in(job, runs, repeat, evaluate(evaluator, job, answer_request(job, runs, repeat)))


# The pieces of `start` and `finish`, for an objective that is evaluated between two programs.


@compiled()
def first_request(algorithm: Algorithm, job: Job, seed_words: Array) -> tuple[Array, Request]:
    """Each run's key and first candidates."""
    return each(lambda a, s: starting.first_request(a, job, s), seed_words.ndim > 1)(algorithm, seed_words)


@compiled()
def evaluate(evaluator: Evaluator, job: Job, request: Request) -> Evaluation:
    """Each run's values."""
    is_a_block = jax.tree.leaves(request.variables)[0].ndim > 2
    return each(lambda own, one: evaluator.for_run(own)(job.task.layout, one), is_a_block)(evaluator.own_data, request)


@compiled()
def begin(algorithm: Algorithm, job: Job, words: Array, request: Request, values: Evaluation) -> Runs:
    """The runs that have learned those values."""
    one = each(lambda a, *rest: starting.begin(a, job, *rest), words.ndim > 1, _in_turn(algorithm, job))
    return one(algorithm, words, request, values)


@compiled()
def answer_request(job: Job, runs: Runs, repeat: Array) -> Request:
    """Each run's answer, to be evaluated again."""
    return each(lambda progress: finishing.answer_request(job, progress, repeat), runs.is_a_block)(runs.progress)


@compiled()
def average_in(job: Job, runs: Runs, repeat: Array, values: Evaluation) -> Runs:
    """The runs with those values in the mean score of their answers."""
    one = each(lambda progress, values: finishing.average_in(job, progress, repeat, values), runs.is_a_block)
    return runs._replace(progress=one(runs.progress, values))


# What only some runs need.


@compiled()
def close(algorithm: Algorithm, job: Job, evaluator: Evaluator, tracker: Traced | None, runs: Runs) -> Runs:
    """The runs after their closing phases, such as polishing, with the last generation tracked again."""
    runs = each(lambda a, r: finishing.close(a, job, evaluator, r), runs.is_a_block)(algorithm, runs)
    return track(tracker, job, runs) if tracker else runs


@compiled()
def track(tracker: Traced, job: Job, runs: Runs) -> Runs:
    """The runs with their latest generation tracked."""
    return each(partial(tracking.track, tracker, job), runs.is_a_block)(runs)


@compiled("phases")
def with_room(algorithm: Algorithm, job: Job, runs: Runs, phases: int) -> Runs:
    """The runs with room for so many phases."""
    return each(lambda a, r: starting.with_room(a, job, r, phases), runs.is_a_block)(algorithm, runs)


@compiled("phases")
def blank(algorithm: Algorithm, job: Job, seed_words: Array, phases: int) -> Runs:
    """Runs made without the objective, for their shapes."""
    return each(lambda a, s: starting.blank(a, job, s, phases), seed_words.ndim > 1)(algorithm, seed_words)


@compiled()
def reconsider(algorithm: Algorithm, job: Job, runs: Runs) -> Runs:
    """The runs under limits that may have changed."""
    one = each(lambda a, progress: generation.reconsider(a.phase(0), job, progress), runs.is_a_block)
    return runs._replace(progress=one(algorithm, runs.progress))
