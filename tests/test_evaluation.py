"""`aux`, names, the carry, batches and chunks, against what a plain loop sees."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es
from evojax_es.evaluation import memory

pytestmark = pytest.mark.xdist_group("evaluation")

BOX, DE = es.Real(-2, 2, 3), es.DE(7)
Detail = collections.namedtuple("Detail", "point positive")
on_both = pytest.mark.parametrize("host", [False, True], ids=["jax", "host"])


def detailed(x):
    values = ((x - 0.5) ** 2).sum(axis=-1)
    return es.Evaluation(values, {"cap": x[..., 0] - 0.25}, aux=Detail(x, (x > 0).sum(axis=-1)))


def generations_of(problem, algorithm, count):
    """The candidates of each generation, by ask and tell."""
    state = algorithm.init(jax.random.key(0), problem)
    for _ in range(count + 1):
        x, state = algorithm.ask(state)
        yield np.asarray(x)
        state = algorithm.tell(state, problem.evaluate(x))


@on_both
@pytest.mark.parametrize("options", [{}, {"chunk": 3}, {"batched": True}, {"batched": True, "chunk": 3}], ids=str)
def test_aux_is_the_answers_and_each_generations_mean(options, host):
    result = es.run(es.Problem(detailed, BOX, host=host, **options), DE, generations=6)
    seen = np.array(list(generations_of(es.Problem(detailed, BOX), DE, 6)))
    np.testing.assert_array_equal(result.aux.point, result.x)
    assert (result.aux.positive, result.constraints["cap"]) == ((result.x > 0).sum(), result.x[0] - 0.25)
    np.testing.assert_allclose(result.history.aux.point, seen.mean(axis=1), atol=1e-5)
    np.testing.assert_allclose(result.history.aux.positive, (seen > 0).sum(axis=2).mean(axis=1))


@on_both
def test_each_member_of_a_front_has_its_own_aux_and_the_objectives_their_names(host, tmp_path):
    def objective(x):
        return es.Evaluation({"cost": (x[0] - 1) ** 2, "mass": x[0] ** 2}, aux={"point": x})

    problem = es.Problem(objective, BOX, objectives=("mass", "cost"), host=host)
    es.run(problem, es.NSGA2(6), generations=2, checkpoint=tmp_path / "run.npz")
    es.run(problem, es.NSGA2(6), generations=5, checkpoint=tmp_path / "run.npz")
    result = es.load(tmp_path / "run.npz")
    np.testing.assert_array_equal(result.aux["point"], result.x)
    np.testing.assert_allclose(result.f[:, 0], result.x[:, 0] ** 2, rtol=1e-6)
    assert result.names == ("mass", "cost")


@pytest.mark.parametrize("version", [None, "1"])
def test_a_host_objective_shows_its_aux_once_it_first_succeeds(version, tmp_path):
    problem = es.Problem(lambda x: detailed(x) if x[1] > 1.5 else np.nan, BOX, host=True, version=version)
    call = {"problem": problem, "algorithm": es.CMAES(4), "x0": [0.0, -2, 0]}
    for generations in (0, 20, 30):
        resumed = es.run(**call, generations=generations, checkpoint=tmp_path / "run.npz")
    np.testing.assert_array_equal(resumed.aux.point, resumed.x)
    history = resumed.history
    np.testing.assert_array_equal(np.isnan(history.aux.point[:, 0]), np.isnan(history.mean))
    np.testing.assert_array_equal(history.aux.point, es.run(**call, generations=30).history.aux.point)


def centred(x, carry):
    """The optimum is one above the mean of the last generation's first variables."""
    return es.Evaluation(((x - carry["centre"]) ** 2).sum(), aux=x[0])


def follow(carry, aux):
    return {"centre": aux.mean() / 2 + 0.25, "count": carry["count"] + len(aux)}


def carrying(**options):
    return es.Problem(centred, BOX, carry={"centre": -1.0, "count": 0}, update=follow, **options)


@on_both
def test_the_carry_is_updated_after_each_generation(host, tmp_path):
    problem, algorithm = carrying(host=host), es.CMAES(6)
    state, carry = algorithm.init(jax.random.key(0), problem), problem.carry
    for generation in range(6):
        x, state = algorithm.ask(state)
        values = problem.evaluate(x, carry=carry)
        state, carry = algorithm.tell(state, values), follow(carry, values.aux) if generation else carry
    early = es.run(problem, algorithm, generations=5, checkpoint=tmp_path / "run.npz")
    np.testing.assert_allclose([early.carry["centre"], early.carry["count"]], [carry["centre"], 30], atol=1e-4)

    result = es.run(problem, algorithm, generations=80, checkpoint=tmp_path / "run.npz")
    np.testing.assert_array_equal(result.x, es.run(problem, algorithm, generations=80).x)
    # The answer is judged under the last carry, and not by an old score.
    np.testing.assert_allclose([*result.x, result.carry["centre"]], 0.5, atol=1e-3)
    np.testing.assert_allclose(result.f, centred(result.x, result.carry).objectives, atol=1e-9)
    assert result.evaluations == 1 + 80 * 6 + 1


def test_all_of_it_works_in_a_sweep_and_under_jit_and_vmap():
    def batch(x, carry):
        return jax.vmap(centred, (0, None))(x, carry)

    problem = carrying(batched=True, chunk=4).replace(objective=batch)
    options = {"generations": 4, "track": lambda state: {"centre": state.carry["centre"]}}
    algorithm = es.Restarts(es.DES(3), max_population=6, patience=1)
    sweep = es.sweep(problem, algorithm, seeds=3, **options)
    mapped = jax.jit(jax.vmap(lambda seed: es.run(problem, algorithm, seed=seed, **options)))(jnp.arange(3))
    for seed in range(3):
        alone = es.run(carrying(), algorithm, seed=seed, **options)
        for result in (sweep[0, seed], jax.tree.map(lambda array, seed=seed: array[seed], mapped)):
            np.testing.assert_allclose(result.history.centre, alone.history.centre, atol=1e-5)
            np.testing.assert_allclose(
                [result.aux, result.carry["count"]], [alone.aux, alone.carry["count"]], atol=1e-5
            )


@on_both
def test_no_more_than_a_chunk_is_evaluated_at_once(host):
    sizes = []

    def total(x):
        sizes.append(np.prod(x.shape[:-1]))
        return x.sum(axis=-1)

    def called_back(x):
        return jax.pure_callback(total, jax.ShapeDtypeStruct((), x.dtype), x, vmap_method="expand_dims")

    problem = es.Problem(total if host else called_back, BOX, chunk=5, host=host, batched=host)
    assert np.all(es.sweep(problem, es.DE(12), seeds=4, generations=2).evaluations == 36)
    assert 4 <= max(sizes) <= 5


def test_the_chunk_follows_the_memory(monkeypatch):
    problem = es.Problem(lambda x: jnp.sort(jnp.sin(x + jnp.arange(25_000.0)))[7], es.Real(0, 1))
    whole = es.run(problem, es.DES(400), generations=1)
    monkeypatch.setattr(memory.platform, "memory", lambda device: 8e6)
    assert es.run(problem, es.DES(400), generations=1).f == whole.f


def test_a_large_objective_has_one_program_beside_the_loop(tmp_path):
    def deep(x, key):
        for _ in range(110):
            x = jnp.sin(x) * 1.01
        return es.Evaluation(x.sum() + jax.random.normal(key), aux=x)

    problem, options = es.Problem(deep, BOX, stochastic=True), {"generations": 3}
    sweep = es.sweep(problem, es.SNES(4), seeds=3, **options)
    fused = jax.jit(lambda: es.run(problem, es.SNES(4), seed=2, **options))()
    np.testing.assert_allclose([sweep.f[0, 2], *sweep[0, 2].aux], [fused.f, *fused.aux], atol=1e-4)
    assert sweep.evaluations[0, 2] == fused.evaluations


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"update": follow}, "update needs a carry"),
        ({"carry": 0, "update": lambda carry, aux: carry + 0.5}, r"must keep carry int\d+\[\], got float"),
        ({"carry": [0.0], "update": lambda carry, aux: 1.0}, "the carry's structure"),
        ({"batched": True}, "objectives must have a row for each of the"),
        ({"objectives": ("a", "a")}, "a different name for each"),
        ({"objectives": ("a", "b")}, r"as many as the objective returns|DE cannot handle several"),
        ({"chunk": 0}, "chunk must be a whole number"),
    ],
)
@on_both
def test_bad_input_names_its_cause(options, message, host):
    with pytest.raises(ValueError, match=message):
        es.run(es.Problem(lambda x, carry=None: x.sum(), BOX, host=host, **options), DE, generations=1)


def test_one_nan_among_many_constraints_fails_under_a_users_jit():
    constraints = np.full((64, 2000), -1, np.float32)
    constraints[3, 7] = np.nan
    violation = jax.jit(lambda g: es.Evaluation(g[:, 0], g).violation())(constraints)
    np.testing.assert_array_equal(violation, np.where(np.arange(64) == 3, np.nan, 0))
