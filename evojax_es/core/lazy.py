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
_VALUES_FOR_EACH_SHARED = 4


@dataclasses.dataclass(frozen=True)
class Lazy:
    """It stands for `Variables` in a `Batch` and a `Population`, within one traced generation.

    `chunk(index, size)` makes the rows from `index * size` on. Rows past the end are candidates too, which are ignored.
    `factored(index, size)`, if given, makes the same rows as the objective receives them, with matrices as shared
    weights and each row's factors of low rank.
    """

    count: int
    chunk: Partial  # so that its arrays can go to each device
    factored: Partial | None = None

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


def rows_at_once(values_each: int, shared: int = 0) -> int:
    """How many rows of this length to make together, if each chunk also goes through so many shared values.

    Even, so that no mirrored pair is drawn twice.
    """
    is_cpu = platform.wants_cpu_shapes(platform.current_device())
    values = max(_VALUES_ON_A_CPU if is_cpu else _VALUES_ON_AN_ACCELERATOR, _VALUES_FOR_EACH_SHARED * shared)
    return 2 * max(1, values // (2 * values_each))
