"""Many runs, grouped by the program that they share and cut into blocks."""

import collections
import itertools
import operator
from typing import Any

import jax
import numpy as np

from evojax_es.core import lazy
from evojax_es.core.algorithm import Algorithm
from evojax_es.loop.job import Job
from evojax_es.running import devices
from evojax_es.running.block import Block
from evojax_es.running.checkpoints import records
from evojax_es.running.compiled import CompiledBlock
from evojax_es.running.host import HostBlock
from evojax_es.running.programs import Need
from evojax_es.running.setup import Setup
from evojax_es_kernels import platform


class Plan:
    """Each resolved algorithm with each seed, given as its two words."""

    def __init__(self, setup: Setup, algorithms: list[Algorithm], seeds: np.ndarray) -> None:
        self.setup, self.algorithms, self.seeds = setup, algorithms, seeds
        groups: dict[Any, list[int]] = collections.defaultdict(list)
        for index, algorithm in enumerate(algorithms):
            leaves, structure = jax.tree.flatten(algorithm)
            groups[structure, tuple((np.shape(leaf), np.asarray(leaf).dtype) for leaf in leaves)].append(index)
        self._groups, self._jobs = list(groups.values()), dict[int, Job]()
        for members in self._groups:
            algorithm = algorithms[members[0]]
            shares = setup.mesh.size if setup.mesh and algorithm.spreads else 1
            devices.check_fits(Need(4 * self._values(algorithm, bit_cost=1 / 32) // shares, 0), setup.device)
            self._jobs |= dict.fromkeys(members, setup.job(algorithm))

    def _values(self, algorithm: Algorithm, bit_cost: float) -> int:
        """The 32-bit values in a run's candidates."""
        layout = self.setup.task.layout
        per_candidate = layout.count() - layout.count("bits") * (1 - bit_cost)
        is_lazy = algorithm.phase(0).is_lazy(self.setup.task) and not self.setup.problem.host
        rows = min(algorithm.batch_size, lazy.rows_at_once(layout.count())) if is_lazy else algorithm.batch_size
        return max(1, int((rows + algorithm.initial_size) * per_candidate))

    def block(self, places: np.ndarray, padded: int) -> Block:
        """The runs at these places, which share a program."""
        kind = HostBlock if self.setup.problem.host else CompiledBlock
        return kind(self.setup, self._jobs[places[0, 0]], self.algorithms, self.seeds, places, padded)

    def restored(self, record: dict[str, Any]) -> Block:
        """A stored block."""
        block = self.block(record["places"], record["resume"]["padded"])
        records.restore(block, record)
        return block

    def _block_size(self, algorithm: Algorithm, runs: int, workers: int, bit_cost: float) -> int:
        if self.setup.problem.host or runs == 1:
            return 1
        size = platform.block_size(runs, self._values(algorithm, bit_cost), workers, self.setup.device)
        return max(1, min(size, self.setup.most_at_once // algorithm.batch_size))

    def blocks(self, workers: int, stored: list[dict[str, Any]]) -> list[Block]:
        """The stored blocks, then the rest. Each program has one size, and a few take turns to compile side by side."""
        blocks, is_stored = [], np.zeros((len(self.algorithms), len(self.seeds)), bool)
        for record in stored:
            blocks.append(self.restored(record))
            is_stored[*record["places"].T] = True
        # A bit takes less room than a number: packed in the search, and a byte in an objective that takes booleans.
        is_packed = all(getattr(space, "packed", True) for space in self.setup.task.layout.spaces)
        queues, bit_cost = [], 1 / 32 if is_packed else 1 / 8
        for members in self._groups:
            places = np.stack(
                [np.repeat(members, len(self.seeds)), np.tile(np.arange(len(self.seeds)), len(members))], 1
            )
            runs = self.setup.runs_per_program or len(places)
            size = self._block_size(self.algorithms[members[0]], runs, workers, bit_cost)
            queues.append(self.cut(places[~is_stored[*places.T]], size))
        for first in range(0, len(queues), workers):
            turns = itertools.zip_longest(*queues[first : first + workers])
            blocks += [block for turn in turns for block in turn if block]
        return blocks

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
