"""Evaluating any Python function, on NumPy values."""

import concurrent.futures
import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.arrays import is_key
from evojax_es.core.comparison import Evaluation
from evojax_es.core.layout import Layout
from evojax_es.core.problem import Problem, check_rows
from evojax_es.core.values import as_evaluation, join, widen_failures
from evojax_es.evaluation import carries, workers
from evojax_es.evaluation.processes import Failure, Processes
from evojax_es_kernels import random

# From `Layout.decode`, with a row for each candidate.
Columns = Sequence[np.ndarray | None]
# The rows of one call of the objective, and what it gave.
Part = tuple[range, Any]

_log = logging.getLogger("evojax_es")


class HostEvaluator:
    """A host objective. Its candidates, or if batched its chunks, go side by side through the executor."""

    def __init__(self, problem: Problem, layout: Layout, executor: Any) -> None:
        self.problem, self.layout, self.executor = problem, layout, executor
        self._is_local = executor is None or isinstance(executor, ThreadPoolExecutor)
        self._objectives = problem.declared_count
        self._constants = self._sent([space.value if space.kind == "fixed" else None for space in layout.spaces])
        self._is_searched = [space.kind != "fixed" for space in layout.spaces]
        self._kinds_of_failure: set[str] = set()
        self.some_aux: Any = None  # of any run, for its structure

    def __call__(self, columns: Columns, key: Array | None, carry: Any) -> Evaluation:
        """The values of a batch, with a row for each candidate."""
        parts: list[Part] = []
        self.evaluate(columns, key, carry, parts.append)
        return self.joined(parts)

    def evaluate(self, columns: Columns, key: Array | None, carry: Any, keep: Callable[[Part], None]) -> None:
        """Hand `keep` each part as it ends, also those that were under way when another raised an exception."""
        problem = self.problem
        # Copies, so that an objective may write to its argument.
        copies = [np.array(one) if is_ours else None for one, is_ours in zip(columns, self._is_searched, strict=True)]
        keywords = problem.keywords(self._key(key) if key is not None and problem.stochastic else None, carry)
        args, keywords = self._sent((problem.args, keywords))
        call = functools.partial(_call, problem.objective, args, keywords, problem.names, problem.catch)
        tasks = list((self._chunks if problem.batched else self._candidates)(copies, range(row_count(copies))))
        if self.executor is None:
            for rows, x in tasks:
                keep((rows, self._checked(rows, call(x))))
            return
        if isinstance(self.executor, Processes):
            submit = self.executor.submitter(call, problem.timeout)
        else:
            submit = functools.partial(self.executor.submit, call if self._is_local else workers.guarded(call))
        at_once = len(tasks) if problem.batched else problem.chunk or len(tasks)
        for start in range(0, len(tasks), at_once):
            self._collect({submit(x): rows for rows, x in tasks[start : start + at_once]}, keep)

    def _collect(self, futures: dict[Future[Any], range], keep: Callable[[Part], None]) -> None:
        try:
            for future in concurrent.futures.as_completed(list(futures)):
                keep((rows := futures.pop(future), self._checked(rows, future.result())))
        except Exception:
            for future in concurrent.futures.as_completed([future for future in futures if not future.cancel()]):
                if future.exception() is None:
                    keep((futures[future], self._checked(futures[future], future.result())))
            raise
        finally:
            for future in futures:
                future.cancel()

    def _checked(self, rows: range, value: Any) -> Any:
        if type(value) is Failure:
            is_news = value.kind not in self._kinds_of_failure
            self._kinds_of_failure.add(value.kind)
            _log.log(logging.WARNING if is_news else logging.INFO, "A design failed, since %s: %s", *value)
            value = np.full(len(rows), math.nan) if self.problem.batched else math.nan
        if self.problem.batched:
            check_rows(value := as_evaluation(value), len(rows))
        return value

    def joined(self, parts: Sequence[Part]) -> Evaluation:
        """Their values as one batch, in the order of their rows."""
        values = [value for _, value in (sorted(parts, key=lambda part: part[0].start) if self.executor else parts)]
        if self.problem.batched:
            batch = join(values) if values[1:] else values[0]
        else:
            batch = Evaluation(np.array(values)) if set(map(type, values)) == {float} else as_evaluation(values)
        if batch.aux is not None:
            self.some_aux = batch.aux
        return widen_failures(batch, self._objectives)

    def _key(self, key: Array) -> Any:
        """A raw key in NumPy, which seeds NumPy and `jax.random` alike, and which a worker reads without JAX."""
        words = np.array(random.words_of(key))
        words.flags.writeable = False
        config: Any = jax.config
        takes_raw_keys = config.jax_default_prng_impl == "threefry2x32" and config.jax_legacy_prng_key == "allow"
        return words if takes_raw_keys or not self._is_local else random.key_of(jnp.asarray(words))

    def _sent(self, tree: Any) -> Any:
        return tree if self._is_local else workers.without_jax_arrays(tree)

    def _candidates(self, columns: list[Any], rows: range) -> Iterator[Part]:
        form, constants = (
            self.layout.form,
            iter(c for c, one in zip(self._constants, columns, strict=True) if one is None),
        )
        leaves = form.labelled(form.leaves(columns))
        cells = [[next(constants)] * len(rows) if leaf is None else list(leaf) for leaf in leaves]
        return ((rows[i : i + 1], form.structure.unflatten(row)) for i, row in enumerate(zip(*cells, strict=True)))

    def _chunks(self, columns: list[Any], rows: range) -> Iterator[Part]:
        shares = self.executor.count if isinstance(self.executor, Processes) else 1
        size = self.problem.chunk or -(-len(rows) // shares)
        for chunk in (rows[start : start + size] for start in rows[::size]):
            arrays = [
                column[chunk.start : chunk.stop] if column is not None else _repeated(constant, len(chunk))
                for constant, column in zip(self._constants, columns, strict=True)
            ]
            yield chunk, self.layout.assemble(arrays)

    def next_carry(self, carry: Any, values: Evaluation) -> Any:
        """The carry after a generation. A failed candidate may have no `aux`, so it is left out."""
        if self.problem.update is None:
            return carry
        is_valid = carries.succeeded(values)
        aux = jax.tree.map(lambda array: array[is_valid], values.aux)
        copy = jax.tree.map(lambda leaf: leaf if is_key(leaf) else np.array(leaf), carry)
        return carries.updated(self.problem, copy, aux) if is_valid.any() else carry


def row_count(columns: Columns) -> int:
    """The number of candidates."""
    return len(next(column for column in columns if column is not None))


def rows_of(columns: Columns, rows: Any) -> list[Any]:
    """These candidates."""
    return [None if column is None else column[rows] for column in columns]


def _repeated(value: Any, rows: int) -> Any:
    return np.broadcast_to(value, (rows, *value.shape)) if hasattr(value, "shape") else None


def _call(objective: Any, args: Sequence[Any], keywords: dict[str, Any], names: Any, catch: Any, x: Any) -> Any:
    try:
        try:
            value = objective(x, *args, **keywords)
        except catch as error:
            return Failure(f"the objective raised {type(error).__name__}", f"{error}, at x = {x!r}")
        # The usual values go the short way, since this runs for every candidate.
        if isinstance(value, float | int | np.integer | np.floating):
            return float(value)
        if type(value) is np.ndarray and value.dtype.kind == "f":
            return value.astype(float)
        return as_evaluation(jax.device_get(value), names)
    except Exception as error:
        error.add_note(f"The objective was evaluating x = {x!r}")
        raise
