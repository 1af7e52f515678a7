"""One objective over integers or categoricals, or over several kinds of variables."""

from evojax_es.algorithms.auto.resources import Resources, fitted
from evojax_es.algorithms.distributions.cma import CMAES, MOST_FOR_A_FULL_COVARIANCE
from evojax_es.algorithms.mixed.catcma import CatCMA
from evojax_es.algorithms.mixed.portfolio import MixedPortfolio
from evojax_es.algorithms.mixed.tpe import TPE
from evojax_es.algorithms.strategies.mmes import MMES
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.task import Task

_MOST_EVALUATIONS_FOR_TPE = 500
_FEWEST_GENERATIONS = 8
_WIDEST_IN_FLOAT32 = 2**24


def choose(task: Task, resources: Resources) -> Algorithm:
    """The algorithm for such a task."""
    layout, evaluations = task.layout, resources.evaluations
    if CMAES().misfit(task) and "integer" in layout.kinds:
        # MMES alone holds integers as such, and so reaches each value of any range in 32 bits too.
        low, high = layout.integer_bounds
        if (high.astype(float) - low).max() > _WIDEST_IN_FLOAT32:
            return fitted(MMES(), task, resources)
    if task.stochastic or layout.count() > MOST_FOR_A_FULL_COVARIANCE:
        return fitted(CatCMA(), task, resources)
    if evaluations and evaluations <= _MOST_EVALUATIONS_FOR_TPE and not TPE().misfit(task):
        offspring = max(min(resources.workers, evaluations // _FEWEST_GENERATIONS), 2)
        return TPE(offspring=offspring, random_points=min(TPE.random_points, evaluations // 3))
    return fitted(MixedPortfolio(), task, resources)
