"""The arrays of a pytree on the host, where PRNG keys need care."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def is_key(value: Any) -> bool:
    """Whether this is an array of typed PRNG keys, which NumPy cannot hold."""
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def is_on_other_hosts(value: Any) -> bool:
    """Whether this is an array of which this host has only a part."""
    is_concrete = isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)
    return is_concrete and not (value.is_fully_addressable or value.is_fully_replicated)


def is_readable(value: Any) -> bool:
    """Whether this host can look at the numbers."""
    return not isinstance(value, jax.core.Tracer) and not is_on_other_hosts(value)


def as_numpy(value: Any) -> np.ndarray:
    """An array's numbers. Those of a key are its words."""
    return np.asarray(jax.random.key_data(value) if is_key(value) else value)


def on_host(array: Any) -> Any:
    """A NumPy array, unless it holds keys."""
    return array if is_key(array) else np.asarray(array)


def map_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    """`jax.tree.map` over the arrays alone. What comes from a file also has names and numbers among its leaves."""
    return jax.tree.map(lambda leaf: function(leaf) if hasattr(leaf, "dtype") else leaf, tree)


def by_path(tree: Any) -> dict[str, Any]:
    """A pytree's leaves, keyed by their paths."""
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}
