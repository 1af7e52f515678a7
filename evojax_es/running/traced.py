"""A whole run with no return to the host, for use under `jit`, `vmap` and `grad`."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import where
from evojax_es.core.fields import is_traced
from evojax_es.evaluation.compiled import Evaluator
from evojax_es.evaluation.derivatives import with_derivative_of
from evojax_es.evaluation.tracing import Traced
from evojax_es.loop import generation, lockstep, tracking
from evojax_es.loop.budget import ENDLESS, Budget
from evojax_es.loop.evaluators import Evaluators
from evojax_es.loop.job import Job, Runs
from evojax_es.loop.result import Result
from evojax_es.running.setup import Setup
from evojax_es_kernels.platform import compiled


class Parts(NamedTuple):
    """All that a run reads: the user's functions are traced for each of its programs."""

    algorithm: Algorithm
    job: Job
    seed_words: Any
    first: Evaluator
    stages: list[tuple[Evaluator, Traced | None]]  # each with its tracker
    closing: Evaluator | None
    answer: Evaluator | None


def to_the_end(setup: Setup, algorithm: Algorithm, seed_words: Any) -> Result:
    """Every stage is compiled, since it is not known which the run will reach."""
    algorithm = jax.tree.map(lambda leaf: leaf if is_traced(leaf) else np.asarray(leaf), algorithm)
    parts = _parts(setup, algorithm, seed_words)
    budget, repeats = setup.budget, int(parts.job.limits.repeats)

    def differentiable(parts: Parts) -> Result:
        return _counted(parts, _fixed_generations(parts.algorithm, budget), repeats)

    with setup.context():
        return with_derivative_of(differentiable, _open_ended, parts)


def _parts(setup: Setup, algorithm: Algorithm, seed_words: Any) -> Parts:
    job = setup.job(algorithm)
    evaluators = Evaluators(setup.traced, algorithm, job.task, setup.most_at_once)

    def shapes(stage: range) -> Runs:
        return jax.eval_shape(partial(lockstep.blank, phases=stage.stop), algorithm, job, seed_words)

    stages = [
        (evaluators.for_stage(stage), setup.tracker_for(job, shapes(stage)) if setup.track else None)
        for stage in algorithm.stages
    ]
    closing = evaluators.for_closing() if algorithm.closing_phases else None
    answer = evaluators.for_answer(job, shapes(algorithm.stages[0])) if job.task.stochastic else None
    return Parts(algorithm, job, seed_words, evaluators.for_rows(setup.first_rows(algorithm)), stages, closing, answer)


def _open_ended(parts: Parts) -> Result:
    algorithm, job, seed_words, first, stages, closing, answer = parts
    runs = lockstep.start(algorithm, job, first, seed_words)
    for stage, (evaluator, tracker) in zip(algorithm.stages, stages, strict=True):
        runs = lockstep.with_room(algorithm, job, runs, stage.stop)
        if tracker:
            runs = tracking.with_slots(tracker.program.outputs, runs)
        runs = lockstep.advance(algorithm, job, evaluator, tracker, runs, None, stage)
    if closing:
        runs = lockstep.close(algorithm, job, closing, tracker, runs)
    return lockstep.finish(algorithm, job, answer, seed_words, runs)


def _fixed_generations(algorithm: Algorithm, budget: Budget) -> int:
    if algorithm.has_phases or not algorithm.is_differentiable:
        raise ValueError(
            f"a derivative through run needs an algorithm of fixed shapes and steps, which {type(algorithm).__name__} "
            f"is not: name one, such as {type(algorithm.innermost).__name__}(), or pass the run's inputs through "
            "jax.lax.stop_gradient"
        )
    others = [name for name, value in vars(budget).items() if value is not None and name != "generations"]
    if others or budget.generations is None:
        raise ValueError(
            f"a derivative through run needs a fixed number of generations: give generations= and no "
            f"{' or '.join(others) or 'other stopping rule'}, or pass the run's inputs through jax.lax.stop_gradient"
        )
    return budget.generations


@compiled("generations", "repeats")
def _counted(parts: Parts, generations: int, repeats: int) -> Result:
    """The same run in loops of known length, since reverse mode cannot go back through an open one."""
    algorithm, job, seed_words, first, [(evaluator, tracker)], _, answer = parts

    def tracked(runs: Runs) -> Runs:
        return tracking.track(tracker, job, runs) if tracker else runs

    def step(runs: Runs, _: None) -> tuple[Runs, None]:
        following = generation.generation(algorithm, job, evaluator, runs.progress)
        # An algorithm may run out of candidates early. Not a cond: under vmap, JAX cannot reverse that here.
        progress = where(runs.progress.due < ENDLESS, following, runs.progress)
        return tracked(Runs(progress, runs.log.write(progress, progress.generation))), None

    runs = lockstep.start(algorithm, job, first, seed_words)
    runs = tracked(tracking.with_slots(tracker.program.outputs if tracker else (), runs))
    # Each generation is computed again on the way back, so that the objective's inner values are not all kept.
    runs, _ = lax.scan(jax.checkpoint(step, prevent_cse=False), runs, length=generations)
    if answer:
        again = partial(lockstep.evaluate_again, job, answer)
        runs, _ = lax.scan(lambda runs, repeat: (again(repeat, runs), None), runs, jnp.arange(repeats, dtype=jnp.int32))
    return lockstep.finish(algorithm, job, None, seed_words, runs)
