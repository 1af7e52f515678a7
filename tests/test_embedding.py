"""Inside other people's JAX: derivatives, debugging flags, keys, meshes and process pools."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

import evojax_es as es

pytestmark = pytest.mark.xdist_group("embedding")

BOX = es.Real(-2, 2, 3)


def distance(x, centre):
    return jnp.sum((x - centre) ** 2)


def differences(function, point, step=1e-6):
    function = jax.jit(function)
    return [(function(point + step * e) - function(point - step * e)) / (2 * step) for e in np.eye(len(point))]


@pytest.mark.parametrize("algorithm", [es.CMAES, es.DES, es.MMES, es.OpenES])
def test_gradient_by_args_closure_x0_and_step_size(algorithm, x64):
    def outcome(values):
        centre, weight, start, step_size = values

        def objective(x, centre):
            value = weight * distance(x["bounded"], centre) + x["free"] ** 2
            return jnp.where(x["bounded"][1] > 0.8, jnp.inf, value)

        problem = es.Problem(objective, {"bounded": BOX, "free": es.Real()}, args=(centre,))
        x0 = {"bounded": jnp.full(3, start), "free": start}
        result = es.run(problem, algorithm(step_size=step_size), generations=4, x0=x0)
        return result.f + result.history.mean[2] + result.x["free"], result.failures

    point = np.array([0.3, 1.5, 0.7, 0.2])
    gradient, failures = jax.jit(jax.grad(outcome, has_aux=True))(point)
    assert failures > 0
    assert np.all(gradient != 0)
    np.testing.assert_allclose(gradient, differences(lambda values: outcome(values)[0], point), rtol=1e-5)


def test_jvp_grad_of_jit_and_vmap_agree_with_the_analytic_value():
    def best(centre, seed=0):
        result = es.run(es.Problem(distance, BOX, args=(centre,)), es.DE(8), generations=3, seed=seed)
        return result.f, result.x

    f, x = best(0.5)
    slope = -2 * np.sum(x - 0.5)
    np.testing.assert_allclose([pair[0] for pair in jax.jvp(best, (0.5,), (1.0,))], [f, slope], rtol=1e-5)
    np.testing.assert_allclose(jax.grad(jax.jit(best), has_aux=True)(0.5)[0], slope, rtol=1e-5)
    each = jax.grad(lambda centres: jax.vmap(best)(centres, jnp.arange(2))[0].sum())(jnp.full(2, 0.5))
    np.testing.assert_allclose(each[0], slope, rtol=1e-5)


def test_gradient_with_noise_constraints_carry_and_track(x64):
    def outcome(values):
        def objective(x, key, carry):
            value = distance(x, values[0] + carry) + 0.1 * jax.random.normal(key)
            return es.Evaluation(value, constraints=x[0] - 1, aux=x[1])

        problem = es.Problem(objective, BOX, stochastic=True, carry=values[1], update=lambda c, a: c + 0.1 * a.mean())
        result = es.run(
            problem, es.SNES(), generations=4, track=lambda state: {"test": distance(state.mean, values[0])}
        )
        return result.f + result.history.test.sum() + result.carry

    point = np.array([0.3, 0.1])
    np.testing.assert_allclose(jax.jit(jax.grad(outcome))(point), differences(outcome, point), rtol=1e-5)


def test_objectives_that_differ_only_in_their_custom_derivative():
    def slope(claimed):
        shift = jax.custom_vjp(lambda value: value)
        shift.defvjp(lambda value: (value, None), lambda _, cotangent: (claimed * cotangent,))

        def best(offset):
            return es.run(es.Problem(lambda x: x[0] + shift(offset), BOX), es.DE(8), generations=1).f

        return jax.grad(best)(1.0)

    assert (slope(2.0), slope(5.0)) == (2, 5)


@pytest.mark.parametrize(
    ("algorithm", "options", "advice"),
    [
        (es.DE(8), {"evaluations": 40}, "give generations= and no evaluations"),
        (es.DE(8), {"generations": 2, "target": 0.0}, "no target"),
        (es.DE(8), {}, "give generations="),
        (es.Restarts(es.DE(8), max_population=8), {"generations": 2}, r"fixed shapes.*DE\(\)"),
    ],
)
def test_a_derivative_of_an_open_run_says_what_to_do(algorithm, options, advice):
    def best(centre):
        return es.run(es.Problem(distance, BOX, args=(centre,)), algorithm, **options).f

    with pytest.raises(ValueError, match=advice):
        jax.eval_shape(jax.grad(best), 0.5)
    jax.eval_shape(jax.grad(lambda centre: centre * best(jax.lax.stop_gradient(centre))), 0.5)


def own_loop(problem, key, values_of):
    algorithm = es.CMAES()
    state = algorithm.init(key, problem)
    for _ in range(3):
        x, state = algorithm.ask(state)
        state = algorithm.tell(state, values_of(x))
    return state.f


@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize("flag", ["debug_nans", "debug_infs", "transfer_guard"])
def test_debugging_flags_change_nothing(flag, host, tmp_path):
    problem = es.Problem(lambda x, centre: ((x - centre) ** 2).sum(), BOX, args=(np.ones(3),), host=host)
    key, options = jax.random.key(0), {"generations": 3, "track": lambda state: {"first": state.mean[0]}}

    def answers(checkpoint):
        result = es.run(problem, es.CMAES(), checkpoint=checkpoint, callback=lambda r: not repr(r), **options)
        sweep = es.sweep(problem, es.CMAES(), seeds=2, **options)
        shown = result.f, result.x, result.state.x, result.history.best, result.history.first, sweep.f
        return jax.device_get([*shown, own_loop(problem, key, problem.evaluate)])

    with getattr(jax, flag)("disallow" if flag == "transfer_guard" else True):
        checked = answers(tmp_path / "run.npz")
    np.testing.assert_equal(checked, answers(None))


def test_a_run_under_jit_may_call_back():
    def objective(x):
        return io_callback(np.sum, jax.ShapeDtypeStruct((), x.dtype), x)

    assert jax.jit(lambda: es.run(es.Problem(objective, BOX), es.DE(8), generations=1).f)() < 0


def test_debug_nans_still_watches_a_host_objective():
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        es.run(es.Problem(lambda x: jnp.log(-1 - x[0] ** 2), BOX, host=True), es.CMAES(), generations=1)


def test_rbg_keys_raw_typed_and_under_vmap():
    problem, raw = es.Problem(distance, BOX, args=(0.5,)), [jax.random.PRNGKey(seed, impl="rbg") for seed in (1, 2)]

    def best(seed):
        return es.run(problem, es.DE(8), generations=3, seed=seed).f

    plain, typed = [best(key) for key in raw], jax.random.key(1, impl="rbg")
    assert plain[0] == best(typed) != plain[1]
    np.testing.assert_allclose(jax.vmap(best)(jnp.stack(raw)), plain, rtol=1e-5)
    assert own_loop(problem, raw[0], problem.evaluate) == own_loop(problem, typed, problem.evaluate)


@pytest.mark.parametrize("implementation", ["threefry2x32", "rbg"])
def test_a_host_objective_draws_from_its_key_with_jax(implementation):
    def objective(x, key):
        return x[0] + jax.random.normal(jax.random.fold_in(key, 1))

    def best(host, **options):
        problem = es.Problem(objective, BOX, stochastic=True, host=host, precision=32)
        return es.run(problem, es.DE(8), generations=2, **options).f

    with jax.default_prng_impl(implementation), ThreadPoolExecutor(2) as threads:
        assert best(True) == best(True, executor=threads) == pytest.approx(float(best(False)), rel=1e-5)


def run_script(folder, script):
    (folder / "script.py").write_text(script)
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "script.py"], cwd=folder, env=environment, check=True, timeout=600)


MESHES = """
import jax, jax.numpy as jnp, numpy as np, pytest, evojax_es as es
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
jax.config.update("jax_num_cpu_devices", 2)
mesh, space, data = jax.make_mesh((2,), ("data",)), es.Real(-2, 2, 4), np.float32([0.1, 0.5, -1, 1])
algorithm, options = es.CMAES(), {"generations": 3, "track": lambda state: {"first": state.mean[0]}}
sharded = jax.device_put(data, NamedSharding(mesh, P("data")))
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **details: event.endswith("backend_compile_duration") and compiled.append(details["fun_name"])
)

def distance(x, centre):
    return 1.5 * jnp.linalg.norm(x - centre)

def with_args(centre):
    return es.Problem(distance, space, args=(centre,))

def best(problem, **more):
    return es.run(problem, algorithm, **options | more).f

def sweep(problem, **more):
    return es.sweep(problem, algorithm, seeds=2, **options | more).f

def own_loop(centre):
    state = es.DE(8).init(jax.random.key(0), with_args(centre))
    for _ in range(2):
        x, state = es.DE(8).ask(state)
        values = with_args(centre).evaluate(x)
        if jax.typeof(values).sharding.mesh.explicit_axes:
            values = jax.sharding.reshard(values, NamedSharding(mesh, P("data")))
        state = es.DE(8).tell(state, values)
    return state.f

def same(answer, expected):
    np.testing.assert_allclose(answer, expected, rtol=1e-4)

def compiles_the_loop_once(problem):
    compiled.clear()
    es.run(problem, es.DE(8), seconds=0.3)
    assert sum("advance" in name for name in compiled) == 1, compiled

def traced(centre):
    return best(with_args(centre))

expected, expected_sweep, expected_loop = best(with_args(data)), sweep(with_args(data)), own_loop(data)
slope = jax.grad(traced)(data)
closure = es.Problem(lambda x: distance(x, sharded), space)

same(best(with_args(sharded), checkpoint="run.npz"), expected)
assert best(with_args(sharded), checkpoint="run.npz", generations=9) < expected
same(best(closure), expected)
same(sweep(closure), expected_sweep)
same(jax.jit(traced)(sharded), expected)
same(own_loop(sharded), expected_loop)
same(best(with_args(sharded), devices=2), expected)
with pytest.raises(ValueError, match="leave out devices"):
    best(closure, devices=2)

with jax.set_mesh(mesh):
    same(best(with_args(data)), expected)
    same(best(es.Problem(lambda x: distance(jax.sharding.reshard(x, P("data")), sharded), space)), expected)
    same(sweep(with_args(sharded)), expected_sweep)
    same(sweep(with_args(jnp.asarray(data)), devices="all"), expected_sweep)
    same(jax.jit(jax.value_and_grad(traced))(sharded)[1], slope)
    seeds = jax.device_put(np.arange(2), P("data"))
    same(jax.jit(jax.vmap(lambda seed: best(with_args(data), seed=seed)))(seeds), expected_sweep[0])
    same(own_loop(sharded), expected_loop)
    same(jax.jit(own_loop)(sharded), expected_loop)
    host = es.Problem(lambda x: np.sum((x - data) ** 2), space, host=True)
    assert best(host, x0=sharded, seed=jax.random.key(0)) == 0
    assert best(es.Problem(distance, es.like(sharded), args=(sharded,)), seed=jax.random.key(0)) == 0
    compiles_the_loop_once(with_args(sharded))

auto = jax.make_mesh((2,), ("data",), axis_types=(AxisType.Auto,))
for place in (*jax.devices(), NamedSharding(auto, P("data"))):
    compiles_the_loop_once(with_args(jax.device_put(data, place)))
"""


def test_meshes_and_committed_arrays(tmp_path):
    run_script(tmp_path, MESHES)


POOLS = """
import multiprocessing, os
from concurrent.futures import ProcessPoolExecutor
import jax, numpy as np, pytest, evojax_es as es

def with_numpy(x, centre, key):
    return np.sum((x - np.asarray(centre)) ** 2) + np.random.default_rng(key).normal()

def with_jax(x, centre, key):
    return np.sum((x - np.asarray(centre)) ** 2) + float(jax.random.normal(key))

def best(objective, executor=None):
    problem = es.Problem(objective, es.Real(-2, 2, 3), args=(jax.numpy.ones(3),), stochastic=True, host=True)
    return es.run(problem, es.DE(8), generations=2, executor=executor).f

if __name__ == "__main__":
    expected = best(with_numpy), best(with_jax)
    # A worker that opened its default platform would fail.
    os.environ["JAX_PLATFORMS"] = "absent"
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert (best(with_numpy, pool), best(with_jax, pool)) == expected
    if "fork" in multiprocessing.get_all_start_methods():
        with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
            assert best(with_numpy, pool) == expected[0]
            with pytest.raises(RuntimeError, match="spawn"):
                best(with_jax, pool)
"""


def test_a_stochastic_objective_on_a_pool_of_processes(tmp_path):
    run_script(tmp_path, POOLS)
