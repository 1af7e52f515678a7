"""Sharing a batch's evaluations among devices."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jax.tree_util import Partial


def mesh_of(devices: Sequence[Any]) -> Mesh:
    """Auto, since under explicit axes a gather or a sort is an error."""
    return Mesh(np.array(devices), ("rows",), axis_types=(AxisType.Auto,))


def whole_on_each(mesh: Mesh) -> NamedSharding:
    """The sharding of everything but the objective."""
    return NamedSharding(mesh, PartitionSpec())


def on_each(mesh: Mesh, function: Partial, shares: Any, summed: bool = False) -> Any:
    """`function(its rows of the shares)` on each device. The results are joined by rows or summed, and whole on each.

    The function must hold its arrays as a `Partial`: those of a closure keep a type that `shard_map` refuses.
    """

    def call(function: Partial, share: Any) -> Any:
        return jax.lax.psum(function(share), "rows") if summed else function(share)

    whole, rows = PartitionSpec(), PartitionSpec("rows")
    each = jax.shard_map(call, mesh=mesh, in_specs=(whole, rows), out_specs=whole if summed else rows, check_vma=False)
    return jax.lax.with_sharding_constraint(each(function, shares), whole_on_each(mesh))


def spread(mesh: Mesh, function: Partial, batch: Any, rows: int) -> Any:
    """`function(batch)`, with an equal share of the batch's rows on each device."""

    def padded(array: Any) -> Any:
        return jnp.pad(array, [(0, -rows % mesh.size)] + [(0, 0)] * (array.ndim - 1), mode="edge")

    values = on_each(mesh, function, jax.lax.with_sharding_constraint(jax.tree.map(padded, batch), whole_on_each(mesh)))
    return jax.tree.map(lambda array: array[:rows], values)
