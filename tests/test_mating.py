"""ELOOMS and its operators, against plain NumPy on the same draws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import evojax_es as es
from evojax_es_kernels import acceptance, random

KEY = jax.random.key(5)


def mac(desired, bits):
    return np.where(bits, desired, 1 - desired).mean(axis=-1)


def numpy_courtship(key, desired, bits, rounds):
    size = len(bits)
    queue = list(np.argsort(random.words(key, (size,)), kind="stable"))
    turns, luck = np.asarray(random.words(key, (rounds,), 2)), np.asarray(random.uniform(key, (rounds, size), stream=3))
    mates, meetings = np.arange(size), 0
    for turn, draws in zip(turns.tolist(), luck, strict=True):
        circle = len(queue) - 1 + len(queue) % 2
        pivot = turn * circle >> 32
        couples = {tuple(sorted((place, (2 * pivot - place) % circle))) for place in range(circle) if place != pivot}
        for one, other in couples | ({(pivot, circle)} if 0 < circle < len(queue) else set()):
            j, k, meetings = queue[one], queue[other], meetings + 1
            if draws[one] < mac(desired[j], bits[k]) and draws[other] < mac(desired[k], bits[j]):
                mates[[j, k]] = k, j
        queue = [member for member in queue if mates[member] == member]
    return mates, 2 * meetings / size


def models(size, length):
    generator = np.random.default_rng(size)
    return generator.random((size, length), np.float32), generator.random((size, length)) < 0.5


def test_acceptance_is_the_mean_agreement():
    desired, bits = models(9, 37)
    np.testing.assert_allclose(es.mating.acceptance(desired[:4], bits), mac(desired[:4, None], bits), rtol=1e-5)
    with pytest.raises(ValueError, match="bits must be"):
        es.mating.acceptance(desired, bits[:, 1:])


@pytest.mark.parametrize(("size", "length"), [(2, 1), (71, 300)])
def test_courtship_is_numpy(size, length):
    desired, bits = models(size, length)
    mates, tried = es.mating.courtship(KEY, desired, es.bits.pack(bits), 6)
    expected = numpy_courtship(KEY, desired, bits, 6)
    np.testing.assert_array_equal(mates, expected[0])
    assert tried == pytest.approx(expected[1])


@pytest.mark.parametrize("present", [6, 7])
def test_any_two_meet_with_equal_chance(present):
    met = np.asarray(
        jax.vmap(lambda draw: acceptance.round_robin(9, jnp.int32(present), draw))(random.words(KEY, (9000,)))
    )
    assert np.all(np.take_along_axis(met, met, 1) == np.arange(9))
    counts = [np.sum(met[:, j] == k) for j in range(present) for k in range(j)]
    assert sum(counts) == 9000 * 3
    assert np.ptp(counts) < 0.12 * np.mean(counts)


def warmed_up(algorithm, problem, x0=None, generations=4):
    state = algorithm.init(KEY, problem, x0)
    for _ in range(generations):
        x, state = algorithm.ask(state)
        state = algorithm.tell(state, problem.evaluate(x))
    return state


def test_a_generation_is_numpy():
    algorithm, problem = es.ELOOMS(21, mutation_rate=0.05), es.problems.trap(40)
    before = warmed_up(algorithm, problem)
    x, asked = algorithm.ask(before)
    after = algorithm.tell(asked, problem.evaluate(x)).search.members

    members = jax.device_get(before.search.members)
    bits, f = np.asarray(es.bits.unpack(members.chromosomes, 40)), -members.score.objectives[:, 0]
    evidence, hits = (
        members.traits.evidence.astype(float),
        members.traits.desired * members.traits.evidence.astype(float),
    )
    court_key, cross_key, flip_key = jax.random.split(random.key_of(asked.key), 3)
    mates, _ = numpy_courtship(court_key, members.traits.desired, bits, 20)
    masks = np.asarray(es.bits.unpack(es.recombination.crossover_mask(cross_key, "uniform", (21,), 40), 40))
    flips = np.asarray(es.bits.unpack(es.mutation.bit_flip(flip_key, 0 * members.chromosomes, 40, 0.05), 40))
    parents = np.flatnonzero(mates != np.arange(21))
    taken = masks[np.minimum(parents, mates[parents])]
    children = np.where(taken, bits[mates[parents]], bits[parents]) ^ flips[parents]
    values = np.array([3, 2, 1, 0, 8])[children.reshape(-1, 10, 4).sum(axis=2)].sum(axis=1)
    evidence[parents] += taken
    hits[parents] += taken & (bits[mates[parents]] == (values > f[parents])[:, None])
    desired = hits / evidence
    kept = np.argsort(-np.append(f, values), kind="stable")[:21]

    np.testing.assert_array_equal(np.flatnonzero(asked.live), parents)
    np.testing.assert_array_equal(es.bits.unpack(after.chromosomes, 40), np.vstack([bits, children])[kept])
    inherited = np.where(taken, desired[mates[parents]], desired[parents])
    np.testing.assert_allclose(after.traits.desired, np.vstack([desired, inherited])[kept], rtol=1e-5)
    np.testing.assert_array_equal(after.traits.evidence, np.vstack([evidence, np.ones_like(inherited)])[kept])


def test_models_learn_and_relabelling_changes_nothing():
    """The models come to want the optimum, a random string. With 0 and 1 exchanged, they want its complement."""
    _, (wanted, *x0) = models(501, 8)
    ends = []
    for exchanged in (False, True):
        problem = es.Problem(lambda x, wanted: jnp.sum(x != wanted), es.Bits(8), args=(wanted ^ exchanged,))
        ends.append(warmed_up(es.ELOOMS(500), problem, np.array(x0) ^ exchanged, 2).search.members)
    liking = mac(np.asarray(ends[0].traits.desired), wanted)
    assert stats.ttest_1samp(liking, 0.5, alternative="greater").pvalue < 1e-6
    np.testing.assert_array_equal(es.bits.hamming(ends[0].chromosomes, ends[1].chromosomes), 8)
    np.testing.assert_allclose(ends[0].traits.desired, 1 - ends[1].traits.desired, atol=1e-6)


def test_the_run_ends_when_no_couple_forms():
    result = es.run(es.problems.trap(40), es.ELOOMS(30), evaluations=10**6)
    assert (result.status, "no couple" in result.message) == (es.Status.EXHAUSTED, True)
    assert result.history.evaluations[-1] == result.history.evaluations[-2] < 10**4
    # At first every couple mates with chance 1/4. In the end all try all 20 rounds.
    assert 2.5 < result.history.mates_tried[1] < 6
    assert result.history.mates_tried[-1] == pytest.approx(20)


@pytest.mark.parametrize("kind", [es.ELOOMS, es.SASAPAS])
def test_memory_is_linear_in_the_population(kind):
    algorithm = kind(2**16)
    state = jax.eval_shape(lambda: algorithm.init(KEY, es.problems.onemax(32)))
    assert jax.jit(algorithm.ask).lower(state).compile().memory_analysis().temp_size_in_bytes < 4000 * 2**16
