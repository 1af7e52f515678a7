"""The configurations that algorithms and a grid of their fields stand for."""

import dataclasses
import difflib
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import jax
import numpy as np

from evojax_es.core.algorithm import Algorithm
from evojax_es.core.fields import check_count
from evojax_es.core.node import describe
from evojax_es.core.spaces import Space
from evojax_es.running.seeds import MOST_RUNS
from evojax_es.study import sampling

Grid = Mapping[str, Iterable[Any] | Space]


class Configuration(NamedTuple):
    """An algorithm, and the settings that tell it from the others of its sweep."""

    algorithm: Algorithm
    settings: dict[str, Any]


def expand(
    algorithms: Sequence[Algorithm], grid: Grid | Sequence[Grid] | None, samples: int | None = None
) -> list[Configuration]:
    """Each algorithm with each point of each grid. The last list varies fastest, and the samples slowest."""
    grids = [{}] if grid is None else [grid] if isinstance(grid, Mapping) else grid
    if not isinstance(grids, list | tuple) or not grids or not all(isinstance(one, Mapping) for one in grids):
        raise ValueError(f"grid must be a dict of lists or spaces, or a list of such dicts, got {grid!r}")
    grids = [{name: listed_or_space(f"grid[{name!r}]", values) for name, values in one.items()} for one in grids]
    samples = _checked_samples(samples, [name for one in grids for name in spaces_in(one)])
    if (count := len(algorithms) * sum(_size(one, samples) for one in grids)) > MOST_RUNS:
        raise ValueError(f"a sweep makes at most {MOST_RUNS:,} runs, and this grid asks for at least {count:,}")
    points = [point for one in grids for point in _points(one, algorithms, samples)]
    labels = [{"algorithm": label} for label in _labels(algorithms)] if len(algorithms) > 1 else [{}]
    settings = shown(points)
    return [
        Configuration(with_fields(algorithm, point), label | shown)
        for algorithm, label in zip(algorithms, labels, strict=True)
        for point, shown in zip(points, settings, strict=True)
    ]


def listed_or_space(what: str, values: Any) -> Any:
    """A field's space, or its values with a length. A range stays one, so that a huge grid is refused at once."""
    if isinstance(values, Space):
        return values
    is_list = isinstance(values, Iterable) and not isinstance(values, str) and getattr(values, "ndim", 1) > 0
    axis = list(itertools.islice(values, MOST_RUNS + 1)) if is_list and not isinstance(values, Sized) else values
    if not is_list or not _length(axis):
        raise ValueError(f"{what} must be a list of at least one value, or a space such as Real(0, 1), got {values!r}")
    return axis


def spaces_in(grid: Grid) -> dict[str, Space]:
    """The fields that are sampled."""
    return {name: values for name, values in grid.items() if isinstance(values, Space)}


def lists_in(grid: Grid) -> dict[str, list[Any]]:
    """The other fields."""
    lists: dict[str, Any] = {name: values for name, values in grid.items() if not isinstance(values, Space)}
    return {name: values.tolist() if hasattr(values, "tolist") else list(values) for name, values in lists.items()}


def sampled_axes(grid: Grid, algorithms: Sequence[Algorithm]) -> dict[str, sampling.Axis]:
    """The axes of the spaces. A listed `inner` brings fields of its own."""
    inners = lists_in(grid).get("inner", [])
    wrapped = [with_fields(algorithm, {"inner": inner}) for algorithm in algorithms for inner in inners]
    return sampling.axes_of(spaces_in(grid), wrapped or algorithms)


def _checked_samples(samples: Any, sampled: Sequence[str]) -> int:
    if sampled and samples is None:
        raise ValueError(f"{sampled[0]} is a range to sample, so samples must say how many settings to draw")
    if samples is not None and not sampled:
        raise ValueError("samples needs a range in the grid: a space such as Real(0, 1), or in a command 0:1")
    return check_count("samples", samples) if sampled else 1


def _size(grid: Grid, samples: int) -> int:
    lengths = [_length(values) for values in grid.values() if not isinstance(values, Space)]
    return math.prod(lengths) * (samples if spaces_in(grid) else 1)


def _length(axis: Any) -> int:
    # `len` overflows on a long range.
    return axis.index(axis[-1]) + 1 if isinstance(axis, range) and axis else len(axis)


def _points(grid: Grid, algorithms: Sequence[Algorithm], samples: int) -> list[dict[str, Any]]:
    drawn: list[dict[str, Any]] = [{}]
    if spaces_in(grid):
        axes = sampled_axes(grid, algorithms)
        cube = sampling.halton(samples, len(axes))
        drawn = sampling.settings_at(axes, cube[sampling.distinct(axes, cube)])
    lists = lists_in(grid)
    crossed = [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]
    return [{name: (one if name in one else listed)[name] for name in grid} for one in drawn for listed in crossed]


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
    differing: list[list[str]] = [[] for _ in algorithms]
    for kind in dict.fromkeys(map(type, algorithms)):
        alike = [index for index, algorithm in enumerate(algorithms) if type(algorithm) is kind]
        for name in vars(algorithms[alike[0]]):
            texts = _texts([getattr(algorithms[index], name) for index in alike])
            for index, text in zip(alike, texts, strict=True) if len(set(texts)) > 1 else ():
                differing[index].append(f"{name}={text}")
    return [
        type(algorithm).__name__ + (f"({', '.join(fields)})" if fields else "")
        for algorithm, fields in zip(algorithms, differing, strict=True)
    ]


def shown(points: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The points as tables show them: scalars as they are, and other values as text."""
    settings = [dict(point) for point in points]
    for name in {name for point in points for name in point}:
        having = [one for one in settings if one.get(name) is not None and not np.isscalar(one[name])]
        for one, text in zip(having, _texts([one[name] for one in having]), strict=True):
            one[name] = text
    return settings


def _texts(values: Sequence[Any]) -> list[str]:
    """A short text for each value. Values that differ but read alike, as large arrays do, are numbered."""
    distinct = {id(value): value for value in values}
    keys = {place: (_text(value), _fingerprint(value)) for place, value in distinct.items()}
    numbers: dict[str, dict[Hashable, int]] = {}
    for text, fingerprint in keys.values():
        alike = numbers.setdefault(text, {})
        alike.setdefault(fingerprint, len(alike) + 1)
    return [
        f"{text} #{numbers[text][fingerprint]}" if len(numbers[text]) > 1 else text
        for text, fingerprint in (keys[id(value)] for value in values)
    ]


def _text(value: Any) -> str:
    if not isinstance(value, Mapping):
        return describe(value)
    items = [f"{key}: {_text(item)}" for key, item in itertools.islice(value.items(), 4)]
    return "{" + ", ".join(items + ["…"] * (len(value) > 4)) + "}"


def _fingerprint(tree: Any) -> Hashable:
    """Equal for pytrees of the same structure and values."""

    def of_leaf(leaf: Any) -> Hashable:
        if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        if isinstance(leaf, np.ndarray | jax.Array):
            return (leaf.shape, leaf.dtype, hash(np.asarray(leaf).tobytes())) if leaf.ndim else leaf.item()
        return leaf if np.isscalar(leaf) else id(leaf)

    leaves, structure = jax.tree.flatten(tree)
    return structure, *map(of_leaf, leaves)
