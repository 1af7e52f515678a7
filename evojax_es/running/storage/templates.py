"""Putting what a file holds back into the classes of a pytree."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from evojax_es.algorithms.growing.ladder import Climb
from evojax_es.core.state import State
from evojax_es.running.storage.archive import by_path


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


def fill_state(template: State, stored: dict[str, Any]) -> State:
    """`fill` for a state. The template may be fresh from `init`, and so lack what a run has gained since."""
    layout = template.task.layout.replace(guess=stored.get(".task.layout.guess"))
    template = template.replace(initial=None, asked=None, task=template.task.replace(layout=layout))
    if isinstance(search := template.search, Climb):
        levels = {path.partition("]")[0] for path in stored if path.startswith(".search.levels[")}
        template = template.replace(search=search.replace(levels=search.levels[:1] * len(levels)))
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
