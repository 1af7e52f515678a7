"""Sharing a batch's evaluations among devices."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec


def mesh_of(devices: Sequence[Any]) -> Mesh:
    """Auto, since under explicit axes a gather or a sort is an error."""
    return Mesh(np.array(devices), ("rows",), axis_types=(AxisType.Auto,))


def whole_on_each(mesh: Mesh) -> NamedSharding:
    """The sharding of everything but the objective."""
    return NamedSharding(mesh, PartitionSpec())


def spread(mesh: Mesh, function: Callable[[Any, Any], Any], common: Any, batch: Any, rows: int) -> Any:
    """`function(common, batch)`, with an equal share of the batch's rows on each device."""

    def padded(array: Any) -> Any:
        return jnp.pad(array, [(0, -rows % mesh.size)] + [(0, 0)] * (array.ndim - 1), mode="edge")

    shared = PartitionSpec("rows")
    each = jax.shard_map(function, mesh=mesh, in_specs=(PartitionSpec(), shared), out_specs=shared, check_vma=False)
    values = each(common, jax.lax.with_sharding_constraint(jax.tree.map(padded, batch), whole_on_each(mesh)))
    return jax.tree.map(lambda array: array[:rows], jax.lax.with_sharding_constraint(values, whole_on_each(mesh)))
