"""Putting what a file holds back into the classes of a pytree."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from evojax_es.core.arrays import by_path
from evojax_es.core.comparison import Score
from evojax_es.core.extras import blank
from evojax_es.core.fields import is_traced
from evojax_es.core.state import State


def fill(template: Any, stored: Any) -> Any:
    """What a file gave for a pytree, in that pytree's own classes. Leaves that are not arrays are the template's."""
    if type(template) is dict and set(template) == set(stored):
        return {key: fill(item, stored[key]) for key, item in template.items()}
    if type(template) in (list, tuple) and type(template) is type(stored) and len(template) == len(stored):
        return type(template)(map(fill, template, stored))
    wanted, found = by_path(template), stored if type(stored) is dict else by_path(stored)
    if wanted.keys() != found.keys():
        raise ValueError(f"the file has another structure, which differs at {min(wanted.keys() ^ found.keys())!r}")
    leaves = [found[path] if hasattr(found[path], "dtype") else leaf for path, leaf in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


def overlay(shapes: Any, stored: dict[str, Any], prefix: str = "") -> Any:
    """A pytree of these shapes and dtypes, with the arrays stored under its paths, and blanks for the others."""

    def leaf(path: Any, shape: Any) -> Any:
        array = stored.get(prefix + jax.tree_util.keystr(path))
        if array is None or array.shape != shape.shape:
            return blank(shape.shape, shape.dtype, np)
        return (
            array
            if array.dtype == shape.dtype
            else (array if is_traced(array) else np.asarray(array)).astype(shape.dtype)
        )

    return jax.tree.map_with_path(leaf, shapes)


def fill_state(template: State, stored: dict[str, Any]) -> State:
    """`fill` for a state. The template may be fresh from `init`, and so lack what a run has gained since."""
    layout = template.task.layout.replace(guess=stored.get(".task.layout.guess"))
    task = template.task.replace(layout=layout, has_remainders=False, planned_for=stored.get(".task.planned_for"))
    template = template.replace(initial=None, asked=None, task=task)

    def grown(path: Any, node: Any) -> Any:
        """A growing algorithm has a tuple of populations."""
        start = f".search{jax.tree_util.keystr(path)}["
        count = len({one[len(start) :].partition("]")[0] for one in stored if one.startswith(start)})
        return node + node[:1] * (count - len(node)) if type(node) is tuple else node

    def as_stored(path: Any, node: Any) -> Any:
        if not isinstance(node, Score):
            return node
        start = f"{jax.tree_util.keystr(path)}.extras["
        return node.replace(remainder=None, extras=[0] * sum(one.startswith(start) for one in stored) or None)

    search = jax.tree.map_with_path(grown, template.search, is_leaf=lambda node: type(node) is tuple)
    template = jax.tree.map_with_path(
        as_stored, template.replace(search=search), is_leaf=lambda n: isinstance(n, Score)
    )
    return fill(template, dict(_with_optimizer_as_a_tree(template, stored)))


def _with_optimizer_as_a_tree(template: State, stored: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Format 1 kept each moment of an optimizer as one flat vector."""
    wanted, runs = by_path(template), stored[".key"].shape[:-1]
    own_axes = np.ndim(template.key) - 1
    for path, array in stored.items():
        is_moment = ".optimizer" in path and np.shape(array) == (*runs, template.task.layout.count())
        inside = [
            one for one in wanted if is_moment and one.startswith(path) and one[len(path) :][:1] in ("", ".", "[")
        ]
        if not inside or [wanted[one].shape[own_axes:] for one in inside if one == path] == [array.shape[len(runs) :]]:
            yield path, array
            continue
        shapes = [wanted[one].shape[own_axes:] for one in inside]
        pieces = np.split(array, np.cumsum([np.prod(shape, dtype=int) for shape in shapes])[:-1], axis=-1)
        yield from (
            (one, piece.reshape(runs + shape)) for one, piece, shape in zip(inside, pieces, shapes, strict=True)
        )
