import jax
import jax.numpy as jnp
import numpy as np
import pytest

from evojax_es import bits, som
from evojax_es_kernels import nearest

KEY = jax.random.key(0)


def distances(first, second):
    return np.sqrt(np.nansum((np.asarray(first, float)[:, None] - np.asarray(second, float)) ** 2, axis=2))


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


def with_gaps(data, share=0.3):
    """Every sample keeps at least one value."""
    draws = np.random.default_rng(7).random(data.shape)
    return np.where((draws < share) & (draws < draws.max(axis=1, keepdims=True)), np.nan, data)


@pytest.mark.parametrize(("samples", "units", "dimension"), [(5, 1, 2), (3001, 300, 9)])
def test_bmu_leaves_missing_values_out(samples, units, dimension):
    data, codebook = with_gaps(normal(samples, dimension)), normal(units, dimension, seed=1)
    np.testing.assert_array_equal(som.bmu(codebook, data), distances(data, codebook).argmin(axis=1))
    data, codebook = np.round(data * 2) + 5000, np.round(codebook * 2) + 5000
    codebook[-1] = -1e5
    np.testing.assert_array_equal(som.bmu(codebook, data), distances(data, codebook).argmin(axis=1))


def measures(made, data):
    return som.quantization_error(made, data), som.topographic_error(made, data)


def measures_by_brute_force(made, data):
    gaps, adjacent = distances(data, made.codebook), np.isclose(distances(made.positions, made.positions), 1)
    return gaps.min(axis=1).mean(), 1 - adjacent[*gaps.argsort(axis=1, kind="stable").T[:2]].mean()


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit], ids=["plain", "jit"])
def test_the_errors_leave_missing_values_and_empty_samples_out(transform):
    made, data = som.Map(normal(12, 4), (3, 4), "hexagonal"), with_gaps(normal(150, 4, seed=1))
    data[:10] = np.nan
    np.testing.assert_allclose(transform(measures)(made, data), measures_by_brute_force(made, data[10:]), rtol=1e-5)


def test_what_cannot_be_matched_under_vmap_gets_no_unit():
    codebooks, data = np.tile(normal(6, 2), (5, 1, 1)), np.tile(normal(20, 2, seed=1), (5, 1, 1))
    data[1, 3, 0], data[2, 0], data[3, 0, 1], codebooks[4, 2, 0] = np.nan, np.nan, np.inf, np.nan
    expected = np.array([distances(*pair).argmin(axis=1) for pair in zip(data, codebooks, strict=True)])
    expected[2:4, 0] = expected[4] = -1
    np.testing.assert_array_equal(jax.vmap(som.bmu)(codebooks, data), expected)
    for errors in jax.vmap(measures)(som.Map(codebooks, (2, 3)), data):
        assert np.isnan(errors).tolist() == [False, False, False, True, True]


def test_an_epoch_with_gaps_follows_its_equation(x64):
    data = with_gaps(normal(400, 3).astype(float) + 100)
    data[::7] = np.nan
    before = som.train(KEY, data, (3, 5), epochs=1, radius=(2.0, 2.0))
    after = som.train(KEY, data, (3, 5), epochs=2, radius=(2.0, 1.5))
    owners = distances(data, before.codebook).argmin(axis=1)
    weights = np.exp(-(distances(before.positions, before.positions) ** 2) / (2 * 1.5**2))[:, owners]
    np.testing.assert_allclose(after.codebook, weights @ np.nan_to_num(data) / (weights @ ~np.isnan(data)), rtol=1e-9)


def test_training_under_vmap_gives_each_data_set_its_own_map():
    def codebook(data):
        return som.train(KEY, data, (2, 3), epochs=3).codebook

    sets = np.stack([normal(60, 3), with_gaps(normal(60, 3)), normal(60, 3), normal(60, 3)])
    sets[2, 17, 1], sets[3, :, 2] = np.inf, np.nan
    codebooks = jax.vmap(codebook)(sets)
    np.testing.assert_allclose(codebooks[:2], [codebook(data) for data in sets[:2]], atol=1e-5)
    assert np.isnan(codebooks[2:]).all()


@pytest.mark.parametrize(
    "place",
    [
        lambda values: with_gaps(values) + 1.6e9,
        lambda values: values + 3e11 * (values > 0),
        lambda values: values * 1e-30,
        lambda values: values * 1e30,
        lambda values: (values * 100).astype(np.int64) + 2**40,
        lambda values: (values * 100).astype(np.int32) + 2**30,
    ],
    ids=["far with gaps", "two clusters", "tiny", "huge", "int64", "int32"],
)
def test_data_that_32_bits_would_run_together(place):
    data = place(normal(200, 2).astype(float))
    trained = som.train(KEY, data, (3, 4))
    with jax.enable_x64(True):
        np.testing.assert_array_equal(trained.codebook, som.train(KEY, data, (3, 4)).codebook)
    np.testing.assert_array_equal(som.bmu(trained, data), distances(data, trained.codebook).argmin(axis=1))
    np.testing.assert_allclose(measures(trained, data), measures_by_brute_force(trained, data), rtol=1e-5)
    assert np.all(som.u_matrix(trained) > 0)


def test_ordinary_64_bit_data_trains_in_32_bits():
    data = np.random.default_rng(0).normal([0, 290], [1, 5], (200, 2))
    assert som.train(KEY, data, (3, 4)).codebook.dtype == np.float32


def test_a_traced_integer_that_float32_would_round_gets_no_unit():
    assert jax.jit(som.bmu)(np.array([[0], [9]]), np.array([[8], [2**24 + 1]])).tolist() == [1, -1]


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
        (lambda: som.train(KEY, np.array([[1.0], [np.inf]]), (2, 2)), "must be finite"),
        (lambda: som.train(KEY, np.array([[1.0, np.nan], [2, np.nan]]), (2, 2)), "a value in every column"),
        (lambda: som.bmu(np.eye(2), [[1, 2], [np.nan, np.nan]]), "sample 1 is all NaN"),
        (lambda: som.quantization_error(np.eye(2), [[1, 2], [np.nan, -np.inf]]), "sample 1 is infinitely far"),
        (lambda: som.bmu([[0, 1], [np.nan, 2]], [[np.nan, 1], [np.nan, 2]]), "finite, but unit 1 is not"),
        (lambda: som.bmu(np.eye(2), [[1, None]]), "NaN for a missing value"),
        (lambda: som.bmu(np.arange(4)[:, None] + 2**60, [[2**60]]), "float64 cannot tell the values of codebook"),
        (lambda: jax.jit(lambda key: som.train(key, normal(9, 2) + np.float64(4e8), (2, 2)))(KEY), "jax_enable_x64"),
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
