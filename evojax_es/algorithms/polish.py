"""Gradient steps from the answer of another algorithm."""

__lazy_modules__ = ["optax"]

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from evojax_es.algorithms import optimizers
from evojax_es.algorithms.box import Box
from evojax_es.algorithms.distributions.cma import CMAES
from evojax_es.core.algorithm import Algorithm, Evaluate, Refined, Wrapper, inner_algorithm
from evojax_es.core.comparison import Population, take, where
from evojax_es.core.fields import count, function, number, refusal
from evojax_es.core.layout import Layout, Variables
from evojax_es.core.node import static
from evojax_es.core.task import Task

_MOST_LINE_SEARCH_TRIALS = 20  # optax.lbfgs's own


class Polish(Wrapper):
    """When the inner algorithm has ended, follows the gradient of a differentiable objective from its answer."""

    inner: Algorithm = inner_algorithm(CMAES(), "The algorithm that searches first.")
    optimizer: Any = function(optimizers.HELP + " optax.lbfgs works too.")
    learning_rate: float = number(
        None, "As a fraction of each range. Default: 0.001, or 1 with a line search.", above=0
    )
    steps: int = count(100, "The most evaluations of the gradient, a line search's included.")

    def misfit(self, task: Task) -> str | None:
        if task.layout.has_lattices:
            return "stepped variables"
        return Algorithm.misfit(self, task) or self.inner.misfit(task)

    def defaults(self, task: Task) -> dict[str, Any]:
        optimizer = self.optimizer or optax.adam
        return {"optimizer": optimizer, "learning_rate": 1.0 if _searches_a_line(optimizer, task.layout) else 0.001}

    def resolve(self, task: Task) -> Self:
        resolved = super().resolve(task)
        if self.steps <= _MOST_LINE_SEARCH_TRIALS and _searches_a_line(resolved.optimizer, task.layout):
            raise refusal("Polish.steps", self.steps, f"above {_MOST_LINE_SEARCH_TRIALS} for a line search")
        return resolved

    @property
    def closing_phases(self) -> list[Algorithm]:
        return [*self.inner.closing_phases, GradientSteps(self.optimizer, self.steps, self.learning_rate)]

    # Until then, the run is the inner algorithm's.

    @property
    def population_size(self) -> int | None:
        return self.inner.population_size

    def resized(self, size: int) -> Self:
        return self.replace(inner=self.inner.resized(size))

    @property
    def stages(self) -> list[range]:
        return self.inner.stages

    def phase(self, index: int) -> Algorithm:
        return self.inner.phase(index)

    def room(self, search: Any) -> int:
        return self.inner.room(search)

    def with_room(self, task: Task, search: Any, phases: int) -> Any:
        return self.inner.with_room(task, search, phases)


class GradientSteps(Algorithm):
    """The phase that closes `Polish`."""

    abstract = True
    refines = True

    optimizer: Any = static()
    steps: int = static()
    learning_rate: Any = None

    @property
    def batch_size(self) -> int:
        return self.steps

    def refine(self, task: Task, search: Any, answer: Population, evaluate: Evaluate, goal: Array) -> Refined:
        box, optimizer = Box(task.layout), optimizers.Optimizer(self.optimizer, self.learning_rate, task.layout)
        unit = jnp.where(box.scale > 0, box.scale, 1)
        longest_step = 1 + _MOST_LINE_SEARCH_TRIALS * _searches_a_line(self.optimizer, task.layout)

        def loss(point: Array, number: Array) -> tuple[Array, Population]:
            x = point * unit
            # A clip would halve the gradient on a bound.
            variables = Variables(real=jnp.where(x == box.clip(x), x, lax.stop_gradient(box.clip(x)))[None])
            visited = take(Population(variables, evaluate(variables, number)), 0)
            return visited.score.cost, visited

        def goes_on(carry: tuple[Any, ...]) -> Array:
            _, _, best, made, failures = carry
            reached = best.score.feasible & (best.score.objectives[0] <= goal)
            return (made + longest_step <= self.steps) & (failures == 0) & ~reached

        def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            point, state, best, made, _ = carry
            (value, visited), gradient = jax.value_and_grad(loss, has_aux=True)(point, made)
            gradient = jnp.where(jnp.isfinite(gradient), gradient, 0)
            change, state = optimizer.update(gradient, state, point, value, lambda point: loss(point, made)[0])
            moved = jnp.where(jnp.isfinite(change), box.clip((point + change) * unit) / unit, point)
            # Under noise the latest point is the best guess.
            better = ~visited.score.failed if task.stochastic else visited.score.beats(best.score)
            made += 1 + jnp.asarray(_line_search_trials(state), jnp.int32)
            return moved, state, where(better, visited, best), made, visited.score.failed.astype(jnp.int32)

        start = answer.variables.real / unit
        first = start, optimizer.init(start), answer, jnp.int32(0), jnp.int32(0)
        return Refined(search, *lax.while_loop(goes_on, step, first)[2:])


def _line_search_trials(state: Any, default: Any = 0) -> Any:
    return optax.tree.get(state, "num_linesearch_steps", default=default)


def _searches_a_line(optimizer: Callable[..., Any], layout: Layout) -> bool:
    return _trials.eval_shape(optimizer, layout) is not None


@functools.partial(jax.jit, static_argnums=0)
def _trials(optimizer: Callable[..., Any], layout: Layout) -> Array | None:
    """Only traced, so that JAX remembers the answer."""
    return _line_search_trials(optimizers.Optimizer(optimizer, 1.0, layout).init(jnp.zeros(layout.count())), None)
