"""Reals and integers as one vector of floats, for the algorithms that search a continuous space."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es import mutation
from evojax_es.core.layout import Layout, Variables

_EXACT_HALVES = 2**22  # float32 holds every half up to here


class Box:
    """First the reals, then the integers. An integer has the unit interval around it, and is found by rounding.

    Integers far from 0 count from the middle of their range, so that float32 reaches each.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout, self._reals = layout, layout.count("real")
        self.size = layout.count("real", "integer")
        # The masks broadcast, as the layout's do.
        self.is_integer, self.bounded = np.zeros(1, bool), layout.has_range if self._reals else np.ones(1, bool)
        self._has_a_bound = self.size > self._reals or any(map(np.any, layout.finite))
        parts = [layout.real_bounds] if self._reals else []
        if "integer" in layout.kinds:
            low, high = (bound.astype(np.int64) for bound in layout.integer_bounds)
            self._origin = np.where(np.maximum(-low, high) > _EXACT_HALVES, (low + high + 1) // 2, 0).astype(np.int32)
            self._whole_bounds = low, high = low - self._origin, high - self._origin
            if jnp.result_type(float) == np.float32 and (high - low).max() > 4 * _EXACT_HALVES:
                raise ValueError(
                    "this algorithm holds integers as floats, and float32 cannot reach each value of a range "
                    f"{(high - low).max():,} wide: use 64 bits, or MMES or GA"
                )
            parts.append((jnp.asarray(low - 0.5, float), jnp.asarray(high + 0.5, float)))
            self.is_integer = np.arange(self.size) >= self._reals
            self.bounded = np.concatenate([np.broadcast_to(self.bounded, self._reals), np.ones(len(low), bool)])
        self.low, self.high = map(layout.joined, zip(*parts, strict=True))

    @property
    def scale(self) -> Array:
        """The unit of step sizes: each variable's range, or without one its scale."""
        if self.bounded.all():
            return self.high - self.low
        ranges = [(self.high - self.low)[self._reals :]] if self.size > self._reals else []
        return self._layout.joined([self._layout.real_scale, *ranges])

    def per_variable(self, factors: Array) -> Array:
        """One factor for all variables, or one for each real, as one for each variable."""
        if not factors.ndim:
            return jnp.full(self.size, factors)
        return jnp.pad(factors, (0, self.size - self._reals), constant_values=jnp.minimum(factors.max(), 1))

    def encode(self, variables: Variables) -> Array:
        """`[..., size]`."""
        parts = [variables.real] if self._reals else []
        if variables.integer is not None:
            parts.append(variables.integer - np.broadcast_to(self._origin, variables.integer.shape))
        return jnp.concatenate([part.astype(float) for part in parts], axis=-1)

    def decode(self, points: Array) -> Variables:
        """The candidates at these points inside the box."""
        if self._reals == self.size:
            return Variables(real=points)
        rounded = jnp.round(points[..., self._reals :]).astype(jnp.int32)
        low, high, origin = (np.broadcast_to(np.int32(a), rounded.shape) for a in (*self._whole_bounds, self._origin))
        reals = points[..., : self._reals] if self._reals else None
        return Variables(real=reals, integer=jnp.clip(rounded, low, high) + origin)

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
