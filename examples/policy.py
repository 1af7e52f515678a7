"""Train a policy to balance gymnax's CartPole. Each evaluation is one episode from a random start."""

import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp

import evojax_es as es

environment, settings = gymnax.make("CartPole-v1")
policy = nn.Sequential([nn.Dense(16), nn.tanh, nn.Dense(2)])


def episode(params, key):
    def step(carry, key):
        observation, state, alive = carry
        action = policy.apply(params, observation).argmax()
        observation, state, reward, *ended, _ = environment.step(key, state, action, settings)
        return (observation, state, alive & ~jnp.array(ended).any()), reward * alive

    keys = jax.random.split(key, settings.max_steps_in_episode + 1)
    return jax.lax.scan(step, (*environment.reset(keys[0], settings), True), keys[1:])[1].sum()


space = es.like(policy.init(jax.random.key(0), jnp.zeros(4)))
problem = es.Problem(episode, space, maximize=True, stochastic=True)
result = es.run(problem, es.OpenES(step_size=0.1), target=490, generations=300)
print(f"a mean return of {result.f:.0f} in 100 fresh episodes, after {result.generations} generations")
assert result.f >= 475
