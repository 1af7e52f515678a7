"""Stable ordering by several keys, the most significant first. A key is a vector of `bool` or of unsigned integers."""

import functools
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es_kernels.elementwise import LANES
from evojax_es_kernels.platform import choose, materialize

Keys = Sequence[Array]

LAST = np.uint32(2**32 - 1)
_MOST_COUNTED = 512
_MOST_BY_DIGITS = 2**20
_UNROLLED = 32


def keys_of(values: Array) -> list[Array]:
    """Keys that order as these numbers do: one, or two for 64 bits. The zeros tie, and NaN comes last."""
    if values.dtype.itemsize < 4:
        values = values.astype(jnp.float32)
    width = 8 * values.dtype.itemsize
    unsigned = np.dtype(f"uint{width}")
    sign = unsigned.type(1 << (width - 1))
    key = lax.bitcast_convert_type(values, unsigned)
    if jnp.issubdtype(values.dtype, jnp.floating):
        key = jnp.where(jnp.isnan(values), ~unsigned.type(0), jnp.where(key > sign, ~key, key | sign))
    elif jnp.issubdtype(values.dtype, jnp.signedinteger):
        key = key ^ sign
    return [key] if width == 32 else [(key >> 32).astype(jnp.uint32), key.astype(jnp.uint32)]


def key_below(counts: Array, bound: int) -> Array:
    """The key of whole numbers from 0 to below a bound. A narrow key sorts in fewer passes."""
    return counts.astype(jnp.uint16 if bound <= 2**16 else jnp.uint32)


def precedes(first: Keys, second: Keys, on_tie: Array | bool) -> Array:
    """Whether `first` comes before `second`, element by element."""
    result = jnp.asarray(on_tie)
    for one, other in zip(first[::-1], second[::-1], strict=True):
        result = (one < other) | ((one == other) & result)
    return result


def take(values: Array, rows: Array) -> Array:
    """`values[rows]` for rows known to be in range, which saves the checks."""
    return values.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def put(target: Array, rows: Array, values: Array) -> Array:
    """`target.at[rows].set(values)` for rows known to be in range."""
    return target.at[rows].set(values, mode="promise_in_bounds", wrap_negative_indices=False)


def put_back(values: Array, permutation: Array) -> Array:
    """Undo `take(..., permutation)`."""
    target = jnp.zeros_like(values).at[permutation]
    return target.set(values, unique_indices=True, mode="promise_in_bounds", wrap_negative_indices=False)


def differs_from_next(keys: Keys) -> Array:
    """For keys in order: which elements are the last of their kind."""
    differs = functools.reduce(jnp.logical_or, [key[:-1] != key[1:] for key in keys])
    return jnp.append(differs, True)


def argmin(keys: Keys) -> Array:
    """The first index of the least element, in one pass."""

    def lesser(one: Keys, other: Keys) -> Keys:
        keep = precedes(one, other, False)
        return [lax.select(keep, a, b) for a, b in zip(one, other, strict=True)]

    operands = [*(key.astype(jnp.uint32) for key in keys), lax.iota("uint32", len(keys[0]))]
    return lax.reduce(operands, [LAST] * len(operands), lesser, (0,))[-1].astype(jnp.int32)


def order(keys: Keys) -> Array:
    """The indices that sort the elements."""
    size = len(keys[0])
    if size <= _MOST_COUNTED:
        return _invert(positions_by_counting(keys))
    if size > _MOST_BY_DIGITS:
        return order_by_comparing(keys)
    return choose(keys, cpu=order_by_digits, accelerator=order_by_comparing)


def least(keys: Keys, count: int) -> Array:
    """The first `count` of `order`."""
    return argmin(keys)[None] if count == 1 else order(keys)[:count]


def positions(keys: Keys) -> Array:
    """Where each element stands once sorted: the inverse of `order`."""
    return positions_by_counting(keys) if len(keys[0]) <= _MOST_COUNTED else _invert(order(keys))


def _invert(permutation: Array) -> Array:
    return put_back(lax.iota("int32", len(permutation)), permutation)


def order_by_comparing(keys: Keys) -> Array:
    """XLA's own sort."""
    return lax.sort((*keys, lax.iota("int32", len(keys[0]))), num_keys=len(keys))[-1]


def order_by_digits(keys: Keys) -> Array:
    """A radix sort whose passes each sort one word: a digit of the key above the element's place so far.

    On a CPU, XLA sorts a lone `uint32` array ten times faster than one with a companion.
    """
    size = len(keys[0])
    place_bits = max(1, (size - 1).bit_length())
    place = lax.iota("uint32", size)
    permutation = None
    for digit in _digits(keys, 32 - place_bits):
        current = digit if permutation is None else take(digit, permutation)
        moved = (lax.sort(current << place_bits | place) & (2**place_bits - 1)).astype(jnp.int32)
        permutation = moved if permutation is None else take(permutation, moved)
    assert permutation is not None
    return permutation


def _width(key: Array) -> int:
    return 1 if key.dtype == bool else 8 * key.dtype.itemsize


def _digits(keys: Keys, width: int) -> list[Array]:
    """The keys as one long number, cut into digits of this many bits, the least significant first."""
    digits: list[Array] = []
    filled = width
    for key in keys[::-1]:
        left, rest = _width(key), key.astype(jnp.uint32)
        while left:
            if filled == width:
                digits.append(jnp.zeros_like(rest))
                filled = 0
            taken = min(left, width - filled)
            digits[-1] |= (rest & np.uint32(2**taken - 1)) << filled
            rest, left, filled = rest >> taken, left - taken, filled + taken
    return digits


def positions_by_counting(keys: Keys) -> Array:
    """Count the elements before each one. Quadratic, but all in vector registers, so it wins on short inputs."""
    size = len(keys[0])
    index_bits = (size - 1).bit_length()
    key, width = _condensed(keys, 32 - index_bits)
    return _count_below(key << index_bits | lax.iota("uint32", size), width + index_bits)


def doubled_mean_positions(keys: Keys) -> Array:
    """Twice the mean of the positions that each element shares with its equals."""
    size = len(keys[0])
    if size > _MOST_COUNTED:
        # Among equals, one order is the other reversed.
        return positions(keys) + positions([key[::-1] for key in keys])[::-1]
    key, width = _condensed(keys, 32)
    below = _count_below(key, width)
    return below + size - 1 - _count_below((size - 1 - below).astype(jnp.uint32), (size - 1).bit_length())


def _condensed(keys: Keys, most_bits: int) -> tuple[Array, int]:
    """One key that orders as these do, and its bits. Where room is short, a count of lesser values stands for a key."""

    def counted(key: Array, width: int) -> tuple[Array, int]:
        return _count_below(key, width).astype(jnp.uint32), (len(key) - 1).bit_length()

    joined, filled = keys[0].astype(jnp.uint32), _width(keys[0])
    for rest in keys[1:]:
        key, width = rest.astype(jnp.uint32), _width(rest)
        key, width = counted(key, width) if width > 16 else (key, width)
        joined, filled = counted(joined, filled) if filled + width > 32 else (joined, filled)
        joined, filled = joined << width | key, filled + width
    return counted(joined, filled) if filled > most_bits else (joined, filled)


@partial(jax.jit, static_argnames="width")
def _count_below(key: Array, width: int) -> Array:
    """For each element of a key of so many bits, how many are less."""
    # Signed, and as narrow as it goes: that is what vector registers compare in one step.
    bits = 16 if width <= 16 else 32
    values = lax.bitcast_convert_type((key ^ np.uint32(1 << bits - 1)).astype(f"uint{bits}"), f"int{bits}")
    return choose(values, cpu=_count_in_groups, accelerator=_count_at_once)


def _count_at_once(values: Array) -> Array:
    values = materialize(values)
    return jnp.sum(values[:, None] < values[None], axis=0, dtype=jnp.int32)


def _count_in_groups(values: Array) -> Array:
    """On a CPU, XLA vectorizes a chain of additions and not a reduction."""
    size = len(values)
    trips = -(-size // _UNROLLED)
    width = -(-size // trips)
    padded = max(trips * width, -(-size // LANES) * LANES if size > LANES // 2 else size)
    values = materialize(jnp.pad(values, (0, padded - size), constant_values=jnp.iinfo(values.dtype).max))

    def add_rivals(count: Array, rivals: Array) -> tuple[Array, None]:
        for rival in lax.split(rivals, [1] * width):
            count = lax.add(count, lax.convert_element_type(lax.lt(rival, values), count.dtype))
        return count, None

    counts, _ = lax.scan(add_rivals, jnp.zeros_like(values), values[: trips * width].reshape(trips, width))
    return counts[:size].astype(jnp.int32)
