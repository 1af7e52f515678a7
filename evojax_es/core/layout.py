"""Between a user's pytree of spaces and the flat arrays that algorithms work on."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.form import Form, flatten
from evojax_es.core.lattice import Lattice
from evojax_es.core.node import Node, static
from evojax_es.core.spaces import (
    Bits,
    Categorical,
    FixedArray,
    FixedObject,
    Integer,
    Parameters,
    PartlyFixed,
    Real,
    Space,
)
from evojax_es_kernels import bits, random
from evojax_es_kernels.platform import materialize

KINDS = ("real", "integer", "categorical", "bits")


class Variables(Node):
    """Candidates as one array `[..., count]` for each kind of variable, or `None` for a kind that the space lacks.

    Reals are in the user's units (their logarithm under `log=True`), categoricals are indices, and bits are packed.
    A variable that can take only one value is left out.
    """

    real: Any = None
    integer: Any = None
    categorical: Any = None
    bits: Any = None

    def __len__(self) -> int:
        return len(jax.tree.leaves(self)[0])


class Layout(Node):
    """A flattened space."""

    spaces: tuple[Any, ...]
    form: Form = static()
    guess: Any = None  # the size of each real as `x0` suggests it, or 0 for no suggestion

    @classmethod
    def of(cls, space: Any) -> Self:
        """Flatten any pytree of spaces."""
        leaves, form = flatten(space)
        spaces = list(map(Lattice.around, leaves))
        # With nothing left to search, the constants serve as variables.
        for layout in (cls(tuple(map(PartlyFixed.around, spaces)), form), cls(tuple(spaces), form)):
            if layout.kinds:
                return layout
        raise ValueError(f"space must hold at least one variable, got {space!r}")

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of variable present."""
        return tuple(kind for kind in KINDS if self.searched(kind))

    def count(self, *kinds: str) -> int:
        """The number of variables of these kinds, or of all."""
        return sum(space.size for kind in kinds or KINDS for space in self.searched(kind))

    def searched(self, kind: str) -> list[Any]:
        """The spaces of the variables of this kind."""
        spaces = (space.searched if isinstance(space, PartlyFixed | Lattice) else space for space in self.spaces)
        return [space for space in spaces if space is not None and space.kind == kind]

    @property
    def has_lattices(self) -> bool:
        """Whether some variables are stepped, or logarithmic integers."""
        return any(isinstance(space, Lattice) for space in self.spaces)

    def relaxed(self) -> Self:
        """With those searched as reals."""
        return self.replace(spaces=tuple(one.relaxed() if isinstance(one, Lattice) else one for one in self.spaces))

    @property
    def designs(self) -> float:
        """How many different candidates there are: infinitely many with a real, or if too many to matter."""

        def counts(space: Any) -> Any:
            space = space.searched if isinstance(space, PartlyFixed) else space
            if space is None or space.kind == "fixed":
                return 1
            if isinstance(space, Lattice):
                return space.counts
            if isinstance(space, Integer):
                return np.broadcast_to(np.subtract(space.high, space.low) + 1, space.shape)
            if isinstance(space, Categorical):
                return np.full(space.size, space.count if space.is_indexed else len(set(space.levels)))
            return np.full(space.size, 2) if isinstance(space, Bits) else math.inf

        with np.errstate(over="ignore"):
            return float(np.prod([np.prod(counts(space), dtype=float) for space in self.spaces]))

    @property
    def is_a_model(self) -> bool:
        """Whether the space comes from `like(params)`."""
        return any(isinstance(space, Parameters) for space in self.spaces)

    @property
    def is_rearranged(self) -> bool:
        """Whether the variables are other than the leaves' own, in their order: stacked, or without the fixed ones."""
        return bool(self.form.stacks) or any(isinstance(space, PartlyFixed) for space in self.spaces)

    @property
    def leaf_shapes(self) -> list[tuple[int, ...] | None]:
        """The shape of each leaf of a candidate, or `None` for one that `like` passes through."""
        blanks = [None if s.kind == "fixed" else np.broadcast_to(False, s.value_shape) for s in self.spaces]
        return [None if blank is None else blank.shape for blank in self.form.leaves(blanks)]

    def _per_variable(self, kind: str, value_of: Callable[[Any], Any], xp: Any = np) -> Any:
        parts = [xp.broadcast_to(value_of(space), space.shape).reshape(-1) for space in self.searched(kind)]
        return self.joined(parts) if xp is jnp else np.concatenate(parts)

    def _mask(self, flags_of: Callable[[Any], Any]) -> np.ndarray:
        """A flag for each real, or one for all if they agree: a model may have billions."""
        flags = np.unique(np.concatenate([np.ravel(flags_of(space)) for space in self.searched("real")]))
        return flags if len(flags) == 1 else self._per_variable("real", flags_of)

    @property
    def finite(self) -> tuple[np.ndarray, np.ndarray]:
        """Which reals have a lower bound, and which an upper one. Like the other masks, they broadcast."""
        return (
            self._mask(lambda space: isinstance(space, Real) and space.finite[0]),
            self._mask(lambda space: isinstance(space, Real) and space.finite[1]),
        )

    @property
    def has_range(self) -> np.ndarray:
        """Which reals have both bounds."""
        return np.logical_and(*self.finite)

    @property
    def real_bounds(self) -> tuple[Array, Array]:
        """Each real's low and high bound, perhaps infinite."""

        def bounds(side: str, missing: float, finite: np.ndarray) -> Array:
            def bound_of(space: Space) -> Array:
                bound = jnp.asarray(getattr(space, side, missing), float)
                return jnp.log(bound) if getattr(space, "log", False) else bound

            if not finite.any() and not any(getattr(space, "log", False) for space in self.searched("real")):
                return jnp.full(self.count("real"), missing, float)
            return self._per_variable("real", bound_of, jnp)

        has_low, has_high = self.finite
        return bounds("low", -math.inf, has_low), bounds("high", math.inf, has_high)

    @staticmethod
    def joined(parts: Sequence[Array]) -> Array:
        """Written out: fused into a loop over the population, a concatenation would branch on every element."""
        return materialize(jnp.concatenate(parts)) if len(parts) > 1 else parts[0]

    @property
    def has_scale(self) -> np.ndarray:
        """Which reals were given a `scale`."""
        return self._mask(lambda space: getattr(space, "scale", None) is not None)

    @property
    def real_scale(self) -> Array:
        """The unit of each real's step size: its range; without one its `scale`, or its size in `x0`, or 1."""
        has_range, (low, high) = self.has_range, self.real_bounds
        if has_range.all():
            return high - low
        scale = jnp.ones(self.count("real")) if self.guess is None else jnp.where(self.guess > 0, self.guess, 1)
        if self.has_scale.any():
            given = self._per_variable("real", lambda s: 1.0 if getattr(s, "scale", None) is None else s.scale, jnp)
            scale = jnp.where(self.has_scale, given, scale)
        return jnp.where(has_range, high - low, scale) if has_range.any() else scale

    @property
    def widening(self) -> Array:
        """For each real, the factor that takes a scale from `x0` up to 1, in case that guess was far too small."""
        return jnp.where(self.has_range | self.has_scale, 1, jnp.maximum(1 / self.real_scale, 1))

    @property
    def integer_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each integer's low and high bound."""
        low, high = self._per_variable("integer", lambda s: s.low), self._per_variable("integer", lambda s: s.high)
        return low.astype(np.int32), high.astype(np.int32)

    @property
    def levels(self) -> np.ndarray:
        """Each categorical's number of levels."""
        return self._per_variable("categorical", lambda space: space.count).astype(np.int32)

    def blank(self) -> Variables:
        """One candidate of zeros, for its shapes and dtypes."""
        forms: dict[str, tuple[int, Any]] = {
            "real": (self.count("real"), float),
            "integer": (self.count("integer"), jnp.int32),
            "categorical": (self.count("categorical"), jnp.int32),
            "bits": (bits.word_count(self.count("bits")), jnp.uint32),
        }
        return Variables(**{kind: jnp.zeros(*forms[kind]) for kind in self.kinds})

    def split(self, kind: str, flat: Array) -> list[Array]:
        """The variables of this kind, in a piece for each space that `searched` lists."""
        ends = list(itertools.accumulate(space.size for space in self.searched(kind)))
        return jnp.split(flat, ends[:-1], axis=-1) if ends[1:] else [flat]

    def decode(self, variables: Variables) -> list[Array | None]:
        """One array for each space, as the objective receives it, with any leading axes kept."""
        batch = jax.tree.leaves(variables)[0].shape[:-1]
        pieces = {}
        for kind in self.kinds:
            flat = bits.unpack(variables.bits, self.count(kind)) if kind == "bits" else getattr(variables, kind)
            pieces[kind] = iter(self.split(kind, flat))

        def value_of(space: Any) -> Array | None:
            if isinstance(space, FixedObject):
                return None
            if isinstance(space, FixedArray):
                return jnp.broadcast_to(space.value, batch + space.value.shape)
            if isinstance(space, Bits) and space.packed and space.size == self.count("bits"):
                return variables.bits
            has_variables = not isinstance(space, PartlyFixed) or space.searched
            return space.decode(next(pieces[space.kind]) if has_variables else jnp.zeros((*batch, 0)))

        return [value_of(space) for space in self.spaces]

    def without_fixed(self, arrays: Sequence[Any]) -> list[Any]:
        """An array for each space, with `None` for those that `like` passes through."""
        return [None if space.kind == "fixed" else one for space, one in zip(self.spaces, arrays, strict=True)]

    def assemble(self, arrays: Sequence[Any]) -> Any:
        """Put the arrays of `decode` into the user's structure."""
        return self.form.assemble(arrays)

    def encode(self, arrays: Sequence[Any]) -> Variables:
        """The inverse of `decode`."""
        joined = {}
        for kind in self.kinds:
            pairs = zip(self.spaces, arrays, strict=True)
            flat = jnp.concatenate([s.encode(array) for s, array in pairs if s.kind == kind and s.size], axis=-1)
            joined[kind] = bits.pack(flat) if kind == "bits" else flat
        return Variables(**joined)

    def as_tree(self, reals: Array) -> Any:
        """A number for each real, in the user's structure. Leaves that are not searched are `None`."""
        pieces, arrays = iter(self.split("real", reals)), []
        for space in self.spaces:
            piece = next(pieces) if space.kind == "real" and space.size else None
            if piece is not None and isinstance(space, PartlyFixed):
                piece = space.fill(piece, jnp.zeros(space.value_shape))
            arrays.append(None if piece is None else piece.reshape(space.value_shape))
        return self.form.structure.unflatten(self.form.leaves(arrays))

    def from_tree(self, tree: Any) -> Array:
        """The inverse of `as_tree`."""
        pairs = zip(self.spaces, self.form.arrays(self.form.structure.flatten_up_to(tree)), strict=True)
        searched = [s.pick(array) if isinstance(s, PartlyFixed) else array for s, array in pairs if array is not None]
        return jnp.concatenate([array.reshape(-1) for array in searched])

    def confine(self, variables: Variables) -> Variables:
        """The nearest candidates inside the space."""

        def clip(values: Array, *bounds: Any) -> Array:
            low, high = (jnp.broadcast_to(bound, values.shape).astype(values.dtype) for bound in bounds)
            return jnp.clip(jnp.nan_to_num(values), low, high)

        ways: dict[str, Callable[[Array], Array]] = {
            "real": lambda values: clip(values, *self.real_bounds),
            "integer": lambda values: clip(values, *self.integer_bounds),
            "categorical": lambda values: clip(values, 0, self.levels - 1),
            "bits": lambda words: bits.trim(words, self.count("bits")),
        }
        return Variables(**{kind: ways[kind](getattr(variables, kind)) for kind in self.kinds})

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
        if origin is None:
            starts = self._per_variable("real", lambda space: jnp.asarray(getattr(space, "value", 0), float), jnp)[None]
            is_known = self._mask(lambda space: isinstance(space, Parameters))[None]
        else:
            starts, is_known = origin, ~self.has_range[None]
        if is_known.all():
            return jnp.broadcast_to(starts, shape)
        (has_low, has_high), (low, high) = self.finite, (bound[None] for bound in self.real_bounds)
        drawn = jnp.minimum(low + random.uniform(key, shape, stream=stream) * (high - low), high)
        if not (self.has_range | is_known).all():
            normal = random.normal(key, shape) * self.real_scale[None]
            free = jnp.where(has_low[None], low + abs(normal), jnp.where(has_high[None], high - abs(normal), normal))
            drawn = jnp.where(self.has_range[None], drawn, free)
        return jnp.where(is_known, starts, drawn) if is_known.any() else drawn
