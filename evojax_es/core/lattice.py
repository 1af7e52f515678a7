"""Stepped reals, and stepped or logarithmic integers. Algorithms search the index of the value."""

from decimal import Decimal
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.core.node import static
from evojax_es.core.spaces import Integer, Real, Space, hashable

_MOST_VALUES = 2**30
_MOST_DIGITS = 15  # float64 holds every whole number of so many
_SLACK = 1e-6  # of a step: a bound or a point this close to a value counts as that value


class Lattice(Space):
    """The values of a `Real` or an `Integer` that has a `step`, or of an `Integer` with `log`."""

    searched: Any  # the indices: an `Integer`, or a `Real` for an algorithm that takes no integers
    low: Any = static()
    high: Any = static()
    last: Any = static()  # the greatest index
    step: float | None = static()  # `None` if logarithmic
    is_whole: bool = static()

    @staticmethod
    def around(space: Any) -> Space:
        """The space as it is, if it is not of that sort."""
        is_whole = isinstance(space, Integer)
        if not isinstance(space, Real | Integer) or not (space.step or (is_whole and space.log)):
            return space
        low, high = (np.asarray(bound, float) for bound in (space.low, space.high))
        if space.step:
            last = np.floor((high - low) / space.step + _SLACK)
            if last.max() > _MOST_VALUES:
                raise ValueError(f"{space} has more than {_MOST_VALUES:,} values: take a longer step, or none")
        else:
            # So fine that it skips no integer, even at the top.
            last = np.minimum(np.ceil(2 * high * np.log(high / low)), _MOST_VALUES)
        indices = Integer(0, last.astype(int), space.shape)
        return Lattice(indices, hashable(low), hashable(high), indices.high, space.step, is_whole)

    def relaxed(self) -> "Lattice":
        """Searched as reals, of which each index gets an equal part."""
        return self.replace(searched=Real(-0.5, np.add(self.last, 0.5), self.value_shape))

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.searched.kind

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self.searched.shape

    @property
    def counts(self) -> np.ndarray:
        """How many values each variable has."""
        return np.broadcast_to(
            np.add(self.last if self.step else np.subtract(self.high, self.low), 1), self.value_shape
        )

    def decode(self, variables: Array) -> Array:
        index = super().decode(variables)
        low, high, last = (np.broadcast_to(one, index.shape) for one in (self.low, self.high, self.last))
        index = jnp.clip(jnp.round(index), 0, last)
        if self.step is None:
            value = jnp.round(low * jnp.exp(index * (np.log(high / low) / np.maximum(last, 1))))
            return jnp.clip(value, low, high).astype(int)
        if self.is_whole:
            return low.astype(int) + index.astype(int) * int(self.step)
        # In whole units of the last decimal, so that three steps of 0.1 are 0.3.
        if (units := self._units()) is None:
            return jnp.minimum(low + index * self.step, high)
        # XLA would multiply by the reciprocal of a constant, which rounds twice.
        divisor = lax.optimization_barrier(jnp.full(index.shape, units, float))
        return (np.round(low * units) + index * np.round(self.step * units)) / divisor

    def _units(self) -> float | None:
        """The power of ten that makes all values whole, if float64 then still holds them."""
        numbers = [self.step, *np.unique(self.low).tolist()]
        units = 10.0 ** max(0, *(-int(Decimal(repr(one)).normalize().as_tuple().exponent) for one in numbers))
        return units if units * np.max(np.abs([np.min(self.low), np.max(self.high)])) < 10**_MOST_DIGITS else None

    def encode(self, value: Array) -> Array:
        low, high, last = (np.broadcast_to(one, value.shape) for one in (self.low, self.high, self.last))
        if self.step:
            index = (value - low) / self.step
        else:
            index = jnp.log(value / low) * (last / np.where(last, np.log(high / low), 1))
        return super().encode(jnp.round(index)).astype(jnp.int32 if self.kind == "integer" else float)

    def contains(self, value: np.ndarray) -> np.ndarray:
        step, low = self.step or 1, np.asarray(self.low)
        index = np.round((value - low) / step)
        # The result of a 32-bit run may start another.
        slack = 0 if self.is_whole else _SLACK * step + np.finfo(np.float32).eps * abs(value)
        with np.errstate(invalid="ignore"):
            return (abs(value - low - index * step) <= slack) & (index >= 0) & (index < self.counts)
