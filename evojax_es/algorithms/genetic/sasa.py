"""SASADIPS and SASAPAS (Smorodkina and Tauritz): each individual carries an evolving function that selects its mate."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es import recombination, selection
from evojax_es.algorithms.genetic import parts, trees
from evojax_es.algorithms.genetic.base import Genetic, GeneticState, Members
from evojax_es.core.comparison import Population, Score, take, where
from evojax_es.core.fields import choice, count, number
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import bits, elementwise, ordering, random, sets

_LEAST_PRIORITY_BITS = 10


class SASAState(GeneticState):
    """The state of both. Its members' `traits` are their trees."""

    slope: Array  # how much the best value improved in the last generation

    def expressions(self) -> list[str]:
        """Each member's tree as text."""
        return [trees.expression(tree) for tree in np.asarray(self.members.traits).reshape(-1, trees.NODES)]

    def primitive_shares(self) -> dict[str, float]:
        """Each primitive's share of the population's inner nodes, the commonest first."""
        return trees.primitive_shares(self.members.traits)


class SelfChoosing(Genetic):
    """The base of both. A subclass says how couples form from the sets that the trees yield."""

    abstract = True

    crossover: str = choice("one_point", recombination.CROSSOVERS, "How a couple exchanges bits.")
    tree_mutation_rate: float = number(0.1, "The chance that a child's tree mutates.", at_least=0, at_most=1)

    @property
    def crossover_kind(self) -> str:
        return self.crossover

    def prepare(self, key: Array, task: Task) -> Array:
        return trees.grow(key, self.population)

    def start(self, task: Task, population: Population, first_trees: Any = None) -> SASAState:
        search = super().start(task, population)
        return SASAState(search.members.replace(traits=first_trees), search.generation, jnp.zeros(()))

    def candidates(self, key: Array) -> Array:
        """`[slots, population]`: everyone else, or 32 neighbours on a random ring. Slot s sees back through ~s."""
        size, reach = self.population, sets.SLOTS // 2
        offsets = np.r_[1:size] if size <= sets.SLOTS + 1 else np.r_[size - reach : size, 1 : reach + 1]
        places = ordering.positions([random.words(key, (size,))])
        ring = ordering.put_back(lax.iota("int32", size), places)
        return take(jnp.tile(ring, 2), places[None] + offsets[:, None].astype(np.int32))

    def priorities(self, key: Array, task: Task, members: Members, candidates: Array) -> tuple[Array, int]:
        """`[slots, methods, population]`: the numbers of which each method keeps the least, and their bits."""
        length, score = self.coding(task).length, members.score
        width = max(length.bit_length(), (self.population - 1).bit_length(), _LEAST_PRIORITY_BITS)
        ranks = take(ordering.positions(score.keys), candidates)
        distances = bits.ones(take(members.chromosomes, candidates) ^ members.chromosomes[None])
        luck = random.words(key, (3, *candidates.shape))
        by_method = {
            "best": ranks,
            "random": luck[0] >> 32 - width,
            # The chance of winning a tournament of two is linear in the rank.
            "tournament": _race(luck[1], 1 - (ranks.astype(jnp.float32) + 0.5) / self.population, width),
            "proportional": _race(luck[2], take(parts.fitness(task, score), candidates), width),
            "nearest": distances,
            "farthest": length - distances,
        }
        return elementwise.stack([by_method[name].astype(jnp.uint32) for name in trees.METHODS], axis=1), width

    def wanted(self, key: Array, task: Task, members: Members, candidates: Array) -> Array:
        """For each individual, the set of its candidates' slots that its tree yields."""
        return trees.interpret(members.traits, *self.priorities(key, task, members, candidates))

    def choosers(self, key: Array, members: Members, candidates: Array, wanted: Array) -> tuple[Array, Array]:
        """Each child's first parent, and the set of slots from which that parent's mate comes."""
        raise NotImplementedError

    def propose(self, key: Array, task: Task, search: GeneticState) -> Batch:
        keys, members = iter(random.split(key, 7)), search.members
        candidates = self.candidates(next(keys))
        first, choices = self.choosers(
            next(keys), members, candidates, self.wanted(next(keys), task, members, candidates)
        )
        slots = jnp.minimum(sets.pick(choices, random.words(next(keys), choices.shape)), len(candidates) - 1)
        second = take(candidates.reshape(-1), slots * self.population + first)
        own, mate = take(members, first), take(members, second)
        children = bits.blend(own.chromosomes, mate.chromosomes, self.masks(next(keys), task, self.population))
        children = self.mutate(next(keys), task, search, children)
        better_parent = where(mate.score.beats(own.score), mate.score, own.score)
        notes = children, (first, second), better_parent, random.words_of(next(keys))
        return Batch(self.coding(task).decode(children), notes, live=choices != 0)

    def update(self, task: Task, search: Any, offspring: Population, notes: Any) -> SASAState:
        children, parents, better_parent, words = notes
        cross_key, chance_key, grow_key, graft_key = random.split(random.key_of(words), 4)
        own, mate = (take(search.members.traits, rows) for rows in parents)
        # A child that improves on its parents faster than the search does keeps the tree that chose them.
        outpaces = _gain(offspring.score, better_parent) > search.slope
        inherited = where(outpaces, own, trees.crossover(cross_key, own, mate))
        mutates = random.bernoulli(chance_key, (self.population,), self.tree_mutation_rate)
        inherited = where(mutates, trees.crossover(graft_key, inherited, trees.grow(grow_key, len(own))), inherited)

        members = parts.plus(Members(children, offspring.score, inherited), search.members, self.population)
        best_before = take(search.members.score, search.members.score.argbest())
        return SASAState(members, search.generation + 1, _gain(take(members.score, 0), best_before))


class SASADIPS(SelfChoosing):
    """Dictatorial: a tournament picks the first parent, whose tree picks the second."""

    tournament_size: int = count(2, "The individuals in the tournament for the first parent.")

    def choosers(self, key: Array, members: Members, candidates: Array, wanted: Array) -> tuple[Array, Array]:
        score = members.score
        first = selection.tournament(key, score.comparable, self.population, self.tournament_size, score.violation)
        return first, take(wanted, first)


class SASAPAS(SelfChoosing):
    """Democratic: everyone picks a mate among those whom its tree wants and whose trees want it back."""

    def choosers(self, key: Array, members: Members, candidates: Array, wanted: Array) -> tuple[Array, Array]:
        back = lax.broadcasted_iota("uint32", candidates.shape, 0)[::-1]
        return lax.iota("int32", self.population), wanted & sets.planes_of(take(wanted, candidates) >> back, 1)[0]


def _race(draws: Array, weights: Array, width: int) -> Array:
    """Exponential arrival times on a logarithmic scale: the first k are a weighted sample without replacement."""
    times = -jnp.log(((draws >> 8).astype(jnp.float32) + 0.5) * 2.0**-24) / weights.astype(jnp.float32)
    earliest = np.float32(2.0**-16)
    octaves = lax.bitcast_convert_type(jnp.maximum(times, earliest), jnp.uint32) - earliest.view(np.uint32)
    return jnp.minimum(octaves >> max(28 - width, 0), 2**width - 1)


def _gain(new: Score, old: Score) -> Array:
    """How much better: without limit if only one is feasible."""
    within = jnp.where(old.cost == new.cost, 0, old.cost - new.cost)
    gain = jnp.where(new.feasible == old.feasible, within, jnp.where(new.feasible, jnp.inf, -jnp.inf))
    return jnp.nan_to_num(gain)
