"""`callback`, `track` and `state=`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es
from evojax_es_kernels import platform

pytestmark = pytest.mark.xdist_group("observers")

SNES = es.SNES(4)
on_both = pytest.mark.parametrize("host", [False, True], ids=["jax", "host"])


def squares(x, centre):
    return ((x - centre) ** 2).sum()


def bowl(centre=0.5, **options):
    return es.Problem(squares, es.Real(-2, 2, 3), args=(centre,), **options)


def distance(state):
    return {"distance": jnp.linalg.norm(state.mean - 0.5), "made": state.generations}


@on_both
def test_a_callback_sees_every_kth_generation_and_changes_nothing(host):
    seen = []
    result = es.run(bowl(host=host), SNES, generations=11, callback=seen.append, every=3, track=distance)
    assert [(one.generations, one.status) for one in seen] == [(count, es.Status.RUNNING) for count in (3, 6, 9)]
    jax.tree.map(np.testing.assert_array_equal, result, es.run(bowl(host=host), SNES, generations=11, track=distance))
    assert [one.f for one in seen] == list(result.history.best[3:10:3])


@on_both
def test_a_callback_stops_a_run_that_its_checkpoint_goes_on_with(host, tmp_path):
    call = {"problem": bowl(host=host), "algorithm": SNES, "generations": 12, "checkpoint": tmp_path / "run.npz"}
    stopped = es.run(**call, callback=lambda result: result.generations == 4, every=2)
    assert (stopped.generations, stopped.status) == (4, es.Status.CALLBACK)
    seen = []
    assert es.run(**call, callback=lambda result: seen.append(result.generations), every=3).generations == 12
    assert seen == [6, 9, 12]


def test_a_sweeps_callback_sees_all_runs_at_that_generation():
    seen = []

    def watch(sweep):
        seen.append({int(sweep[place].generations) for place in np.ndindex(2, 5)})
        return len(seen) == 2

    sweep = es.sweep(bowl(), SNES, grid={"offspring": [4, 5]}, seeds=5, generations=99, callback=watch, every=4)
    assert seen == [{4}, {8}]
    assert np.all(sweep.status == es.Status.CALLBACK)


def test_an_accelerator_keeps_to_the_callback_and_the_budget_too():
    seen, calls = [], []

    def counted(x):
        jax.debug.callback(calls.append, x)
        return jnp.sum(x**2)

    with platform.accelerator_shapes():
        made = es.run(es.Problem(counted, es.Real(-1, 1, 3)), es.SNES(8), evaluations=30).evaluations
        jax.effects_barrier()
        assert made == len(calls) == 25
        result = es.run(
            bowl(),
            SNES,
            generations=7,
            callback=lambda so_far: seen.append(so_far.generations),
            every=3,
            track=distance,
        )
    assert (seen, result.history.made.tolist()) == ([3, 6], list(range(8)))


@on_both
def test_track_runs_only_for_the_generations_that_are_kept(host):
    calls = []

    def counted(state):
        jax.debug.callback(lambda: calls.append(None))
        return distance(state)

    result = es.run(bowl(host=host), SNES, generations=2001, track=counted)
    jax.effects_barrier()
    np.testing.assert_array_equal(result.history.made, result.history.generations)
    assert result.history.distance[-1] == pytest.approx(np.linalg.norm(result.mean - 0.5), abs=1e-6)
    assert len(calls) < 700


def test_track_in_a_sweep_whose_runs_end_apart_and_across_a_checkpoint(tmp_path):
    call = {"problem": bowl(), "algorithm": SNES, "seeds": 4, "track": distance, "checkpoint": tmp_path / "sweep.npz"}
    for options in ({"target": 1e-3, "generations": 300}, {"generations": 301}):
        sweep = es.sweep(**call, **options)
        for seed in range(4):
            np.testing.assert_array_equal(sweep[0, seed].history.made, sweep[0, seed].history.generations)
    with pytest.raises(ValueError, match="has tracked distance, made"):
        es.sweep(**call | {"track": None}, generations=400)


def test_a_changed_track_is_seen_and_compiles_nothing(compiles_nothing):
    def tracked(offset):
        return es.run(bowl(), SNES, generations=2, track=lambda state: {"shifted": state.f + offset}).history

    tracked(1.5)
    with compiles_nothing():
        history = tracked(2.5)
    np.testing.assert_allclose(history.shifted, history.best + 2.5)


ALGORITHMS = [es.DES(), es.DE(8), es.MMES(offspring=14), es.Restarts(es.DES(3), max_population=6, patience=2)]


@pytest.mark.parametrize(
    ("algorithm", "host"), [*((one, False) for one in ALGORITHMS), (ALGORITHMS[1], True)], ids=repr
)
def test_a_state_goes_on_as_if_unbroken(algorithm, host):
    first = es.run(bowl(host=host), algorithm, generations=12)
    second = es.run(bowl(host=host), algorithm, state=first.state, generations=12)
    whole = es.run(bowl(host=host), algorithm, generations=24)
    np.testing.assert_allclose(second.history.mean[1:], whole.history.mean[13:], rtol=1e-12)
    assert (float(second.f), second.generations, second.evaluations) == (
        pytest.approx(float(whole.f), rel=1e-12),
        12,
        whole.evaluations - first.evaluations + 1,
    )


@pytest.mark.parametrize("algorithm", [*ALGORITHMS[:3], es.CMAES()], ids=repr)
def test_on_another_problem_no_old_score_holds(algorithm):
    first = es.run(bowl(), algorithm, generations=12)
    second = es.run(bowl(0.25), algorithm, state=first.state, generations=200)
    assert second.history.best[0] == pytest.approx(squares(np.asarray(first.x), 0.25))
    assert second.f == pytest.approx(squares(np.asarray(second.x), 0.25), abs=1e-9)
    assert second.f < second.history.best[0] / 5


def test_a_front_is_scored_anew_under_jit_and_from_a_file(tmp_path):
    def problem(centre):
        return es.Problem(lambda x: jnp.array([x**2, (x - centre) ** 2]), es.Real(-5, 5))

    first = es.run(problem(1.0), es.NSGA2(8), generations=10)
    first.save(tmp_path / "first.npz")
    traced = jax.jit(lambda state: es.run(problem(-1.0), es.NSGA2(8), state=state, generations=1))(first.state)
    loaded = es.run(problem(-1.0), es.NSGA2(8), state=es.load(tmp_path / "first.npz").state, generations=1)
    for result in (traced, loaded):
        np.testing.assert_allclose(result.f[:, 1], (result.x + 1) ** 2, rtol=1e-5)
        assert result.f[:, 0].min() <= first.f[:, 0].min()


def test_seeds_branch_off_a_state_and_the_carry_goes_on_unless_it_is_replaced(tmp_path):
    def counting(start):
        return es.Problem(lambda x, carry: x.sum(), es.Real(0, 1, 2), carry=start, update=lambda count, _: count + 1)

    state = es.run(counting(0), SNES, generations=3).state
    sweep = es.sweep(counting(0), SNES, state=state, seeds=3, generations=2, checkpoint=tmp_path / "sweep.npz")
    assert (len(set(sweep.f[0])), sweep.best.carry) == (3, 5)
    assert es.run(counting(100), SNES, state=state, generations=2).carry == 102
    with pytest.raises(ValueError, match="another state"):
        es.sweep(counting(0), SNES, seeds=3, generations=2, checkpoint=tmp_path / "sweep.npz")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"track": lambda state: state.f}, "a dict of scalars"),
        ({"track": lambda state: {"x": state.x}}, r"got shape \(3,\) for 'x'"),
        ({"track": lambda state: {"best": state.f}}, "names that the history does not have yet"),
        ({"callback": 3}, "callback must be a function"),
        ({"every": 0}, "every must be a whole number"),
        ({"state": 3}, "state must be the state of an earlier result"),
        ({"state": es.DE().init, "x0": 0}, "not from both"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        es.run(bowl(), SNES, generations=1, **options)


def test_another_algorithms_state_is_refused():
    with pytest.raises(ValueError, match="of this algorithm"):
        es.run(bowl(), es.DES(), state=es.run(bowl(), SNES, generations=1).state)


def test_a_state_from_other_bounds_is_refused():
    state = es.run(bowl(), SNES, generations=3).state
    with pytest.raises(ValueError, match="bound"):
        es.run(es.Problem(squares, es.Real(-1, 1, 3), args=(0.5,)), SNES, state=state, generations=1)


@on_both
def test_a_front_from_a_state_has_the_new_problems_aux(host):
    def problem(offset):
        def objective(x):
            return es.Evaluation([squares(x, 0), squares(x, 1)], aux=x[0] + offset)

        return es.Problem(objective, es.Real(-2, 2, 2), objectives=2, host=host)

    state = es.run(problem(0.0), es.NSGA2(8), generations=5).state
    result = es.run(problem(100.0), es.NSGA2(8), state=state, generations=1)
    np.testing.assert_allclose(result.aux, result.x[:, 0] + 100, rtol=1e-6)


def test_the_carry_goes_on_in_another_precision():
    def problem(precision):
        return es.Problem(
            lambda x, carry: x.sum(), es.Real(0, 1), carry=0.1, update=lambda sum_, _: sum_ + 1, precision=precision
        )

    state = es.run(problem(32), SNES, generations=3).state
    assert es.run(problem(64), SNES, state=state, generations=1).carry == pytest.approx(4.1)


@on_both
def test_failures_do_not_spoil_the_carry(host):
    def objective(x, carry):
        value = (np if host else jnp).where(x[0] > 0, 1.0, np.nan)
        return es.Evaluation(value, aux=value)

    problem = es.Problem(objective, es.Real(-1, 1, 2), host=host, carry=1.0, update=lambda old, aux: old * aux.mean())
    result = es.run(problem, SNES, generations=20)
    assert result.failures > 0
    assert result.carry == 1


def test_a_host_chunk_may_fail_as_a_whole_and_the_carry_may_be_a_key():
    def objective(x, carry):
        return np.full(len(x), np.inf) if x[0, 0] < 0 else es.Evaluation(x[:, 0], aux=x[:, 1])

    def update(key, _):
        return jax.random.split(key)[0]

    options = {"host": True, "batched": True, "chunk": 1, "carry": jax.random.key(0), "update": update}
    result = es.run(es.Problem(objective, es.Real(-1, 1, 2), **options), SNES, x0=[0.5, 0], generations=10)
    assert result.aux == pytest.approx(result.x[1])
    assert result.carry != jax.random.key(0)


def test_a_host_objective_keeps_the_names_in_its_aux():
    names = ["early"]
    problem = es.Problem(lambda x: es.Evaluation(x.sum(), aux={names[-1]: x[0]}), es.Real(0, 1, 2), host=True)
    with pytest.raises(ValueError, match=r"aux\.early.*aux\.late"):
        es.run(problem, SNES, generations=3, callback=lambda _: names.append("late"))


def test_a_finished_checkpoint_takes_up_tracking(tmp_path):
    options = {"generations": 5, "checkpoint": tmp_path / "run.npz"}
    es.run(bowl(), SNES, **options)
    result = es.run(bowl(), SNES, track=lambda state: {"value": state.f}, **options)
    assert result.history.value[-1] == result.f
