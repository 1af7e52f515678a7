"""What the algorithms with one normal distribution share.

They search all of space, and a candidate is its point folded into the box. So no draw is ever repaired, and the
updates stay unbiased. A mean that leaves the box is folded back, with all that points along with it.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from evojax_es.algorithms.box import Box
from evojax_es.algorithms.distributions import draws
from evojax_es.algorithms.strategies.steps import STEP_SIZE_HELP
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Population
from evojax_es.core.fields import count, number
from evojax_es.core.layout import Layout, Variables
from evojax_es.core.state import WithMean
from evojax_es.core.task import Task

# Wider, and the folded draws are nearly uniform, so that selection says little about the mean.
_WIDEST = 1 / 4


class Gaussian(WithMean):
    """The base of their states."""

    mean: Array  # in the user's units

    def mean_candidate(self, task: Task) -> Variables:
        return Box(task.layout).decode(self.mean)


class Distribution(Algorithm):
    """Their base. The first mean is the best of `x0`, or a random point."""

    abstract = True

    offspring: int = count(None, "Candidates in each generation, λ. Default: 4 + int(3 ln n).", at_least=2)
    step_size: float = number(0.25, STEP_SIZE_HELP, above=0)

    def defaults(self, task: Task) -> dict[str, Any]:
        return {"offspring": 4 + int(3 * math.log(task.layout.count()))}

    @property
    def batch_size(self) -> int:
        return self.offspring

    def is_lazy(self, task: Task) -> bool:
        return self.offspring * task.layout.count() > draws.MOST_KEPT

    def draw(self, key: Array, task: Task, rows: int) -> draws.Draws:
        """So many standard normal vectors."""
        return draws.normal(key, rows, task.layout.count(), self.is_lazy(task))

    def survivors(self, task: Task, search: Gaussian, latest: Population) -> Population:
        return Population(search.mean_candidate(task), latest.score.mean()).as_batch()


def first_mean(task: Task, population: Population) -> Array:
    """The best point of the initial population."""
    return Box(task.layout).encode(population.best().variables)


def around(task: Task, mean: Array, offsets_of: Partial) -> Partial:
    """From draws to the candidates at their offsets from the mean, which are in units of the ranges."""

    def candidates(layout: Layout, mean: Array, offsets_of: Partial, z: Array) -> Variables:
        box = Box(layout)
        return box.decode(box.reflect(mean[None] + box.scale[None] * offsets_of(z)))

    return Partial(candidates, task.layout, mean, offsets_of)


def limit(deviations: Array, box: Box) -> Array:
    """Each variable's standard deviation, kept above 0 and within a quarter of its range, or far from overflow."""
    info = jnp.finfo(deviations.dtype)
    widest = np.where(box.bounded, _WIDEST, math.sqrt(info.max)).astype(deviations.dtype)
    return jnp.clip(deviations, info.tiny / info.eps, widest if np.ptp(widest) else widest[0])


def log_weights(offspring: int) -> np.ndarray:
    """By rank, ln((λ+1)/2) − ln(rank + 1): positive for the better half."""
    return math.log((offspring + 1) / 2) - np.log(np.arange(1, offspring + 1))
