"""Sets of up to 32 slots, each one `uint32` word, so that a vector register works on many sets at once."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es_kernels.platform import materialize

SLOTS = 32
# The bits of the slots' own numbers, the highest first.
_SLOT_PLANES = np.array([0xFFFF0000, 0xFF00FF00, 0xF0F0F0F0, 0xCCCCCCCC, 0xAAAAAAAA], np.uint32)


def size(sets: Array) -> Array:
    """How many slots each holds."""
    return lax.population_count(sets)


def planes_of(numbers: Array, width: int) -> Array:
    """`numbers[slots, ...]` as `[width, ...]`: for each bit, highest first, the set of slots that have it."""
    numbers = materialize(numbers.astype(jnp.uint32))
    shifts = width - 1 - lax.broadcasted_iota("uint32", (width, *numbers.shape[1:]), 0)
    planes = jnp.zeros_like(shifts)
    for slot in range(len(numbers)):
        planes = _with_slot(planes, numbers[slot : slot + 1], shifts, np.uint32(slot))
    return materialize(planes)


@jax.jit
def _with_slot(planes: Array, number: Array, shifts: Array, slot: Array) -> Array:
    return planes | (number >> shifts & 1) << slot


def keep_least(sets: Array, planes: Array, count: Array) -> Array:
    """Of each set, the `count` slots with the least numbers, the lower slot winning a tie: a radix selection."""
    carry = jnp.zeros_like(sets), sets, count
    for plane in [*planes, *_SLOT_PLANES]:
        carry = _narrow(*carry, plane)
    kept, undecided, missing = carry
    return jnp.where(missing > 0, kept | undecided, kept)


@jax.jit
def _narrow(kept: Array, undecided: Array, missing: Array, plane: Array) -> tuple[Array, Array, Array]:
    lower = undecided & ~plane
    fits = size(lower) <= missing
    taken = jnp.where(fits, lower, 0)
    return kept | taken, jnp.where(fits, undecided & plane, lower), missing - size(taken)


def pick(sets: Array, draws: Array) -> Array:
    """A uniformly chosen slot of each set, by a random word. An empty set gives 31."""
    skipped, slot = lax.mulhi(draws, size(sets)), jnp.zeros_like(sets)
    for width in (16, 8, 4, 2, 1):
        below = size(sets >> slot & np.uint32(2**width - 1))
        beyond = below <= skipped
        slot, skipped = jnp.where(beyond, slot + width, slot), jnp.where(beyond, skipped - below, skipped)
    return slot.astype(jnp.int32)
