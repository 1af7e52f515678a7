"""Calling a host objective in another process, which must neither open an accelerator nor wait for the caller's JAX."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax

from evojax_es.core.arrays import as_numpy

# The processes that have handed out work. A worker finds its caller here only if it was forked from it meanwhile.
_callers: set[int] = set()


def without_jax_arrays(tree: Any) -> Any:
    """The tree with NumPy arrays, since unpickling one of JAX's opens a device."""
    if not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree)):
        return tree
    return jax.tree.map(lambda leaf: as_numpy(leaf) if isinstance(leaf, jax.Array) else leaf, tree)


def guarded(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The function, to be sent to an executor."""
    _callers.add(os.getpid())
    return functools.partial(_call, os.getpid(), function)


def _call(caller: int, function: Callable[[Any], Any], x: Any) -> Any:
    if os.getpid() == caller:
        return function(x)
    if caller not in _callers:
        # Each worker would take most of a GPU's memory. One that has opened its devices already keeps them.
        jax.config.update("jax_platforms", "cpu")
        return function(x)
    # A fork copies JAX's runtime without its threads, so any use of it would wait for ever.
    try:
        with jax.no_tracing(True), jax.no_execution(True), jax.transfer_guard("disallow_explicit"):
            return function(x)
    except RuntimeError as error:
        if not any(sign in str(error) for sign in ("no_tracing", "no_execution", "Disallowed")):
            raise
        raise RuntimeError(
            "the objective uses JAX, which does not work in a forked worker: give the executor "
            'mp_context=multiprocessing.get_context("spawn"), or draw with numpy.random.default_rng(key)'
        ) from error
