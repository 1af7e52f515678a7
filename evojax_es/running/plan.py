"""Many runs, grouped by the program that they share and cut into blocks."""

import collections
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from evojax_es.core import lazy
from evojax_es.core.algorithm import Algorithm
from evojax_es.running import alternating, devices, groups
from evojax_es.running.block import Block
from evojax_es.running.checkpoints import records
from evojax_es.running.compiled import CompiledBlock
from evojax_es.running.groups import Group
from evojax_es.running.host import HostBlock, RecordingBlock
from evojax_es.running.programs import Need, signature
from evojax_es.running.setup import Setup
from evojax_es_kernels import platform


class Plan:
    """Each resolved algorithm with each seed, given as its two words.

    With several problems, `algorithms` has the first one's, then the second's, and so on. Given `runs_per_program`,
    the blocks are sized as for so many, so that plans of other sizes share their programs.
    """

    def __init__(
        self,
        setups: Sequence[Setup],
        algorithms: list[Algorithm],
        seeds: np.ndarray,
        runs_per_program: int | None = None,
    ) -> None:
        self.setups, self.algorithms, self.seeds, self._runs_per_program = setups, algorithms, seeds, runs_per_program
        self.setup = narrowest(setups)
        for setup in setups:
            setup.runs = len(algorithms) * len(seeds)
        self._groups = groups.of_each_problem(setups, algorithms)
        for group in self._groups:
            shares = group.setup.mesh.size if group.setup.mesh and group.algorithm.spreads else 1
            devices.check_fits(Need(4 * _values(group, bit_cost=1 / 32) // shares, 0), group.setup.device)
        if setups[1:]:
            self._groups = groups.merged(self._groups, self._has_room_for_another)
            # A tuning's rounds differ in their problems, and under `seconds` a slow objective would hold up the others.
            if runs_per_program is None and self.setup.seconds == math.inf:
                self._groups = alternating.joined(self._groups, self._has_room_for_another)
        self._group_of, self._kinds = np.empty(len(algorithms), int), dict[int, type[Block]]()
        for index, group in enumerate(self._groups):
            self._group_of[np.ravel(group.members)] = index

    def problem_of(self, members: np.ndarray) -> np.ndarray:
        """The indices of these algorithms' problems."""
        return members // len(self.setup.configurations)

    def _planned_runs(self, group: Group) -> int:
        """Those that its blocks are sized for."""
        return self._runs_per_program or len(group.members) * len(group.members[0]) * len(self.seeds)

    def _has_room_for_another(self, group: Group) -> bool:
        runs = 2 * self._planned_runs(group)
        return _block_size(group, runs, workers=1) >= runs

    def block(self, places: np.ndarray, padded: int) -> Block:
        """The runs at these places, which share a program."""
        group = self._groups[index := self._group_of[places[0, 0]]]
        kind = self._kinds.get(index, _kind_for(group.setup))
        block = kind(group.setup, group.job, self.algorithms, self.seeds, places, padded)
        block.own_data = group.own_data(places[block.rows, 0])
        if isinstance(block, alternating.AlternatingBlock):
            block.groups = group.parts or (group,)
        return block

    def restored(self, record: dict[str, Any]) -> Block:
        """A stored block."""
        block = self.block(record["places"], record["resume"]["padded"])
        records.restore(block, record)
        return block

    def blocks(self, workers: int, stored: list[dict[str, Any]]) -> list[Block]:
        """The stored blocks, then the rest. Each program has one size, and a few take turns to compile side by side."""
        # Many problems keep the workers busy without smaller blocks.
        is_pinned = self._runs_per_program is not None
        threads = 1 if self.setups[1:] and len(self._groups) >= 2 * workers and not is_pinned else workers
        sizes = [self._size(group, threads) for group in self._groups]
        self._choose_kinds(sizes)
        blocks, is_stored = [], np.zeros((len(self.algorithms), len(self.seeds)), bool)
        for record in stored:
            owners = self._group_of[record["places"][:, 0]]
            blocks += [self.restored(part) for one in np.unique(owners) for part in records.part(record, owners == one)]
            is_stored[*record["places"].T] = True
        queues = []
        for group, size in zip(self._groups, sizes, strict=True):
            is_missing = ~is_stored[*(runs := self._places(group)).T]
            # An interrupted sweep goes on in the same blocks. One that has grown would fill those with repeats.
            if not is_pinned and np.any(is_missing != is_missing[np.arange(len(runs)) // size * size]):
                size = _block_size(group, int(is_missing.sum()), threads)
            queues.append(self.cut(runs[is_missing], size))
        for first in range(0, len(queues), workers + 1):
            turns = itertools.zip_longest(*queues[first : first + workers + 1])
            blocks += [block for turn in turns for block in turn if block]
        return blocks

    def _size(self, group: Group, threads: int) -> int:
        """Of its blocks. An objective whose runs are cut unevenly would compile for each piece."""
        whole = math.gcd(*map(self._planned_runs, group.parts)) or 1
        return -(-_block_size(group, self._planned_runs(group), threads) // whole) * whole

    def _places(self, group: Group) -> np.ndarray:
        members, seeds = np.ravel(group.members), np.arange(len(self.seeds))
        return np.stack([np.repeat(members, len(seeds)), np.tile(seeds, len(members))], 1)

    def _choose_kinds(self, sizes: list[int]) -> None:
        """Given the size of each group's blocks."""
        if not self.setups[1:]:
            return
        alike = collections.defaultdict(list)
        for index, (group, size) in enumerate(zip(self._groups, sizes, strict=True)):
            if group.parts:
                self._kinds[index] = alternating.AlternatingBlock
            elif alternating.is_possible(group):
                alike[group.form, group.setup.bits, signature(group.job), size].append(index)
        for indices in alike.values():
            same = [self._groups[index] for index in indices]
            if alternating.pays(same, sum(-(-self._planned_runs(group) // sizes[indices[0]]) for group in same)):
                self._kinds |= dict.fromkeys(indices, alternating.AlternatingBlock)

    def cut(self, places: np.ndarray, size: int) -> list[Block]:
        """These runs, in blocks of this size."""
        return [self.block(places[start : start + size], size) for start in range(0, len(places), size)]

    def split(self, block: Block) -> list[Block]:
        """Smaller blocks that go on from where this one is."""
        size = max(block.padded // 4, 1)
        pieces = self.cut(block.places, size)
        for index, piece in enumerate(pieces):
            piece.runs = jax.tree.map(operator.itemgetter((index * size + piece.rows, ...)), block.runs)
            piece.seconds_spent, piece.is_halted = block.seconds_spent, block.is_halted
        return pieces


def _kind_for(setup: Setup) -> type[Block]:
    return HostBlock if setup.problem.host else RecordingBlock if setup.records else CompiledBlock


def narrowest(setups: Sequence[Setup]) -> Setup:
    """The one that allows the fewest threads, which then holds for all."""
    return min(setups, key=lambda setup: len(setup.workers())) if setups[1:] else setups[0]


def _values(group: Group, bit_cost: float) -> int:
    """The 32-bit values in a run's candidates, and in its own data."""
    setup, algorithm, layout = group.setup, group.algorithm, group.setup.task.layout
    per_candidate = layout.count() - layout.count("bits") * (1 - bit_cost)
    is_lazy = algorithm.phase(0).is_lazy(setup.task) and not setup.returns_each_generation
    rows = min(algorithm.batch_size, lazy.rows_at_once(layout.count())) if is_lazy else algorithm.batch_size
    return max(1, int((rows + algorithm.initial_size) * per_candidate)) + (
        group.instances.values if group.instances else 0
    )


def _block_size(group: Group, runs: int, workers: int) -> int:
    setup = group.setup
    if setup.returns_each_generation or runs == 1:
        return 1
    # A bit takes less room than a number: packed in the search, and a byte in an objective that takes booleans.
    is_packed = all(getattr(space, "packed", True) for space in setup.task.layout.spaces)
    size = platform.block_size(runs, _values(group, 1 / 32 if is_packed else 1 / 8), workers, setup.device)
    return max(1, min(size, setup.most_at_once // group.algorithm.batch_size))
