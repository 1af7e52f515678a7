"""Comparisons across a study's problems."""

from typing import Any

import numpy as np

from evojax_es.study import tables
from evojax_es.study import targets as ecdfs
from evojax_es.study.plots import canvas
from evojax_es.study.study import Study

_MOST_RANKS_SHOWN = 30
_DASHES = ("-", "--", "-.", ":")  # for print without colour


def ecdf(study: Any, targets: Any = None, *, optima: Any = None, per_variable: bool = False, ax: Any = None) -> Any:
    """The share of all (problem, seed, target) that each configuration has reached. Options as in `Study.ecdf`."""
    curves, ax = ecdfs.curves(_checked(study).entries, targets, optima, per_variable), canvas.axes(ax)
    series = canvas.series_of(study.configurations, lambda: np.array([-shares[-1] for _, shares in curves]))
    for place, (index, stands_out, style) in enumerate(series):
        line = {"linewidth": 1.6, "linestyle": _DASHES[place % len(_DASHES)]} if stands_out else {"linewidth": 0.8}
        ax.step(*curves[index], where="post", **line, **style)
    count = np.size(ecdfs.COCO_TARGETS if targets is None else targets)
    ax.set(xscale="log", ylim=(0, 1.02), xlabel="evaluations" + " / variables" * per_variable)
    counts = tables.counted((len(study), len(study.seeds), count), ("problem", "seed", "target"))
    ax.set_ylabel(f"share reached of {counts}")
    ax.margins(x=0.01)
    ax.grid(color="0.92", linewidth=0.6)
    return canvas.finish(ax)


def ranks(study: Any, *, ax: Any = None, **options: Any) -> Any:
    """The mean ranks of `Study.ranking`, with its options: the best on top, and hollow those that are `worse`."""
    ranking = _checked(study).ranking(**options)
    shown, count, is_new = ranking.iloc[:_MOST_RANKS_SHOWN], len(ranking), ax is None
    ax, rows, means = canvas.axes(ax), np.arange(len(shown)), shown["mean_rank"].to_numpy()
    if is_new:
        ax.figure.set_figheight(1.3 + 0.3 * len(shown))
    ax.hlines(rows, 1, means, color="0.8", linewidth=1, zorder=1)
    for verdict in dict.fromkeys(shown["verdict"]):
        has_it, colour = (shown["verdict"] == verdict).to_numpy(), canvas.COLOURS[0]
        fill = "white" if verdict == "worse" else colour
        label = f"worse (p < {options.get('level', 0.05):g})" if verdict == "worse" else verdict
        ax.scatter(means[has_it], rows[has_it], s=45, facecolors=fill, edgecolors=colour, label=label, zorder=3)
    for row, mean in enumerate(means):
        ax.annotate(f"{mean:.2f}", (mean, row), (7, 0), textcoords="offset points", va="center", fontsize="small")
    ax.set_yticks(rows, [tables.label(study.configurations[index]) for index in shown.index], **canvas.AS_TYPED)
    ax.set(xlim=(1 - 0.04 * (count - 1), count + 0.1 * (count - 1)), ylim=(len(shown) - 0.4, -0.6))
    ax.set_xticks(range(1, count + 1, -(-count // 12)))
    part = f", the best {len(shown)} of {count}" * (len(shown) < count)
    problems, friedman = tables.counted([len(study)], ["problem"]), ranking["friedman_p_value"].iloc[0]
    p_value = "< 0.001" if friedman < 0.001 else f"= {friedman:.2g}"
    ax.set_xlabel(f"mean rank on {problems}{part} (Friedman's p {p_value})")
    return canvas.finish(ax)


def _checked(study: Any) -> Study:
    if not isinstance(study, Study):
        raise TypeError(f"this plot needs a Study, which sweep makes of a dict of problems, got {study!r}")
    return study
