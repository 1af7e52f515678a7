"""The numbers that a traced objective reads, and whether 32 bits can hold them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

from evojax_es.core.arrays import as_numpy, is_key, is_readable
from evojax_es.core.lattice import Lattice
from evojax_es.core.layout import Layout
from evojax_es.core.resolution import EXACT_WHOLES, Doubt, has_few_values
from evojax_es.core.spaces import Categorical, Integer, PartlyFixed
from evojax_es.evaluation import jaxprs
from evojax_es.evaluation.tracing import Traced
from evojax_es.evaluation.whole_numbers import Size, Survey

_FLOAT32 = np.finfo(np.float32)
_MOST_SIZE_OVER_RANGE = 2**8  # beyond this, float32 loses a third of the digits that tell the values apart


def are_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two traces read the same numbers, as far as they are known."""
    return len(first) == len(second) and all(
        one is other
        or not (is_readable(one) and is_readable(other))
        or as_numpy(one).tobytes() == as_numpy(other).tobytes()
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


def doubt(objective: Traced, layout: Layout) -> Doubt | None:
    """The gravest reason not to trust 32 bits with an objective, which is best traced in 64."""
    jaxpr, data = objective.program.jaxpr, objective.data
    known = list(_known([*data, *_of_the_user(jaxpr)]))
    doubts = [
        doubt_about_wrapping([*data, *(array for array in known if array.ndim)]),
        *_doubts_about_growth(objective, layout),
        *(_doubt_about_values(array) for array in known if array.itemsize == 8 and array.dtype.kind in "fi"),
    ]
    return max(filter(None, doubts), key=lambda one: one.is_decisive, default=None)


def _doubts_about_growth(objective: Traced, layout: Layout) -> Iterator[Doubt]:
    survey = Survey(with_floats=layout.kinds != ("real",))
    inputs = [*map(survey.size_of, objective.data), *(_size_of(s) for s in layout.spaces if s.kind != "fixed")]
    jaxpr = objective.program.jaxpr
    survey.follow(jaxpr, inputs + [None] * (len(jaxpr.invars) - len(inputs)))
    for peak, dtype, is_sum_of_data in survey.growths:
        if is_sum_of_data and dtype == np.int32 and peak >= 2**31:
            raise ValueError(
                f"the objective adds up int32 data that can come to {peak:,.0f}, and would wrap around: "
                "give the data as NumPy's int64, in an objective that traces in 64 bits"
            )
        if peak > EXACT_WHOLES:
            yield Doubt(f"its whole numbers can come to {peak:,.0f}", is_decisive=is_sum_of_data)


def _size_of(space: Any) -> Size | None:
    space = space.whole if isinstance(space, PartlyFixed) else space
    is_a_range = isinstance(space, Integer) or (isinstance(space, Lattice) and space.is_whole)
    if not (is_a_range or isinstance(space, Categorical)):
        return None
    values = np.abs(np.hstack([np.ravel(space.low), np.ravel(space.high)]) if is_a_range else space.levels)
    return Size(peak := float(values.max()), peak) if np.all(values == np.round(values)) else None


def _known(values: Sequence[Any]) -> Iterator[np.ndarray]:
    arrays = (np.asarray(value) for value in values if is_readable(value) and not is_key(value))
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


def _doubt_about_values(array: np.ndarray) -> Doubt | None:
    finite = array[np.isfinite(array)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if (size := max(abs(low), abs(high))) > float(_FLOAT32.max) or 0 < size < float(_FLOAT32.tiny):
        return Doubt(f"its data hold {size:g}, which is beyond float32", is_decisive=array.size > 1)
    # Values that differ only by float64's own rounding are a constant.
    if 1e-13 * size < high - low < size / _MOST_SIZE_OVER_RANGE and np.any(finite != finite.astype(np.float32)):
        cause = f"float32 has only a few values for its data from {low} to {high}"
        return Doubt(cause, is_decisive=bool(has_few_values(low, high)))
    return None
