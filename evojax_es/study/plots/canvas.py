"""What the plots share: axes, colours, and a legend that stays readable with many configurations."""

__lazy_modules__ = ["matplotlib.pyplot"]

import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np

from evojax_es.core.arrays import map_arrays
from evojax_es.loop.result import Result
from evojax_es.running.block import Outcome
from evojax_es.study import statistics, summary, tables
from evojax_es.study.metrics import Metric
from evojax_es.study.runs import Runs

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C6D31")
_HIGHLIGHTED_AMONG_MANY = 5
# For text with a user's words in it, where two dollar signs are no formula.
AS_TYPED = {"parse_math": False}


class Series(NamedTuple):
    """How one configuration is drawn."""

    configuration: int
    stands_out: bool
    style: dict[str, Any]


def as_runs(subject: Any) -> Runs:
    """A sweep as it is, or a result as a sweep of one run."""
    if isinstance(subject, Runs):
        return subject
    if not isinstance(subject, Result) or np.ndim(subject.status_code):
        raise TypeError(f"a plot needs a Sweep or a single run's Result, got {subject!r}")
    return Runs((1, 1), [Outcome(np.zeros((1, 2), int), map_arrays(lambda array: np.asarray(array)[None], subject))])


def axes(ax: Any, **options: Any) -> Any:
    """These axes, or those of a new figure."""
    return ax or plt.subplots(figsize=(6.4, 4.8), layout="constrained", subplot_kw=options)[1]


def reading(runs: Runs, metric: Metric | None) -> summary.Reading:
    """What the summary compares the runs by."""
    return summary.read(runs, getattr(runs, "budget", None), metric=metric)


def each_series(runs: Runs, metric: Metric | None = None) -> Iterator[Series]:
    """Every configuration in a colour of its own. Of many, the best few, and the others in grey behind them."""

    def medians() -> np.ndarray:
        compared = reading(runs, metric)
        return statistics.quantiles(compared.sign * compared.values)[1]

    return series_of(getattr(runs, "configurations", [{}]), medians)


def series_of(configurations: Sequence[tables.Settings], losses: Callable[[], np.ndarray]) -> Iterator[Series]:
    """The same, where the best are those of the least losses."""
    labels, count = list(map(tables.label, configurations)), len(configurations)
    # A legend leaves out a label that starts with an underscore.
    labels = [" " * label.startswith("_") + label for label in labels]
    order, highlighted = list(range(count)), count
    if count > len(COLOURS):
        order, highlighted = np.argsort(losses(), kind="stable").tolist(), _HIGHLIGHTED_AMONG_MANY
    for place, index in enumerate(order):
        if place < highlighted:
            yield Series(index, True, {"color": COLOURS[place], "label": labels[index], "zorder": 3})
        else:
            label = f"the other {count - highlighted}" if place == highlighted else None
            yield Series(index, False, {"color": "0.78", "label": label, "zorder": 1})


def finish(ax: Any) -> Any:
    """Add the legend, above the axes, where it covers nothing."""
    if ax.name != "3d":
        ax.spines[["top", "right"]].set_visible(False)
    if labels := ax.get_legend_handles_labels()[1]:
        columns = int(np.clip(80 // (max(map(len, labels)) + 6), 1, 4))
        legend = ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, fontsize="small", frameon=False)
        for handle in legend.legend_handles:
            handle.set_alpha(1)
        for text in legend.texts:
            text.set(text=textwrap.fill(text.get_text(), 70), **AS_TYPED)
    return ax


def spans_decades(values: np.ndarray) -> bool:
    """Whether a logarithmic scale shows these better."""
    finite = values[np.isfinite(values)]
    positive = finite[finite > 0]
    return bool(np.all(finite >= 0) and positive.size and positive.max() > 20 * positive.min())
