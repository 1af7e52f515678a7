"""A block whose objective and algorithm are programs apart, called in turn.

With many objectives and many algorithms, each is then compiled once, and not once for each of the others. A block
may also hold the runs of several objectives, so that one call of the algorithm serves them all.
"""

import collections
import time
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.core import step
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.arrays import is_key
from evojax_es.core.comparison import Evaluation
from evojax_es.core.extras import blank
from evojax_es.evaluation.compiled import Request
from evojax_es.evaluation.tracing import shapes_of
from evojax_es.loop import generation, lockstep
from evojax_es.loop.evaluators import Evaluators
from evojax_es.loop.job import Progress, Runs
from evojax_es.running.block import SECONDS_BETWEEN_RETURNS, Block, due
from evojax_es.running.groups import Group, is_plain, search_of
from evojax_es.running.programs import Program, Programs, programs_for, signature
from evojax_es_kernels.packing import Packed, flat, unflat
from evojax_es_kernels.platform import compiled

_FEWEST_OBJECTIVES = 3
_GENERATIONS_PER_COMPILATION = 20_000  # whose calls take as long as compiling a loop
_CALLS_UNCHECKED = 16  # of the objective: a look at the runs has to wait for them


def _copy(array: Any) -> Any:
    return jnp.array(array) if is_key(array) else jax.device_put(np.array(array))


def _blank(shapes: Any) -> Any:
    return jax.tree.map(lambda one: blank(one.shape, one.dtype, np), shapes)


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


def joined(groups: Sequence[Group], has_room: Callable[[Group], bool]) -> list[Group]:
    """With those as one that differ only in their objectives, and whose blocks have room for another problem."""
    alike: dict[Hashable, list[Group]] = collections.defaultdict(list)
    for index, group in enumerate(groups):
        if is_possible(group) and has_room(group):
            leaves, structure = jax.tree.flatten(group.setup.objective.program.outputs)
            alike[search_of(group), structure, *((leaf.shape, leaf.dtype) for leaf in leaves)].append(group)
        else:
            alike[index].append(group)
    found = []
    for same in alike.values():
        if same[1:] and pays(same, blocks=len(same)):
            members = [each for group in same for each in group.members]
            found.append(same[0]._replace(members=members, instances=None, parts=tuple(same)))
        else:
            found += same
    # Those with many stages to compile go first, or at the end all workers would wait for the compiler.
    return sorted(found, key=lambda group: -len(group.algorithm.stages) if group.parts else 0)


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
    return jax.tree.map(lambda *parts: lax.slice_in_dim(jnp.concatenate(parts, axis), 0, rows, axis=axis), *pieces)


@compiled(donated=("values",))
def _evaluate(fixed: Packed, piece: Packed, values: Packed) -> Packed:
    """The block's values, with those of one objective's runs renewed."""
    evaluator, job, runs = unflat(fixed)
    if runs is None:
        return flat(lockstep.evaluate(evaluator, job, unflat(piece)))
    # Slices compile quicker than a gather and a scatter.
    request = jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, runs[0], len(runs)), unflat(piece))
    renewed = partial(lax.dynamic_update_slice_in_dim, start_index=runs[0], axis=0)
    return flat(jax.tree.map(renewed, unflat(values), lockstep.evaluate(evaluator, job, request)))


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
    """`_ask` after a generation of the runs that are due in this phase, and the phase that each is due in then."""
    (algorithm, job), (runs, asked) = unflat(fixed), unflat(waiting)
    together = _joined(list(map(unflat, values)), algorithm.phase(phase).batch_size, int(runs.is_a_block))

    def tell(algorithm: Algorithm, progress: Progress, told: Any) -> Progress:
        (key, live, batch), values = told
        state = progress.state(job).replace(key=key, live=live, asked=batch)
        return generation.tell(algorithm, job, progress, state, values, progress.carry)

    runs = lockstep.one_generation(tell, algorithm, runs, (asked, together), phase, until, is_sure=False)
    return *_ask(fixed, runs, phase, rows), lockstep.due(runs.progress, until)


class Objective(NamedTuple):
    """One of a block's."""

    runs: np.ndarray | None  # a stretch of the block's rows that are on it, unless all are
    fixed: Packed
    program: Program


class AlternatingBlock(Block):
    """On one CPU device, for plain objectives and stages of one phase."""

    groups: Sequence[Group]  # one for each objective that its runs may be on

    @cached_property
    def programs(self) -> Programs:
        shared = signature((self.algorithm, self.job, self.seed_words))
        return programs_for("algorithm", self.algorithm.batch_size, self.setup.bits, self.setup.placement(), shared)

    @property
    def _rows(self) -> int:
        return self.algorithm.phase(0).batch_size

    @cached_property
    def _objectives(self) -> list[Objective]:
        """Their programs are kept apart from the algorithms', which many objectives would push out."""
        programs, found = programs_for("objectives", self.setup.bits, self.setup.placement()), []
        members = self.places[self.rows, 0]
        owners = np.array([np.isin(np.ravel(members), group.members) for group in self.groups]).argmax(axis=0)
        for stretch in np.split(np.arange(self.padded), np.flatnonzero(np.diff(owners)) + 1):
            group, runs = self.groups[owners[stretch[0]]], None if len(stretch) == self.padded else stretch
            setup, own_data = group.setup, group.own_data(members if runs is None else members[runs])
            chunk = max(1, setup.most_at_once // len(stretch))
            evaluator = Evaluators(setup.traced, self.algorithm, self.job.task, chunk, own_data).for_rows(self._rows)
            fixed = setup.copies.of((evaluator, self.job, runs), setup.placement(), jax.device_put)
            found.append(Objective(runs, flat(fixed), programs.of(_evaluate, (fixed, self._values_like))))
        return found

    @property
    def _values_like(self) -> Evaluation:
        """Of a piece."""
        return shapes_of(self.setup.objective.program.outputs, (*np.shape(self.rows), self._rows))

    def _no_values(self) -> Packed:
        return flat(jax.tree.map(_copy, _blank(self._values_like)))

    def _evaluated(self, piece: Packed, values: Packed, objectives: Sequence[Objective]) -> Packed:
        for objective in objectives:
            values = objective.program.call(objective.fixed, piece, values)
        return values

    def _prepare_objectives(self, piece: Packed) -> None:
        values = self._no_values()
        for objective in self._objectives:
            objective.program.prepare(objective.fixed, piece, values)

    def _run(self, function: Any, *arguments: Any) -> Any:
        """By a program that no two threads compile side by side."""
        (program := self.programs.of(function)).prepare(*arguments)
        return program.call(*arguments)

    def work(self, *arguments: Any) -> None:
        with self.setup.context():
            super().work(*arguments)

    def let_go_of_programs(self) -> None:
        super().let_go_of_programs()
        vars(self).pop("_objectives", None)

    def start(self) -> Runs:
        words, request = self._run(lockstep.first_request, self.algorithm, self.job, self.seed_words)
        return self._run(lockstep.begin, self.algorithm, self.job, words, request, self.evaluate(request))

    def evaluate(self, request: Request) -> Evaluation:
        pieces = list(map(flat, self.call(_cut, request, self._rows)))
        self._prepare_objectives(pieces[0])
        values = [unflat(self._evaluated(piece, self._no_values(), self._objectives)) for piece in pieces]
        *runs, rows, _ = jax.tree.leaves(request.variables)[0].shape
        return self.call(_joined, values, rows, len(runs))

    def advance(self, runs: Runs, seconds: float, until: int) -> tuple[Runs, float]:
        phase = due(runs, until)
        runs, fixed = self.enter(runs, phase + 1), flat(jax.device_put((self.algorithm, self.job)))
        # The first call tells nothing, as no run is short of generation 0, and asks. That spares a program.
        waiting, pieces = self._blanks(fixed, runs, phase)
        values, limit = [self._no_values() for _ in pieces], jax.device_put(np.int32(until))
        arguments = fixed, waiting, values, np.int32(0), phase, self._rows
        (program := self.programs.of(_tell_and_ask, stage=range(phase, phase + 1))).prepare(*arguments)
        self._prepare_objectives(pieces[0])
        waiting, pieces, _ = program.call(*arguments)
        before, spent, phases = time.perf_counter(), 0.0, np.full(self.padded, phase)
        while phases.min() == phase and spent < min(seconds, SECONDS_BETWEEN_RETURNS):
            # A run that is not due stays so, and is told nothing.
            needed = [one for one in self._objectives if one.runs is None or phase in phases[one.runs]]
            for _ in range(max(1, _CALLS_UNCHECKED // len(pieces))):
                values = [self._evaluated(*pair, needed) for pair in zip(pieces, values, strict=True)]
                waiting, pieces, signal = program.call(fixed, waiting, values, limit, phase, self._rows)
            phases, spent = np.asarray(signal), time.perf_counter() - before
        return unflat(waiting)[0], spent

    def _blanks(self, fixed: Packed, runs: Runs, phase: int) -> tuple[Packed, list[Packed]]:
        waiting, pieces = jax.eval_shape(partial(_ask, phase=phase, rows=self._rows), fixed, runs)
        asked, pieces = _blank((unflat(waiting)[1], pieces))
        # A copy, since the program writes over it, and another thread may be saving the runs.
        return flat(jax.tree.map(_copy, (runs, asked))), pieces
