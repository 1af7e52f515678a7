"""Lower triangular factors of small matrices."""

from jax import Array, lax


def cholesky(matrix: Array) -> Array:
    """L with LLᵀ = the symmetric matrix, or NaN if that is not positive definite."""
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


def solve(lower: Array, vector: Array) -> Array:
    """x with lower · x = vector."""
    return lax.linalg.triangular_solve(lower, vector, left_side=True, lower=True)
