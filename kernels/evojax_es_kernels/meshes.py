"""Working inside a user's mesh. Under its explicit axes a gather or a sort is an error, so they are made auto."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec


def explicit_mesh(types: Iterable[Any]) -> Any:
    """The abstract mesh that is set, or else that arrays of these types are on, if it has explicit axes."""
    meshes = [jax.sharding.get_abstract_mesh(), *(one.sharding.mesh for one in types if hasattr(one, "sharding"))]
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)


def call_with_auto_axes[R](function: Callable[..., R], *args: Any, **kwargs: Any) -> R:
    """Call a function that knows no mesh, while tracing. Its outputs are whole on each device."""
    leaves, structure = jax.tree.flatten((args, kwargs))
    arrays = {place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer)}
    if (mesh := explicit_mesh(map(jax.typeof, arrays.values()))) is None:
        return function(*args, **kwargs)

    def call(arrays: dict[int, Any]) -> R:
        args, kwargs = jax.tree.unflatten(structure, [arrays.get(*pair) for pair in enumerate(leaves)])
        return function(*args, **kwargs)

    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(call, axes=mesh.explicit_axes, out_sharding=PartitionSpec())(arrays)


def call_with_explicit_axes[R](function: Callable[..., R], mesh: Any, types: Sequence[Any], arrays: Sequence[Any]) -> R:
    """Call a function that was traced for these types, and for this mesh from `explicit_mesh`, as it was traced."""
    if mesh is None or not set(mesh.explicit_axes) & set(jax.sharding.get_abstract_mesh().auto_axes):
        return function(*arrays)
    specs = tuple(one.sharding.spec for one in types)
    return jax.sharding.explicit_axes(function, axes=mesh.explicit_axes, in_sharding=specs)(*arrays)


def as_whole(inputs: Any) -> Any:
    """Inputs to trace with, whole on the mesh that is set. Without a mesh, they could not be mapped over its axes."""
    if (mesh := explicit_mesh(())) is None:
        return inputs

    def whole(leaf: Any) -> jax.ShapeDtypeStruct:
        one, sharding = jax.typeof(leaf), NamedSharding(mesh, PartitionSpec())
        return jax.ShapeDtypeStruct(one.shape, one.dtype, weak_type=one.weak_type, sharding=sharding)

    return jax.tree.map(whole, inputs)


def mesh_of(array: Any) -> Any:
    """The mesh that a concrete array is on, if any."""
    is_concrete = isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer)
    return array.sharding.mesh if is_concrete and isinstance(array.sharding, NamedSharding) else None
