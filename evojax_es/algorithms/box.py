"""Reals and integers as one vector of floats, for the algorithms that search a continuous space."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es import mutation
from evojax_es.core.layout import Layout, Variables


class Box:
    """First the reals, then the integers. An integer has the unit interval around it, and is found by rounding."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._reals = layout, layout.count("real")
        self.size = layout.count("real", "integer")
        self.is_integer = np.arange(self.size) >= self._reals
        parts = [(*layout.real_bounds, *layout.finite)] if self._reals else []
        if "integer" in layout.kinds:
            low, high = layout.integer_bounds
            finite = np.ones(len(low), bool)
            parts.append((jnp.asarray(low - 0.5, float), jnp.asarray(high + 0.5, float), finite, finite))
        lows, highs, has_low, has_high = zip(*parts, strict=True)
        self.low, self.high = layout.joined(lows), layout.joined(highs)
        self.bounded = np.concatenate(has_low) & np.concatenate(has_high)
        self._has_a_bound = np.any(np.concatenate(has_low + has_high))

    @property
    def scale(self) -> Array:
        """The unit of step sizes: each variable's range, or 1 if that is infinite."""
        return jnp.where(self.bounded, self.high - self.low, 1) if self.bounded.any() else jnp.ones(self.size)

    def encode(self, variables: Variables) -> Array:
        """`[..., size]`."""
        parts = [part.astype(float) for part in (variables.real, variables.integer) if part is not None]
        return jnp.concatenate(parts, axis=-1)

    def decode(self, points: Array) -> Variables:
        """The candidates at these points inside the box."""
        if self._reals == self.size:
            return Variables(real=points)
        rounded = jnp.round(points[..., self._reals :]).astype(jnp.int32)
        bounds = (np.broadcast_to(bound, rounded.shape) for bound in self._layout.integer_bounds)
        return Variables(real=points[..., : self._reals] if self._reals else None, integer=jnp.clip(rounded, *bounds))

    def reflect(self, points: Array) -> Array:
        """Points folded into the box."""
        return mutation.reflect(points, self.low, self.high) if self._has_a_bound else points

    def mirrored(self, point: Array) -> Array:
        """−1 for each variable that `reflect` turns around, and else 1."""
        beyond = jnp.maximum(self.low - point, point - self.high)
        turns = (beyond > 0) & ~(jnp.floor(beyond / (self.high - self.low)) % 2 == 1)
        return jnp.where(turns, -1.0, 1.0)

    def clip(self, points: Array) -> Array:
        """The nearest points in the box."""
        return jnp.clip(points, *(jnp.broadcast_to(bound, points.shape) for bound in (self.low, self.high)))
