"""A sweep that grows on its checkpoint."""

import itertools
from types import SimpleNamespace

import jax
import numpy as np
import optax
import pytest

import evojax_es as es
from evojax_es.running.checkpoints.identity import digest

pytestmark = pytest.mark.xdist_group("growth")

calls = []
EACH = 1 + 3 * 4  # a run's evaluations


def counted(x, centre):
    calls.append(x)
    return float(np.sum((x - centre) ** 2))


# With a version, resuming evaluates nothing again.
PROBLEMS = {
    name: es.Problem(counted, es.Real(-5, 5, 2), args=(centre,), host=True, version="1")
    for name, centre in (("a", 1.0), ("b", -2.0))
}


def sweep(problems="ab", steps=(0.1, 0.3), seeds=(0, 1), generations=3, **options):
    """It, and the evaluations that it took."""
    calls.clear()
    problems = {name: PROBLEMS[name] for name in problems} if isinstance(problems, str) else problems
    # Without a record, no run takes from the store what another has paid for.
    options |= {"grid": {"step_size": steps}, "record": False}
    return es.sweep(problems, es.DES(4), seeds=seeds, generations=generations, **options), len(calls)


def assert_same(ours, theirs):
    assert ours.table().equals(theirs.table())
    for name, place in itertools.product(ours, np.ndindex(ours.shape[1:])):
        np.testing.assert_array_equal(ours[name][place].history.mean, theirs[name][place].history.mean)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sweep.npz"


@pytest.mark.parametrize("order", [("seeds", "steps", "problems"), ("problems", "seeds", "steps")])
def test_growing_costs_only_the_new_runs(order, path):
    whole, asked = (
        {"problems": "ba", "steps": (0.3, 0.1), "seeds": (1, 0)},
        {"problems": "a", "steps": [0.1], "seeds": [0]},
    )
    costs = [sweep(**asked, checkpoint=path)[1]]
    for axis in order:
        grown, cost = sweep(**(asked := asked | {axis: whole[axis]}), checkpoint=path)
        costs.append(cost)
    assert costs == [EACH, EACH, 2 * EACH, 4 * EACH]
    assert_same(grown, sweep(**whole)[0])
    assert_same(es.load(path), grown)


def test_asking_for_other_runs_loses_none(path):
    whole, _ = sweep(checkpoint=path)
    saved = path.read_bytes()
    fewer, cost = sweep("b", [0.3], [1], checkpoint=path)
    assert (cost, fewer.f.item(), path.read_bytes()) == (0, whole.f[1, 1, 1], saved)
    assert sweep("b", [0.2], [7], checkpoint=path)[1] == EACH
    again, cost = sweep(checkpoint=path)
    assert cost == 0
    assert_same(again, whole)


def test_a_part_may_go_on_longer(path):
    sweep(checkpoint=path)
    assert sweep("a", generations=5, checkpoint=path)[1] == 4 * 2 * 4
    longer, cost = sweep(generations=5, checkpoint=path)
    assert cost == 4 * 2 * 4
    np.testing.assert_allclose(longer.f, sweep(generations=5)[0].f, rtol=1e-12)


def test_a_repeated_setting_is_two_runs(path):
    sweep("a", [0.1], checkpoint=path)
    twice, cost = sweep("a", [0.1, 0.1], checkpoint=path)
    assert cost == 2 * EACH
    np.testing.assert_array_equal(twice.f[0, 0], twice.f[0, 1])


@pytest.mark.parametrize("order", [1, -1])
def test_a_version_does_not_make_a_lone_problem_a_named_one(order, path):
    first, second = [PROBLEMS["b"], "ab"][::order]
    sweep(first, checkpoint=path)
    with pytest.raises(ValueError, match="only if it has no version"):
        sweep(second, checkpoint=path)


def test_a_lone_problem_is_found_among_named_ones(path):
    named = {name: problem.replace(version=None) for name, problem in PROBLEMS.items()}
    sweep(named["b"], checkpoint=path)
    saved = path.read_bytes()
    for unclear in ({"a": named["a"]}, {"b": named["b"], "twin": named["b"]}):
        with pytest.raises(ValueError, match="one problem without a name"):
            sweep(unclear, checkpoint=path)
    assert path.read_bytes() == saved
    grown, cost = sweep(named, checkpoint=path)
    # The rest are probes.
    assert cost // EACH == 4
    assert_same(grown, sweep()[0])
    alone, cost = sweep(named["a"], seeds=(0, 1, 2), checkpoint=path)
    assert cost // EACH == 2
    assert alone.table().equals(sweep(named["a"], seeds=(0, 1, 2))[0].table())
    assert es.load(path).table().equals(alone.table())
    assert sweep(named, checkpoint=path)[1] < EACH
    with pytest.raises(ValueError, match="named problems"):
        sweep(named["a"].replace(args=(3.0,)), checkpoint=path)


def test_schedules_that_differ_are_told_apart():
    class Fading:
        def __init__(self, rate):
            self.rate = rate

        def __call__(self, step):
            return self.rate**step

    def reading(config):
        return lambda step: config.inner.rate**step

    makers = [
        lambda rate: optax.linear_schedule(1.0, 0.0, np.int64(100 * rate)),
        lambda rate: lambda step, *, rate=rate: rate**step,
        lambda rate: reading(SimpleNamespace(inner=SimpleNamespace(rate=np.float32(rate)))),
        lambda rate: jax.jit(lambda step: rate**step),
        lambda rate: Fading(rate).__call__,
        Fading,
    ]
    for make in makers:
        first, again, other = (digest(es.DE(schedule=make(rate))) for rate in (0.5, 0.5, 0.9))
        assert first == again != other


def test_another_problem_under_a_known_name_is_refused(path):
    sweep("a", checkpoint=path)
    saved = path.read_bytes()
    with pytest.raises(ValueError, match="other values in its args under the name 'a'"):
        sweep({"a": PROBLEMS["b"]}, checkpoint=path)
    with pytest.raises(ValueError, match="another kind of call"):
        es.run(PROBLEMS["a"], es.DES(4), checkpoint=path)
    assert path.read_bytes() == saved
