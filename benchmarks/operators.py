"""Each operator alone, beside what one would write in plain JAX under `jit`. The answer is the mean of the output."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import random

import evojax_es as es
from benchmarks.job import Job, Trial

CALLS_IN_A_LOOP = 20


def plain_geometric(key, z):
    draws = jnp.floor(-jnp.log1p(-random.uniform(key, (2, *z.shape))) / jnp.arcsinh(1 / 2)).astype(int)
    return z + draws[0] - draws[1]


def plain_self_adapt(key, steps):
    (one, other), n = random.split(key), steps.shape[1]
    common, own = random.normal(one, (len(steps), 1)), random.normal(other, steps.shape)
    return steps * jnp.exp(common / (2 * n) ** 0.5 + own / (2 * n**0.5) ** 0.5)


def plain_polynomial(key, x):
    mutates, u = random.uniform(key, (2, *x.shape))
    move = jnp.sign(u - 0.5) * (1 - (1 - abs(2 * u - 1)) ** (1 / 21))
    return jnp.clip(x + jnp.where(mutates < 0.1, move, 0), 0, 1)


def plain_sbx(key, x, y):
    u, kind = random.uniform(key, (2, *x.shape))
    beta = jnp.where(u < 0.5, 2 * u, 1 / (2 - 2 * u)) ** (1 / 16) * jnp.where(kind < 0.25, -1, 1)
    shift = jnp.where(kind < 0.5, (1 - beta) * (y - x) / 2, 0)
    return x + shift, y - shift


def plain_tournament(key, f):
    one, other = random.randint(key, (2, len(f)), 0, len(f))
    return jnp.where(f[one] <= f[other], one, other)


def plain_crowding(key, f):
    order = jnp.argsort(f, axis=0)
    in_order = jnp.take_along_axis(f, order, 0)
    gaps = jnp.pad((in_order[2:] - in_order[:-2]) / jnp.ptp(f, axis=0), ((1, 1), (0, 0)), constant_values=jnp.inf)
    return jnp.zeros_like(f).at[order, jnp.arange(f.shape[1])].set(gaps).sum(axis=1)


def plain_one_point(key, x, y):
    return exchange(jnp.arange(x.shape[1]) >= random.randint(key, (len(x), 1), 1, x.shape[1]), x, y)


def plain_acceptance(key, desired, bits):
    return ((2 * desired - 1) @ bits.T.astype(float) + jnp.sum(1 - desired, axis=1, keepdims=True)) / bits.shape[1]


def plain_categorical(key, z):
    one, other = random.split(key)
    return jnp.where(random.bernoulli(one, 0.1, z.shape), (z + random.randint(other, z.shape, 1, 9)) % 9, z)


def plain_self_adapt_rate(key, rates):
    return jnp.clip(1 / (1 + 1 / plain_self_adapt(key, rates / (1 - rates))), 1 / (3 * rates.shape[1]), 0.5)


def plain_two_point(key, x, y):
    cuts = jnp.arange(x.shape[1]) >= random.randint(key, (2, len(x), 1), 1, x.shape[1])
    return exchange(cuts[0] ^ cuts[1], x, y)


def exchange(mask, x, y):
    return jnp.where(mask, y, x), jnp.where(mask, x, y)


def plain_pairs(key, f):
    first, offset = random.randint(key, (2, len(f)), jnp.array([[0], [1]]), len(f))
    return first, (first + offset) % len(f)


def plain_gray_decode(key, z):
    for shift in (1, 2, 4, 8, 16):
        z ^= z >> shift
    return z


def small_map(x):
    return es.som.Map(x, (9, 11))


SCHEMA = "1*0" + "*" * 19 + "1"

# For each: the kinds of its inputs, ours, and the plain one, if that is a few lines.
# Strings are packed for ours alone.
OPERATORS = {
    "mutation.gaussian": (
        "x",
        lambda k, x: es.mutation.gaussian(k, x, 0.1),
        lambda k, x: x + 0.1 * random.normal(k, x.shape),
    ),
    "mutation.geometric": ("z", lambda k, z: es.mutation.geometric(k, z, 2.0), plain_geometric),
    "mutation.categorical": ("z", lambda k, z: es.mutation.categorical(k, z, 9, 0.1), plain_categorical),
    "mutation.self_adapt_rate": ("x", lambda k, x: es.mutation.self_adapt_rate(k, x), plain_self_adapt_rate),
    "mutation.self_adapt": ("x", lambda k, x: es.mutation.self_adapt(k, x), plain_self_adapt),
    "mutation.polynomial": ("x", lambda k, x: es.mutation.polynomial(k, x, 0, 1, 0.1), plain_polynomial),
    "mutation.reflect": ("w", lambda k, x: es.mutation.reflect(x, 0.0, 1.0), lambda k, x: 1 - abs(x % 2 - 1)),
    "mutation.bit_flip": (
        "s",
        lambda k, s: es.mutation.bit_flip(k, s, 333, 1 / 333),
        lambda k, s: s ^ random.bernoulli(k, 1 / 333, s.shape),
    ),
    "recombination.intermediate": ("xx", lambda *a: es.recombination.intermediate(*a), lambda k, x, y: (x + y) / 2),
    "recombination.discrete": (
        "xx",
        lambda *a: es.recombination.discrete(*a),
        lambda k, x, y: jnp.where(random.bernoulli(k, 0.5, x.shape), x, y),
    ),
    "recombination.sbx": ("xx", lambda *a: es.recombination.sbx(*a), plain_sbx),
    "recombination.one_point": ("ss", lambda *a: es.recombination.one_point(*a, 333), plain_one_point),
    "recombination.two_point": ("ss", lambda *a: es.recombination.two_point(*a, 333), plain_two_point),
    "recombination.uniform": (
        "ss",
        lambda *a: es.recombination.uniform(*a, 333),
        lambda k, x, y: exchange(random.bernoulli(k, 0.5, x.shape), x, y),
    ),
    "selection.pairs": ("f", lambda k, f: es.selection.pairs(k, len(f), len(f)), plain_pairs),
    "selection.others": ("f", lambda k, f: es.selection.others(k, len(f), 3), None),
    "selection.tournament": ("f", lambda k, f: es.selection.tournament(k, f, len(f)), plain_tournament),
    "selection.proportional": (
        "f",
        lambda k, f: es.selection.proportional(k, f, len(f), maximize=True),
        lambda k, f: random.choice(k, len(f), f.shape, p=f),
    ),
    "selection.truncation": (
        "f",
        lambda k, f: es.selection.truncation(f, len(f) // 7),
        lambda k, f: jax.lax.top_k(-f, len(f) // 7)[1],
    ),
    "selection.survival": (
        "ff",
        lambda k, f, age: es.selection.survival(f, len(f) // 7, age, 0.8),
        lambda k, f, age: jax.lax.top_k(jnp.where(age < 0.8, -f, -jnp.inf), len(f) // 7)[1],
    ),
    "pareto.select": ("o", lambda k, f: es.pareto.select(f, len(f) // 2), None),
    "pareto.crowding": ("o", lambda k, f: es.pareto.crowding(f), plain_crowding),
    "mating.acceptance": ("xb", lambda k, *a: es.mating.acceptance(*a), plain_acceptance),
    "mating.courtship": ("ds", lambda *a: es.mating.courtship(*a), None),
    "som.topographic_error": ("cx", lambda k, c, x: es.som.topographic_error(small_map(c), x), None),
    "gray.decode": ("z", lambda k, z: es.gray.decode(z), plain_gray_decode),
    "bits.hamming": ("ss", lambda k, *a: es.bits.hamming(*a), lambda k, x, y: jnp.sum(x != y, axis=1)),
    "schema.count": ("m", lambda k, m: es.schema.count(SCHEMA, m), lambda k, m: jnp.sum(m[:, 0] & ~m[:, 2] & m[:, 22])),
}


def trial(name, is_ours, rows, in_a_loop):
    kinds, ours, plain = OPERATORS[name]

    def prepare(turn):
        generator = np.random.default_rng(turn)

        def make(kind):
            row = {"s": (333,), "d": (333,), "f": (), "o": (3,)}.get(kind, (23,))
            x = generator.random((99 if kind in "bc" else rows, *row), np.float32)
            x = x < 0.5 if kind in "sbm" else x
            x = (9 * x).astype(np.int32) if kind == "z" else x
            x = 3 * x - 1 if kind == "w" else x
            return es.bits.pack(x) if kind == "s" and is_ours else x

        calls = [(random.key(call), *map(make, kinds)) for call in range(CALLS_IN_A_LOOP if in_a_loop else 1)]
        return jax.block_until_ready(jax.tree.map(lambda *a: jnp.stack(a) if in_a_loop else jnp.asarray(a[0]), *calls))

    def judge(output):
        first = jax.tree.leaves(output)[0]
        first = np.asarray(es.bits.unpack(first, 333) if is_ours and first.dtype == jnp.uint32 else first)
        return float(first[np.isfinite(first)].mean())

    function = ours if is_ours else jax.jit(plain)
    looped = jax.jit(lambda *inputs: jax.lax.map(lambda one: function(*one), inputs))
    return Trial(lambda inputs: jax.block_until_ready((looped if in_a_loop else function)(*inputs)), judge, prepare)


def jobs():
    for name, (_, _, plain) in OPERATORS.items():
        for column, *shape in [("101 rows", 101, False), ("In `jit`", 101, True), ("50,001 rows", 50_001, False)]:
            contenders = {f"evojax-es {column}": partial(trial, name, True, *shape)}
            contenders |= {"plain JAX": partial(trial, name, False, *shape)} if plain else {}
            yield Job("operators", f"`{name}`", contenders, rounds=7)
