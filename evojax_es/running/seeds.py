"""Seeds, each as the two words of its PRNG key."""

import itertools
import secrets
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evojax_es.core import uint64
from evojax_es.core.fields import check_count, is_traced, refusal
from evojax_es.running import hosts
from evojax_es_kernels import random

MOST_RUNS = 10**7


def seed_words(seed: Any, is_shared: bool) -> Any:
    """The two words of an integer seed, of a key, or for `None` of a fresh seed, which is one for a shared job."""
    if seed is None:
        fresh = secrets.randbits(31)
        return uint64.of(hosts.gather("the seed", fresh)[0] if is_shared else fresh)
    dtype, shape = getattr(seed, "dtype", int), getattr(seed, "shape", ())
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) or random.is_raw_key(seed):
        return random.words_of(seed)
    if is_traced(seed) and not shape and jnp.issubdtype(dtype, jnp.integer):
        high = seed >> 32 if seed.dtype.itemsize == 8 else seed * 0  # sharded as the seed is, under vmap
        return jnp.stack([high, seed]).astype(jnp.uint32)
    if check_count("seed", seed, at_least=0) > uint64.LARGEST:
        raise refusal("seed", seed, "below 2^64")
    return uint64.of(int(seed))


def words_of_seeds(seeds: Any, configurations: int, is_shared: bool) -> np.ndarray:
    """`[seeds, 2]`, for a count of seeds or a list of them, which each of so many configurations takes."""
    is_list = isinstance(seeds, Iterable) and getattr(seeds, "ndim", 1) > 0
    listed: Any = seeds if is_list else range(check_count("seeds", seeds))
    most = MOST_RUNS // configurations
    if not hasattr(listed, "__len__"):
        listed = list(itertools.islice(listed, most + 1))
    if len(listed[: most + 1] if isinstance(listed, range) else listed) > most:
        raise ValueError(f"a sweep makes at most {MOST_RUNS:,} runs, which here allows {most:,} seeds: split it up")
    if not len(listed := list(listed)):
        raise refusal("seeds", seeds, "a count, or a list of at least one seed")
    if all(type(seed) is int and 0 <= seed <= uint64.LARGEST for seed in listed):
        words = uint64.of_array(np.array(listed, np.uint64))
    else:
        words = np.array([seed_words(seed, is_shared) for seed in listed])
    distinct, counts = np.unique(uint64.read(words), return_counts=True)
    if len(distinct) < len(words):
        raise ValueError(f"seeds must differ, or one run would count as many, but {distinct[counts.argmax()]} repeats")
    return words
