"""The stopping options of `run` and `sweep`, checked and turned into arrays."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from evojax_es.core import uint64
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.fields import check_count, check_number, is_traced, refusal
from evojax_es.core.node import Node
from evojax_es.core.task import Task

ENDLESS = 2**31 - 1
_MOST_REPEATS = 100


class Limits(Node):
    """When to stop. All are traced, so that other limits compile nothing."""

    generations: Any
    evaluations: Any  # for the search, without those held back for the closing phases and `repeats`
    target: Any  # NaN for none
    patience: Any
    repeats: Any  # how often a stochastic problem's answer is evaluated at the end

    def goal(self, task: Task) -> Any:
        """The target, in the sign that is minimized."""
        return task.flip(jnp.full(task.objectives, self.target, float))[0]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Budget:
    """The user's stopping options."""

    generations: int | None = None
    evaluations: int | None = None
    target: Any = None
    patience: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, least in (("generations", 0), ("evaluations", 1), ("patience", 1)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, check_count(name, value, at_least=least))
        for name, above in (("target", -math.inf), ("seconds", 0)):
            if (value := getattr(self, name)) is not None and np.ndim(check_number(name, value, above=above)):
                raise refusal(name, value, "one number")

    def _counts(self, algorithm: Algorithm, task: Task, initial: int) -> tuple[int, int]:
        """The most generations and the most evaluations."""
        evaluations = self.evaluations
        if evaluations is None and self.generations is None and self.seconds is None:
            evaluations = max(min(1000 * task.layout.count(), 10**6), 10_000, initial + 100 * algorithm.batch_size)
            evaluations += _closing(algorithm)
        generations = uint64.LARGEST if self.generations is None else min(self.generations, uint64.LARGEST)
        return generations, min(evaluations or uint64.LARGEST, uint64.LARGEST)

    def planned(self, algorithm: Algorithm, task: Task, initial: int) -> int | None:
        """The most evaluations that a run can make, or `None` if only time limits them."""
        generations, evaluations = self._counts(algorithm, task, initial)
        most = min(evaluations, initial + generations * algorithm.batch_size)
        return most if most < uint64.LARGEST else None

    def limits(self, algorithm: Algorithm, task: Task, initial: int, is_noisy: bool) -> Limits:
        """The limits for this algorithm, whose run begins with `initial` evaluations."""
        for name in ("target", "patience"):
            if task.has_front and getattr(self, name) is not None:
                raise ValueError(f"{name} needs one objective, and this problem has {task.objectives}: use a budget")
        generations, evaluations = self._counts(algorithm, task, initial)
        repeats, answers = 0, algorithm.initial_size if task.has_front else 1
        if task.stochastic:
            planned = self.planned(algorithm, task, initial) or uint64.LARGEST
            repeats = min(max(planned // (10 * answers), 1), _MOST_REPEATS if is_noisy else 1)
        held_back = repeats * answers + _closing(algorithm)
        if evaluations < (least := initial + held_back):
            raise refusal("evaluations", evaluations, f"at least {least} for {type(algorithm).__name__} to start")
        target = math.nan if self.target is None else self.target
        return Limits(
            generations=uint64.of(generations),
            evaluations=uint64.of(evaluations - held_back),
            target=target if is_traced(target) else np.float64(target),
            patience=np.int32(min(self.patience or ENDLESS, ENDLESS)),
            repeats=np.int32(repeats),
        )


def _closing(algorithm: Algorithm) -> int:
    return sum(phase.batch_size for phase in algorithm.closing_phases)
