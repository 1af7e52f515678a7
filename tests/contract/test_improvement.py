"""Every algorithm does better than luck, by a test that random search fails."""

import math

import numpy as np
from subjects import RandomSearch, bowl, every_algorithm

import evojax_es as es

CENTRE = (0.3, -0.2, 0.6, -0.5, 0.1, 0.4, -0.7, 0.2, -0.4, 0.5)
UNLIKELY = 1e-3


def chance_by_luck(algorithm, seed):
    """At most how likely it is that as many uniform draws do as well as this run."""
    result = es.run(bowl(CENTRE), algorithm, seed=seed, evaluations=10_000)
    # One of them must fall in the ball around the centre that reaches to the answer.
    half = len(CENTRE) / 2
    ball = (math.pi * np.sum((np.asarray(result.x) - CENTRE) ** 2)) ** half / math.gamma(half + 1)
    return 1 - (1 - min(ball / 2 ** len(CENTRE), 1)) ** int(result.evaluations)


@every_algorithm
def test_it_beats_random_search_at_equal_evaluations(algorithm):
    assert max(chance_by_luck(algorithm, seed) for seed in range(3)) < UNLIKELY


def test_random_search_fails_that_with_every_seed():
    chances = [chance_by_luck(RandomSearch(), seed) for seed in range(20)]
    assert min(chances) > UNLIKELY
    # They would be uniform, but that the box cuts off some of each ball.
    assert 0.3 < np.mean(chances) < 0.9
