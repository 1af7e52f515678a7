"""Curves against evaluations."""

from typing import Any

import numpy as np

from evojax_es.study import metrics, statistics, summary
from evojax_es.study.plots import canvas
from evojax_es.study.runs import Runs

_POINTS = 256


def convergence(subject: Any, *, metric: str | None = None, maximize: bool | None = None, ax: Any = None) -> Any:
    """The best value so far: each configuration's median over seeds, in a band from quartile to quartile.

    For a stochastic problem, each generation's mean value takes the place of the best. So does a `metric`, which with
    `maximize` is as in `Sweep.summary`.
    """
    runs = canvas.as_runs(subject)
    if found := metrics.find(runs, metric, maximize):
        ax, medians = _bands(runs, found.counts, found.values, ax, found)
        # A metric's zero, such as no restart yet, is a value like any other.
        measure, suits_log = found.name, found.sign > 0 and np.all(medians > 0)
    elif runs.several_objectives:
        raise ValueError("convergence needs one objective or a metric: for several objectives, use plots.fronts")
    else:
        ax, medians = _bands(runs, *runs.curves, ax)
        measure = summary.name_of_mean(runs) if runs.stochastic else f"best {summary.name_of_f(runs)}"
        suits_log = runs.signs[0] > 0
    if suits_log and canvas.spans_decades(medians):
        ax.set_yscale("log")
    ax.set_ylabel(measure + " (median and quartiles)" * (runs.shape[1] > 1), **canvas.AS_TYPED)
    return canvas.finish(ax)


def populations(subject: Any, *, ax: Any = None) -> Any:
    """The largest population so far, of GPS, ParameterlessGA or Restarts. For one run, also whose turn it was."""
    runs = canvas.as_runs(subject)
    if not any("population" in results.history.values for _, results in runs.outcomes):
        raise ValueError("populations needs an algorithm that grows them: GPS, ParameterlessGA or Restarts")
    counts = runs.evaluations_logged
    sizes = runs.gather(lambda r: r.history.values.get("population", np.nan * r.history.violation))
    ax, _ = _bands(runs, counts, np.maximum.accumulate(sizes, axis=2), ax)
    if runs.shape == (1, 1):
        ax.scatter(counts, sizes, s=6, color="0.4", zorder=4)
    ax.set_yscale("log", base=2)
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.set_ylabel("largest population" + " (median and quartiles)" * (runs.shape[1] > 1))
    return canvas.finish(ax)


def _bands(
    runs: Runs, counts: np.ndarray, values: np.ndarray, ax: Any, metric: metrics.Metric | None = None
) -> tuple[Any, np.ndarray]:
    ax, medians = canvas.axes(ax), []
    for index, stands_out, style in canvas.each_series(runs, metric):
        grid = np.linspace(counts[index, :, 0].max(), counts[index].max(), _POINTS)
        # A run that has stopped keeps its last value.
        curves = [v[np.searchsorted(c, grid, "right") - 1] for c, v in zip(counts[index], values[index], strict=True)]
        lower, median, upper = np.ma.masked_invalid(statistics.quantiles(np.transpose(curves)))
        if style["label"] and median.mask.all():
            style["label"] += " (not measured)" if metric and not metric.is_measured[index] else " (no median to draw)"
        ax.plot(grid, median, linewidth=1.6 if stands_out else 0.8, **style)
        if stands_out:
            ax.fill_between(grid, lower, upper, color=style["color"], alpha=0.15, linewidth=0, zorder=2)
        medians.append(median.compressed())
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.locator_params("x", nbins=6)
    ax.set_xlabel("evaluations")
    return ax, np.concatenate(medians)
