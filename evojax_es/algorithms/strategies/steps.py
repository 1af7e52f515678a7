"""What the strategies share for real variables: limits on step sizes, and steps that end inside the bounds."""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from evojax_es import mutation
from evojax_es.core.layout import Layout

STEP_SIZE_HELP = "The first standard deviation, as a fraction of each variable's range (or of its scale)."
_WIDEST_ON_A_PLATEAU = 1e12


def limit(steps: Array, layout: Layout, floor: ArrayLike = 0.0) -> Array:
    """Keep step sizes, one or one per variable, above 0 and at most the range. Without a range, far from overflow."""
    info = jnp.finfo(steps.dtype)
    bounded = layout.has_range
    if bounded.all() or not bounded.any() or steps.shape[-1:] != bounded.shape:
        cap: ArrayLike = 1.0 if bounded.all() else math.sqrt(info.max)
    else:
        cap = jnp.broadcast_to(jnp.where(bounded, 1.0, math.sqrt(info.max)), steps.shape)
    return jnp.minimum(jnp.maximum(steps, jnp.maximum(floor, info.tiny / info.eps)), cap)


def stretched(steps: Array, factors: Array, widening: ArrayLike) -> Array:
    """Steps times factors, within a limit: those of a variable that has no effect would grow without end."""
    factors, widest = (jnp.broadcast_to(one, steps.shape) for one in (factors, _WIDEST_ON_A_PLATEAU * widening))
    return jnp.minimum(steps * factors, jnp.maximum(steps, widest))


def move(x: Array, steps: Array, normal: Array, layout: Layout) -> Array:
    """x + steps · range · normal, reflected at the bounds. `normal` has a row for each offspring."""
    has_low, has_high = layout.finite
    if not (has_low & has_high).all():
        # One step size may serve variables with and without a range.
        steps = limit(jnp.broadcast_to(steps, normal.shape), layout)
    x, steps, scale = (jnp.broadcast_to(array, normal.shape) for array in (x, steps, layout.real_scale))
    moved = x + steps * scale * normal
    return mutation.reflect(moved, *layout.real_bounds) if (has_low | has_high).any() else moved
