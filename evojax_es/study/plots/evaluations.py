"""Every evaluation of a run."""

import itertools
from typing import Any

import numpy as np

from evojax_es.loop.record import KNOWN, violations
from evojax_es.loop.result import Result
from evojax_es.study.plots import canvas

_BLUE, _ORANGE = canvas.COLOURS[:2]
_MOST_VECTOR_POINTS = 5000


def evaluations(result: Result, *, objectives: Any = None, ax: Any = None) -> Any:
    """The recorded evaluations: the objective against their order, or two objectives with the front among them.

    With nothing feasible and one objective, it shows the violation instead. `objectives` picks two of several, by
    their names or numbers.
    """
    if not isinstance(result, Result):
        raise TypeError(f"plots.evaluations needs a single run's Result, got {result!r}")
    record = result.whole_record()
    violation, ax = violations(record.values, result.maximize), canvas.axes(ax)
    f = record.values.objectives.reshape(len(violation), -1)
    names = result.names or ([f"objective {i}" for i in range(f.shape[1])] if f.shape[1] > 1 else ["f"])
    labels = [name + " (maximized)" * is_up for name, is_up in zip(names, result.maximize, strict=True)]
    if f.shape[1] > 1:
        pair = _pair(names, objectives)
        _draw(ax, f[:, pair[0]], f[:, pair[1]], violation)
        if len(front := result.front()[1]):
            ax.scatter(*front[:, pair].T, s=18, color=_ORANGE, linewidths=0, label=f"front ({len(front):,})")
        x_label, y_label = (labels[i] for i in pair)
    else:
        order = np.cumsum(record.generation != KNOWN)
        x_label, y_label = "evaluations", _against_order(ax, order, f[:, 0], violation, result.maximize[0], labels[0])
    ax.set_xlabel(x_label, **canvas.AS_TYPED)
    ax.set_ylabel(y_label, **canvas.AS_TYPED)
    if failures := np.count_nonzero(np.isinf(violation)):
        ax.plot([], [], " ", label=f"failed, not shown ({failures:,})")
    return canvas.finish(ax)


def _against_order(ax: Any, order: Any, f: np.ndarray, violation: np.ndarray, maximize: bool, label: str) -> str:
    is_feasible = violation == 0
    if is_feasible.any() or np.isinf(violation).all():
        shown, best = f, (np.fmax if maximize else np.fmin).accumulate(np.where(is_feasible, f, np.nan))
    else:
        shown, best, label, maximize = violation, np.minimum.accumulate(violation), "violation", False
    _draw(ax, order, shown, violation)
    if np.isfinite(best).any():
        ax.step(order, best, where="post", color=_ORANGE, label="best so far")
    if not maximize and canvas.spans_decades(shown):
        ax.set_yscale("log")
    ax.locator_params("x", nbins=6, integer=True)
    return label


def _draw(ax: Any, x: np.ndarray, y: np.ndarray, violation: np.ndarray) -> None:
    kinds = {
        "infeasible": ((violation > 0) & np.isfinite(violation), {"color": "0.65", "marker": "x", "linewidths": 0.7}),
        "feasible": (violation == 0, {"color": _BLUE, "alpha": 0.6, "linewidths": 0}),
    }
    for name, (rows, style) in kinds.items():
        if count := np.count_nonzero(rows):
            ax.scatter(
                x[rows], y[rows], s=12, label=f"{name} ({count:,})", rasterized=count > _MOST_VECTOR_POINTS, **style
            )


def _pair(names: Any, objectives: Any) -> list[int]:
    places = dict(itertools.chain(zip(names, itertools.count()), ((i, i) for i in range(len(names)))))
    pair = [0, 1] if objectives is None else [places.get(one) for one in np.atleast_1d(np.array(objectives, object))]
    if len(pair) != 2 or None in pair:
        raise ValueError(f"objectives must be two of {list(names)}, or their numbers, got {objectives!r}")
    return pair  # type: ignore[return-value]
