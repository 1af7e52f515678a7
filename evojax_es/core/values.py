"""What an objective returned, or what `tell` was given, checked and brought into arrays."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.comparison import Evaluation
from evojax_es.core.extras import blank
from evojax_es.core.names import of_leaves

_FLOAT32 = np.finfo(np.float32)


def as_evaluation(values: Any, names: Sequence[str] | None = None) -> Evaluation:
    """The values of one candidate or of a batch, as an `Evaluation` of arrays. `names` are those of the objectives."""
    if isinstance(values, jax.Array) and values.dtype.kind != "c":
        return Evaluation(values)
    if isinstance(values, list | tuple) and any(_is_more_than_a_number(row) for row in values):
        return _stack([as_evaluation(row, names) for row in values])
    if not isinstance(values, Evaluation):
        return Evaluation(_objectives(values, names))
    constraints, equalities = (_constraints(name, getattr(values, name)) for name in ("constraints", "equalities"))
    return Evaluation(_objectives(values.objectives, names), constraints, equalities, jax.tree.map(_aux, values.aux))


def _objectives(values: Any, names: Sequence[str] | None) -> Array | np.ndarray:
    if not isinstance(values, dict):
        return _as_array("objectives", values)
    if set(values) != set(names or ()):
        raise ValueError(f"a dict of objectives needs Problem(objectives={tuple(values)}), in some order, got {names}")
    return _as_array("objectives", [values[name] for name in names or ()]).T


def _constraints(name: str, values: Any) -> Any:
    if isinstance(values, dict):
        return {key: _as_array(name, part) for key, part in values.items()}
    return None if values is None else _as_array(name, values)


def _aux(leaf: Any) -> Array | np.ndarray:
    array = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
    if getattr(array.dtype, "kind", "O") in "OSUMmc":
        raise ValueError(f"aux must hold real numbers, booleans and arrays of them, got {leaf!r}")
    return array


def widen_failures(values: Evaluation, objectives: int) -> Evaluation:
    """A batch in which every candidate gave a bare NaN, with a column for each objective."""
    f = values.objectives
    is_narrow = objectives > 1 and isinstance(f, np.ndarray) and f.ndim > 0 and f.size == len(f)
    if is_narrow and not np.isfinite(f).any():
        return Evaluation(np.full((len(f), objectives), np.nan))
    return values


def join(chunks: Sequence[Evaluation]) -> Evaluation:
    """One batch. A chunk that failed as a whole need not have the form of the others."""
    model = next((chunk for chunk in chunks if np.isfinite(chunk.objectives).any()), chunks[0])

    def sizes(chunk: Evaluation) -> dict[str, int]:
        return dict(zip(of_leaves(chunk, ""), (leaf[0].size for leaf in jax.tree.leaves(chunk)), strict=True))

    def formed(chunk: Evaluation) -> Evaluation:
        if _form(chunk, axes=1) == _form(model, axes=1):
            return chunk
        if not np.isfinite(chunk.objectives).any():
            return _failure_like(model, (len(chunk.objectives),))
        if sizes(chunk) != sizes(model):
            raise ValueError(f"the values must keep their names and sizes {sizes(model)}, got {sizes(chunk)}")
        # A number, and a list of one, are the same.
        return jax.tree.map(lambda array, usual: array.reshape(-1, *usual.shape[1:]), chunk, model)

    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *map(formed, chunks))


def _failure_like(model: Evaluation, rows: tuple[int, ...] = ()) -> Evaluation:
    return jax.tree.map(lambda part: blank(rows + part.shape[len(rows) :], part.dtype, np), model)


def _form(values: Evaluation, axes: int = 0) -> tuple[Any, list[tuple[int, ...]]]:
    arrays, structure = jax.tree.flatten(values)
    return structure, [array.shape[axes:] for array in arrays]


def _is_more_than_a_number(row: Any) -> bool:
    return isinstance(row, Evaluation | list | tuple | dict) or (isinstance(row, np.ndarray) and row.ndim > 0)


def _stack(rows: Sequence[Evaluation]) -> Evaluation:
    """A failed candidate need not have the form of the others: a bare NaN will do."""

    def has_failed(row: Evaluation) -> bool:
        return isinstance(row.objectives, np.ndarray) and not np.isfinite(row.objectives).any()

    model = next((row for row in rows if not has_failed(row)), rows[0])
    failure, usual = _failure_like(model), _form(model)
    if odd := [row for row in rows if _form(row) != usual and not has_failed(row)]:
        raise ValueError(f"every candidate's values must have one form, got {model} and {odd[0]}")
    rows = [row if _form(row) == usual else failure for row in rows]
    is_on_device = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(rows))
    return jax.tree.map(lambda *arrays: (jnp if is_on_device else np).stack(arrays), *rows)


def _as_array(name: str, value: Any) -> Array | np.ndarray:
    leaves = jax.tree.leaves(value)
    if name in ("constraints", "equalities") and any(getattr(one, "dtype", type(one)) == bool for one in leaves):  # noqa: E721
        raise TypeError(
            f"{name} must be numbers that measure how far off a candidate is, got a boolean: "
            "for x ≥ 0.5 give constraints=0.5 - x, and for x == y give equalities=x - y"
        )
    try:
        on_device = any(isinstance(leaf, jax.Array) for leaf in leaves)
        array = value if isinstance(value, jax.Array) else jnp.asarray(value) if on_device else np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be real numbers that form an array, got {value!r}") from error
    if array.dtype.kind in "OSUc":
        raise ValueError(f"{name} must be real numbers that form an array, got {value!r}")
    # JAX would wrap a 64-bit integer around to 32 bits.
    return array.astype(float) if isinstance(array, np.ndarray) else array


def narrow(values: Evaluation) -> tuple[Evaluation, np.ndarray | None]:
    """Float64 objectives as float32, and remainders that order the values which one float32 stands for.

    A remainder counts the float64 values between the two. There are none if nothing was rounded.
    """
    exact = values.objectives
    if not isinstance(exact, np.ndarray):
        return values, None
    rounded = np.where(np.isinf(exact), exact, exact.clip(_FLOAT32.min, _FLOAT32.max)).astype(np.float32)
    rounded[abs(rounded) < _FLOAT32.tiny] = 0
    steps = abs(exact).view(np.int64) - abs(rounded.astype(float)).view(np.int64)
    # Beyond float32's range there are too many to count one by one.
    steps[(rounded == 0) | (abs(rounded) == _FLOAT32.max)] >>= 32
    remainder = np.where(exact < 0, -steps, steps * (exact > 0)).astype(np.int32)
    return values.replace(objectives=rounded), remainder if remainder.any() else None
