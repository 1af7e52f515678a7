"""Random draws from Threefry-2x32-20 (Salmon et al., 2011), as plain array operations that XLA fuses and vectorizes.

The counter is (stream, index). Stream 0 makes keys, as `jax.random.split` does. A caller that needs several
independent draws from one key gives each its own `stream`, which costs nothing.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from evojax_es_kernels.bits import trim, unpack, word_count
from evojax_es_kernels.elementwise import LANES, flat, sin_pi
from evojax_es_kernels.platform import choose, compiled, materialize

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_KEY_PARITY = np.uint32(0x1BD11BDA)
_LEAST_WORTH_A_KERNEL = 1024


def words_of(key: Array) -> Array:
    """The two words of a JAX key, typed or raw."""
    words = key if is_raw_key(key) else jax.random.key_data(key)
    if words.ndim != 1:
        raise ValueError(f"key must be a single key, got a batch of shape {words.shape[:-1]}; use jax.vmap")
    if words.shape == (4,):
        # Not by a draw, since an rbg key gives other draws under vmap.
        return _folded(words)
    return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)


def is_raw_key(value: object) -> bool:
    """Whether this is a key as `jax.random.PRNGKey` makes it: two words for Threefry, or four for rbg."""
    return getattr(value, "dtype", None) == np.uint32 and getattr(value, "shape", None) in ((2,), (4,))


@compiled()
def _folded(words: Array) -> Array:
    return jnp.stack(threefry(words, words[2], words[3]))


def key_of(words: Array) -> Array:
    """The typed JAX key with these two words."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def threefry(words: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """Encrypt the counters (left, right) under a key of two words."""
    first, second = words[0], words[1]
    schedule = (first, second, first ^ second ^ _KEY_PARITY)
    left, right = lax.add(left, first), lax.add(right, second)
    for injection in range(1, 6):
        for rotation in _ROTATIONS[:4] if injection % 2 else _ROTATIONS[4:]:
            left = lax.add(left, right)
            high = lax.shift_left(right, np.uint32(rotation))
            low = lax.shift_right_logical(right, np.uint32(32 - rotation))
            right = lax.bitwise_xor(lax.bitwise_or(high, low), left)
        left = lax.add(left, schedule[injection % 3])
        right = lax.add(right, lax.add(schedule[(injection + 1) % 3], np.uint32(injection)))
    return left, right


def words(key: Array, shape: tuple[int, ...], stream: int | Array = 1) -> Array:
    """Uniform `uint32` words, two from each counter."""
    size = math.prod(shape)
    if size > 2**33:
        raise ValueError(f"one draw holds at most 2^33 values, got shape {shape}")
    pairs = -(-size // 2)
    # Whole vector registers: a remainder would run, and compile, as scalar code.
    grid = (pairs if pairs <= 2 else -(-pairs // LANES) * LANES, 2)
    # Both words of a pair ask for the same counter. LLVM unrolls that short axis and encrypts once.
    left, right = threefry(words_of(key), jnp.full(grid, stream, jnp.uint32), lax.broadcasted_iota("uint32", grid, 0))
    drawn = lax.select(lax.broadcasted_iota("uint32", grid, 1) == 0, left, right)
    # Otherwise XLA would draw again inside each consumer.
    return materialize(drawn).reshape(-1)[:size].reshape(shape)


def split(key: Array, count: int) -> Array:
    """`count` new keys: the same as `jax.random.split` makes from a Threefry key."""
    return key_of(words(key, (count, 2), stream=0))


def normal(key: Array, shape: tuple[int, ...], dtype: DTypeLike = float, stream: int | Array = 1) -> Array:
    """Standard normal values, by Box–Muller. They have float32's resolution in any dtype, and reach 6.7 deviations."""
    size = math.prod(shape)
    grid = (2, -(-size // (2 * LANES)) * LANES if size > 4 else -(-size // 2))
    by_rows, by_counters = (partial(way, grid, stream) for way in (_normal_by_rows, _normal_by_counters))
    drawn = by_rows(key) if size < _LEAST_WORTH_A_KERNEL else choose(key, cpu=by_rows, accelerator=by_counters)
    return drawn.reshape(-1)[:size].reshape(shape).astype(dtype)


def _box_muller(for_radius: Array, for_angle: Array, phase: ArrayLike) -> Array:
    radius = jnp.sqrt(-2 * jnp.log((for_radius.astype(jnp.float32) + 0.5) * 2.0**-32))
    return radius * sin_pi(lax.bitcast_convert_type(for_angle, jnp.int32).astype(jnp.float32) * 2.0**-31 + phase)


def _normal_by_rows(grid: tuple[int, int], stream: int | Array, key: Array) -> Array:
    """A row of cosines and a row of sines."""
    # Or XLA would take the logarithm in the words' own shape, two to a row, and perhaps in scalar code.
    for_radius, for_angle = jnp.split(materialize(words(key, grid, stream)), 2)
    return materialize(
        _box_muller(for_radius, for_angle, jnp.where(lax.broadcasted_iota("uint32", grid, 0) == 0, 0.5, 0))
    )


def _normal_by_counters(grid: tuple[int, int], stream: int | Array, key: Array) -> Array:
    """The same values from one kernel, in which each thread encrypts two counters and writes four values."""
    counter = lax.iota("uint32", grid[1] // 2)
    radii, angles = (threefry(words_of(key), jnp.full_like(counter, stream), counter + n) for n in (0, len(counter)))
    rows = materialize(
        [[_box_muller(*pair, phase) for pair in zip(radii, angles, strict=True)] for phase in (0.5, 0.0)]
    )
    return jnp.stack([jnp.stack(row, axis=1) for row in rows]).reshape(grid)


def uniform(key: Array, shape: tuple[int, ...], dtype: DTypeLike = float, stream: int = 1) -> Array:
    """Multiples of 2^-24, uniform in [0, 1)."""
    return ((words(key, shape, stream) >> 8).astype(jnp.float32) * 2.0**-24).astype(dtype)


def uniform_pairs(key: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Two independent arrays for the price of one, each uniform over the middles of 2^16 equal parts of (0, 1)."""
    drawn = words(key, shape)
    first, second = ((half.astype(jnp.int32).astype(float) + 0.5) * 2.0**-16 for half in (drawn >> 16, drawn & 0xFFFF))
    return first, second


def root_of_uniform(drawn: Array, degree: Array) -> Array:
    """u^(1/degree), for u uniform in (0, 1), from the upper 24 bits of random words."""

    def root(drawn: Array, degree: Array) -> Array:
        return jnp.exp(jnp.log(((drawn >> 8).astype(degree.dtype) + 0.5) * 2.0**-24) / degree)

    return flat(root, drawn, degree)


def below(key: Array, shape: tuple[int, ...], bound: ArrayLike, stream: int = 1) -> Array:
    """`int32` values in [0, bound), each with a chance within 2^-32 of the uniform one."""
    bounds = jnp.broadcast_to(jnp.asarray(bound).astype(jnp.uint32), shape)
    return lax.mulhi(words(key, shape, stream), bounds).astype(jnp.int32)


def bernoulli(key: Array, shape: tuple[int, ...], chance: ArrayLike, stream: int = 1) -> Array:
    """True with this chance, to within 2^-31."""
    threshold = (jnp.asarray(chance, float) * 2.0**31).astype(jnp.uint32)
    return words(key, shape, stream) >> 1 < jnp.broadcast_to(threshold, shape)


def coins(key: Array, shape: tuple[int, ...], stream: int = 1) -> Array:
    """Fair booleans, up to 32 of a row from each word."""
    *rows, length = shape or (1,)
    return unpack(words(key, (*rows, word_count(length)), stream), length).reshape(shape)


def strings(key: Array, rows: tuple[int, ...], length: int, stream: int = 1) -> Array:
    """Uniform packed bit strings."""
    return trim(words(key, (*rows, word_count(length)), stream), length)
