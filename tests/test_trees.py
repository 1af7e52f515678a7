"""SASADIPS, SASAPAS and their trees, against Python sets and nested tuples on the same draws."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import evojax_es as es
from evojax_es.algorithms.genetic import trees
from evojax_es.algorithms.genetic.base import Members
from evojax_es.evaluation import precision
from evojax_es_kernels import random

KEY = jax.random.key(5)
PRIMITIVES = {trees.code_of(m, d): (m, d) for m in trees.METHODS for d in trees.DIVISORS}
PRIMITIVES |= {trees.code_of(name): (name, None) for name in trees.COMBINATIONS}
grow, crossover = jax.jit(trees.grow, static_argnums=1), jax.jit(trees.crossover)


def yielded(tree, priorities, node=0):
    if tree[node] == trees.EVERYONE:
        return set(range(len(priorities)))
    (name, divisor), first = PRIMITIVES[tree[node]], yielded(tree, priorities, 2 * node + 1)
    if divisor is None:
        return getattr(first, name)(yielded(tree, priorities, 2 * node + 2)) or first
    in_order = sorted(first, key=lambda slot: (priorities[slot, trees.METHODS.index(name)], slot))
    return set(in_order[: math.ceil(len(first) / divisor)])


def slots(word):
    return [slot for slot in range(32) if int(word) >> slot & 1]


def picked(options, draw):
    return options[int(draw) * len(options) >> 32]


def height(tree, node):
    return 0 if node >= 15 or not tree[node] else 1 + max(height(tree, 2 * node + 1), height(tree, 2 * node + 2))


def numpy_crossover(key, own, other):
    def graft(child, target, donor, source):
        if target < 15:
            child[target] = donor[source] if source < 15 else 0
            for side in (1, 2):
                graft(child, 2 * target + side, donor, 2 * source + side)

    children = np.array(own)
    for child, donor, draws in zip(
        children, np.asarray(other), np.asarray(random.words(key, (2, len(own)))).T, strict=True
    ):
        target = picked(np.flatnonzero(child), draws[0])
        fitting = [node for node in np.flatnonzero(donor) if height(donor, node) + int(math.log2(target + 1)) <= 4]
        graft(child, target, donor, picked(fitting, draws[1]))
    return children


@pytest.mark.parametrize("candidates", [5, 32])
def test_the_interpreter_is_python_sets(candidates):
    forest = np.asarray(grow(KEY, 300))
    assert set(forest.ravel()) == {0, 1, *PRIMITIVES}
    priorities = np.random.default_rng(0).integers(0, 16, (candidates, 6, 300))
    words = jax.jit(trees.interpret, static_argnums=2)(forest, priorities, 4)
    for index, word in enumerate(np.asarray(words)):
        assert set(slots(word)) == yielded(forest[index], priorities[:, :, index])


def test_crossover_exchanges_subtrees_that_fit():
    own, other = grow(KEY, 300), grow(jax.random.key(1), 300)
    np.testing.assert_array_equal(crossover(KEY, own, other), numpy_crossover(KEY, own, other))


def test_each_method_selects_what_its_name_says():
    """Eleven individuals, of whom the first chooses one in ten. Individual k has value k and 3k mod 11 ones."""
    task = precision.prepare(es.problems.onemax(10)).task
    algorithm, values = es.SASADIPS(11).resolve(task), jnp.arange(11.0)
    chromosomes = es.bits.pack(np.arange(10) < (3 * np.arange(11) % 11)[:, None])

    @jax.jit
    def chances(code):
        def choice(key):
            members = Members(
                chromosomes, es.Score(-values[:, None]), jnp.zeros((11, 15), int).at[:, :2].set([code, 1])
            )
            candidates = algorithm.candidates(key)
            wanted = algorithm.wanted(jax.random.fold_in(key, 9), task, members, candidates)
            return candidates[jax.lax.population_count(wanted[0] - 1), 0]

        return jnp.bincount(jax.vmap(choice)(jax.random.split(KEY, 4000)), length=11)

    counts = {method: np.asarray(chances(trees.code_of(method, 10))) for method in trees.METHODS}
    assert [counts[method][k] for method, k in {"best": 10, "nearest": 4, "farthest": 7}.items()] == [4000] * 3
    others = np.arange(1.0, 11)
    for method, weights in {"random": 0 * others + 1, "proportional": others, "tournament": 2 * others + 1}.items():
        assert stats.chisquare(counts[method][1:], 4000 * weights / weights.sum()).pvalue > 1e-3


@pytest.mark.parametrize("algorithm", [es.SASADIPS(41, tree_mutation_rate=0.3), es.SASAPAS(41, tree_mutation_rate=0.3)])
def test_a_generation_is_numpy(algorithm):
    problem = es.problems.trap(40)
    state = algorithm.init(KEY, problem)
    for _ in range(3):
        before = state.search
        x, asked = algorithm.ask(state)
        state = algorithm.tell(asked, problem.evaluate(x))
    algorithm, members, keys = (
        algorithm.resolve(state.task),
        before.members,
        jax.random.split(random.key_of(asked.key), 10),
    )
    bits, f = np.asarray(es.bits.unpack(members.chromosomes, 40)), -np.asarray(members.score.objectives[:, 0])

    candidates = np.asarray(algorithm.candidates(keys[0]))
    priorities = np.asarray(jax.jit(lambda: algorithm.priorities(keys[2], state.task, members, candidates)[0])())
    forest = np.asarray(members.traits)
    wanted = [candidates[sorted(yielded(forest[j], priorities[:, :, j])), j].tolist() for j in range(41)]
    assert all(len({j, *candidates[:, j]}) == 33 for j in range(41))
    if isinstance(algorithm, es.SASADIPS):
        one, other = np.asarray(random.below(keys[1], (2, 41), 41))
        first = np.where(f[other] > f[one], other, one)
    else:
        first, wanted = np.arange(41), [[k for k in wanted[j] if j in wanted[k]] for j in range(41)]
    live = np.array([bool(wanted[j]) for j in first])
    second = np.array(
        [picked(wanted[j] or [0], draw) for j, draw in zip(first, random.words(keys[3], (41,)), strict=True)]
    )
    masks = es.bits.unpack(es.recombination.crossover_mask(keys[4], "one_point", (41,), 40, 0.7), 40)
    flips = es.bits.unpack(es.mutation.bit_flip(keys[5], 0 * members.chromosomes, 40, 1 / 40), 40)
    children = np.where(masks, bits[second], bits[first]) ^ np.asarray(flips)
    values = np.where(live, np.array([3, 2, 1, 0, 8])[children.reshape(-1, 10, 4).sum(axis=2)].sum(axis=1), -np.inf)

    cross_key, chance_key, grow_key, graft_key = jax.random.split(keys[6], 4)
    outpaces = values - np.maximum(f[first], f[second]) > before.slope
    inherited = np.where(outpaces[:, None], forest[first], numpy_crossover(cross_key, forest[first], forest[second]))
    mutated = numpy_crossover(graft_key, inherited, grow(grow_key, 41))
    inherited = np.where(random.bernoulli(chance_key, (41, 1), 0.3), mutated, inherited)
    kept = np.argsort(-np.append(values, f), kind="stable")[:41]

    assert 0 < outpaces.sum() < live.sum()
    np.testing.assert_array_equal(asked.live, live)
    np.testing.assert_array_equal(
        es.bits.unpack(state.search.members.chromosomes, 40), np.vstack([children, bits])[kept]
    )
    np.testing.assert_array_equal(state.search.members.traits, np.vstack([inherited, forest])[kept])
    assert state.search.slope == max(values.max() - f.max(), 0)
    assert state.search.expressions()[0] == trees.expression(np.vstack([inherited, forest])[kept[0]])


def test_trees_as_text_and_as_shares():
    tree = [trees.code_of("difference"), trees.code_of("best", 4), 1, trees.code_of("best", 10), 0, 0, 0, 1] + [0] * 7
    assert trees.expression(tree) == "difference(best(1/4, best(1/10, everyone)), everyone)"
    assert list(trees.primitive_shares([tree]).items())[:3] == [("best", 2 / 3), ("difference", 1 / 3), ("union", 0)]
