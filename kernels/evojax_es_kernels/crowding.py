"""Crowding distances of all fronts at once, in linear memory."""

import jax
import jax.numpy as jnp
from jax import Array

from evojax_es_kernels import ordering


def distances(values: Array, ranks: Array) -> Array:
    """For `values[points, objectives]`: the sum over objectives of the gap around each point, within its front."""
    gaps, alone = jax.vmap(_gaps, in_axes=(1, None))(values, ranks)
    return jnp.where(alone[0], jnp.inf, gaps.sum(axis=0))


def _gaps(values: Array, ranks: Array) -> tuple[Array, Array]:
    """One objective's share, and which points have a front to themselves."""
    size = len(values)
    permutation = ordering.order([ordering.key_below(ranks, size), *ordering.keys_of(values)])
    values, ranks = ordering.take(values, permutation), ordering.take(ranks, permutation)
    finite = jnp.isfinite(values)
    ends_front = ordering.differs_from_next([ranks])
    # The finite values of a front are spaced among themselves; an infinite one adds nothing.
    is_last = ordering.differs_from_next([ranks, finite])
    is_first = jnp.roll(is_last, 1)
    # Halved, so that no difference overflows.
    halves = values / 2
    lowest = jnp.zeros_like(values).at[jnp.where(is_first & finite, ranks, size)].set(halves, mode="drop")
    highest = jnp.zeros_like(values).at[jnp.where(is_last & finite, ranks, size)].set(halves, mode="drop")
    extent = ordering.take(highest - lowest, ranks)
    gaps = jnp.where(is_first | is_last, jnp.inf, (jnp.roll(halves, -1) - jnp.roll(halves, 1)) / extent)
    gaps = jnp.where(finite & (extent > 0), gaps, 0)
    return ordering.put_back(gaps, permutation), ordering.put_back(ends_front & jnp.roll(ends_front, 1), permutation)
