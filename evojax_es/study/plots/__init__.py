"""Plots of a `Study`, a `Sweep` or a `Result`. Each draws on matplotlib axes, its own or given, and returns them."""

from evojax_es.study.plots.curves import convergence, populations
from evojax_es.study.plots.fields import effects
from evojax_es.study.plots.grids import heatmap, visits
from evojax_es.study.plots.pareto import fronts
from evojax_es.study.plots.studies import ecdf, ranks

__all__ = ["convergence", "ecdf", "effects", "fronts", "heatmap", "populations", "ranks", "visits"]
