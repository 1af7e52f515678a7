"""Pareto fronts."""

import textwrap
from typing import Any

import numpy as np

from evojax_es.study.plots import canvas


def fronts(subject: Any, *, ax: Any = None) -> Any:
    """Each configuration's front of median hypervolume.

    Two objectives are a scatter, and so are three, unless `ax` is flat. More are parallel coordinates.
    """
    runs = canvas.as_runs(subject)
    typical = np.argsort(runs.hypervolume, axis=1)[:, runs.shape[1] // 2] if runs.shape[1] > 1 else [0] * runs.shape[0]
    points = runs.fronts[range(runs.shape[0]), typical]
    count = points.shape[2]
    ax = canvas.axes(ax, **({"projection": "3d", "computed_zorder": False} if count == 3 else {}))
    directions = [" (maximized)" * (sign < 0) for sign in runs.signs.tolist()]
    names = [f"{name}{way}" for name, way in zip(runs.names or range(count), directions, strict=True)]
    if count != (3 if ax.name == "3d" else 2):
        return canvas.finish(_parallel(ax, runs, points, names))
    for index, stands_out, style in canvas.each_series(runs):
        ax.scatter(*points[index].T, s=12 if stands_out else 4, linewidths=0, **style)
    for letter, name in zip("xyz", names, strict=False):
        getattr(ax, f"set_{letter}label")(name if runs.names else f"objective {name}", **canvas.AS_TYPED)
    if count == 3:
        ax.view_init(25, 45)
        ax.set_box_aspect(None, zoom=0.9)
    return canvas.finish(ax)


def _parallel(ax: Any, runs: Any, points: np.ndarray, names: list[str]) -> Any:
    """Each objective on a scale of its own, with its ends written out."""
    finite = np.ma.masked_invalid(points.reshape(-1, len(names)))
    low, high = (ends.filled(0) for ends in (finite.min(axis=0), finite.max(axis=0)))
    for index, stands_out, style in canvas.each_series(runs):
        scaled = np.pad(
            (points[index] - low) / np.where(high > low, high - low, 1), ((0, 0), (0, 1)), constant_values=np.nan
        )
        places = np.tile(np.arange(len(names) + 1), len(scaled))
        ax.plot(places, scaled.ravel(), alpha=0.5, linewidth=0.7 if stands_out else 0.3, **style)
    for place, ends in enumerate(zip(low, high, strict=True)):
        ax.plot([place, place], [0, 1], color="0.2", linewidth=0.8, zorder=4)
        for height, end in zip((-0.04, 1.04), ends, strict=True):
            ax.text(place, height, f"{end:.3g}", ha="center", va="center", fontsize="small")
    width = max(60 // len(names), 1)
    wrapped = [textwrap.fill(name, width, break_long_words=False) for name in names]
    is_crowded = runs.names and max(len(word) for name in runs.names for word in name.split(" ")) > width
    ax.set_xticks(
        range(len(names)), names if is_crowded else wrapped, rotation=90 if is_crowded else 0, **canvas.AS_TYPED
    )
    ax.set(xlabel="objective", yticks=[], ylim=(-0.08, 1.08))
    ax.spines[["left", "bottom"]].set_visible(False)
    return ax
