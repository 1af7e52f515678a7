"""A sweep's DataFrames."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

Settings = Mapping[str, Any]


def text_of(setting: Any) -> str:
    """A setting's value in a few letters."""
    return f"{setting:.4g}" if isinstance(setting, float) else str(setting)


def label(settings: Settings) -> str:
    """A configuration in a few words."""
    return ", ".join(("" if name == "algorithm" else f"{name}=") + text_of(value) for name, value in settings.items())


def frame(configurations: Sequence[Settings], repeats: int, columns: Mapping[str, Any]) -> "pd.DataFrame":
    """So many rows for each configuration: its settings, then these columns."""
    import pandas as pd

    settings = pd.DataFrame(list(configurations), index=range(len(configurations)))
    # A user's algorithm may have a field called `f` or `median`.
    settings = settings.rename(columns={name: f"algorithm.{name}" for name in columns})
    return settings.loc[settings.index.repeat(repeats)].reset_index(drop=True).assign(**columns)


def runs(configurations: Sequence[Settings], columns: Mapping[str, np.ndarray]) -> "pd.DataFrame":
    """A row for each run, from arrays `[configuration, seed]`. A further axis becomes tuples."""
    flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in columns.items()}
    cells = {name: list(map(tuple, array.tolist())) if array.ndim > 1 else array for name, array in flat.items()}
    return frame(configurations, columns["seed"].shape[1], cells)


def write_csv(table: Any, path: Path) -> None:
    """For a spreadsheet, which takes text for a formula, a date or a number unless it starts with a letter."""
    import pandas as pd

    def as_text(cell: Any) -> Any:
        return "'" + cell if isinstance(cell, str) and cell and not cell[0].isalpha() else cell

    table = pd.DataFrame(table).rename(columns=as_text)
    texts = table.select_dtypes(exclude=["number", "bool"])
    table.assign(**{name: texts[name].map(as_text) for name in texts}).to_csv(path, index=False, encoding="utf-8-sig")
