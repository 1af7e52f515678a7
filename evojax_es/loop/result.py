"""What a run returns."""

__lazy_modules__ = ["pandas"]

from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from evojax_es.core import names, uint64
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.arrays import map_arrays, on_host
from evojax_es.core.comparison import Evaluation
from evojax_es.core.fields import is_traced
from evojax_es.core.form import Form
from evojax_es.core.node import Node, static
from evojax_es.core.state import NO_MEAN, Counted
from evojax_es.loop.history import History
from evojax_es.loop.record import Record
from evojax_es.loop.status import Status
from evojax_es.storage import archive

COUNTS = "evaluations", "generations", "failures"
TREES = "aux", "constraints", "equalities", "carry"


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
    record: Record | None = None
    stochastic: bool = static(False)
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
        """The `x` and `f` of the feasible non-dominated designs, sorted by `f`, each `f` once.

        With a record and without noise they are of all that was evaluated, and else of the final individuals.
        """
        designs = self.answers()
        if self.on_front is None:
            raise ValueError("front() needs several objectives: for one, the answer is result.x and result.f")
        return self.form.assemble(designs.arrays), designs.values.objectives

    def answers(self) -> Record:
        """The designs of `front()`, or the best one, with their named constraints and their `aux`."""
        self._need_plain("front()")
        values = Evaluation(self.f, self.constraints, self.equalities, names.aux_leaves(self.aux) or None)
        final = jax.tree.map(np.asarray, Record(self.arrays, values, np.zeros(np.shape(self.feasible), int)))
        if self.on_front is None:
            return final.take(None)
        designs = final.take(np.asarray(self.on_front))
        # Under noise the record's best would be its luckiest.
        if self.record and not self.stochastic and len((recorded := self.record.front(self.maximize)).generation):
            # A final individual may be from before the record began, or from after it was full.
            designs = recorded.in_the_form_of(final).followed_by(designs).non_dominated(self.maximize)
        return designs.take(np.unique(designs.values.objectives, axis=0, return_index=True)[1])

    def whole_record(self) -> Record:
        """The record, with the known designs first, or an error if there is none."""
        self._need_plain("the record")
        if self.record is None:
            raise ValueError("this run kept no record of its evaluations: pass record=True")
        return self.record.take(np.argsort(self.record.generation, kind="stable"))

    def table(self) -> pd.DataFrame:
        """A row for each recorded evaluation, and a column for each variable, objective, constraint and scalar `aux`.

        Then come `feasible`, `failed`, and the `generation`, which is -1 for a design from `known=`.
        """
        return self.whole_record().table(self.form, self.names, self.maximize)

    def plot(self, ax: Any = None) -> Any:
        """`plots.evaluations`. Without a record, `plots.convergence`, or for several objectives `plots.fronts`."""
        # Late, since the plots build on this module.
        from evojax_es.study import plots

        without_a_record = plots.convergence if self.on_front is None else plots.fronts
        return (plots.evaluations if self.record else without_a_record)(self, ax=ax)

    def save(self, path: archive.FilePath) -> None:
        """Write the whole result to a file, which `load` opens."""
        if is_traced(self.status_code):
            raise ValueError("save needs the host, so it does not work under jit or vmap")
        block = {"places": np.zeros((1, 2), int), "result": map_arrays(lambda a: on_host(a)[None], self).plain()}
        archive.write(path, {"sweep": None, "blocks": [block]}, self.is_shared)

    def plain(self) -> dict[str, Any]:
        """The result as files hold it: by its public names, so that it opens whatever becomes of the classes."""
        history, entries = self.history, uint64.read(self.history.counts)
        indexed, is_by_leaf = self.form._replace(labels=()), self.form.labels or self.record
        return {
            **{name: getattr(self, name) for name in ("f", "feasible", "violation", "on_front", "seed", *COUNTS)},
            "x": indexed.assemble(self.arrays),
            "mean": self.mean_arrays and indexed.assemble(self.mean_arrays),
            "leaves": self.form.numbered() if is_by_leaf else None,
            "labels": [labels and labels.plain() for labels in self.form.labels],
            "record": self.record and self.record._replace(arrays=self.form.leaves(self.record.arrays)).plain(),
            "stochastic": self.stochastic,
            **self.trees(),
            "maximize": self.maximize,
            "names": self.names,
            "status": self.status_code,
            "history": {**history.values, "evaluations": entries[..., 0], "generations": entries[..., 1]},
            "history_length": history.length,
            "algorithm": _fields_of(self.algorithm),
            "state": self.state,
        }

    def trees(self) -> dict[str, Any]:
        """What has a structure of the user's, apart from `x`."""
        return {name: getattr(self, name) for name in TREES} | {"history_aux": self.history.aux_means}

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


def _fields_of(algorithm: Any) -> Any:
    if not isinstance(algorithm, Algorithm):
        return algorithm
    return {"name": type(algorithm).__name__} | {name: _fields_of(value) for name, value in vars(algorithm).items()}
