"""Values for the fields of an algorithm, from points of the unit cube, and a quasi-random sequence of such points."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evojax_es.core.fields import refusal
from evojax_es.core.lattice import Lattice
from evojax_es.core.spaces import Categorical, Integer, Real, Space

# Each value of a static field compiles a program, so one, two, or more such ranges are thinned to so many values each.
_STATIC_VALUES = (6, 3, 2)
_MOST_LISTED = 2**16


def halton(count: int, dimensions: int) -> np.ndarray:
    """The first points of a scrambled Halton sequence, as `[count, dimensions]`, inside the open unit cube.

    Each digit has a permutation of its own (Owen 2017). Without them, neighbouring large bases rise in step.
    """
    points = np.empty((count, dimensions))
    for dimension, base in zip(range(dimensions), _primes(), strict=False):
        # NumPy never changes this generator's draws, and a checkpoint relies on the same points.
        generator, digits = np.random.RandomState(base), math.ceil(32 / math.log2(base))
        rest, cells = np.arange(count), np.zeros(count, np.int64)
        for _ in range(digits):
            rest, digit = np.divmod(rest, base)
            cells = cells * base + generator.permutation(base)[digit]
        points[:, dimension] = (cells + 0.5) / base**digits
    return points


def _primes() -> Iterator[int]:
    return (n for n in itertools.count(2) if all(n % factor for factor in range(2, math.isqrt(n) + 1)))


class Interval(NamedTuple):
    """Every real from low to high."""

    low: float
    high: float
    log: bool

    def at(self, shares: np.ndarray) -> list[Any]:
        """The values at these shares of the way."""
        ends = np.log([self.low, self.high]) if self.log else (self.low, self.high)
        values = ends[0] + shares * (ends[1] - ends[0])
        return np.clip(np.exp(values) if self.log else values, self.low, self.high).tolist()


class Choices(NamedTuple):
    """Some values, each with an equal part of the unit interval."""

    values: Sequence[Any]
    is_ordered: bool

    def indices(self, shares: np.ndarray) -> np.ndarray:
        """Whose parts these shares lie in."""
        return np.minimum((shares * len(self.values)).astype(int), len(self.values) - 1)

    def at(self, shares: np.ndarray) -> list[Any]:
        """The values at these shares of the way."""
        return [self.values[index] for index in self.indices(shares).tolist()]


Axis = Interval | Choices


class Role(NamedTuple):
    """What an algorithm declares of a field."""

    is_static: bool = False
    is_whole: bool = False


def role_of(name: str, algorithms: Sequence[Any]) -> Role:
    """Of a field, in any of these algorithms or in those inside them."""
    head, _, rest = name.partition(".")
    roles = []
    for algorithm in filter(dataclasses.is_dataclass, algorithms):
        if (field := {one.name: one for one in dataclasses.fields(algorithm)}.get(head)) is None:
            roles.append(role_of(name, [getattr(algorithm, "inner", None)]))
        else:
            roles.append(Role(bool(field.metadata.get("static")), field.type in (int, "int")))
            roles += [role_of(rest, [getattr(algorithm, head)])] if rest else []
    return Role(any(role.is_static for role in roles), any(role.is_whole for role in roles))


def axes_of(spaces: Mapping[str, Space], algorithms: Sequence[Any]) -> dict[str, Axis]:
    """An axis for each of these fields of these algorithms."""
    roles = {name: role_of(name, algorithms) for name in spaces}
    thinned = [name for name, space in spaces.items() if roles[name].is_static and not isinstance(space, Categorical)]
    most = _STATIC_VALUES[min(len(thinned), len(_STATIC_VALUES)) - 1]
    return {name: _axis(name, space, roles[name], most) for name, space in spaces.items()}


def _axis(name: str, space: Space, role: Role, most: int) -> Axis:
    if not isinstance(space, Real | Integer | Categorical) or space.shape:
        raise refusal(f"the space of {name}", space, "a Real, an Integer or a Categorical of one variable")
    if isinstance(space, Categorical):
        return Choices(range(space.levels) if isinstance(space.levels, int) else space.levels, is_ordered=False)
    if not np.isfinite([space.low, space.high]).all():
        raise refusal(f"the space of {name}", space, "bounded, to be sampled")
    if isinstance(lattice := Lattice.around(space), Lattice):
        return _of_a_lattice(lattice, role, most)
    if isinstance(space, Real) and not role.is_whole:
        interval = Interval(float(space.low), float(space.high), space.log)
        return Choices(sorted(set(interval.at(np.linspace(0, 1, most)))), True) if role.is_static else interval
    if not (values := range(math.ceil(space.low), math.floor(space.high) + 1)):
        raise refusal(f"the space of {name}", space, "a range with a whole number in it")
    return Choices(_thinned(values, most) if role.is_static and len(values) > most else values, is_ordered=True)


def _of_a_lattice(lattice: Lattice, role: Role, most: int) -> Choices:
    """A value of a logarithmic one is listed as often as its share of the logarithm asks."""
    indices = np.linspace(0, lattice.last, min(lattice.last + 1, most if role.is_static else _MOST_LISTED)).round()
    with jax.enable_x64(True):
        values = lattice.decode(jnp.asarray(indices[:, None])).tolist()
    return Choices(sorted(set(values)) if role.is_static else values, is_ordered=True)


def _thinned(values: range, most: int) -> list[int]:
    """Both ends, and values between them. These are sizes, so their ratios are equal where they can be."""
    low, high = values[0], values[-1]
    spaced = np.geomspace(low, high, most) if low > 0 else np.linspace(low, high, most)
    return sorted(set(map(round, spaced.tolist())))


def settings_at(axes: Mapping[str, Axis], points: np.ndarray) -> list[dict[str, Any]]:
    """The fields' values at each point of the unit cube."""
    columns = [axis.at(shares) for axis, shares in zip(axes.values(), points.T, strict=True)]
    return [dict(zip(axes, values, strict=True)) for values in zip(*columns, strict=True)]


def distinct(axes: Mapping[str, Axis], points: np.ndarray) -> np.ndarray:
    """The rows of the points whose values no earlier point has."""
    pairs = zip(axes.values(), points.T, strict=True)
    cells = [axis.indices(shares) if isinstance(axis, Choices) else axis.at(shares) for axis, shares in pairs]
    return np.sort(np.unique(np.transpose(cells), axis=0, return_index=True)[1])
