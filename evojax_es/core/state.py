"""The state of a search: an algorithm's own part, and the books that are kept for every algorithm alike."""

from typing import Any

import jax
from jax import Array

from evojax_es.core import wide
from evojax_es.core.comparison import Population
from evojax_es.core.layout import Variables
from evojax_es.core.node import Node
from evojax_es.core.task import Task
from evojax_es_kernels.platform import compiled


class Batch(Node):
    """What an algorithm proposes: candidates, notes that `update` gets back, and which rows count (`None` for all)."""

    variables: Variables
    notes: Any = None
    live: Array | None = None


class Initial(Node):
    """The initial population, of which the first `told` rows have their scores."""

    population: Population
    told: Array
    prepared: Any  # from `Algorithm.prepare`

    @property
    def pending(self) -> Array:
        return self.told < len(self.population)


class State(Node):
    """Where a search stands. It holds neither the objective nor its `args`."""

    key: Array
    task: Task
    search: Any  # the algorithm's own
    answer: Population  # the best candidate; for several objectives, the algorithm's survivors
    counts: Array  # evaluations, generations and failures, in two words each
    live: Array  # which rows of the last `ask` count
    initial: Initial | None = None
    asked: Batch | None = None

    @property
    def x(self) -> Any:
        """The best candidate so far. For several objectives, the population; if stochastic, the incumbent."""
        return self.task.layout.assemble(self._shown()[0])

    @property
    def f(self) -> Array:
        """The objective at `x`, in the user's sign."""
        return self._shown()[1]

    @property
    def evaluations(self) -> Any:
        return wide.read(self.counts)[..., 0][()]

    @property
    def generations(self) -> Any:
        """The generations after the initial population."""
        return wide.read(self.counts)[..., 1][()]

    @property
    def failures(self) -> Any:
        return wide.read(self.counts)[..., 2][()]

    def _shown(self) -> tuple[list[Any], Array]:
        return _show(self.task, self.answer, self.key.ndim - 1)


@compiled("batch_axes")
def _show(task: Task, answer: Population, batch_axes: int) -> tuple[list[Any], Array]:
    if batch_axes:
        return jax.vmap(lambda task, answer: _show(task, answer, batch_axes - 1))(task, answer)
    return task.layout.decode(answer.variables), task.shown(answer.score.objectives)
