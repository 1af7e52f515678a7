"""The loop for a host objective: the search on the CPU, and the objective outside of that context."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.comparison import Evaluation, Population, Score
from evojax_es.core.layout import Layout, Variables
from evojax_es.core.state import ASKED
from evojax_es.core.task import Task
from evojax_es.core.values import as_evaluation
from evojax_es.running import engine
from evojax_es.running.block import SECONDS_BETWEEN_RETURNS, Block, with_room
from evojax_es.running.engine import Runs
from evojax_es.running.result import Result
from evojax_es_kernels.packing import Packed, pack, unpack
from evojax_es_kernels.platform import compiled, in_one_piece


class Waiting(NamedTuple):
    """A run whose next generation is asked, and waits for its values."""

    arrays: list[Any]
    noise_key: Array | None
    signals: Array  # the level that is due, and then which rows are live: one array to fetch
    rest: Packed  # the run, and what the asking changed in its state


def _ask_next(fixed: Packed, runs: Runs) -> Waiting:
    algorithm, job = unpack(fixed)
    variables, state = engine.ask(algorithm, job, runs[0])
    signals = jnp.append(engine.due(runs[0]), state.live.astype(jnp.int32))
    noise_key = engine.noise_key(job.task, state.key)
    return Waiting(job.task.layout.decode(variables), noise_key, signals, pack((runs, state.part(ASKED))))


def _tell_and_ask(fixed: Packed, rest: Packed, values: Evaluation) -> Waiting:
    """One program for both, since a call costs more than a small generation."""
    (algorithm, job), ((progress, log), asked) = unpack(fixed), unpack(rest)
    score = job.task.score(values, algorithm.batch_size)
    progress = engine.tell(algorithm, job, progress, progress.state_in(job).replace(**asked), score)
    return _ask_next(fixed, (progress, log.write(progress, progress.generation)))


_draw_initial = compiled()(engine.draw_initial)
_begin = compiled()(engine.begin)
_ask = compiled()(_ask_next)
_tell = compiled()(in_one_piece(_tell_and_ask))
_answer_rows = compiled()(engine.answer_rows)
_average_in = compiled()(engine.average_in)
_noise_key = compiled()(engine.noise_key)
_decode = compiled()(Layout.decode)
_score = compiled("rows")(Task.score)


class HostBlock(Block):
    """One run, whose result holds NumPy arrays."""

    _level = -1  # of the generation that waits
    _fixed: Packed  # that level's algorithm, and the job
    _waiting: Waiting

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self.setup.context():
            return function(*arguments)

    def _evaluate(self, arrays: list[Any], live: np.ndarray, key: Array | None) -> Evaluation:
        task = self.job.task
        if not live.any():
            return as_evaluation(np.full((len(live), task.objectives), math.nan))
        rows = slice(None) if (all_live := live.all()) else live
        columns = [None if array is None else np.asarray(array)[rows] for array in arrays]
        values = self.setup.problem.evaluate_on_host(task.layout, columns, key, self.setup.executor)
        if self.probes:
            self.probes.observe(columns, key, values)
        # Rows that are not live borrow a neighbour's values, which are ignored.
        return values if all_live else jax.tree.map(lambda array: array[np.cumsum(live) - 1], values)

    def _score(self, variables: Variables, words: Array, repeat: int = 0) -> Score:
        task, rows = self.job.task, len(variables)
        key = self._call(_noise_key, task, words, repeat) if task.stochastic else None
        values = self._evaluate(self._call(_decode, task.layout, variables), np.ones(rows, bool), key)
        return self._call(_score, task, values, rows)

    def start(self) -> Runs:
        words, variables = self._call(_draw_initial, self.algorithm, self.job, self.seed_words)
        before = time.perf_counter()
        population = Population(variables, self._score(variables, words))
        self.seconds_spent = time.perf_counter() - before
        return self._call(_begin, self.algorithm, self.job, words, population)

    def advance(self, runs: Runs, seconds: float) -> tuple[Runs, float]:
        if (level := int(engine.due(runs[0], np))) != self._level:
            with self.setup.context():
                self._fixed = pack((engine.at(self.algorithm, level), self.job))
                self._waiting = _ask(self._fixed, with_room(self.algorithm, self.job, runs, level + 1))
            self._level = level
        before = time.perf_counter()
        try:
            while (signals := np.asarray(self._waiting.signals))[0] == level:
                values = self._evaluate(self._waiting.arrays, signals[1:] > 0, self._waiting.noise_key)
                self._waiting = self._call(_tell, self._fixed, self._waiting.rest, values)
                if time.perf_counter() - before >= min(seconds, SECONDS_BETWEEN_RETURNS):
                    break
        finally:
            # Also if the objective raises, so that the generations made so far are kept.
            spent = time.perf_counter() - before
            self.runs = runs = self._call(unpack, self._waiting.rest)[0]
        return runs, spent

    def finish(self, runs: Runs) -> Result:
        progress, log = runs
        for repeat in range(self.job.limits.repeats):
            again = self._score(self._call(_answer_rows, self.job, progress), progress.state.key, repeat + 1)
            progress = self._call(_average_in, progress, again, np.int32(repeat))
        vars(self).pop("_waiting", None)
        return self.conclude((progress, log))
