"""Between a user's pytree of spaces and the flat arrays that algorithms work on."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.fields import is_traced
from evojax_es.core.node import Node, static
from evojax_es.core.spaces import Bits, FixedArray, FixedObject, Parameters, Real, Space
from evojax_es_kernels import bits, random
from evojax_es_kernels.platform import materialize

KINDS = ("real", "integer", "categorical", "bits")


class Variables(Node):
    """Candidates as one array `[..., count]` for each kind of variable, or `None` for a kind that the space lacks.

    Reals are in the user's units (their logarithm under `log=True`), categoricals are indices, and bits are packed.
    """

    real: Any = None
    integer: Any = None
    categorical: Any = None
    bits: Any = None

    def __len__(self) -> int:
        return len(jax.tree.leaves(self)[0])


class Form(NamedTuple):
    """A candidate's structure and those of its leaves that are not arrays, which `jit` could not return."""

    structure: Any
    objects: tuple[Any, ...]

    def assemble(self, arrays: Sequence[Any]) -> Any:
        """The candidate with these arrays, which have `None` in the place of the other leaves."""
        return self.structure.unflatten([o if a is None else a for o, a in zip(self.objects, arrays, strict=True)])


class Layout(Node):
    """A flattened space."""

    spaces: tuple[Any, ...]
    structure: Any = static()

    @classmethod
    def of(cls, space: Any) -> Self:
        """Flatten any pytree of spaces."""
        spaces, structure = jax.tree.flatten(space, is_leaf=lambda node: isinstance(node, Space))
        for leaf in spaces:
            if not isinstance(leaf, Space):
                raise TypeError(
                    f"space must hold Real, Integer, Categorical or Bits, or come from like(), got {leaf!r}"
                )
        layout = cls(tuple(spaces), structure)
        if not layout.kinds:
            raise ValueError(f"space must hold at least one variable, got {space!r}")
        return layout

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of variable present."""
        return tuple(kind for kind in KINDS if self._of_kind(kind))

    def count(self, *kinds: str) -> int:
        """The number of variables of these kinds, or of all."""
        return sum(space.size for kind in kinds or KINDS for space in self._of_kind(kind))

    def _of_kind(self, kind: str) -> list[Any]:
        return [space for space in self.spaces if space.kind == kind]

    def _per_variable(self, kind: str, value_of: Callable[[Any], Any], xp: Any = np) -> Any:
        return xp.concatenate([xp.broadcast_to(value_of(s), s.shape).reshape(-1) for s in self._of_kind(kind)])

    @property
    def finite(self) -> tuple[np.ndarray, np.ndarray]:
        """Which reals have a lower bound, and which an upper one."""
        return (
            self._per_variable("real", lambda space: isinstance(space, Real) and space.finite[0]),
            self._per_variable("real", lambda space: isinstance(space, Real) and space.finite[1]),
        )

    @property
    def real_bounds(self) -> tuple[Array, Array]:
        """Each real's low and high bound, perhaps infinite."""

        def bounds(side: str, missing: float) -> Array:
            def bound_of(space: Space) -> Array:
                bound = jnp.asarray(getattr(space, side, missing), float)
                return jnp.log(bound) if getattr(space, "log", False) else bound

            return self.joined([jnp.broadcast_to(bound_of(s), s.shape).reshape(-1) for s in self._of_kind("real")])

        return bounds("low", -math.inf), bounds("high", math.inf)

    @staticmethod
    def joined(parts: Sequence[Array]) -> Array:
        """Written out: fused into a loop over the population, a concatenation would branch on every element."""
        return materialize(jnp.concatenate(parts)) if len(parts) > 1 else parts[0]

    @property
    def real_scale(self) -> Array:
        """The unit of each real's step size: its range, or 1 if that is infinite."""
        low, high = self.real_bounds
        return jnp.where(jnp.isfinite(high - low), high - low, 1)

    @property
    def integer_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each integer's low and high bound."""
        low, high = self._per_variable("integer", lambda s: s.low), self._per_variable("integer", lambda s: s.high)
        return low.astype(np.int32), high.astype(np.int32)

    @property
    def levels(self) -> np.ndarray:
        """Each categorical's number of levels."""
        return self._per_variable("categorical", lambda space: space.count).astype(np.int32)

    def check_precision(self) -> None:
        """Refuse finite bounds that the floats in use cannot hold."""
        info = np.finfo(jnp.result_type(float))
        for space in self.spaces:
            for bound in (space.low, space.high) if isinstance(space, Real) else ():
                if is_traced(bound):
                    continue
                smallest = info.tiny if space.log else 0
                if np.any(np.isfinite(bound) & ((abs(bound) > info.max / 8) | (abs(bound) < smallest))):
                    raise ValueError(f"the bound {bound} is beyond {info.dtype}: rescale the variable, or enable x64")

    def blank(self) -> Variables:
        """One candidate of zeros, for its shapes and dtypes."""
        forms: dict[str, tuple[int, Any]] = {
            "real": (self.count("real"), float),
            "integer": (self.count("integer"), jnp.int32),
            "categorical": (self.count("categorical"), jnp.int32),
            "bits": (bits.word_count(self.count("bits")), jnp.uint32),
        }
        return Variables(**{kind: jnp.zeros(*forms[kind]) for kind in self.kinds})

    def decode(self, variables: Variables) -> list[Array | None]:
        """One array for each space, as the objective receives it, with any leading axes kept."""
        batch = jax.tree.leaves(variables)[0].shape[:-1]
        pieces = {}
        for kind in self.kinds:
            ends = list(itertools.accumulate(space.size for space in self._of_kind(kind)))
            flat = bits.unpack(variables.bits, ends[-1]) if kind == "bits" else getattr(variables, kind)
            pieces[kind] = iter(jnp.split(flat, ends[:-1], axis=-1) if ends[1:] else [flat])

        def value_of(space: Any) -> Array | None:
            if isinstance(space, FixedObject):
                return None
            if isinstance(space, FixedArray):
                return jnp.broadcast_to(space.value, batch + space.value.shape)
            if isinstance(space, Bits) and space.packed and space.size == self.count("bits"):
                return variables.bits
            return space.decode(next(pieces[space.kind]))

        return [value_of(space) for space in self.spaces]

    @property
    def form(self) -> Form:
        return Form(self.structure, tuple(s.value if isinstance(s, FixedObject) else None for s in self.spaces))

    def assemble(self, arrays: Sequence[Any]) -> Any:
        """Put the arrays of `decode` into the user's structure."""
        return self.form.assemble(arrays)

    def disassemble(self, x: Any, name: str) -> list[Any]:
        """The inverse of `assemble`."""
        try:
            values = self.structure.flatten_up_to(x)
        except ValueError as error:
            raise ValueError(f"{name} must have the space's structure {self.structure}: {error}") from None
        return [None if isinstance(s, FixedObject) else value for s, value in zip(self.spaces, values, strict=True)]

    def check_batch(self, x: Any, name: str, single: bool = False) -> list[Any]:
        """Disassemble a batch, or if `single` perhaps one point, checking its shapes. Returns a batch."""
        arrays, rows = self.disassemble(x, name), None
        for index, space in enumerate(self.spaces):
            if space.kind == "fixed":
                arrays[index] = None
                continue
            value = arrays[index]
            if not isinstance(value, jax.Array):
                value = jnp.asarray(value) if any(map(is_traced, jax.tree.leaves(value))) else np.asarray(value)
            shape = space.value_shape
            rows = value.shape[: max(0, value.ndim - len(shape))] if rows is None else rows
            if value.shape != rows + shape or len(rows) > 1 or 0 in rows or not (rows or single):
                allowed = f"{shape}, or that after a batch axis" if single else f"{shape} after a batch axis"
                raise ValueError(f"{name}{self._path(index)} must have shape {allowed}, got shape {value.shape}")
            arrays[index] = value if rows else value[None]
        return arrays

    def check_start(self, x0: Any) -> list[Any] | None:
        """Disassemble a starting point or batch, and refuse one outside the space."""
        if x0 is None:
            return None
        arrays = self.check_batch(x0, "x0", single=True)
        for index, (space, value) in enumerate(zip(self.spaces, arrays, strict=True)):
            if value is None or is_traced(value):
                continue
            value = np.asarray(value)
            if value.dtype.kind in "OSU":
                raise ValueError(f"x0{self._path(index)} must hold numbers, got {value[0]!r}")
            outside = ~space.contains(value)
            if outside.any():
                raise ValueError(f"x0{self._path(index)} must lie in {space}, got {value[outside][0]}")
        return arrays

    def _path(self, index: int) -> str:
        paths, _ = jax.tree.flatten_with_path(self.structure.unflatten(range(len(self.spaces))))
        return jax.tree_util.keystr(paths[index][0])

    def encode(self, arrays: Sequence[Any]) -> Variables:
        """The inverse of `decode`."""
        joined = {}
        for kind in self.kinds:
            pieces = [s.encode(array) for s, array in zip(self.spaces, arrays, strict=True) if s.kind == kind]
            flat = jnp.concatenate(pieces, axis=-1)
            joined[kind] = bits.pack(flat) if kind == "bits" else flat
        return Variables(**joined)

    def sample(self, key: Array, rows: int, x0: Sequence[Any] | None = None, origin: Array | None = None) -> Variables:
        """A starting population: the points of `x0`, then random ones up to this many rows.

        Reals without a range start at `origin[1, reals]`, or else as in the first point of `x0`, if there is either.
        """
        given = None if x0 is None else self.encode(x0)
        rows = max(0, rows - (len(given) if given else 0))
        drawn: dict[str, Any] = {}
        for stream, kind in enumerate(self.kinds, 2):
            shape = (rows, self.count(kind))
            if kind == "real":
                drawn[kind] = self._sample_reals(key, shape, stream, origin if given is None else given.real[:1])
            elif kind == "integer":
                low, high = (np.broadcast_to(bound, shape) for bound in self.integer_bounds)
                drawn[kind] = low + random.below(key, shape, (high - low).astype(np.uint32) + 1, stream)
            elif kind == "categorical":
                drawn[kind] = random.below(key, shape, self.levels, stream)
            else:
                drawn[kind] = random.strings(key, (rows,), self.count(kind), stream)
        if given is None:
            return Variables(**drawn)
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), given, Variables(**drawn))

    def _sample_reals(self, key: Array, shape: tuple[int, int], stream: int, origin: Array | None) -> Array:
        """Uniform within bounds. Lacking one: at the known start, or else a normal draw from 0 or the other bound."""
        low, high = (bound[None] for bound in self.real_bounds)
        has_low, has_high = self.finite
        bounded = (has_low & has_high)[None]
        uniform = jnp.minimum(low + random.uniform(key, shape, stream=stream) * (high - low), high)
        if bounded.all():
            return uniform
        if origin is not None:
            return jnp.where(bounded, uniform, origin)
        normal = random.normal(key, shape)
        free = jnp.where(has_low[None], low + abs(normal), jnp.where(has_high[None], high - abs(normal), normal))
        is_known = self._per_variable("real", lambda space: isinstance(space, Parameters))
        known = self._per_variable("real", lambda space: jnp.asarray(getattr(space, "value", 0), float), jnp)
        return jnp.where(bounded, uniform, jnp.where(is_known[None], known[None], free))
