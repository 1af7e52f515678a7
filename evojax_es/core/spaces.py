"""The spaces that a user searches. Any pytree of them is a space too."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.fields import check_choice, check_count, check_number, is_traced, refusal
from evojax_es.core.labels import Labels
from evojax_es.core.node import Node, static
from evojax_es_kernels import bits


class Space(Node):
    """An array of variables of one kind."""

    kind: ClassVar[str]

    @property
    def value_shape(self) -> tuple[int, ...]:
        """The shape that the objective receives."""
        return self.shape  # type: ignore[attr-defined]

    @property
    def size(self) -> int:
        """The number of variables."""
        return math.prod(self.value_shape)

    def decode(self, variables: Array) -> Array:
        """From `[..., size]`, as algorithms hold them, to what the objective receives."""
        return variables.reshape(*variables.shape[:-1], *self.value_shape)

    def encode(self, value: Array) -> Array:
        """The inverse of `decode`."""
        return value.reshape(*value.shape[: value.ndim - len(self.value_shape)], self.size)

    def contains(self, value: np.ndarray) -> np.ndarray:
        """Which entries of a value lie in the space."""
        raise NotImplementedError


class Real(Space):
    """Floats in [low, high]. Bounds may be arrays, or infinite. With `log=True` the search is over their logarithm.

    `scale` is the typical size of a variable that lacks a bound. By default it follows `x0`, or is 1.
    With a `step`, the values are low, low + step, and so on up to high.
    """

    kind = "real"

    low: Any = -math.inf
    high: Any = math.inf
    shape: Any = static(())
    log: bool = static(False)
    scale: Any = None
    step: float | None = static(None)
    finite: tuple[Any, Any] = static(init=False)

    def __post_init__(self) -> None:
        low, high = _numbers("Real.low", self.low), _numbers("Real.high", self.high)
        scale = [] if self.scale is None else [_numbers("Real.scale", check_number("Real.scale", self.scale, above=0))]
        self._set(low=low, high=high, shape=_shape_of("Real", self.shape, low, high, *scale))
        self._set(scale=scale[0] if scale else None)
        self._set(log=check_choice("Real.log", self.log, options=(False, True)))
        self._set(finite=tuple(is_traced(bound) or _summarize(np.isfinite(bound)) for bound in (low, high)))
        if self.step is not None:
            if np.ndim(check_number("Real.step", self.step, above=0)) or is_traced(self.step):
                raise refusal("Real.step", self.step, "one number, and not traced")
            if self.log or any(map(is_traced, (low, high))) or self.finite != (True, True):
                raise ValueError(f"Real(step=) needs finite bounds that are not traced, and no log, got {self}")
            self._set(step=float(self.step))
        if is_traced(low) or is_traced(high):
            return
        if not np.all((low <= high) & (low < math.inf) & (high > -math.inf)):
            raise ValueError(f"Real needs low ≤ high with a finite value between them, got low={low}, high={high}")
        if self.log and not np.all((low > 0) & (high < math.inf)):
            raise ValueError(f"Real(log=True) needs finite bounds above 0, got low={low}, high={high}")

    def decode(self, variables: Array) -> Array:
        value = super().decode(variables)
        if not self.log:
            return value
        return jnp.clip(jnp.exp(value), *(jnp.broadcast_to(bound, value.shape) for bound in (self.low, self.high)))

    def encode(self, value: Array) -> Array:
        return super().encode(jnp.log(value.astype(float)) if self.log else value.astype(float))

    def contains(self, value: np.ndarray) -> np.ndarray:
        if is_traced(self.low) or is_traced(self.high):
            return np.isfinite(value)
        # In the run's precision, so that the result of one run can start another.
        value, low, high = (np.asarray(array, jnp.result_type(float)) for array in (value, self.low, self.high))
        return np.isfinite(value) & (low <= value) & (value <= high)


class Integer(Space):
    """Integers from low to high, both included. Bounds may be arrays.

    With a `step`, the values are low, low + step, and so on. With `log=True` the search is over their logarithm.
    """

    kind = "integer"

    low: Any = static()
    high: Any = static()
    shape: Any = static(())
    step: int | None = static(None)
    log: bool = static(False)

    def __post_init__(self) -> None:
        low, high = _whole_numbers("Integer.low", self.low), _whole_numbers("Integer.high", self.high)
        self._set(low=hashable(low), high=hashable(high), shape=_shape_of("Integer", self.shape, low, high))
        if np.any(low > high):
            raise ValueError(f"Integer needs low ≤ high, got low={low}, high={high}")
        self._set(step=None if self.step is None else check_count("Integer.step", self.step))
        self._set(log=check_choice("Integer.log", self.log, options=(False, True)))
        if self.log and (self.step or np.any(low < 1)):
            raise ValueError(f"Integer(log=True) needs bounds above 0, and no step, got {self}")

    def decode(self, variables: Array) -> Array:
        return super().decode(variables).astype(int)

    def encode(self, value: Array) -> Array:
        return super().encode(value).astype(jnp.int32)

    def contains(self, value: np.ndarray) -> np.ndarray:
        return (value == np.round(value)) & (np.asarray(self.low) <= value) & (value <= np.asarray(self.high))


class Categorical(Space):
    """Unordered levels. The objective receives an index if `levels` is a count, or else one of the listed values.

    Values other than numbers, such as texts, are for a host objective.
    """

    kind = "categorical"

    levels: Any = static()
    shape: Any = static(())
    dtype: str = static(init=False)  # (1, 2) equals (1.0, 2.0), yet they must not share a program

    def __post_init__(self) -> None:
        levels = self.levels.tolist() if hasattr(self.levels, "tolist") and not is_traced(self.levels) else self.levels
        if isinstance(levels, int | float):
            self._set(levels=check_count("Categorical.levels", levels), dtype="int")
        elif not isinstance(levels, list | tuple | range) or not levels:
            raise refusal("Categorical.levels", self.levels, "a count or a list of values")
        elif all(
            isinstance(level, int | float | np.number | np.bool | Array) and not np.ndim(level) for level in levels
        ):
            values = np.asarray(levels)
            if values.dtype.kind not in "biuf" or np.isnan(values).any():
                raise refusal("Categorical.levels", self.levels, "real numbers other than NaN")
            self._set(levels=hashable(values), dtype=type(values[0].item()).__name__)
            if self.dtype == "int":
                _whole_numbers("Categorical.levels", self.levels)
        else:
            self._set(levels=Labels(levels), dtype="object")
        self._set(shape=_shape_of("Categorical", self.shape))

    @property
    def count(self) -> int:
        """The number of levels."""
        return self.levels if isinstance(self.levels, int) else len(self.levels)

    @property
    def is_indexed(self) -> bool:
        """Whether arrays hold a level's index, and not its value."""
        return isinstance(self.levels, int | Labels)

    def decode(self, variables: Array) -> Array:
        index = super().decode(variables)
        return index.astype(int) if self.is_indexed else jnp.asarray(self.levels)[index]

    def encode(self, value: Array) -> Array:
        if not self.is_indexed:
            levels = jnp.asarray(self.levels)
            value = jnp.vectorize(lambda one: jnp.argmax(one == levels))(value.astype(levels.dtype))
        return super().encode(value).astype(jnp.int32)

    def contains(self, value: np.ndarray) -> np.ndarray:
        if self.is_indexed:
            return Integer(0, self.count - 1).contains(value)
        dtype = jnp.result_type(float) if self.dtype == "float" else None
        return np.isin(np.asarray(value, dtype), np.asarray(self.levels, dtype))


class Bits(Space):
    """A bit string: `bool[length]`, or with `packed=True` the `uint32` words, bit i at `words[i // 32] >> (i % 32)`."""

    kind = "bits"

    length: int = static()
    packed: bool = static(False)

    def __post_init__(self) -> None:
        self._set(length=check_count("Bits.length", self.length))
        self._set(packed=check_choice("Bits.packed", self.packed, options=(False, True)))

    @property
    def value_shape(self) -> tuple[int, ...]:
        return (bits.word_count(self.length) if self.packed else self.length,)

    @property
    def size(self) -> int:
        return self.length

    def decode(self, variables: Array) -> Array:
        return bits.pack(variables) if self.packed else variables

    def encode(self, value: Array) -> Array:
        return bits.unpack(value.astype(jnp.uint32), self.length) if self.packed else value.astype(bool)

    def contains(self, value: np.ndarray) -> np.ndarray:
        width = np.minimum(self.length - 32 * np.arange(self.value_shape[0]), 32) if self.packed else 1
        return (value == np.round(value)) & (value >= 0) & (value < 2.0**width)


class Parameters(Space):
    """Unbounded reals that start at `value` and keep its dtype."""

    kind = "real"

    value: Any
    shape: tuple[int, ...] = static()
    dtype: np.dtype = static()

    def decode(self, variables: Array) -> Array:
        return super().decode(variables).astype(jax.dtypes.canonicalize_dtype(self.dtype))

    def encode(self, value: Array) -> Array:
        return super().encode(value).astype(float)

    def contains(self, value: np.ndarray) -> np.ndarray:
        return np.isfinite(value)


class PartlyFixed(Space):
    """A space in which some variables, or all, can take only one value. Algorithms see the others alone."""

    whole: Any
    searched: Any  # a flat space of the others, if there are any
    is_free: bytes = static()  # a flag for each variable of the whole

    @staticmethod
    def around(space: Any) -> Space:
        """The space as it is, if no variable is fixed."""
        if isinstance(space, Categorical) and space.count == 1:
            return PartlyFixed(space, None, bytes(space.size))
        if not isinstance(space, Real | Integer):
            return space
        names = [name for name in ("low", "high", "scale") if getattr(space, name, None) is not None]
        fields = {name: getattr(space, name) for name in names}
        if any(map(is_traced, fields.values())) or np.all(np.less(space.low, space.high)):
            return space
        is_free = np.broadcast_to(np.less(space.low, space.high), space.shape)
        fields = {name: np.broadcast_to(value, space.shape)[is_free] for name, value in fields.items()}
        return PartlyFixed(space, space.replace(shape=(), **fields) if is_free.any() else None, is_free.tobytes())

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.whole.kind

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self.whole.shape

    @property
    def size(self) -> int:
        return self.searched.size if self.searched else 0

    def pick(self, value: Any) -> Any:
        """The free variables of a value, as `[..., size]`."""
        flat = value.reshape(*value.shape[: value.ndim - len(self.value_shape)], -1)
        return flat[..., np.flatnonzero(np.frombuffer(self.is_free, bool))]

    def fill(self, free: Array, fixed: Array) -> Array:
        """The inverse of `pick`, with the other variables taken from `fixed`."""
        is_free, shape = np.frombuffer(self.is_free, bool), (*free.shape[:-1], *self.value_shape)
        spread = free[..., np.maximum(np.cumsum(is_free) - 1, 0)].reshape(shape)
        mask = np.broadcast_to(is_free.reshape(self.value_shape), shape)
        return jnp.where(mask, spread, jnp.broadcast_to(fixed, shape))

    def decode(self, variables: Array) -> Array:
        whole, shape = self.whole, (*variables.shape[:-1], *self.value_shape)
        if isinstance(whole, Categorical):
            return whole.decode(jnp.zeros((*variables.shape[:-1], whole.size), jnp.int32))
        fixed = jnp.broadcast_to(jnp.asarray(whole.low, float if self.kind == "real" else int), shape)
        return self.fill(self.searched.decode(variables), fixed) if self.searched else fixed

    def encode(self, value: Array) -> Array:
        return self.searched.encode(self.pick(value))

    def contains(self, value: np.ndarray) -> np.ndarray:
        return self.whole.contains(value)


class FixedArray(Space):
    """An array that is not searched."""

    kind = "fixed"

    value: Any


class FixedObject(Space):
    """Anything else that is not searched, such as an activation function."""

    kind = "fixed"

    value: Any = static()


def like(params: Any) -> Any:
    """A space shaped like `params`. Floating arrays become unbounded reals that start there; the rest is kept."""

    def space_of(leaf: Any) -> Space:
        if not isinstance(leaf, jax.Array | np.ndarray | np.generic):
            return FixedObject(leaf)
        return (
            Parameters(leaf, leaf.shape, leaf.dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else FixedArray(leaf)
        )

    return jax.tree.map(space_of, params)


def _numbers(name: str, value: Any) -> Any:
    if any(map(is_traced, jax.tree.leaves(value))):
        return jnp.asarray(value, float)
    array = np.asarray(value)
    if array.dtype.kind not in "fiu":
        raise refusal(name, value, "a number or an array of numbers")
    return array.astype(np.float64)[()]


def _whole_numbers(name: str, value: Any) -> np.ndarray:
    array = _numbers(name, value)
    if is_traced(array) or not np.all((array == np.round(array)) & (abs(array) < 2**31)):
        raise refusal(name, value, "whole, within ±(2^31 - 1), and not traced")
    return np.asarray(array, np.int64)


def _shape_of(name: str, shape: Any, *bounds: Any) -> tuple[int, ...]:
    sizes = tuple(check_count(f"each size in {name}.shape", size) for size in (shape if np.ndim(shape) else [shape]))
    shapes = [bound.shape for bound in bounds]
    try:
        full = np.broadcast_shapes(sizes, *shapes)
    except ValueError:
        full = None
    if full is None or 0 in full or (sizes and full != sizes):
        raise ValueError(f"{name} needs bounds that broadcast to its shape {sizes}, got bounds of shapes {shapes}")
    return full


def _summarize(mask: np.ndarray) -> Any:
    return bool(mask.all()) if mask.all() == mask.any() else hashable(mask)


def hashable(array: np.ndarray) -> Any:
    """As nested tuples, for a static field."""
    return tuple(map(hashable, array)) if array.ndim else array.item()
