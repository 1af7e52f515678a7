"""Populations of growing size that take turns, at the cost of only those in use.

A generation of one population has fixed shapes: a `Phase`. A stage of phases is one program, which is compiled and
given memory only when a run needs it.
"""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from evojax_es.core import step
from evojax_es.core.algorithm import Algorithm, Evaluate, Refined, Wrapper
from evojax_es.core.comparison import Population, Score, take, where
from evojax_es.core.layout import Variables
from evojax_es.core.lazy import Lazy
from evojax_es.core.node import Node, static
from evojax_es.core.state import Batch, WithMean
from evojax_es.core.task import Task
from evojax_es_kernels import random


class Slot(Node):
    """A population: the inner algorithm's state, and what that prepared."""

    search: Any
    prepared: Any


class Generation(NamedTuple):
    """One that was just made, by the population with this index."""

    index: int  # type: ignore[assignment]
    made_by: Algorithm
    search: Any
    offspring: Population
    members: Population
    evaluations: Array
    was_first: Array


class GrowingState(WithMean):
    """All populations, and whose turn it is."""

    populations: tuple[Slot, ...]  # as far as the stages reached
    due: Array  # the population that makes the next generation
    started: Array  # for every population; if it has not, its next generation is a random one
    means: Score  # for every population, of its members
    plan: Any  # the subclass's own
    incumbent: Population | None  # if stochastic: the best member of the population with the best mean, and that mean
    holder: Array  # that population, or −1 if it is gone
    readings: dict[str, Array]
    key: Array
    origin: Array | None  # the reals of the best initial point, where those without a range start
    part: Array | None  # which of the inner algorithm's phases is due, if it has several

    def mean_candidate(self, task: Task) -> Variables | None:
        """That of the population whose latest members were the best."""
        means = [one.search.mean_candidate(task) for one in self.populations if isinstance(one.search, WithMean)]
        if not means or means[0] is None:
            return None
        return take(jax.tree.map(lambda *arrays: jnp.stack(arrays), *means), self.means.argbest())

    def with_search(self, index: int, search: Any) -> Self:
        """With another state of the inner algorithm for this population."""
        slots = self.populations
        return self.replace(populations=(*slots[:index], slots[index].replace(search=search), *slots[index + 1 :]))


class Growing(Wrapper):
    """The base of the algorithms that grow their populations. A subclass gives `sizes`, `groups` and a schedule."""

    abstract = True

    @property
    def sizes(self) -> list[int]:
        """Each population's size."""
        raise NotImplementedError

    @property
    def groups(self) -> list[range]:
        """The populations in each stage."""
        raise NotImplementedError

    def first_plan(self, task: Task, population: Population) -> Any:
        """The schedule's own state."""
        raise NotImplementedError

    def schedule(self, task: Task, state: GrowingState, generation: Generation) -> GrowingState:
        """Set `plan` and `due` after a generation. To start a population afresh, clear its `started`."""
        raise NotImplementedError

    def first_steps(self, task: Task, state: GrowingState) -> Array | None:
        """Factors for the steps of a population that starts now, one for each real, if they are not all 1."""
        return None

    def steer_inner(
        self, task: Task, state: GrowingState, phase: "Phase", offspring: Population, best: Population
    ) -> Any:
        """The inner state after a generation, given the best candidate of the whole run."""
        return state.populations[phase.index].search

    def refine_inner(
        self, task: Task, state: GrowingState, phase: "Phase", answer: Population, evaluate: Evaluate, goal: Array
    ) -> Refined:
        """`refine`, for an inner algorithm that has such a phase."""
        raise NotImplementedError

    def misfit(self, task: Task) -> str | None:
        return "several objectives" if task.has_front else super().misfit(task)

    @property
    def parts(self) -> int:
        """The phases of one population: the inner algorithm's own, then those that close it."""
        return self.inner.stages[-1].stop + len(self.inner.closing_phases)

    @property
    def stages(self) -> list[range]:
        return [range(group.start * self.parts, group.stop * self.parts) for group in self.groups]

    def phase(self, index: int) -> "Phase":
        return Phase(self, *divmod(index, self.parts))

    def due(self, search: GrowingState) -> Array:
        return search.due if search.part is None else search.due * self.parts + search.part

    def room(self, search: GrowingState) -> int:
        return len(search.populations) * self.parts

    def with_room(self, task: Task, search: GrowingState, phases: int) -> GrowingState:
        new = [Phase(self, index, 0) for index in range(len(search.populations), -(-phases // self.parts))]
        added = [phase.blank_slot(task, phase.prepare_slot(search.key, task)) for phase in new]
        return search.replace(populations=(*search.populations, *added))


class Phase(Algorithm):
    """A generation of one population, by one of the inner algorithm's phases."""

    abstract = True
    ends_when_idle = False

    growing: Growing
    index: int = static()
    part: int = static()

    @property
    def whole(self) -> Algorithm:
        """The inner algorithm, at this population's size."""
        return self.growing.inner.resized(self.growing.sizes[self.index])

    @property
    def inner(self) -> Algorithm:
        """Its phase."""
        whole = self.whole
        own = whole.stages[-1].stop
        return whole.phase(self.part) if self.part < own else whole.closing_phases[self.part - own]

    @property
    def refines(self) -> bool:  # type: ignore[override]
        return self.inner.refines

    @property
    def in_turn(self) -> bool:  # type: ignore[override]
        return self.growing.in_turn

    @property
    def batch_size(self) -> int:
        inner = self.inner
        return inner.batch_size if self.part else max(inner.batch_size, inner.initial_size)

    @property
    def initial_size(self) -> int:
        return self.inner.initial_size

    def is_lazy(self, task: Task) -> bool:
        return self.inner.is_lazy(task)

    def due(self, search: GrowingState) -> Array:
        return self.growing.due(search)

    def upcoming(self, search: GrowingState) -> Array:
        sizes = [self.growing.phase(index).batch_size for index in range(self.growing.stages[-1].stop)]
        return take(jnp.array(sizes, jnp.int32), self.due(search))

    def readings(self, search: GrowingState) -> dict[str, Array]:
        return search.readings

    def survivors(self, task: Task, search: GrowingState, latest: Population) -> Population:
        return latest if search.incumbent is None else search.incumbent.as_batch()

    def prepare(self, key: Array, task: Task) -> tuple[Array, list[Any]]:
        words = random.words_of(key)
        return words, [self.replace(index=index).prepare_slot(words, task) for index in self.growing.groups[0]]

    def prepare_slot(self, words: Array, task: Task) -> Any:
        """What the inner algorithm prepares for this population."""
        return self.inner.prepare(random.split(random.key_of(words), self.index + 1)[self.index], task)

    def blank_slot(self, task: Task, prepared: Any) -> Slot:
        """A population that has not started."""

        def begin() -> Any:
            variables = task.layout.sample(jax.random.key(0), self.initial_size)
            return self._begin_inner(task, Population(variables, task.unknown(self.initial_size)), prepared)

        return Slot(jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(begin)), prepared)

    def _begin_inner(self, task: Task, population: Population, prepared: Any) -> Any:
        whole = self.whole
        return whole.with_room(task, self.inner.begin(task, population, prepared), whole.stages[-1].stop)

    def _begin_population(self, task: Task, state: GrowingState, population: Population) -> Any:
        search = self._begin_inner(task, population, state.populations[self.index].prepared)
        factors = self.growing.first_steps(task, state)
        return search if factors is None else self.inner.refocus(task, search, task.best_of(population), factors)

    def start(self, task: Task, population: Population, prepared: Any = None) -> GrowingState:
        growing, (words, preparations), best = self.growing, prepared, task.best_of(population)
        blank = GrowingState(
            populations=tuple(self.replace(index=i).blank_slot(task, one) for i, one in enumerate(preparations)),
            due=jnp.int32(0),
            started=jnp.zeros(len(growing.sizes), bool),
            means=task.unknown(len(growing.sizes)),
            plan=growing.first_plan(task, population),
            incumbent=best.replace(score=take(task.unknown(1), 0)) if task.stochastic else None,
            holder=jnp.int32(-1),
            readings={},
            key=words,
            origin=None if best.variables.real is None else best.variables.real[None],
            part=jnp.int32(0) if growing.parts > 1 else None,
        )
        search = self._begin_population(task, blank, population)
        return self._record(task, blank, search, population, jnp.int32(len(population)), jnp.bool(True))

    def propose(self, key: Array, task: Task, search: GrowingState) -> Batch:
        inner, (birth_key, key) = self.inner, random.split(key, 2)
        batch = step.propose(inner, key, task, search.populations[self.index].search)
        variables, live = batch.variables, jnp.ones(inner.batch_size, bool) if batch.live is None else batch.live
        if isinstance(variables, Lazy) and not self.part:
            founders = task.layout.sample(birth_key, inner.initial_size, origin=search.origin)
            variables = _offspring_or_founders(search.started[self.index], variables, founders)
            live = jnp.where(search.started[self.index], live, np.arange(len(live)) < len(founders))
        elif not self.part:
            rows = np.arange(self.batch_size)
            if self.batch_size > inner.batch_size:
                variables, live = take((variables, live), np.minimum(rows, inner.batch_size - 1))
                live &= rows < inner.batch_size
            born = task.layout.sample(birth_key, self.batch_size, origin=search.origin), rows < inner.initial_size
            variables, live = where(search.started[self.index], (variables, live), born)
        return Batch(variables, (batch.notes, live), live)

    def update(self, task: Task, search: GrowingState, offspring: Population, notes: Any) -> GrowingState:
        inner, started = self.inner, search.started[self.index]
        own = inner.update(task, search.populations[self.index].search, _first(offspring, inner.batch_size), notes[0])
        if not self.part:
            own = where(started, own, self._begin_population(task, search, _first(offspring, inner.initial_size)))
        return self._record(task, search, own, offspring, jnp.sum(notes[1], dtype=jnp.int32), ~started)

    def _record(
        self, task: Task, state: GrowingState, own: Any, offspring: Population, made: Array, was_first: Array
    ) -> GrowingState:
        """Enter this population's new state, and have the next generation scheduled."""
        inner, index = self.inner, self.index
        members = step.survivors(inner, task, own, offspring)
        mean, incumbent, holder = members.score.mean(), state.incumbent, state.holder
        if incumbent is not None:
            holder = jnp.where((holder == index) & was_first, -1, holder)
            leads = (mean.no_worse_than(incumbent.score) | (holder == index)) & ~mean.failed
            incumbent, holder = where(leads, (task.best_of(members).replace(score=mean), index), (incumbent, holder))
        here = np.arange(len(state.started)) == index
        state = state.with_search(index, own).replace(
            started=state.started | here,
            means=where(here, jax.tree.map(lambda array: array[None], mean), state.means),
            incumbent=incumbent,
            holder=holder,
            readings={"population": jnp.asarray(self.growing.sizes[index], float)} | inner.readings(own),
        )
        return self.growing.schedule(task, state, Generation(index, inner, own, offspring, members, made, was_first))

    def steer(self, task: Task, search: GrowingState, offspring: Population, best: Population) -> GrowingState:
        bred = _first(offspring, self.inner.batch_size)
        return search.with_search(self.index, self.growing.steer_inner(task, search, self, bred, best))

    def refine(self, task: Task, search: GrowingState, answer: Population, evaluate: Evaluate, goal: Array) -> Refined:
        return self.growing.refine_inner(task, search, self, answer, evaluate, goal)


def _first(population: Population, rows: int) -> Population:
    if rows == len(population):
        return population
    return jax.tree.map(lambda one: one.take(jnp.arange(rows)) if isinstance(one, Lazy) else one[:rows], population)


def _offspring_or_founders(has_started: Array, offspring: Lazy, founders: Variables) -> Lazy:
    """The offspring, or before the start the founders, of which the last fills the batch."""

    def chunk(has_started: Array, bred: Partial, founders: Variables, index: Array | int, size: int) -> Variables:
        rows = jnp.minimum(index * size + jnp.arange(size), len(founders) - 1)
        return where(has_started, bred(index, size), take(founders, rows))

    return Lazy(len(offspring), Partial(chunk, has_started, offspring.chunk, founders))


def growing_sizes(first: int, growth: float, largest: int) -> list[int]:
    """Sizes that grow by this factor, and end at the largest."""
    sizes = [first]
    while growth > 1 and sizes[-1] < largest:
        sizes.append(min(math.ceil(sizes[-1] * growth), largest))
    return sizes
