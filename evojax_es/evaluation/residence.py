"""Where a user's arrays are. A run goes to its objective's data, and all else comes to the run."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evojax_es.core.arrays import as_numpy, is_key
from evojax_es.core.fields import is_traced


def is_committed(leaf: Any) -> bool:
    """Whether this is an array that ties the programs which read it to its devices."""
    return isinstance(leaf, jax.Array) and not is_traced(leaf) and leaf.committed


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
