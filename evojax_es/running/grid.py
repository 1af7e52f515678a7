"""The configurations that algorithms and a grid of their fields stand for."""

import dataclasses
import difflib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from evojax_es.core.algorithm import Algorithm
from evojax_es.core.node import describe

Grid = Mapping[str, Iterable[Any]]

MOST_RUNS = 10**7


class Configuration(NamedTuple):
    """An algorithm, and the settings that tell it from the others of its sweep."""

    algorithm: Algorithm
    settings: dict[str, Any]


def expand(algorithms: Sequence[Algorithm], grid: Grid | Sequence[Grid] | None) -> list[Configuration]:
    """Each algorithm with each point of each grid. The last field varies fastest."""
    grids = [{}] if grid is None else [grid] if isinstance(grid, Mapping) else grid
    if not isinstance(grids, list | tuple) or not grids or not all(isinstance(one, Mapping) for one in grids):
        raise ValueError(f"grid must be a dict of lists, or a list of such dicts, got {grid!r}")
    points = [dict(zip(one, values, strict=True)) for one in grids for values in itertools.product(*_axes(one))]
    labels = [{"algorithm": label} for label in _labels(algorithms)] if len(algorithms) > 1 else [{}]
    return [
        Configuration(with_fields(algorithm, point), label | point)
        for algorithm, label in zip(algorithms, labels, strict=True)
        for point in points
    ]


def _axes(grid: Grid) -> list[list[Any]]:
    axes = []
    for name, values in grid.items():
        listed = values.tolist() if hasattr(values, "tolist") else values
        axes.append(list(listed) if isinstance(listed, Iterable) and not isinstance(listed, str) else [])
        if not axes[-1]:
            raise ValueError(f"grid[{name!r}] must be a list of at least one value, got {values!r}")
    return axes


def with_fields(algorithm: Any, settings: Mapping[str, Any]) -> Any:
    """A copy with these fields set. A dotted name, or one that a wrapper lacks, reaches into the nested algorithm."""
    changes: dict[str, Any] = {}
    for name, value in sorted(settings.items(), key=lambda setting: setting[0] != "inner"):
        head, _, rest = name.partition(".")
        if head not in (known := _field_names(changes.get("inner"), algorithm)):
            raise ValueError(
                f"{type(algorithm).__name__} has no field {head!r}; it has: {', '.join(known) or 'none'}"
                + "".join(f". Did you mean {close}?" for close in difflib.get_close_matches(head, known, n=1))
            )
        if head not in vars(algorithm):
            head, rest = "inner", name
        changes[head] = with_fields(changes.get(head, getattr(algorithm, head)), {rest: value}) if rest else value
    return dataclasses.replace(algorithm, **changes)


def _field_names(new_inner: Any, algorithm: Any) -> list[str]:
    if not dataclasses.is_dataclass(algorithm):
        return []
    nested = _field_names(None, new_inner or getattr(algorithm, "inner", None))
    return list(dict.fromkeys([field.name for field in dataclasses.fields(algorithm)] + nested))


def _labels(algorithms: Sequence[Any]) -> list[str]:
    """Each algorithm's name, with the fields that differ among those of its class."""
    labels = []
    for algorithm in algorithms:
        alike = [vars(other) for other in algorithms if type(other) is type(algorithm)]
        differing = [
            f"{name}={describe(value)}"
            for name, value in vars(algorithm).items()
            if any(np.any(other[name] != value) for other in alike)
        ]
        labels.append(type(algorithm).__name__ + (f"({', '.join(differing)})" if differing else ""))
    return labels
