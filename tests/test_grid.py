"""How a sweep names its configurations, and how many it takes."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es
from evojax_es.study import grid


class Guess(es.Algorithm):
    """It proposes the sum of what it is given."""

    given: Any = None
    scale: float = 1.0

    batch_size = 1

    def start(self, task, population):
        return ()

    def propose(self, key, task, search):
        x = self.scale * sum(jnp.sum(leaf) for leaf in jax.tree.leaves(self.given))
        return es.Batch(es.Variables(real=jnp.full((1, 1), x)))

    def update(self, task, search, offspring, notes):
        return search


def labels(*algorithms):
    return [one.settings["algorithm"] for one in grid.expand(algorithms, None)]


def test_dicts_of_arrays_run_and_are_told_apart():
    trees = [{"w": np.full(50, -value, np.float32), "b": np.zeros(2)} for value in (1, 2, 1)]
    texts = [f"{{w: float32[50], b: [0, 0]}} #{number}" for number in (1, 2, 1)]
    problem = es.Problem(lambda x: x, es.Real(-100, 1e6))
    table = es.sweep(problem, [Guess(tree) for tree in trees], generations=1).table()
    assert table.algorithm.tolist() == [f"Guess(given={text})" for text in texts]
    assert table.f.tolist() == [-50, -100, -50]
    table = es.sweep(problem, Guess(), grid={"given": trees}, generations=1).table()
    assert (table.given.tolist(), table.f.tolist()) == (texts, [-50, -100, -50])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (np.zeros(5), np.zeros(6)),
        ([jnp.zeros(9), jnp.ones(9)], [jnp.zeros(9), jnp.zeros(9)]),
        ({"a": np.ones(9)}, None),
        (Guess({"a": np.ones(9)}), Guess({"a": np.zeros(9)})),
        (lambda: 0, lambda: 1),
        (1.0, 1.0 + 1e-12),
    ],
)
def test_different_fields_get_different_labels(one, other):
    assert len(set(labels(Guess(one), Guess(other)))) == 2


def test_equal_fields_are_left_out():
    algorithms = [Guess({"a": np.full(9, np.nan), "key": jax.random.key(0)}, scale) for scale in (1, 2)]
    assert labels(*algorithms, es.DE()) == ["Guess(scale=1)", "Guess(scale=2)", "DE"]


@pytest.mark.parametrize(
    "huge",
    [
        {"given": np.arange(10**4), "scale": [1.0] * 10**4},
        {"scale": range(10**30)},
        {"scale": itertools.repeat(1.0)},
        [{"scale": range(grid.MOST_RUNS)}, {}],
    ],
)
def test_a_huge_grid_is_refused(huge):
    with pytest.raises(ValueError, match="at most 10,000,000 runs"):
        grid.expand([Guess()], huge)
