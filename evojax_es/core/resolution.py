"""Whether the floats in use can hold a space."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from evojax_es.core.fields import is_traced
from evojax_es.core.lattice import Lattice
from evojax_es.core.layout import Layout
from evojax_es.core.spaces import Categorical, Integer, PartlyFixed, Real

EXACT_WHOLES = 2**24  # float32 holds every whole number up to here
_FEW_VALUES = 2**12


class Doubt(NamedTuple):
    """A reason not to trust 32 bits. Unless it is decisive, they still serve where 64 cannot be had."""

    cause: str
    is_decisive: bool

    def refusal(self, obstacle: str) -> ValueError:
        """The error where there are no 64 bits."""
        return ValueError(
            f"this problem needs 64 bits, since {self.cause}, and they cannot be had {obstacle}: "
            "shift or rescale the numbers, set jax_enable_x64, or pass precision=32 to Problem to accept the rounding"
        )


def has_few_values(low: Any, high: Any) -> Any:
    """Whether float32 has only a few values from low to high."""
    return (high - low) < _FEW_VALUES * float(np.finfo(np.float32).eps) * np.minimum(abs(low), abs(high)) / 2


def check_for_ask_and_tell(layout: Layout, precision: int | None) -> None:
    """These keep JAX's precision, so refuse a box that it cannot hold."""
    if jnp.result_type(float) == np.float64 or precision == 32:
        return
    if precision == 64:
        raise ValueError("ask and tell keep JAX's precision, so precision=64 needs jax_enable_x64")
    if doubt := doubt_about_the_box(layout, with_integers=False):
        raise doubt.refusal("in ask and tell, which keep JAX's precision")


def doubt_about_the_box(layout: Layout, with_integers: bool = True) -> Doubt | None:
    """Why 32 bits cannot hold the space, if they cannot."""
    for space in (space.whole if isinstance(space, PartlyFixed) else space for space in layout.spaces):
        if isinstance(space, Real) and not any(map(is_traced, (space.low, space.high))):
            if _is_beyond(space, np.float32):
                return Doubt(f"a bound of {space} is beyond float32", is_decisive=True)
            if np.any((space.low < space.high) & has_few_values(space.low, space.high)):
                return Doubt(f"float32 has only a few values in {space}", is_decisive=True)
        elif isinstance(space, Integer) and with_integers:
            if max(np.max(np.abs(space.low)), np.max(np.abs(space.high))) > EXACT_WHOLES:
                return Doubt(f"float32 cannot tell the integers of {space} apart", is_decisive=True)
        elif isinstance(space, Lattice):
            if np.any(np.maximum(np.abs(space.low), np.abs(space.high)) > (space.step or 1) * EXACT_WHOLES / 16):
                return Doubt(f"float32 cannot tell the values from {space.low} to {space.high} apart", is_decisive=True)
        elif isinstance(space, Categorical) and space.dtype == "float":
            with np.errstate(over="ignore"):
                if len(np.unique(np.float32(space.levels))) < len(np.unique(space.levels)):
                    return Doubt(f"float32 cannot tell the levels of {space} apart", is_decisive=True)
    return None


def check_bounds(layout: Layout) -> None:
    """Refuse finite bounds that the floats in use cannot hold."""
    dtype = jnp.result_type(float)
    for space in layout.searched("real"):
        if isinstance(space, Real) and not any(map(is_traced, (space.low, space.high))) and _is_beyond(space, dtype):
            raise ValueError(f"a bound of {space} is beyond {dtype}: rescale the variable")


def _is_beyond(space: Real, dtype: Any) -> bool:
    info, (low, high) = np.finfo(dtype), (abs(space.low), abs(space.high))
    # A step must still be a normal number when it is a small share of the range.
    smallest = np.where(space.log, low, np.maximum(low, high) * float(info.eps))
    too_large = any(np.any(np.isfinite(size) & (size > float(info.max) / 8)) for size in (low, high))
    return too_large or bool(np.any((smallest > 0) & (smallest < float(info.tiny))))
