"""The SQLite file beside a checkpoint, in which each host evaluation is as soon as it ends."""

__lazy_modules__ = ["pandas"]

import contextlib
import json
import sqlite3
import threading
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from evojax_es.core.comparison import Evaluation
from evojax_es.core.form import Form
from evojax_es.loop import record
from evojax_es.storage import archive

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS problems (name TEXT PRIMARY KEY, objectives TEXT, header BLOB);
CREATE TABLE IF NOT EXISTS evaluations (problem TEXT, id BLOB, design TEXT, results TEXT, UNIQUE (problem, id));
"""


def path_beside(checkpoint: Path) -> Path:
    """Where a checkpoint's store is."""
    return checkpoint.with_name(f"{checkpoint.name}.sqlite")


class Store:
    """One connection, for all threads."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock, self._has_warned = path, threading.Lock(), False
        self._database = sqlite3.connect(path, check_same_thread=False)
        try:
            self._database.executescript(_SCHEMA)
        except sqlite3.DatabaseError as error:
            self.close()
            raise ValueError(f"{path} cannot hold the evaluations ({error}), so it is left as it is") from None

    @classmethod
    def beside(cls, checkpoint: Path) -> "Store":
        """To delete a checkpoint is to start afresh. Its evaluations are then put aside, and not used."""
        store = cls(path := path_beside(checkpoint))
        if checkpoint.exists() or store.read("PRAGMA user_version") == [(0,)]:
            return store
        store.close()
        path.replace(path.with_name(f"{path.name}.old"))
        return cls(path)

    def note_the_checkpoint(self) -> None:
        """That it has been written."""
        self.write(("PRAGMA user_version = 1", ()))

    def read(self, query: str, *parameters: Any) -> list[Any]:
        """The rows that it gives."""
        with self._lock:
            return self._database.execute(query, parameters).fetchall()

    def write(self, *statements: tuple[str, Sequence[Any]]) -> None:
        """All or none. A failure must not end the run, whose work would be lost with it."""
        try:
            with self._lock, self._database:
                for statement in statements:
                    self._database.execute(*statement)
        except sqlite3.OperationalError as error:
            if not self._has_warned:
                warnings.warn(f"the run goes on, but {self.path} is behind: {error}", stacklevel=1)
            self._has_warned = True

    def header(self, name: str) -> dict[str, Any] | None:
        """What the evaluations under this name belong to."""
        found = self.read("SELECT header FROM problems WHERE name = ?", name)
        return archive.read(found[0][0], self.path)[1] if found else None

    def close(self) -> None:
        """This also merges SQLite's log into the file."""
        self._database.close()


class Shelf:
    """One problem's evaluations. `header` says what they belong to, given one of them."""

    def __init__(self, store: Store, name: str, form: Form, objectives: Any, header: Callable[..., Any]) -> None:
        self._store, self._name, self._form, self._objectives, self._header = store, name, form, objectives, header
        self._is_vouched_for = False  # by a header with an evaluation that succeeded

    def find(self, ids: Sequence[bytes]) -> dict[int, Evaluation]:
        """The values of those that are here, by their places among the ids."""
        query = "SELECT results FROM evaluations WHERE problem = ? AND id = ?"
        return {
            row: _values(text) for row, one in enumerate(ids) for (text,) in self._store.read(query, self._name, one)
        }

    def add(self, ids: Sequence[bytes], columns: Sequence[Any], words: Any, values: Evaluation) -> None:
        """Put these on disk."""
        statements: list[Any] = []
        if not self._is_vouched_for:
            header = archive.to_bytes(self._header(columns, words, values))
            statements += [
                ("REPLACE INTO problems VALUES (?, ?, ?)", (self._name, json.dumps(self._objectives), header))
            ]
            self._is_vouched_for = bool(np.isfinite(values.objectives).any())
        variables = {name: column.tolist() for name, column in record.variable_columns(self._form, columns).items()}
        for row, one in enumerate(ids):
            design = json.dumps({name: column[row] for name, column in variables.items()}, skipkeys=True)
            statement = "INSERT OR IGNORE INTO evaluations VALUES (?, ?, ?, ?)"
            statements += [(statement, (self._name, one, design, _text(values, row)))]
        self._store.write(*statements)


def latest(checkpoint: Path, count: int) -> tuple[int, pd.DataFrame]:
    """How many evaluations a job has on disk, and a table of the latest. The job may still be running."""
    with contextlib.closing(Store(path_beside(checkpoint))) as store:
        ((total,),) = store.read("SELECT count(*) FROM evaluations")
        query = "SELECT name, objectives, design, results FROM evaluations JOIN problems ON problem = name"
        found = store.read(f"{query} ORDER BY evaluations.rowid DESC LIMIT ?", count)
    rows = []
    for name, objectives, design, results in reversed(found):
        row = ({"problem": name} if name else {}) | json.loads(design)
        columns = record.value_columns(row, _values(results), json.loads(objectives), np.zeros(1, bool))
        rows.append(row | {label: column[0] for label, column in columns.items()})
    return total, pd.DataFrame(rows)


def _text(values: Evaluation, row: int) -> str:
    """JSON, whose floats are exact. Dicts are lists of pairs, since their keys need not be texts."""

    def plain(part: Any) -> Any:
        if isinstance(part, dict):
            return {"named": [[name, plain(array)] for name, array in part.items()]}
        return None if part is None else {"dtype": part.dtype.name, "value": part[row].tolist()}

    return json.dumps({name: plain(part) for name, part in vars(values).items()})


def _values(text: str) -> Evaluation:
    def decoded(node: dict[str, Any]) -> Any:
        if "dtype" in node:
            return np.array([node["value"]], jax.numpy.dtype(node["dtype"]))
        return dict(node["named"]) if "named" in node else Evaluation(**node)

    return json.loads(text, object_hook=decoded)
