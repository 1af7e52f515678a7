"""Evolve a small transformer that reverses sequences. LowRankES takes the flax model as it is."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import evojax_es as es


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(4, 16)(tokens) + nn.Embed(4, 16)(jnp.arange(4)[None])
        x += nn.MultiHeadAttention(num_heads=2)(nn.LayerNorm()(x))
        x += nn.Dense(16)(nn.relu(nn.Dense(32)(nn.LayerNorm()(x))))
        return nn.Dense(4)(x)


def loss(params, key):
    tokens = jax.random.randint(key, (8, 4), 0, 4)
    logits, labels = Transformer().apply(params, tokens), tokens[:, ::-1]
    error = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
    return es.Evaluation(error, aux={"accuracy": jnp.mean(logits.argmax(-1) == labels)})


params = jax.jit(Transformer().init)(jax.random.key(0), jnp.zeros((1, 4), int))
problem = es.Problem(loss, es.like(params), stochastic=True)
result = es.run(problem, es.LowRankES(offspring=128, step_size=0.02, learning_rate=0.01), generations=200)
print(f"loss {result.f:.3f}, accuracy {result.aux['accuracy']:.0%}")
assert result.aux["accuracy"] > 0.95
