"""A block whose objective and algorithm are programs apart, called in turn.

With many objectives and many algorithms, each is then compiled once, and not once for each of the others.
"""

import time
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core import step
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.arrays import is_key
from evojax_es.core.comparison import Evaluation
from evojax_es.core.extras import blank
from evojax_es.evaluation.compiled import Request
from evojax_es.loop import generation, lockstep
from evojax_es.loop.job import Progress, Runs
from evojax_es.running.block import SECONDS_BETWEEN_RETURNS, Block, due
from evojax_es.running.groups import Group, is_plain
from evojax_es.running.programs import Program, Programs, programs_for, signature
from evojax_es_kernels.packing import Packed, flat, unflat
from evojax_es_kernels.platform import compiled

_FEWEST_OBJECTIVES = 3
_GENERATIONS_PER_COMPILATION = 20_000  # whose calls take as long as compiling a loop
_CALLS_UNCHECKED = 16  # of the objective: a look at the runs has to wait for them


def _copy(array: Any) -> Any:
    return jnp.array(array) if is_key(array) else jax.device_put(np.array(array))


def is_possible(group: Group) -> bool:
    """Whether the group's blocks can be of this kind."""
    setup, algorithm = group.setup, group.algorithm
    if setup.devices or setup.track or not (group.job.on_cpu and is_plain(group)):
        return False
    return not algorithm.phase(0).in_turn and all(len(stage) == 1 for stage in algorithm.stages)


def pays(groups: Sequence[Group], blocks: int) -> bool:
    """Whether the calls from Python cost less than a loop for each objective, given groups of one algorithm."""
    setup, algorithm = groups[0].setup, groups[0].algorithm
    objectives, planned = len({group.setup.objective.program for group in groups}), setup.planned(algorithm)
    if planned is None or objectives < _FEWEST_OBJECTIVES:
        return False
    return blocks * planned // algorithm.phase(0).batch_size <= objectives * _GENERATIONS_PER_COMPILATION


@compiled("rows")
def _cut(request: Request, rows: int) -> list[Request]:
    """Pieces of so many rows, so that one program of the objective takes any population."""
    count = jax.tree.leaves(request.variables)[0].shape[-2]
    pieces = np.arange(-(-count // rows) * rows).reshape(-1, rows) % count

    def piece(indices: np.ndarray) -> Request:
        def of(array: Array) -> Array:
            return array[..., indices[0] : indices[-1] + 1, :] if count % rows == 0 else array[..., indices, :]

        return request._replace(variables=jax.tree.map(of, request.variables))

    return list(map(piece, pieces))


@compiled("rows", "axis")
def _joined(pieces: list[Evaluation], rows: int, axis: int) -> Evaluation:
    return jax.tree.map(lambda *parts: jax.lax.slice_in_dim(jnp.concatenate(parts, axis), 0, rows, axis=axis), *pieces)


@compiled()
def _evaluate(fixed: Packed, piece: Packed) -> Packed:
    evaluator, job = unflat(fixed)
    return flat(lockstep.evaluate(evaluator, job, unflat(piece)))


@compiled("phase", "rows")
def _ask(fixed: Packed, runs: Runs, phase: int, rows: int) -> tuple[Packed, list[Packed]]:
    """The runs with what the asking changed in their states, and the pieces to evaluate."""
    algorithm, job = unflat(fixed)

    def one(algorithm: Algorithm, progress: Progress) -> tuple[Any, Request]:
        state = step.ask(algorithm.phase(phase), progress.state(job))
        return (state.key, state.live, state.asked), generation.request_of(job, state)

    asked, request = lockstep.each(one, runs.is_a_block)(algorithm, runs.progress)
    return flat((runs, asked)), list(map(flat, _cut(request, rows)))


@compiled("phase", "rows", donated=("waiting",))
def _tell_and_ask(
    fixed: Packed, waiting: Packed, values: list[Packed], until: Array, phase: int, rows: int
) -> tuple[Packed, list[Packed], Array]:
    """`_ask` after a generation of the runs that are due in this phase, and the lowest phase that is due then."""
    (algorithm, job), (runs, asked) = unflat(fixed), unflat(waiting)
    joined = _joined(list(map(unflat, values)), algorithm.phase(phase).batch_size, int(runs.is_a_block))

    def tell(algorithm: Algorithm, progress: Progress, told: Any) -> Progress:
        (key, live, batch), values = told
        state = progress.state(job).replace(key=key, live=live, asked=batch)
        return generation.tell(algorithm, job, progress, state, values, progress.carry)

    runs = lockstep.one_generation(tell, algorithm, runs, (asked, joined), phase, until, is_sure=False)
    return *_ask(fixed, runs, phase, rows), lockstep.due(runs.progress, until).min()


class AlternatingBlock(Block):
    """On one CPU device, for a plain objective and stages of one phase."""

    @cached_property
    def programs(self) -> Programs:
        shared = signature((self.algorithm, self.job, self.seed_words))
        return programs_for("algorithm", self.algorithm.batch_size, self.setup.bits, self.setup.placement(), shared)

    @property
    def _rows(self) -> int:
        return self.algorithm.phase(0).batch_size

    @cached_property
    def _objective(self) -> Packed:
        evaluator = self.evaluators.for_rows(self._rows)
        return flat(self.setup.copies.of((evaluator, self.job), self.setup.placement(), jax.device_put))

    def _program_for(self, piece: Packed) -> Program:
        """Kept apart from the algorithms' programs, which many objectives would push out."""
        programs = programs_for("objectives", self.setup.bits, self.setup.placement())
        program = programs.of(_evaluate, (unflat(self._objective), unflat(piece)))
        program.prepare(self._objective, piece)
        return program

    def _run(self, function: Any, *arguments: Any, stage: range | None = None) -> Any:
        """By a program that no two threads compile side by side."""
        (program := self.programs.of(function, stage=stage)).prepare(*arguments)
        return program.call(*arguments)

    def work(self, *arguments: Any) -> None:
        with self.setup.context():
            super().work(*arguments)

    def start(self) -> Runs:
        words, request = self._run(lockstep.first_request, self.algorithm, self.job, self.seed_words)
        return self._run(lockstep.begin, self.algorithm, self.job, words, request, self.evaluate(request))

    def evaluate(self, request: Request) -> Evaluation:
        pieces = list(map(flat, self.call(_cut, request, self._rows)))
        program, (*runs, rows, _) = self._program_for(pieces[0]), jax.tree.leaves(request.variables)[0].shape
        return self.call(_joined, [unflat(program.call(self._objective, one)) for one in pieces], rows, len(runs))

    def advance(self, runs: Runs, seconds: float, until: int) -> tuple[Runs, float]:
        phase = due(runs, until)
        runs, fixed = self.enter(runs, phase + 1), flat(jax.device_put((self.algorithm, self.job)))
        # The first call tells nothing, as no run is short of generation 0, and asks. That spares a program.
        waiting, pieces = self._blanks(fixed, runs, phase)
        objective, limit = self._program_for(pieces[0]), jax.device_put(np.int32(until))
        values = [objective.call(self._objective, pieces[0])] * len(pieces)
        arguments = fixed, waiting, values, np.int32(0), phase, self._rows
        (program := self.programs.of(_tell_and_ask, stage=range(phase, phase + 1))).prepare(*arguments)
        waiting, pieces, _ = program.call(*arguments)
        before, spent, lowest = time.perf_counter(), 0.0, phase
        while lowest == phase and spent < min(seconds, SECONDS_BETWEEN_RETURNS):
            for _ in range(max(1, _CALLS_UNCHECKED // len(pieces))):
                values = [objective.call(self._objective, piece) for piece in pieces]
                waiting, pieces, signal = program.call(fixed, waiting, values, limit, phase, self._rows)
            lowest, spent = int(signal), time.perf_counter() - before
        return unflat(waiting)[0], spent

    def _blanks(self, fixed: Packed, runs: Runs, phase: int) -> tuple[Packed, list[Packed]]:
        waiting, pieces = jax.eval_shape(partial(_ask, phase=phase, rows=self._rows), fixed, runs)
        asked, pieces = jax.tree.map(lambda one: blank(one.shape, one.dtype, np), (unflat(waiting)[1], pieces))
        # A copy, since the program writes over it, and another thread may be saving the runs.
        return flat(jax.tree.map(_copy, (runs, asked))), pieces
