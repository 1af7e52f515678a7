"""Points that a user brings, such as `x0`: checked against the space, and taken apart into its arrays."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evojax_es.core.fields import is_traced
from evojax_es.core.layout import Layout
from evojax_es.core.spaces import PartlyFixed, Real

# Among n values of one size, the smallest is by chance about an n-th of the median.
_CHANCE_MARGIN = 10
# An array this long holds variables of one sort, and a search would be slow to find one whose guess is too small.
_LEAST_ALIKE = 20


def check_batch(layout: Layout, x: Any, name: str, single: bool = False) -> list[Any]:
    """The arrays of a batch, or if `single` perhaps of one point, whose shapes are checked. Returns a batch."""
    form, rows = layout.form, None
    try:
        values = form.structure.flatten_up_to(x)
    except ValueError as error:
        raise ValueError(f"{name} must have the space's structure {form.structure}: {error}") from None
    for leaf, (shape, value) in enumerate(zip(layout.leaf_shapes, values, strict=True)):
        if shape is None:
            values[leaf] = None
            continue
        if form.labels and (labels := form.labels[leaf]):
            value = labels.indices(value, f"{name}{_path(layout, leaf)}")
        if not isinstance(value, jax.Array):
            value = jnp.asarray(value) if any(map(is_traced, jax.tree.leaves(value))) else np.asarray(value)
        rows = value.shape[: max(0, value.ndim - len(shape))] if rows is None else rows
        if value.shape != rows + shape or len(rows) > 1 or 0 in rows or not (rows or single):
            allowed = f"{shape}, or that after a batch axis" if single else f"{shape} after a batch axis"
            raise ValueError(f"{name}{_path(layout, leaf)} must have shape {allowed}, got shape {value.shape}")
        if value.dtype.kind in "OSU":
            raise ValueError(f"{name}{_path(layout, leaf)} must hold numbers, got {value.ravel()[0]!r}")
        values[leaf] = value if rows else value[None]
    return form.arrays(values)


def check_start(space: Any, layout: Layout, x0: Any) -> list[Any] | None:
    """The arrays of a starting point or batch. One outside the space is refused."""
    if x0 is None:
        return None
    arrays = check_batch(layout, x0, "x0", single=True)
    outside = [
        None if value is None or is_traced(value) else ~one.contains(np.asarray(value))
        for one, value in zip(layout.spaces, arrays, strict=True)
    ]
    if any(map(np.any, outside)):
        leaf, mask = next((leaf, mask) for leaf, mask in enumerate(layout.form.leaves(outside)) if np.any(mask))
        allowed, value = layout.form.structure.flatten_up_to(space)[leaf], layout.form.leaves(arrays)[leaf]
        raise ValueError(f"x0{_path(layout, leaf)} must lie in {allowed}, got {np.asarray(value)[mask][0]}")
    return arrays


def with_guess(layout: Layout, x0: Sequence[Any] | None) -> Layout:
    """The layout, with the size of each real as `x0` suggests it."""
    if x0 is None or not any(isinstance(space, Real) for space in layout.searched("real")):
        return layout
    xp = jnp if any(map(is_traced, jax.tree.leaves((layout, x0)))) else np
    sizes = []
    for space, value in zip(layout.spaces, x0, strict=True):
        if space.kind == "real" and space.size:
            if isinstance(space, PartlyFixed):
                space, value = space.searched, space.pick(value)
            is_known = isinstance(space, Real) and not space.log
            sizes.append(_sizes(xp.asarray(value, float), xp) if is_known else xp.zeros(space.size))
    return layout.replace(guess=xp.concatenate(sizes))


def _sizes(points: Any, xp: Any) -> Any:
    """Each variable's distance from 0. A guess of 0 says nothing."""
    sizes = abs(points).max(axis=0).reshape(-1)
    # No smaller than steps can grow back from.
    sizes = xp.where(sizes > 0, xp.maximum(sizes, float(jnp.finfo(jnp.result_type(float)).tiny) ** 0.4), 0)
    typical = xp.sort(sizes)[len(sizes) // 2]
    is_alike = (sizes * _CHANCE_MARGIN * len(sizes) > typical) | (len(sizes) >= _LEAST_ALIKE)
    return xp.where((sizes < typical) & is_alike, typical, sizes)


def _path(layout: Layout, leaf: int) -> str:
    paths, _ = jax.tree.flatten_with_path(layout.form.numbered())
    return jax.tree_util.keystr(paths[leaf][0])
