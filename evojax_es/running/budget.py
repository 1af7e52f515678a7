"""The stopping options of `run` and `sweep`, checked and turned into arrays."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from evojax_es.core import wide
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.fields import check_count, check_number, is_traced, refusal
from evojax_es.core.node import Node
from evojax_es.core.task import Task

ENDLESS = 2**31 - 1
_MOST_REPEATS = 100


class Limits(Node):
    """When to stop. All are traced, so that other limits compile nothing."""

    generations: Any
    evaluations: Any  # for the search, without those held back for polishing and `repeats`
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

    def _counts(self, algorithm: Algorithm, task: Task, given_points: int) -> tuple[int, int, int]:
        """The size of the initial population, the most generations and the most evaluations."""
        initial, evaluations = max(algorithm.searcher.initial_size, given_points), self.evaluations
        if evaluations is None and self.generations is None and self.seconds is None:
            evaluations = max(
                min(1000 * task.layout.count(), 10**6), 10_000, initial + 100 * algorithm.searcher.batch_size
            )
            evaluations += algorithm.gradient_steps
        generations = wide.LARGEST if self.generations is None else min(self.generations, wide.LARGEST)
        return initial, generations, min(evaluations or wide.LARGEST, wide.LARGEST)

    def planned(self, algorithm: Algorithm, task: Task, given_points: int) -> int | None:
        """The most evaluations that a run can make, or `None` if only time limits them."""
        initial, generations, evaluations = self._counts(algorithm, task, given_points)
        most = min(evaluations, initial + generations * algorithm.searcher.batch_size)
        return most if most < wide.LARGEST else None

    def limits(self, algorithm: Algorithm, task: Task, given_points: int) -> Limits:
        """The limits for this algorithm, whose initial population includes `given_points` from `x0`."""
        for name in ("target", "patience"):
            if task.objectives > 1 and getattr(self, name) is not None:
                raise ValueError(f"{name} needs one objective, and this problem has {task.objectives}: use a budget")
        initial, generations, evaluations = self._counts(algorithm, task, given_points)
        repeats, answers = 0, algorithm.searcher.initial_size if task.objectives > 1 else 1
        if task.stochastic:
            planned = self.planned(algorithm, task, given_points) or wide.LARGEST
            repeats = min(max(planned // (10 * answers), 1), _MOST_REPEATS)
        held_back = repeats * answers + algorithm.gradient_steps
        if evaluations < (least := initial + held_back):
            raise refusal("evaluations", evaluations, f"at least {least} for {type(algorithm).__name__} to start")
        target = math.nan if self.target is None else self.target
        return Limits(
            generations=wide.of(generations),
            evaluations=wide.of(evaluations - held_back),
            target=target if is_traced(target) else np.float64(target),
            patience=np.int32(min(self.patience or ENDLESS, ENDLESS)),
            repeats=np.int32(repeats),
        )
