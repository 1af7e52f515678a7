"""The compiled loop, for one run or for a block of runs in lockstep.

In a block, `algorithm` and `seed_words` have a leading axis of runs.
"""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.algorithms.polish import Polish
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Population, Score, where
from evojax_es.core.layout import Variables
from evojax_es.core.problem import TracedObjective
from evojax_es.running import engine
from evojax_es.running.budget import ENDLESS
from evojax_es.running.engine import Job, Log, Progress
from evojax_es.running.result import Result
from evojax_es_kernels.platform import compiled, is_tracing, with_current_settings

_SECONDS_BETWEEN_RETURNS = 0.2

_compiled_stages: set[tuple[int, range]] = set()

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
    whole, algorithm = algorithm, algorithm.searcher
    shared = algorithm, job, objective
    if is_tracing():
        runs = _start(*shared, seed_words)
        for stage in engine.stages(algorithm):
            runs = _advance(*shared, _with_room(algorithm, job, runs, stage), None, stage)
        return _finish(whole, job, objective, seed_words, runs)

    clock = _Clock(whole, shared, seed_words, seconds)
    runs = _start(*shared, seed_words)
    for stage in engine.stages(algorithm):
        steps = 1
        while engine.due(runs[0], np).min() < stage.stop and clock.left > 0 and not (cancelled and cancelled.is_set()):
            with clock.paused():
                runs = _with_room(algorithm, job, runs, stage)
                clock.compile(runs, stage)
            before = time.perf_counter()
            runs = _advance(*shared, runs, np.int32(steps), stage)
            runs[0].status.block_until_ready()
            pace = steps / max(time.perf_counter() - before, 1e-6)
            steps = max(1, min(int(pace * min(_SECONDS_BETWEEN_RETURNS, clock.left)), ENDLESS))
    return _finish(whole, job, objective, seed_words, runs)


class _Clock:
    """The time that a block has left, which stands still while its programs compile."""

    def __init__(
        self, whole: Algorithm, shared: tuple[Algorithm, Job, TracedObjective], seed_words: Any, seconds: float
    ) -> None:
        self._shared = shared
        leaves, structure = jax.tree.flatten((shared, seed_words))
        self._signature = hash((structure, *map(np.shape, leaves), jax.config.jax_enable_x64))
        if (self._signature, first := engine.stages(shared[0])[0]) not in _compiled_stages:
            # Fill JAX's cache with the three programs, each compiling while the next is traced.
            with ThreadPoolExecutor(2) as pool:
                pool.submit(with_current_settings(_start.outermost().lower(*shared, seed_words).compile))
                runs = _start.outermost().eval_shape(*shared, seed_words)
                pool.submit(
                    with_current_settings(_advance.outermost().lower(*shared, runs, np.int32(1), first).compile)
                )
                if len(engine.stages(shared[0])) == 1:
                    _finish.outermost().lower(whole, *shared[1:], seed_words, runs).compile()
            _compiled_stages.add((self._signature, first))
        self._deadline = time.perf_counter() + seconds

    @property
    def left(self) -> float:
        return self._deadline - time.perf_counter()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        left = self.left
        yield
        self._deadline = time.perf_counter() + left

    def compile(self, runs: Runs, stage: range) -> None:
        """Have this stage's program ready."""
        if (self._signature, stage) not in _compiled_stages:
            _advance.outermost().lower(*self._shared, runs, np.int32(1), stage).compile()
            _compiled_stages.add((self._signature, stage))


def _with_room(algorithm: Any, job: Job, runs: Runs, stage: range) -> Runs:
    return runs if engine.has_room(runs[0], stage.stop) else (_widen(algorithm, job, runs[0], stage.stop), runs[1])


@compiled("levels")
def _widen(algorithm: Any, job: Job, progress: Progress, levels: int) -> Progress:
    return _each(lambda a, p: engine.widen(a, job, p, levels), progress.status.ndim > 0)(algorithm, progress)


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


@compiled("stage")
def _advance(algorithm: Algorithm, job: Job, objective: TracedObjective, runs: Runs, steps: Any, stage: range) -> Runs:
    """Up to `steps` more generations, or all that are left in this stage. The lowest level that is due goes first."""
    batched = runs[0].status.ndim > 0
    if batched and job.in_turn:
        return lax.map(lambda one: _advance(one[0], job, objective, one[1], steps, stage), (algorithm, runs))

    def is_due(levels: range, carry: tuple[Runs, Array]) -> Array:
        (progress, _), done = carry
        level = engine.due(progress).min()
        return (levels.start <= level) & (level < levels.stop) & (True if steps is None else done < steps)

    def generation(level: int, carry: tuple[Runs, Array]) -> tuple[Runs, Array]:
        runs, done = carry
        # Runs of fixed shapes are all at one generation, so they write to one slot of their logs.
        common = None if algorithm.grows else engine.next_generation(first + jnp.minimum(done, ENDLESS - 1 - first))

        def step(algorithm: Algorithm, runs: Runs) -> Runs:
            (progress, log), rung = runs, engine.at(algorithm, level)
            variables, asked = engine.ask(rung, job, progress)
            score = _score(job, objective, variables, engine.noise_key(job.task, asked.key))
            new = engine.tell(rung, job, progress, asked, score)
            number = new.generation if common is None else common
            if not batched:
                return new, log.write(new, number)
            made = engine.due(progress) == level
            return where(made, new, progress), log.write(new, number, made)

        return _each(step, batched)(algorithm, runs), jnp.minimum(done, ENDLESS - 1) + 1

    def each_level(carry: tuple[Runs, Array]) -> tuple[Runs, Array]:
        for level in stage:
            carry = lax.while_loop(partial(is_due, range(level, level + 1)), partial(generation, level), carry)
        return carry

    first, carry = runs[0].generation.max(), (runs, jnp.int32(0))
    return (each_level(carry) if len(stage) == 1 else lax.while_loop(partial(is_due, stage), each_level, carry))[0]


@compiled()
def _finish(algorithm: Algorithm, job: Job, objective: TracedObjective, seed_words: Array, runs: Runs) -> Result:
    def finish(algorithm: Algorithm, seed_words: Array, runs: Runs) -> Result:
        progress, log = runs
        if isinstance(algorithm, Polish):
            progress, log = engine.polish(algorithm, job, progress, log, partial(_score, job, objective))

        def evaluate_again(repeat: Array, progress: Progress) -> Progress:
            key = engine.noise_key(job.task, progress.state.key, repeat + 1)
            return engine.average_in(progress, _score(job, objective, engine.answer_rows(job, progress), key), repeat)

        if job.task.stochastic:
            progress = lax.fori_loop(jnp.int32(0), job.limits.repeats, evaluate_again, progress)
        return engine.conclude(algorithm, job, seed_words, progress, log)

    return _each(finish, seed_words.ndim > 1)(algorithm, seed_words, runs)
