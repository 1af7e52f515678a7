"""The elitist derandomized evolution strategy."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from evojax_es.algorithms.strategies import steps
from evojax_es.core.algorithm import Algorithm, Exchange
from evojax_es.core.comparison import Population, take, where
from evojax_es.core.fields import count, number
from evojax_es.core.layout import Variables
from evojax_es.core.node import Node
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import random

# The scale of a variable that has no effect drifts freely; this keeps it finite.
_LOG_SCALE_LIMIT = 30.0


class DESState(Node):
    parent: Population
    step: Array  # δ
    scales: Array  # s, with geometric mean 1
    path: Array  # Z, the fading sum of the selected draws
    success_rate: Array  # p


class DES(Algorithm):
    """Local search over reals that learns a scale for each variable. Offspring are x + δ·s⊙z."""

    follows_guess = True

    offspring: int = count(None, "Candidates in each generation, λ. Default: int(3 + 3 ln n) for n variables.")
    step_size: float = number(0.1, steps.STEP_SIZE_HELP, above=0)

    def defaults(self, task: Task) -> dict[str, Any]:
        return {"offspring": int(3 + 3 * math.log(task.layout.count()))}

    @property
    def batch_size(self) -> int:
        return self.offspring

    @property
    def _target_rate(self) -> float:
        return 1 / (5 + math.sqrt(self.offspring) / 2)

    def start(self, task: Task, population: Population) -> DESState:
        n = task.layout.count()
        step = steps.limit(jnp.asarray(self.step_size, float), task.layout)
        return DESState(population.best(), step, jnp.ones(n), jnp.zeros(n), jnp.asarray(self._target_rate, float))

    def propose(self, key: Array, task: Task, search: DESState) -> Batch:
        z = random.normal(key, (self.offspring, task.layout.count()))
        step = steps.limit(search.step * search.scales, task.layout)
        return Batch(Variables(real=steps.move(search.parent.variables.real, step, z, task.layout)), notes=z)

    def update(self, task: Task, search: DESState, offspring: Population, notes: Array) -> DESState:
        n = task.layout.count()
        best, z = take((offspring, notes), offspring.score.argbest())

        # The scales follow the path of the selected draws, and only when the parent moves.
        c = 1 / math.sqrt(n)
        path = (1 - c) * search.path + c * z
        log_scales = jnp.log(search.scales) + jnp.log(abs(path) / math.sqrt(c / (2 - c)) + 0.35) / n
        scales = jnp.exp(jnp.clip(log_scales - log_scales.mean(), -_LOG_SCALE_LIMIT, _LOG_SCALE_LIMIT))
        moves = best.score.no_worse_than(search.parent.score)
        parent, scales, path = where(moves, (best, scales, path), (search.parent, search.scales, search.path))

        # The step size follows the smoothed share of successes, every generation.
        target = self._target_rate
        smoothing = target * self.offspring / (2 + target * self.offspring)
        damping = 1 + n / (2 * self.offspring)
        successes = offspring.score.no_worse_than(search.parent.score).astype(float).mean()
        rate = (1 - smoothing) * search.success_rate + smoothing * successes
        step = search.step * jnp.exp((rate - target) / (damping * (1 - target)))
        return DESState(parent, steps.limit(step, task.layout), scales, path, rate)

    def migrate(self, task: Task, search: DESState, exchange: Exchange) -> DESState:
        return take(exchange(jax.tree.map(lambda array: array[None], search)), 0)

    def survivors(self, task: Task, search: DESState, latest: Population) -> Population:
        return search.parent.as_batch()
