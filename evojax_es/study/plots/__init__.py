"""Plots of a `Study`, a `Sweep`, a `Result` or a map. Each draws on matplotlib axes, new or given, and returns them."""

from evojax_es.study.plots.curves import convergence, populations
from evojax_es.study.plots.evaluations import evaluations
from evojax_es.study.plots.fields import effects
from evojax_es.study.plots.grids import heatmap, visits
from evojax_es.study.plots.maps import components, designs, hits, labels, u_matrix
from evojax_es.study.plots.pareto import fronts
from evojax_es.study.plots.studies import ecdf, ranks

__all__ = [
    "components",
    "convergence",
    "designs",
    "ecdf",
    "effects",
    "evaluations",
    "fronts",
    "heatmap",
    "hits",
    "labels",
    "populations",
    "ranks",
    "u_matrix",
    "visits",
]
