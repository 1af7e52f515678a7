"""GASOM (Ben Amor and Rettinger): a genetic algorithm that maps its own search, rewards novelty, and reseeds."""

import math
from typing import Any, Self

import jax.numpy as jnp
from jax import Array, lax

from evojax_es import selection, som
from evojax_es.algorithms.genetic.base import GeneticState, Members
from evojax_es.algorithms.genetic.ga import TournamentGenetic
from evojax_es.core.algorithm import Exchange
from evojax_es.core.comparison import Population, join, take
from evojax_es.core.fields import choice, count, function, number, refusal
from evojax_es.core.node import Node
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import nearest, ordering, random

_HORIZON_IN_GENERATIONS = 100


class Atlas(Node):
    """The map of all chromosomes, and the reseeding pool: its training strings, in one bucket for each neuron."""

    map: som.Map
    pool: Array
    bucket_starts: Array
    bucket_sizes: Array


class GASOMState(GeneticState):
    """GASOM's state. Its tables are `[rows, columns]`, like the map."""

    atlas: Atlas
    neurons: Array  # each member's best-matching unit
    rank_sums: Array  # each member's fitness; lower is better
    visits: Array
    value_sums: Array  # for each neuron, the sum of its feasible values in the user's sign, and their number

    @property
    def map(self) -> som.Map:
        """The self-organizing map."""
        return self.atlas.map

    @property
    def history_table(self) -> Array:
        """How many evaluated chromosomes each neuron has matched."""
        return self.visits.reshape(self.map.shape)

    @property
    def population_table(self) -> Array:
        """How many members of the present population each neuron matches."""
        return jnp.zeros(len(self.visits), jnp.int32).at[self.neurons].add(1).reshape(self.map.shape)

    @property
    def neuron_fitness(self) -> Array:
        """The mean value of the feasible chromosomes that each neuron has matched, or NaN for none."""
        return jnp.divide(self.value_sums[:, 0], self.value_sums[:, 1]).reshape(self.map.shape)


class GASOM(TournamentGenetic):
    """Fitness is the objective's rank plus the rank by novelty. The least visited regions are reseeded."""

    in_turn = True

    map_rows: int = count(10, "The rows of the map.")
    map_columns: int = count(10, "Its columns.")
    lattice: str = choice("rectangular", som.LATTICES, "Its lattice.")
    training_samples: int = count(2000, "The random strings that train the map and fill the reseeding pool.")
    epochs: int = count(20, "The epochs of training.")
    reseeds: int = count(None, "The most reseeds in a generation. Default: a fifth of the population.", at_least=0)
    horizon: float = number(None, "The evaluations over which exploration fades. Default: the budget.", above=0)
    balance: Any = function("In place of that fading, an optax schedule over generations: the share wanted active.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.reseeds or 0) > self._neuron_count:
            raise refusal("GASOM.reseeds", self.reseeds, f"at most the {self._neuron_count} neurons")

    @property
    def _neuron_count(self) -> int:
        return self.map_rows * self.map_columns

    def defaults(self, task: Task) -> dict[str, Any]:
        return super().defaults(task) | {"reseeds": min(self.population // 5, self._neuron_count)}

    def for_budget(self, evaluations: int | None) -> Self:
        if self.horizon is not None:
            return self
        return self.replace(horizon=float(evaluations or _HORIZON_IN_GENERATIONS * self.batch_size))

    def resized(self, size: int) -> Self:
        return self.replace(population=size, reseeds=min(self.reseeds * size // self.population, self._neuron_count))

    @property
    def batch_size(self) -> int:
        return self.population + self.reseeds

    def prepare(self, key: Array, task: Task) -> Atlas:
        sample_key, train_key = random.split(key, 2)
        length, shape = self.coding(task).length, (self.map_rows, self.map_columns)
        strings = random.strings(sample_key, (self.training_samples,), length)
        trained = som.train(train_key, strings, shape, epochs=self.epochs, lattice=self.lattice, length=length)
        neurons = _neurons(trained, strings)
        sizes = jnp.zeros(math.prod(shape), jnp.int32).at[neurons].add(1)
        pool = take(strings, ordering.order([ordering.key_below(neurons, len(sizes))]))
        return Atlas(trained, pool, jnp.cumsum(sizes, dtype=jnp.int32) - sizes, sizes)

    def start(self, task: Task, population: Population, atlas: Any = None) -> GASOMState:
        evaluated = Members(self.coding(task).encode(population.variables), population.score)
        nobody = take(evaluated, jnp.zeros(0, jnp.int32))
        none, visits = jnp.zeros(0, jnp.int32), jnp.zeros(self._neuron_count, jnp.uint32)
        blank = GASOMState(nobody, jnp.int32(0), atlas, none, none, visits, jnp.zeros((self._neuron_count, 2)))
        return self._admit(task, blank, evaluated, jnp.ones(len(population), bool))

    def choose_parents(self, key: Array, task: Task, search: GASOMState, count: int) -> Array:
        return selection.tournament(key, search.rank_sums, count, self.tournament_size)

    def propose(self, key: Array, task: Task, search: Any) -> Batch:
        seeds, wanted = self._reseed(key, search)
        chromosomes = jnp.concatenate([self.breed(key, task, search), seeds])
        live = jnp.concatenate([jnp.ones(self.population, bool), wanted])
        return Batch(self.coding(task).decode(chromosomes), notes=(chromosomes, live), live=live)

    def _reseed(self, key: Array, search: GASOMState) -> tuple[Array, Array]:
        """A string from each of the least visited neurons, and which of them the balancing function wants."""
        progress = jnp.minimum(search.visits.astype(float).sum() / self.horizon, 1)
        share = 1 - progress if self.balance is None else self.balance(search.generation)
        wanted = jnp.round(share * min(self._neuron_count, self.population)).astype(jnp.int32)
        missing = wanted - jnp.sum(search.population_table > 0, dtype=jnp.int32)
        atlas = search.atlas
        neurons = ordering.least([jnp.where(atlas.bucket_sizes > 0, search.visits, ordering.LAST)], self.reseeds)
        starts, sizes = take((atlas.bucket_starts, atlas.bucket_sizes), neurons)
        rows = jnp.minimum(starts + random.below(key, (self.reseeds,), sizes), self.training_samples - 1)
        return take(atlas.pool, rows), (lax.iota("int32", self.reseeds) < missing) & (sizes > 0)

    def update(self, task: Task, search: Any, offspring: Population, notes: Any) -> GASOMState:
        chromosomes, live = notes
        admitted = self._admit(task, search, Members(chromosomes, offspring.score), live)
        return admitted.replace(generation=search.generation + 1)

    def migrate(self, task: Task, search: Any, exchange: Exchange) -> Any:
        members, rank_sums = exchange((search.members, search.rank_sums))
        # Each island has a map of its own.
        return search.replace(members=members, rank_sums=rank_sums, neurons=_neurons(search.map, members.chromosomes))

    def _admit(self, task: Task, search: GASOMState, new: Members, live: Array) -> GASOMState:
        """Enter evaluated chromosomes in the tables. Of them and the population, the best rank sums survive."""
        neurons, feasible = _neurons(search.map, new.chromosomes), new.score.feasible
        values = jnp.stack([jnp.where(feasible, task.shown(new.score.objectives), 0), feasible.astype(float)], axis=1)
        visits = search.visits.at[neurons].add(live.astype(jnp.uint32))
        search = search.replace(
            visits=visits, value_sums=search.value_sums + nearest.sums(values, neurons, len(visits))
        )

        pool, neurons = join((new, neurons), (search.members, search.neurons))
        failed = pool.score.failed
        familiarity = jnp.where(failed, ordering.LAST, self.familiarity(search, neurons))
        sums = ordering.doubled_mean_positions(pool.score.keys) + ordering.doubled_mean_positions([familiarity])
        # The best individual is protected. A failure is last in both ranks, and so in their sum.
        is_best = lax.iota("int32", len(sums)) == pool.score.argbest()
        kept = ordering.least([ordering.key_below(jnp.where(is_best, 0, sums + 1), 4 * len(sums))], self.population)
        members, neurons, sums = take((pool, neurons, sums), kept)
        return search.replace(members=members, neurons=neurons, rank_sums=sums)

    def familiarity(self, search: GASOMState, neurons: Array) -> Array:
        """`uint32` values that fall as novelty rises. Novelty is 1 over the visits to a chromosome's neuron."""
        return take(search.visits, neurons)


def _neurons(trained: som.Map, chromosomes: Array) -> Array:
    # Which of two units within rounding of each other gets the visit makes no difference.
    return nearest.nearest(trained.codebook, chromosomes, trained.codebook.shape[1], exact=False)
