"""The end of one run: its closing phases, the fresh values of a noisy answer, and its result."""

import jax
import jax.numpy as jnp
from jax import Array

from evojax_es import pareto
from evojax_es.core import step
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Evaluation
from evojax_es.core.state import mean_of
from evojax_es.evaluation.compiled import Evaluator, Request
from evojax_es.loop import generation, history, tracking
from evojax_es.loop.job import Job, Progress, Runs
from evojax_es.loop.result import Result
from evojax_es.loop.status import Status


def close(algorithm: Algorithm, job: Job, evaluator: Evaluator, runs: Runs) -> Runs:
    """The run after its closing phases, which the history counts to the last generation."""
    (progress, log), state = runs, runs.progress.state(job)
    for phase in algorithm.closing_phases:
        state = generation.refine(phase, job, evaluator, state, generations=0)
    progress, score = progress.replace(answer=state.answer, counts=state.counts), state.answer.score
    if job.task.keeps_best:
        reached = score.feasible & (score.objectives[0] <= job.limits.goal(job.task))
        status = jnp.where(reached, int(Status.TARGET), progress.status)
        progress = progress.replace(monitor=progress.monitor.with_best(score), status=status)
    return Runs(progress, log.write(progress, progress.generation))


def answer_request(job: Job, progress: Progress, repeat: Array) -> Request:
    """The answer's candidates, to evaluate once more."""
    answer = progress.answer if job.task.has_front else progress.answer.as_batch()
    return generation.request_for(job, answer.variables, progress.key, progress.carry, repeat + 1)


def average_in(job: Job, progress: Progress, repeat: Array, values: Evaluation) -> Progress:
    """Take those values into the answer's mean score. Repeat 0 drops the lucky old score."""
    rows, weight = len(values.objectives), 1 / (repeat + 1).astype(float)
    score = job.task.score(values, rows)

    def blend(mean: Array, new: Array) -> Array:
        new = new.reshape(mean.shape)
        return jnp.where(repeat == 0, new, (1 - weight) * mean + weight * new)

    answer = progress.answer.replace(score=jax.tree.map(blend, progress.answer.score, score))
    return progress.replace(answer=answer, counts=step.count(progress.counts, score, jnp.ones(rows, bool), 0))


def conclude(algorithm: Algorithm, job: Job, seed_words: Array, runs: Runs) -> Result:
    """The run's result."""
    task, progress = job.task, runs.progress
    state, score = progress.state(job, algorithm.batch_size), progress.answer.score
    on_front = None
    if task.has_front:
        on_front = score.feasible & (pareto.rank(score.only(score.feasible).objectives) == 0)
    return Result(
        form=task.layout.form,
        arrays=task.layout.decode(state.answer.variables),
        mean_arrays=mean_of(task, state.search),
        counts=state.counts,
        maximize=task.maximize,
        names=task.names,
        f=task.shown(score.objectives),
        feasible=score.feasible,
        violation=score.total_violation,
        on_front=on_front,
        status_code=progress.monitor.diagnose(state, progress.status, progress.generation),
        seed_words=seed_words,
        algorithm=algorithm,
        state=state.replace(task=task.replace(mesh=None)),
        history=_history(job, runs),
        carry=state.carry,
        stochastic=task.stochastic,
        **task.extras.assemble(score.extras) if task.extras and score.extras else {},
    )


def _history(job: Job, runs: Runs) -> history.History:
    task, (progress, log) = job.task, runs
    slots = log.counts, log.values, log.aux, tracking.slots_so_far(runs)
    counts, values, aux, tracked = jax.tree.map(lambda one: history.read(one, progress.generation), slots)
    best, mean, scalars = jnp.split(values, [task.objectives, 2 * task.objectives], axis=1)
    shown = {"best": task.shown(best), "mean": task.shown(mean)}
    readings = map(history.History.name_for, sorted(progress.monitor.readings))
    shown |= zip(["violation", *readings], scalars.T, strict=True)
    if task.stochastic and not task.has_front:
        shown |= {"best": shown["mean"], "running_mean": shown["best"]}
    aux_means = task.extras.assemble(aux)["aux"] if task.extras else None
    return history.History(counts, shown | tracked, history.length(progress.generation), aux_means)
