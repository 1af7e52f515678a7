import jax
import jax.numpy as jnp
import numpy as np
import pytest

from evojax_es import bits, som
from evojax_es_kernels import nearest

KEY = jax.random.key(0)


def distances(first, second):
    return np.linalg.norm(np.asarray(first, float)[:, None] - np.asarray(second, float), axis=2)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize(("samples", "units", "dimension"), [(1, 1, 1), (5, 17, 3), (3001, 300, 9), (700, 1025, 2)])
def test_bmu_is_brute_force(samples, units, dimension):
    data, codebook = normal(samples, dimension), normal(units, dimension, seed=1)
    np.testing.assert_array_equal(som.bmu(codebook, data), distances(data, codebook).argmin(axis=1))
    # Far from the origin and full of exact ties.
    data, codebook = np.round(data * 2) + 5000, np.round(codebook * 2) + 5000
    codebook[-1] = -1e5
    np.testing.assert_array_equal(som.bmu(codebook, data), distances(data, codebook).argmin(axis=1))


def test_a_near_tie_that_centring_does_not_settle():
    assert som.bmu(np.array([[10000.5], [10000.1], [-20000]]), np.array([[10000.0]])) == 1


def test_equal_units_give_the_lowest_index():
    assert som.bmu(np.array([[5.0], [1], [1], [1]]), np.array([[0.0], [1]])).tolist() == [1, 1]


def test_bits_packed_or_not():
    strings = normal(900, 45) > 0
    words = bits.pack(strings)
    trained = som.train(KEY, words, (3, 4), length=45)
    np.testing.assert_allclose(trained.codebook, som.train(KEY, strings, (3, 4)).codebook, atol=1e-5)
    np.testing.assert_array_equal(
        som.bmu(trained, words, length=45), distances(strings, trained.codebook).argmin(axis=1)
    )
    for measure in (som.quantization_error, som.topographic_error):
        assert float(measure(trained, words, length=45)) == pytest.approx(float(measure(trained, strings)))


@pytest.mark.parametrize("shape", [(2, 5), (5, 2), (1, 6)])
@pytest.mark.parametrize("lattice", som.LATTICES)
def test_measures_are_brute_force(lattice, shape):
    rows, columns = shape
    made, data = som.Map(normal(rows * columns, 3), shape, lattice), normal(200, 3, seed=1)
    step, shift = (np.sqrt(3) / 2, 0.5) if lattice == "hexagonal" else (1, 0)
    places = [(column + shift * (row % 2), row * step) for row, column in np.ndindex(shape)]
    adjacent, gaps = np.isclose(distances(places, places), 1), distances(data, made.codebook)
    assert float(som.quantization_error(made, data)) == pytest.approx(gaps.min(axis=1).mean())
    assert float(som.topographic_error(made, data)) == pytest.approx(1 - adjacent[*gaps.argsort(axis=1).T[:2]].mean())
    between = distances(made.codebook, made.codebook)
    np.testing.assert_allclose(som.u_matrix(made), between.mean(axis=1, where=adjacent).reshape(shape), rtol=1e-5)


@pytest.mark.parametrize(("lattice", "neighbours"), [("rectangular", 4), ("hexagonal", 6)])
def test_an_inner_unit_has_its_neighbours(lattice, neighbours):
    positions = som.Map(np.zeros((20, 1)), (4, 5), lattice).positions
    assert np.isclose(distances(positions, positions), 1).sum(axis=1)[[6, 12]].tolist() == [neighbours] * 2


@pytest.mark.parametrize(("lattice", "shape", "samples"), [("rectangular", (2, 5), 300), ("hexagonal", (27, 23), 7001)])
def test_an_epoch_follows_its_equation(lattice, shape, samples, x64):
    data = normal(samples, 4).astype(float) + 100
    before = som.train(KEY, data, shape, epochs=1, lattice=lattice, radius=(2.0, 2.0))
    after = som.train(KEY, data, shape, epochs=2, lattice=lattice, radius=(2.0, 1.5))
    owners = distances(data, before.codebook).argmin(axis=1)
    weights = np.exp(-(distances(before.positions, before.positions) ** 2) / (2 * 1.5**2))[:, owners]
    np.testing.assert_allclose(after.codebook, weights @ data / weights.sum(axis=1, keepdims=True), rtol=1e-9)


def test_a_map_unfolds_over_a_square():
    data = np.random.default_rng(0).random((3000, 2))
    maps = jax.vmap(lambda key: som.train(key, data, (8, 8), epochs=20))(jax.random.split(KEY, 9))
    assert np.all(jax.vmap(lambda one: som.quantization_error(one, data))(maps) < 0.055)
    # A random start leaves some maps twisted.
    assert np.median(jax.vmap(lambda one: som.topographic_error(one, data))(maps)) < 0.1


def test_a_unit_without_weight_keeps_its_vector():
    data = normal(3, 2)
    codebook = som.train(KEY, data, (20, 20), epochs=1).codebook
    assert np.isfinite(codebook).all()
    assert np.sum(distances(codebook, data).min(axis=1) == 0) > 200


def test_memory_is_not_samples_times_units():
    data = jax.ShapeDtypeStruct((2**18, 8), jnp.float32)

    def everything(data):
        trained = som.train(KEY, data, (64, 64))
        return som.quantization_error(trained, data), som.topographic_error(trained, data)

    assert jax.jit(everything).lower(data).compile().memory_analysis().temp_size_in_bytes < 50e6


@pytest.mark.parametrize("formulation", [nearest.by_scatter, nearest.by_product])
def test_each_way_of_summing(formulation):
    rows, owners = normal(50, 3), np.random.default_rng(0).integers(0, 6, 50)
    np.testing.assert_allclose(
        formulation(5, rows, owners), [rows[owners == unit].sum(axis=0) for unit in range(5)], atol=1e-5
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: som.train(KEY, np.zeros(5), (2, 2)), r"\[samples, dimension\]"),
        (lambda: som.train(KEY, np.zeros((5, 2)), 4), r"shape must be \(rows, columns\)"),
        (lambda: som.train(KEY, np.zeros((5, 2)), (2, 2), lattice="hex"), "one of 'rectangular', 'hexagonal'"),
        (lambda: som.train(KEY, np.array([[1.0], [np.nan]]), (2, 2)), "must be finite"),
        (lambda: som.bmu(np.zeros((4, 3)), np.zeros((5, 2))), "the codebook's dimension 3, got 2"),
        (lambda: som.u_matrix(np.zeros((4, 3))), "needs the lattice"),
        (lambda: som.u_matrix(som.Map(np.zeros((4, 3)), (2, 3))), "needs 6 units, got 4"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_lookup_shared_among_cores_finds_every_sample():
    generator = np.random.default_rng(0)
    codebook = generator.normal(size=(999, 5)).astype(np.float32)
    owners = generator.integers(999, size=20_003)
    np.testing.assert_array_equal(som.bmu(codebook, codebook[owners]), owners)
