"""Populations of growing size that take turns, at the cost of only those in use.

Each *level* of a ladder is a population, and a generation at one level has fixed shapes: a `Rung`. The levels come in
*stages*. A stage is one program, and is compiled and given memory only when a run needs it.
"""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core import steps
from evojax_es.core.algorithm import Algorithm, Wrapper
from evojax_es.core.comparison import Population, Score, take, where
from evojax_es.core.fields import is_traced, refusal
from evojax_es.core.layout import Variables
from evojax_es.core.node import Node, static
from evojax_es.core.state import Batch, State, WithMean
from evojax_es.core.task import Task
from evojax_es_kernels import random
from evojax_es_kernels.platform import compiled


class Level(Node):
    """A population: the inner algorithm's state, and what that prepared."""

    search: Any
    prepared: Any


class Turn(NamedTuple):
    """A generation that was just made."""

    level: int
    search: Any
    offspring: Score
    members: Score
    evaluations: Array
    was_first: Array


class Climb(WithMean):
    """A ladder's state."""

    levels: tuple[Level, ...]  # as far as the stages reached
    due: Array  # the level that makes the next generation
    started: Array  # for every level, whether it has a population; if not, its next generation is a random one
    means: Score  # for every level, of its members
    plan: Any  # the subclass's own
    incumbent: Population | None  # if stochastic: the best member of the population with the best mean, and that mean
    holder: Array  # that population's level, or −1 if it is gone
    readings: dict[str, Array]
    key: Array
    origin: Array | None  # the reals of the best initial point, where those without a range start

    def mean_candidate(self, task: Task) -> Variables | None:
        """That of the population whose latest members were the best."""
        if not isinstance(self.levels[0].search, WithMean):
            return None
        means = [level.search.mean_candidate(task) for level in self.levels]
        return take(jax.tree.map(lambda *arrays: jnp.stack(arrays), *means), self.means.argbest())

    def with_search(self, level: int, search: Any) -> Self:
        """The state with another one of the inner algorithm at this level."""
        return self.replace(
            levels=(*self.levels[:level], self.levels[level].replace(search=search), *self.levels[level + 1 :])
        )


class Ladder(Wrapper):
    """The base of the algorithms that grow their populations. A subclass gives `sizes`, `stages` and a schedule."""

    abstract = True
    ends_when_idle = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.inner, Wrapper):
            raise refusal(f"{type(self).__name__}.inner", self.inner, "an algorithm that wraps no other")

    @property
    def sizes(self) -> list[int]:
        """Each level's population."""
        raise NotImplementedError

    @property
    def stages(self) -> list[range]:
        """The levels in each stage. A run that is due beyond a stage never returns to a level that the next lacks."""
        raise NotImplementedError

    def first_plan(self, task: Task) -> Any:
        """The schedule's own state."""
        raise NotImplementedError

    def schedule(self, task: Task, climb: Climb, turn: Turn) -> Climb:
        """Set `plan` and `due` after a generation. To start a level afresh, clear its `started`."""
        raise NotImplementedError

    def first_steps(self, task: Task, climb: Climb) -> Array | None:
        """Factors for the steps of a population that starts now, one for each real, if they are not all 1."""
        return None

    def steer_level(self, task: Task, climb: Climb, level: int, offspring: Population, best: Population) -> Any:
        """The level's state after a generation, given the best candidate of the whole run."""
        return climb.levels[level].search

    def misfit(self, task: Task) -> str | None:
        return "several objectives" if task.objectives > 1 else super().misfit(task)

    def at(self, level: int) -> "Rung":
        """The fixed-shape algorithm that makes a generation at this level."""
        return Rung(self, level)

    @property
    def batch_size(self) -> int:
        return self.at(0).batch_size

    @property
    def initial_size(self) -> int:
        return self.at(0).initial_size

    def upcoming(self, search: Climb) -> Array:
        return take(jnp.array([self.at(level).batch_size for level in range(len(self.sizes))], jnp.int32), search.due)

    def readings(self, search: Climb) -> dict[str, Array]:
        return search.readings

    def prepare(self, key: Array, task: Task) -> tuple[Array, list[Any]]:
        words = random.words_of(key)
        return words, [self._prepare_level(words, task, level) for level in self.stages[0]]

    def _prepare_level(self, words: Array, task: Task, level: int) -> Any:
        return self.at(level).inner.prepare(random.split(random.key_of(words), level + 1)[level], task)

    def start(self, task: Task, population: Population, prepared: Any = None) -> Climb:
        words, preparations = prepared
        reals = population.best().variables.real
        blank = Climb(
            levels=tuple(self.at(level).blank(task, one) for level, one in enumerate(preparations)),
            due=jnp.int32(0),
            started=jnp.zeros(len(self.sizes), bool),
            means=task.unknown(len(self.sizes)),
            plan=self.first_plan(task),
            incumbent=population.best().replace(score=take(task.unknown(1), 0)) if task.stochastic else None,
            holder=jnp.int32(-1),
            readings={},
            key=words,
            origin=None if reals is None else reals[None],
        )
        search = self.at(0).begin_level(task, blank, population)
        return self.at(0).record(task, blank, search, population, jnp.int32(len(population)), jnp.bool(True))

    def widen(self, task: Task, search: Climb, count: int) -> Climb:
        """The state with room for so many levels."""
        new = range(len(search.levels), count)
        added = [self.at(level).blank(task, self._prepare_level(search.key, task, level)) for level in new]
        return search.replace(levels=(*search.levels, *added))

    def survivors(self, task: Task, search: Climb, latest: Population) -> Population:
        assert search.incumbent is not None
        return search.incumbent.as_batch()

    def ask(self, state: State) -> tuple[Any, State]:
        """The next batch, whose size is that of the population whose turn it is. Not under `jit` or `vmap`."""
        if (
            state.initial is not None
            and not is_traced(state.key)
            and int(state.initial.told) >= len(state.initial.population)
        ):
            state = state.replace(initial=None)
        rung = self._due(state)
        if rung.level >= len(state.search.levels):
            state = state.replace(search=_widen(rung.ladder, state.task, state.search, rung.level + 1))
        return steps.ask(rung, state)

    def tell(self, state: State, values: Any) -> State:
        return steps.tell(self._due(state), state, values)

    def _due(self, state: State) -> "Rung":
        if is_traced(state.search.due):
            raise ValueError(f"{type(self).__name__}'s batches change size: under jit or vmap, use run")
        return self.at(0 if state.initial else int(state.search.due))


@compiled("count")
def _widen(ladder: Ladder, task: Task, search: Climb, count: int) -> Climb:
    return ladder.resolve(task).for_budget(None).widen(task, search, count)


class Rung(Algorithm):
    """A generation of a ladder at one level."""

    abstract = True
    ends_when_idle = False

    ladder: Ladder
    level: int = static()

    @property
    def inner(self) -> Algorithm:
        """The ladder's inner algorithm, at this level's size."""
        return self.ladder.inner.resized(self.ladder.sizes[self.level])

    def resolve(self, task: Task) -> Self:
        return self.replace(ladder=self.ladder.resolve(task))

    def for_budget(self, evaluations: int | None) -> Self:
        return self.replace(ladder=self.ladder.for_budget(evaluations))

    @property
    def batch_size(self) -> int:
        inner = self.inner
        return max(inner.batch_size, inner.initial_size)

    @property
    def initial_size(self) -> int:
        return self.inner.initial_size

    def blank(self, task: Task, prepared: Any) -> Level:
        """A level that has not started."""

        def begin() -> Any:
            variables = task.layout.sample(jax.random.key(0), self.initial_size)
            return self.inner.begin(task, Population(variables, task.unknown(self.initial_size)), prepared)

        return Level(jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), jax.eval_shape(begin)), prepared)

    def start(self, task: Task, population: Population, prepared: Any = None) -> Climb:
        return self.ladder.start(task, population, prepared)

    def begin_level(self, task: Task, climb: Climb, population: Population) -> Any:
        """The inner algorithm's state for a population that starts."""
        search = self.inner.begin(task, population, climb.levels[self.level].prepared)
        factors = self.ladder.first_steps(task, climb)
        return search if factors is None else self.inner.refocus(task, search, population.best(), factors)

    def steer(self, task: Task, search: Climb, offspring: Population, best: Population) -> Climb:
        bred = jax.tree.map(lambda array: array[: self.inner.batch_size], offspring)
        return search.with_search(self.level, self.ladder.steer_level(task, search, self.level, bred, best))

    def propose(self, key: Array, task: Task, search: Climb) -> Batch:
        inner, (birth_key, key) = self.inner, random.split(key, 2)
        batch = steps.propose(inner, key, task, search.levels[self.level].search)
        rows, started = np.arange(self.batch_size), search.started[self.level]
        bred = batch.variables, jnp.ones(inner.batch_size, bool) if batch.live is None else batch.live
        if self.batch_size > inner.batch_size:
            variables, live = take(bred, np.minimum(rows, inner.batch_size - 1))
            bred = variables, live & (rows < inner.batch_size)
        born = (
            task.layout.sample(birth_key, self.batch_size, origin=search.origin),
            jnp.asarray(rows < inner.initial_size),
        )
        variables, live = where(started, bred, born)
        return Batch(variables, (batch.notes, live), live)

    def update(self, task: Task, search: Climb, offspring: Population, notes: Any) -> Climb:
        inner, level, started = self.inner, search.levels[self.level], search.started[self.level]
        bred, born = (jax.tree.map(lambda a, n=n: a[:n], offspring) for n in (inner.batch_size, inner.initial_size))
        own = where(started, inner.update(task, level.search, bred, notes[0]), self.begin_level(task, search, born))
        return self.record(task, search, own, offspring, jnp.sum(notes[1], dtype=jnp.int32), ~started)

    def record(self, task: Task, climb: Climb, own: Any, offspring: Population, made: Array, was_first: Array) -> Climb:
        """Enter this level's new state, and let the ladder schedule the next generation."""
        inner, level = self.inner, self.level
        members = steps.survivors(inner, task, own, offspring)
        mean, incumbent, holder = members.score.mean(), climb.incumbent, climb.holder
        if incumbent is not None:
            holder = jnp.where((holder == level) & was_first, -1, holder)
            leads = (mean.no_worse_than(incumbent.score) | (holder == level)) & ~mean.failed
            incumbent, holder = where(leads, (members.best().replace(score=mean), level), (incumbent, holder))
        here = np.arange(len(climb.started)) == level
        climb = climb.with_search(level, own).replace(
            started=climb.started | here,
            means=where(here, jax.tree.map(lambda array: array[None], mean), climb.means),
            incumbent=incumbent,
            holder=holder,
            readings=inner.readings(own) | {"population": jnp.asarray(self.ladder.sizes[level], float)},
        )
        return self.ladder.schedule(task, climb, Turn(level, own, offspring.score, members.score, made, was_first))

    def survivors(self, task: Task, search: Climb, latest: Population) -> Population:
        return self.ladder.survivors(task, search, latest)

    def upcoming(self, search: Climb) -> Array:
        return self.ladder.upcoming(search)

    def readings(self, search: Climb) -> dict[str, Array]:
        return search.readings


def growing_sizes(first: int, growth: float, largest: int) -> list[int]:
    """Sizes that grow by this factor, and end at the largest."""
    sizes = [first]
    while growth > 1 and sizes[-1] < largest:
        sizes.append(min(math.ceil(sizes[-1] * growth), largest))
    return sizes
