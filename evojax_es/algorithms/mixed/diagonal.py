"""CMA-ES that learns each variable's scale at the quick rate of `SepCMAES`, as long as the variables are uncorrelated.

After Akimoto and Hansen, "Diagonal acceleration for covariance matrix adaptation evolution strategies" (2020). The
variables of a mixed design differ in their units, so their scales are most of what there is to learn.
"""

import jax.numpy as jnp
from jax import Array

from evojax_es.algorithms.distributions.cma import CMAES, CMAState, Rates
from evojax_es.core.task import Task

_HIGHEST_RATE = 0.5


class DiagonalDecoding(CMAES):
    """The normal distribution of `CatCMA`."""

    abstract = True

    def _moved_by(self, task: Task, search: CMAState, constants: Rates, z_mean: Array, scatter: Array) -> CMAState:
        moved, n = super()._moved_by(task, search, constants, z_mean, scatter), task.layout.count()
        # The least share of a variable's deviation that the variables before it do not explain.
        own_share = jnp.min(abs(jnp.diagonal(search.factor)) / jnp.linalg.norm(search.factor, axis=1))
        rate = jnp.minimum(constants.c_mu * n / 2, _HIGHEST_RATE) * own_share
        excess = jnp.diagonal(scatter) - jnp.asarray(constants.weights.sum(), float)
        stretch = jnp.exp(jnp.nan_to_num(rate * excess / 2))
        return moved.replace(factor=stretch[:, None] * moved.factor)
