"""CMA-ES with learning rate adaptation (Nomura, Akimoto and Ono, 2023), for noise.

Each update of the mean and of the covariance is a signal plus noise. Only a share η of it is taken, which follows the
ratio of the two. So the population stays small, where other methods let it grow.

Besides what the paper has, the rates stay at 1 until progress stalls, so that mild noise costs nothing. From
then on the means are averaged, as by Polyak and Ruppert.
"""

import math
from typing import Any, Self

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from evojax_es.algorithms.box import Box
from evojax_es.algorithms.distributions.cma import CMAES, CMAState
from evojax_es.algorithms.distributions.draws import Draws
from evojax_es.core.comparison import Population, Score, take, where
from evojax_es.core.fields import count, number
from evojax_es.core.layout import Variables
from evojax_es.core.node import Node
from evojax_es.core.task import Task
from evojax_es_kernels import triangular

_BETA_MEAN, _BETA_COVARIANCE, _GAMMA = 0.1, 0.03, 0.1
# A distribution that spans so much of the ranges may stall without any noise, as on a rugged function. So its
# generations count for less.
_WIDE, _WIDE_GENERATION = 0.05, 0.25
_WIDEST = 0.15  # of the ranges, once the rates adapt
_AVERAGED_SHARE = 0.3  # of the generations since the stall


class LearningRate(Node):
    eta: Array
    signal: Array  # E, the moving average of the updates
    power: Array  # V, that of their squared lengths

    @classmethod
    def first(cls, *shape: int) -> Self:
        return cls(jnp.ones(()), jnp.zeros(shape), jnp.zeros(()))

    def after(self, change: Array, beta: float, alpha: float) -> Self:
        """η moves towards the signal-to-noise ratio over α."""
        signal = (1 - beta) * self.signal + beta * change
        power = (1 - beta) * self.power + beta * jnp.sum(change**2)
        ratio = (jnp.sum(signal**2) - beta / (2 - beta) * power) / (power - jnp.sum(signal**2))
        excess = jnp.clip(jnp.nan_to_num(ratio) / (alpha * self.eta) - 1, -1, 1)
        eta = jnp.minimum(self.eta * jnp.exp(jnp.minimum(_GAMMA * self.eta, beta) * excess), 1)
        return type(self)(eta, signal, power)


class LRAState(CMAState):
    mean_rate: LearningRate
    covariance_rate: LearningRate
    record: Score  # the best mean score of a generation, up to the stall
    stale: Array  # generations since the record
    average: Array

    def mean_candidate(self, task: Task) -> Variables:
        box = Box(task.layout)
        return box.decode(box.clip(self.average))


class LRACMAES(CMAES):
    """CMAES whose learning rates fall as noise takes over. Its mean is an average of the latest ones.

    After Nomura, Akimoto and Ono, "CMA-ES with learning rate adaptation" (2023).
    For example, `run(noisy_problem, LRACMAES(), evaluations=50_000)`.
    """

    offspring: int = count(None, "Candidates in each generation, λ. Default: twice those of CMAES.", at_least=2)
    signal_to_noise: float = number(1.4, "α, the ratio that the rates keep. Lower is quicker and less sure.", above=0)
    patience: float = number(None, "Generations without progress until the rates adapt. Default: 3 + n/2.", at_least=0)

    def defaults(self, task: Task) -> dict[str, Any]:
        return {"offspring": 2 * super().defaults(task)["offspring"], "patience": 3 + task.layout.count() / 2}

    def start(self, task: Task, population: Population) -> LRAState:
        first, n = super().start(task, population), task.layout.count()
        return LRAState(
            **vars(first),
            mean_rate=LearningRate.first(n),
            covariance_rate=LearningRate.first(n, n),
            record=take(task.unknown(1), 0),
            stale=jnp.zeros(()),
            average=first.mean,
        )

    def update(self, task: Task, search: Any, offspring: Population, notes: Draws) -> Any:
        box, score = Box(task.layout), offspring.score.mean()
        was_patient, is_wide = search.stale < self.patience, (search.step > _WIDE) & box.bounded.all()
        progresses = was_patient & score.beats(search.record)
        stale = jnp.where(progresses, 0, search.stale + jnp.where(was_patient & is_wide, _WIDE_GENERATION, 1))

        # The usual update, in the coordinates in which the old distribution is standard normal.
        moved, identity = self._moved(task, search, offspring, notes), jnp.eye(box.size)
        both = jnp.column_stack([(moved.mean - search.mean) / box.scale, moved.step * moved.factor]) / search.step
        local = solve_triangular(search.factor, both, lower=True)
        local = where(jnp.isfinite(jnp.sum(local**4)), local, jnp.eye(box.size, box.size + 1, 1))
        shift, change = local[:, 0], jnp.matmul(local[:, 1:], local[:, 1:].T, precision="highest") - identity

        adapted = (
            search.mean_rate.after(shift, _BETA_MEAN, self.signal_to_noise),
            search.covariance_rate.after(change / math.sqrt(2), _BETA_COVARIANCE, self.signal_to_noise),
        )
        of_mean, of_covariance = where(stale < self.patience, (search.mean_rate, search.covariance_rate), adapted)
        root = triangular.cholesky(identity + of_covariance.eta * change)
        factor = jnp.matmul(search.factor, root, precision="highest")
        blended = moved.replace(
            mean=search.mean + of_mean.eta * (moved.mean - search.mean),
            step=search.step * search.mean_rate.eta / of_mean.eta,
            factor=where(jnp.isfinite(jnp.sum(factor**2)), factor, search.factor),
        )
        new = self._within_limits(box, blended, lambda steps: where(was_patient, steps, _narrowed(box, steps)))

        # While the mean moves at a high rate, as after a moving optimum, the average must not lag.
        share = jnp.maximum(1 / (1 + _AVERAGED_SHARE * jnp.maximum(stale - self.patience, 0)), of_mean.eta**2)
        return LRAState(
            **vars(new),
            mean_rate=of_mean,
            covariance_rate=of_covariance,
            record=where(progresses, score, search.record),
            stale=stale,
            average=search.average + share * (new.mean - search.average),
        )


def _narrowed(box: Box, deviations: Array) -> Array:
    """Falling rates widen the distribution. Folded at the bounds it loses its signal, and the rates fall further."""
    return deviations / jnp.maximum(jnp.where(box.bounded, deviations, 0).max() / _WIDEST, 1)
