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

_ROWS = PartitionSpec("rows")


def mesh_of(devices: Sequence[Any]) -> Mesh:
    """Auto, since under explicit axes a gather or a sort is an error."""
    return Mesh(np.array(devices), ("rows",), axis_types=(AxisType.Auto,))


def whole_on_each(mesh: Mesh) -> NamedSharding:
    """The sharding of all that is not divided."""
    return NamedSharding(mesh, PartitionSpec())


def by_rows(mesh: Mesh) -> NamedSharding:
    """An equal share of the first axis on each device."""
    return NamedSharding(mesh, _ROWS)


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


def in_shares(mesh: Mesh, function: Partial, shares: Any, results: PartitionSpec = _ROWS) -> Any:
    """`function(its rows of the shares)` on each device, where the results stay.

    The function must hold its arrays as a `Partial`: those of a closure keep a type that `shard_map` refuses.
    """
    each = jax.shard_map(
        operator.call, mesh=mesh, in_specs=(PartitionSpec(), _ROWS), out_specs=results, check_vma=False
    )
    return each(function, shares)


def joined(mesh: Mesh, function: Partial, shares: Any) -> Any:
    """`in_shares`, with the results' rows whole on each device."""
    return jax.lax.with_sharding_constraint(in_shares(mesh, function, shares), whole_on_each(mesh))


def summed(mesh: Mesh, function: Partial, shares: Any) -> Any:
    """The sum of the devices' results, on each."""
    total = Partial(lambda function, share: jax.lax.psum(function(share), "rows"), function)
    return in_shares(mesh, total, shares, results=PartitionSpec())


def mapped(mesh: Mesh, function: Partial, batch: Any, rows: int) -> Any:
    """`function(batch)`, with an equal share of the batch's rows on each device."""

    def padded(array: Any) -> Any:
        return jnp.pad(array, [(0, -rows % mesh.size)] + [(0, 0)] * (array.ndim - 1), mode="edge")

    if rows % mesh.size:
        batch = jax.lax.with_sharding_constraint(jax.tree.map(padded, batch), whole_on_each(mesh))
    return jax.tree.map(lambda array: array[:rows], joined(mesh, function, batch))
