"""The CPU's formulations of small linear algebra, against NumPy in float64."""

import jax
import numpy as np
import pytest

from evojax_es_kernels import elementwise, triangular


@pytest.mark.parametrize("size", [1, 3, 11])
def test_cholesky_is_numpys_and_nan_without_one(size):
    draws = np.random.default_rng(size).normal(size=(size, 3 * size))
    matrix, cholesky = draws @ draws.T, jax.jit(triangular.cholesky)
    np.testing.assert_allclose(cholesky(matrix), np.linalg.cholesky(matrix), atol=1e-5)
    assert np.isnan(cholesky(matrix - np.linalg.eigvalsh(matrix)[0] * 1.01 * np.eye(size))).any()


@pytest.mark.parametrize("rows", [1, 31, 64, 77])
def test_weighted_sum_takes_every_row_once(rows):
    weights, values = (np.random.default_rng(rows).integers(1, 99, shape).astype(float) for shape in (rows, (rows, 3)))
    np.testing.assert_array_equal(jax.jit(elementwise.weighted_sum)(weights, values), weights @ values)
