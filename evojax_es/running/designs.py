"""Designs from a user's table: starting points for `x0=`, and with their results for `known=`."""

import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from evojax_es.core import points
from evojax_es.core.comparison import Evaluation
from evojax_es.core.layout import Layout
from evojax_es.core.problem import received
from evojax_es.core.spaces import Categorical, Real
from evojax_es.loop import record
from evojax_es.storage.sheets import Sheet

_ROUNDING = 1e-9  # a spreadsheet keeps 15 digits, and often writes fewer


def starts(space: Any, layout: Layout, x0: Any) -> list[Any] | None:
    """The arrays of `x0`: a point or a batch in the space's structure, or a table."""
    structure, pandas = layout.form.structure, sys.modules.get("pandas")
    is_records = isinstance(x0, list | tuple) and x0 and all(isinstance(one, Mapping) for one in x0)
    if is_records and not isinstance(space, list | tuple):
        # Each may be in the space's own structure, or else a row of a table.
        if isinstance(space, Mapping) and all(one.keys() == space.keys() for one in x0):
            return jax.tree.map(lambda *rows: np.concatenate(rows), *(points.check_start(space, layout, x) for x in x0))
        return _read(space, layout, x0, "x0")[1]
    if pandas and isinstance(x0, pandas.DataFrame | pandas.Series):
        # For a lone array, any columns serve.
        labels = map(str, x0.index if x0.ndim == 1 else x0.columns)
        if structure.num_nodes > 1 or _variables(layout).keys() & set(labels):
            return _read(space, layout, x0, "x0")[1]
    if isinstance(x0, str | os.PathLike) and not _is_meant_as_a_level(x0, layout):
        return _read(space, layout, x0, "x0")[1]
    return points.check_start(space, layout, x0)


def _is_meant_as_a_level(text: Any, layout: Layout) -> bool:
    """Of a lone `Categorical`, whose levels may well be the names of files."""
    labels = layout.form.structure.num_nodes == 1 and layout.form.labels and layout.form.labels[0]
    is_one = any(isinstance(level, str | os.PathLike) and level == text for level in labels or ())
    return bool(labels) and (is_one or not os.path.isfile(text))


class Known(NamedTuple):
    """Earlier designs. Which columns hold their constraints shows only once the objective has given some values."""

    arrays: list[Any]
    sheet: Sheet
    objectives: Any = None

    @classmethod
    def of(cls, space: Any, layout: Layout, table: Any, objectives: Any, count: int) -> "Known":
        """Whatever can be found wrong with it now is, before anything is paid for."""
        sheet, arrays = _read(space, layout, table, "known")
        values = cls(arrays, sheet).values(layout, objectives, Evaluation(np.zeros((1, count))))
        return cls(arrays, sheet, values.objectives)

    def __len__(self) -> int:
        return len(self.sheet.rows)

    def values(self, layout: Layout, objectives: Any, model: Evaluation) -> Evaluation:
        """In the form of the model. An `aux` that the table lacks is blank."""
        sizes, shapes = [leaf[0].size for leaf in jax.tree.leaves(model)], [a.shape[1:] for a in jax.tree.leaves(model)]
        # Values that are their own places, so that each column says where it goes.
        places = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        numbered = jax.tree.unflatten(
            jax.tree.structure(model), [one.reshape(1, *shape) for one, shape in zip(places, shapes, strict=True)]
        )
        of_aux = {place for leaf in jax.tree.leaves(numbered.aux) for place in leaf.ravel().tolist()}
        table = np.full((len(self), sum(sizes)), np.nan)
        for name, (place,) in record.value_columns(_variables(layout), numbered, objectives, np.zeros(1, bool)).items():
            if place not in of_aux or self.sheet.has(name):
                table[:, place] = self.sheet.numbers(name)
        if self.sheet.has("failed"):
            table[self.sheet.numbers("failed") > 0] = np.nan

        def filled(places: np.ndarray, like: np.ndarray) -> np.ndarray:
            array = table[:, places[0]]
            with np.errstate(invalid="ignore", over="ignore"):
                return cast if np.array_equal(cast := array.astype(like.dtype), array) else array

        return jax.tree.map(filled, numbered, model)


def _variables(layout: Layout) -> dict[str, tuple[int, tuple[int, ...]]]:
    """Each variable's column, with its leaf and its place in that."""
    blanks = [None if s.kind == "fixed" else np.zeros((1, *s.value_shape), int) for s in layout.spaces]
    shapes = enumerate(layout.leaf_shapes)
    places = [(leaf, index) for leaf, shape in shapes if shape is not None for index in np.ndindex(shape)]
    return dict(zip(record.variable_columns(layout.form, blanks), places, strict=True))


def _read(space: Any, layout: Layout, table: Any, option: str) -> tuple[Sheet, list[Any]]:
    """The arrays are as the objective receives them."""
    form, variables = layout.form, _variables(layout)
    sheet, spaces = Sheet.of(table, option, variables), form.structure.flatten_up_to(space)
    leaves: list[Any] = [None if shape is None else np.zeros((len(sheet.rows), *shape)) for shape in layout.leaf_shapes]
    for name, (leaf, index) in variables.items():
        labels = form.labels and form.labels[leaf]
        leaves[leaf][:, *index] = sheet.indices(name, labels) if labels else sheet.numbers(name)
    arrays = form.arrays(
        [leaf if leaf is None else _mended(one, leaf) for one, leaf in zip(spaces, leaves, strict=True)]
    )
    inside = form.leaves([a if a is None else s.contains(a) for s, a in zip(layout.spaces, arrays, strict=True)])
    for name, (leaf, index) in variables.items():
        if not (column := inside[leaf][:, *index]).all():
            raise sheet.refusal(int(column.argmin()), name, f"in {spaces[leaf]}")
    return sheet, [a if a is None else a.astype(one.dtype) for a, one in zip(arrays, received(layout), strict=True)]


def _mended(space: Any, values: np.ndarray) -> np.ndarray:
    """A bound or a level that has lost its last digits gets them back."""
    is_listed = isinstance(space, Categorical) and not space.is_indexed
    for exact in space.levels if is_listed else (space.low, space.high) if isinstance(space, Real) else ():
        is_off = ~space.contains(values) & np.isclose(values, exact, rtol=_ROUNDING, atol=0)
        values = np.where(is_off, exact, values)
    return values
