"""The levels of a `Categorical` that are not numbers. Programs hold their indices, and users see the values."""

import re
from typing import Any

import numpy as np

from evojax_es.core.fields import is_traced
from evojax_es.core.node import describe


class Labels(tuple[Any, ...]):
    """Any Python values. They are part of a pytree's structure, which must compare and hash whatever they are."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and len(self) == len(other) and all(map(_is_same, self, other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return len(self)

    def at(self, indices: Any) -> Any:
        """The value at an index, or for an array of them an array of objects."""
        if is_traced(indices):
            raise TypeError(
                f"JAX cannot hold the levels {describe(tuple(self))} of a Categorical: pass host=True to Problem, "
                f"or give the count, Categorical({len(self)}), and look each level up by its index"
            )
        return np.fromiter(self, object, len(self))[np.asarray(indices)]

    def indices(self, values: Any, name: str) -> Any:
        """The inverse of `at`."""
        for is_it in (_is_same, _is_equal):
            if found := [index for index, level in enumerate(self) if is_it(level, values)]:
                return found[0]
        if isinstance(values, str | dict) or not np.iterable(values):
            raise ValueError(f"{name} must be one of {describe(tuple(self))}, got {values!r}")
        return [self.indices(value, name) for value in values]

    def plain(self) -> list[Any]:
        """For a file or a table: all but texts, numbers and containers of those stand by their names."""
        levels = [level.item() if isinstance(level, np.generic) else level for level in self]
        # An address would differ from run to run.
        shown = [level if _is_plain(level) else re.sub(r" at 0x[0-9a-fA-F]+", "", describe(level)) for level in levels]
        return [
            f"{name} #{number}" if not _is_plain(level) and shown.count(name) > 1 else name
            for number, (level, name) in enumerate(zip(levels, shown, strict=True), 1)
        ]


def _is_same(one: Any, other: Any) -> bool:
    """1 equals 1.0 and True, but an objective may tell them apart. What can change stands for itself alone."""
    return one is other or (_is_plain(one, (tuple,)) and type(one) is type(other) and repr(one) == repr(other))


def _is_equal(level: Any, value: Any) -> bool:
    if isinstance(level, np.ndarray):
        return np.array_equal(level, value)
    try:
        return not np.shape(answer := level == value) and bool(answer)
    except ValueError:  # an array met a container of another shape
        return False


def _is_plain(value: Any, containers: tuple[type, ...] = (tuple, list, dict)) -> bool:
    if type(value) in containers:
        return all(_is_plain(item, containers) for item in (value.items() if type(value) is dict else value))
    return value is None or type(value) in (str, bool, int, float)
