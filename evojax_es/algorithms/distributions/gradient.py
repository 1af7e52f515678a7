"""OpenES (Salimans et al.) and PGPE (Sehnke et al.): a gradient from mirrored draws, followed by an optax optimizer."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from evojax_es.algorithms import optimizers
from evojax_es.algorithms.box import Box
from evojax_es.algorithms.distributions import base
from evojax_es.algorithms.strategies.steps import STEP_SIZE_HELP, stretched
from evojax_es.core.comparison import Population
from evojax_es.core.fields import count, function, number
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import ordering, random
from evojax_es_kernels.elementwise import weighted_sum

_MOST_STEP_CHANGE = 0.2


class GradientState(base.Gaussian):
    steps: Array  # one, or one for each variable
    optimizer: Any
    generation: Array


class GradientFollower(base.Distribution):
    """The base of both. Offspring k and k + ⌈λ/2⌉ are at the mean ± σz_k."""

    abstract = True

    offspring: int = count(64, "Candidates in each generation, λ.", at_least=2)
    step_size: float = number(0.05, STEP_SIZE_HELP, above=0)
    optimizer: Any = function(optimizers.HELP)
    learning_rate: float = number(0.02, "What the optimizer is made with, in the unit of the step size.", above=0)

    def defaults(self, task: Task) -> dict[str, Any]:
        return {"optimizer": optimizers.default()}

    def first_steps(self, box: Box) -> Array:
        """The first σ."""
        raise NotImplementedError

    def next_steps(self, box: Box, search: GradientState, pair_losses: Array, z: Array) -> Array:
        """σ after a generation, given each mirrored pair's mean loss."""
        raise NotImplementedError

    def start(self, task: Task, population: Population) -> GradientState:
        mean = base.first_mean(task, population)
        optimizer = optimizers.Optimizer(self.optimizer, self.learning_rate, task.layout)
        return GradientState(mean, self.first_steps(Box(task.layout)), optimizer.init(mean), jnp.int32(0))

    def propose(self, key: Array, task: Task, search: GradientState) -> Batch:
        z = random.normal(key, (-(-self.offspring // 2), task.layout.count()))
        mirrored = (jnp.array([1.0, -1.0])[:, None, None] * z[None]).reshape(-1, z.shape[1])[: self.offspring]
        return base.batch_around(task, search.mean, search.steps[None] * mirrored, notes=z)

    def update(self, task: Task, search: GradientState, offspring: Population, notes: Array) -> GradientState:
        box, z = Box(task.layout), notes
        # Centred ranks, from −1/2 for the best. Ties share theirs, so a plateau has no slope.
        losses = ordering.doubled_mean_positions(offspring.score.keys).astype(float) / (2 * self.offspring - 2) - 0.5
        ahead, behind = jnp.pad(losses, (0, self.offspring % 2)).reshape(2, -1)
        gradient = self.gradient(search.steps, weighted_sum(ahead - behind, z) / self.offspring)
        unit = jnp.where(box.scale > 0, box.scale, 1)
        optimizer = optimizers.Optimizer(self.optimizer, self.learning_rate, task.layout)
        change, optimizer_state = optimizer.update(gradient, search.optimizer, search.mean / unit)
        steps = self.next_steps(box, search, (ahead + behind) / 2, z)
        # Clipped: folded, the mean would turn against the optimizer's momentum.
        return GradientState(box.clip(search.mean + unit * change), steps, optimizer_state, search.generation + 1)

    def gradient(self, steps: Array, slope: Array) -> Array:
        """For the mean, from the mean of loss · z."""
        raise NotImplementedError


class OpenES(GradientFollower):
    """One fixed step size, and memory and time linear in the variables: for very many of them."""

    schedule: Any = function("An optax schedule over generations, which multiplies the step size.")

    def _steps_at(self, generation: Array) -> Array:
        step = optimizers.scheduled(self.step_size, self.schedule, generation)
        return jnp.full(1, jnp.maximum(step, jnp.finfo(jnp.result_type(float)).eps ** 2), float)

    def first_steps(self, box: Box) -> Array:
        return self._steps_at(jnp.int32(0))

    def next_steps(self, box: Box, search: GradientState, pair_losses: Array, z: Array) -> Array:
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

    def next_steps(self, box: Box, search: GradientState, pair_losses: Array, z: Array) -> Array:
        change = -self.step_learning_rate * weighted_sum(pair_losses, z**2 - 1) / len(z)
        return base.limit(search.steps * (1 + jnp.clip(change, -_MOST_STEP_CHANGE, _MOST_STEP_CHANGE)), box)

    def gradient(self, steps: Array, slope: Array) -> Array:
        return slope * steps

    def refocus(self, task: Task, search: GradientState, best: Population, factors: Array) -> GradientState:
        steps = base.limit(stretched(search.steps, factors, 1), Box(task.layout))
        return search.replace(mean=best.variables.real, steps=steps)
