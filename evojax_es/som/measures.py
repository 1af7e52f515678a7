"""Best-matching units, and the measures of a map. A `TableMap`'s distances are those of its scaled columns."""

__lazy_modules__ = ["pandas"]

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from evojax_es.core.fields import is_traced
from evojax_es.som.arrays import checked_samples, checked_units, unrounded
from evojax_es.som.maps import Map, TableMap, checked_map
from evojax_es.som.tables import is_table, refuse_packed
from evojax_es_kernels import nearest, ordering
from evojax_es_kernels.platform import compiled


def bmu(codebook: Map | TableMap | Array, data: Any, *, length: int | None = None) -> Any:
    """The index of each sample's best-matching unit: the nearest in the components it has, and the lowest of equals.

    A sample with no value or with an infinity, and a codebook that is not finite, raise a `ValueError`. Under `jit` or
    `vmap` they give -1. A `TableMap` gives a Series with the table's index, and NA for a row with no value.
    """
    if not isinstance(codebook, TableMap):
        return matches(codebook, data, length, allows_empty=False)
    owners = np.asarray(matches(codebook, data, length), np.int64)
    return pd.Series(pd.arrays.IntegerArray(owners, owners < 0), data.index if is_table(data) else None, name="unit")


def matches(codebook: Map | TableMap | Array, data: Any, length: int | None, allows_empty: bool = True) -> Array:
    """`bmu` as an array, with -1 for a sample with no value."""
    units, data = _units_and_samples(codebook, data, length)
    search = partial(_search, units, data, length, jnp.result_type(float), allows_empty=allows_empty)
    owners = unrounded(search, length, units, data)
    return jnp.maximum(owners, -1) if is_traced(owners) else owners


def quantization_error(codebook: Map | TableMap | Array, data: Any, *, length: int | None = None) -> Array:
    """The mean distance from a sample to its best-matching unit, in the components that it has."""
    (units, data), score_type = _units_and_samples(codebook, data, length), jnp.result_type(float)

    def measure() -> Array:
        samples = jnp.asarray(data)
        return _mean_distance(units, samples, _search(units, samples, length, score_type), length)

    return unrounded(measure, length, units, data)


def topographic_error(som: Map | TableMap, data: Any, *, length: int | None = None) -> Array:
    """The share of samples whose two nearest units are not neighbours: 4 on a rectangular lattice, 6 on a hexagonal."""
    lattice = checked_map(som).replace(codebook=None)
    (units, data), score_type = _units_and_samples(som, data, length), jnp.result_type(float)

    def measure() -> Array:
        search = partial(_search, units, jnp.asarray(data), length, score_type)
        best = search()
        return _share_apart(lattice, best, search(barred=best) if len(units) > 1 else best)

    return unrounded(measure, length, units, data)


def _units_and_samples(codebook: Any, data: Any, length: int | None) -> tuple[Any, Any]:
    if isinstance(codebook, TableMap):
        refuse_packed(length)
        codebook, data = codebook.scaled, codebook.encode(data)
    elif is_table(codebook):
        raise TypeError("a DataFrame of units lacks the scales of its columns: pass the map itself, not its codebook")
    units = checked_units(codebook.codebook if isinstance(codebook, Map) else codebook)
    return units, checked_samples(data, length, units.shape[1])


def _search(
    units: Any, data: Any, length: int | None, score_type: Any, barred: Array | None = None, allows_empty: bool = True
) -> Array:
    """`nearest.nearest` for any data. Where the values are known, it refuses those that match no unit."""

    def attempt(gaps: bool) -> Array:
        find = partial(_nearest, units, barred, length, gaps, score_type)
        return nearest.in_shares(find, data, sum(units.shape)) if barred is None else find(data)

    # The quicker search for complete data finds out by itself whether it will do.
    found = attempt(gaps=False)
    is_incomplete = found.min() < 0 if is_traced(found) else np.asarray(found).min() < 0
    if length is None:
        found = nearest.only_if(is_incomplete, partial(attempt, gaps=True), lambda: found)
    if not is_traced(is_incomplete) and is_incomplete:
        _refuse_unmatched(np.asarray(units), np.asarray(found), allows_empty)
    return found


def _refuse_unmatched(units: np.ndarray, owners: np.ndarray, allows_empty: bool) -> None:
    if not np.isfinite(units).all():
        raise ValueError(f"codebook must be finite, but unit {np.isfinite(units).all(axis=1).argmin()} is not")
    if (rows := np.flatnonzero(owners == nearest.UNMEASURED)).size:
        raise ValueError(f"data must be finite or NaN, but sample {rows[0]} is infinitely far from the units")
    if not allows_empty and (rows := np.flatnonzero(owners == nearest.EMPTY)).size:
        raise ValueError(f"sample {rows[0]} is all NaN, so it has no best-matching unit: leave such samples out")


@compiled("length", "gaps", "score_type")
def _nearest(units: Array, barred: Array | None, length: int | None, gaps: bool, score_type: Any, data: Array) -> Array:
    return nearest.nearest(units.astype(float), data, length, barred=barred, gaps=gaps, score_type=score_type)


@compiled("length")
def _mean_distance(units: Array, data: Array, owners: Array, length: int | None) -> Array:
    def measure(_: None, tile: tuple[Array, Array], _fresh: Array) -> tuple[None, Array]:
        rows, theirs = nearest.as_floats(tile[0], length, float), ordering.take(units, jnp.maximum(tile[1], 0))
        return None, jnp.linalg.norm(jnp.where(jnp.isnan(rows), 0, rows - theirs.astype(float)), axis=1)

    return _mean_of_matched(nearest.over_tiles(measure, None, (data, owners), units.shape[1])[1], owners)


@compiled()
def _share_apart(lattice: Map, best: Array, second: Array) -> Array:
    apart = ~lattice._adjacent(best, second) & (best != second)
    return _mean_of_matched(apart.astype(float), jnp.minimum(best, second))


def _mean_of_matched(values: Array, owners: Array) -> Array:
    """Samples with no value are left out. One that could not be measured makes the mean NaN."""
    return jnp.where(owners == nearest.UNMEASURED, jnp.nan, values).mean(where=owners != nearest.EMPTY)


def u_matrix(som: Map | TableMap) -> Array:
    """`[rows, columns]`: each unit's mean distance to its neighbours' vectors."""
    checked = checked_map(som)
    units = checked_units(checked.codebook)
    return unrounded(lambda: _u_matrix(checked.replace(codebook=units)), None, units)


@compiled()
def _u_matrix(som: Map) -> Array:
    units, (rows, columns) = som.codebook.astype(float), som.shape
    own = np.arange(rows * columns)
    row, column = np.divmod(own, columns)

    def distances(offset: Array) -> tuple[Array, Array]:
        other_row, other_column = row + offset[0], column + offset[1]
        inside = (other_row >= 0) & (other_row < rows) & (other_column >= 0) & (other_column < columns)
        other = jnp.where(inside, other_row * columns + other_column, own)
        adjacent = som._adjacent(own, other)
        return jnp.where(adjacent, jnp.linalg.norm(units - units[other], axis=1), 0), adjacent.astype(float)

    total, neighbours = jax.tree.map(
        lambda a: a.sum(axis=0), lax.map(distances, jnp.asarray(list(np.ndindex(3, 3))) - 1)
    )
    return (total / jnp.maximum(neighbours, 1)).reshape(som.shape)
