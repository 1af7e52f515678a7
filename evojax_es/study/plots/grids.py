"""Values on a grid: of two swept fields, and of GASOM's map."""

__lazy_modules__ = ["matplotlib"]

import math
from typing import Any

import numpy as np
from matplotlib import colors, patches

from evojax_es import som
from evojax_es.core.arrays import by_path
from evojax_es.core.fields import check_choice
from evojax_es.study import metrics, statistics, tables
from evojax_es.study.plots import canvas, lattices

_MOST_CELLS_WITH_TEXT = 120
_MOST_TICKS = 20
_MOST_BINS = 8


def swept_fields(sweep: Any) -> list[str]:
    """The fields that take several values."""
    names = dict.fromkeys(name for settings in getattr(sweep, "configurations", []) for name in settings)
    return [name for name in names if len({settings.get(name) for settings in sweep.configurations}) > 1]


def bins_of(values: np.ndarray, most: int) -> np.ndarray:
    """Each number's bin, from 0. The bins hold about as many, and equal numbers share one."""
    distinct, places = np.unique(values, return_inverse=True)
    return places * min(most, len(distinct)) // len(distinct)


def _cells(values: list[Any]) -> tuple[list[Any], list[int]]:
    """A field's ticks, and each value's place among them. Numbers in no order were sampled, and many get bins."""
    levels = list(dict.fromkeys(values))
    if all(type(level) in (int, float) for level in levels) and sorted(levels) not in (levels, levels[::-1]):
        if len(levels) > _MOST_TICKS:
            numbers, bins = np.array(values), bins_of(np.array(values), min(_MOST_BINS, math.isqrt(len(levels) // 2)))
            groups = [numbers[bins == index] for index in range(bins.max() + 1)]
            return [f"{group.min():.3g} to {group.max():.3g}" for group in groups], bins.tolist()
        levels.sort()
    return levels, [levels.index(value) for value in values]


def heatmap(
    sweep: Any,
    x: str | None = None,
    y: str | None = None,
    *,
    metric: str | None = None,
    maximize: bool | None = None,
    ax: Any = None,
) -> Any:
    """The median over two swept fields, by default the first two. Where others vary too, the best over those.

    Brighter is better, and the best cell has a frame. `metric` and `maximize` are as in `Sweep.summary`.
    """
    if len(fields := swept_fields(sweep)) < 2:
        raise ValueError(f"a heat map needs a sweep over two fields, and this one varies {', '.join(fields) or 'none'}")
    x = check_choice("x", x or next(name for name in fields if name != y), options=fields)
    y = check_choice("y", y or next(name for name in fields if name != x), options=[n for n in fields if n != x])
    reading = canvas.reading(sweep, metrics.find(sweep, metric, maximize))
    sign, values = reading.sign, reading.values
    (columns, across), (rows, up) = (_cells([one.get(name) for one in sweep.configurations]) for name in (x, y))
    losses = np.full((len(rows), len(columns)), np.nan)
    np.fmin.at(losses, (up, across), statistics.quantiles(sign * values)[1])

    ax, shown = canvas.axes(ax), sign * losses
    positive = shown[np.isfinite(shown) & (shown > 0)]
    scale = colors.LogNorm(positive.min(), clip=True) if sign > 0 and canvas.spans_decades(shown) else None
    painted = np.ma.masked_invalid(np.maximum(shown, positive.min()) if scale else shown)
    image = ax.imshow(painted, cmap="viridis_r" if sign > 0 else "viridis", norm=scale, origin="lower", aspect="auto")
    what = f"median {reading.measure}" + " at unequal evaluations" * (not reading.is_fair)
    what += ", best over the other fields" if len(fields) > 2 else ", best in each cell" * (len(up) > losses.size)
    ax.figure.colorbar(image, ax=ax).set_label(what, **canvas.AS_TYPED)
    worst = "missing" if reading.metric else "infeasible"
    for (row, column), value in np.ndenumerate(shown) if shown.size <= _MOST_CELLS_WITH_TEXT else ():
        is_dark = np.isfinite(value) and image.to_rgba(float(painted[row, column]))[1] < 0.62
        text = (
            "" if np.isnan(value) else worst if sign * value == np.inf else f"{value:.{4 if len(columns) < 7 else 3}g}"
        )
        ax.text(
            column, row, text, ha="center", va="center", color="w" if is_dark else "k", size=min(9, 64 / len(columns))
        )
    row, column = np.unravel_index(np.nanargmin(losses), losses.shape)
    ax.add_patch(
        patches.Rectangle(
            (column - 0.5, row - 0.5), 1, 1, fill=False, linewidth=2, color="#D55E00", clip_on=False, zorder=5
        )
    )
    for axis, name, levels in ((ax.xaxis, x, columns), (ax.yaxis, y, rows)):
        places = range(0, len(levels), -(-len(levels) // _MOST_TICKS))
        axis.set_ticks(places, [tables.text_of(levels[place]) for place in places], **canvas.AS_TYPED)
        axis.set_label_text(name, **canvas.AS_TYPED)
    if sum(len(label.get_text()) + 1 for label in ax.get_xticklabels()) > 55:
        ax.tick_params("x", labelrotation=90)
    return ax


def visits(result: Any, *, ax: Any = None) -> Any:
    """GASOM's map: each neuron's colour is its visits, and its circle the final members that it matches."""
    if hasattr(result, "best"):
        result = result.best
    # A result from a file has both as dicts.
    state = result.state if isinstance(result.state, dict) else by_path(result.state)
    fields = result.algorithm if isinstance(result.algorithm, dict) else vars(result.algorithm)
    if ".search.visits" not in state:
        raise ValueError("visits needs the result of a GASOM")
    counts, shape = np.asarray(state[".search.visits"]), (fields["map_rows"], fields["map_columns"])
    trained = som.Map(state[".search.atlas.map.codebook"], shape, fields["lattice"])
    ax, centres = canvas.axes(ax), trained.positions
    scale = colors.LogNorm(max(counts.min(), 1), max(counts.max(), 2))
    cells = lattices.cells(ax, trained, np.where(counts, counts, np.nan), norm=scale)
    members = np.bincount(state[".search.neurons"], minlength=len(counts))
    areas = members / members.max() * (200 / np.ptp(centres, axis=0).clip(5).max()) ** 2
    ax.scatter(*centres.T, s=areas, facecolors="w", edgecolors="k", linewidths=0.6 * (members > 0))
    ax.figure.colorbar(cells, ax=ax, label="evaluations matched (blank: none)")
    ax.set_title(f"circles: the final population (the largest holds {members.max()})", fontsize="medium")
    return ax
