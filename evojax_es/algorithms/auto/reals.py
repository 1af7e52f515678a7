"""One objective over reals, without noise."""

from evojax_es.algorithms.auto.resources import Resources, fitted
from evojax_es.algorithms.distributions.cma import CMAES, MOST_FOR_A_FULL_COVARIANCE, SepCMAES
from evojax_es.algorithms.portfolio.portfolio import Portfolio
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.task import Task

_LONG_RUN = 5000  # evaluations for each variable


def choose(task: Task, resources: Resources) -> Algorithm:
    """A portfolio, whose batches keep the workers busy."""
    n, (evaluations, workers) = task.layout.count(), resources
    inner = CMAES() if n <= MOST_FOR_A_FULL_COVARIANCE else SepCMAES()
    # A long run has little use for the smallest population, and takes half as many batches without it.
    size = inner.resolve(task).offspring * (2 if (evaluations or 0) >= _LONG_RUN * n else 1)
    return Portfolio(fitted(inner.replace(offspring=size + -size % workers), task, resources), workers)
