"""Lower triangular factors of small matrices."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from evojax_es_kernels.platform import choose, materialize

_MOST_BY_ROWS = 20
_ROW_LANES = 8


def cholesky(matrix: Array) -> Array:
    """L with LLᵀ = the symmetric matrix, or NaN if that is not positive definite."""
    by_library = partial(lax.linalg.cholesky, symmetrize_input=False)
    if len(matrix) > _MOST_BY_ROWS:
        return by_library(matrix)
    return choose(matrix, cpu=cholesky_by_rows, accelerator=by_library)


def cholesky_by_rows(matrix: Array) -> Array:
    """Elimination in whole vector registers. On a small matrix, a call of LAPACK costs several times as much."""
    size = len(matrix)
    rows = jnp.pad(matrix, ((0, 0), (0, -size % _ROW_LANES if size > 4 else 0)))
    row, column = lax.iota("int32", size)[:, None], lax.iota("int32", rows.shape[1])

    def eliminate(step: Array, rows: Array) -> Array:
        pivots = lax.dynamic_index_in_dim(rows, step, keepdims=False, allow_negative_indices=False)
        pivot = lax.dynamic_index_in_dim(pivots, step, keepdims=False, allow_negative_indices=False)
        pivots, factors = materialize((pivots, jnp.where(column > step, pivots / pivot, 0)))
        return rows - factors[:size, None] * pivots[None]

    upper = lax.fori_loop(0, size - 1, eliminate, rows)[:, :size]
    return jnp.where(row >= column[None, :size], upper.T / jnp.sqrt(jnp.diagonal(upper))[None], 0)


def solve(lower: Array, vector: Array) -> Array:
    """x with lower · x = vector."""
    return lax.linalg.triangular_solve(lower, vector, left_side=True, lower=True)
