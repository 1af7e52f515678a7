"""A block: runs that share one program and go together. A subclass says how they are evaluated and advanced."""

import threading
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from evojax_es.core.algorithm import Algorithm
from evojax_es.core.arrays import map_arrays, on_host
from evojax_es.core.comparison import Evaluation
from evojax_es.core.extras import Extras
from evojax_es.evaluation.compiled import Request
from evojax_es.evaluation.tracing import Traced
from evojax_es.loop import lockstep, tracking
from evojax_es.loop.budget import ENDLESS
from evojax_es.loop.evaluators import Evaluators
from evojax_es.loop.job import Job, Runs
from evojax_es.loop.record import Record
from evojax_es.loop.result import Result
from evojax_es.loop.status import Status
from evojax_es.running import hosts
from evojax_es.running.programs import Programs, has_room, programs_for, signature
from evojax_es.running.setup import Setup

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
        self.rows = np.arange(padded) % len(places) if padded > 1 else 0
        self.seed_words = seeds[places[self.rows, 1]]
        used, which = np.unique(places[:, 0], return_inverse=True)
        self.algorithm = jax.tree.map(
            lambda *leaves: np.array(leaves)[which[self.rows]], *(algorithms[i] for i in used)
        )
        self.runs: Runs | None = None
        self.result: Result | None = None
        self.seconds_spent = 0.0
        self.sharers = 1  # the blocks that use the device's memory at one time
        self.ownership: Any = None  # of the checkpoint, which is told of what a host objective evaluates
        self.is_halted = False  # by the callback
        self.tracker: Traced | None = None
        self.own_data: dict[int, Any] | None = None  # each run's, if they are on several problems

    @cached_property
    def evaluators(self) -> Evaluators:
        """Of a JAX objective."""
        chunk = max(1, self.setup.most_at_once // self.padded)
        return Evaluators(self.setup.traced, self.algorithm, self.job.task, chunk, self.own_data)

    def evaluate(self, request: Request) -> Evaluation:
        """Each run's values, between two programs."""
        raise NotImplementedError

    def advance(self, runs: Runs, seconds: float, until: int) -> tuple[Runs, float]:
        """The runs a little further, for about so many seconds and up to this generation, and the time spent."""
        raise NotImplementedError

    @cached_property
    def programs(self) -> Programs:
        """Shared with every block that compiles to the same."""
        shared = signature((self.algorithm, self.job, self.seed_words, self.setup.objective))
        return programs_for(self.algorithm.batch_size, self.setup.bits, self.setup.placement(), shared)

    def call(self, function: Any, *arguments: Any) -> Any:
        """Run a program that takes none of the user's functions."""
        with self.setup.context():
            return self.programs.of(function).call(*arguments)

    def expect(self, extras: Extras | None) -> None:
        """Make room for a host objective's extras, whose form was not known when the job was made."""
        self.job = self.setup.with_earlier(self.algorithm, self.job.replace(task=self.job.task.replace(extras=extras)))

    def take_up(self, record: Record | None, generations: int) -> None:
        """Go on with a stored record, of which so many generations are whole."""

    def prepare(self) -> None:
        """Have its first programs compiled while other blocks run, where that can be done."""

    def start(self) -> Runs:
        """The runs with their first candidates evaluated."""
        words, request = self.call(lockstep.first_request, self.algorithm, self.job, self.seed_words)
        values = self.evaluate(request)
        return self.call(lockstep.begin, self.algorithm, self.job, words, request, values)

    def enter(self, runs: Runs, phases: int) -> Runs:
        """The runs with room for so many phases, and for what is tracked."""
        if self.algorithm.room(runs.progress.search) < phases:
            runs = self.call(lockstep.with_room, self.algorithm, self.job, runs, phases)
        if self.setup.track is None:
            return runs
        self.tracker = self.setup.tracker_for(self.job, runs)
        with self.setup.context():
            return tracking.with_slots(self.tracker.program.outputs, runs)

    def blank(self, phases: int, tracked: Iterable[str]) -> Runs:
        """The shapes of its runs, with room for so many phases and these tracked names."""

        def blank(algorithm: Algorithm, job: Job, seed_words: Any) -> Runs:
            return tracking.with_slots(list(tracked), lockstep.blank(algorithm, job, seed_words, phases))

        with self.setup.context():
            return jax.eval_shape(blank, self.algorithm, self.job, self.seed_words)

    def tracked(self, runs: Runs) -> Runs:
        """The runs with their latest generation tracked, since it will be shown."""
        runs = self.enter(runs, 1)
        with self.setup.context():
            return self.programs.of(lockstep.track, self.tracker).call(self.tracker, self.job, runs)

    def finish(self, runs: Runs) -> Result:
        """The result, after any last evaluations."""
        for repeat in np.arange(self.job.limits.repeats, dtype=np.int32):
            values = self.evaluate(self.call(lockstep.answer_request, self.job, runs, repeat))
            runs = self.call(lockstep.average_in, self.job, runs, repeat, values)
        return self.conclude(runs)

    def conclude(self, runs: Runs) -> Result:
        """The result as it stands."""
        return self.call(lockstep.finish, self.algorithm, self.job, None, self.seed_words, runs)

    def work(self, seconds: float, until: int, stop: threading.Event, tick: Callable[[], None]) -> None:
        """Go on to the end, to this generation, or until `stop` is set. `tick` is called a few times a second."""
        try:
            runs = self.runs = self.runs or self.start()
            while (is_left := self.seconds_spent < seconds and not self.is_halted) and due(runs, until) < ENDLESS:
                if stop.is_set():
                    return
                runs, spent = self.advance(runs, seconds - self.seconds_spent, until)
                self.runs, self.seconds_spent = runs, self.seconds_spent + spent
                tick()
            if self.setup.track:
                runs = self.runs = self.tracked(runs)
            if not is_left or due(runs, ENDLESS) == ENDLESS:
                self.result = self._handed_out(self.finish(self._halted(runs) if self.is_halted else runs))
        finally:
            # A block that waits for a callback's next round would have to compile again.
            if self.result or not has_room():
                self.let_go_of_programs()

    def let_go_of_programs(self) -> None:
        """Or a sweep would hold all of them to its end."""
        vars(self).pop("programs", None)

    def generations(self, of_the_running: bool = False) -> np.ndarray:
        """How many its runs have made, or if any have not stopped, only those."""
        if self.result or self.runs is None:
            return np.atleast_1d(self.result.generations if self.result else 0)
        made, is_running = np.atleast_1d(self.runs.progress.generation), np.atleast_1d(self.runs.progress.due) < ENDLESS
        return made[is_running] if of_the_running and is_running.any() else made

    def _halted(self, runs: Runs) -> Runs:
        status = _replaced(runs.progress.status, runs, Status.CALLBACK)
        return runs._replace(progress=runs.progress.replace(status=status))

    def _handed_out(self, result: Result) -> Result:
        """Outside of the run's precision, JAX would round its own arrays."""
        result = hosts.fetched(result) if self.job.spreads else result
        return jax.device_get(result) if self.setup.returns_numpy else result

    def leave_the_device(self, keep_runs: bool) -> None:
        """Once it has ended, so that a sweep's blocks do not pile up there."""
        self.result, self.runs = jax.device_get((self.result, self.runs if keep_runs else None))

    def so_far(self, runs: Any, unfinished: Status = Status.INTERRUPTED) -> Result:
        """The result of runs that may not have ended. Those that have not get this status."""
        result = self._handed_out(self.conclude(runs))
        return result.replace(status_code=_replaced(result.status_code, runs, unfinished))

    def latest(self, unfinished: Status) -> Result:
        """The result, or what has been found so far."""
        return self.result or self.so_far(self.runs, unfinished)

    def outcome(self, unfinished: Status) -> Outcome:
        """`latest`, on the host."""
        return Outcome(self.places, self.unpadded(self.latest(unfinished)))

    def unpadded(self, tree: Any) -> Any:
        """NumPy arrays with a row for each of its runs."""
        return map_arrays(lambda array: on_host(array)[slice(len(self.places)) if self.padded > 1 else None], tree)


def due(runs: Runs, until: int) -> int:
    """The lowest phase that a run short of this generation is due in, or `ENDLESS` if none is."""
    phases = np.asarray(runs.progress.due)
    return int(
        (phases if until == ENDLESS else np.where(np.asarray(runs.progress.generation) < until, phases, ENDLESS)).min()
    )


def _replaced(status: Any, runs: Runs, for_the_running: Status) -> np.ndarray:
    return np.where(np.asarray(runs.progress.status) == Status.RUNNING, np.int32(for_the_running), np.asarray(status))
