"""What the compiler's optimizations could break, by reordering arithmetic or computing one value in two ways.

`make contract` compiles these as a user would. They share one program for each algorithm.
"""

import jax
import numpy as np
import pytest
from subjects import RandomSearch, bowl, every_algorithm

import evojax_es as es

pytestmark = [pytest.mark.optimized, pytest.mark.essential]


@every_algorithm
def test_the_compiled_loop_evaluates_nothing_outside_the_box(algorithm):
    # Neither the bounds nor the widths are exact in binary, and the optimum presses on both ends.
    for low, high in ((0.1, 0.7), (-1.3, 0.001), (-3.3, -1.1)):
        width = high - low
        problem = bowl(centre=(low - width, high + width, high), low=low, high=high)
        result = es.run(problem, algorithm, evaluations=10_000)
        assert result.failures == 0
        assert np.float32(low) <= result.x.min() <= result.x.max() <= np.float32(high)
        np.testing.assert_allclose(result.x[:2], [low, high], atol=0.05 * width)


def test_a_candidate_outside_the_box_would_count_as_a_failure():
    result = es.run(bowl().replace(space=es.Real(-1.01, 1.01, 3)), RandomSearch(), evaluations=1000)
    assert result.failures > 0


@every_algorithm
def test_a_run_continued_from_its_checkpoint_equals_the_unbroken_run(algorithm, tmp_path):
    def run(**options):
        return es.run(bowl(bad_above=0.5), algorithm, seed=1, evaluations=5000, **options)

    unbroken, path = run(), tmp_path / "run.ckpt"
    third = int(unbroken.generations) // 3
    for stop in (third, 2 * third):
        # A call that began anew would stop at the first third again.
        assert run(checkpoint=path, callback=lambda _: True, every=third).generations == stop
    resumed = run(checkpoint=path)
    for part in ("x", "f", "status", "evaluations", "failures", "generations", "state", "history"):
        jax.tree.map(np.testing.assert_array_equal, getattr(resumed, part), getattr(unbroken, part))
