"""The compiled loop, for one run or for a block of runs in lockstep.

In a block, `algorithm` and `seed_words` have a leading axis of runs.
"""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from evojax_es.algorithms.growing.ladder import Ladder
from evojax_es.algorithms.polish import Polish
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Population, Score, where
from evojax_es.core.layout import Variables
from evojax_es.core.problem import TracedObjective
from evojax_es.running import devices, engine
from evojax_es.running.block import each_run, with_room
from evojax_es.running.budget import ENDLESS
from evojax_es.running.engine import Job, Progress, Runs
from evojax_es.running.result import Result
from evojax_es_kernels.platform import compiled

GENERATIONS_UNCHECKED = 8


def to_the_end(algorithm: Algorithm, job: Job, objective: TracedObjective, seed_words: Any) -> Result:
    """A whole run with no return to the host, for use under `jit` and `vmap`."""
    searcher = algorithm.searcher
    runs = start(searcher, job, objective, seed_words)
    for stage in engine.stages(searcher):
        runs = advance(searcher, job, objective, with_room(searcher, job, runs, stage.stop), None, stage)
    return finish(algorithm, job, objective, seed_words, runs)


def _score(job: Job, objective: TracedObjective, variables: Variables, key: Array | None) -> Score:
    def score(common: Any, variables: Variables) -> Score:
        task, objective, key = common
        return task.score(objective(task.layout.decode(variables), key), len(variables))

    if job.mesh is None or len(variables) == 1:
        return score((job.task, objective, key), variables)
    return devices.spread(job.mesh, score, (job.task, objective, key), variables, len(variables))


@compiled()
def start(algorithm: Algorithm, job: Job, objective: TracedObjective, seed_words: Array) -> Runs:
    """Draw and evaluate the initial populations."""

    def one(algorithm: Algorithm, seed_words: Array) -> Runs:
        words, variables = engine.draw_initial(algorithm, job, seed_words)
        score = _score(job, objective, variables, engine.noise_key(job.task, words))
        return engine.begin(algorithm, job, words, Population(variables, score))

    if seed_words.ndim > 1 and job.on_cpu and algorithm.in_turn:
        return lax.map(lambda run: one(*run), (algorithm, seed_words))
    return each_run(one, seed_words.ndim > 1)(algorithm, seed_words)


@compiled("stage")
def advance(algorithm: Algorithm, job: Job, objective: TracedObjective, runs: Runs, steps: Any, stage: range) -> Runs:
    """Up to `steps` more generations, or all that are left in this stage. The lowest level that is due goes first."""
    batched = runs[0].status.ndim > 0
    if batched and job.on_cpu and algorithm.in_turn:
        return lax.map(lambda one: advance(one[0], job, objective, one[1], steps, stage), (algorithm, runs))

    def is_due(levels: range, carry: tuple[Runs, Array]) -> Array:
        (progress, _), done = carry
        level = engine.due(progress).min()
        return (levels.start <= level) & (level < levels.stop) & (True if steps is None else done < steps)

    def generation(level: int, carry: tuple[Runs, Array]) -> tuple[Runs, Array]:
        runs, done = carry
        # Runs of fixed shapes keep to one generation, and so write to one slot of their logs. Any behind catch up.
        in_step = batched and not isinstance(algorithm, Ladder)
        earliest = jnp.min(jnp.where(engine.due(runs[0]) == level, runs[0].generation, ENDLESS - 1))

        def step(algorithm: Algorithm, runs: Runs) -> Runs:
            (progress, log), rung = runs, engine.at(algorithm, level)
            variables, asked = engine.ask(rung, job, progress)
            score = _score(job, objective, variables, engine.noise_key(job.task, asked.key))
            new = engine.tell(rung, job, progress, asked, score)
            number = engine.next_generation(earliest) if in_step else new.generation
            if not batched and job.on_cpu:
                return new, log.write(new, number)
            made = (engine.due(progress) == level) & (progress.generation == earliest if in_step else True)
            return where(made, new, progress), log.write(new, number, made)

        return each_run(step, batched)(algorithm, runs), jnp.minimum(done, ENDLESS - 1) + 1

    def generations(level: int, carry: tuple[Runs, Array]) -> tuple[Runs, Array]:
        if job.on_cpu:
            return generation(level, carry)
        # An accelerator waits for the host at each test of an open loop. Runs that end meanwhile stand still.
        return lax.fori_loop(0, GENERATIONS_UNCHECKED, lambda _, carry: generation(level, carry), carry)

    def each_level(carry: tuple[Runs, Array]) -> tuple[Runs, Array]:
        for level in stage:
            carry = lax.while_loop(partial(is_due, range(level, level + 1)), partial(generations, level), carry)
        return carry

    carry = runs, jnp.int32(0)
    return (each_level(carry) if len(stage) == 1 else lax.while_loop(partial(is_due, stage), each_level, carry))[0]


@compiled()
def finish(algorithm: Algorithm, job: Job, objective: TracedObjective, seed_words: Array, runs: Runs) -> Result:
    """The last evaluations, if any, and the result."""

    def one(algorithm: Algorithm, seed_words: Array, runs: Runs) -> Result:
        progress, log = runs
        if isinstance(algorithm, Polish):
            progress, log = engine.polish(algorithm, job, progress, log, partial(_score, job, objective))

        def evaluate_again(repeat: Array, progress: Progress) -> Progress:
            key = engine.noise_key(job.task, progress.state.key, repeat + 1)
            return engine.average_in(progress, _score(job, objective, engine.answer_rows(job, progress), key), repeat)

        if job.task.stochastic:
            progress = lax.fori_loop(jnp.int32(0), job.limits.repeats, evaluate_again, progress)
        return engine.conclude(algorithm, job, seed_words, progress, log)

    return each_run(one, seed_words.ndim > 1)(algorithm, seed_words, runs)
