"""What a run returns."""

from typing import Any

import numpy as np
from jax import Array

from evojax_es.core import wide
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.fields import is_traced
from evojax_es.core.node import Node
from evojax_es.core.state import State
from evojax_es.running.history import History
from evojax_es.running.status import Status


class Result(Node):
    """A finished run, as a pytree. Values are in the user's sign and units.

    With several objectives, `x`, `f`, `feasible`, `violation` and `on_front` have a row for each final individual.
    """

    arrays: list[Any]  # of `x`
    f: Array
    feasible: Array
    violation: Array
    on_front: Array | None
    status_code: Array
    seed_words: Array
    algorithm: Algorithm  # with its defaults filled in
    state: State
    history: History

    @property
    def x(self) -> Any:
        """The best point, in the space's structure. With nothing feasible, the least violating one."""
        return self.state.task.layout.assemble(self.arrays)

    @property
    def mean(self) -> Any:
        """The final mean of an algorithm that moves one distribution."""
        return self.state.mean

    @property
    def evaluations(self) -> Any:
        return self.state.evaluations

    @property
    def generations(self) -> Any:
        """The generations after the initial population."""
        return self.state.generations

    @property
    def failures(self) -> Any:
        """The evaluations that gave NaN or an infinitely bad value."""
        return self.state.failures

    @property
    def seed(self) -> Any:
        """The seed that repeats this run."""
        return wide.read(self.seed_words)

    @property
    def status(self) -> Any:
        """A `Status`; under `jit` or for a batch of runs, an array of their numbers."""
        return Status(int(self.status_code)) if self._is_plain else self.status_code

    @property
    def message(self) -> str:
        """The status as a sentence."""
        self._need_plain("message")
        return self.status.message + ("" if np.any(np.asarray(self.feasible)) else " No feasible point was found.")

    def front(self) -> tuple[Any, np.ndarray]:
        """The `x` and `f` of the feasible non-dominated individuals, sorted by `f`, each `f` once."""
        self._need_plain("front()")
        if self.on_front is None:
            raise ValueError("front() needs several objectives: for one, the answer is result.x and result.f")
        members = np.flatnonzero(np.asarray(self.on_front))
        f, first = np.unique(np.asarray(self.f)[members], axis=0, return_index=True)
        arrays = [None if array is None else np.asarray(array)[members[first]] for array in self.arrays]
        return self.state.task.layout.assemble(arrays), f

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
        return f"Result({answer}, evaluations={self.evaluations}, status={self.status!s})"
