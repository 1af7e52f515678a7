"""What a loop works on: the job that its runs share, and each run's progress and log."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from evojax_es.core.comparison import Population
from evojax_es.core.node import Node, static
from evojax_es.core.state import State
from evojax_es.core.task import Task
from evojax_es.loop import history
from evojax_es.loop.budget import Limits
from evojax_es.loop.monitor import Monitor


class Earlier(Node):
    """The search that `state=` goes on with."""

    key: Array
    search: Any
    answer: Population
    carry: Any
    first_carry: Any
    is_another_form: bool = static()  # of the values, so surely of another problem


class Job(Node):
    """What all runs of one program share."""

    task: Task
    limits: Limits
    x0: Sequence[Any] | None
    earlier: Earlier | None
    carry: Any  # the problem's own
    on_cpu: bool = static()
    keeps_clear: bool = static()  # of the edge of constraints, which the user will compute with other rounding
    spreads: bool = static(False)  # each device of the task's mesh keeps only its own candidates


class Progress(Node):
    """A run between two generations."""

    key: Array
    search: Any
    answer: Population
    counts: Array
    carry: Any
    monitor: Monitor
    status: Array
    generation: Array  # stops growing at ENDLESS
    due: Array  # the phase of the next generation, or ENDLESS if the run has stopped

    def state(self, job: Job, rows: int = 0) -> State:
        """As users and algorithms know it."""
        live = jnp.zeros(rows, bool)
        return State(
            self.key, job.task, self.search, self.answer, self.counts, live, carry=self.carry, first_carry=job.carry
        )


class Log(Node):
    """The slots of a run's history."""

    counts: Array
    values: Array
    aux: list[Array]
    tracked: dict[str, Array]
    tracked_at: Array | None  # the latest generation that was tracked

    @classmethod
    def of(cls, progress: Progress) -> Self:
        """With the initial population entered."""
        counts, values, aux = jax.tree.map(history.empty, _rows(progress))
        return cls(counts, values, aux, {}, None).write(progress, progress.generation)

    def write(self, progress: Progress, generation: Array, was_made: Array | bool = True) -> Self:
        """Log this generation, if the run made it."""

        def write(slots: Array, row: Array) -> Array:
            return history.write(slots, generation, row, was_made)

        counts, values, aux = jax.tree.map(write, (self.counts, self.values, self.aux), _rows(progress))
        return self.replace(counts=counts, values=values, aux=aux)


def _rows(progress: Progress) -> tuple[Array, Array, list[Array]]:
    return progress.counts[:2], progress.monitor.row(), progress.monitor.aux


class Runs(NamedTuple):
    """One run, or a block of them with a leading axis."""

    progress: Progress
    log: Log

    @property
    def is_a_block(self) -> bool:
        """Whether there is that axis."""
        return self.progress.status.ndim > 0
