"""A table's columns as scaled numbers, and those numbers as a table again."""

__lazy_modules__ = ["pandas"]

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evojax_es_kernels.platform import is_tracing

_MOST_TEXTS = 20
# Values this close, relative to their size, differ by rounding alone.
_ROUNDING = 4 * np.finfo(float).eps
# What pandas infers of a column's values.
_NUMBERS = ("boolean", "decimal", "empty", "floating", "integer", "integer-na", "mixed-integer-float")
_TEXTS = ("categorical", "mixed", "mixed-integer", "string")


class Column(NamedTuple):
    """A column enters distances as `(value − centre) / scale`. Text is a value of 0 or 1 for each category.

    A column that never varied has a scale of 0, and is left out.
    """

    name: Any
    centre: float
    scale: float
    categories: tuple[Any, ...] | None = None

    @property
    def width(self) -> int:
        """How many components of a unit it takes."""
        return 0 if not self.scale else len(self.categories) if self.categories else 1


def is_table(data: Any) -> bool:
    """Whether this is a DataFrame, without importing pandas for those who have none."""
    return "pandas" in sys.modules and isinstance(data, pd.DataFrame)


def refuse_packed(length: int | None) -> None:
    """A table has no packed bits."""
    if length is not None:
        raise ValueError("length is for packed bits, which are no table and take no scale: leave it out")


def plain(label: Any) -> Any:
    """A name or a category as a file can hold it."""
    if isinstance(label, tuple):
        return tuple(map(plain, label))
    label = label.item() if isinstance(label, np.generic) else label
    return label if type(label) in (bool, int, float, str) else str(label)


def holds_numbers(values: pd.Series) -> bool:
    """Whether the column has only numbers or booleans, apart from missing values."""
    return pd.api.types.infer_dtype(values) in _NUMBERS


def encoding_of(data: Any, is_scaled: bool) -> tuple[Column, ...]:
    """How each column of this table is to enter distances."""
    table = _as_table(data)
    encoding = tuple(
        _of_numbers(name, values) if holds_numbers(values) else _of_texts(name, values)
        for name, values in by_name(table, list(map(plain, table.columns))).items()
    )
    if not any(column.width for column in encoding):
        raise ValueError(f"a map needs rows that differ, but no column of this table of shape {table.shape} varies")
    return encoding if is_scaled else tuple(column._replace(scale=float(column.scale > 0)) for column in encoding)


def encode(encoding: Sequence[Column], data: Any) -> np.ndarray:
    """`[rows, components]` in float64, with NaN for a missing value. A DataFrame's columns are found by name."""
    table = _as_table(data, [column.name for column in encoding])
    used = [column for column in encoding if column.width]
    found = by_name(table, [column.name for column in used])
    return np.column_stack([_encoded(column, found[column.name]) for column in used])


def decode(encoding: Sequence[Column], units: np.ndarray) -> pd.DataFrame:
    """Encoded rows in the table's own units."""
    parts = np.split(units, np.cumsum([column.width for column in encoding])[:-1], axis=1)
    table = pd.DataFrame({column.name: _decoded(column, part) for column, part in zip(encoding, parts, strict=True)})
    return table.rename_axis("unit")


def by_name(table: pd.DataFrame, names: Sequence[Any]) -> dict[Any, pd.Series]:
    """These columns, each of which the table must have once."""
    present = list(map(plain, table.columns))
    if lacking := [name for name in names if name not in present]:
        raise ValueError(f"the table has no column {', '.join(map(repr, lacking))}: its columns are {present}")
    if repeated := [name for name in names if present.count(name) > 1]:
        raise ValueError(f"the table has several columns named {repeated[0]!r}: rename or drop one")
    return {name: table.iloc[:, present.index(name)] for name in names}


def _as_table(data: Any, names: list[Any] | None = None) -> pd.DataFrame:
    if is_tracing():
        raise ValueError("a table is scaled outside jit and vmap: pass som.scaled and som.encode(table) to those")
    if is_table(data):
        return data
    if len(shape := np.shape(data)) != 2 or (names and shape[1] != len(names)):
        columns = f"the columns {names}" if names else "a column for each component"
        raise ValueError(f"data must be a DataFrame, or an array with {columns}, got shape {shape}")
    return pd.DataFrame(data if isinstance(data, list) else np.asarray(data), columns=names)


def _of_numbers(name: Any, values: pd.Series) -> Column:
    numbers = _as_floats(name, values)
    numbers = numbers[~np.isnan(numbers)]
    if not numbers.size:
        return Column(name, np.nan, 0.0)
    # Divided by its size, a column cannot overflow when squared.
    size = float(abs(numbers).max()) or 1.0
    if np.ptp(relative := numbers / size) <= _ROUNDING:
        return Column(name, float(numbers[0]), 0.0)
    return Column(name, size * float(relative.mean()), size * float(relative.std()))


def _of_texts(name: Any, values: pd.Series) -> Column:
    if (kind := pd.api.types.infer_dtype(values)) not in _TEXTS:
        raise TypeError(f"column {name!r} holds {kind} values, not real numbers or text: convert it, or drop it")
    codes, labels = factorized(values)
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    if kind != "categorical":
        _refuse_unlike_categories(name, labels, counts)
    # The variances of its categories' values then add up to 1, as much as a column of numbers has.
    shares = counts / max(int(counts.sum()), 1)
    return Column(name, 0.0, float(np.sqrt(np.sum(shares * (1 - shares)))), tuple(labels))


def _refuse_unlike_categories(name: Any, labels: list[Any], counts: np.ndarray) -> None:
    remedy = "or mark it with astype('category')"
    is_number = pd.to_numeric(pd.Series(labels, dtype=str).str.replace(",", ""), errors="coerce").notna().to_numpy()
    if 2 * counts[is_number].sum() > counts.sum():
        raise TypeError(
            f"column {name!r} holds numbers as text, and among them {labels[is_number.argmin()]!r}: convert it with "
            f"pd.to_numeric(errors='coerce'), or with read_csv's decimal= and na_values=, {remedy}"
        )
    if len(labels) > _MOST_TEXTS or 2 < len(labels) == counts.sum():
        raise ValueError(
            f"column {name!r} has {len(labels)} different texts in {counts.sum()} rows, like names and unlike "
            f"categories: make it the index, drop it, {remedy}"
        )


def factorized(values: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each row's index among the column's labels, and those in order. A missing or blank value has -1."""
    try:
        codes, found = pd.factorize(values, sort=True)
    except TypeError:  # values that have no hash or no order, such as lists
        codes, found = pd.factorize(values.map(str, na_action="ignore"), sort=True)
    each = list(map(plain, found))
    places = {label: place for place, label in enumerate(dict.fromkeys(one for one in each if str(one).strip()))}
    return np.array([*(places.get(label, -1) for label in each), -1])[codes], list(places)


def categorical(codes: Any, labels: Sequence[Any]) -> pd.Categorical:
    """The inverse of `factorized`."""
    return pd.Categorical.from_codes(codes, pd.Index(labels, tupleize_cols=False))


def _as_floats(name: Any, values: pd.Series) -> np.ndarray:
    if not holds_numbers(values) and values.notna().any():
        raise TypeError(f"column {name!r} must hold numbers, as it did in training, but its type is {values.dtype}")
    numbers = values.to_numpy(float, na_value=np.nan)
    if rows := np.flatnonzero(np.isinf(numbers)).tolist():
        raise ValueError(f"column {name!r} is infinite in row {values.index[rows[0]]}: NaN would leave the value out")
    return numbers


def _encoded(column: Column, values: pd.Series) -> np.ndarray:
    if column.categories is None:
        return (_as_floats(column.name, values) - column.centre) / column.scale
    codes, labels = factorized(values)
    places = {category: place for place, category in enumerate(column.categories)}
    if unknown := [label for label in labels if label not in places]:
        raise ValueError(
            f"column {column.name!r} has {unknown[0]!r}, but the map was trained on {list(places)}: "
            "NaN would leave the value out"
        )
    own = np.array([*map(places.get, labels), -1])[codes, None]
    return np.where(own < 0, np.nan, (own == np.arange(column.width)) / column.scale)


def _decoded(column: Column, part: np.ndarray) -> Any:
    if column.categories:
        codes = part.argmax(axis=1) if column.width else np.zeros(len(part), int)
        return categorical(codes, column.categories)
    if column.width:
        return column.centre + column.scale * part[:, 0]
    return np.full(len(part), column.centre if column.categories is None else np.nan)
