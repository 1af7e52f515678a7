import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from evojax_es_kernels import bits, elementwise, random

KEY = jax.random.key(11)


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # Random123's known answers for Threefry-2x32-20
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF,) * 2, (0xFFFFFFFF,) * 2, (0x1CB996FC, 0xBB002BE7)),
        ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_known_answers(counter, key, expected):
    assert tuple(map(int, random.threefry(jnp.array(key, jnp.uint32), *jnp.array(counter, jnp.uint32)))) == expected


@pytest.mark.parametrize("count", [1, 2, 37])
def test_split_is_jax_split(count):
    assert jnp.all(random.split(KEY, count) == jax.random.split(KEY, count))


def test_any_kind_of_key_is_taken():
    np.testing.assert_array_equal(random.words(jax.random.PRNGKey(11), (5,)), random.words(KEY, (5,)))
    first, second = (random.words(jax.random.key(seed, impl="rbg"), (5,)) for seed in (0, 1))
    assert np.all(first != second)


def test_draws_do_not_depend_on_the_batch():
    keys = jax.random.split(KEY, 3)
    np.testing.assert_array_equal(
        jax.vmap(lambda key: random.words(key, (7, 3)))(keys)[1], random.words(keys[1], (7, 3))
    )


def test_normal_to_the_tails():
    z = np.asarray(jax.jit(lambda key: random.normal(key, (2**24,)))(KEY), float)
    assert stats.kstest(z[::16], "norm").pvalue > 0.01
    edges = np.array([-np.inf, -4.5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 4.5, np.inf])
    assert stats.chisquare(np.histogram(z, edges)[0], np.diff(stats.norm.cdf(edges)) * len(z)).pvalue > 0.01
    # The halves share their radii, and must still be independent.
    first, second = z.reshape(2, -1)
    for power in (1, 2):
        assert abs(np.corrcoef(first**power, second**power)[0, 1]) < 4 / np.sqrt(len(first))


def test_streams_and_consecutive_keys_are_unrelated():
    size = 2**18
    draws = [
        random.normal(random.key_of(jnp.array([5, low], jnp.uint32)), (size,), stream=s)
        for low in (0, 1)
        for s in (1, 2)
    ]
    assert abs(np.corrcoef(draws) - np.eye(4)).max() < 4 / np.sqrt(size)


@pytest.mark.parametrize("size", [1, 3, 5, 33])
def test_small_draws_are_independent_normals(size):
    z = np.asarray(jax.vmap(lambda key: random.normal(key, (size,)))(jax.random.split(KEY, 20_000)))
    np.testing.assert_allclose(z.T @ z / len(z), np.eye(size), atol=0.04)


def test_uniform_below_and_coins():
    u = np.asarray(random.uniform(KEY, (10**5,)))
    assert 0 <= u.min() <= u.max() < 1
    assert stats.kstest(u, "uniform").pvalue > 0.01
    counts = np.bincount(random.below(KEY, (10**5,), 7))
    assert len(counts) == 7
    assert stats.chisquare(counts).pvalue > 0.01
    coins = np.asarray(random.coins(KEY, (20_000, 35))) * 2.0 - 1
    np.testing.assert_allclose(coins.T @ coins / len(coins), np.eye(35), atol=0.04)


@pytest.mark.parametrize("chance", [0, 1e-10, 0.001, 0.5, 1])
def test_bernoulli(chance):
    assert stats.binomtest(int(random.bernoulli(KEY, (10**6,), chance).sum()), 10**6, chance).pvalue > 0.01


@pytest.mark.parametrize("length", [1, 31, 32, 33, 100])
def test_packing_is_numpy_little_endian(length):
    strings = np.random.default_rng(length).random((5, length)) < 0.5
    expected = np.packbits(np.pad(strings, ((0, 0), (0, -length % 32))), axis=1, bitorder="little").view("<u4")
    np.testing.assert_array_equal(bits.pack(strings), expected)
    np.testing.assert_array_equal(bits.unpack(jnp.asarray(expected), length), strings)


def test_sin_pi():
    x = np.concatenate([np.linspace(-700, 700, 100_001), np.geomspace(1e-20, 0.1, 99)]).astype(np.float32)
    np.testing.assert_allclose(
        elementwise.sin_pi(jnp.asarray(x)), np.sin(np.pi * x.astype(float)), rtol=4e-7, atol=1e-12
    )


def test_sin_pi_in_64_bits(x64):
    t = np.concatenate([np.arange(-2048, 2049) / 4096, np.geomspace(1e-100, 0.1, 99)])
    np.testing.assert_allclose(elementwise.sin_pi(t), np.sin(np.pi * t), rtol=1e-15)
    np.testing.assert_allclose(elementwise.sin_pi(t[:4097] + 701), -np.sin(np.pi * t[:4097]), rtol=1e-15)


def test_uniform_pairs_fill_the_square_evenly():
    first, second = random.uniform_pairs(jax.random.key(0), (100_000,))
    counts = np.histogram2d(first, second, bins=16, range=[(0, 1)] * 2)[0]
    assert counts.sum() == 100_000
    assert stats.chisquare(counts.ravel()).pvalue > 1e-3
