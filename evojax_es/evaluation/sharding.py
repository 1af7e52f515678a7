"""Sharing a batch, or a state, among devices."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jax.tree_util import Partial

from evojax_es.core.layout import Variables
from evojax_es.core.state import Spread


def mesh_of(devices: Sequence[Any]) -> Mesh:
    """Auto, since under explicit axes a gather or a sort is an error."""
    return Mesh(np.array(devices), ("rows",), axis_types=(AxisType.Auto,))


def whole_on_each(mesh: Mesh) -> NamedSharding:
    """The sharding of all that is not divided."""
    return NamedSharding(mesh, PartitionSpec())


def by_rows(mesh: Mesh) -> NamedSharding:
    """An equal share of the first axis on each device."""
    return NamedSharding(mesh, PartitionSpec("rows"))


def of_rows(mesh: Mesh, rows: int) -> NamedSharding:
    """`by_rows`, if so many can be shared equally."""
    return whole_on_each(mesh) if rows % mesh.size else by_rows(mesh)


def of_state(mesh: Mesh, tree: Any) -> Any:
    """The sharding of each array: by rows in the `Spread` parts, and else whole."""

    def of_part(part: Any) -> Any:
        return jax.tree.map(lambda _: by_rows(mesh) if isinstance(part, Spread) else whole_on_each(mesh), part)

    return jax.tree.map(of_part, tree, is_leaf=lambda node: isinstance(node, Spread))


def constrained(mesh: Mesh, variables: Variables, spreads: bool) -> Variables:
    """Candidates are made whole on each device, which takes no messages, unless their algorithm spreads them."""
    wanted = of_rows(mesh, len(variables)) if spreads else whole_on_each(mesh)
    return jax.lax.with_sharding_constraint(variables, wanted)


def in_shares(mesh: Mesh, function: Partial, shares: Any) -> Any:
    """`function(its rows of the shares)` on each device, where the results stay.

    The function must hold its arrays as a `Partial`: those of a closure keep a type that `shard_map` refuses.
    """
    specs = PartitionSpec(), PartitionSpec("rows")
    return jax.shard_map(operator.call, mesh=mesh, in_specs=specs, out_specs=specs[1], check_vma=False)(
        function, shares
    )


def on_each(mesh: Mesh, function: Partial, shares: Any, summed: bool = False) -> Any:
    """`in_shares`, with the results joined by rows or summed, and whole on each device."""

    def total(function: Partial, share: Any) -> Any:
        return jax.lax.psum(function(share), "rows")

    if summed:
        specs = PartitionSpec(), PartitionSpec("rows")
        results = jax.shard_map(total, mesh=mesh, in_specs=specs, out_specs=specs[0], check_vma=False)(function, shares)
    else:
        results = in_shares(mesh, function, shares)
    return jax.lax.with_sharding_constraint(results, whole_on_each(mesh))


def spread(mesh: Mesh, function: Partial, batch: Any, rows: int) -> Any:
    """`function(batch)`, with an equal share of the batch's rows on each device."""

    def padded(array: Any) -> Any:
        return jnp.pad(array, [(0, -rows % mesh.size)] + [(0, 0)] * (array.ndim - 1), mode="edge")

    if rows % mesh.size:
        batch = jax.lax.with_sharding_constraint(jax.tree.map(padded, batch), whole_on_each(mesh))
    return jax.tree.map(lambda array: array[:rows], on_each(mesh, function, batch))
