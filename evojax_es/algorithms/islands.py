"""The island model: populations that evolve apart, and now and then send their best around a ring."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from evojax_es import selection
from evojax_es.algorithms.populations.de import DE
from evojax_es.core import step
from evojax_es.core.algorithm import Algorithm, Wrapper, catalogue, inner_algorithm
from evojax_es.core.comparison import Population, Score, join, take
from evojax_es.core.fields import count, number, refusal
from evojax_es.core.node import Node
from evojax_es.core.state import Batch, Spread
from evojax_es.core.task import Task
from evojax_es.evaluation import sharding
from evojax_es_kernels import ordering, random


class Island(Spread):
    """One population."""

    search: Any  # the inner algorithm's state
    incumbent: Population | None  # its best so far, if the inner algorithm goes back there from a plateau


class IslandsState(Node):
    """The state of `Islands`."""

    islands: Island  # every array has a leading axis of islands
    waited: Array  # generations since the last migration


class Islands(Wrapper):
    """Several populations of one algorithm, whose best members migrate around a ring.

    A generation is one of every island, so a batch has the first island's candidates, then the second's, and so on.
    A migrant is a copy, with all that belongs to it, such as its step sizes. It replaces one of the next island's
    worst members if it is better. For example, `Islands(DE(population=20), islands=8, every=50)`.
    """

    has_phases = False
    spreads = True

    inner: Algorithm = inner_algorithm(DE(), "The algorithm of each island. Its population is that of one island.")
    islands: int = count(4, "The number of populations.")
    every: float = number(25, "Generations between two migrations; inf for none.", at_least=1, infinite=True)
    migrants: int = count(1, "The best members that each island sends to the next.", at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not _can_migrate(type(self.inner)):
            fitting = ", ".join(name for name, kind in catalogue().items() if _can_migrate(kind))
            wrappers = ". Restarts and Polish go outside, as in Restarts(Islands(DE()))"
            raise ValueError(
                "Islands needs an algorithm that keeps one population of fixed size, which "
                f"{type(self.inner).__name__} does not; these do: {fitting}, and your own if it has a method migrate"
                + (wrappers if isinstance(self.inner, Wrapper) else "")
            )

    def resolve(self, task: Task) -> Self:
        resolved = super().resolve(task)
        if self.migrants > (members := resolved.inner.initial_size):
            raise refusal("Islands.migrants", self.migrants, f"at most an island's population, {members}")
        return resolved

    @property
    def in_turn(self) -> bool:  # type: ignore[override]
        return self.inner.in_turn

    @property
    def ends_when_idle(self) -> bool:  # type: ignore[override]
        return self.inner.ends_when_idle

    @property
    def batch_size(self) -> int:
        return self.islands * self.inner.batch_size

    @property
    def initial_size(self) -> int:
        return self.islands * self.inner.initial_size

    @property
    def population_size(self) -> int | None:
        return self.inner.population_size

    def resized(self, size: int) -> Self:
        return self.replace(inner=self.inner.resized(size))

    def for_budget(self, evaluations: int | None) -> Self:
        return super().for_budget(evaluations and max(evaluations // self.islands, 1))

    def prepare(self, key: Array, task: Task) -> Any:
        def prepare(inner: Algorithm, task: Task, key: Array) -> Any:
            return inner.prepare(key, task)

        return self._each(task, prepare, _whole(task, random.split(key, self.islands)))

    def start(self, task: Task, population: Population, prepared: Any = None) -> IslandsState:
        return IslandsState(self._each(task, _start, self._by_island(task, population), prepared), jnp.int32(0))

    def propose(self, key: Array, task: Task, search: IslandsState) -> Batch:
        def propose(inner: Algorithm, task: Task, key: Array, island: Island) -> Batch:
            return step.propose(inner, key, task, island.search)

        batch = self._each(task, propose, _whole(task, random.split(key, self.islands)), search.islands)
        return Batch(_joined(batch.variables), batch.notes, _whole(task, _joined(batch.live)))

    def update(self, task: Task, search: IslandsState, offspring: Population, notes: Any) -> IslandsState:
        offspring = self._by_island(task, offspring)
        islands = self._each(task, _update, search.islands, offspring, notes)
        if not self.migrants or self.islands == 1:
            return search.replace(islands=islands)

        def migrate(islands: Island) -> Island:
            emigrants = self._each(task, partial(_emigrants, count=self.migrants), islands)
            immigrants = jax.tree.map(lambda array: jnp.roll(array, 1, axis=0), emigrants)
            return self._each(task, _admit, islands, immigrants, offspring)

        waited = search.waited + 1
        is_due = waited.astype(float) >= jnp.asarray(self.every, float)
        return IslandsState(lax.cond(is_due, migrate, lambda islands: islands, islands), jnp.where(is_due, 0, waited))

    def steer(self, task: Task, search: IslandsState, offspring: Population, best: Population) -> IslandsState:
        """`update` has steered each island by its own best. The global best would pull all to one point."""
        return search

    def refocus(self, task: Task, search: IslandsState, best: Population, factors: Array) -> IslandsState:
        def refocus(inner: Algorithm, task: Task, island: Island, best: Population, factors: Array) -> Island:
            return island.replace(search=inner.refocus(task, island.search, best, factors))

        copies = jax.tree.map(lambda array: lax.broadcast(array, (self.islands,)), (best, factors))
        return search.replace(islands=self._each(task, refocus, search.islands, *copies))

    def survivors(self, task: Task, search: IslandsState, latest: Population) -> Population:
        members = _joined(self._each(task, step.survivors, search.islands.search, self._by_island(task, latest)))
        return members.replace(score=_whole(task, members.score))

    def has_converged(self, task: Task, search: IslandsState) -> Array:
        return self._each(task, type(self.inner).has_converged, search.islands.search).all()

    def readings(self, search: IslandsState) -> dict[str, Array]:
        readings = jax.vmap(self.inner.readings)(search.islands.search)
        return {name: values.astype(float).mean() for name, values in readings.items()}

    def _each(self, task: Task, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(inner, task, *arguments)` for every island, on the device that keeps it."""

        def together(inner: Algorithm, task: Task, arguments: tuple[Any, ...]) -> Any:
            return jax.vmap(partial(function, inner, task))(*arguments)

        if task.mesh is None:
            return together(self.inner, task, arguments)
        if self.islands % task.mesh.size:
            raise refusal("Islands.islands", self.islands, f"a multiple of the {task.mesh.size} devices")
        return sharding.in_shares(task.mesh, Partial(together, self.inner, task.replace(mesh=None)), arguments)

    def _by_island(self, task: Task, population: Population) -> Population:
        """Equal shares, in order. If `x0` brought a few rows too many for that, the worst are left out."""
        population = population.replace(score=_whole(task, population.score))
        each, surplus = divmod(len(population), self.islands)
        if surplus:
            population = take(population, jnp.sort(_best_rows(population.score, each * self.islands)))
        return jax.tree.map(lambda array: array.reshape(self.islands, each, *array.shape[1:]), population)


def _can_migrate(kind: type[Algorithm]) -> bool:
    return kind.migrate is not Algorithm.migrate


def _start(inner: Algorithm, task: Task, founders: Population, prepared: Any) -> Island:
    is_steered = task.keeps_best and inner.steers
    return Island(inner.begin(task, founders, prepared), founders.best() if is_steered else None)


def _update(inner: Algorithm, task: Task, island: Island, offspring: Population, notes: Any) -> Island:
    search = inner.update(task, island.search, offspring, notes)
    if island.incumbent is None:
        return Island(search, None)
    best = inner.report(task, search, offspring, island.incumbent)
    return Island(inner.steer(task, search, offspring, best), best)


def _emigrants(inner: Algorithm, task: Task, island: Island, count: int) -> Any:
    members = _members(inner, task, island.search)
    return take(members, _best_rows(_score_in(members), count))


def _admit(inner: Algorithm, task: Task, island: Island, immigrants: Any, latest: Population) -> Island:
    search = inner.migrate(task, island.search, partial(_with_immigrants, immigrants))
    if island.incumbent is None:
        return Island(search, None)
    members = step.survivors(inner, task, search, latest)
    return Island(search, inner.report(task, search, members, island.incumbent))


def _whole(task: Task, small: Any) -> Any:
    """On every device. XLA would divide these too, and send a message for each sum over them."""
    return lax.with_sharding_constraint(small, sharding.whole_on_each(task.mesh)) if task.mesh else small


def _joined(by_island: Any) -> Any:
    return jax.tree.map(lambda array: lax.collapse(array, 0, 2), by_island)


def _members(algorithm: Algorithm, task: Task, search: Any) -> Any:
    """What `migrate` passes to its exchange."""
    shown = []

    def look(members: Any) -> Any:
        shown.append(members)
        return members

    algorithm.migrate(task, search, look)
    if len(shown) != 1:
        raise ValueError(f"migrate must give exchange a pytree exactly once, and did so {len(shown)} times")
    return shown[0]


def _score_in(members: Any) -> Score:
    parts = jax.tree.leaves(members, is_leaf=lambda node: isinstance(node, Score))
    scores = [part for part in parts if isinstance(part, Score)]
    rows = {jnp.shape(array)[:1] for array in jax.tree.leaves(members)}
    if len(scores) != 1 or len(rows) != 1 or scores[0].objectives.ndim != 2:
        raise ValueError(
            "migrate must give exchange a pytree with one Score, in which every array has a row for each member, "
            f"got {members!r}"
        )
    return scores[0]


def _best_rows(score: Score, count: int) -> Array:
    return selection.truncation(score.comparable, count, score.violation)


def _with_immigrants(immigrants: Any, members: Any) -> Any:
    """Of both together the worst leave, an immigrant if there is a tie. The members that stay keep their rows."""
    pool = join(_score_in(members), _score_in(immigrants))
    size, total = len(_score_in(members).objectives), len(pool.objectives)
    leaving = jnp.sort(_best_rows(pool, total)[size:])
    is_turned_away = jnp.zeros(total, bool).at[leaving].set(True)[size:]
    # The members that leave come first, as do the immigrants that stay. The other rows are out of range.
    staying = take(immigrants, ordering.order([is_turned_away]))
    return jax.tree.map(lambda old, new: old.at[leaving].set(new, mode="drop"), members, staying)
