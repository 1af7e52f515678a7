"""What a run returns."""

from typing import Any, Self

import jax
import numpy as np
from jax import Array

from evojax_es.core import uint64
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.arrays import by_path, map_arrays, on_host
from evojax_es.core.fields import is_traced
from evojax_es.core.form import Form
from evojax_es.core.layout import Layout
from evojax_es.core.node import Node, static
from evojax_es.core.problem import Problem
from evojax_es.core.spaces import FixedObject, Space
from evojax_es.core.state import NO_MEAN, Counted, State
from evojax_es.loop.history import History
from evojax_es.loop.status import Status
from evojax_es.storage import archive, templates

_COUNTS = "evaluations", "generations", "failures"
_TREES = "aux", "constraints", "equalities", "carry"


class Result(Node, Counted):
    """A finished run, as a pytree. Values are in the user's sign and units.

    With several objectives, `x`, `f`, `feasible`, `violation` and `on_front` have a row for each final individual.
    """

    arrays: list[Any]  # of `x`
    mean_arrays: list[Any] | None
    f: Array
    feasible: Array
    violation: Array
    on_front: Array | None
    status_code: Any
    seed_words: Any
    counts: Any
    algorithm: Any  # with its defaults filled in; from a file, a dict
    state: Any  # from a file, its arrays by path
    history: History
    form: Form = static()
    maximize: tuple[bool, ...] = static()
    names: tuple[str, ...] | None = static(None)  # of the objectives
    aux: Any = None
    constraints: Any = None  # by name, if they have names
    equalities: Any = None
    carry: Any = None
    is_shared: bool = static(False)  # several hosts made it together, and each has it

    @property
    def x(self) -> Any:
        """The best point, in the space's structure. With nothing feasible, the least violating one."""
        return self.form.assemble(self.arrays)

    @property
    def mean(self) -> Any:
        """The final mean of an algorithm that moves one distribution. It was not evaluated."""
        if self.mean_arrays is None:
            raise AttributeError(NO_MEAN)
        return self.form.assemble(self.mean_arrays)

    @property
    def seed(self) -> Any:
        """The seed that repeats this run."""
        return uint64.read(self.seed_words)

    @property
    def status(self) -> Any:
        """A `Status`; under `jit` or for a batch of runs, an array of their numbers."""
        return Status(int(self.status_code)) if self._is_plain else self.status_code

    @property
    def message(self) -> str:
        """The status as a sentence."""
        self._need_plain("message")
        sentences = [self.status.message]
        if self.failures and self.status != Status.FAILED:
            sentences.append(f"{self.failures:,} of {self.evaluations:,} evaluations failed (NaN, or infinitely bad).")
        if not np.any(np.asarray(self.feasible)):
            sentences.append("No feasible point was found.")
        return " ".join(sentences)

    def front(self) -> tuple[Any, np.ndarray]:
        """The `x` and `f` of the feasible non-dominated individuals, sorted by `f`, each `f` once."""
        members = self.front_members()
        arrays = [None if array is None else np.asarray(array)[members] for array in self.arrays]
        return self.form.assemble(arrays), np.asarray(self.f)[members]

    def front_members(self) -> np.ndarray:
        """Their rows, in `aux` and `constraints` too."""
        self._need_plain("front()")
        if self.on_front is None:
            raise ValueError("front() needs several objectives: for one, the answer is result.x and result.f")
        members = np.flatnonzero(np.asarray(self.on_front))
        return members[np.unique(np.asarray(self.f)[members], axis=0, return_index=True)[1]]

    def save(self, path: archive.FilePath) -> None:
        """Write the whole result to a file, which `load` opens."""
        if is_traced(self.status_code):
            raise ValueError("save needs the host, so it does not work under jit or vmap")
        block = {"places": np.zeros((1, 2), int), "result": map_arrays(lambda a: on_host(a)[None], self).plain()}
        archive.write(path, {"sweep": None, "blocks": [block]}, self.is_shared)

    def plain(self) -> dict[str, Any]:
        """The result as files hold it: by its public names, so that it opens whatever becomes of the classes."""
        history, entries = self.history, uint64.read(self.history.counts)
        return {
            **{name: getattr(self, name) for name in ("x", "f", "feasible", "violation", "on_front", "seed", *_COUNTS)},
            "mean": None if self.mean_arrays is None else self.mean,
            **self._trees(),
            "maximize": self.maximize,
            "names": self.names,
            "status": self.status_code,
            "history": {**history.values, "evaluations": entries[..., 0], "generations": entries[..., 1]},
            "history_length": history.length,
            "algorithm": _fields_of(self.algorithm),
            "state": self.state,
        }

    def _trees(self) -> dict[str, Any]:
        """What has a structure of the user's, apart from `x`."""
        return {name: getattr(self, name) for name in _TREES} | {"history_aux": self.history.aux_means}

    @classmethod
    def from_plain(cls, plain: dict[str, Any], like: Any = None) -> Self:
        """The inverse of `plain`, with `like` as in `load`."""
        x, mean, state, algorithm = (plain[name] for name in ("x", "mean", "state", "algorithm"))
        trees = {name: plain[name] for name in (*_TREES, "history_aux")}
        if isinstance(like, Result):
            theirs = like._trees()
            trees = {name: tree if tree is None else templates.fill(theirs[name], tree) for name, tree in trees.items()}
            algorithm = jax.tree.map_with_path(lambda path, _: _at(plain["algorithm"], path), like.algorithm)
        if isinstance(like, Result | State):
            state = templates.fill_state(like.state if isinstance(like, Result) else like, state)
        if like is not None:
            template = _candidate_of(like)
            x, mean = (None if point is None else templates.fill(template, point) for point in (x, mean))
        leaves, structure = jax.tree.flatten(x)
        history = dict(plain["history"])
        entries = uint64.of_array(np.stack([history.pop(name) for name in _COUNTS[:2]], axis=-1))
        return cls(
            arrays=_arrays(leaves),
            mean_arrays=None if mean is None else _arrays(jax.tree.leaves(mean)),
            **{name: plain[name] for name in ("f", "feasible", "violation", "on_front", "maximize", "names")},
            **{name: trees[name] for name in _TREES},
            status_code=plain["status"],
            seed_words=uint64.of_array(plain["seed"]),
            counts=uint64.of_array(np.stack([plain[name] for name in _COUNTS], axis=-1)),
            algorithm=algorithm,
            state=state,
            history=History(entries, history, plain["history_length"], trees["history_aux"]),
            form=Form(structure, tuple(None if hasattr(leaf, "dtype") else leaf for leaf in leaves)),
        )

    @property
    def _is_plain(self) -> bool:
        return not is_traced(self.status_code) and np.ndim(self.status_code) == 0

    def _need_plain(self, name: str) -> None:
        if not self._is_plain:
            raise ValueError(f"{name} needs a single run's result, outside jit and vmap")

    def __repr__(self) -> str:
        if not self._is_plain or not hasattr(self.f, "shape"):
            return f"Result(f={self.f!r}, status={self.status_code!r})"
        if self.on_front is None:
            answer = f"f={float(self.f):.7g}, feasible={bool(self.feasible)}"
        else:
            answer = f"on_front={np.count_nonzero(self.on_front)} of {len(self.f)}"
        failures = f", failures={self.failures}" if self.failures else ""
        return f"Result({answer}, evaluations={self.evaluations}{failures}, status={self.status!s})"


def _arrays(leaves: list[Any]) -> list[Any]:
    return [leaf if hasattr(leaf, "dtype") else None for leaf in leaves]


def _fields_of(algorithm: Any) -> Any:
    if not isinstance(algorithm, Algorithm):
        return algorithm
    return {"name": type(algorithm).__name__} | {name: _fields_of(value) for name, value in vars(algorithm).items()}


def _at(fields: Any, path: tuple[Any, ...]) -> Any:
    """The leaf at this path of an algorithm, among its stored fields."""
    if len(path) > 1 and "name" not in fields[path[0].name]:
        return by_path(fields[path[0].name])[jax.tree_util.keystr(path[1:])]
    return _at(fields[path[0].name], path[1:]) if path else fields


def _candidate_of(like: Any) -> Any:
    if isinstance(like, Result):
        like = like.state if isinstance(like.state, State) else like.x
    if not isinstance(like, State | Problem):
        return like
    layout = like.task.layout if isinstance(like, State) else Layout.of(like.space)
    return layout.assemble([None if isinstance(s, FixedObject) else _blank(s) for s in layout.spaces])


def _blank(space: Space) -> np.ndarray:
    return np.broadcast_to(0, () if space.kind == "fixed" else space.value_shape)
