"""Objectives that are one program with other data, so that their runs can share a batch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from evojax_es.core.arrays import as_numpy, is_key
from evojax_es.evaluation.tracing import Traced

# Each run of a batch gets a copy of the data that differ, so those must be few.
MOST_VALUES_COPIED = 2**14


class Instances(NamedTuple):
    """The arrays in which the objectives differ, by their place among the leaves, with a row for each objective."""

    arrays: dict[int, np.ndarray]

    @classmethod
    def of(cls, objectives: Sequence[Traced]) -> Self | None:
        """For objectives of one program. `None` if they differ in too much."""
        arrays, values = {}, 0
        for place, (first, *others) in enumerate(zip(*map(jax.tree.leaves, objectives), strict=True)):
            if all(other is first or np.array_equal(as_numpy(other), as_numpy(first)) for other in others):
                continue
            if is_key(first) or (values := values + np.size(first)) > MOST_VALUES_COPIED:
                return None
            arrays[place] = np.stack([first, *others])
        return cls(arrays)

    @property
    def values(self) -> int:
        """How many a run gets."""
        return sum(array[0].size for array in self.arrays.values())

    def of_runs(self, objectives: Any) -> dict[int, Any]:
        """The data of runs on the objectives with these indices."""
        return {place: array[objectives, ...] for place, array in self.arrays.items()}


def with_data(objective: Traced, own: Mapping[int, Any]) -> Traced:
    """The objective with one run's own data."""
    leaves, structure = jax.tree.flatten(objective)
    return jax.tree.unflatten(structure, [own.get(place, leaf) for place, leaf in enumerate(leaves)])
