"""Updating the state that evaluation carries forward."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.arrays import on_host
from evojax_es.core.comparison import Evaluation
from evojax_es.core.problem import Problem


def succeeded(values: Evaluation) -> Any:
    """Which rows have finite objectives."""
    return (abs(values.objectives) < np.inf).reshape(len(values.objectives), -1).all(axis=1)


def mended(values: Evaluation) -> Any:
    """`aux`, with the others' mean for what is not finite in a failed row. A compiled update cannot leave rows out."""
    is_valid = succeeded(values)

    def mend(array: Array) -> Array:
        if not jnp.issubdtype(array.dtype, jnp.floating):
            return array
        rows = is_valid.reshape(-1, *[1] * (array.ndim - 1))
        return jnp.where(rows | jnp.isfinite(array), array, jnp.mean(array, 0, where=rows, keepdims=True))

    # Failures are rare, and `aux` may be large.
    return jax.lax.cond(is_valid.all(), lambda aux: aux, lambda aux: jax.tree.map(mend, aux), values.aux)


def updated(problem: Problem, carry: Any, aux: Any) -> Any:
    """The problem's update of the carry, which must keep its form."""
    assert problem.update is not None
    new = problem.update(carry, aux)
    structure: Any = jax.tree.structure(carry)
    if structure != jax.tree.structure(new):
        raise ValueError(f"update must return the carry's structure {structure}, got {jax.tree.structure(new)}")

    def conformed(path: Any, before: Any, after: Any) -> Any:
        after = on_host(after) if problem.host or not isinstance(after, jax.Array) else after
        is_cut = jnp.issubdtype(after.dtype, jnp.floating) and not jnp.issubdtype(before.dtype, jnp.floating)
        if after.shape != before.shape or is_cut:
            raise ValueError(
                f"update must keep carry{jax.tree_util.keystr(path)} {before.dtype}{list(before.shape)}, "
                f"got {after.dtype}{list(after.shape)}: start the carry in the form that it will have"
            )
        return after if after.dtype == before.dtype else after.astype(before.dtype)

    return jax.tree.map_with_path(conformed, carry, new)
