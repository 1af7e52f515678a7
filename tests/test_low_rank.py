"""LowRankES on unchanged models."""

import re

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import evojax_es as es
from evojax_es.core import lazy

RNG = np.random.default_rng(0)
TOKENS = RNG.integers(0, 11, (2, 5))
OFFSPRING, STEP = 7, 0.1


def data(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def filled(init, dtype=np.float32):
    """Random parameters of the shapes that `init` gives, which spares compiling it."""
    shapes = jax.eval_shape(init, jax.random.key(0))
    return jax.tree.map(lambda one: (0.3 * data(*one.shape)).astype(dtype), shapes)


def mlp(dtype=np.float32):
    network = nn.Sequential([nn.Dense(12, dtype=dtype), nn.relu, nn.Dense(3, dtype=dtype)])

    def loss(params):
        return jnp.mean((network.apply(params, data(16, 5)).astype(float) - np.tanh(data(16, 5) @ data(5, 3))) ** 2)

    return filled(lambda key: network.init(key, data(16, 5)), dtype), loss


def cnn():
    keys = jax.random.split(jax.random.key(0), 3)
    layers = [eqx.nn.Conv2d(2, 6, 3, key=keys[0]), eqx.nn.Lambda(jax.nn.relu)]
    layers += [
        eqx.nn.Conv2d(6, 8, 2, groups=2, key=keys[1]),
        eqx.nn.Lambda(jnp.ravel),
        eqx.nn.Linear(32, 2, key=keys[2]),
    ]
    return eqx.nn.Sequential(layers), lambda network: jnp.mean((jax.vmap(network)(data(8, 2, 5, 5)) - data(8, 2)) ** 2)


def lstm():
    network = nn.RNN(nn.OptimizedLSTMCell(6))
    params = filled(lambda key: network.init(key, data(4, 3, 2)))
    return params, lambda params: jnp.mean((network.apply(params, data(4, 3, 2)) - 0.5 * np.sin(data(4, 3, 6))) ** 2)


@jax.custom_vjp
def with_clipped_gradient(w):
    return w


with_clipped_gradient.defvjp(lambda w: (w, None), lambda _, gradient: (gradient.clip(-1, 1),))


def transformer():
    """Layers stacked under scan and remat, a tied embedding, a custom derivative, and weight decay."""
    shapes = {"attend": (2, 8, 3, 2, 4), "mix": (2, 2, 4, 8), "up": (2, 8, 16), "down": (2, 16, 8), "bias": (2, 1, 16)}
    params = {"embedding": data(11, 8), "layers": {name: 0.3 * data(*shape) for name, shape in shapes.items()}}

    @jax.checkpoint
    def block(x, layer):
        query, key, value = jnp.einsum("btd,dshk->sbthk", jax.nn.standardize(x), layer["attend"])
        x += jnp.einsum("bthk,hkd->btd", jax.nn.dot_product_attention(query, key, value, is_causal=True), layer["mix"])
        return x + jax.nn.gelu(x @ with_clipped_gradient(layer["up"]) + layer["bias"][None]) @ layer["down"], None

    def loss(params):
        x, _ = jax.lax.scan(block, jnp.take(params["embedding"], TOKENS[:, :-1], axis=0), params["layers"])
        losses = optax.softmax_cross_entropy_with_integer_labels(x @ params["embedding"].T, TOKENS[:, 1:])
        return losses.mean() + 0.1 * jnp.sum(params["layers"]["mix"] ** 2)

    return params, loss


def with_other_spaces():
    space = {"a": es.Real(0.5, 2, 3, log=True), "b": es.like((data(3, 4), np.arange(4), data(4, 1), data(0, 2)))}
    return space, lambda x: jnp.sum(x["a"] @ x["b"][0] * x["b"][1].astype(float) @ x["b"][2]) + x["b"][3].sum()


def arrays_of(tree):
    return [np.asarray(leaf) for leaf in jax.tree.leaves(tree) if eqx.is_array(leaf)]


def first_generation(space, algorithm, loss, **options):
    """What `run` scored the members at, and those members as `ask` hands them out."""
    problem = es.Problem(
        lambda x, carry: es.Evaluation(loss(x), aux=loss(x)),
        space,
        carry=np.zeros(algorithm.offspring, np.float32),
        update=lambda _, scores: scores,
        **options,
    )
    scores = es.run(problem, algorithm, generations=1, seed=5).carry
    _, state = algorithm.ask(algorithm.init(jax.random.key(5), es.Problem(None, space)))
    members, _ = algorithm.ask(algorithm.tell(state, np.zeros(algorithm.offspring, np.float32)))
    return scores, members


def member(members, row):
    return jax.tree.map(lambda leaf: np.asarray(leaf)[row] if eqx.is_array(leaf) else leaf, members)


def rebuilt(mean, weights):
    """`mean + σ s₁ ⊗ s₂ ⊗ …` by NumPy, with the signs that one line of the noise along each axis shows."""
    if not eqx.is_array(mean) or mean.size == max(mean.shape):
        return weights
    signs = np.sign(weights - np.asarray(mean))
    noise = corner = signs.flat[0]
    for axis in range(mean.ndim):
        noise = np.multiply.outer(noise, corner * np.moveaxis(signs, axis, 0).reshape(mean.shape[axis], -1)[:, 0])
    return np.asarray(mean) + STEP * noise


@pytest.mark.parametrize("model", [mlp, cnn, lstm, transformer])
def test_each_score_is_the_plain_objective_at_the_members_weights(model):
    params, loss = model()
    scores, members = first_generation(es.like(params), es.LowRankES(OFFSPRING, STEP), loss)
    weights = [jax.tree.map(rebuilt, params, member(members, row)) for row in range(OFFSPRING)]
    np.testing.assert_allclose(scores, list(map(eqx.filter_jit(loss), weights)), rtol=2e-5)
    assert np.diff(np.sort(scores)).min() > 1e-4 * scores.max()
    for found, expected in zip(arrays_of(member(members, 3)), arrays_of(weights[3]), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(("dtype", "rank", "tolerance"), [(jnp.bfloat16, 1, 0.01), (np.float32, 3, 1e-5)])
def test_bfloat16_and_higher_ranks_in_odd_chunks(dtype, rank, tolerance):
    params, loss = mlp(dtype)
    scores, members = first_generation(es.like(params), es.LowRankES(OFFSPRING, 0.3, rank=rank), loss, chunk=3)
    plain = jax.jit(loss)
    np.testing.assert_allclose(scores, [plain(member(members, row)) for row in range(OFFSPRING)], rtol=tolerance)
    assert np.ptp(scores) > 0.3 * scores.mean()
    kernels = np.asarray(members["params"]["layers_0"]["kernel"])
    assert kernels.dtype == dtype
    assert np.linalg.matrix_rank(kernels[0].astype(float) - kernels[1].astype(float), tol=0.05) == rank


def test_matrices_beside_other_spaces():
    space, loss = with_other_spaces()
    scores, members = first_generation(space, es.LowRankES(OFFSPRING, 0.5), loss)
    np.testing.assert_allclose(scores, jax.vmap(loss)(members), rtol=1e-5)
    assert 0.5 <= members["a"].min() < members["a"].max() <= 2


@pytest.mark.parametrize("shapes", [[(6, 5), (7,), (2, 3, 1, 4)], [(4, 9)]])
def test_the_update_follows_the_members_that_were_handed_out(shapes, monkeypatch):
    monkeypatch.setattr(lazy, "_VALUES_ON_A_CPU", 1)
    params, offspring = [data(*shape) for shape in shapes], 2001
    algorithm = es.LowRankES(offspring, STEP, optimizer=optax.sgd, learning_rate=0.5, rank=2)
    _, state = algorithm.ask(algorithm.init(jax.random.key(0), es.Problem(None, es.like(params))))
    members, state = algorithm.ask(algorithm.tell(state, np.zeros(offspring, np.float32)))
    mean = np.concatenate([one.ravel() for one in params])
    z = (np.concatenate([np.reshape(one, (offspring, -1)) for one in members], axis=1) - mean) / STEP
    values = np.float32(z @ data(len(mean)) + 1e-3 * data(offspring))
    losses = (stats.rankdata(values) - 1) / (offspring - 1) - 0.5
    moved = np.concatenate([np.ravel(one) for one in algorithm.tell(state, values).mean])
    np.testing.assert_allclose(moved, mean - 0.5 * losses @ z / (offspring * STEP), atol=1e-4)
    np.testing.assert_allclose(z[:-1:2], -z[1::2], atol=1e-4)
    np.testing.assert_allclose(z.T @ z / offspring, np.eye(len(mean)), atol=0.17)


@pytest.mark.parametrize("model", [mlp, cnn, lstm])
def test_it_learns_as_well_as_open_es(model):
    params, loss = model()
    problem, settings = es.Problem(loss, es.like(params)), {"offspring": 32, "step_size": 0.02, "learning_rate": 0.01}
    study = es.sweep(problem, [es.LowRankES(**settings), es.OpenES(**settings)], seeds=6, generations=30)
    first = study[0, 0].history.best[0]
    low_rank, dense = first - np.mean(study.f, axis=1)
    assert low_rank > 0.9 * dense > 0.2 * first


def scratch_and_program(loss, params, offspring):
    problem, algorithm = es.Problem(loss, es.like(params)), es.LowRankES(offspring)
    program = jax.jit(lambda seed: es.run(problem, algorithm, generations=2, seed=seed).f).lower(0).compile()
    return program.memory_analysis().temp_size_in_bytes, program.as_text()


def test_memory_does_not_hold_the_members():
    params = [np.zeros((2, 512, 512), np.float32), np.zeros((512, 512), jnp.bfloat16), np.zeros(512, np.float32)]

    def loss(params):
        stack, embedding, bias = params
        x, _ = jax.lax.scan(lambda x, w: (jnp.tanh(x @ w + bias), None), embedding[3].astype(float), stack)
        x = jax.lax.while_loop(lambda x: x[0] > 1, lambda x: jnp.tanh(x @ stack[0]), x)
        return jax.lax.cond(x[0] > 0, lambda: jnp.sum(embedding @ x.astype(jnp.bfloat16)).astype(float), x.sum)

    # The members would take 26 GB.
    scratch, program = scratch_and_program(loss, params, 8192)
    assert scratch < 150e6
    # The chunks follow what the rewritten objective needs, and so hold many members.
    assert max(map(int, re.findall(r"f32\[(\d+),512\]\S* tanh", program))) >= 256


def test_chunks_shrink_where_weights_are_formed():
    scratch, _ = scratch_and_program(lambda w: jnp.sum(jnp.tanh(w) @ data(512)), np.zeros((512, 512), np.float32), 8192)
    assert scratch < 150e6


def test_batched_and_host_objectives_get_the_same_members():
    params, loss = mlp()
    space, algorithm = es.like(params), es.LowRankES(10, STEP)
    problems = es.Problem(loss, space), es.Problem(jax.vmap(loss), space, batched=True, chunk=4)
    plain, *others = (
        es.run(one, algorithm, generations=4) for one in (*problems, es.Problem(jax.jit(loss), space, host=True))
    )
    np.testing.assert_allclose(plain.f, loss(plain.x), rtol=1e-5)
    for other in others:
        np.testing.assert_allclose(other.history.mean, plain.history.mean, rtol=1e-4)


def test_a_noisy_run_goes_on_from_its_checkpoint(tmp_path):
    def loss(params, key):
        x = jax.random.normal(key, (8, 4))
        return jnp.mean((x @ params["w"] + x @ params["frozen"] - x) ** 2)

    def optimizer(rate):
        return optax.multi_transform(
            {"w": optax.adam(rate), "frozen": optax.set_to_zero()}, {"w": "w", "frozen": "frozen"}
        )

    problem = es.Problem(loss, es.like({"w": data(4, 4), "frozen": np.zeros((4, 4), np.float32)}), stochastic=True)
    algorithm = es.LowRankES(32, 0.02, optimizer, 0.05)
    es.run(problem, algorithm, generations=70, checkpoint=tmp_path / "run")
    resumed, unbroken = (
        es.run(problem, algorithm, generations=200, checkpoint=one) for one in (tmp_path / "run", None)
    )
    jax.tree.map(np.testing.assert_array_equal, resumed.x, unbroken.x)
    np.testing.assert_allclose(resumed.x["w"], np.eye(4), atol=0.2)
    assert not resumed.x["frozen"].any()


def test_a_derivative_through_a_run_follows_custom_rules():
    def loss(w, scale):
        return 9 * jnp.sum(data(3) @ with_clipped_gradient(scale * w))

    def best(scale):
        result = es.run(es.Problem(loss, es.like(data(3, 4)), args=(scale,)), es.LowRankES(8, 1.0), generations=1)
        return result.f, result.x

    gradient, x = jax.jit(jax.grad(best, has_aux=True))(1.0)
    assert not np.array_equal(x, data(3, 4))
    np.testing.assert_allclose(gradient, np.sum(np.clip(9 * data(3), -1, 1) @ x), rtol=1e-5)


def test_the_rank_is_checked():
    with pytest.raises(ValueError, match=r"LowRankES\.rank must be a whole number of at least 1, got 0"):
        es.LowRankES(rank=0)


def test_a_large_network_gets_it_by_default():
    def default_for(*params):
        return type(es.Auto().resolve(es.Problem(None, es.like(params)).task()))

    weights = jnp.full((70, 70), 0.1)
    assert default_for(weights) is default_for(np.asarray(weights), jnp.zeros((9, 9))) is es.LowRankES
    # These may be of any scale, which a fixed step would miss.
    for others in [weights[:50]], [weights.ravel(), weights[:2]], [0 * weights], [1000 * weights]:
        assert default_for(*others) is es.DES
