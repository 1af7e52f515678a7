"""The covariance matrix adaptation evolution strategy, after Hansen's tutorial (2016), and its diagonal form.

The covariance is kept as a triangular factor, C = AAᵀ. In the coordinates of the draws, z = A⁻¹y, the update of C is a
matrix M near the identity, and A ← A·chol(M). That is the same C, with half the digits lost and no eigenvectors.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from evojax_es.algorithms.box import Box
from evojax_es.algorithms.distributions import base
from evojax_es.algorithms.distributions.draws import Draws
from evojax_es.algorithms.strategies.steps import stretched
from evojax_es.core.comparison import Population, take, where
from evojax_es.core.fields import choice, number
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import ordering, triangular
from evojax_es_kernels.elementwise import weighted_sum

MOST_FOR_A_FULL_COVARIANCE = 100  # variables, beyond which a matrix costs more than it is worth
_CONVERGED_DEVIATION = 1e-11
_NEAR_ZERO = 1e-6


class Rates(NamedTuple):
    """The constants that follow from n and λ."""

    weights: np.ndarray  # by rank
    mu_eff: float
    c_sigma: float
    d_sigma: float
    c_c: float
    c_1: float
    c_mu: float


@functools.cache
def rates(n: int, offspring: int, active: bool, speed_up: float, batches: int = 1) -> Rates:
    """The tutorial's defaults. `speed_up` multiplies the covariance's learning rates.

    A generation may average several batches of so many offspring, each ranked by itself.
    """
    raw = base.log_weights(offspring)
    better, worse = np.maximum(raw, 0), np.minimum(raw, 0)
    mu_eff, mu_eff_worse = (batches * float(part.sum() ** 2 / np.sum(part**2)) for part in (better, worse))
    c_sigma = (mu_eff + 2) / (n + mu_eff + 5)
    d_sigma = 1 + 2 * max(0, math.sqrt((mu_eff - 1) / (n + 1)) - 1) + c_sigma
    c_c = (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)
    c_1 = speed_up * 2 / ((n + 1.3) ** 2 + mu_eff)
    c_mu = min(1 - c_1, speed_up * 2 * (0.25 + mu_eff - 2 + 1 / mu_eff) / ((n + 2) ** 2 + mu_eff))
    # The last bound keeps C positive definite.
    negative = min(1 + c_1 / c_mu, 1 + 2 * mu_eff_worse / (mu_eff + 2), max(1 - c_1 - c_mu, 0) / (n * c_mu))
    weights = better / better.sum() - active * negative * worse / worse.sum()
    return Rates(weights, mu_eff, c_sigma, d_sigma, c_c, c_1, c_mu)


class CMAState(base.Gaussian):
    step: Array  # σ: the largest standard deviation, as a fraction of its range
    factor: Array  # A, or its diagonal alone
    step_path: Array  # p_σ
    covariance_path: Array  # p_c
    path_weight: Array  # the variance that p_σ would have by now under random selection


class CMAES(base.Distribution):
    """Learns a full covariance, so that rotation and scaling do not matter. A generation costs λn² + n³."""

    kinds = ("real", "integer")
    follows_guess = True

    active: bool = choice(True, (False, True), "The worse half of the offspring shrinks the covariance.")
    min_integer_step: float = number(0.2, "The least standard deviation of an integer.", above=0)

    def rates_for(self, task: Task, batches: int = 1) -> Rates:
        """For generations of so many batches."""
        return rates(task.layout.count(), self.offspring, self.active, 1, batches)

    def _identity(self, n: int) -> Array:
        return jnp.eye(n)

    def _shape(self, factor: Array, z: Array) -> Array:
        """y = Az, along the last axis."""
        return jnp.matmul(z, factor.T, precision="highest")

    def _scatter(self, weights: Array, z: Array) -> Array:
        """Σ weights·zzᵀ."""
        return jnp.matmul(z.T, weights[:, None] * z, precision="highest")

    def _adapt(self, factor: Array, decay: Array, path: Array, scatter: Array) -> Array:
        """The factor of decay·C + path·pathᵀ + A·scatter·Aᵀ."""
        seen = triangular.solve(factor, path)
        change = scatter + jnp.outer(seen, seen)
        return jnp.matmul(factor, triangular.cholesky(change + decay * jnp.eye(len(path))), precision="highest")

    def start(self, task: Task, population: Population) -> CMAState:
        n, step = task.layout.count(), jnp.asarray(self.step_size, float)
        first = CMAState(
            base.first_mean(task, population), step, self._identity(n), jnp.zeros(n), jnp.zeros(n), jnp.zeros(())
        )
        return self._within_limits(Box(task.layout), first)

    def propose(self, key: Array, task: Task, search: CMAState) -> Batch:
        draws = self.draw(key, task, self.offspring)
        make = base.around(task, search.mean, Partial(lambda own, z: own.step * self._shape(own.factor, z), search))
        return Batch(draws.candidates(make), draws)

    def update(self, task: Task, search: CMAState, offspring: Population, notes: Draws) -> CMAState:
        return self._within_limits(Box(task.layout), self._moved(task, search, offspring, notes))

    def _moved(self, task: Task, search: CMAState, offspring: Population, notes: Draws) -> CMAState:
        """The tutorial's update, which knows no bounds."""
        constants = self.rates_for(task)
        return self._moved_by(task, search, constants, *self.moments(task, constants, offspring, notes))

    def moments(self, task: Task, constants: Rates, offspring: Population, draws: Draws) -> tuple[Array, Array]:
        """The draws' weighted mean, and their weighted scatter."""

        def of_rows(weights: Array, z: Array) -> tuple[Array, Array]:
            bounded = jnp.where(weights < 0, weights * z.shape[1] / jnp.sum(z**2, axis=1), weights)
            return weighted_sum(jnp.maximum(weights, 0), z), self._scatter(bounded, z)

        weights = take(jnp.asarray(constants.weights, float), ordering.positions(offspring.score.keys))
        return draws.total(task, of_rows, weights)

    def adapted(self, task: Task, search: CMAState, constants: Rates, z_mean: Array, scatter: Array) -> CMAState:
        """The distribution after a generation with these moments."""
        return self._within_limits(Box(task.layout), self._moved_by(task, search, constants, z_mean, scatter))

    def _moved_by(self, task: Task, search: CMAState, constants: Rates, z_mean: Array, scatter: Array) -> CMAState:
        box, n = Box(task.layout), task.layout.count()
        by_rank, mu_eff, c_sigma, d_sigma, c_c, c_1, c_mu = constants
        y_mean = self._shape(search.factor, z_mean)
        mean = search.mean + search.step * box.scale * y_mean

        # Cumulative step-size adaptation.
        step_path = (1 - c_sigma) * search.step_path + (c_sigma * (2 - c_sigma) * mu_eff) ** 0.5 * z_mean
        path_weight = 1 - (1 - c_sigma) ** 2 * (1 - search.path_weight)
        length = jnp.linalg.norm(step_path) / (math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2)))
        step = search.step * jnp.exp(jnp.minimum(c_sigma / d_sigma * (length - 1), 1))

        # The rank-one and rank-μ updates. The path rests while the step size has to catch up.
        steady = (length / jnp.sqrt(path_weight) < 1.4 + 2 / (n + 1)).astype(float)
        path = (1 - c_c) * search.covariance_path + steady * (c_c * (2 - c_c) * mu_eff) ** 0.5 * y_mean
        decay = 1 - c_1 - c_mu * jnp.asarray(by_rank.sum(), float) + c_1 * (1 - steady) * c_c * (2 - c_c)
        factor = self._adapt(search.factor, decay, c_1**0.5 * path, c_mu * scatter)
        factor = where(jnp.isfinite(jnp.sum(factor**2)), factor, search.factor)
        return CMAState(mean, step, factor, step_path, path, path_weight)

    def refocus(self, task: Task, search: CMAState, best: Population, factors: Array) -> CMAState:
        box = Box(task.layout)
        # What it learned from failures alone is chance.
        factor = where(best.score.failed, self._identity(box.size), search.factor)
        search = search.replace(mean=box.encode(best.variables), factor=factor)
        if not factors.ndim and not box.is_integer.any():
            return search.replace(step=search.step * factors)
        widening = box.per_variable(task.layout.widening) if factors.ndim else 1
        return self._within_limits(box, search, lambda steps: stretched(steps, box.per_variable(factors), widening))

    def _within_limits(self, box: Box, search: CMAState, change: Callable[[Array], Array] = lambda d: d) -> CMAState:
        """The mean folded into the box, and each variable's deviation within its limits, by scaling A's rows."""
        rows = search.factor.reshape(box.size, -1)
        least_share = float(jnp.finfo(rows.dtype).tiny) ** 0.4  # so that its square is far from underflow
        norms = jnp.maximum(jnp.linalg.norm(rows, axis=1), least_share)
        deviations = change(search.step * norms)
        if box.is_integer.any():
            deviations = jnp.where(
                box.is_integer, jnp.maximum(deviations, self.min_integer_step / box.scale), deviations
            )
        deviations = base.limit(deviations, box)
        step = deviations.max()
        stretch = box.mirrored(search.mean) * jnp.maximum(deviations / step, least_share) / norms
        return search.replace(
            mean=box.reflect(search.mean),
            step=step,
            factor=(stretch[:, None] * rows).reshape(search.factor.shape),
            covariance_path=stretch * search.covariance_path,
        )

    def has_converged(self, task: Task, search: CMAState) -> Array:
        box = Box(task.layout)
        deviations = search.step * jnp.linalg.norm(search.factor.reshape(box.size, -1), axis=1) * box.scale
        lost_in_rounding = deviations <= 2 * jnp.finfo(deviations.dtype).eps * abs(search.mean)
        # The range alone would not do, since it may be far wider than the answer.
        size = jnp.clip(abs(search.mean), _NEAR_ZERO * jnp.minimum(box.scale, 1), box.scale)
        settled = lost_in_rounding | (deviations < _CONVERGED_DEVIATION * size) | box.is_integer
        return settled.all() & (not box.is_integer.all())


class SepCMAES(CMAES):
    """CMAES with a diagonal covariance (Ros and Hansen): linear in n, and quicker to learn, but blind to rotation."""

    def rates_for(self, task: Task, batches: int = 1) -> Rates:
        n = task.layout.count()
        return rates(n, self.offspring, self.active, (n + 2) / 3, batches)

    def _identity(self, n: int) -> Array:
        return jnp.ones(n)

    def _shape(self, factor: Array, z: Array) -> Array:
        return jnp.broadcast_to(factor, z.shape) * z

    def _scatter(self, weights: Array, z: Array) -> Array:
        return weighted_sum(weights, z**2)

    def _adapt(self, factor: Array, decay: Array, path: Array, scatter: Array) -> Array:
        return factor * jnp.sqrt(decay + (path / factor) ** 2 + scatter)
