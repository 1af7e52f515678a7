"""Ask and tell from Python hand on a packed state. None of that may show."""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es
from evojax_es_kernels.packing import pack, unpack

PROBLEM, ALGORITHM = es.problems.onemax(40), es.GA(6)


def generation(state, algorithm=ALGORITHM):
    x, state = algorithm.ask(state)
    return algorithm.tell(state, np.asarray(x).sum(axis=1))


def after(generations):
    state = ALGORITHM.init(jax.random.key(0), PROBLEM)
    for _ in range(generations):
        state = generation(state)
    return state


def assert_same(one, other):
    assert jax.tree.structure(one) == jax.tree.structure(other)
    for a, b in zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def test_packing_keeps_every_leaf():
    tree = {
        "flags": jnp.array([True, False]),
        "none": jnp.zeros((0, 3)),
        "large": jnp.arange(9999.0),
        "one": jnp.ones(()),
    }
    packed = pack((tree, jnp.arange(6).reshape(2, 3), jax.random.key(7)))
    assert len(jax.tree.leaves(packed)) == 5
    *rest, key = unpack(packed)
    assert_same(rest, [tree, jnp.arange(6).reshape(2, 3)])
    assert key == jax.random.key(7)


def test_plain_and_compiled_calls_mix_freely():
    @jax.jit
    def compiled_generation(state):
        x, state = ALGORITHM.ask(state)
        return ALGORITHM.tell(state, PROBLEM.evaluate(x))

    assert_same(generation(compiled_generation(after(2))), after(4))
    closed_over = after(3)
    assert_same(jax.jit(lambda: compiled_generation(closed_over))(), after(4))
    assert closed_over.evaluations == 18


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda state: pickle.loads(pickle.dumps(state))])
def test_a_copied_state_goes_on_alike(duplicate):
    assert_same(generation(duplicate(after(2))), after(3))


def test_a_changed_state_or_algorithm_takes_effect():
    state = after(2)
    assert generation(state.replace(counts=jnp.zeros_like(state.counts))).evaluations == 6
    copier = ALGORITHM.replace(mutation_rate=0.0, crossover_rate=0.0)
    flipper = copier.replace(mutation_rate=1.0)
    np.testing.assert_array_equal(copier.ask(state)[0], ~flipper.ask(state)[0])


def test_float64_values_leave_the_structure_as_it_was():
    fresh = ALGORITHM.init(jax.random.key(0), es.Problem(None, es.Bits(3)))
    state = ALGORITHM.tell(ALGORITHM.ask(fresh)[1], [0.1] * 6)
    assert jax.tree.structure(state) == jax.tree.structure(fresh)


def test_a_state_made_in_double_precision_keeps_it():
    with jax.enable_x64(True):
        algorithm = es.OnePlusOneES()
        _, state = algorithm.ask(algorithm.init(jax.random.key(0), es.Problem(None, es.Real(0, 1))))
        state = algorithm.tell(state, [1 + 1e-12])
    assert np.asarray(state.answer.score.objectives)[0] == 1 + 1e-12
