"""Holland's schemata: strings of 0, 1 and *, which stands for either.

A population is `[..., individuals, length]` of booleans or of 0 and 1, or `uint32` words if packed. Fitness is
maximized and not negative, as in the theorem.
"""

import re

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from evojax_es import bits
from evojax_es.core.fields import refusal
from evojax_es_kernels.platform import compiled


def _fixed_positions(schema: str) -> list[int]:
    if not isinstance(schema, str) or not re.fullmatch(r"[01*]+", schema):
        raise refusal("schema", schema, "a string of 0, 1 and *")
    return [position for position, symbol in enumerate(schema) if symbol != "*"]


def order(schema: str) -> int:
    """The number of fixed positions, o(S)."""
    return len(_fixed_positions(schema))


def defining_length(schema: str) -> int:
    """The distance from the first fixed position to the last, δ(S)."""
    positions = _fixed_positions(schema)
    return positions[-1] - positions[0] if positions else 0


def matches(schema: str, population: ArrayLike) -> Array:
    """Which strings agree with the schema at its fixed positions."""
    _fixed_positions(schema)
    # The schema goes in as data, so that another one compiles nothing.
    return _matches(np.frombuffer(schema.encode(), np.uint8), jnp.asarray(population))


@compiled()
def _matches(symbols: np.ndarray, words: Array) -> Array:
    if words.shape[-1:] == symbols.shape:
        words = bits.pack(words)
    elif words.dtype != jnp.uint32:
        raise ValueError(f"the schema has {len(symbols)} positions, but the population has shape {words.shape}")
    bits.check_words(words, len(symbols))
    fixed, ones = (
        jnp.broadcast_to(bits.pack(flags), words.shape) for flags in (symbols != ord("*"), symbols == ord("1"))
    )
    return jnp.all(words & fixed == ones, axis=-1)


def count(schema: str, population: ArrayLike) -> Array:
    """The number of matching strings, ξ(S, t)."""
    return matches(schema, population).sum(axis=-1)


def _total_fitness(schema: str, population: ArrayLike, fitness: ArrayLike) -> Array:
    matching, fitness = matches(schema, population), jnp.asarray(fitness, float)
    if fitness.shape != matching.shape:
        raise ValueError(
            f"fitness must have shape {matching.shape}, a value for each string, got shape {fitness.shape}"
        )
    return jnp.where(matching, fitness, 0).sum(axis=-1)


def mean_fitness(schema: str, population: ArrayLike, fitness: ArrayLike) -> Array:
    """The mean fitness of the matching strings, f(S), or NaN if there are none."""
    return _total_fitness(schema, population, fitness) / count(schema, population).astype(float)


def expected_count(
    schema: str,
    population: ArrayLike,
    fitness: ArrayLike,
    crossover_rate: ArrayLike = 0.0,
    mutation_rate: ArrayLike = 0.0,
) -> Array:
    """The theorem's lower bound on the next generation's mean count: ξ·(f(S)/f̄)·(1 − p_c·δ/(L−1))·(1 − p_m)^o.

    With both rates at 0 it is the selection equation, and exact.
    """
    mean = jnp.asarray(fitness, float).mean(axis=-1)
    selected = jnp.where(
        mean == 0, count(schema, population).astype(float), _total_fitness(schema, population, fitness) / mean
    )
    uncut = 1 - jnp.asarray(crossover_rate, float) * defining_length(schema) / max(len(schema) - 1, 1)
    return selected * uncut * (1 - jnp.asarray(mutation_rate, float)) ** order(schema)
