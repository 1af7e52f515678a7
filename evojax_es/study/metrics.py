"""What runs can be compared by besides their objective: a tracked scalar, an algorithm's reading, or a mean `aux`."""

from typing import Any, NamedTuple

import numpy as np

from evojax_es.core import names
from evojax_es.core.fields import check_choice
from evojax_es.loop.history import OF_THE_OBJECTIVES
from evojax_es.loop.status import Status
from evojax_es.study.runs import Runs

_NO_METRICS = (*OF_THE_OBJECTIVES, "violation")


class Metric(NamedTuple):
    """One scalar of the histories, as arrays `[configuration, seed, entry]`."""

    name: str
    sign: float  # makes losses of the values
    counts: np.ndarray  # of evaluations
    values: np.ndarray  # NaN is infinitely bad, as it is for the objective
    is_nan: np.ndarray
    is_measured: np.ndarray  # for each configuration; the values of the others are NaN


def find(runs: Runs, name: str | None, maximize: Any = None) -> Metric | None:
    """The metric of this name, if one is named. By default it is better in the first objective's direction."""
    if name is None:
        if maximize is not None:
            raise ValueError("maximize is the direction of a metric, so it needs metric=")
        return None
    histories = [results.history for _, results in runs.outcomes]
    taken = {column for history in histories for column in history.columns}
    logged = [
        {key: values for key, values in history.values.items() if key not in _NO_METRICS}
        | names.apart_from(taken, names.scalar_aux(history.aux, axes=2))
        for history in histories
    ]
    if not (known := sorted({key for block in logged for key in block})):
        raise ValueError(f"there is no metric {name!r}: these runs have no track=, algorithm's readings or scalar aux")
    name = check_choice("metric", name, options=known)
    sign = runs.signs[0]
    if maximize is not None:
        sign = -1.0 if check_choice("maximize", maximize, options=(True, False)) else 1.0

    counts, values = runs.evaluations_logged, runs.gather_named(logged)[name].astype(float)
    has_it = runs.place([np.full(len(h.length), name in block) for h, block in zip(histories, logged, strict=True)], 0)
    # Every configuration has the problem's aux, even if it has had no evaluation succeed to show it.
    is_measured = has_it.any(axis=1) | ~runs.evaluations.any(axis=1) | (name not in taken)
    # An interruption can come between a generation and its tracking. Such a history ends one entry sooner.
    is_untracked = (runs.status == Status.INTERRUPTED) & np.isnan(values[..., -1])
    last = runs.gather(lambda results: results.history.length, 1) - 1 - is_untracked
    entries = np.minimum(np.arange(counts.shape[2]), last.clip(0)[..., None])
    counts, values = (np.take_along_axis(array, entries, axis=2) for array in (counts, values))
    is_nan = np.isnan(values) & is_measured[:, None, None]
    return Metric(name, sign, counts, np.where(is_nan, sign * np.inf, values), is_nan, is_measured)
