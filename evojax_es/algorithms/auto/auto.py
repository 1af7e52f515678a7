"""What runs when no algorithm is named."""

from collections.abc import Callable
from typing import Any

from jax import Array

from evojax_es.algorithms.auto import bits, fronts, mixed, networks, noisy, reals
from evojax_es.algorithms.auto.resources import Resources, planned_resources
from evojax_es.algorithms.distributions.cma import MOST_FOR_A_FULL_COVARIANCE
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.fields import count
from evojax_es.core.layout import KINDS
from evojax_es.core.problem import Problem
from evojax_es.core.state import State
from evojax_es.core.task import Task


class Auto(Algorithm):
    """Chooses an algorithm by the space, the noise, the budget and the workers. It runs when none is named.

    `result.algorithm` says what it chose. For example, `run(problem, evaluations=500)` is
    `run(problem, Auto(), evaluations=500)`, and in a loop of your own it is `Auto(budget=500)`.
    """

    kinds = tuple(KINDS)
    several_objectives = True

    budget: int = count(None, "The evaluations to plan for. It stops nothing. Default: those of the run.")
    workers: int = count(None, "How many candidates are evaluated side by side. Default: as by the executor, or 1.")

    def choose(self, task: Task, resources: Resources) -> Algorithm:
        """The algorithm for this task. The fields that are set come before the resources."""
        chosen = _route(task)(task, Resources(self.budget or resources.evaluations, self.workers or resources.workers))
        return chosen.replace(float64=self.float64 or (not task.has_front and "real" in task.layout.kinds))

    def resolve(self, task: Task) -> Any:
        return self.choose(task, Resources()).resolve(task)

    def init(self, key: Array, problem: Problem, x0: Any = None) -> State:
        return self.choose(problem.task(), Resources()).init(key, problem, x0)

    def ask(self, state: State) -> tuple[Any, State]:
        return self._chosen_for(state).ask(state)

    def tell(self, state: State, values: Any) -> State:
        return self._chosen_for(state).tell(state, values)

    def _chosen_for(self, state: State) -> Algorithm:
        """A state may come from a run, which had a budget."""
        return self.choose(state.task, planned_resources(state.task.planned_for, otherwise=Resources()))


def _route(task: Task) -> Callable[[Task, Resources], Algorithm]:
    layout = task.layout
    if task.has_front:
        return fronts.choose
    if layout.kinds == ("bits",):
        return bits.choose
    if layout.kinds != ("real",):
        return mixed.choose
    if layout.count() > MOST_FOR_A_FULL_COVARIANCE and not layout.has_range.any():
        return networks.choose
    return noisy.choose if task.stochastic else reals.choose
