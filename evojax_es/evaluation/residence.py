"""Where a user's arrays are. A run goes to its objective's data, and all else comes to the run."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evojax_es.core.arrays import as_numpy, is_key
from evojax_es.core.fields import is_traced


def is_committed(leaf: Any) -> bool:
    """Whether this is an array that ties the programs which read it to its devices."""
    return isinstance(leaf, jax.Array) and not is_traced(leaf) and leaf.committed


class Copies:
    """One copy of each of the user's arrays in each place."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[Any, Any]] = {}  # the original too, or another array could take its address
        self._lock = threading.Lock()

    def of(self, tree: Any, place: Hashable, send: Callable[[Any], Any]) -> Any:
        """The tree's arrays there. Those that are not there yet are sent."""

        def copy(leaf: Any) -> Any:
            name = place, _identity(leaf)
            if name not in self._kept:
                self._kept[name] = leaf, send(leaf)
            return self._kept[name][1]

        with self._lock:
            return jax.tree.map(copy, tree)


def _identity(array: Any) -> Hashable:
    """Each trace has its own view of a NumPy array."""
    return (array.ctypes.data, array.shape, array.strides, array.dtype) if type(array) is np.ndarray else id(array)


def released(tree: Any, which: Callable[[Any], Any] = is_committed) -> Any:
    """The tree with copies of these arrays that any device can read."""

    def release(leaf: Any) -> Any:
        if not which(leaf) or not leaf.is_fully_addressable:
            return leaf
        if not is_key(leaf):
            return np.asarray(leaf)
        with jax.set_mesh(None):
            return jax.random.wrap_key_data(jnp.asarray(as_numpy(jax.device_get(leaf))), impl=jax.random.key_impl(leaf))

    return jax.tree.map(release, tree) if any(map(which, jax.tree.leaves(tree))) else tree
