"""Arrays under the names that the user gave them, as columns of a table."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from evojax_es.core.arrays import is_key

# Columns by their kind, such as "constraint", and the user's name.
Named = dict[tuple[str, str], np.ndarray]

# A file holds a named tuple or a dataclass as a dict with keys like these.
_STORED_PATH = re.compile(r"(\.\w+|\[[^]]+\])+")


def of_leaves(tree: Any, root: str) -> list[str]:
    """Names such as `length`, `episode.length` or `root[0]`, the same before and after saving."""
    paths = ("".join(map(_step, path)) for path, _ in jax.tree.leaves_with_path(tree))
    return [path[1:] if path.startswith(".") else root + path for path in paths]


def _step(entry: Any) -> str:
    key = getattr(entry, "key", None)
    if not isinstance(key, str):
        return str(entry)
    return re.sub(r"\['(.*?)'\]", r".\1", key) if _STORED_PATH.fullmatch(key) else f".{key}"


def elements(name: str, array: Any, axes: int = 1) -> dict[str, np.ndarray]:
    """A column for each number in an array that has so many leading axes of rows."""
    array = np.asarray(array)
    return {name + "".join(f"[{i}]" for i in index): array[..., *index] for index in np.ndindex(array.shape[axes:])}


def aux_leaves(aux: Any) -> dict[str, np.ndarray]:
    """Its arrays by name."""
    leaves = dict(zip(of_leaves(aux, "aux"), jax.tree.leaves(aux), strict=True))
    return {name: np.asarray(leaves[name]) for name in sorted(leaves) if not is_key(leaves[name])}


def scalar_aux(aux: Any, axes: int) -> Named:
    """The leaves that have one number in a row."""
    return {("aux", name): leaf for name, leaf in aux_leaves(aux).items() if leaf.ndim == axes}


def objectives(names: Collection[str] | None, f: np.ndarray) -> Named:
    """The named objectives. With several, they are along the last axis."""
    return {("objective", name): f[..., i] if len(names or ()) > 1 else f for i, name in enumerate(names or ())}


def extras(values: Any, failed: np.ndarray) -> Named:
    """The constraints, equalities and scalar `aux` of a `Result` or an `Evaluation`, whose rows may have failed."""
    columns = {
        (kind, label): column
        for kind, part in (("constraint", values.constraints), ("equality", values.equalities))
        for name, array in (part if isinstance(part, dict) else {} if part is None else {kind: part}).items()
        for label, column in elements(str(name), array, failed.ndim).items()
    }
    columns |= scalar_aux(values.aux, failed.ndim)
    # A failed evaluation may have given none, and blanks must not pass for values.
    return {name: np.where(failed, np.nan, column) for name, column in columns.items()} if failed.any() else columns


def apart_from(taken: Collection[str], named: Mapping[tuple[str, str], Any]) -> dict[str, Any]:
    """The columns by name. A name that is taken gets its kind in front, as in `constraint.seed`."""
    columns: dict[str, Any] = {}
    for (kind, name), column in named.items():
        label = name
        while label in taken or label in columns:
            label = f"{kind}.{label}"
        columns[label] = column
    return columns
