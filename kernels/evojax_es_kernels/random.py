"""Random draws from Threefry-2x32-20 (Salmon et al., 2011), as plain array operations that XLA fuses and vectorizes.

The counter is (stream, index). Stream 0 makes keys, as `jax.random.split` does. A caller that needs several
independent draws from one key gives each its own `stream`, which costs nothing.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from evojax_es_kernels.bits import unpack, word_count

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_KEY_PARITY = np.uint32(0x1BD11BDA)
# Taylor's series of sin(πt): within 6e-8 for |t| ≤ 1/2.
_SINE = tuple((-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(6))


def words_of(key: Array) -> Array:
    """The two words of a JAX key, typed or raw."""
    words = jax.random.key_data(key)
    if words.ndim != 1:
        raise ValueError(f"key must be a single key, got a batch of shape {words.shape[:-1]}; use jax.vmap")
    return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)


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


def _draw(key: Array, shape: tuple[int, ...], stream: int, convert: Callable[[Array, Array, Array], Array]) -> Array:
    """Two values from each counter: `convert(left, right, is_first)`.

    Both lanes of a pair ask for the same counter. LLVM unrolls that short axis and encrypts once.
    """
    size = math.prod(shape)
    pairs = (-(-size // 2), 2)
    if pairs[0] > 2**32:
        raise ValueError(f"one draw holds at most 2^33 values, got shape {shape}")
    left, right = threefry(words_of(key), jnp.full(pairs, stream, jnp.uint32), lax.broadcasted_iota("uint32", pairs, 0))
    values = convert(left, right, lax.broadcasted_iota("uint32", pairs, 1) == 0)
    # Without the barrier XLA would draw again inside each consumer.
    return lax.optimization_barrier(values).reshape(-1)[:size].reshape(shape)


def _either(left: Array, right: Array, is_first: Array) -> Array:
    return lax.select(is_first, left, right)


def _box_muller(left: Array, right: Array, is_first: Array) -> Array:
    radius = jnp.sqrt(-2 * jnp.log((left.astype(jnp.float32) + 0.5) * 2.0**-32))
    half_turns = lax.bitcast_convert_type(right, jnp.int32).astype(jnp.float32) * 2.0**-31
    for_cosine = 0.5 - abs(half_turns)
    angle = lax.select(is_first, for_cosine, jnp.copysign(0.5 - abs(for_cosine), half_turns))
    square, series = angle * angle, jnp.float32(_SINE[-1])
    for coefficient in _SINE[-2::-1]:
        series = series * square + coefficient
    return radius * angle * series


def split(key: Array, count: int) -> Array:
    """`count` new keys: the same as `jax.random.split` makes from a Threefry key."""
    return key_of(_draw(key, (count, 2), 0, _either))


def words(key: Array, shape: tuple[int, ...], stream: int = 1) -> Array:
    """Uniform `uint32` words."""
    return _draw(key, shape, stream, _either)


def normal(key: Array, shape: tuple[int, ...], dtype: DTypeLike = float, stream: int = 1) -> Array:
    """Standard normal values. They have float32's resolution in every dtype, and reach 6.7 deviations."""
    return _draw(key, shape, stream, _box_muller).astype(dtype)


def uniform(key: Array, shape: tuple[int, ...], dtype: DTypeLike = float, stream: int = 1) -> Array:
    """Multiples of 2^-24, uniform in [0, 1)."""
    return ((words(key, shape, stream) >> 8).astype(jnp.float32) * 2.0**-24).astype(dtype)


def below(key: Array, shape: tuple[int, ...], bound: ArrayLike, stream: int = 1) -> Array:
    """`int32` values in [0, bound), each with a chance within 2^-32 of the uniform one."""
    bounds = jnp.broadcast_to(jnp.asarray(bound).astype(jnp.uint32), shape)
    return lax.mulhi(words(key, shape, stream), bounds).astype(jnp.int32)


def bernoulli(key: Array, shape: tuple[int, ...], chance: ArrayLike, stream: int = 1) -> Array:
    """True with this chance, to within 2^-31."""
    threshold = (jnp.asarray(chance, float) * 2.0**31).astype(jnp.uint32)
    return words(key, shape, stream) >> 1 < jnp.broadcast_to(threshold, shape)


def coins(key: Array, shape: tuple[int, ...], stream: int = 1) -> Array:
    """Fair booleans, 32 from each word."""
    size = math.prod(shape)
    return unpack(words(key, (word_count(size),), stream), size).reshape(shape)
