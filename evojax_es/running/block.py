"""A block: runs that share one program and go together. A subclass says how they start, advance and finish."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from evojax_es.core import wide
from evojax_es.core.algorithm import Algorithm
from evojax_es.running import engine
from evojax_es.running.budget import ENDLESS
from evojax_es.running.engine import Job, Runs
from evojax_es.running.preparation import Setup
from evojax_es.running.result import Result, map_arrays, on_host
from evojax_es.running.status import Status
from evojax_es.running.storage import templates
from evojax_es.running.storage.probes import Probes
from evojax_es_kernels.platform import compiled

SECONDS_BETWEEN_RETURNS = 0.2


class Outcome(NamedTuple):
    """A block's results, as NumPy arrays with a leading axis of runs."""

    places: np.ndarray  # each run's configuration and seed
    results: Result


class Block:
    """Its program takes `padded` runs, the last ones repeating the first. A program for one has no axis of runs."""

    def __init__(
        self, setup: Setup, job: Job, algorithms: list[Algorithm], seeds: np.ndarray, places: np.ndarray, padded: int
    ) -> None:
        self.setup, self.job, self.places, self.padded = setup, job, places, padded
        self._rows = np.arange(padded) % len(places) if padded > 1 else 0
        self.seed_words = seeds[places[self._rows, 1]]
        used, which = np.unique(places[:, 0], return_inverse=True)
        self.algorithm = jax.tree.map(
            lambda *leaves: np.array(leaves)[which[self._rows]], *(algorithms[i] for i in used)
        )
        self.runs: Runs | None = None
        self.result: Result | None = None
        self.seconds_spent = 0.0
        self.sharers = 1  # the blocks that use the device's memory at one time
        self.probes: Probes | None = None  # told of what a host objective evaluates

    def start(self) -> Runs:
        """The runs with their initial populations evaluated."""
        raise NotImplementedError

    def advance(self, runs: Runs, seconds: float) -> tuple[Runs, float]:
        """The runs a little further, within about so many seconds, and the time that counts."""
        raise NotImplementedError

    def finish(self, runs: Runs) -> Result:
        """The result, after any last evaluations."""
        raise NotImplementedError

    def work(self, seconds: float, stop: threading.Event, tick: Callable[[], None]) -> None:
        """Go on to the end, or until `stop` is set. `tick` is called a few times a second."""
        if self.runs is None:
            self.runs = self.start()
        while engine.due(self.runs[0], np).min() < ENDLESS and self.seconds_spent < seconds:
            if stop.is_set():
                return
            self.runs, spent = self.advance(self.runs, seconds - self.seconds_spent)
            self.seconds_spent += spent
            tick()
        self.result = self._handed_out(self.finish(self.runs))

    def _handed_out(self, result: Result) -> Result:
        """Outside of the run's precision, JAX would round its own arrays."""
        return jax.device_get(result) if self.setup.returns_numpy else result

    def leave_the_device(self, keep_runs: bool) -> None:
        """Once it has ended, so that a sweep's blocks do not pile up there."""
        self.result, self.runs = jax.device_get((self.result, self.runs if keep_runs else None))

    def outcome(self) -> Outcome:
        """The results, or of runs that have not ended, what they have found so far."""
        return Outcome(self.places, self._unpadded(self.result or self.so_far(self.runs)))

    def conclude(self, runs: Runs) -> Result:
        """The result as it stands, with no further evaluation."""
        with self.setup.context():
            return _conclude(self.algorithm, self.job, self.seed_words, runs)

    def so_far(self, runs: Any) -> Result:
        """`conclude`, for runs that may not have ended."""
        result = self._handed_out(self.conclude(runs))
        is_running = np.asarray(runs[0].status) == Status.RUNNING
        return result.replace(status_code=np.where(is_running, np.int32(Status.INTERRUPTED), result.status_code))

    def _unpadded(self, tree: Any) -> Any:
        return map_arrays(lambda array: on_host(array)[slice(len(self.places)) if self.padded > 1 else None], tree)

    def record(self) -> dict[str, Any]:
        """All that `restore` needs, as plain data."""
        # In this order: another thread may be at work, and it sets the result last.
        result, runs = self.result, self.runs
        assert runs is not None
        progress, log = runs
        # The result has the algorithm's own state, which is most of it.
        books = progress.replace(state=progress.state.replace(search=None)), log
        resume = {"books": self._unpadded(books), "levels": engine.levels(progress), "padded": self.padded}
        resume |= {"seconds": self.seconds_spent, "ended_under": None if result is None else self._budget}
        return {"places": self.places, "result": self._unpadded(result or self.so_far(runs)).plain(), "resume": resume}

    @property
    def _budget(self) -> str:
        return repr(self.setup.budget)

    def restore(self, record: dict[str, Any]) -> None:
        """Take up a stored block, under the present budget."""
        resume = record["resume"]
        with self.setup.context():
            blank = partial(_blank, levels=resume["levels"])
            runs = jax.eval_shape(blank, self.algorithm.searcher, self.job, self.seed_words)
            shapes = jax.eval_shape(_conclude, self.algorithm, self.job, self.seed_words, runs)
        stored = map_arrays(lambda array: array[self._rows, ...], (record["result"], resume["books"]))
        result = Result.from_plain(stored[0], like=shapes)
        books = runs[0].replace(state=runs[0].state.replace(search=None)), runs[1]
        progress, log = templates.fill(books, stored[1])
        progress = progress.replace(state=progress.state.replace(search=result.state.search))
        self.runs, self.seconds_spent = (progress, log), resume["seconds"]
        if resume["ended_under"] == self._budget:
            self.result = result
            return
        for name in ("evaluations", "generations"):
            if (made := np.max(getattr(progress.state, name))) > wide.read(getattr(self.job.limits, name)):
                raise ValueError(f"the checkpoint has made {made:,} {name}, beyond this budget: es.load opens it")
        with self.setup.context():
            self.runs = _reconsider(self.algorithm.searcher, self.job, progress), log


def each_run(function: Callable[..., Any], batched: bool) -> Callable[..., Any]:
    """A function of one run, for a block."""
    return jax.vmap(function) if batched else function


def with_room(algorithm: Any, job: Job, runs: Runs, levels: int) -> Runs:
    """The runs, with room for so many levels."""
    return runs if engine.levels(runs[0]) >= levels else (_widen(algorithm, job, runs[0], levels), runs[1])


@compiled("levels")
def _widen(algorithm: Any, job: Job, progress: engine.Progress, levels: int) -> engine.Progress:
    return each_run(lambda a, p: engine.widen(a, job, p, levels), progress.status.ndim > 0)(algorithm, progress)


@compiled()
def _conclude(algorithm: Algorithm, job: Job, seed_words: Any, runs: Runs) -> Result:
    return each_run(lambda a, s, r: engine.conclude(a, job, s, *r), seed_words.ndim > 1)(algorithm, seed_words, runs)


@compiled()
def _reconsider(algorithm: Algorithm, job: Job, progress: engine.Progress) -> engine.Progress:
    return each_run(lambda a, p: engine.reconsider(a, job, p), progress.status.ndim > 0)(algorithm, progress)


@compiled("levels")
def _blank(algorithm: Algorithm, job: Job, seed_words: Any, levels: int) -> Runs:
    return each_run(lambda a, s: engine.blank(a, job, s, levels), seed_words.ndim > 1)(algorithm, seed_words)
