"""The loop that returns to Python in each generation: for a host objective, or to record a JAX one's evaluations."""

import contextlib
import math
import time
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.core import names, step
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.arrays import by_path
from evojax_es.core.comparison import Evaluation
from evojax_es.core.extras import Extras, extras_of
from evojax_es.core.layout import Layout
from evojax_es.evaluation.compiled import Evaluator, Request
from evojax_es.evaluation.host import Columns, rows_of
from evojax_es.loop import generation, lockstep, starting, tracking
from evojax_es.loop.budget import ENDLESS
from evojax_es.loop.job import Job, Runs
from evojax_es.loop.record import Record
from evojax_es.loop.result import Result
from evojax_es.loop.status import Status
from evojax_es.running import seeding
from evojax_es.running.block import SECONDS_BETWEEN_RETURNS, Block, due
from evojax_es.running.evaluations import Evaluations, with_flat_aux
from evojax_es.running.programs import Program
from evojax_es.running.recorder import Recorder, keys_of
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
def _begin(algorithm: Algorithm, job: Job, words: Array, request: Request, values: Evaluation, counted: Array) -> Runs:
    return starting.begin(algorithm, job, words, request, values, counted)


@compiled()
def _ask(fixed: Packed, runs: Runs) -> Waiting:
    (phase, job, _), progress = unpack(fixed), runs.progress
    state = step.ask_for_all(phase, progress.state(job))
    inputs = _inputs(job.task.layout, generation.request_of(job, state))
    signals = jnp.concatenate([jnp.stack([progress.due, progress.generation]), state.live.astype(jnp.int32)])
    return Waiting(inputs, signals, pack((runs, state.key, state.live, state.asked)))


@compiled()
@in_one_piece
def _tell_and_ask(fixed: Packed, rest: Packed, values: Evaluation, counted: Array, carry: Any) -> Waiting:
    """One program for both, since a call costs more than a small generation."""
    (phase, job, tracker), ((progress, log), key, live, batch) = unpack(fixed), unpack(rest)
    asked = progress.state(job).replace(key=key, live=live, asked=batch)
    progress = generation.tell(phase, job, progress, asked, values, carry, counted)
    runs = Runs(progress, log.write(progress, progress.generation))
    if tracker:
        runs = lax.cond(tracking.is_pending(runs), partial(tracking.track, tracker, job), lambda runs: runs, runs)
    return _ask(fixed, runs)


class HostBlock(Block):
    """One run of a host objective, which is called outside of the search's precision and programs."""

    _phase = -1  # of the generation that waits
    _generation = 0  # that evaluations are recorded under
    _fixed: Packed  # that phase, the job and the tracker
    _waiting: Waiting
    _step: Program

    @cached_property
    def recorder(self) -> Recorder | None:
        """If the run keeps a record."""
        return self.setup.new_recorder()

    @cached_property
    def evaluations(self) -> Evaluations:
        """The way to the objective."""
        return Evaluations(self.setup.on_host, self.recorder)

    def take_up(self, record: Record | None, generations: int) -> None:
        if record and self.recorder is not None and (is_told := record.generation <= generations).any():
            self.recorder.restore(record.take(is_told))
            seeding.alias(self, self.recorder)

    def _columns(self, inputs: Inputs) -> list[Any]:
        return [None if one is None else np.asarray(one) for one in self.job.task.layout.without_fixed(inputs.arrays)]

    def values_of(self, columns: Columns, words: Any, carry: Any) -> tuple[Evaluation, Sequence[int]]:
        """The values of these candidates, and the rows that count as evaluations."""
        self.evaluations.shelf = self.ownership and self.ownership.shelf
        values, new = self.evaluations.of(columns, words, carry, self._generation)
        # A probe is evaluated again with the problem's own carry.
        probes = self.ownership and self.ownership.probes
        if probes and new and (not self.setup.problem.update or not (self.runs or self.job.earlier)):
            probes.observe(rows_of(columns, new), words, jax.tree.map(lambda array: array[new], values))
        return values, new

    def _of_live(self, inputs: Inputs, live: np.ndarray) -> tuple[Evaluation, np.ndarray, Any]:
        """A generation's values, which of its rows count, and the next carry."""
        columns, is_whole, carry = self._columns(inputs), live.all(), inputs.carry
        if not (is_whole or live.any()):
            shape = (len(live), self.job.task.objectives)[: 1 + self.job.task.has_front]
            return Evaluation(np.full(shape, math.nan)), live, carry
        carry = carry if carry is None else jax.device_get(carry)
        values, new = self.values_of(columns if is_whole else rows_of(columns, live), inputs.words, carry)
        if self.setup.problem.update:
            carry = self.setup.on_host.next_carry(carry, values.replace(aux=values.aux and self.evaluations.latest_aux))
        counted = live if len(new) == len(values.objectives) else _marked(np.flatnonzero(live)[new], len(live))
        # Rows that are not live borrow a neighbour's values, which are ignored.
        return values if is_whole else jax.tree.map(lambda array: array[np.cumsum(live) - 1], values), counted, carry

    def start(self) -> Runs:
        words, request = self.call(lockstep.first_request, self.algorithm, self.job, self.seed_words)
        inputs, before = self.call(_inputs, self.job.task.layout, request), time.perf_counter()
        try:
            if self.setup.known:
                request, values, counted = seeding.with_known(self, request, inputs.words)
            else:
                values, new = self.values_of(self._columns(inputs), inputs.words, jax.device_get(inputs.carry))
                counted = _marked(new, len(request.variables))
        except BaseException:
            with contextlib.suppress(Exception):
                self._show_the_first_ones(words, request)
            raise
        self.seconds_spent = time.perf_counter() - before
        return self._begun(words, request, values, counted)

    def _begun(self, words: Array, request: Request, values: Evaluation, counted: np.ndarray) -> Runs:
        self._learn_extras(values)
        return self.call(_begin, self.algorithm, self.job, words, request, values, counted)

    def _show_the_first_ones(self, words: Array, request: Request) -> None:
        """A result of what was paid for before the initial population was whole. It is no run to go on from."""
        if self.recorder and not self.job.earlier:
            runs = self._begun(words, *seeding.of_the_record(self, self.recorder, request))
            self.result = self.so_far(runs, Status.INTERRUPTED).replace(status_code=np.int32(Status.INTERRUPTED))

    def evaluate(self, request: Request) -> Evaluation:
        inputs = self.call(_inputs, self.job.task.layout, request)
        return self.values_of(self._columns(inputs), inputs.words, jax.device_get(inputs.carry))[0]

    def _learn_extras(self, values: Evaluation) -> bool:
        """Their form shows only when an evaluation first succeeds. Returns whether the job has changed for it."""
        if values.aux is None and not isinstance(values.constraints, dict) and not isinstance(values.equalities, dict):
            return False
        old, new = self.job.task.extras, Extras.found_in(values, 1)
        if new is None:
            return False
        # The arrays come in the order of their names, and the user gets them back in the structure that they had.
        aux = self.setup.on_host.some_aux
        aux = aux if aux is not None else old.skeleton[0] if old else values.aux
        if values.aux and sorted(labels := names.of_leaves(aux, "aux")) == list(values.aux):
            places = jax.tree.unflatten(jax.tree.structure(aux), [sorted(labels).index(label) for label in labels])
            new = Extras.of((places, *new.skeleton[1:]), jax.tree.leaves(extras_of(values)), 1) or new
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

    def _make_generation(self, live: np.ndarray) -> None:
        values, counted, carry = self._of_live(self._waiting.inputs, live)
        if self._learn_extras(values):
            runs = self._latest()
            blank = self.blank(self.algorithm.room(runs.progress.search), runs.log.tracked)
            self._wait(templates.overlay(blank, by_path(runs)), self._phase)
        with self.setup.context():
            self._waiting = self._step.call(self._fixed, self._waiting.rest, values, counted, carry)

    def advance(self, runs: Runs, seconds: float, until: int) -> tuple[Runs, float]:
        if (phase := due(runs, until)) != self._phase:
            self._wait(runs, phase)
        before, status = time.perf_counter(), None
        try:
            while (signals := np.asarray(self._waiting.signals))[0] == phase and (made := int(signals[1])) < until:
                if status := self.recorder.reason_to_stop(made) if self.recorder else None:
                    break
                self._generation = made + 1
                self._make_generation(signals[2:] > 0)
                if time.perf_counter() - before >= min(seconds, SECONDS_BETWEEN_RETURNS):
                    break
        finally:
            # Also if the objective raises, so that the generations made so far are kept.
            spent, self.runs = time.perf_counter() - before, self._latest()
        if status:
            self.runs = Runs(self.runs.progress.replace(status=np.int32(status), due=np.int32(ENDLESS)), self.runs.log)
        return self.runs, spent

    def finish(self, runs: Runs) -> Result:
        for name in ("_waiting", "_step"):
            vars(self).pop(name, None)
        self._generation = int(runs.progress.generation) + 1
        result = super().finish(runs)
        if self.recorder:
            self.recorder.rows = None  # a sweep would hold them all to its end
        return result

    def conclude(self, runs: Runs) -> Result:
        return super().conclude(runs).replace(record=self.recorder.record if self.recorder else None)


@compiled()
def _evaluated(evaluator: Evaluator, layout: Layout, inputs: Inputs) -> tuple[Evaluation, Any]:
    values = evaluator.on_arrays(layout, *inputs)
    return values, evaluator.next_carry(inputs.carry, values)


class RecordingBlock(HostBlock):
    """One run of a JAX objective, which takes whole batches, repeats and all."""

    def _recorded(self, inputs: Inputs, live: np.ndarray, evaluator: Evaluator) -> tuple[Evaluation, Any]:
        with self.setup.context():
            values, carry = self.programs.of(_evaluated, evaluator).call(evaluator, self.job.task.layout, inputs)
        if live.any() and self.recorder is not None:
            columns, kept = rows_of(self._columns(inputs), live), jax.tree.map(lambda a: np.asarray(a)[live], values)
            self.recorder.add(columns, with_flat_aux(kept), self._generation, keys_of(columns))
        return values, carry

    def _of_live(self, inputs: Inputs, live: np.ndarray) -> tuple[Evaluation, np.ndarray, Any]:
        values, carry = self._recorded(inputs, live, self._evaluator)
        return values, live, carry

    def _wait(self, runs: Runs, phase: int) -> None:
        with self.setup.context():
            self._evaluator = self.evaluators.for_stage(range(phase, phase + 1))
        super()._wait(runs, phase)

    def evaluate(self, request: Request) -> Evaluation:
        inputs, rows = self.call(_inputs, self.job.task.layout, request), len(request.variables)
        with self.setup.context():
            return self._recorded(inputs, np.ones(rows, bool), self.evaluators.for_rows(rows))[0]

    def start(self) -> Runs:
        return Block.start(self)

    def _learn_extras(self, values: Evaluation) -> bool:
        return False


def _marked(rows: Any, size: int) -> np.ndarray:
    marks = np.zeros(size, bool)
    marks[rows] = True
    return marks
