"""The (1+1)-ES with the 1/5 success rule."""

import math

import jax.numpy as jnp
from jax import Array

from evojax_es.algorithms.strategies import steps
from evojax_es.core.algorithm import Algorithm, Exchange
from evojax_es.core.comparison import Population, where
from evojax_es.core.fields import number
from evojax_es.core.layout import Variables
from evojax_es.core.node import Node
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import random


class OnePlusOneState(Node):
    parent: Population  # of one
    step: Array


class OnePlusOneES(Algorithm):
    """One parent, one offspring and one step size: fast local search over reals of similar importance."""

    step_size: float = number(0.1, steps.STEP_SIZE_HELP, above=0)

    @property
    def batch_size(self) -> int:
        return 1

    def start(self, task: Task, population: Population) -> OnePlusOneState:
        return OnePlusOneState(
            population.best().as_batch(), steps.limit(jnp.asarray(self.step_size, float), task.layout)
        )

    def propose(self, key: Array, task: Task, search: OnePlusOneState) -> Batch:
        x = search.parent.variables.real
        return Batch(Variables(real=steps.move(x, search.step, random.normal(key, x.shape), task.layout)))

    def update(self, task: Task, search: OnePlusOneState, offspring: Population, notes: None) -> OnePlusOneState:
        success = offspring.score.no_worse_than(search.parent.score)[0]
        # The 1/5 rule: σ ← σ·exp((success − 1/5)/√(n+1))
        step = search.step * jnp.exp((success.astype(float) - 1 / 5) / math.sqrt(task.layout.count() + 1))
        return OnePlusOneState(where(success, offspring, search.parent), steps.limit(step, task.layout))

    def migrate(self, task: Task, search: OnePlusOneState, exchange: Exchange) -> OnePlusOneState:
        parent, step = exchange((search.parent, search.step[None]))
        return OnePlusOneState(parent, step[0])

    def survivors(self, task: Task, search: OnePlusOneState, latest: Population) -> Population:
        return search.parent
