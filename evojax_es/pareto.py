"""Sorting and measuring points with several objectives, `f[points, objectives]`, all minimized."""

from typing import Any

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from evojax_es.core.fields import check_count, refusal
from evojax_es_kernels import crowding as crowding_kernel
from evojax_es_kernels import dominance, ordering
from evojax_es_kernels.platform import compiled


def _checked(f: ArrayLike, per_point: ArrayLike | None) -> Array:
    f = jnp.asarray(f)
    chex.assert_rank(f, 2, custom_message="f must be [points, objectives]", exception_type=ValueError)
    if per_point is not None:
        chex.assert_shape(jnp.asarray(per_point), f.shape[:1], exception_type=ValueError)
    return f


@compiled()
def rank(f: Array, violation: Array | None = None) -> Array:
    """Each point's front: 0 if nothing dominates it, else one more than the highest front that does.

    Points with a `violation` above 0 follow all the others, in fronts of equal violation. Rows with NaN come last.
    """
    f = _checked(f, violation)
    if len(f) == 0:
        return jnp.zeros(0, jnp.int32)
    failed = jnp.isnan(f).any(axis=1)
    if violation is None:
        return _rank_with_last(f, failed)
    violation = jnp.where(failed, jnp.nan, jnp.asarray(violation, float))
    feasible = violation <= 0
    by_objectives = _rank_with_last(f, ~feasible)
    by_violation = dominance.rank([ordering.keys_of(jnp.where(feasible, 0, violation))])
    # The feasible points, if there are any, hold front 0 of the violations.
    return jnp.where(feasible, by_objectives, by_violation + jnp.max(jnp.where(feasible, by_objectives, 0)))


def _rank_with_last(f: Array, last: Array) -> Array:
    keys = [jnp.where(last[None], ordering.LAST, key) for key in ordering.keys_of(f.T)]
    return dominance.rank([[key[column] for key in keys] for column in range(f.shape[1])])


@compiled()
def crowding(f: Array, rank: Array | None = None) -> Array:
    """Each point's crowding distance within its front. Without `rank`, all points are one front.

    It is the sum over objectives of the gap between the point's neighbours, as a share of the front's extent. The
    ends of an objective, and a point alone, get infinity. A constant objective or a value not finite adds nothing.
    """
    f = _checked(f, rank)
    values = f if jnp.issubdtype(f.dtype, jnp.floating) else f.astype(float)
    if len(f) == 0:
        return jnp.zeros(0, values.dtype)
    return crowding_kernel.distances(values, jnp.zeros(len(f), jnp.int32) if rank is None else jnp.asarray(rank))


@compiled("k")
def select(f: Array, k: int, violation: Array | None = None) -> Array:
    """The indices of the best `k` points, best first: by front, then by larger crowding distance, then by index."""
    f = _checked(f, violation)
    if check_count("k", k) > len(f):
        raise refusal("k", k, f"at most the {len(f)} points")
    fronts = rank(f, violation)
    return ordering.order([ordering.key_below(fronts, len(f)), *ordering.keys_of(-crowding(f, fronts))])[:k]


def hypervolume(f: Any, reference: Any) -> float:
    """The exact volume that the points dominate, up to the reference point. On the host."""
    import moocore

    points = _on_host("f", f, np.size(reference))
    return float(moocore.hypervolume(points, ref=np.asarray(reference, float))) if len(points) else 0.0


def igd(f: Any, front: Any) -> float:
    """The mean distance from each point of `front` to the nearest point of `f`. On the host."""
    import moocore

    objectives = np.shape(front)[-1]
    points = _on_host("f", f, objectives)
    return float(moocore.igd(points, ref=_on_host("front", front, objectives))) if len(points) else np.inf


def _on_host(name: str, points: Any, objectives: int) -> np.ndarray:
    """Float64 points, without the failed ones."""
    array = np.asarray(points, float)
    if array.ndim != 2 or array.shape[1] != objectives:
        raise ValueError(f"{name} must have shape [points, {objectives}], got shape {array.shape}")
    return array[(array < np.inf).all(axis=1)]
