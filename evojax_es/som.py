"""Self-organizing maps, trained in batch.

Data is `[samples, dimension]` of numbers or booleans, or packed bits if `length` gives their number. NaN is a
missing value. Memory never grows with samples × units.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.bits import check_words
from evojax_es.core.fields import check_choice, check_count, check_number, is_traced, refusal
from evojax_es.core.node import Node, static
from evojax_es_kernels import nearest, ordering, random
from evojax_es_kernels.platform import compiled, is_tracing

LATTICES = ("rectangular", "hexagonal")
_LAST_RADIUS = 0.5
# A column needs more precision if its values are as crowded as if they lay within this many steps of rounding.
_FEWEST_STEPS = 4096
_ROWS_INSPECTED = 256


class Map(Node):
    """Units on a lattice, row by row. On a hexagonal one, the odd rows are shifted right by half a unit."""

    codebook: Array  # [rows · columns, dimension]
    shape: tuple[int, int] = static((1, 1))
    lattice: str = static("rectangular")

    @property
    def positions(self) -> np.ndarray:
        """Each unit's (x, y). Neighbours are at distance 1."""
        row, column = np.divmod(np.arange(math.prod(self.shape)), self.shape[1])
        hexagonal = self.lattice == "hexagonal"
        return np.stack([column + hexagonal * (row % 2) / 2, row * (math.sqrt(3) / 2 if hexagonal else 1.0)], axis=1)

    def _adjacent(self, first: Any, second: Any) -> Array:
        positions = jnp.asarray(self.positions)
        return abs(jnp.sum((positions[first] - positions[second]) ** 2, axis=-1) - 1) < 0.25


def check_shape(name: str, shape: Any) -> tuple[int, int]:
    """A map's (rows, columns)."""
    if np.shape(shape) != (2,):
        raise refusal(name, shape, "(rows, columns)")
    return check_count(f"{name}[0]", shape[0]), check_count(f"{name}[1]", shape[1])


def _as_array(values: Any) -> Any:
    """An array in the precision that it came in, which `jnp.asarray` would cut to 32 bits."""
    if isinstance(values, Array):
        return values
    return jnp.asarray(values) if any(map(is_traced, jax.tree.leaves(values))) else np.asarray(values)


def _may_round(array: Any, dtype: Any) -> bool:
    """Whether the array's type has values that this type of float lacks."""
    is_whole = jnp.issubdtype(array.dtype, jnp.integer)
    return array.dtype.itemsize + is_whole > np.dtype(dtype).itemsize


def _fits(array: Any, dtype: Any) -> bool:
    """Whether this type of float keeps the values of each column apart, and their squares in range."""
    if is_traced(array) or not _may_round(array, dtype):
        return True
    rows = np.sort(np.asarray(array)[:: -(-len(array) // _ROWS_INSPECTED)], axis=0)
    limits, is_whole, sizes = np.finfo(dtype), rows.dtype.kind in "iu", abs(rows.astype(float))
    largest = sizes.max(initial=0, where=np.isfinite(sizes))
    if largest and not limits.tiny ** (1 / 3) < largest < limits.max ** (1 / 3):
        return False
    with np.errstate(invalid="ignore"):
        steps = np.diff(rows.astype(np.uint64) if is_whole else rows, axis=0)
        is_rounded = sizes >= 2 / limits.eps if is_whole else abs(rows.astype(dtype) - rows) > 0
    crowded = (steps > 0) & (steps < sizes[1:] * limits.eps * _FEWEST_STEPS / len(rows))
    return not np.any(is_rounded.any(axis=0) & (4 * crowded.sum(axis=0) > np.sum(steps > 0, axis=0)))


def _numbers(name: str, array: Any) -> Any:
    """The array, unless the most precision that can be had would run its values together."""
    if array.dtype.kind in "OSUMmc":
        raise TypeError(f"{name} must be real numbers or booleans, with NaN for a missing value, got {array.dtype}")
    dtype = jnp.result_type(float) if is_tracing() else np.dtype(float)
    if not _fits(array, dtype):
        remedy = "" if dtype.itemsize == 8 else ", turn on jax_enable_x64, or make this call outside jit and vmap"
        raise ValueError(f"{dtype} cannot tell the values of {name} apart: shift and scale them to near 1{remedy}")
    if is_traced(array) and _may_round(array, dtype) and jnp.issubdtype(array.dtype, jnp.integer):
        # Nothing can be refused here, but an infinity gives no answer in place of a wrong one.
        floats = array.astype(dtype)
        return jnp.where(abs(floats) < 2 / jnp.finfo(dtype).eps, floats, jnp.inf)
    return array


def _samples(data: Any, length: int | None, dimension: int | None = None) -> Any:
    data = _as_array(data) if length is None else jnp.asarray(data)
    if data.ndim != 2 or 0 in data.shape:
        raise ValueError(f"data must have shape [samples, dimension], with at least one sample, got shape {data.shape}")
    if length is not None:
        check_words(data, length)
    if dimension not in (None, length or data.shape[1]):
        raise ValueError(f"data must have the codebook's dimension {dimension}, got {length or data.shape[1]}")
    return _numbers("data", data) if length is None else data


def _units(codebook: Map | Array) -> Any:
    units = _as_array(codebook.codebook if isinstance(codebook, Map) else codebook)
    if units.ndim != 2 or 0 in units.shape:
        raise ValueError(f"codebook must have shape [units, dimension], got shape {units.shape}")
    return _numbers("codebook", units)


def _units_and_samples(codebook: Map | Array, data: Any, length: int | None) -> tuple[Any, Any]:
    units = _units(codebook)
    return units, _samples(data, length, units.shape[1])


def _unrounded(measure: Callable[[], Array], length: int | None, *arrays: Any) -> Array:
    """`measure()`, in 64 bits if JAX would round these arrays. The result has JAX's usual precision."""
    if is_tracing() or length is not None or not any(_may_round(array, jnp.result_type(float)) for array in arrays):
        return measure()
    with jax.enable_x64(True):
        measured = np.asarray(measure())
    return jnp.asarray(measured)


def train(
    key: Array,
    data: Any,
    shape: tuple[int, int],
    *,
    epochs: int = 10,
    lattice: str = "rectangular",
    radius: tuple[Any, Any] | None = None,
    length: int | None = None,
) -> Map:
    """A map whose units start at random samples.

    In each epoch, every unit becomes the mean of the samples, weighted by a Gaussian of the lattice distance to their
    best-matching units. Its deviation falls geometrically from `radius[0]` to `radius[1]`: by default from half the
    longer side to 0.5. Each component is the mean of the samples that have it, and one with no weight stays as it is.

    Data that 32 bits would run together, such as timestamps, is trained in 64, and gives a NumPy codebook. An infinity,
    or a column with no value, raises a `ValueError`; under `jit` or `vmap` the codebook is NaN.
    """
    shape, lattice = check_shape("shape", shape), check_choice("lattice", lattice, options=LATTICES)
    radius = (max(shape) / 2, _LAST_RADIUS) if radius is None else radius
    if not isinstance(radius, tuple | list) or len(radius) != 2:
        raise refusal("radius", radius, "(first, last)")
    first, last = (check_number("radius", one, above=0) for one in radius)
    data, epochs = _samples(data, length), check_count("epochs", epochs)
    gaps = _has_gaps(data)
    training = partial(
        _train, key, data, shape, lattice, epochs, first, last, length, None if is_traced(gaps) else gaps
    )
    if length is not None or _fits(data, jnp.result_type(float)):
        trained, valid = training()
    else:
        with jax.enable_x64(True):
            trained, valid = jax.device_get(training())
    if not is_traced(valid) and not valid:
        raise ValueError("data must be finite or NaN, with a value in every column, and not overflow when squared")
    return trained


def _has_gaps(data: Any) -> Any:
    if not jnp.issubdtype(data.dtype, jnp.floating):
        return False
    found = data.__array_namespace__().isnan(data).any()
    return found if is_traced(found) else bool(found)


@compiled("shape", "lattice", "epochs", "length", "known_gaps")
def _train(
    key: Array,
    data: Array,
    shape: tuple[int, int],
    lattice: str,
    epochs: int,
    first: Array,
    last: Array,
    length: int | None,
    known_gaps: bool | None,
) -> tuple[Map, Array]:
    count, gaps = math.prod(shape), _has_gaps(data) if known_gaps is None else known_gaps
    # Different samples as far as they go: one from each stretch of the data, in random order.
    stretch = max(len(data) // count, 1)
    stretches = ordering.order([random.words(key, (count,))])
    starts = (stretches * stretch + random.below(key, (count,), stretch, stream=2)) % len(data)
    drawn = nearest.as_floats(ordering.take(data, starts), length, float)
    units = nearest.only_if(
        gaps,
        lambda: jnp.where(jnp.isnan(drawn), jnp.nanmean(data, 0, drawn.dtype, keepdims=True), drawn),
        lambda: drawn,
    )
    positions = jnp.asarray(Map(units, shape, lattice).positions)
    centre = units.mean(axis=0)
    # Bits cannot lie far from the origin and close together, which is what fools a matrix product.
    is_bits = length is not None or data.dtype == bool

    def epoch(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        units, _ = carry
        radius = last * (first / last) ** ((epochs - 1 - index).astype(float) / max(epochs - 1, 1))
        # Near-ties are many while the map is still smooth, and matter only at the end.
        find = partial(nearest.nearest, units, data, length, exact=False if is_bits else index == epochs - 1)
        owners = nearest.only_if(gaps, partial(find, gaps=True), find)
        totals = nearest.totals(data, owners, count, centre, length, gaps=gaps is not False)
        weighted = _smoothed(totals, positions, radius)
        weight = nearest.only_if(
            gaps,
            lambda: _smoothed(nearest.counts_present(data, owners, count, units.dtype), positions, radius),
            lambda: jnp.broadcast_to(weighted[:, -1:], units.shape),
        )
        has_weight = weight > math.sqrt(jnp.finfo(weight.dtype).tiny)
        valid = jnp.bool(True) if is_bits else jnp.isfinite(totals).all() & (owners.min() != nearest.UNMEASURED)
        return jnp.where(has_weight, centre[None] + weighted[:, :-1] / weight, units), valid

    units, valid = lax.fori_loop(0, epochs, epoch, (units, jnp.bool(True)))
    return Map(units if is_bits else jnp.where(valid, units, jnp.nan), shape, lattice), valid


def _smoothed(rows: Array, positions: Array, radius: Array) -> Array:
    """For each unit, the sum of all units' rows, weighted by a Gaussian of their distance on the lattice."""

    def smooth(_: None, some: Array, _fresh: Array) -> tuple[None, Array]:
        squares = sum((some[:, axis, None] - positions[None, :, axis]) ** 2 for axis in range(2))
        return None, jnp.matmul(jnp.exp(-squares / (2 * radius**2)), rows, precision="highest")

    return nearest.over_tiles(smooth, None, positions, len(positions))[1]


def bmu(codebook: Map | Array, data: Array, *, length: int | None = None) -> Array:
    """The index of each sample's best-matching unit: the nearest in the components it has, and the lowest of equals.

    A sample with no value or with an infinity, and a codebook that is not finite, raise a `ValueError`. Under `jit` or
    `vmap` they give -1.
    """

    units, data = _units_and_samples(codebook, data, length)
    search = partial(_search, units, data, length, jnp.result_type(float), allows_empty=False)
    owners = _unrounded(search, length, units, data)
    return jnp.maximum(owners, -1) if is_traced(owners) else owners


def quantization_error(codebook: Map | Array, data: Array, *, length: int | None = None) -> Array:
    """The mean distance from a sample to its best-matching unit, in the components that it has."""
    (units, data), score_type = _units_and_samples(codebook, data, length), jnp.result_type(float)

    def measure() -> Array:
        samples = jnp.asarray(data)
        return _mean_distance(units, samples, _search(units, samples, length, score_type), length)

    return _unrounded(measure, length, units, data)


def topographic_error(som: Map, data: Array, *, length: int | None = None) -> Array:
    """The share of samples whose two nearest units are not neighbours: 4 on a rectangular lattice, 6 on a hexagonal."""
    (units, data), score_type = _units_and_samples(_checked(som), data, length), jnp.result_type(float)

    def measure() -> Array:
        search = partial(_search, units, jnp.asarray(data), length, score_type)
        best = search()
        return _share_apart(som.replace(codebook=None), best, search(barred=best) if len(units) > 1 else best)

    return _unrounded(measure, length, units, data)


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


def u_matrix(som: Map) -> Array:
    """`[rows, columns]`: each unit's mean distance to its neighbours' vectors."""
    units = _units(_checked(som))
    return _unrounded(lambda: _u_matrix(som.replace(codebook=units)), None, units)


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


def _checked(som: Map) -> Map:
    if not isinstance(som, Map):
        raise TypeError("this measure needs the lattice: pass the Map from train, or Map(codebook, shape, lattice)")
    check_choice("lattice", som.lattice, options=LATTICES)
    if math.prod(check_shape("shape", som.shape)) != len(som.codebook):
        raise ValueError(f"a map of shape {som.shape} needs {math.prod(som.shape)} units, got {len(som.codebook)}")
    return som
