"""The loop for a host objective: the search in float64 on the CPU, and the objective outside of that context."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np
from jax import Array

from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Evaluation, Population, Score
from evojax_es.core.layout import Layout, Variables
from evojax_es.core.problem import Problem
from evojax_es.core.state import State
from evojax_es.core.task import Task, as_evaluation
from evojax_es.running import engine
from evojax_es.running.budget import ENDLESS
from evojax_es.running.engine import Job, Log, Progress
from evojax_es.running.result import Result
from evojax_es_kernels.platform import compiled


@contextlib.contextmanager
def precision() -> Iterator[None]:
    """The context of everything but the objective."""
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        yield


def _precise(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
    return precision()(compiled(*static)(function))


def _ask_decoded(algorithm: Algorithm, job: Job, progress: Progress) -> tuple[list[Any], Array, Array | None, State]:
    variables, asked = engine.ask(algorithm, job, progress)
    return job.task.layout.decode(variables), asked.live, engine.noise_key(job.task, asked.key), asked


def _tell_values(
    algorithm: Algorithm, job: Job, progress: Progress, log: Log, asked: State, values: Evaluation
) -> tuple[Progress, Log]:
    progress = engine.tell(algorithm, job, progress, asked, job.task.score(values, algorithm.batch_size))
    return progress, log.write(progress, progress.generation)


_draw_initial = _precise(engine.draw_initial)
_begin = _precise(engine.begin)
_widen = _precise(engine.widen, "levels")
_ask = _precise(_ask_decoded)
_tell = _precise(_tell_values)
_answer_rows = _precise(engine.answer_rows)
_average_in = _precise(engine.average_in)
_conclude = _precise(engine.conclude)
_noise_key = _precise(engine.noise_key)
_decode = _precise(Layout.decode)
_score = _precise(Task.score, "rows")


def run_on_host(
    algorithm: Algorithm, job: Job, problem: Problem, seed_words: Any, seconds: float, executor: Executor | None
) -> Result:
    """Run to the end, and return NumPy arrays."""
    task, repeats = job.task, int(job.limits.repeats)
    rungs = functools.cache(lambda level: engine.at(algorithm, level))
    with precision():
        # Once, and not in each generation.
        algorithm, job = jax.device_put((algorithm, job))

    def evaluate(arrays: list[Any], live: np.ndarray, key: Array | None) -> Evaluation:
        if not live.any():
            return as_evaluation(np.full((len(live), task.objectives), math.nan))
        columns = [None if array is None else np.asarray(array)[live] for array in arrays]
        values = problem.evaluate_on_host(task.layout, columns, key, executor)
        # Rows that are not live borrow a neighbour's values, which are ignored.
        return values if live.all() else jax.tree.map(lambda array: array[np.cumsum(live) - 1], values)

    def score(variables: Variables, words: Array, repeat: int = 0) -> Score:
        key = _noise_key(task, words, repeat) if task.stochastic else None
        values = evaluate(_decode(task.layout, variables), np.ones(len(variables), bool), key)
        return _score(task, values, rows=len(variables))

    deadline = time.perf_counter() + seconds
    words, variables = _draw_initial(algorithm, job, seed_words)
    progress, log = _begin(algorithm, job, words, Population(variables, score(variables, words)))
    while (level := int(engine.due(progress, np))) < ENDLESS and time.perf_counter() < deadline:
        if not engine.has_room(progress, level + 1):
            progress = _widen(algorithm, job, progress, levels=level + 1)
        arrays, live, key, asked = _ask(rungs(level), job, progress)
        progress, log = _tell(rungs(level), job, progress, log, asked, evaluate(arrays, np.asarray(live), key))
    for repeat in range(repeats):
        again = score(_answer_rows(job, progress), progress.state.key, repeat + 1)
        progress = _average_in(progress, again, np.int32(repeat))
    return jax.device_get(_conclude(algorithm, job, seed_words, progress, log))
