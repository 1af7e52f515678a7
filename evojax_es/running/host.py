"""The loop for a host objective: the search in float64 on the CPU, and the objective outside of that context."""

import contextlib
import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from evojax_es.core.algorithm import ASKED, Algorithm
from evojax_es.core.comparison import Evaluation, Population, Score
from evojax_es.core.layout import Layout, Variables
from evojax_es.core.task import Task, as_evaluation
from evojax_es.running import engine
from evojax_es.running.block import Block
from evojax_es.running.engine import Job, Progress, Runs
from evojax_es.running.preparation import precision
from evojax_es.running.result import Result
from evojax_es_kernels.platform import compiled


def _precise(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
    return precision()(compiled(*static)(function))


class Asked(NamedTuple):
    """A generation that waits for its values."""

    arrays: list[Any]
    noise_key: Array | None
    state: dict[str, Any]


def _ask_decoded(algorithm: Algorithm, job: Job, progress: Progress) -> Asked:
    variables, state = engine.ask(algorithm, job, progress)
    return Asked(job.task.layout.decode(variables), engine.noise_key(job.task, state.key), state.part(ASKED))


def _tell_and_ask(algorithm: Algorithm, job: Job, runs: Runs, asked: Any, values: Evaluation) -> tuple[Runs, Asked]:
    """One program for both, since a call costs more than a small generation."""
    (progress, log), score = runs, job.task.score(values, algorithm.batch_size)
    progress = engine.tell(algorithm, job, progress, progress.state_in(job).replace(**asked), score)
    return (progress, log.write(progress, progress.generation)), _ask_decoded(algorithm, job, progress)


_draw_initial = _precise(engine.draw_initial)
_begin = _precise(engine.begin)
_widen = _precise(engine.widen, "levels")
_ask = _precise(_ask_decoded)
_tell = _precise(_tell_and_ask)
_answer_rows = _precise(engine.answer_rows)
_average_in = _precise(engine.average_in)
_conclude = _precise(engine.conclude)
_noise_key = _precise(engine.noise_key)
_decode = _precise(Layout.decode)
_score = _precise(Task.score, "rows")


class HostBlock(Block):
    """One run, whose result holds NumPy arrays."""

    _level = -1  # of the generation that is asked
    _rung: Algorithm
    _asked: Asked

    def context(self) -> contextlib.AbstractContextManager[Any]:
        return precision()

    @functools.cached_property
    def _on_device(self) -> tuple[Algorithm, Job]:
        with precision():
            return jax.device_put((self.algorithm, self.job))

    def _evaluate(self, arrays: list[Any], live: np.ndarray, key: Array | None) -> Evaluation:
        task = self.job.task
        if not live.any():
            return as_evaluation(np.full((len(live), task.objectives), math.nan))
        columns = [None if array is None else np.asarray(array)[live] for array in arrays]
        values = self.setup.problem.evaluate_on_host(task.layout, columns, key, self.setup.executor)
        # Rows that are not live borrow a neighbour's values, which are ignored.
        return values if live.all() else jax.tree.map(lambda array: array[np.cumsum(live) - 1], values)

    def _score(self, variables: Variables, words: Array, repeat: int = 0) -> Score:
        task, rows = self.job.task, len(variables)
        key = _noise_key(task, words, repeat) if task.stochastic else None
        return _score(task, self._evaluate(_decode(task.layout, variables), np.ones(rows, bool), key), rows=rows)

    def start(self) -> Runs:
        words, variables = _draw_initial(*self._on_device, self.seed_words)
        before = time.perf_counter()
        population = Population(variables, self._score(variables, words))
        self.seconds_spent = time.perf_counter() - before
        return _begin(*self._on_device, words, population)

    def advance(self, runs: Runs, seconds: float) -> tuple[Runs, float]:
        (algorithm, job), (progress, log), before = self._on_device, runs, time.perf_counter()
        if (level := int(engine.due(progress, np))) != self._level:
            if level >= engine.levels(progress):
                progress = _widen(algorithm, job, progress, levels=level + 1)
            self._level, self._rung = level, engine.at(algorithm, level)
            self._asked = _ask(self._rung, job, progress)
        arrays, key, state = self._asked
        values = self._evaluate(arrays, np.asarray(state["live"]), key)
        runs, self._asked = _tell(self._rung, job, (progress, log), state, values)
        return runs, time.perf_counter() - before

    def finish(self, runs: Runs) -> Result:
        (algorithm, job), (progress, log) = self._on_device, runs
        for repeat in range(self.job.limits.repeats):
            again = self._score(_answer_rows(job, progress), progress.state.key, repeat + 1)
            progress = _average_in(progress, again, np.int32(repeat))
        vars(self).pop("_asked", None)
        return jax.device_get(_conclude(algorithm, job, self.seed_words, progress, log))

    def so_far(self, runs: Any) -> Result:
        return jax.device_get(super().so_far(runs))
