"""A checkpoint serves its own job, and no other."""

import os
import re
import signal
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import evojax_es as es

pytestmark = pytest.mark.xdist_group("ownership")

DES, BOX = es.DES(5), es.Real(-1e9, 1e9, 2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


def run(problem, path, generations=300, algorithm=DES):
    return es.run(problem, algorithm, generations=generations, checkpoint=path)


def bowl(centre=2.0, limit=-50.0, **options):
    return es.Problem(lambda x: es.Evaluation(((x - centre) ** 2).sum(), limit - x[0]), BOX, **options)


@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize("change", [{"centre": 2.001}, {"limit": -60.0}])
def test_a_small_change_is_refused_with_both_values(change, host, path):
    run(bowl(host=host), path)
    saved = path.read_bytes()
    with pytest.raises(ValueError, match=r"another objective \(at x = .* it gave .*, and now it gives "):
        run(bowl(**change, host=host), path)
    assert path.read_bytes() == saved


@pytest.mark.parametrize("host", [False, True])
def test_other_code_for_the_same_values_goes_on(host, path):
    def rewritten(x):
        return es.Evaluation(x[1] * x[1] - 4 * x[1] + 4 + (2 - x[0]) * (2 - x[0]), [-(x[0] + 50)])

    first = run(bowl(host=host), path, 200)
    longer = run(es.Problem(rewritten, BOX, host=host), path)
    np.testing.assert_array_equal(longer.history.mean[:100], first.history.mean[::2][:100])


def test_one_changed_entry_of_a_table_is_refused(path):
    def cheapest(prices):
        return es.Problem(lambda x: jnp.asarray(prices)[x].sum(), es.Categorical(6, 3))

    prices = np.array([5_000_001, 9e6, 8e6, 7e6, 6e6, 5e6]) // 4
    run(cheapest(prices), path, 5, es.MMES(offspring=7))
    with pytest.raises(ValueError, match="another objective"):
        run(cheapest(prices - (np.arange(6) == 2)), path, 5, es.MMES(offspring=7))


@pytest.mark.parametrize("space", [es.Bits(40), es.Real(0, 1, 40), es.Integer(0, 3, 40)], ids=repr)
def test_a_limit_that_only_points_near_the_answer_show(space, path):
    def packing(limit):
        return es.Problem(lambda x: jnp.where(x.sum() <= limit, -x.sum(), x.sum()), space)

    run(packing(4), path, 150, es.MMES(offspring=28))
    with pytest.raises(ValueError, match="another objective"):
        run(packing(7), path, 150, es.MMES(offspring=28))


@pytest.mark.parametrize("options", [{"host": True}, {"version": "1"}], ids=str)
def test_other_args_are_another_problem(options, path):
    problem = es.Problem(lambda x, table: (x**2).sum() + table[0], BOX, args=(np.zeros(9),), **options)
    run(problem, path, 3)
    with pytest.raises(ValueError, match="other values in its args"):
        run(problem.replace(args=(np.arange(9.0),)), path, 3)


def test_many_scalars_go_on_however_their_bounds_are_written(path):
    def problem(low):
        return es.Problem(lambda x: jnp.stack(x[1:]).sum(), [es.Real(low, 1, 2)] + [es.Real(0, 1)] * 64)

    run(problem(0), path, 2)
    assert run(problem([0, 0]), path, 4).f == run(problem(0), None, 4).f


def test_a_version_stands_for_the_objective(path):
    calls = []
    counted = es.Problem(lambda x: calls.append(x) or float(len(calls)), BOX, host=True, version="3")
    assert run(counted, path, 2).evaluations == 11
    assert run(counted, path, 4).evaluations == len(calls) == 21
    for version in ("4", None):
        with pytest.raises(ValueError, match="the problem with version='3'"):
            run(counted.replace(version=version), path, 4)


def test_an_objective_that_is_not_repeatable_is_told_how_to_go_on(path):
    random = np.random.default_rng(0)
    problem = es.Problem(lambda x: random.random(), BOX, host=True)
    run(problem, path, 2)
    with pytest.raises(ValueError, match="another objective"):
        run(problem.replace(version="2"), path, 4)
    with pytest.raises(ValueError, match="not repeatable") as caught:
        run(problem, path, 4)
    pledged = problem.replace(version=re.search(r"version='(.*)'", str(caught.value))[1])
    assert [run(pledged, path, generations).generations for generations in (4, 6)] == [4, 6]


@pytest.mark.parametrize("host", [False, True])
def test_noise_is_probed_with_a_stored_key(host, path):
    def noisy(level):
        return es.Problem(
            lambda x, key: x[0] + level * jax.random.normal(key), es.Real(0, 1, 2), stochastic=True, host=host
        )

    run(noisy(1.0), path, 3)
    assert run(noisy(1.0), path, 6).generations == 6
    with pytest.raises(ValueError, match="another objective"):
        run(noisy(1.1), path, 6)


def test_keys_in_a_state_and_a_schedules_numbers(path):
    def algorithm(decay):
        schedule = optax.exponential_decay(1.0, 10, decay)
        return es.OpenES(4, optimizer=lambda rate: optax.noisy_sgd(lambda step: rate * schedule(step), key=3))

    problem = es.Problem(lambda p: jnp.sum(p["w"] ** 2), es.like({"w": jnp.ones(2), "key": jax.random.key(5)}))
    first = algorithm(0.5)
    run(problem, path, 3, first)
    np.testing.assert_array_equal(run(problem, path, 6, first).mean["w"], run(problem, None, 6, first).mean["w"])
    assert es.load(path).x["key"] == jax.random.key(5)
    assert run(problem, path, 6, algorithm(0.5)).generations == 6
    with pytest.raises(ValueError, match="another algorithm"):
        run(problem, path, 6, algorithm(0.6))


def test_a_saved_state_fills_a_fresh_one(path):
    algorithm, problem = es.Restarts(es.DES(2), max_population=4, patience=1), es.Problem(lambda x: 0 * x, es.Real())
    result = es.run(problem, algorithm, x0=30.0, generations=6)
    result.save(path)
    state = es.load(path, like=algorithm.init(jax.random.key(9), problem)).state
    np.testing.assert_array_equal(algorithm.ask(state)[0], algorithm.ask(result.state)[0])


def test_a_second_job_is_refused_and_sigterm_keeps_the_work(path):
    calls = []

    def simulate(x):
        calls.append(x)
        if len(calls) == 17:
            with pytest.raises(ValueError, match="still running"):
                run(bowl(), path)
            os.kill(os.getpid(), signal.SIGTERM)
        return abs(x[0])

    with pytest.raises(es.Interrupted):
        run(es.Problem(simulate, BOX, host=True), path)
    assert es.load(path).evaluations == 16
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert sorted(Path(path).parent.iterdir()) == [path, Path(f"{path}.sqlite")]
