"""A candidate's structure, and the arrays that stand for its leaves.

Many leaves of one sort, such as a dict of thousands of scalars, are stacked in one array. A program pays for each.
"""

import collections
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evojax_es.core.fields import is_traced
from evojax_es.core.labels import Labels
from evojax_es.core.names import of_leaves
from evojax_es.core.spaces import Categorical, FixedObject, Integer, Real, Space

_LEAST_STACKED = 64


class Stack(NamedTuple):
    """The leaves that one array holds, along the axis before their own."""

    leaves: tuple[int, ...]
    axis: int


class Form(NamedTuple):
    """What turns arrays into a candidate. It keeps the leaves that are not arrays, which `jit` could not return."""

    structure: Any
    objects: tuple[Any, ...]  # for each array that is `None`, the leaf
    stacks: tuple[Stack, ...] = ()  # of the last arrays
    labels: tuple[Labels | None, ...] = ()  # for each leaf whose array holds indices of those, if any does

    def assemble(self, arrays: Sequence[Any]) -> Any:
        """The candidate, or the batch, with these arrays."""
        leaves = self.leaves([o if a is None else a for o, a in zip(self.objects, arrays, strict=True)])
        return self.structure.unflatten(self.labelled(leaves))

    def labelled(self, leaves: list[Any]) -> list[Any]:
        """The leaves with labels in place of their indices."""
        pairs = zip(self.labels, leaves, strict=False)
        return [labels.at(leaf) if labels else leaf for labels, leaf in pairs] or leaves

    def with_plain_labels(self) -> "Form":
        """For a file or a table."""
        return self._replace(labels=tuple(labels and Labels(labels.plain()) for labels in self.labels))

    @property
    def leaf_names(self) -> list[str]:
        """As tables show them."""
        return of_leaves(self.numbered(), "x")

    def numbered(self) -> Any:
        """A candidate with each leaf's number in its place."""
        return self.structure.unflatten(range(self.structure.num_leaves))

    def leaves(self, arrays: Sequence[Any]) -> list[Any]:
        """From an array for each space to one for each leaf."""
        if not self.stacks:
            return list(arrays)
        found: dict[int, Any] = {}
        for (leaves, axis), array in zip(self.stacks, arrays[-len(self.stacks) :], strict=True):
            if array is None:
                found.update(dict.fromkeys(leaves))
                continue
            parts = jnp.unstack(array, axis=axis) if is_traced(array) else np.moveaxis(np.asarray(array), axis, 0)
            found.update(zip(leaves, parts, strict=True))
        others = iter(arrays)
        return [found[leaf] if leaf in found else next(others) for leaf in range(self.structure.num_leaves)]

    def arrays(self, leaves: Sequence[Any]) -> list[Any]:
        """The inverse of `leaves`."""
        stacked = {leaf for stack in self.stacks for leaf in stack.leaves}
        arrays = [value for leaf, value in enumerate(leaves) if leaf not in stacked]
        for stack in self.stacks:
            parts = [leaves[leaf] for leaf in stack.leaves]
            arrays.append(None if parts[0] is None else _stack(parts, stack.axis))
        return arrays


def flatten(space: Any) -> tuple[list[Space], Form]:
    """The spaces of a pytree, one for each array, and its form."""
    leaves, structure = jax.tree.flatten(space, is_leaf=lambda node: isinstance(node, Space))
    sorts = collections.defaultdict(list)
    for index, leaf in enumerate(leaves):
        if not isinstance(leaf, Space):
            raise TypeError(f"space must hold Real, Integer, Categorical or Bits, or come from like(), got {leaf!r}")
        sorts[_sort_of(leaf)].append(index)
    many = [members for sort, members in sorts.items() if sort and len(members) >= _LEAST_STACKED]
    stacked = {index for members in many for index in members}
    spaces = [leaf for index, leaf in enumerate(leaves) if index not in stacked]
    spaces += [_stacked_space([leaves[index] for index in members]) for members in many]
    objects = tuple(one.value if isinstance(one, FixedObject) else None for one in spaces)
    stacks = tuple(Stack(tuple(members), -1 - len(leaves[members[0]].shape)) for members in many)
    labels = tuple(one.levels if isinstance(getattr(one, "levels", None), Labels) else None for one in leaves)
    return spaces, Form(structure, objects, stacks, labels if any(labels) else ())


def _sort_of(space: Space) -> Hashable:
    """Equal for spaces that can be stacked, and `None` for one that cannot."""
    if isinstance(space, Real) and not any(map(is_traced, (space.low, space.high, space.scale))):
        return Real, space.shape, space.log, space.step, space.scale is None
    if isinstance(space, Integer):
        return Integer, space.shape, space.log, space.step
    return (Categorical, space.shape, space.levels, space.dtype) if isinstance(space, Categorical) else None


def _stacked_space(spaces: Sequence[Any]) -> Space:
    first = spaces[0]
    names = [name for name in ("low", "high", "scale") if getattr(first, name, None) is not None]
    fields = {name: np.array([np.broadcast_to(getattr(one, name), one.shape) for one in spaces]) for name in names}
    return first.replace(shape=(len(spaces), *first.shape), **fields)


def _stack(parts: Sequence[Any], axis: int) -> Any:
    return (jnp if any(map(is_traced, parts)) else np).stack(parts, axis)
