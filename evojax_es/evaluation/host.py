"""Evaluating any Python function, on NumPy values."""

import functools
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NamedTuple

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
from evojax_es_kernels import random


class HostEvaluator(NamedTuple):
    """A host objective. Its candidates, or if batched its chunks, go side by side through the executor."""

    problem: Problem
    layout: Layout
    executor: Executor | None

    def __call__(self, columns: Sequence[np.ndarray | None], key: Array | None, carry: Any) -> Evaluation:
        """The values of a batch from `Layout.decode`, with a row for each candidate."""
        problem, rows = self.problem, len(next(column for column in columns if column is not None))
        # Copies, so that an objective may write to its argument.
        copies = [None if s.kind == "fixed" else np.array(c) for s, c in zip(self.layout.spaces, columns, strict=True)]
        keywords = problem.keywords(self._key(key) if key is not None and problem.stochastic else None, carry)
        args, keywords = self._sent((problem.args, keywords))
        call = functools.partial(_call, problem.objective, args, keywords, problem.names)
        chunks = [slice(start, start + (problem.chunk or rows)) for start in range(0, rows, problem.chunk or rows)]
        values = (self._batched if problem.batched else self._one_by_one)(call, copies, range(rows), chunks)
        return widen_failures(values, problem.declared_count)

    @property
    def _is_local(self) -> bool:
        return self.executor is None or isinstance(self.executor, ThreadPoolExecutor)

    def _key(self, key: Array) -> Any:
        """A raw key in NumPy, which seeds NumPy and `jax.random` alike, and which a worker reads without JAX."""
        words = np.array(random.words_of(key))
        words.flags.writeable = False
        config: Any = jax.config
        takes_raw_keys = config.jax_default_prng_impl == "threefry2x32" and config.jax_legacy_prng_key == "allow"
        return words if takes_raw_keys or not self._is_local else random.key_of(jnp.asarray(words))

    def _sent(self, tree: Any) -> Any:
        return tree if self._is_local else workers.without_jax_arrays(tree)

    def _map(self, function: Any, inputs: Sequence[Any]) -> list[Any]:
        function = function if self._is_local else workers.guarded(function)
        return list((self.executor.map if self.executor else map)(function, inputs))

    def _one_by_one(self, call: Any, columns: list[Any], rows: range, chunks: list[slice]) -> Evaluation:
        form = self.layout.form
        constants = iter(self._sent([space.value for space in self.layout.spaces if space.kind == "fixed"]))
        leaves = [[next(constants)] * len(rows) if leaf is None else list(leaf) for leaf in form.leaves(columns)]
        candidates = [form.structure.unflatten(row) for row in zip(*leaves, strict=True)]
        values = [value for chunk in chunks for value in self._map(call, candidates[chunk])]
        return Evaluation(np.array(values)) if all(isinstance(one, float) for one in values) else as_evaluation(values)

    def _batched(self, call: Any, columns: list[Any], rows: range, chunks: list[slice]) -> Evaluation:
        def batch(chunk: slice) -> Any:
            return self.layout.assemble(
                [
                    column[chunk] if column is not None else _repeated(space.value, len(rows[chunk]))
                    for space, column in zip(self.layout.spaces, columns, strict=True)
                ]
            )

        parts = [as_evaluation(part) for part in self._map(call, [batch(chunk) for chunk in chunks])]
        for part, chunk in zip(parts, chunks, strict=True):
            check_rows(part, len(rows[chunk]))
        return join(parts) if parts[1:] else parts[0]

    def next_carry(self, carry: Any, values: Evaluation) -> Any:
        """The carry after a generation. A failed candidate may have no `aux`, so it is left out."""
        if self.problem.update is None:
            return carry
        is_valid = carries.succeeded(values)
        aux = jax.tree.map(lambda array: array[is_valid], values.aux)
        copy = jax.tree.map(lambda leaf: leaf if is_key(leaf) else np.array(leaf), carry)
        return carries.updated(self.problem, copy, aux) if is_valid.any() else carry


def _repeated(value: Any, rows: int) -> Any:
    return np.broadcast_to(value, (rows, *value.shape)) if hasattr(value, "shape") else None


def _call(objective: Any, args: Sequence[Any], keywords: dict[str, Any], names: Any, x: Any) -> Any:
    try:
        value = objective(x, *args, **keywords)
        # The usual values go the short way, since this runs for every candidate.
        if isinstance(value, float | int | np.integer | np.floating):
            return float(value)
        if type(value) is np.ndarray and value.dtype.kind == "f":
            return value.astype(float)
        return as_evaluation(jax.device_get(value), names)
    except Exception as error:
        error.add_note(f"The objective was evaluating x = {x!r}")
        raise
