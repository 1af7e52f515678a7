"""Mate choice by models of the desired mate. `desired[j, i]` is how much individual j wants a mate's bit i to be 1."""

from typing import Any

import chex
import jax.numpy as jnp
from jax import Array, lax

from evojax_es.bits import check_words
from evojax_es.core.fields import check_count
from evojax_es_kernels import acceptance as kernel
from evojax_es_kernels import ordering, random
from evojax_es_kernels.bits import running_count
from evojax_es_kernels.ordering import take
from evojax_es_kernels.platform import compiled, materialize


def _models(desired: Array) -> Array:
    desired = jnp.asarray(desired, float)
    chex.assert_rank(desired, 2, custom_message="desired must be [individuals, bits]", exception_type=ValueError)
    return desired


@compiled()
def acceptance(desired: Array, bits: Array) -> Array:
    """`[J, K]`: the chance that each model accepts each of `bits[K, L]`: the mean of d where a bit is 1, else 1 − d."""
    desired, bits = _models(desired), jnp.asarray(bits)
    chex.assert_shape(bits, (None, desired.shape[1]), custom_message="bits must be [K, L]", exception_type=ValueError)
    return kernel.of_all_pairs(desired, bits)


@compiled("rounds")
def courtship(key: Array, desired: Array, words: Array, rounds: int = 20) -> tuple[Array, Array]:
    """Each individual's mate, or its own index if it found none, and the mean number of mates tried.

    In each round the unpaired meet in random couples, and a couple mates if each accepts the other. `words` holds the
    individuals' packed bits. Only those who meet are scored, so the cost is linear in the population.
    """
    desired, size = _models(desired), len(words)
    check_words(words, desired.shape[1])
    chex.assert_equal_shape_prefix([desired, words], 1, exception_type=ValueError)
    everyone, models = lax.iota("int32", size), kernel.by_words(desired)

    def meet(carry: Any, draws: tuple[Array, Array]) -> tuple[Any, None]:
        # The queue of the unpaired, then everyone's mate: in one array, so that one scatter writes both.
        ledger, unpaired, meetings = carry
        queue, opposite = materialize((ledger[:size], kernel.round_robin(size, unpaired, draws[0])))
        suitors = materialize(take(queue, opposite))
        chances = kernel.of_couples(models, words, queue, suitors, unpaired)
        willing = materialize(draws[1] < chances)
        mated = materialize(willing & take(willing, opposite) & (opposite != everyone))
        stays = (everyone < unpaired) & ~mated
        places = running_count(stays)
        targets = jnp.where(mated, size + queue, jnp.where(stays, places - 1, 2 * size))
        ledger = ordering.put(ledger, targets, jnp.where(mated, suitors, queue))
        return (ledger, places[-1], meetings + unpaired // 2), None

    # One shuffle serves all rounds: in a random queue, a round of a tournament is a random pairing.
    queue = ordering.order([random.words(key, (size,))])
    rounds = check_count("rounds", rounds)
    draws = random.words(key, (rounds,), stream=2), random.uniform(key, (rounds, size), stream=3)
    start = jnp.concatenate([queue, everyone, everyone[:1]]), jnp.int32(size), jnp.int32(0)
    (ledger, _, meetings), _ = lax.scan(meet, start, draws)
    return ledger[size:-1], 2 * meetings.astype(float) / size
