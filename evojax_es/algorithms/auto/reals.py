"""One objective over reals, without noise."""

from evojax_es.algorithms.auto.resources import Resources, fitted
from evojax_es.algorithms.distributions.cma import CMAES, MOST_FOR_A_FULL_COVARIANCE, SepCMAES
from evojax_es.algorithms.growing.restarts import Restarts
from evojax_es.algorithms.portfolio.portfolio import Portfolio
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.task import Task

# Evaluations for each variable, from which the first population doubles. With few variables that pays sooner.
_LONG_RUNS, _LONG_WITH_FEW = (2000, 8000, 32_000, 128_000), 500
_FEW_VARIABLES = 3
_BESIDE_THE_PROBES = 6  # evaluations that the first step of SQP takes: its start and its line search


def choose(task: Task, resources: Resources) -> Algorithm:
    """A portfolio, whose batches keep the workers busy."""
    n, (evaluations, workers) = task.layout.count(), resources
    inner = CMAES() if n <= MOST_FOR_A_FULL_COVARIANCE else SepCMAES()
    # A long run has little use for the smallest populations, and takes fewer batches without them.
    thresholds = _LONG_RUNS if n > _FEW_VARIABLES else (_LONG_WITH_FEW, *_LONG_RUNS[1:])
    size = inner.resolve(task).offspring * 2 ** sum((evaluations or 0) >= long * n for long in thresholds)
    inner = fitted(inner.replace(offspring=size), task, resources)
    # A budget that ends within the first gradient would bring no step at all.
    return Restarts(inner) if evaluations and evaluations < n + _BESIDE_THE_PROBES else Portfolio(inner, workers)
