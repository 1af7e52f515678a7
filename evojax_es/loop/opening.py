"""A result from what a file holds: the inverse of `Result.plain`."""

from typing import Any

import jax
import numpy as np

from evojax_es.core import uint64
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.arrays import by_path
from evojax_es.core.form import Form
from evojax_es.core.labels import Labels
from evojax_es.core.layout import Layout
from evojax_es.core.problem import Problem
from evojax_es.core.spaces import FixedObject, Space
from evojax_es.core.state import State
from evojax_es.loop.history import History
from evojax_es.loop.record import Record
from evojax_es.loop.result import COUNTS, TREES, Result
from evojax_es.storage import templates


def result_from(plain: dict[str, Any], like: Any = None) -> Result:
    """With `like` as in `load`."""
    state, algorithm = plain["state"], plain["algorithm"]
    trees = {name: plain[name] for name in (*TREES, "history_aux")}
    if isinstance(like, Result):
        theirs = like.trees()
        trees = {name: tree if tree is None else templates.fill(theirs[name], tree) for name, tree in trees.items()}
    if isinstance(like, Result) and isinstance(like.algorithm, Algorithm):
        algorithm = jax.tree.map_with_path(lambda path, _: _at(plain["algorithm"], path), like.algorithm)
    if isinstance(template := like.state if isinstance(like, Result) else like, State):
        state = templates.fill_state(template, state)
    history = dict(plain["history"])
    entries = uint64.of_array(np.stack([history.pop(name) for name in COUNTS[:2]], axis=-1))
    return Result(
        **_designs(plain, like),
        **{name: plain[name] for name in ("f", "feasible", "violation", "on_front", "maximize", "names")},
        **{name: trees[name] for name in TREES},
        status_code=plain["status"],
        seed_words=uint64.of_array(plain["seed"]),
        counts=uint64.of_array(np.stack([plain[name] for name in COUNTS], axis=-1)),
        algorithm=algorithm,
        state=state,
        history=History(entries, history, plain["history_length"], trees["history_aux"]),
        stochastic=plain.get("stochastic", False),
    )


def _designs(plain: dict[str, Any], like: Any) -> dict[str, Any]:
    """The fields that have an entry for each leaf of a candidate."""
    points, own_labels = [plain["x"], plain["mean"], jax.tree.map(np.asarray, plain.get("leaves"))], None
    if like is not None:
        template, own_labels = _candidate_of(like)
        points = [None if point is None else templates.fill(template, point) for point in points]
    (x, structure), mean, order = jax.tree.flatten(points[0]), *map(jax.tree.leaves, points[1:])

    def reordered(entries: Any) -> list[Any]:
        """A named tuple, for one, comes back as a dict, whose leaves are sorted."""
        return [entries[leaf] for leaf in order] if entries else []

    labels = own_labels or tuple(one and Labels(one) for one in reordered(plain.get("labels")))
    record = plain.get("record") and Record.from_plain(plain["record"])
    return {
        "arrays": _arrays(x),
        "mean_arrays": _arrays(mean) or None,
        "form": Form(structure, tuple(None if hasattr(leaf, "dtype") else leaf for leaf in x), labels=labels),
        "record": record and record._replace(arrays=reordered(record.arrays)),
    }


def _arrays(leaves: list[Any]) -> list[Any]:
    return [leaf if hasattr(leaf, "dtype") else None for leaf in leaves]


def _at(fields: Any, path: tuple[Any, ...]) -> Any:
    """The leaf at this path of an algorithm, among its stored fields."""
    if len(path) > 1 and "name" not in fields[path[0].name]:
        return by_path(fields[path[0].name])[jax.tree_util.keystr(path[1:])]
    return _at(fields[path[0].name], path[1:]) if path else fields


def _candidate_of(like: Any) -> tuple[Any, tuple[Labels | None, ...]]:
    """Anything in its structure, and its labels."""
    if isinstance(like, Result):
        if not isinstance(like.state, State):
            return like.form._replace(labels=()).assemble(like.arrays), like.form.labels
        like = like.state
    if not isinstance(like, State | Problem):
        return like, ()
    layout = like.task.layout if isinstance(like, State) else Layout.of(like.space)
    blanks = [None if isinstance(space, FixedObject) else _blank(space) for space in layout.spaces]
    return layout.form._replace(labels=()).assemble(blanks), layout.form.labels


def _blank(space: Space) -> np.ndarray:
    return np.broadcast_to(0, () if space.kind == "fixed" else space.value_shape)
