"""The arrays that a map is given: their checks, and the precision that they need."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.bits import check_words
from evojax_es.core.fields import is_traced
from evojax_es_kernels.platform import is_tracing

# A column needs more precision if its values are as crowded as if they lay within this many steps of rounding.
_FEWEST_STEPS = 4096
_ROWS_INSPECTED = 256


def _as_array(values: Any) -> Any:
    """An array in the precision that it came in, which `jnp.asarray` would cut to 32 bits."""
    if isinstance(values, Array):
        return values
    return jnp.asarray(values) if any(map(is_traced, jax.tree.leaves(values))) else np.asarray(values)


def _may_round(array: Any, dtype: Any) -> bool:
    """Whether the array's type has values that this type of float lacks."""
    is_whole = jnp.issubdtype(array.dtype, jnp.integer)
    return array.dtype.itemsize + is_whole > np.dtype(dtype).itemsize


def fits(array: Any, dtype: Any) -> bool:
    """Whether this type of float keeps the values of each column apart, and their squares in range."""
    if is_traced(array) or not _may_round(array, dtype):
        return True
    rows = np.sort(np.asarray(array)[:: -(-len(array) // _ROWS_INSPECTED)], axis=0)
    limits, is_whole, sizes = np.finfo(dtype), rows.dtype.kind in "iu", abs(rows.astype(float))
    largest = sizes.max(initial=0, where=np.isfinite(sizes))
    if largest and not limits.tiny ** (1 / 3) < largest < limits.max ** (1 / 3):
        return False
    with np.errstate(invalid="ignore"):
        steps = np.diff(rows.astype(np.uint64) if is_whole else rows, axis=0)
        is_rounded = sizes >= 2 / limits.eps if is_whole else abs(rows.astype(dtype) - rows) > 0
    crowded = (steps > 0) & (steps < sizes[1:] * limits.eps * _FEWEST_STEPS / len(rows))
    return not np.any(is_rounded.any(axis=0) & (4 * crowded.sum(axis=0) > np.sum(steps > 0, axis=0)))


def _numbers(name: str, array: Any) -> Any:
    """The array, unless the most precision that can be had would run its values together."""
    if array.dtype.kind in "OSUMmc":
        raise TypeError(f"{name} must be real numbers or booleans, with NaN for a missing value, got {array.dtype}")
    dtype = jnp.result_type(float) if is_tracing() else np.dtype(float)
    if not fits(array, dtype):
        remedy = "" if dtype.itemsize == 8 else ", turn on jax_enable_x64, or make this call outside jit and vmap"
        raise ValueError(f"{dtype} cannot tell the values of {name} apart: shift and scale them to near 1{remedy}")
    if is_traced(array) and _may_round(array, dtype) and jnp.issubdtype(array.dtype, jnp.integer):
        # Nothing can be refused here, but an infinity gives no answer in place of a wrong one.
        floats = array.astype(dtype)
        return jnp.where(abs(floats) < 2 / jnp.finfo(dtype).eps, floats, jnp.inf)
    return array


def checked_samples(data: Any, length: int | None, dimension: int | None = None) -> Any:
    """The data as an array, in the precision that it came in."""
    data = _as_array(data) if length is None else jnp.asarray(data)
    if data.ndim != 2 or 0 in data.shape:
        raise ValueError(f"data must have shape [samples, dimension], with at least one sample, got shape {data.shape}")
    if length is not None:
        check_words(data, length)
    if dimension not in (None, length or data.shape[1]):
        raise ValueError(f"data must have the codebook's dimension {dimension}, got {length or data.shape[1]}")
    return _numbers("data", data) if length is None else data


def checked_units(codebook: Any) -> Any:
    """The codebook as an array, in the precision that it came in."""
    units = _as_array(codebook)
    if units.ndim != 2 or 0 in units.shape:
        raise ValueError(f"codebook must have shape [units, dimension], got shape {units.shape}")
    return _numbers("codebook", units)


def unrounded(measure: Callable[[], Array], length: int | None, *arrays: Any) -> Array:
    """`measure()`, in 64 bits if JAX would round these arrays. The result has JAX's usual precision."""
    if is_tracing() or length is not None or not any(_may_round(array, jnp.result_type(float)) for array in arrays):
        return measure()
    with jax.enable_x64(True):
        measured = np.asarray(measure())
    return jnp.asarray(measured)
