"""The multi-membered (μ,κ,λ)-ES, with self-adaptation, for any mix of variables and any number of objectives."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es import mutation, recombination, selection
from evojax_es.algorithms.populations.base import best_of
from evojax_es.algorithms.strategies import steps
from evojax_es.core.algorithm import Algorithm, Exchange
from evojax_es.core.comparison import Population, join, take
from evojax_es.core.fields import choice, count, number
from evojax_es.core.layout import KINDS, Layout, Variables
from evojax_es.core.node import Node
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import bits, random

_RECOMBINATIONS = ("intermediate", "discrete", "none")


class Individuals(Node):
    population: Population
    steps: dict[str, Array]  # by kind: fractions of the range for reals and integers, rates for the others
    age: Array  # generations spent as a parent


class MMES(Algorithm):
    """Global search with a population. Each individual carries its own step sizes, which evolve with it.

    Where two defaults are given, the first is for one objective and the second for several.
    """

    kinds = KINDS
    several_objectives = True

    parents: int = count(None, "The population, μ. Default: λ/7, or λ.")
    offspring: int = count(None, "Candidates in each generation, λ. Default: 100; given `parents`, 7μ, or μ.")
    lifespan: float = number(
        None, "Generations that a parent may last, κ. Default: 5 (1 if stochastic), or inf.", at_least=1, infinite=True
    )
    step_size: float = number(None, steps.STEP_SIZE_HELP + " Default: 0.1, or 0.01.", above=0)
    min_step_size: float = number(0.0, "The floor of the reals' step sizes, in the same unit.", at_least=0)
    single_step: bool = choice(False, (False, True), "One step size for each kind of variable, not each variable.")
    recombination: str = choice("discrete", _RECOMBINATIONS, "How two parents' variables combine.")
    step_recombination: str = choice(None, _RECOMBINATIONS, "How their steps combine. Default: intermediate, or none.")
    adaptation_speed: float = number(mutation.STANDARD_SPEED, "How fast steps adapt; 1 turns that off.", at_least=1)
    min_integer_step: float = number(0.1, "The floor of ς, the mean distance moved over all the integers.", above=0)

    def defaults(self, task: Task) -> dict[str, Any]:
        several = task.objectives > 1
        surplus = 1 if several else 7
        offspring = self.offspring or (self.parents * surplus if self.parents else 100)
        return {
            "offspring": offspring,
            "parents": max(1, round(offspring / surplus)),
            "lifespan": math.inf if several else 1 if task.stochastic else 5,
            "step_size": 0.01 if several else 0.1,
            "step_recombination": "none" if several else "intermediate",
        }

    @property
    def follows_guess(self) -> bool:  # type: ignore[override]
        return not self.single_step

    def resized(self, size: int) -> Self:
        return self.replace(offspring=size, parents=max(1, round(self.parents * size / self.offspring)))

    @property
    def batch_size(self) -> int:
        return self.offspring

    @property
    def initial_size(self) -> int:
        return self.parents

    def start(self, task: Task, population: Population) -> Individuals:
        if len(population) > self.parents:
            population = best_of(population, self.parents)
        first_steps = {}
        for kind in task.layout.kinds:
            n = task.layout.count(kind)
            step = self.step_size if kind in ("real", "integer") else min(1 / n, 0.5)
            first_steps[kind] = jnp.full((self.parents, 1 if self.single_step else n), step, float)
        if task.layout.guess is not None:
            # Every second parent doubts a tiny guess, and selection shows which are right.
            first_steps["real"] = first_steps["real"].at[1::2].multiply(task.layout.widening[None])
        return Individuals(population, first_steps, jnp.zeros(self.parents, jnp.int32))

    def propose(self, key: Array, task: Task, search: Individuals) -> Batch:
        layout = task.layout
        keys = iter(random.split(key, 1 + 4 * len(layout.kinds)))
        couples = selection.pairs(next(keys), self.parents, self.offspring)
        variables, new_steps = {}, {}
        for kind in layout.kinds:
            values = getattr(search.population.variables, kind)
            values = bits.unpack(values, layout.count(kind)) if kind == "bits" else values
            # Levels have no mean.
            unordered = kind in ("categorical", "bits") and self.recombination == "intermediate"
            x = _recombine(next(keys), values, couples, "discrete" if unordered else self.recombination)
            step = _recombine(next(keys), search.steps[kind], couples, self.step_recombination)
            variables[kind], new_steps[kind] = self._mutate(next(keys), next(keys), layout, kind, x, step)
        return Batch(Variables(**variables), notes=new_steps)

    def _mutate(
        self, step_key: Array, key: Array, layout: Layout, kind: str, x: Array, step: Array
    ) -> tuple[Array, Array]:
        """First the step sizes, then the variables by the new ones."""
        n = layout.count(kind)
        if kind == "real":
            step = mutation.self_adapt(step_key, step, n, self.adaptation_speed)
            step = steps.limit(step, layout, self.min_step_size)
            return steps.move(x, step, random.normal(key, x.shape), layout), step
        if kind == "integer":
            low, high = layout.integer_bounds
            width = np.maximum(high.astype(float) - low, 1)[None]
            floor = self.min_integer_step / (width.max() if self.single_step else width)
            step = jnp.minimum(jnp.maximum(mutation.self_adapt(step_key, step, n, self.adaptation_speed), floor), 1)
            mean_move = jnp.maximum(step * width, self.min_integer_step) / n  # m = ς/n
            return mutation.reflect(mutation.geometric(key, x, mean_move), low, high), step
        rate = mutation.self_adapt_rate(step_key, step, n, self.adaptation_speed)
        if kind == "categorical":
            return mutation.categorical(key, x, layout.levels, rate), rate
        return bits.pack(x ^ random.bernoulli(key, x.shape, rate)), rate

    def update(self, task: Task, search: Individuals, offspring: Population, notes: dict[str, Array]) -> Individuals:
        # Offspring come first, and so win ties: the population keeps moving on a plateau.
        young = Individuals(offspring, notes, jnp.zeros(self.offspring, jnp.int32))
        pool = join(young, search.replace(age=search.age + 1))
        score = pool.population.score
        return take(pool, selection.survival(score.comparable, self.parents, pool.age, self.lifespan, score.violation))

    def refocus(self, task: Task, search: Individuals, best: Population, factors: Array) -> Individuals:
        copies = jax.tree.map(lambda array: jnp.broadcast_to(array, (self.parents, *array.shape)), best)
        new_steps = dict(search.steps)
        if "real" in new_steps:
            limits = (factors.min(), 1) if self.single_step else (factors, task.layout.widening)
            new_steps["real"] = steps.stretched(new_steps["real"], *limits)
        return Individuals(copies, new_steps, jnp.zeros_like(search.age))

    def migrate(self, task: Task, search: Individuals, exchange: Exchange) -> Individuals:
        return exchange(search)

    def survivors(self, task: Task, search: Individuals, latest: Population) -> Population:
        return search.population


def _recombine(key: Array, values: Array, couples: tuple[Array, Array], how: str) -> Array:
    first, second = (take(values, rows) for rows in couples)
    return first if how == "none" else getattr(recombination, how)(key, first, second)
