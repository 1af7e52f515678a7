"""A sweep's plots, on matplotlib axes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from evojax_es.analysis import statistics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 256


def _canvas(ax: "Axes | None", count: int) -> tuple["Axes", Any]:
    """The axes, and a colour for each configuration."""
    import matplotlib.pyplot as plt

    colours = [f"C{index}" for index in range(count)] if count <= 10 else plt.get_cmap("viridis", count)(range(count))
    return ax or plt.subplots(layout="constrained")[1], colours


def _legend(ax: "Axes", labels: Sequence[str]) -> "Axes":
    if any(labels):
        ax.legend(fontsize="small", frameon=False)
    return ax


def convergence(
    ax: "Axes | None", labels: Sequence[str], evaluations: np.ndarray, best: np.ndarray, sign: float
) -> "Axes":
    """Median and quartiles against evaluations, from histories `[configuration, seed, entry]`."""
    ax, colours = _canvas(ax, len(labels))
    drawn = []
    for label, colour, counts, values in zip(labels, colours, evaluations, best, strict=True):
        grid = np.linspace(counts[:, 0].max(), counts.max(), _POINTS)
        # A run that has stopped keeps its last value.
        curves = [value[np.searchsorted(count, grid, "right") - 1] for count, value in zip(counts, values, strict=True)]
        lower, median, upper = np.ma.masked_invalid(statistics.quartiles(np.transpose(curves)))
        ax.plot(grid, median, color=colour, label=label)
        ax.fill_between(grid, lower, upper, color=colour, alpha=0.15, linewidth=0)
        drawn.append(median.compressed())
    shown = np.concatenate(drawn)
    positive = shown[shown > 0]
    if sign > 0 and np.all(shown >= 0) and positive.size and positive.max() > 20 * positive.min():
        ax.set_yscale("log")
    ax.set(xlabel="evaluations", ylabel="best f (median and quartiles over seeds)")
    return _legend(ax, labels)


def fronts(ax: "Axes | None", labels: Sequence[str], points: Sequence[np.ndarray]) -> "Axes":
    """A scatter for two objectives, and parallel coordinates for more."""
    ax, colours = _canvas(ax, len(labels))
    names = [f"objective {index}" for index in range(points[0].shape[1])]
    for label, colour, front in zip(labels, colours, points, strict=True):
        if len(names) == 2:
            ax.scatter(front[:, 0], front[:, 1], s=12, color=colour, label=label)
            ax.set(xlabel=names[0], ylabel=names[1])
        elif len(front):
            ax.plot(names, front.T, color=colour, alpha=0.3, linewidth=0.8)[0].set_label(label)
    return _legend(ax, labels)
