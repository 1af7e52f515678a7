"""A run's progress in bounded memory: every generation at first, then every second, every fourth, and so on.

Generation g goes to slot g mod `SLOTS`. As `SLOTS` is odd, the multiples of a stride take different slots, and each
multiple of the doubled stride lands on a generation that the doubling drops. So nothing is ever moved.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.core import uint64
from evojax_es.core.fields import is_traced
from evojax_es.core.node import Node
from evojax_es_kernels.ordering import take

SLOTS = 255


def _doublings(generation: Array) -> Array:
    """How often the stride has doubled by this generation. Logarithms compile to less code than a division."""
    surplus = jnp.maximum(lax.clz(jnp.int32(SLOTS)) - lax.clz(generation), 0)
    return surplus + (generation >> surplus >= SLOTS).astype(jnp.int32)


def _slot(generation: Array, doublings: Array) -> Array:
    """A generation that is thinned out goes to a spare slot."""
    return jnp.where(generation >> doublings << doublings == generation, lax.rem(generation, jnp.int32(SLOTS)), SLOTS)


def is_kept(generation: Array) -> Array:
    """Whether a generation gets a slot of its own, for now."""
    return _slot(generation, _doublings(generation)) < SLOTS


def empty(row: Array) -> Array:
    """A log for rows like this one."""
    return jnp.zeros((SLOTS + 1, *row.shape), row.dtype)


def write(log: Array, generation: Array, row: Array, running: Array | bool = True) -> Array:
    """Log a generation, unless the run has stopped."""
    slot = _slot(generation, _doublings(generation))
    row = jnp.where(running, row, lax.dynamic_index_in_dim(log, slot, keepdims=False, allow_negative_indices=False))
    return lax.dynamic_update_index_in_dim(log, row, slot, 0, allow_negative_indices=False)


def read(log: Array, last: Array) -> Array:
    """The logged rows in order, the `last` generation's filling the end."""
    doublings, entries = _doublings(last), lax.iota("int32", SLOTS + 1)
    return take(log, _slot(jnp.where(entries <= last >> doublings, entries << doublings, last), doublings))


def length(last: Array) -> Array:
    """How many of those rows differ."""
    doublings = _doublings(last)
    return (last >> doublings) + 1 + (last >> doublings << doublings < last).astype(jnp.int32)


OF_THE_OBJECTIVES = ("best", "mean", "running_mean")


class History(Node):
    """At most 256 generations, evenly spaced, with the first and the last.

    Under `jit`, or for a batch of runs, every array has 256 rows and the last generation fills the end.
    """

    counts: Any
    values: dict[str, Array]
    length: Array
    aux_means: Any = None

    @classmethod
    def name_for(cls, reading: str) -> str:
        """What the history calls an algorithm's reading, so that it hides nothing."""
        is_taken = hasattr(cls, reading) or reading in ("counts", "values", "length", "running_mean")
        return f"algorithm.{reading}" if is_taken else reading

    @property
    def columns(self) -> list[str]:
        """Its own, whose names `aux` cannot have."""
        return ["generations", "evaluations", *self.values]

    @property
    def evaluations(self) -> Any:
        """The evaluations made so far."""
        return self._trimmed(uint64.read(self.counts)[..., 0])

    @property
    def generations(self) -> Any:
        """The generation's number."""
        return self._trimmed(uint64.read(self.counts)[..., 1])

    @property
    def best(self) -> Any:
        """The best value so far, of each objective. Under noise that would be luck, so with one it is `mean`."""
        return self._trimmed(self.values["best"])

    @property
    def violation(self) -> Any:
        """The least violation so far. While it is above 0, `best` is not feasible."""
        return self._trimmed(self.values["violation"])

    @property
    def mean(self) -> Any:
        """The mean value of the generation's candidates, failures apart."""
        return self._trimmed(self.values["mean"])

    @property
    def aux(self) -> Any:
        """The mean `aux` of the generation's candidates, failures apart."""
        return jax.tree.map(self._trimmed, self.aux_means)

    def __getattr__(self, name: str) -> Any:
        """What `track` gave, and an algorithm's own readings, such as `population` or `mates_tried`."""
        if name not in (values := vars(self).get("values", {})):
            raise AttributeError(f"this history has no {name!r}; it has: evaluations, generations, {', '.join(values)}")
        return self._trimmed(values[name])

    def _trimmed(self, array: Any) -> Any:
        return array if is_traced(self.length) or self.length.ndim else np.asarray(array)[: int(self.length)]
