"""CMA-ES for the reals and integers, times independent chances for the levels of categoricals and bits.

After Hamano and others, "CatCMA with margin" (2025). Unlike theirs, the chances move at a fixed rate, by weights that
are linear in the rank, with a penalty for constraints. An integer's margin is the least standard deviation that `CMAES`
gives it.
"""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_es.algorithms.distributions.cma import CMAES, MOST_FOR_A_FULL_COVARIANCE, SepCMAES
from evojax_es.algorithms.distributions.lra import LRACMAES
from evojax_es.algorithms.mixed import penalty
from evojax_es.algorithms.mixed.diagonal import DiagonalDecoding
from evojax_es.algorithms.mixed.frequencies import frequencies_of
from evojax_es.algorithms.mixed.points import NUMBERS, numbers_of
from evojax_es.algorithms.portfolio.ipop import IPOP, IPOPState
from evojax_es.algorithms.strategies.steps import STEP_SIZE_HELP
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Population
from evojax_es.core.fields import count, number
from evojax_es.core.layout import KINDS, Variables
from evojax_es.core.lazy import written_out
from evojax_es.core.state import Batch, WithMean
from evojax_es.core.task import Task
from evojax_es_kernels import ordering

_PULL = 0.2


class CatCMAState(WithMean):
    gaussian: Any  # `None` without reals and integers
    chances: dict[str, Array]  # by kind
    penalty: Array
    first: Population  # the best initial point, which counts as failed once it is beaten

    def mean_candidate(self, task: Task) -> Variables:
        own = self.gaussian.search if isinstance(self.gaussian, IPOPState) else self.gaussian
        numbers = own.mean_candidate(_of_numbers(task)) if own else Variables()
        ways = frequencies_of(task.layout)
        return numbers.replace(**{kind: way.likeliest(self.chances[kind]) for kind, way in ways.items()})


def _of_numbers(task: Task) -> Task:
    return task.replace(layout=numbers_of(task.layout))


def _numbers(population: Population) -> Population:
    """Without the levels, and with reals even if those have no columns."""
    real, integer = population.variables.real, population.variables.integer
    real = jnp.zeros((len(population), 0)) if real is None else real
    return population.replace(variables=Variables(real=real, integer=integer))


class CatCMA(Algorithm):
    """Learns a covariance for reals and integers, and the chance of each level for categoricals and bits.

    After Hamano and others, "CatCMA with margin" (2025). On bits alone it is a form of Baluja's PBIL. With reals or
    integers and no noise, it restarts with twice the population whenever it has converged or stagnates.
    For example, `run(problems.knapsack(200), CatCMA(), evaluations=20_000)`.
    """

    kinds = KINDS
    follows_guess = True
    in_turn = True

    offspring: int = count(None, "Candidates in each generation, λ. Default: 4 + int(3 ln n).", at_least=2)
    step_size: float = number(0.2, STEP_SIZE_HELP, above=0)
    learning_rate: float = number(None, "Of the chances. Default: λ/(2√n ln(n + 2)), at most 1.", above=0)
    margin: float = number(
        None, "The least chance to leave a level. Default: 0.2/d for d discrete variables.", above=0, at_most=0.4
    )

    def defaults(self, task: Task) -> dict[str, Any]:
        n = task.layout.count()
        offspring = self.offspring or CMAES().defaults(task)["offspring"]
        return {
            "offspring": offspring,
            "learning_rate": min(offspring / (2 * math.sqrt(n) * math.log(n + 2)), 1),
            "margin": 0.2 / max(n - task.layout.count("real"), 2),
        }

    @property
    def batch_size(self) -> int:
        return self.offspring

    def _gaussian(self, task: Task) -> Algorithm:
        is_large = task.layout.count(*NUMBERS) > MOST_FOR_A_FULL_COVARIANCE
        kind = SepCMAES if is_large else LRACMAES if task.stochastic else DiagonalDecoding
        inner = kind(offspring=self.offspring, step_size=self.step_size).resolve(_of_numbers(task))
        return inner if task.stochastic else IPOP(inner)

    def readings(self, search: CatCMAState) -> dict[str, Array]:
        if isinstance(search.gaussian, IPOPState):
            return IPOP(CMAES(offspring=self.offspring)).readings(search.gaussian)
        return {"population": jnp.asarray(self.offspring, float), "restarts": jnp.zeros(())}

    def start(self, task: Task, population: Population) -> CatCMAState:
        has_numbers = task.layout.count(*NUMBERS)
        gaussian = self._gaussian(task).start(_of_numbers(task), _numbers(population)) if has_numbers else None
        chances = {kind: way.uniform() for kind, way in frequencies_of(task.layout).items()}
        return CatCMAState(gaussian, chances, jnp.zeros(()), population.best())

    def propose(self, key: Array, task: Task, search: CatCMAState) -> Batch:
        batch = Batch(Variables())
        if search.gaussian:
            batch = self._gaussian(task).propose(key, _of_numbers(task), search.gaussian)
        ways = frequencies_of(task.layout)
        levels = {kind: way.sample(key, search.chances[kind], self.offspring) for kind, way in ways.items()}
        return batch.replace(variables=written_out(batch.variables).replace(**levels))

    def update(self, task: Task, search: CatCMAState, offspring: Population, notes: Any) -> CatCMAState:
        before, ways = self.readings(search), frequencies_of(task.layout)
        if search.gaussian:
            gaussian = self._gaussian(task).update(_of_numbers(task), search.gaussian, _numbers(offspring), notes)
            search = search.replace(gaussian=gaussian)
        if not ways:
            return search

        # A random first point is beaten at once. One that is not is a good `x0`, and draws the chances to it.
        is_unbeaten = search.first.score.beats(offspring.best().score)
        first = search.first.replace(score=search.first.score.only(is_unbeaten))

        weight = penalty.adapted(search.penalty, offspring.score)
        # From 1 for the best to −1 for the worst. Those that tie share theirs, so a plateau teaches nothing.
        positions = ordering.doubled_mean_positions(penalty.applied(weight, offspring.score).keys)
        # A population of several batches moves the chances as far as one batch did before.
        utilities = (1 - positions.astype(float) / (self.offspring - 1)) * 2 / before["population"]
        restarts, chances = self.readings(search)["restarts"] > before["restarts"], {}
        for kind, way in ways.items():
            old, gradient = search.chances[kind], way.counts(utilities, getattr(offspring.variables, kind))
            pull = way.counts(jnp.ones(1), getattr(first.variables, kind)[None]) - old
            new = old + self.learning_rate * gradient + jnp.where(is_unbeaten, _PULL * pull, 0)
            chances[kind] = jnp.where(restarts, way.uniform(), way.within_margin(new, self.margin))
        return search.replace(chances=chances, penalty=weight, first=first)

    def survivors(self, task: Task, search: CatCMAState, latest: Population) -> Population:
        return Population(search.mean_candidate(task), latest.score.mean()).as_batch()
