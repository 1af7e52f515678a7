"""Sorting and measuring points with several objectives, `f[points, objectives]`, all minimized."""

__lazy_modules__ = ["moocore"]

from collections.abc import Iterable
from typing import Any

import chex
import jax.numpy as jnp
import moocore
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from evojax_es.core.fields import check_count, refusal
from evojax_es_kernels import crowding as crowding_kernel
from evojax_es_kernels import dominance, ordering
from evojax_es_kernels.platform import compiled

# By the number of objectives, the most points whose exact hypervolume takes a few tenths of a second at worst.
_MOST_EXACT_POINTS = {4: 30_000, 5: 5000, 6: 400, 7: 128, 8: 64, 9: 40, 10: 30} | dict.fromkeys(range(11, 32), 12)
# Beyond this, sampling the points' boxes is the more accurate approximation.
_MOST_OBJECTIVES_FOR_RAYS = 10
_SAMPLES = 2**16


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
    """The volume that the points dominate, up to the reference point. On the host.

    It is exact for up to three objectives, and for more while the front is small enough for that to be quick. Otherwise
    it is approximated, and the same points always give the same value.
    """
    return float(hypervolumes([f], reference)[0])


def hypervolumes(fronts: Iterable[Any], reference: Any) -> np.ndarray:
    """The `hypervolume` of each set of points, to compare them: if one must be approximated, all are."""
    reference = np.asarray(reference, float).ravel()
    objectives = len(reference)
    sets = [points[(points < reference).all(axis=1)] for points in (_on_host("f", f, objectives) for f in fronts)]
    if objectives in _MOST_EXACT_POINTS:
        sets = [moocore.filter_dominated(points) if len(points) else points for points in sets]
    is_exact = objectives <= 3 or all(len(points) <= _MOST_EXACT_POINTS.get(objectives, 0) for points in sets)

    def volume(points: np.ndarray) -> float:
        if not len(points):
            return 0.0
        if np.isinf(sides := reference - points).any():
            return np.inf
        if is_exact:
            return moocore.hypervolume(points, ref=reference)
        # Rays are spread evenly over all directions, which suits only objectives of one scale.
        scale = sides.max(axis=0)
        if objectives <= _MOST_OBJECTIVES_FOR_RAYS:
            share = moocore.hv_approx(-sides / scale, ref=0, nsamples=_SAMPLES, method="Rphi-FWE+")
        else:
            share = _union_of_boxes(sides / scale)
        with np.errstate(over="ignore", divide="ignore"):
            return np.exp(np.log(share) + np.log(scale).sum())

    return np.array([volume(points) for points in sets], float)


def _union_of_boxes(sides: np.ndarray) -> float:
    """Karp and Luby's estimate of the volume of boxes that share a corner at 0.

    Each box is sampled in proportion to its volume, and a sample that lies in k boxes counts 1/k.
    """
    ends, generator = np.cumsum(sides.prod(axis=1)), np.random.default_rng(0)
    owners = np.searchsorted(ends, (np.arange(_SAMPLES) + 0.5) / _SAMPLES * ends[-1])
    columns, total = np.ascontiguousarray(sides.T, np.float32), 0.0
    for chunk in np.array_split(owners, 16):
        samples = columns[:, chunk] * generator.random((len(columns), len(chunk)), np.float32)
        boxes = np.zeros(len(chunk))
        # A few boxes at a time stay in the cache.
        for start in range(0, len(sides), 128):
            inside = np.True_
            for sample, side in zip(samples, columns[:, start : start + 128], strict=True):
                inside &= sample <= side[:, None]
            boxes += inside.sum(axis=0)
        total += np.sum(1 / boxes)
    return float(ends[-1] * total / _SAMPLES)


def igd(f: Any, front: Any) -> float:
    """The mean distance from each point of `front` to the nearest point of `f`. On the host."""
    objectives = np.shape(front)[-1]
    points = _on_host("f", f, objectives)
    return float(moocore.igd(points, ref=_on_host("front", front, objectives))) if len(points) else np.inf


def _on_host(name: str, points: Any, objectives: int) -> np.ndarray:
    """Float64 points, without the failed ones."""
    array = np.asarray(points, float)
    if array.ndim != 2 or array.shape[1] != objectives:
        raise ValueError(f"{name} must have shape [points, {objectives}], got shape {array.shape}")
    return array[(array < np.inf).all(axis=1)]
