"""Which of the swept fields matter."""

import math
from typing import Any, NamedTuple

import numpy as np

from evojax_es.study import metrics, statistics, tables
from evojax_es.study.plots import canvas
from evojax_es.study.plots.grids import bins_of, swept_fields

_MOST_BINS, _MOST_COLUMNS = 8, 3


class Field(NamedTuple):
    """A field's values, for the configurations that have it."""

    name: str
    rows: np.ndarray
    places: np.ndarray  # numbers as they are, and other values by their index in `labels`
    labels: list[str] | None
    bins: np.ndarray


def effects(sweep: Any, *, metric: str | None = None, maximize: bool | None = None, ax: Any = None) -> Any:
    """A panel for each swept field, the one that matters most first.

    A point is a configuration's rank by its median, or in a `Study` the mean of those ranks. The line joins the means
    of groups of near values. A title gives the share of the ranks' variance that the field explains by itself.
    `metric` and `maximize` are as in `Sweep.summary`. The panels are the `child_axes` of the axes that it returns.
    """
    if not (names := swept_fields(sweep)):
        raise ValueError("effects needs a sweep or a study in which some field varies")
    measure, ranks = _ranks(sweep, metric, maximize)
    fields = [_field(name, sweep.configurations, ~np.isnan(ranks)) for name in names]
    shares = {field.name: explained(ranks[field.rows], field.bins) for field in fields}
    columns = min(len(fields), 2 if len(fields) == 4 else _MOST_COLUMNS)
    rows = math.ceil(len(fields) / columns)
    if ax is None:
        ax = canvas.axes(None)
        ax.figure.set_size_inches(1.6 + 2.6 * columns, 0.6 + 2.9 * rows)
    ax.set_axis_off()
    width, height = 1 / (columns - 0.1), 1 / (rows - 0.28)
    for index, field in enumerate(sorted(fields, key=lambda field: -shares[field.name])):
        row, column = divmod(index, columns)
        box = column * width, 1 - (row + 0.72) * height, 0.9 * width, 0.72 * height
        panel = ax.inset_axes(box, ylim=(1.03 * np.nanmax(ranks) + 0.2, 0.8 - 0.03 * np.nanmax(ranks)))
        _draw(panel, field, ranks[field.rows])
        panel.set_title(f"explains {shares[field.name]:.0%}", fontsize="medium")
        panel.tick_params(labelleft=not column)
        panel.set_ylabel("" if column else measure, **canvas.AS_TYPED)
    return ax


def _ranks(subject: Any, metric: str | None, maximize: bool | None) -> tuple[str, np.ndarray]:
    """What is shown, and each configuration's rank from 1: NaN if it lacks the metric."""
    if hasattr(subject, "entries"):
        each = [_ranks(entry.sweep, metric, maximize)[1] for entry in subject.entries.values() if entry.sweep]
        return "mean rank over the problems", np.mean(each, axis=0)
    reading = canvas.reading(subject, metrics.find(subject, metric, maximize))
    ranks = statistics.mean_ranks(statistics.quantiles(reading.sign * reading.values)[1])
    measure = f"rank by median {reading.measure}" + "\nat unequal evaluations" * (not reading.is_fair)
    return measure, np.where(reading.is_measured, ranks, np.nan)


def _field(name: str, configurations: list[dict[str, Any]], is_measured: np.ndarray) -> Field:
    rows = np.flatnonzero(is_measured & [name in settings for settings in configurations])
    values = [configurations[row][name] for row in rows]
    if all(isinstance(one, int | float) and not isinstance(one, bool) and math.isfinite(one) for one in values):
        numbers = np.array(values, float)
        is_listed = len(set(values)) <= min(_MOST_BINS, len(values) // 2)
        most = _MOST_BINS if is_listed else int(np.clip(math.isqrt(len(values)), 2, _MOST_BINS))
        return Field(name, rows, numbers, None, bins_of(numbers, most))
    levels = list(dict.fromkeys(values))
    places = np.array([levels.index(value) for value in values])
    return Field(name, rows, places, [tables.text_of(level) for level in levels], places)


def explained(ranks: np.ndarray, bins: np.ndarray) -> float:
    """The share of the ranks' variance that lies between the bins, less what chance gives (Kelley's ε²)."""
    if len(ranks) < 2 or not ranks.var():
        return 0.0
    sizes = np.bincount(bins)
    within = np.sum((ranks - (np.bincount(bins, ranks) / sizes)[bins]) ** 2)
    return max(0.0, float(1 - within / max(len(ranks) - len(sizes), 1) / ranks.var(ddof=1)))


def _draw(panel: Any, field: Field, ranks: np.ndarray) -> None:
    panel.scatter(field.places, ranks, s=10, color="0.6", alpha=0.7, linewidths=0)
    groups = [field.bins == index for index in np.unique(field.bins)]
    middles = [np.median(field.places[group]) for group in groups]
    means = [ranks[group].mean() for group in groups]
    panel.plot(middles, means, color="#0072B2", marker="o", markersize=4, linestyle="" if field.labels else "-")
    if field.labels:
        is_crowded = sum(map(len, field.labels)) > 28
        panel.set_xticks(middles, field.labels, rotation=20 * is_crowded, **canvas.AS_TYPED)
        panel.set_xlim(-0.5, len(field.labels) - 0.5)
    elif _is_logarithmic(np.unique(field.places)):
        panel.set_xscale("log")
        if len(levels := np.unique(field.places)) <= _MOST_BINS:
            panel.set_xticks(levels, [f"{level:.3g}" for level in levels])
            panel.minorticks_off()
    panel.locator_params("y", integer=True, nbins=6)
    panel.set_xlabel(field.name, **canvas.AS_TYPED)
    panel.spines[["top", "right"]].set_visible(False)


def _is_logarithmic(levels: np.ndarray) -> bool:
    """Whether these sorted numbers span a decade, and their middle one lies nearer the geometric mean of the ends."""
    if len(levels) < 3 or levels[0] <= 0 or levels[-1] < 10 * levels[0]:
        return False
    return bool(np.median(levels) < (np.sqrt(levels[0] * levels[-1]) + (levels[0] + levels[-1]) / 2) / 2)
