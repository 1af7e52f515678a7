"""ELOOMS (Smorodkina and Tauritz): each individual learns from its offspring which mates to accept."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from evojax_es import mating, recombination
from evojax_es.algorithms.genetic.base import Genetic, GeneticState, Members
from evojax_es.core.comparison import Population, join, take
from evojax_es.core.fields import choice, count, number
from evojax_es.core.node import Node
from evojax_es.core.state import Batch
from evojax_es.core.task import Task
from evojax_es_kernels import bits, ordering, random
from evojax_es_kernels.platform import materialize


class Models(Node):
    """For each individual and locus: d, the wish for a mate with a 1 there, and N, the evidence behind it."""

    desired: Array
    evidence: Array


class ELOOMSState(GeneticState):
    """ELOOMS's state. Its members' `traits` are their `Models`."""

    mates_tried: Array


class Brood(Node):
    """A generation's children, each in the row of the parent that learns from it."""

    chromosomes: Array
    mates: Array
    from_mate: Array  # the packed loci that came from the other parent
    mates_tried: Array


class ELOOMS(Genetic):
    """Couples form by mutual acceptance, learned from past offspring. The run ends when no couple forms."""

    in_turn = True

    crossover_rate: float = number(1.0, "The chance that a couple is crossed.", at_least=0, at_most=1)
    crossover: str = choice("uniform", recombination.CROSSOVERS, "How a couple exchanges bits.")
    rounds: int = count(20, "The most mates that an individual tries in a generation.")

    @property
    def crossover_kind(self) -> str:
        return self.crossover

    def start(self, task: Task, population: Population) -> ELOOMSState:
        search, shape = super().start(task, population), (self.population, self.coding(task).length)
        members = search.members.replace(traits=Models(jnp.full(shape, 0.5, float), jnp.ones(shape)))
        return ELOOMSState(members, search.generation, jnp.zeros(()))

    def court(self, key: Array, members: Members) -> tuple[Array, Array]:
        """Each individual's mate, or itself, and the mean number tried."""
        return mating.courtship(key, members.traits.desired, members.chromosomes, self.rounds)

    def propose(self, key: Array, task: Task, search: GeneticState) -> Batch:
        court_key, cross_key, flip_key = random.split(key, 3)
        own, rows = search.members.chromosomes, lax.iota("int32", self.population)
        mates, tried = self.court(court_key, search.members)
        live = mates != rows
        # A couple shares one mask, so its children are complementary.
        from_mate = jnp.where(live[:, None], take(self.masks(cross_key, task, len(own)), jnp.minimum(rows, mates)), 0)
        children = self.mutate(flip_key, task, search, bits.blend(own, take(own, mates), from_mate))
        return Batch(self.coding(task).decode(children), Brood(children, mates, from_mate, tried), live)

    def update(self, task: Task, search: GeneticState, offspring: Population, notes: Any) -> ELOOMSState:
        parents, length = search.members, self.coding(task).length
        from_mate, mates_bits = materialize((notes.from_mate, take(parents.chromosomes, notes.mates)))
        from_mate, mates_bits = materialize([bits.unpack(words, length) for words in (from_mate, mates_bits)])

        # d = A/N, where N counts the loci tried, and A a mate's 1 in a fit child or its 0 in an unfit one.
        speaks_for_one = (mates_bits == offspring.score.beats(parents.score)[:, None]).astype(float)
        desired, evidence = parents.traits.desired, parents.traits.evidence + from_mate.astype(float)
        desired = materialize(jnp.where(from_mate, desired + (speaks_for_one - desired) / evidence, desired))

        # Parents win ties. Only the surviving children get models: each d from the parent that gave the bit.
        pool = join(Members(parents.chromosomes, parents.score), Members(notes.chromosomes, offspring.score))
        kept = ordering.least(pool.score.keys, self.population)
        is_child, rows = (kept >= self.population)[:, None], kept % self.population
        is_child, rows, mates = materialize((is_child, rows, take(notes.mates, rows)))
        own, mate, from_mate, evidence = materialize(
            (take(desired, rows), take(desired, mates), *take((from_mate, evidence), rows))
        )
        models = Models(jnp.where(is_child & from_mate, mate, own), jnp.where(is_child, 1, evidence))
        return ELOOMSState(take(pool, kept).replace(traits=models), search.generation + 1, notes.mates_tried)

    def readings(self, search: ELOOMSState) -> dict[str, Array]:
        return {"mates_tried": search.mates_tried}
