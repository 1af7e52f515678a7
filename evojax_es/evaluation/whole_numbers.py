"""How large the whole numbers in a traced objective can grow. Users count on them to add up exactly."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from evojax_es.core.arrays import is_key, is_readable
from evojax_es.evaluation import jaxprs

_SUMS = {"reduce_sum", "cumsum", "dot_general", "scatter-add"}
_REARRANGING = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "neg", "abs", "sort", "copy", "tile"}
_REARRANGING |= {"convert_element_type", "stop_gradient", "copy_p"}
_PICKING = {"slice", "gather", "dynamic_slice", "reduce_max", "reduce_min", "split", "unstack", "cummax", "cummin"}
_CHOOSING = {"max", "min", "clamp", "concatenate", "stack", "pad", "select_n"}


class Size(NamedTuple):
    """Bounds on the absolute values in an array of whole numbers."""

    peak: float
    mean: float
    is_of_data: bool = False  # it stems from an array of the user's, and not from lone numbers or the candidate alone


class Growth(NamedTuple):
    """A sum or a product that can come to so much."""

    peak: float
    dtype: np.dtype
    is_sum_of_data: bool


class Survey:
    """Follows whole numbers through a program. Whole floats count only if `with_floats`; masks and keys never do."""

    def __init__(self, with_floats: bool) -> None:
        self._with_floats = with_floats
        self.growths: list[Growth] = []

    def _is_followed(self, dtype: Any) -> bool:
        kinds: tuple[Any, ...] = (
            jnp.signedinteger,
            jnp.bool,
            jnp.uint8,
            jnp.uint16,
            *[jnp.floating] * self._with_floats,
        )
        return any(jnp.issubdtype(dtype, kind) for kind in kinds)

    def size_of(self, value: Any) -> Size | None:
        """Of a known array, if it holds whole numbers."""
        if not is_readable(value) or is_key(value) or not self._is_followed((array := np.asarray(value)).dtype):
            return None
        sizes = abs(array.astype(float))
        # Past 2^53 every float is whole, and such a number stands for infinity.
        sizes = sizes[sizes < 2**53]
        is_whole = sizes.size and np.all(sizes == np.round(sizes))
        return Size(sizes.max(), sizes.mean(), array.size > 1) if is_whole else None

    def follow(self, program: Any, inputs: Sequence[Size | None]) -> list[Size | None]:
        """The sizes of the outputs."""
        jaxpr, arrays = jaxprs.parts(program)
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(self.size_of, arrays), *inputs], strict=True))

        def read(atom: Any) -> Size | None:
            if isinstance(atom, Literal):
                return self.size_of(atom.val)
            return Size(1, 1) if getattr(atom.aval, "dtype", None) == jnp.bool else known[atom]

        for equation in jaxpr.eqns:
            sizes = self._outputs(equation, list(map(read, equation.invars)))
            for atom, size in zip(equation.outvars, sizes, strict=True):
                known[atom] = size if size and self._is_followed(getattr(atom.aval, "dtype", object)) else None
        return list(map(read, jaxpr.outvars))

    def _outputs(self, equation: JaxprEqn, operands: list[Any]) -> Sequence[Size | None]:
        name, count, inner = equation.primitive.name, len(equation.outvars), jaxprs.nested(equation)
        if name == "cond":
            branches = [self.follow(branch, operands[1:]) for branch in inner]
            return [_either(sizes) for sizes in zip(*branches, strict=True)]
        if name in ("jit", "remat2", "custom_jvp_call", "custom_vjp_call"):
            return self.follow(inner[0], operands)
        if name == "scan":
            return self._scanned(equation, operands)
        if name in _REARRANGING:
            return [operands[0]] + [None] * (count - 1)
        if name in _PICKING:
            return [operands[0] and operands[0]._replace(mean=operands[0].peak)] * count
        if name in _CHOOSING:
            return [_either(operands[name == "select_n" :])]
        if name == "iota":
            return [Size(length := equation.params["shape"][equation.params["dimension"]], length / 2)]
        size = _arithmetic(equation, operands)
        return [self._noted(size, equation.outvars[0], name in _SUMS)] if size else [None] * count

    def _scanned(self, equation: JaxprEqn, operands: list[Any]) -> list[Size | None]:
        """What is carried is taken to grow in every step as in the first."""
        fixed, carried = jaxprs.scan_operands(equation)
        sizes = self.follow(equation.params["jaxpr"], operands)
        for place, (before, after) in enumerate(zip(operands[fixed : fixed + carried], sizes, strict=False)):
            if before and after:
                peak = before.peak + (after.mean - before.mean) * equation.params["length"]
                sizes[place] = self._noted(Size(peak, peak, after.is_of_data), equation.outvars[place], is_sum=True)
        return sizes

    def _noted(self, size: Size, atom: Any, is_sum: bool) -> Size:
        if self._is_followed(atom.aval.dtype):
            self.growths.append(Growth(size.peak, atom.aval.dtype, is_sum and size.is_of_data))
        return size


def _either(sizes: Sequence[Any]) -> Size | None:
    if not all(sizes):
        return None
    peak = max(size.peak for size in sizes)
    return Size(peak, min(peak, sum(size.mean for size in sizes)), any(size.is_of_data for size in sizes))


def _product(first: Size, second: Size) -> Size:
    # What two large factors make is no longer the user's data, but often a square whose last digits do not matter.
    is_of_data = (first.is_of_data or second.is_of_data) and not (first.is_of_data and second.is_of_data)
    return Size(first.peak * second.peak, min(first.peak * second.mean, first.mean * second.peak), is_of_data)


def _arithmetic(equation: Any, operands: list[Any]) -> Size | None:
    name = equation.primitive.name
    if name == "scatter-add":
        operands, terms = operands[2:], math.prod(equation.invars[2].aval.shape)
    if not operands or not all(operands):
        return None
    first, last, shape = operands[0], operands[-1], equation.invars[0].aval.shape
    if name in ("add", "add_any", "sub"):
        return Size(first.peak + last.peak, first.mean + last.mean, first.is_of_data or last.is_of_data)
    if name == "mul":
        return _product(first, last)
    if name in ("integer_pow", "square") and (power := equation.params.get("y", 2)) > 0:
        peak = math.prod([min(first.peak, 1e30)] * min(power, 8))
        return Size(peak, peak)
    if name == "dot_general":
        first, terms = (
            _product(first, last),
            math.prod(shape[axis] for axis in equation.params["dimension_numbers"][0][0]),
        )
    elif name in ("reduce_sum", "cumsum"):
        terms = math.prod(shape[axis] for axis in equation.params.get("axes", [equation.params.get("axis")]))
    elif name != "scatter-add":
        return None
    outputs = 1 if name in ("cumsum", "scatter-add") else math.prod(equation.outvars[0].aval.shape)
    return Size(terms * min(first.peak, first.mean * outputs), terms * first.mean, first.is_of_data)
