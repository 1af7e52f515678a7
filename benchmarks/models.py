"""Four small networks, each with data that it can learn."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

CLASSES = 10


class Model(NamedTuple):
    network: nn.Module
    draw: Any  # from a key to a batch of inputs and labels

    def init(self):
        return jax.jit(lambda key: self.network.init(key, self.draw(key)[0]))(jax.random.key(0))

    def loss_on(self, params, inputs, labels):
        return optax.softmax_cross_entropy_with_integer_labels(self.network.apply(params, inputs), labels).mean()

    def loss(self, params, key):
        return self.loss_on(params, *self.draw(key))


def _noisy_patterns(shape, batch):
    """Each class is a random pattern, seen through as much noise."""
    patterns = jax.random.normal(jax.random.key(1), (CLASSES, *shape))

    def draw(key):
        label_key, noise_key = jax.random.split(key)
        labels = jax.random.randint(label_key, (batch,), 0, CLASSES)
        return (patterns[labels] + jax.random.normal(noise_key, (batch, *shape))) / 2**0.5, labels

    return draw


def mlp(batch=8, width=512, layers=4, inputs=16):
    hidden = [part for _ in range(layers) for part in (nn.Dense(width), nn.relu)]
    return Model(nn.Sequential([*hidden, nn.Dense(CLASSES)]), _noisy_patterns((inputs,), batch))


class ConvNet(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        for features in (self.width, 2 * self.width, 4 * self.width):
            x = nn.relu(nn.Conv(features, (3, 3), strides=2)(x))
        return nn.Dense(CLASSES)(x.reshape(len(x), -1))


def cnn(batch=8, width=32):
    return Model(ConvNet(width), _noisy_patterns((16, 16, 3), batch))


class Recurrent(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(CLASSES)(nn.RNN(nn.OptimizedLSTMCell(self.width))(x)[:, -1])


def lstm(batch=8, width=192):
    return Model(Recurrent(width), _noisy_patterns((8, 16), batch))


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, mask):
        x += nn.MultiHeadAttention(num_heads=4)(nn.LayerNorm()(x), mask=mask)
        return x + nn.Dense(x.shape[-1])(nn.gelu(nn.Dense(4 * x.shape[-1])(nn.LayerNorm()(x)))), None


class Transformer(nn.Module):
    """Its layers are stacked under `scan` and `remat`, and its output is tied to its embedding."""

    width: int
    layers: int
    vocabulary: int

    @nn.compact
    def __call__(self, tokens):
        embedding = nn.Embed(self.vocabulary, self.width)
        x = embedding(tokens) + nn.Embed(tokens.shape[1], self.width)(jnp.arange(tokens.shape[1])[None])
        stacked = {"variable_axes": {"params": 0}, "split_rngs": {"params": True}, "length": self.layers}
        x, _ = nn.scan(nn.remat(Block), in_axes=nn.broadcast, **stacked)()(x, nn.make_causal_mask(tokens))
        return embedding.attend(nn.LayerNorm()(x))


def transformer(batch=2, width=128, layers=2, vocabulary=16, length=8):
    """It learns to count on from any token."""

    def draw(key):
        tokens = (jax.random.randint(key, (batch, 1), 0, vocabulary) + jnp.arange(length + 1)[None]) % vocabulary
        return tokens[:, :-1], tokens[:, 1:]

    return Model(Transformer(width, layers, vocabulary), draw)
