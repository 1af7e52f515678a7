"""A sweep's DataFrames."""

__lazy_modules__ = ["pandas"]

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from evojax_es.core import names
from evojax_es.loop.result import Result
from evojax_es.loop.status import Status
from evojax_es.study.runs import Runs

Settings = Mapping[str, Any]


def text_of(setting: Any) -> str:
    """A setting's value in a few letters."""
    return f"{setting:.4g}" if isinstance(setting, float) else str(setting)


def label(settings: Settings) -> str:
    """A configuration in a few words."""
    return ", ".join(("" if name == "algorithm" else f"{name}=") + text_of(value) for name, value in settings.items())


def counted(shape: Sequence[int], nouns: Sequence[str] = ("problem", "configuration", "seed")) -> str:
    """The shape of a sweep or a study, in words."""
    nouns = nouns[-len(shape) :]
    return " × ".join(f"{count} {noun}{'s' * (count != 1)}" for count, noun in zip(shape, nouns, strict=True))


def by_problem(frames: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """The problems' tables, one below the other. A user's own column `problem` gives way."""
    table = pd.concat(frames.values(), ignore_index=True).rename(columns={"problem": "problem.own"})
    table.insert(0, "problem", [name for name, rows in frames.items() for _ in range(len(rows))])
    return table


def frame(configurations: Sequence[Settings], repeats: int | Sequence[int], columns: Mapping[str, Any]) -> pd.DataFrame:
    """So many rows for each configuration: its settings, then these columns."""
    settings = pd.DataFrame(list(configurations), index=range(len(configurations)))
    # A user's algorithm may have a field called `f` or `median`.
    settings = settings.rename(columns={name: f"algorithm.{name}" for name in columns})
    rows = settings.loc[settings.index.repeat(repeats)].reset_index(drop=True)
    return pd.concat([rows, pd.DataFrame(dict(columns), index=rows.index)], axis=1)


def of_runs(runs: Runs, configurations: Sequence[Settings], seeds: np.ndarray) -> pd.DataFrame:
    """`Sweep.table`."""
    several = runs.several_objectives
    f = np.fmin.reduce(runs.fronts * runs.signs, axis=2) * runs.signs if several else runs.f
    columns = {
        "seed": np.broadcast_to(seeds, runs.shape),
        "f": f,
        "feasible": runs.feasible,
        "evaluations": runs.evaluations,
        "status": np.array([str(status) for status in Status])[runs.status],
    }
    if several:
        columns["hypervolume"] = runs.hypervolume
    # The command adds `failures`.
    taken = {*columns, "failures", *(name for settings in configurations for name in settings)}
    extras = runs.gather_named([_extras(results) for _, results in runs.outcomes])
    columns |= names.apart_from(taken, names.objectives(runs.names, f) | extras)
    flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in columns.items()}
    cells = {name: list(map(tuple, array.tolist())) if array.ndim > 1 else array for name, array in flat.items()}
    return frame(configurations, len(seeds), cells)


def _extras(results: Result) -> names.Named:
    """For each of these runs, the answer's, or the mean over the front."""
    columns = names.extras(results, failed=np.isinf(np.asarray(results.violation)))
    if results.on_front is None:
        return columns
    on_front = np.asarray(results.on_front)
    with np.errstate(invalid="ignore"):
        return {
            name: np.sum(column.astype(float), axis=1, where=on_front) / on_front.sum(axis=1)
            for name, column in columns.items()
        }
