"""Keeping the record of a run as it grows, and finding in it the designs that need no second evaluation."""

import warnings
from collections.abc import Container, Sequence
from typing import Any

import jax
import numpy as np

from evojax_es.core.comparison import Evaluation
from evojax_es.core.values import join
from evojax_es.evaluation.host import Columns, row_count
from evojax_es.loop.record import Record
from evojax_es.loop.status import Status

# A search goes round in circles once so many generations had no new design, and so many more for each that had one.
_LEAST_IDLE, _IDLE_FOR_A_PRODUCTIVE_ONE = 1000, 10
_BOOKKEEPING = 16  # what an evaluation takes beside its own numbers, counted in numbers


def keys_of(columns: Columns) -> list[bytes]:
    """For each design, bytes that are equal for equal ones."""
    rows = row_count(columns)
    parts = [np.ascontiguousarray(one).reshape(rows, -1).view(np.uint8) for one in columns if one is not None]
    table = np.hstack(parts) if parts[1:] else parts[0]
    return table.view(f"V{table.shape[1]}").ravel().tolist()


def unseen_rows(keys: Sequence[bytes], seen: Container[bytes]) -> list[int]:
    """The first row of each design that has not been seen, in their order."""
    return sorted({key: row for row, key in reversed(list(enumerate(keys))) if key not in seen}.values())


def _forms(arrays: Sequence[np.ndarray]) -> list[Any]:
    return [(array.dtype, array.shape[1:]) for array in arrays]


def _with_room(array: np.ndarray, rows: int) -> np.ndarray:
    """The spare rows take no memory until they are written."""
    larger = np.empty((rows, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


class Recorder:
    """It holds at most so many numbers. With `spares_repeats`, it knows the row of each design."""

    def __init__(self, most_numbers: float, spares_repeats: bool, designs: float) -> None:
        self._most_numbers, self._designs = most_numbers, designs
        self.rows: dict[bytes, int] | None = {} if spares_repeats else None
        self._aliases = 0  # the keys that stand for a design which has another
        # In one tuple, since another thread may be saving it: the structure, arrays with room to spare, and the rows.
        self._held: tuple[Any, list[np.ndarray], int] = None, [], 0
        self._is_full = False
        self._first = self._latest = self._productive = 0  # generations

    def __len__(self) -> int:
        return self._held[2]

    @property
    def record(self) -> Record | None:
        """All that it holds now."""
        structure, arrays, size = self._held
        return structure.unflatten([array[:size] for array in arrays]) if size else None

    def add(self, columns: Columns, values: Evaluation, generation: int, keys: Sequence[bytes]) -> None:
        """Enter new evaluations."""
        if not self._is_full:
            if generation > self._latest or not len(self):
                self._first = self._first if len(self) else generation
                self._latest, self._productive = generation, self._productive + (generation > 0)
            self._append(Record(list(columns), values, np.full(len(keys), generation)), keys)

    def restore(self, record: Record) -> None:
        """Go on from these evaluations."""
        generations = np.unique(record.generation)
        self._first, self._latest = generations[[0, -1]].tolist()
        self._productive = int(np.count_nonzero(generations > 0))
        self._append(record, keys_of(record.arrays))

    def alias(self, keys: Sequence[bytes], rows: Sequence[int]) -> None:
        """Know these rows by these keys too."""
        if self.rows is not None:
            for key, row in zip(keys, rows, strict=True):
                self._aliases += key not in self.rows
                self.rows.setdefault(key, row)

    def _append(self, new: Record, keys: Sequence[bytes]) -> None:
        (structure, arrays, size), (added, theirs) = self._held, jax.tree.flatten(new)
        end = size + len(keys)
        if not size:
            structure, arrays = theirs, [array[:0] for array in added]
        elif theirs != structure or _forms(added) != _forms(arrays):
            structure, arrays, added = self._conformed(new)
        if end > len(arrays[0]):
            arrays = [_with_room(array[:size], 2 * end) for array in arrays]
        for array, rows in zip(arrays, added, strict=True):
            array[size:end] = rows
        self._held = structure, arrays, end
        if self.rows is not None:
            self.rows.update(zip(keys, range(size, end), strict=True))
        self._is_full = end * (sum(array[:1].size for array in arrays) + _BOOKKEEPING) > self._most_numbers
        if self._is_full:
            warnings.warn("the record is full, and ends here: record=True keeps every evaluation", stacklevel=1)

    def _conformed(self, new: Record) -> tuple[Any, list[np.ndarray], list[np.ndarray]]:
        """One form for the old and the new values: failures have none of their own, and an `aux` may widen."""
        old = self.record
        assert old is not None
        # A sample is enough to show that the old ones can stay, as after a generation of failures.
        is_valid = np.isfinite(old.values.objectives[-1000:]).reshape(min(len(self), 1000), -1).any(axis=1)
        for sample in (old.take([len(self) - len(is_valid) + is_valid.argmax()]), old):
            rows = len(sample.generation)
            values = join([sample.values, new.values])
            added, structure = jax.tree.flatten(new._replace(values=jax.tree.map(lambda a: a[rows:], values)))  # noqa: B023
            if structure == self._held[0] and _forms(added) == _forms(self._held[1]):
                return structure, self._held[1], added
        return structure, jax.tree.leaves(old._replace(values=jax.tree.map(lambda a: a[:rows], values))), added

    @property
    def spares_repeats(self) -> bool:
        """Not once it is full, since it could no longer tell a search that repeats itself."""
        return self.rows is not None and not self._is_full

    def reason_to_stop(self, generation: int) -> Status | None:
        """Repeats cost none of the budget, which so would never run out."""
        if self.rows is None or self._is_full or not len(self):
            return None
        if len(self.rows) - self._aliases >= self._designs:
            return Status.USED_UP
        idle = generation - max(self._first - 1, 0) - self._productive
        return Status.REPEATING if idle >= _LEAST_IDLE + _IDLE_FOR_A_PRODUCTIVE_ONE * self._productive else None
