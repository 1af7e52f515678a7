"""Every evaluation of a run, as a result holds it."""

__lazy_modules__ = ["moocore", "pandas"]

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import moocore
import numpy as np
import pandas as pd

from evojax_es.core import names
from evojax_es.core.comparison import EQUALITY_TOLERANCE, Evaluation
from evojax_es.core.form import Form

KNOWN = -1  # the generation of the designs from `known=`
_OWN_COLUMNS = ("feasible", "failed", "generation")


class Record(NamedTuple):
    """Arrays with a row for each evaluation."""

    arrays: list[Any]  # of the designs
    values: Evaluation  # with `aux` as a dict by name
    generation: np.ndarray

    def take(self, rows: Any) -> "Record":
        """These evaluations."""
        return jax.tree.map(lambda array: array[rows], self)

    def followed_by(self, other: "Record") -> "Record":
        """The evaluations of both, which have one form."""
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), self, other)

    def in_the_form_of(self, model: "Record") -> "Record":
        """With the model's arrays that are not searched, and only the parts of the values that it has."""
        firsts = model.take(np.zeros(len(self.generation), int)).arrays
        arrays = [first if array is None else array for array, first in zip(self.arrays, firsts, strict=True)]
        lacking = {name: None for name, part in vars(model.values).items() if part is None}
        return Record(arrays, self.values.replace(**lacking), self.generation)

    def non_dominated(self, maximize: Sequence[bool]) -> "Record":
        """By the objectives alone, and of equals the first."""
        f = self.values.objectives
        return self.take(moocore.is_nondominated(f, maximise=list(maximize))) if len(f) else self

    def front(self, maximize: Sequence[bool]) -> "Record":
        """The feasible evaluations that no other dominates."""
        return self.take(violations(self.values, maximize) == 0).non_dominated(maximize)

    def plain(self) -> dict[str, Any]:
        """As a file holds it."""
        return self._asdict() | {"values": dict(vars(self.values))}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Record":
        """The inverse of `plain`."""
        return cls(plain["arrays"], Evaluation(**plain["values"]), plain["generation"])

    def table(self, form: Form, objectives: Sequence[str] | None, maximize: Sequence[bool]) -> pd.DataFrame:
        """`Result.table`."""
        violation = violations(self.values, maximize)
        failed = np.isinf(violation)
        own = dict(zip(_OWN_COLUMNS, (violation == 0, failed, self.generation), strict=True))
        columns = variable_columns(form, self.arrays)
        return pd.DataFrame(columns | value_columns(columns, self.values, objectives, failed) | own)


def variable_columns(form: Form, arrays: Sequence[Any]) -> dict[str, np.ndarray]:
    """A column for each variable of these designs, by its name."""
    columns: names.Named = {}
    for name, leaf in zip(form.leaf_names, form.with_plain_labels().labelled(form.leaves(arrays)), strict=True):
        if leaf is not None:
            columns |= {("variable", label): column for label, column in names.elements(name, leaf).items()}
    return names.apart_from(_OWN_COLUMNS, columns)


def value_columns(
    variables: Any, values: Evaluation, objectives: Sequence[str] | None, failed: np.ndarray
) -> dict[str, np.ndarray]:
    """A column for each objective, constraint and scalar `aux`, by names other than those of the variables."""
    f = values.objectives
    f = f[:, 0] if f.shape[1:] == (1,) else f
    named = names.objectives(objectives, f) or {("objective", n): one for n, one in names.elements("f", f).items()}
    return names.apart_from({*variables, *_OWN_COLUMNS}, named | names.extras(values, failed))


def violations(values: Evaluation, maximize: Sequence[bool]) -> np.ndarray:
    """`Score.total_violation` in NumPy, since JAX would compile for each number of rows: infinite for a failure."""
    rows = len(values.objectives)
    excesses = jax.tree.leaves(values.constraints)
    excesses += [abs(part) - EQUALITY_TOLERANCE for part in jax.tree.leaves(values.equalities)]
    total = sum((np.maximum(part, 0).reshape(rows, -1).sum(axis=1) for part in excesses), np.zeros(rows))
    is_valid = (values.objectives.reshape(rows, -1) * np.where(maximize, -1, 1) < np.inf).all(axis=1)
    return np.where(is_valid & ~np.isnan(total), np.minimum(total, np.finfo(float).max), np.inf)
