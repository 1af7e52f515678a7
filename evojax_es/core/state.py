"""The state of a search: an algorithm's own part, and the books that are kept for every algorithm alike."""

from collections.abc import Callable
from dataclasses import field
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from evojax_es.core import uint64
from evojax_es.core.comparison import Population, Score
from evojax_es.core.fields import is_traced
from evojax_es.core.layout import Variables
from evojax_es.core.node import Node, describe
from evojax_es.core.packed import Packable
from evojax_es.core.task import Task
from evojax_es_kernels.platform import compiled

NO_MEAN = "only an algorithm that moves one distribution, such as CMAES or OpenES, has a mean: the answer is x"


def _nothing() -> None:
    return None


class Batch(Node):
    """What an algorithm proposes: candidates, notes that `update` gets back, and which rows count (`None` for all)."""

    variables: Any  # `Variables`, or `Lazy` ones
    notes: Any = None
    live: Array | None = None


class Spread(Node):
    """The base of the parts of a state whose arrays are divided by rows among the devices of `task.mesh`."""


class WithMean(Node):
    """The base of the algorithms' own states that may have a mean to show."""

    def mean_candidate(self, task: Task) -> Variables | None:
        """The candidate at the mean, if there is one."""
        raise NotImplementedError


def mean_of(task: Task, search: Any) -> list[Any] | None:
    """The arrays of an algorithm's mean, if it has one."""
    mean = search.mean_candidate(task) if isinstance(search, WithMean) else None
    return None if mean is None else task.layout.decode(mean)


class Initial(Node):
    """The initial population, of which the first `told` rows have their scores."""

    population: Population
    told: Array
    prepared: Any  # from `Algorithm.prepare`

    @property
    def pending(self) -> Array:
        return self.told < len(self.population)


class Counted:
    """What has `counts`: evaluations, generations and failures, in two words each."""

    counts: Any

    @property
    def evaluations(self) -> Any:
        return uint64.read(self.counts)[..., 0][()]

    @property
    def generations(self) -> Any:
        """The generations after the initial population."""
        return uint64.read(self.counts)[..., 1][()]

    @property
    def failures(self) -> Any:
        """The evaluations that gave NaN or an infinitely bad value."""
        return uint64.read(self.counts)[..., 2][()]


class State(Node, Counted, Packable):
    """Where a search stands. It holds neither the objective nor its `args`."""

    key: Array
    task: Task
    search: Any  # the algorithm's own
    answer: Population  # the best candidate; for several objectives, the algorithm's survivors
    counts: Array
    live: Array  # which rows of the last `ask` count
    # Factories, since a default on the class would hide a field that is still packed.
    initial: Initial | None = field(default_factory=_nothing)
    asked: Batch | None = field(default_factory=_nothing)
    carry: Any = field(default_factory=_nothing)  # what the objective will get next
    first_carry: Any = field(default_factory=_nothing)  # the problem's own, by which a later run knows it again

    @property
    def x(self) -> Any:
        """The best candidate so far. For several objectives, the population; if stochastic, the incumbent."""
        return self.task.layout.assemble(self._read(_shown, self.answer)[0])

    @property
    def f(self) -> Array:
        """The objective at `x`, in the user's sign."""
        return self._read(_shown, self.answer)[1]

    @property
    def mean(self) -> Any:
        """For an algorithm that moves one distribution: its mean, in the space's structure. It was not evaluated."""
        if (arrays := self._read(mean_of, self.search)) is None:
            raise AttributeError(NO_MEAN)
        return self.task.layout.assemble(arrays)

    def with_remainders(self) -> Self:
        """This state, with room in each score for what float32 rounds away."""

        def extend(node: Any) -> Any:
            is_score = isinstance(node, Score)
            return node.replace(remainder=np.zeros(node.objectives.shape, np.int32)) if is_score else node

        state = jax.tree.map(extend, self, is_leaf=lambda node: isinstance(node, Score))
        return state.replace(task=self.task.replace(has_remainders=True))

    def __repr__(self) -> str:
        if not isinstance(self.counts, np.ndarray | jax.Array) or is_traced(self.counts):
            return "State(…)"
        return f"State(f={describe(self.f)}, evaluations={describe(self.evaluations)})"

    def _read(self, reader: Callable[[Task, Any], Any], part: Any) -> Any:
        if isinstance(self.key, jax.Array):
            return _read(reader, self.task, part, self.key.ndim - 1)
        # A 64-bit run's state is NumPy's, and JAX would round its float64.
        with jax.enable_x64(self.answer.score.objectives.dtype == np.float64):
            return jax.device_get(_read(reader, self.task, part, self.key.ndim - 1))


@compiled("reader", "batch_axes")
def _read(reader: Callable[[Task, Any], Any], task: Task, part: Any, batch_axes: int) -> Any:
    if batch_axes:
        return jax.vmap(lambda task, part: _read(reader, task, part, batch_axes - 1))(task, part)
    return reader(task, part)


def _shown(task: Task, answer: Population) -> tuple[list[Any], Array]:
    return task.layout.decode(answer.variables), task.shown(answer.score.objectives)
