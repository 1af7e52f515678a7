"""What an evaluation gives besides its score: `aux`, and the values of named constraints."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.comparison import Evaluation
from evojax_es.core.names import of_leaves

PARTS = ("aux", "constraints", "equalities")


def extras_of(values: Evaluation) -> tuple[Any, ...]:
    """Each of `PARTS`, or `None`. Constraints count only if they have names."""
    return values.aux, *(part if isinstance(part, dict) else None for part in (values.constraints, values.equalities))


class Extras(NamedTuple):
    """The form of one candidate's extras. Scores hold them as a list of arrays, those of `aux` first."""

    structure: Any
    order: tuple[int, ...]  # each leaf's place in that list: a file may give the leaves back in another order
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[np.dtype, ...]
    aux_count: int

    @classmethod
    def of(cls, skeleton: Sequence[Any], arrays: Sequence[Any], axes: int) -> Self | None:
        """From the parts with a place for each leaf, and arrays that have so many leading axes."""
        order, structure = jax.tree.flatten(tuple(skeleton))
        shapes, dtypes = tuple(a.shape[axes:] for a in arrays), tuple(np.dtype(a.dtype) for a in arrays)
        return cls(structure, tuple(order), shapes, dtypes, len(jax.tree.leaves(skeleton[0]))) if order else None

    @classmethod
    def found_in(cls, values: Evaluation, axes: int) -> Self | None:
        """That of these values, if they have any."""
        arrays, structure = jax.tree.flatten(extras_of(values))
        return cls.of(jax.tree.unflatten(structure, range(len(arrays))), arrays, axes) if arrays else None

    @property
    def skeleton(self) -> tuple[Any, ...]:
        """What `of` takes."""
        return self.structure.unflatten(self.order)

    @property
    def names(self) -> list[str]:
        """Each array's path, the same for a named tuple as for the dict that a file makes of it."""
        labels = [
            f"{part}.{name}" for part, tree in zip(PARTS, self.skeleton, strict=True) for name in of_leaves(tree, part)
        ]
        return [label for _, label in sorted(zip(self.order, labels, strict=True))]

    def arrays(self, values: Evaluation | None, rows: int, are_means: bool) -> list[Array]:
        """A batch's extras, or blanks if it has none. Means are floats."""
        dtypes = [jnp.result_type(float) if are_means else jax.dtypes.canonicalize_dtype(d) for d in self.dtypes]
        found = jax.tree.leaves(extras_of(values)) if values else []
        if [array.shape for array in found] == [(rows, *shape) for shape in self.shapes]:
            return [jnp.asarray(array).astype(dtype) for array, dtype in zip(found, dtypes, strict=True)]
        return [blank((rows, *shape), dtype) for shape, dtype in zip(self.shapes, dtypes, strict=True)]

    def assemble(self, arrays: Sequence[Any]) -> dict[str, Any]:
        """The parts by name. Given the arrays of `aux` alone, the others hold `None`."""
        leaves = [arrays[place] if place < len(arrays) else None for place in self.order]
        return dict(zip(PARTS, self.structure.unflatten(leaves), strict=True))


def blank(shape: tuple[int, ...], dtype: Any, xp: Any = jnp) -> Any:
    """What stands for a value that is not known."""
    return xp.full(shape, np.nan if jnp.issubdtype(dtype, jnp.floating) else 0, dtype)
