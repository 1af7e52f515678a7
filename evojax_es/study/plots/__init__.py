"""Plots of a `Sweep` or a `Result`. Each draws on matplotlib axes, its own or those given, and returns them."""

from evojax_es.study.plots.curves import convergence, populations
from evojax_es.study.plots.grids import heatmap, visits
from evojax_es.study.plots.pareto import fronts

__all__ = ["convergence", "fronts", "heatmap", "populations", "visits"]
