"""The numbers that a traced objective reads, and whether 32 bits can hold them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

from evojax_es.core.arrays import as_numpy, is_key
from evojax_es.core.fields import is_traced
from evojax_es.core.resolution import EXACT_WHOLES, Doubt, has_few_values
from evojax_es.evaluation import jaxprs

_FLOAT32 = np.finfo(np.float32)

# The operands whose size can reach the output. The others are indices or seeds, or are only compared.
_NUMERIC_OPERANDS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(["eq", "ne", "lt", "le", "gt", "ge", "random_seed", "random_fold_in"], ()),
    **dict.fromkeys(["gather", "dynamic_slice"], (0,)),
    **dict.fromkeys(["scatter", "scatter-add", "scatter-mul", "scatter-min", "scatter-max"], (0, 2)),
    "dynamic_update_slice": (0, 1),
}


def are_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two traces read the same numbers, as far as they are known."""
    return len(first) == len(second) and all(
        one is other or is_traced(one) or is_traced(other) or as_numpy(one).tobytes() == as_numpy(other).tobytes()
        for one, other in zip(first, second, strict=True)
    )


def doubt_about_wrapping(values: Sequence[Any]) -> Doubt | None:
    """Whether any of these is a whole number that 32 bits would wrap around."""
    for value in values:
        if isinstance(value, np.ndarray | np.generic | int) and (array := np.asarray(value)).dtype.kind in "iu":
            narrow = np.iinfo(np.int32 if array.dtype.kind == "i" else np.uint32)
            if array.itemsize == 8 and array.size and (array.min() < narrow.min or array.max() > narrow.max):
                return Doubt(f"its data hold whole numbers as large as {abs(array).max():,}", is_decisive=True)
    return None


def doubt(jaxpr: Any, data: Sequence[Any], is_discrete: bool) -> Doubt | None:
    """The gravest reason not to trust 32 bits with a program whose first inputs are `data`."""
    numeric: list[Any] = []
    numeric += (value for value, is_used in zip(data, _numeric_inputs(jaxpr, numeric), strict=False) if is_used)
    everything = [*data, *jaxprs.constants(jaxpr)]
    doubts = [
        doubt_about_wrapping([*data, *(array for array in everything if np.ndim(array))]),
        *(_doubt_about_sum(array, is_discrete) for array in _known(numeric)),
        *(_doubt_about_floats(array) for array in _known([*data, *_of_the_user(jaxpr)]) if array.dtype == np.float64),
    ]
    return max(filter(None, doubts), key=lambda one: one.is_decisive, default=None)


def _known(values: Sequence[Any]) -> Iterator[np.ndarray]:
    arrays = (np.asarray(value) for value in values if not is_traced(value) and not is_key(value))
    return (array for array in arrays if array.size)


def _of_the_user(program: Any) -> Iterator[Any]:
    """The constants outside the libraries' functions, which pick their own to suit the precision."""
    jaxpr, arrays = jaxprs.parts(program)
    yield from arrays
    for equation in jaxpr.eqns:
        yield from (atom.val for atom in equation.invars if isinstance(atom, Literal))
        for inner in jaxprs.nested(equation):
            if not (equation.primitive.name == "jit" and jaxprs.is_from_a_library(inner)):
                yield from _of_the_user(inner)


def _numeric_inputs(program: Any, found: list[Any]) -> list[bool]:
    """Which inputs can reach the outputs as numbers. The user's constants that can are added to `found`."""
    jaxpr, arrays = jaxprs.parts(program)
    used = {atom for atom in jaxpr.outvars if not isinstance(atom, Literal)}
    for equation in reversed(jaxpr.eqns):
        if used.isdisjoint(equation.outvars):
            continue
        operands, name = equation.invars, equation.primitive.name
        if name in _NUMERIC_OPERANDS:
            operands = [operands[position] for position in _NUMERIC_OPERANDS[name]]
        for inner in jaxprs.nested(equation):
            flags = _numeric_inputs(inner, [] if name == "jit" and jaxprs.is_from_a_library(inner) else found)
            if name in ("jit", "scan", "remat2"):
                operands = [operand for operand, is_used in zip(operands, flags, strict=True) if is_used]
        found += (atom.val for atom in operands if isinstance(atom, Literal))
        used.update(atom for atom in operands if not isinstance(atom, Literal))
    found += (array for atom, array in zip(jaxpr.constvars, arrays, strict=True) if atom in used)
    return [atom in used for atom in jaxpr.invars]


def _doubt_about_sum(array: np.ndarray, is_discrete: bool) -> Doubt | None:
    """Whole numbers add up exactly, and users count on that. Narrow and `uint32` arrays are pixels, masks and keys."""
    is_counted = (
        array.itemsize >= 4 and array.dtype != np.uint32 and array.dtype.kind in ("iuf" if is_discrete else "iu")
    )
    if not is_counted:
        return None
    sizes = abs(array[np.isfinite(array)].astype(float))
    # Past 2^53 every float is whole, and such a number is a stand-in for infinity.
    sizes = sizes[sizes < 2**53]
    if (total := sizes.sum()) <= EXACT_WHOLES or np.any(sizes != np.round(sizes)):
        return None
    # A lone large number is most often a penalty, whose last digits do not matter.
    return Doubt(f"its data hold whole numbers that add up to {total:,.0f}", is_decisive=array.size > 1)


def _doubt_about_floats(array: np.ndarray) -> Doubt | None:
    finite = array[np.isfinite(array)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    if (size := max(abs(low), abs(high))) > float(_FLOAT32.max) or 0 < size < float(_FLOAT32.tiny):
        return Doubt(f"its data hold {size:g}, which is beyond float32", is_decisive=array.size > 1)
    # Values that differ only by float64's own rounding are a constant.
    if high - low > 1e-13 * size and has_few_values(low, high) and np.any(finite != finite.astype(np.float32)):
        return Doubt(f"float32 has only a few values for its data from {low} to {high}", is_decisive=True)
    return None
