"""The separable natural evolution strategy (Schaul, Glasmachers and Schmidhuber)."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from evojax_es.algorithms.box import Box
from evojax_es.algorithms.distributions import base
from evojax_es.algorithms.distributions.draws import Draws
from evojax_es.algorithms.strategies.steps import stretched
from evojax_es.core.comparison import Population, take
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import ordering
from evojax_es_kernels.elementwise import weighted_sum


class SNESState(base.Gaussian):
    steps: Array


class SNES(base.Distribution):
    """Follows the natural gradient of a mean and of one step size for each variable."""

    follows_guess = True

    def start(self, task: Task, population: Population) -> SNESState:
        box = Box(task.layout)
        return SNESState(base.first_mean(task, population), base.limit(jnp.full(box.size, self.step_size, float), box))

    def propose(self, key: Array, task: Task, search: SNESState) -> Batch:
        draws = self.draw(key, task, self.offspring)
        return Batch(draws.candidates(base.around(task, search.mean, Partial(jnp.multiply, search.steps[None]))), draws)

    def update(self, task: Task, search: SNESState, offspring: Population, notes: Draws) -> SNESState:
        box = Box(task.layout)
        better = np.maximum(math.log(self.offspring / 2 + 1) - np.log(np.arange(1, self.offspring + 1)), 0)
        by_rank = jnp.asarray(better / better.sum() - 1 / self.offspring, float)
        utilities = take(by_rank, ordering.positions(offspring.score.keys))
        shift, spread = notes.total(task, lambda u, z: (weighted_sum(u, z), weighted_sum(u, z**2)), utilities)
        mean = search.mean + search.steps * box.scale * shift
        # The utilities sum to 0, so Σu(z² − 1) is Σuz².
        rate = (3 + math.log(box.size)) / (5 * math.sqrt(box.size))
        steps = search.steps * jnp.exp(rate / 2 * spread)
        return SNESState(box.reflect(mean), base.limit(steps, box))

    def refocus(self, task: Task, search: SNESState, best: Population, factors: Array) -> SNESState:
        box = Box(task.layout)
        return SNESState(
            box.encode(best.variables), base.limit(stretched(search.steps, factors, task.layout.widening), box)
        )
