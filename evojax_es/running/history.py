"""A run's progress in bounded memory: every generation at first, then every second, every fourth, and so on.

Generation g goes to slot g mod `SLOTS`. As `SLOTS` is odd, the multiples of a stride take different slots, and each
multiple of the doubled stride lands on a generation that the doubling drops. So nothing is ever moved.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.core import wide
from evojax_es.core.fields import is_traced
from evojax_es.core.node import Node

SLOTS = 255


def _stride(generation: Array) -> Array:
    return jnp.int32(1) << (32 - lax.clz(lax.div(generation, jnp.int32(SLOTS))))


def empty(row: Array) -> Array:
    """A log for rows like this one."""
    return jnp.zeros((SLOTS + 1, *row.shape), row.dtype)


def write(log: Array, generation: Array, row: Array, running: Array | bool = True) -> Array:
    """Log a generation, unless the run has stopped. One that is thinned out goes to a spare slot."""
    kept = generation & (_stride(generation) - 1) == 0
    slot = jnp.where(kept, lax.rem(generation, jnp.int32(SLOTS)), SLOTS)
    row = jnp.where(running, row, lax.dynamic_index_in_dim(log, slot, keepdims=False, allow_negative_indices=False))
    return lax.dynamic_update_index_in_dim(log, row, slot, 0, allow_negative_indices=False)


def read(log: Array, last: Array) -> tuple[Array, Array]:
    """The logged rows in order, the `last` generation's filling the end, and how many differ."""
    stride = _stride(last)
    steps = lax.iota("int32", SLOTS + 1)
    final = jnp.where(last % stride == 0, last % SLOTS, SLOTS)
    slots = jnp.where(steps <= last // stride, steps * (stride % SLOTS) % SLOTS, final)
    return log[slots], 1 + last // stride + (last % stride > 0).astype(jnp.int32)


class History(Node):
    """At most 256 generations, evenly spaced, with the first and the last.

    Under `jit`, or for a batch of runs, every array has 256 rows and the last generation fills the end.
    """

    counts: Array
    values: dict[str, Array]
    length: Array

    @property
    def evaluations(self) -> Any:
        """The evaluations made so far."""
        return self._trimmed(wide.read(self.counts)[..., 0])

    @property
    def generations(self) -> Any:
        """The generation's number."""
        return self._trimmed(wide.read(self.counts)[..., 1])

    @property
    def best(self) -> Any:
        """The best value so far: of each objective if there are several, and a running mean if stochastic."""
        return self._trimmed(self.values["best"])

    @property
    def violation(self) -> Any:
        """The least violation so far. While it is above 0, `best` is not feasible."""
        return self._trimmed(self.values["violation"])

    @property
    def mean(self) -> Any:
        """The mean value of the generation's candidates, failures apart."""
        return self._trimmed(self.values["mean"])

    def _trimmed(self, array: Any) -> Any:
        return array if is_traced(self.length) or self.length.ndim else np.asarray(array)[: int(self.length)]
