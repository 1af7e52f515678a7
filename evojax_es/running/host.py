"""The loop for a host objective: the search on the CPU, and the objective outside of its precision and its programs."""

import math
import time
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.core import step
from evojax_es.core.arrays import by_path
from evojax_es.core.comparison import Evaluation
from evojax_es.core.extras import Extras
from evojax_es.core.layout import Layout
from evojax_es.evaluation.compiled import Request
from evojax_es.loop import generation, tracking
from evojax_es.loop.job import Runs
from evojax_es.loop.result import Result
from evojax_es.running.block import SECONDS_BETWEEN_RETURNS, Block, due
from evojax_es.running.programs import Program
from evojax_es.storage import templates
from evojax_es_kernels.packing import Packed, pack, unpack
from evojax_es_kernels.platform import compiled, in_one_piece


class Inputs(NamedTuple):
    """A request, as the objective takes it."""

    arrays: list[Any]
    words: Array | None  # of the key
    carry: Any


class Waiting(NamedTuple):
    """A run whose next generation is asked, and waits for its values."""

    inputs: Inputs
    signals: Array  # the phase that is due, the generation, and then which rows are live: one array to fetch
    rest: Packed  # the run, and what the asking changed in its state


@compiled()
def _inputs(layout: Layout, request: Request) -> Inputs:
    return Inputs(layout.decode(request.variables), request.words, request.carry)


@compiled()
def _ask(fixed: Packed, runs: Runs) -> Waiting:
    (phase, job, _), progress = unpack(fixed), runs.progress
    state = step.ask_for_all(phase, progress.state(job))
    inputs = _inputs(job.task.layout, generation.request_of(job, state))
    signals = jnp.concatenate([jnp.stack([progress.due, progress.generation]), state.live.astype(jnp.int32)])
    return Waiting(inputs, signals, pack((runs, state.key, state.live, state.asked)))


@compiled()
@in_one_piece
def _tell_and_ask(fixed: Packed, rest: Packed, values: Evaluation, carry: Any) -> Waiting:
    """One program for both, since a call costs more than a small generation."""
    (phase, job, tracker), ((progress, log), key, live, batch) = unpack(fixed), unpack(rest)
    asked = progress.state(job).replace(key=key, live=live, asked=batch)
    progress = generation.tell(phase, job, progress, asked, values, carry)
    runs = Runs(progress, log.write(progress, progress.generation))
    if tracker:
        runs = lax.cond(tracking.is_pending(runs), partial(tracking.track, tracker, job), lambda runs: runs, runs)
    return _ask(fixed, runs)


class HostBlock(Block):
    """One run, whose result holds NumPy arrays."""

    _phase = -1  # of the generation that waits
    _fixed: Packed  # that phase, the job and the tracker
    _waiting: Waiting
    _step: Program

    def _evaluate(self, inputs: Inputs, live: np.ndarray | None) -> tuple[Evaluation, Any]:
        """The values of the live rows, which are all unless given, and the carry that they were evaluated with."""
        rows = slice(None) if live is None else live
        columns = [None if array is None else np.asarray(array)[rows] for array in inputs.arrays]
        carry = jax.device_get(inputs.carry)
        values = self.setup.on_host(columns, inputs.words, carry)
        # A probe is evaluated again with the problem's own carry.
        if self.probes and (not self.setup.problem.update or not (self.runs or self.job.earlier)):
            self.probes.observe(columns, inputs.words, values)
        return values, carry

    def evaluate(self, request: Request) -> Evaluation:
        before = time.perf_counter()
        values, _ = self._evaluate(self.call(_inputs, self.job.task.layout, request), None)
        if self.runs is None:
            self.seconds_spent = time.perf_counter() - before
            self._learn_extras(values)
        return values

    def _learn_extras(self, values: Evaluation) -> bool:
        """Their form shows only when an evaluation first succeeds. Returns whether the job has changed for it."""
        old, new = self.job.task.extras, Extras.found_in(values, 1)
        if new is None or new == old:
            return False
        if old and (old.shapes != new.shapes or old.names != new.names):
            before, now = (dict(zip(one.names, one.shapes, strict=True)) for one in (old, new))
            raise ValueError(f"aux and named constraints must keep their shapes and names {before}, got {now}")
        new = new._replace(dtypes=tuple(map(np.promote_types, old.dtypes, new.dtypes))) if old else new
        if new != old:
            self.expect(new)
        return new != old

    def _wait(self, runs: Runs, phase: int) -> None:
        runs = self.enter(runs, phase + 1)
        if self.tracker and not np.asarray(runs.progress.generation):
            runs = self.tracked(runs)
        with self.setup.context():
            self._fixed = pack((self.algorithm.phase(phase), self.job, self.tracker))
            self._waiting = self.programs.of(_ask, self.tracker).call(self._fixed, runs)
        self._phase, self._step = phase, self.programs.of(_tell_and_ask, self.tracker)

    def _latest(self) -> Runs:
        with self.setup.context():
            return unpack(self._waiting.rest)[0]

    def _generation(self, live: np.ndarray) -> None:
        carry, is_whole = self._waiting.inputs.carry, live.all()
        if is_whole or live.any():
            values, carry = self._evaluate(self._waiting.inputs, None if is_whole else live)
            carry = self.setup.on_host.next_carry(carry, values)
            # Rows that are not live borrow a neighbour's values, which are ignored.
            values = values if is_whole else jax.tree.map(lambda array: array[np.cumsum(live) - 1], values)
        else:
            values = Evaluation(np.full((len(live), self.job.task.objectives), math.nan))
        if self._learn_extras(values):
            runs = self._latest()
            self._wait(
                templates.overlay(
                    self.blank(self.algorithm.room(runs.progress.search), runs.log.tracked), by_path(runs)
                ),
                self._phase,
            )
        with self.setup.context():
            self._waiting = self._step.call(self._fixed, self._waiting.rest, values, carry)

    def advance(self, runs: Runs, seconds: float, until: int) -> tuple[Runs, float]:
        if (phase := due(runs, until)) != self._phase:
            self._wait(runs, phase)
        before = time.perf_counter()
        try:
            while (signals := np.asarray(self._waiting.signals))[0] == phase and signals[1] < until:
                self._generation(signals[2:] > 0)
                if time.perf_counter() - before >= min(seconds, SECONDS_BETWEEN_RETURNS):
                    break
        finally:
            # Also if the objective raises, so that the generations made so far are kept.
            spent, self.runs = time.perf_counter() - before, self._latest()
        return self.runs, spent

    def finish(self, runs: Runs) -> Result:
        for name in ("_waiting", "_step"):
            vars(self).pop(name, None)
        return super().finish(runs)
