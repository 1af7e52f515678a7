"""Candidates that are made on request, so that a chunk or a device makes only its own."""

import dataclasses
from typing import Any

import jax
from jax import Array
from jax.tree_util import Partial

from evojax_es.core.layout import Variables
from evojax_es_kernels import platform

# What a CPU's caches hold, and what keeps an accelerator busy.
_VALUES_ON_A_CPU, _VALUES_ON_AN_ACCELERATOR = 2**20, 2**26


@dataclasses.dataclass(frozen=True)
class Lazy:
    """It stands for `Variables` in a `Batch` and a `Population`, within one traced generation.

    `chunk(index, size)` makes the rows from `index * size` on. Rows past the end are candidates too, which are ignored.
    """

    count: int
    chunk: Partial  # so that its arrays can go to each device

    def __len__(self) -> int:
        return self.count

    def take(self, rows: Array) -> Variables:
        """The rows with these indices."""
        if rows.ndim:
            return jax.vmap(self.take)(rows)
        return jax.tree.map(lambda array: array[0], self.chunk(rows, 1))


def written_out(variables: Any) -> Variables:
    """All rows, for those who must hand them over at once."""
    return variables.chunk(0, len(variables)) if isinstance(variables, Lazy) else variables


def rows_at_once(values_each: int) -> int:
    """How many rows of this length to make together. Even, so that no mirrored pair is drawn twice."""
    is_cpu = platform.wants_cpu_shapes(platform.current_device())
    return 2 * max(1, (_VALUES_ON_A_CPU if is_cpu else _VALUES_ON_AN_ACCELERATOR) // (2 * values_each))
