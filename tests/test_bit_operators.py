import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from evojax_es import bits, gray, mutation, recombination, schema, selection

KEY = jax.random.key(3)
MANY = 100_000


def unpacked(words):
    """All bits, padding included."""
    return np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=-1, bitorder="little").astype(bool)


def assert_drawn_as(indices, chances):
    counts, chances = np.bincount(indices, minlength=len(chances)), np.asarray(chances) / np.sum(chances)
    assert not counts[chances == 0].any()
    assert (
        np.count_nonzero(chances) == 1
        or stats.chisquare(counts[chances > 0], chances[chances > 0] * counts.sum()).pvalue > 0.001
    )


@pytest.mark.parametrize("length", [1, 2, 3, 31, 33, 70])
@pytest.mark.parametrize("kind", recombination.CROSSOVERS)
def test_each_position_is_exchanged_as_often_as_documented(kind, length):
    zeros, ones = (bits.pack(np.full((MANY, length), value)) for value in (False, True))
    first, second = getattr(recombination, kind)(KEY, zeros, ones, length, 0.8)
    np.testing.assert_array_equal(first ^ second, ones)
    swapped, i, gaps = unpacked(first), np.arange(length), max(length - 1, 1)
    assert not swapped[:, length:].any()
    chance = {
        "one_point": i / gaps,
        "two_point": 2 * i * (gaps - i) / (gaps * (gaps - 1)) if gaps > 1 else i,
        "uniform": 0.5,
    }[kind]
    np.testing.assert_allclose(swapped[:, :length].mean(axis=0), 0.8 * chance, atol=0.007)
    if kind != "uniform":
        assert np.diff(swapped[:, :length]).sum(axis=1).max() == min(length - 1, 1 + (kind == "two_point"))


@pytest.mark.parametrize("length", [1, 33, 1500])
def test_flips_are_binomial_at_any_rate(length):
    rows = 20_000
    start = bits.pack(np.random.default_rng(0).random((rows, length)) < 0.5)
    for rate in (0, 1e-10, 1 / length, 0.03, 0.5, 1):
        flips = unpacked(mutation.bit_flip(KEY, start, length, float(rate)) ^ start)
        assert not flips[:, length:].any()
        flips = flips[:, :length]
        assert stats.binomtest(int(flips.sum()), flips.size, rate).pvalue > 0.001
        spread = np.sqrt(rate * (1 - rate) / rows)
        np.testing.assert_allclose(flips.mean(axis=0), rate, atol=6 * spread + 1e-9)
        np.testing.assert_allclose(flips.sum(axis=1).var(), length * rate * (1 - rate), rtol=0.1, atol=1e-6)


def test_flips_do_not_depend_on_the_other_rates_of_a_batch():
    zeros = jnp.zeros((9, 4), jnp.uint32)
    together = jax.vmap(lambda rate: mutation.bit_flip(KEY, zeros, 100, rate))(jnp.array([0.01, 0.9]))
    np.testing.assert_array_equal(together[0], mutation.bit_flip(KEY, zeros, 100, 0.01))


def test_unpacked_bits_are_refused():
    with pytest.raises(ValueError, match=r"40 packed bits must be uint32\[\.\.\., 2\], got bool\[40\]"):
        mutation.bit_flip(KEY, np.zeros(40, bool), 40, 0.1)


def test_hamming():
    strings = np.random.default_rng(0).random((6, 75)) < 0.5
    words = bits.pack(strings)
    np.testing.assert_array_equal(bits.hamming(words[:, None], words), (strings[:, None] != strings).sum(axis=2))


@pytest.mark.parametrize(
    ("f", "options", "chances"),
    [
        ([1, 2, 3], {}, [2, 1, 0]),
        ([-1, -2, -3], {}, [0, 1, 2]),
        ([0, 0, 0], {}, [1, 1, 1]),
        ([1, 2, 3], {"maximize": True}, [1, 2, 3]),
        ([0, 0, 0], {"maximize": True}, [1, 1, 1]),
        ([-1, 2, 3], {"maximize": True}, [0, 3, 4]),
        ([np.nan, 2, 3], {"maximize": True}, [0, 2, 3]),
        ([np.nan, np.inf, np.nan], {}, [1, 1, 1]),
        ([-np.inf, 2, -np.inf], {}, [1, 0, 1]),
        ([-3e38, 0, 3e38], {}, [2, 1, 0]),
        ([0, 5, 9], {"violation": np.array([1, 0, 2])}, [0, 1, 0]),
        ([0, 5, 9], {"violation": np.array([4, 3, 1]), "maximize": True}, [0, 1, 3]),
    ],
)
def test_proportional(f, options, chances):
    assert_drawn_as(selection.proportional(KEY, np.array(f, float), MANY, **options), chances)


def test_proportional_gives_the_last_of_a_million_their_share():
    f = np.ones(2**20, np.float32)
    f[0] = 2**24
    chosen = np.asarray(selection.proportional(KEY, f, 2**20, maximize=True))
    assert_drawn_as(chosen // 2**14, f.astype(float).reshape(64, -1).sum(axis=1))
    assert_drawn_as(chosen[chosen > 0] % 16, np.ones(16))


@pytest.mark.parametrize("size", [1, 2, 5])
def test_tournament(size):
    f, violation = np.array([3, np.nan, 1, 0, 2]), np.array([0, 0, 0, 1, 0])
    rank = np.array([2, 4, 0, 3, 1])
    assert_drawn_as(selection.tournament(KEY, f, MANY, size, violation), (5 - rank) ** size - (4 - rank) ** size)
    assert_drawn_as(selection.tournament(KEY, np.zeros(5), MANY, size), np.ones(5))


def test_gray_code():
    assert gray.encode(np.arange(8)).tolist() == [0b000, 0b001, 0b011, 0b010, 0b110, 0b111, 0b101, 0b100]
    numbers = np.random.default_rng(0).integers(0, 2**32 - 1, 999, np.uint32)
    np.testing.assert_array_equal(gray.decode(gray.encode(numbers)), numbers)
    assert np.all(np.bitwise_count(gray.encode(numbers) ^ gray.encode(numbers + 1)) == 1)


def test_order_and_defining_length():
    known = {"***001*110": (6, 6), "****00**0*": (3, 4), "11101**001": (8, 9), "**1": (1, 0), "***": (0, 0)}
    assert {text: (schema.order(text), schema.defining_length(text)) for text in known} == known
    with pytest.raises(ValueError, match="a string of 0, 1 and"):
        schema.order("1#0")


def test_schema_statistics_are_brute_force():
    generator = np.random.default_rng(0)
    population, fitness = generator.random((200, 40)) < 0.5, generator.random(200)
    text = "*" * 30 + "1*0" + "*" * 7
    matching = population[:, 30] & ~population[:, 32]
    for form in (population, population.astype(int), bits.pack(population)):
        np.testing.assert_array_equal(schema.matches(text, form), matching)
    assert float(schema.mean_fitness(text, population, fitness)) == pytest.approx(fitness[matching].mean())
    bound = fitness[matching].sum() / fitness.mean() * (1 - 0.7 * 2 / 39) * 0.99**2
    assert float(schema.expected_count(text, population, fitness, 0.7, 0.01)) == pytest.approx(bound)
    assert schema.expected_count("1" * 40, population, fitness) == 0
    with pytest.raises(ValueError, match="the schema has 3 positions"):
        schema.count("1*0", population)
