"""Ways to choose parents and survivors, which the genetic algorithms combine."""

import jax
from jax import Array

from evojax_es import selection
from evojax_es.algorithms.genetic.base import Members
from evojax_es.core.comparison import Score, join, take
from evojax_es.core.task import Task
from evojax_es_kernels import ordering


def proportional(key: Array, task: Task, score: Score, count: int) -> Array:
    """Parents in proportion to fitness, which needs the user's own sign."""
    return selection.proportional(key, task.shown(score.objectives), count, score.violation, maximize=task.maximize[0])


def fitness(task: Task, score: Score) -> Array:
    """The weights of `proportional`."""
    return selection.fitness(task.shown(score.objectives), score.violation, maximize=task.maximize[0])


def generational(parents: Members, offspring: Members, elites: int) -> Members:
    """The offspring, with the best `elites` parents in place of their worst."""
    if not elites:
        return offspring
    best = take(parents, ordering.least(parents.score.keys, elites))
    worst = ordering.least([~key for key in offspring.score.keys], elites)
    return jax.tree.map(lambda young, elite: young.at[worst].set(elite), offspring, best)


def plus(first: Members, second: Members, size: int) -> Members:
    """The best of both, the first winning ties."""
    pool = join(first, second)
    return take(pool, ordering.least(pool.score.keys, size))
