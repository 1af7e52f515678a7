"""The values of a run's candidates: from its record, from the checkpoint's store, or else from the host objective."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from evojax_es.core import names
from evojax_es.core.comparison import Evaluation
from evojax_es.core.values import join
from evojax_es.evaluation.host import Columns, HostEvaluator, Part, row_count, rows_of
from evojax_es.running.checkpoints.store import Shelf
from evojax_es.running.recorder import Recorder, keys_of, unseen_rows


def with_flat_aux(values: Evaluation) -> Evaluation:
    """With `aux` as a dict by name, which is the same from the objective, from a file and from a table."""
    return values if values.aux is None else values.replace(aux=names.aux_leaves(values.aux) or None)


class Evaluations:
    """A design is *new* to a run that has not recorded it. It counts, also if the store has it from before a kill."""

    def __init__(self, objective: HostEvaluator, recorder: Recorder | None) -> None:
        self._objective, self._recorder = objective, recorder
        self.shelf: Shelf | None = None
        self.latest_aux: Any = None  # in the user's own structure

    def of(self, columns: Columns, words: Any, carry: Any, generation: int) -> tuple[Evaluation, Sequence[int]]:
        """The values of these candidates, and the rows that were new."""
        recorder, count = self._recorder, row_count(columns)
        if recorder is None:
            return self._flat(self._objective(columns, words, carry)), range(count)
        keys, seen = keys_of(columns), recorder.rows if recorder.spares_repeats else None
        if seen is None or (seen.keys().isdisjoint(keys) and len(set(keys)) == count):
            return self._of_new(columns, keys, words, carry, generation), range(count)
        if new := unseen_rows(keys, seen):
            self._of_new(rows_of(columns, new), [keys[row] for row in new], words, carry, generation)
        rows, record = np.array([seen[key] for key in keys]), recorder.record
        assert record is not None
        return jax.tree.map(lambda array: array[rows], record.values), new

    def _of_new(self, columns: Columns, keys: list[bytes], words: Any, carry: Any, generation: int) -> Evaluation:
        shelf, objective, parts = self.shelf, self._objective, list[Part]()
        missing, found = np.arange(len(keys)), dict[int, Evaluation]()
        if shelf:
            # Under noise, the same design is another evaluation with another key, or in another row.
            ids = keys if words is None else [np.r_[words, row].tobytes() + key for row, key in enumerate(keys)]
            found = shelf.find(ids)
            missing = np.delete(missing, list(found))

        def keep(part: Part) -> None:
            assert shelf is not None
            parts.append(part)
            rows = missing[part[0]]
            shelf.add([ids[row] for row in rows], rows_of(columns, rows), words, self._flat(objective.joined([part])))

        try:
            if len(missing):
                asked = rows_of(columns, missing) if found else columns
                objective.evaluate(asked, words, carry, keep if shelf else parts.append)
        except BaseException:
            if parts or found:
                ended = sorted(row for rows, _ in parts for row in rows)
                self._enter(columns, keys, generation, missing[ended], parts, found)
            raise
        return self._enter(columns, keys, generation, missing, parts, found)

    def _enter(
        self,
        columns: Columns,
        keys: list[bytes],
        generation: int,
        evaluated: np.ndarray,
        parts: list[Part],
        found: dict[int, Evaluation],
    ) -> Evaluation:
        """Record the values in the order of their rows, wherever they came from and whenever they ended."""
        chunks = [self._flat(self._objective.joined(parts))] if parts else []
        if found or len(evaluated) < len(keys):
            order = np.argsort(rows := np.array([*evaluated, *found]))
            chunks = [jax.tree.map(lambda array: array[order], join([*chunks, *found.values()]))]
            columns, keys = rows_of(columns, rows[order]), [keys[row] for row in rows[order]]
        assert self._recorder is not None
        self._recorder.add(columns, chunks[0], generation, keys)
        return chunks[0]

    def _flat(self, values: Evaluation) -> Evaluation:
        if values.aux is not None:
            self.latest_aux = values.aux
        return with_flat_aux(values)
