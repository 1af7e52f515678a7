"""The compiled loop, for one run or for a block of runs in lockstep.

In a block, `algorithm` and `seed_words` have a leading axis of runs.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Population, Score, where
from evojax_es.core.layout import Variables
from evojax_es.core.problem import TracedObjective
from evojax_es.running import engine
from evojax_es.running.budget import ENDLESS
from evojax_es.running.engine import Job, Log, Progress
from evojax_es.running.result import Result
from evojax_es.running.status import Status
from evojax_es_kernels.platform import compiled, is_tracing, with_current_settings

_SECONDS_BETWEEN_RETURNS = 0.2

_signatures_compiled: set[int] = set()

Runs = tuple[Progress, Log]


def run_block(
    algorithm: Algorithm,
    job: Job,
    objective: TracedObjective,
    seed_words: Any,
    seconds: float = math.inf,
    cancelled: threading.Event | None = None,
) -> Result:
    """Run to the end. Outside `jit` the loop returns to the host now and then, for Ctrl-C and the clock."""
    if is_tracing():
        runs = _advance(algorithm, job, objective, _start(algorithm, job, objective, seed_words), None)
        return _finish(algorithm, job, objective, seed_words, runs)
    _compile_side_by_side(algorithm, job, objective, seed_words)
    steps, now = 1, time.perf_counter()
    runs = _start(algorithm, job, objective, seed_words)
    deadline = now + seconds
    while now < deadline and np.any(np.asarray(runs[0].status) == Status.RUNNING):
        if cancelled and cancelled.is_set():
            break
        runs = _advance(algorithm, job, objective, runs, np.int32(steps))
        runs[0].status.block_until_ready()
        before, now = now, time.perf_counter()
        pace = steps / max(now - before, 1e-6)
        steps = max(1, min(int(pace * min(_SECONDS_BETWEEN_RETURNS, deadline - now)), ENDLESS))
    return _finish(algorithm, job, objective, seed_words, runs)


def _compile_side_by_side(algorithm: Algorithm, job: Job, objective: TracedObjective, seed_words: Any) -> None:
    """The first time, fill JAX's cache with the three programs, each compiling while the next is traced."""
    shared = algorithm, job, objective
    leaves, structure = jax.tree.flatten((shared, seed_words))
    signature = hash((structure, *map(np.shape, leaves), jax.config.jax_enable_x64))
    if signature in _signatures_compiled:
        return
    with ThreadPoolExecutor(2) as pool:
        pool.submit(with_current_settings(_start.outermost().lower(*shared, seed_words).compile))
        runs = _start.outermost().eval_shape(*shared, seed_words)
        pool.submit(with_current_settings(_advance.outermost().lower(*shared, runs, np.int32(1)).compile))
        _finish.outermost().lower(*shared, seed_words, runs).compile()
    _signatures_compiled.add(signature)


def _each(function: Callable[..., Any], batched: bool) -> Callable[..., Any]:
    return jax.vmap(function) if batched else function


def _score(job: Job, objective: TracedObjective, variables: Variables, key: Array | None) -> Score:
    return job.task.score(objective(job.task.layout.decode(variables), key), len(variables))


@compiled()
def _start(algorithm: Algorithm, job: Job, objective: TracedObjective, seed_words: Array) -> Runs:
    def start(algorithm: Algorithm, seed_words: Array) -> Runs:
        words, variables = engine.draw_initial(algorithm, job, seed_words)
        score = _score(job, objective, variables, engine.noise_key(job.task, words))
        return engine.begin(algorithm, job, words, Population(variables, score))

    return _each(start, seed_words.ndim > 1)(algorithm, seed_words)


@compiled()
def _advance(algorithm: Algorithm, job: Job, objective: TracedObjective, runs: Runs, steps: Any) -> Runs:
    """Up to `steps` more generations, or all that are left."""
    batched = runs[0].status.ndim > 0

    def unfinished(carry: tuple[Runs, Array, Array]) -> Array:
        (progress, _), _, done = carry
        return progress.running.any() & (True if steps is None else done < steps)

    def generation(carry: tuple[Runs, Array, Array]) -> tuple[Runs, Array, Array]:
        runs, number, done = carry
        # All running runs are at one generation, so they write to one slot of their logs.
        number = engine.next_generation(number)

        def step(algorithm: Algorithm, runs: Runs) -> Runs:
            progress, log = runs
            variables, asked = engine.ask(algorithm, job, progress)
            score = _score(job, objective, variables, engine.noise_key(job.task, asked.key))
            new = engine.tell(algorithm, job, progress, asked, score)
            if not batched:
                return new, log.write(new, number)
            return where(progress.running, new, progress), log.write(new, number, progress.running)

        return _each(step, batched)(algorithm, runs), number, done + 1

    return lax.while_loop(unfinished, generation, (runs, runs[0].generation.max(), jnp.int32(0)))[0]


@compiled()
def _finish(algorithm: Algorithm, job: Job, objective: TracedObjective, seed_words: Array, runs: Runs) -> Result:
    def finish(algorithm: Algorithm, seed_words: Array, runs: Runs) -> Result:
        progress, log = runs

        def evaluate_again(repeat: Array, progress: Progress) -> Progress:
            key = engine.noise_key(job.task, progress.state.key, repeat + 1)
            return engine.average_in(progress, _score(job, objective, engine.answer_rows(job, progress), key), repeat)

        if job.task.stochastic:
            progress = lax.fori_loop(jnp.int32(0), job.limits.repeats, evaluate_again, progress)
        return engine.conclude(algorithm, job, seed_words, progress, log)

    return _each(finish, seed_words.ndim > 1)(algorithm, seed_words, runs)
