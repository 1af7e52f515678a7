"""A map of arrays, a map of a table, and their file."""

__lazy_modules__ = ["pandas"]

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from evojax_es.core.fields import check_choice, check_count, is_traced, refusal
from evojax_es.core.node import Node, describe, static
from evojax_es.som import tables
from evojax_es.storage import archive

LATTICES = ("rectangular", "hexagonal")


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

    def save(self, path: archive.FilePath) -> None:
        """Write the map to a file, which `som.load` opens."""
        _write(path, self, None)

    def _adjacent(self, first: Any, second: Any) -> Array:
        positions = jnp.asarray(self.positions)
        return abs(jnp.sum((positions[first] - positions[second]) ** 2, axis=-1) - 1) < 0.25


@dataclasses.dataclass(frozen=True, eq=False)
class TableMap:
    """The map of a DataFrame. It knows the columns by name, and scales later tables as it did the first."""

    scaled: Map  # among the numbers that `encode` gives
    encoding: tuple[tables.Column, ...]

    def __repr__(self) -> str:
        return f"TableMap(shape={self.shape}, lattice={self.lattice!r}, columns={describe(self.columns)})"

    @property
    def columns(self) -> list[Any]:
        """The names of the table's columns."""
        return [column.name for column in self.encoding]

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, columns) of the lattice."""
        return self.scaled.shape

    @property
    def lattice(self) -> str:
        """Rectangular or hexagonal."""
        return self.scaled.lattice

    @property
    def positions(self) -> np.ndarray:
        """Each unit's (x, y). Neighbours are at distance 1."""
        return self.scaled.positions

    @property
    def codebook(self) -> pd.DataFrame:
        """A row for each unit, in the table's own units. A text column has the unit's most frequent category."""
        return tables.decode(self.encoding, np.asarray(self.scaled.codebook, float))

    def encode(self, table: Any) -> np.ndarray:
        """A table's rows as the scaled numbers among which distances are measured."""
        return tables.encode(self.encoding, table)

    def save(self, path: archive.FilePath) -> None:
        """Write the map, with its columns and their scales, to a file that `som.load` opens."""
        _write(path, self.scaled, [column._asdict() for column in self.encoding])


def _write(path: archive.FilePath, som: Map, columns: list[dict[str, Any]] | None) -> None:
    if is_traced(som.codebook):
        raise ValueError("save needs the host, so it does not work under jit or vmap")
    shape, codebook = check_shape("shape", som.shape), np.asarray(som.codebook)
    archive.write(path, {"map": {"codebook": codebook, "shape": shape, "lattice": som.lattice, "columns": columns}})


def load(path: archive.FilePath) -> Map | TableMap:
    """Open a saved map, with NumPy arrays."""
    if (stored := archive.read(path)[1].get("map")) is None:
        raise ValueError(f"{path} holds runs, not a map: open it with es.load")
    som, columns = Map(stored["codebook"], stored["shape"], stored["lattice"]), stored["columns"]
    return som if columns is None else TableMap(som, tuple(tables.Column(**column) for column in columns))


def check_shape(name: str, shape: Any) -> tuple[int, int]:
    """A map's (rows, columns)."""
    if np.shape(shape) != (2,):
        raise refusal(name, shape, "(rows, columns)")
    return check_count(f"{name}[0]", shape[0]), check_count(f"{name}[1]", shape[1])


def checked_map(som: Map | TableMap) -> Map:
    """The map as one of arrays, with a unit for each place of its lattice."""
    som = som.scaled if isinstance(som, TableMap) else som
    if not isinstance(som, Map):
        raise TypeError("this function needs the lattice: pass the Map from train, or Map(codebook, shape, lattice)")
    check_choice("lattice", som.lattice, options=LATTICES)
    if math.prod(check_shape("shape", som.shape)) != len(som.codebook):
        raise ValueError(f"a map of shape {som.shape} needs {math.prod(som.shape)} units, got {len(som.codebook)}")
    return som
