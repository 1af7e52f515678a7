"""Train cart-pole policies on normalized observations, over settings and seeds. Kill it, and it goes on from there."""

import jax
import jax.numpy as jnp

import evojax_es as es


def move(state, force):
    _, speed, angle, spin = state
    push = (force + 0.05 * spin**2 * jnp.sin(angle)) / 1.1
    turn = (9.8 * jnp.sin(angle) - jnp.cos(angle) * push) / (2 / 3 - jnp.cos(angle) ** 2 / 22)
    return state + 0.02 * jnp.array([speed, push - turn * jnp.cos(angle) / 22, spin, turn])


def episode(policy, key, carry):
    def step(now, _):
        state, alive = now
        seen = (state - carry["mean"]) / jnp.sqrt(carry["square"] - carry["mean"] ** 2 + 1e-6)
        state = jnp.where(alive, move(state, 10 * jnp.tanh(jnp.tanh(seen @ policy["in"]) @ policy["out"])), state)
        return (state, alive & (abs(state[0]) < 2.4) & (abs(state[2]) < 0.21)), (state, alive)

    _, (states, alive) = jax.lax.scan(step, (jax.random.uniform(key, (4,), minval=-0.1, maxval=0.1), True), length=200)
    moments = {"mean": states.mean(0, where=alive[:, None]), "square": (states**2).mean(0, where=alive[:, None])}
    return es.Evaluation(
        jnp.sum(alive * (1 - abs(states[:, 0]) / 2.4)), aux={"length": alive.sum(), "moments": moments}
    )


def update(carry, aux):
    return jax.tree.map(lambda old, new: 0.98 * old + 0.02 * new.mean(axis=0), carry, aux["moments"])


def test(state):
    scores = jax.vmap(lambda key: episode(state.mean, key, state.carry).objectives)(
        jax.random.split(jax.random.key(1), 8)
    )
    return {"test": scores.mean()}


space = es.like({"in": jax.random.normal(jax.random.key(0), (4, 16)) / 2, "out": jnp.zeros(16)})
unknown = {"mean": jnp.zeros(4), "square": jnp.ones(4)}
problem = es.Problem(episode, space, maximize=True, stochastic=True, carry=unknown, update=update)
grid = {"step_size": [0.03, 0.1], "learning_rate": [0.003, 0.03]}
sweep = es.sweep(problem, es.OpenES(), grid=grid, seeds=6, generations=100, track=test, checkpoint="training.npz")
print(sweep.summary(metric="test")[[*grid, "median", "verdict"]])
print("mean episode lengths of the best run:", sweep.best.history.aux["length"][::25].round())
assert sweep.best.history.test[-1] > 170
