"""A pytree in a few arrays. A call from Python pays for each array and each node that it passes or gets back."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from evojax_es_kernels.platform import compiled, materialize

# Beyond this, copying an array costs more than passing it.
_MOST_PACKED = 2048


class _Plan(NamedTuple):
    structure: Any
    places: tuple[tuple[int, int | None, tuple[int, ...]], ...]  # each leaf's buffer, start if joined, and shape


@jax.tree_util.register_pytree_node_class
class Packed:
    """The small arrays of each dtype joined in one, and the others as they are."""

    def __init__(self, plan: Any, buffers: tuple[Array, ...]) -> None:
        self._plan, self._buffers = plan, buffers

    def tree_flatten(self) -> tuple[tuple[Array, ...], Any]:
        return self._buffers, self._plan

    @classmethod
    def tree_unflatten(cls, plan: Any, buffers: tuple[Array, ...]) -> "Packed":
        return cls(plan, buffers)


@functools.lru_cache(maxsize=4096)
def _shared(plan: _Plan) -> _Plan:
    """One object for equal plans, which `jit` then recognizes without comparing them."""
    return plan


@compiled()
def pack(tree: Any) -> Packed:
    """The pytree of arrays, packed."""
    leaves, structure = jax.tree.flatten(tree)
    groups: dict[Any, list[Array]] = {}
    places = []
    for index, leaf in enumerate(leaves):
        is_small = leaf.size <= _MOST_PACKED and not jnp.issubdtype(leaf.dtype, jax.dtypes.extended)
        group = groups.setdefault(name := str(leaf.dtype) if is_small else index, [])
        places.append((list(groups).index(name), sum(part.size for part in group) if is_small else None, leaf.shape))
        group.append(leaf)
    buffers = (
        jnp.concatenate([part.ravel() for part in materialize(parts)]) if isinstance(name, str) else parts[0]
        for name, parts in groups.items()
    )
    return Packed(_shared(_Plan(structure, tuple(places))), tuple(buffers))


@compiled()
def unpack(packed: Packed) -> Any:
    """The inverse of `pack`."""
    buffers, (structure, places) = packed.tree_flatten()
    return structure.unflatten(
        buffers[which] if start is None else buffers[which][start : start + math.prod(shape)].reshape(shape)
        for which, start, shape in places
    )


def flat(tree: Any) -> Packed:
    """The pytree as one node, with no array copied."""
    leaves, structure = jax.tree.flatten(tree)
    return Packed(_shared(_Plan(structure, ())), tuple(leaves))


def unflat(packed: Packed) -> Any:
    """The inverse of `flat`."""
    leaves, (structure, _) = packed.tree_flatten()
    return structure.unflatten(leaves)
