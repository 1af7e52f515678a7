"""A sweep's DataFrames."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from evojax_es.analysis import statistics

if TYPE_CHECKING:
    import pandas as pd

Settings = Mapping[str, Any]


def label(settings: Settings) -> str:
    """A configuration in a few words."""
    texts = {name: f"{value:g}" if isinstance(value, float) else str(value) for name, value in settings.items()}
    return ", ".join(text if name == "algorithm" else f"{name}={text}" for name, text in texts.items())


def _frame(configurations: Sequence[Settings], repeats: int, columns: Mapping[str, Any]) -> "pd.DataFrame":
    import pandas as pd

    settings = pd.DataFrame(list(configurations), index=range(len(configurations)))
    # A user's algorithm may have a field called `f` or `median`.
    settings = settings.rename(columns={name: f"algorithm.{name}" for name in columns})
    return settings.loc[settings.index.repeat(repeats)].reset_index(drop=True).assign(**columns)


def runs(configurations: Sequence[Settings], columns: Mapping[str, np.ndarray]) -> "pd.DataFrame":
    """A row for each run, from arrays `[configuration, seed]`. A further axis becomes tuples."""
    flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in columns.items()}
    cells = {name: list(map(tuple, array.tolist())) if array.ndim > 1 else array for name, array in flat.items()}
    return _frame(configurations, columns["seed"].shape[1], cells)


def summary(
    configurations: Sequence[Settings], values: np.ndarray, sign: float, feasible: np.ndarray, evaluations: np.ndarray
) -> "pd.DataFrame":
    """A row for each configuration. `sign · values` is minimized."""
    lower, median, upper = statistics.quartiles(values)
    columns = {
        "median": median,
        "q25": lower,
        "q75": upper,
        "best": sign * np.min(sign * values, axis=1),
        "feasible": feasible.sum(axis=1),
        "runs": values.shape[1],
        "evaluations": np.quantile(evaluations, 0.5, axis=1, method="lower"),
    }
    return _frame(configurations, 1, columns)
