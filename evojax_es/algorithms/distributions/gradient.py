"""OpenES (Salimans et al.) and PGPE (Sehnke et al.): a gradient from mirrored draws, followed by an optax optimizer."""

__lazy_modules__ = ["optax"]

from typing import Any

import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from evojax_es.algorithms import optimizers
from evojax_es.algorithms.box import Box
from evojax_es.algorithms.distributions import base
from evojax_es.algorithms.distributions.draws import Draws
from evojax_es.algorithms.strategies.steps import STEP_SIZE_HELP, stretched
from evojax_es.core.comparison import Population
from evojax_es.core.fields import count, function, number
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import ordering
from evojax_es_kernels.elementwise import weighted_sum

_MOST_STEP_CHANGE = 0.2


class GradientState(base.Gaussian):
    steps: Array  # one, or one for each variable
    optimizer: Any
    generation: Array


class GradientFollower(base.Distribution):
    """The base of both. The offspring come in pairs, at the mean ± σz."""

    abstract = True

    offspring: int = count(64, "Candidates in each generation, λ.", at_least=2)
    step_size: float = number(0.05, STEP_SIZE_HELP, above=0)
    optimizer: Any = function(optimizers.HELP)
    learning_rate: float = number(0.02, "What the optimizer is made with, in the unit of the step size.", above=0)

    def defaults(self, task: Task) -> dict[str, Any]:
        return {"optimizer": optax.adam}

    def first_steps(self, box: Box) -> Array:
        """The first σ."""
        raise NotImplementedError

    def next_steps(self, box: Box, search: GradientState, spread: Array) -> Array:
        """σ after a generation, given the mean of loss · (z² − 1)."""
        raise NotImplementedError

    def start(self, task: Task, population: Population) -> GradientState:
        mean = base.first_mean(task, population)
        optimizer = optimizers.Optimizer(self.optimizer, self.learning_rate, task.layout)
        return GradientState(mean, self.first_steps(Box(task.layout)), optimizer.init(mean), jnp.int32(0))

    def propose(self, key: Array, task: Task, search: GradientState) -> Batch:
        draws = self.draw(key, task, -(-self.offspring // 2))
        make = base.around(task, search.mean, Partial(jnp.multiply, search.steps[None]))
        return Batch(draws.mirrored_candidates(make, self.offspring), draws)

    def update(self, task: Task, search: GradientState, offspring: Population, notes: Draws) -> GradientState:
        box = Box(task.layout)
        # Centred ranks, from −1/2 for the best. Ties share theirs, so a plateau has no slope.
        losses = ordering.doubled_mean_positions(offspring.score.keys).astype(float) / (2 * self.offspring - 2) - 0.5
        slope, spread = self.moments(task, losses, notes)
        gradient = self.gradient(search.steps, slope / self.offspring)
        unit = jnp.where(box.scale > 0, box.scale, 1)
        optimizer = optimizers.Optimizer(self.optimizer, self.learning_rate, task.layout)
        change, optimizer_state = optimizer.update(gradient, search.optimizer, search.mean / unit)
        steps = self.next_steps(box, search, spread)
        # Clipped: folded, the mean would turn against the optimizer's momentum.
        return GradientState(box.clip(search.mean + unit * change), steps, optimizer_state, search.generation + 1)

    def moments(self, task: Task, losses: Array, notes: Draws) -> tuple[Array, Array]:
        """The sum of loss · z, and the mean of loss · (z² − 1)."""
        ahead, behind = notes.by_pair(losses)
        slope, spread = notes.total(task, _moments, jnp.stack([ahead - behind, (ahead + behind) / 2], axis=1))
        return slope, spread / len(ahead)

    def gradient(self, steps: Array, slope: Array) -> Array:
        """For the mean, from the mean of loss · z."""
        raise NotImplementedError


def _moments(weights: Array, z: Array) -> tuple[Array, Array]:
    return weighted_sum(weights[:, 0], z), weighted_sum(weights[:, 1], z**2 - 1)


class OpenES(GradientFollower):
    """One fixed step size, and memory and time linear in the variables: for very many of them."""

    schedule: Any = function("An optax schedule over generations, which multiplies the step size.")

    def _steps_at(self, generation: Array) -> Array:
        step = optimizers.scheduled(self.step_size, self.schedule, generation)
        return jnp.full(1, jnp.maximum(step, jnp.finfo(jnp.result_type(float)).eps ** 2), float)

    def first_steps(self, box: Box) -> Array:
        return self._steps_at(jnp.int32(0))

    def next_steps(self, box: Box, search: GradientState, spread: Array) -> Array:
        return self._steps_at(search.generation + 1)

    def gradient(self, steps: Array, slope: Array) -> Array:
        return slope / steps

    def refocus(self, task: Task, search: GradientState, best: Population, factors: Array) -> GradientState:
        return search.replace(mean=best.variables.real)


class PGPE(GradientFollower):
    """OpenES that also learns a step size for each variable."""

    step_learning_rate: float = number(0.5, "The step sizes' own learning rate.", at_least=0)

    def first_steps(self, box: Box) -> Array:
        return base.limit(jnp.full(box.size, self.step_size, float), box)

    def next_steps(self, box: Box, search: GradientState, spread: Array) -> Array:
        change = -self.step_learning_rate * spread
        return base.limit(search.steps * (1 + jnp.clip(change, -_MOST_STEP_CHANGE, _MOST_STEP_CHANGE)), box)

    def gradient(self, steps: Array, slope: Array) -> Array:
        return slope * steps

    def refocus(self, task: Task, search: GradientState, best: Population, factors: Array) -> GradientState:
        steps = base.limit(stretched(search.steps, factors, 1), Box(task.layout))
        return search.replace(mean=best.variables.real, steps=steps)
