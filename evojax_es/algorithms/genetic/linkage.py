"""Optimal mixing along learned linkage, after Thierens and Bosman's GOMEA (2011).

Each member first climbs by single flips. Bits that belong together are then correlated over the population, so a member
takes them from a donor together, and keeps the change if it is no worse. GOMEA takes its sets of bits from a tree over
all pairs. Here each is drawn around one bit, so that a generation is one matrix product, and linear in the length.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es import selection
from evojax_es.algorithms.genetic.coding import Coding
from evojax_es.algorithms.populations.base import Populated
from evojax_es.core.comparison import Population, Score, take, where
from evojax_es.core.fields import count, number
from evojax_es.core.layout import KINDS
from evojax_es.core.node import Node
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import bits, random, sets

_BITS_PER_REAL = 16


class LinkageState(Node):
    chromosomes: Array
    score: Score
    flips: Array  # how many each member has tried since the start
    stale: Array  # generations since any member improved


class LinkageGA(Populated):
    """Learns which bits belong together, wherever they lie in the string, and exchanges them as a whole.

    After Thierens and Bosman, "Optimal mixing evolutionary algorithms" (2011).
    For example, `run(problems.trap(100), LinkageGA(), evaluations=50_000)`.
    """

    kinds = KINDS
    in_turn = True

    population: int = count(32, "The population, and the trials of each generation.", at_least=2)
    flip_rate: float = number(
        0.5, "The share of generations that flip one bit, once all are tried.", at_least=0, at_most=1
    )
    min_correlation: float = number(0.1, "Bits that are correlated less never go together.", at_least=0, at_most=1)

    def _coding(self, task: Task) -> Coding:
        return Coding(task.layout, _BITS_PER_REAL, use_gray=True)

    def start(self, task: Task, population: Population) -> LinkageState:
        # With too few founders, as inside MixedPortfolio, the first generation is a fresh start.
        stale = jnp.int32(_patience(self._coding(task)) if len(population) < self.population else 0)
        founders = self.founders(take(population, np.arange(max(len(population), self.population)) % len(population)))
        chromosomes = self._coding(task).encode(founders.variables)
        return LinkageState(chromosomes, founders.score, jnp.int32(0), stale)

    def propose(self, key: Array, task: Task, search: LinkageState) -> Batch:
        coding, size, own = self._coding(task), self.population, search.chromosomes
        length, words = coding.length, own.shape[1]

        def flipped() -> Array:
            # Each member goes round the string from a place of its own.
            return own ^ _one_at((search.flips + (np.arange(size) * length // size).astype(np.int32)) % length, words)

        def mixed() -> Array:
            differs = own ^ take(own, selection.others(key, size, 1)[0])
            loci = _random_one(key, differs)
            trials = (
                own ^ (self._linked(key, own, jnp.minimum(loci, length - 1), length) | _one_at(loci, words)) & differs
            )
            return where(bits.ones(differs) > 0, trials, flipped())

        def fresh() -> Array:
            return random.strings(key, (size,), length, stream=6)

        mixes = (search.flips >= length) & ~random.bernoulli(key, (), self.flip_rate, stream=5) & (own != own[:1]).any()
        trials = lax.switch(jnp.where(self._is_over(task, search), 2, mixes.astype(jnp.int32)), (flipped, mixed, fresh))
        return Batch(coding.decode(trials), notes=(trials, ~mixes))

    def _linked(self, key: Array, chromosomes: Array, loci: Array, length: int) -> Array:
        """For each member, the bits whose values go with that at its locus, by more than a random threshold."""
        ones = bits.unpack(chromosomes, length)
        values = ones.astype(jnp.float32)
        mean = values.mean(axis=0, keepdims=True)
        standard = (values - mean) / jnp.sqrt(len(values) * mean * (1 - mean) + 1e-6)
        seeds = take(standard.T, loci)
        correlations = jnp.matmul(jnp.sign(jnp.diagonal(seeds))[:, None] * seeds, standard, precision="highest")
        least = self.min_correlation + (1 - self.min_correlation) * random.uniform(key, (len(loci), 1), stream=7)
        return bits.pack(jnp.where(ones, correlations, -correlations) > least.astype(jnp.float32))

    def _is_over(self, task: Task, search: LinkageState) -> Array:
        return (search.stale >= _patience(self._coding(task))) & (not task.stochastic)

    def update(
        self, task: Task, search: LinkageState, offspring: Population, notes: tuple[Array, Array]
    ) -> LinkageState:
        (trials, flips), is_new = notes, self._is_over(task, search)
        keeps = offspring.score.no_worse_than(search.score) | is_new
        chromosomes, score = where(keeps, (trials, offspring.score), (search.chromosomes, search.score))
        stale = jnp.where(offspring.score.beats(search.score).any() | is_new, 0, search.stale + 1)
        return LinkageState(chromosomes, score, jnp.where(is_new, 0, search.flips + flips.astype(jnp.int32)), stale)

    def survivors(self, task: Task, search: LinkageState, latest: Population) -> Population:
        return Population(self._coding(task).decode(search.chromosomes), search.score)


def _patience(coding: Coding) -> int:
    """Generations without any gain before a restart: enough for each member to try every flip again."""
    return 2 * coding.length + 20


def _one_at(loci: Array, words: int) -> Array:
    return bits.prefix(loci + 1, words) ^ bits.prefix(loci, words)


def _random_one(key: Array, words: Array) -> Array:
    """The place of a random set bit in each row."""
    counts = jnp.cumsum(sets.size(words), axis=1)
    index = jnp.argmax(counts.astype(jnp.int32) > random.below(key, (len(words), 1), counts[:, -1:], stream=8), axis=1)
    word = jnp.take_along_axis(words, index[:, None], axis=1)[:, 0]
    return sets.SLOTS * index.astype(jnp.int32) + sets.pick(word, random.words(key, word.shape, stream=9))
