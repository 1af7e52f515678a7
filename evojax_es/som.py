"""Self-organizing maps, trained in batch.

Data is `[samples, dimension]` of numbers or booleans, or packed bits if `length` gives their number. Memory never
grows with samples × units.
"""

import math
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
from evojax_es_kernels.platform import compiled

LATTICES = ("rectangular", "hexagonal")
_LAST_RADIUS = 0.5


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


def _samples(data: Any, length: int | None, dimension: int | None = None) -> Array:
    data = jnp.asarray(data)
    if data.ndim != 2 or 0 in data.shape:
        raise ValueError(f"data must have shape [samples, dimension], with at least one sample, got shape {data.shape}")
    if length is not None:
        check_words(data, length)
    if dimension not in (None, length or data.shape[1]):
        raise ValueError(f"data must have the codebook's dimension {dimension}, got {length or data.shape[1]}")
    return data


def _units(codebook: Map | Array) -> Array:
    units = jnp.asarray(codebook.codebook if isinstance(codebook, Map) else codebook, float)
    if units.ndim != 2 or 0 in units.shape:
        raise ValueError(f"codebook must have shape [units, dimension], got shape {units.shape}")
    return units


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
    longer side to 0.5. A unit with no weight keeps its vector.
    """
    shape, lattice = check_shape("shape", shape), check_choice("lattice", lattice, options=LATTICES)
    radius = (max(shape) / 2, _LAST_RADIUS) if radius is None else radius
    if not isinstance(radius, tuple | list) or len(radius) != 2:
        raise refusal("radius", radius, "(first, last)")
    first, last = (check_number("radius", one, above=0) for one in radius)
    trained, valid = _train(key, data, shape, lattice, check_count("epochs", epochs), first, last, length)
    if not is_traced(valid) and not valid:
        raise ValueError("data must be finite, but it holds NaN or an infinity")
    return trained


@compiled("shape", "lattice", "epochs", "length")
def _train(
    key: Array,
    data: Array,
    shape: tuple[int, int],
    lattice: str,
    epochs: int,
    first: Array,
    last: Array,
    length: int | None,
) -> tuple[Map, Array]:
    data, count = _samples(data, length), math.prod(shape)
    # Different samples as far as they go: one from each stretch of the data, in random order.
    stretch = max(len(data) // count, 1)
    stretches = ordering.order([random.words(key, (count,))])
    starts = (stretches * stretch + random.below(key, (count,), stretch, stream=2)) % len(data)
    units = nearest.as_floats(ordering.take(data, starts), length, float)
    positions = jnp.asarray(Map(units, shape, lattice).positions)
    centre = units.mean(axis=0)
    # Bits cannot lie far from the origin and close together, which is what fools a matrix product.
    is_bits = length is not None or data.dtype == bool

    def epoch(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        units, _ = carry
        radius = last * (first / last) ** ((epochs - 1 - index).astype(float) / max(epochs - 1, 1))
        # Near-ties are many while the map is still smooth, and matter only at the end.
        owners = nearest.nearest(units, data, length, exact=False if is_bits else index == epochs - 1)
        totals = nearest.totals(data, owners, count, centre, length)

        def smooth(_: None, some: Array, _fresh: Array) -> tuple[None, Array]:
            squares = sum((some[:, axis, None] - positions[None, :, axis]) ** 2 for axis in range(2))
            return None, jnp.matmul(jnp.exp(-squares / (2 * radius**2)), totals, precision="highest")

        _, weighted = nearest.over_tiles(smooth, None, positions, count)
        weight = weighted[:, -1:]
        has_weight = weight > math.sqrt(jnp.finfo(weight.dtype).tiny)
        return jnp.where(has_weight, centre[None] + weighted[:, :-1] / weight, units), jnp.isfinite(totals).all()

    units, valid = lax.fori_loop(0, epochs, epoch, (units, jnp.bool(True)))
    return Map(units, shape, lattice), valid


def bmu(codebook: Map | Array, data: Array, *, length: int | None = None) -> Array:
    """The index of each sample's best-matching unit: the nearest, and the lowest of equals."""
    find, shape = partial(_bmu, codebook, length), np.shape(getattr(codebook, "codebook", codebook))
    return nearest.in_shares(find, data, sum(shape)) if np.ndim(data) == 2 else find(data)


@compiled("length")
def _bmu(codebook: Map | Array, length: int | None, data: Array) -> Array:
    units = _units(codebook)
    return nearest.nearest(units, _samples(data, length, units.shape[1]), length)


@compiled("length")
def quantization_error(codebook: Map | Array, data: Array, *, length: int | None = None) -> Array:
    """The mean distance from a sample to its best-matching unit."""
    units = _units(codebook)

    def measure(_: None, tile: tuple[Array, Array], _fresh: Array) -> tuple[None, Array]:
        return None, jnp.linalg.norm(nearest.as_floats(tile[0], length, float) - ordering.take(units, tile[1]), axis=1)

    owners = bmu(units, data, length=length)
    return nearest.over_tiles(measure, None, (jnp.asarray(data), owners), units.shape[1])[1].mean()


@compiled("length")
def topographic_error(som: Map, data: Array, *, length: int | None = None) -> Array:
    """The share of samples whose two nearest units are not neighbours: 4 on a rectangular lattice, 6 on a hexagonal."""
    best = bmu(_checked(som), data, length=length)
    second = nearest.nearest(_units(som), jnp.asarray(data), length, barred=best)
    return jnp.mean((~som._adjacent(best, second) & (best != second)).astype(float))


@compiled()
def u_matrix(som: Map) -> Array:
    """`[rows, columns]`: each unit's mean distance to its neighbours' vectors."""
    units, (rows, columns) = _units(_checked(som)), som.shape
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
