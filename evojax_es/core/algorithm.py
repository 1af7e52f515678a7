"""The protocol: an algorithm says how it starts, proposes and updates, and gets init, ask and tell for that."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.core import wide
from evojax_es.core.comparison import Evaluation, Population, Score, take, where
from evojax_es.core.fields import refusal
from evojax_es.core.layout import KINDS, Variables
from evojax_es.core.node import Node
from evojax_es.core.problem import Problem
from evojax_es.core.state import ASKED, TOLD, Batch, Initial, State
from evojax_es.core.task import Task, as_evaluation
from evojax_es_kernels import random
from evojax_es_kernels.packing import Packed, pack, unpack
from evojax_es_kernels.platform import compiled, in_one_piece, is_tracing


class Algorithm(Node):
    """The base of every algorithm. A subclass is a frozen dataclass and a pytree.

    A subclass gives `batch_size`, `start`, `propose` and `update`. It always minimizes, and compares through `Score`.
    """

    kinds: ClassVar[tuple[str, ...]] = ("real",)
    several_objectives: ClassVar[bool] = False
    needs_bounds: ClassVar[bool] = False
    ends_when_idle: ClassVar[bool] = True  # a generation without a live row ends the run
    uneven: ClassVar[bool] = False  # its runs differ so much in cost that a CPU does better to take them in turn
    costly_start: ClassVar[bool] = False  # one run's start fills a core's cache
    abstract: ClassVar[bool]  # set on a class that only serves as a base

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if "check" in field.metadata and not (value is None and field.default is None):
                self._set(**{field.name: field.metadata["check"](f"{type(self).__name__}.{field.name}", value)})

    def misfit(self, task: Task) -> str | None:
        """What this algorithm cannot handle in the task, if anything."""
        if task.objectives > 1 and not self.several_objectives:
            return "several objectives"
        unfit = [kind for kind in KINDS if kind in task.layout.kinds and kind not in self.kinds]
        if unfit:
            return " or ".join(unfit) + " variables"
        unbounded = self.needs_bounds and "real" in task.layout.kinds and not np.all(task.layout.finite)
        return "reals without bounds" if unbounded else None

    def defaults(self, task: Task) -> dict[str, Any]:
        """The values of the fields left at `None`, which follow the problem."""
        return {}

    @property
    def batch_size(self) -> int:
        """The number of rows that `propose` returns."""
        raise NotImplementedError

    @property
    def initial_size(self) -> int:
        """The least number of rows that `start` needs."""
        return 1

    def for_budget(self, evaluations: int | None) -> Self:
        """This algorithm for a run of at most so many evaluations, if that is known. Few need to know."""
        return self

    @property
    def searcher(self) -> "Algorithm":
        """What makes the generations."""
        return self

    @property
    def gradient_steps(self) -> int:
        """The evaluations held back for after the last generation."""
        return 0

    @property
    def population_size(self) -> int | None:
        """What `resized` changes, if anything."""
        return vars(self).get("population", vars(self).get("offspring"))

    def has_converged(self, task: Task, search: Any) -> Array:
        """Whether the algorithm knows that it can get no further."""
        return jnp.bool(False)

    def resized(self, size: int) -> Self:
        """This algorithm, its defaults filled in, with another population size."""
        return self.replace(**{name: size for name in ("population", "offspring") if name in vars(self)})

    def upcoming(self, search: Any) -> Array | int:
        """The most evaluations that the next generation can make."""
        return self.batch_size

    def readings(self, search: Any) -> dict[str, Array]:
        """Scalars for the history, by name."""
        return {}

    def prepare(self, key: Array, task: Task) -> Any:
        """Costly work that needs no evaluation, done once. `start` gets what it gives as a third argument."""
        return None

    def start(self, task: Task, population: Population) -> Any:
        """The algorithm's own state, from the evaluated initial population."""
        raise NotImplementedError

    def begin(self, task: Task, population: Population, prepared: Any) -> Any:
        """`start`, with what was prepared if anything was."""
        return self.start(task, population, *([] if prepared is None else [prepared]))

    def propose(self, key: Array, task: Task, search: Any) -> Batch:
        """The next candidates, all inside the space."""
        raise NotImplementedError

    def update(self, task: Task, search: Any, offspring: Population, notes: Any) -> Any:
        """The algorithm's own state after a generation. Rows that were not live come as failures."""
        raise NotImplementedError

    def survivors(self, task: Task, search: Any, latest: Population) -> Population:
        """The answer where best-so-far is none: for several objectives, or (its best row) for a stochastic one."""
        return latest

    def resolve(self, task: Task) -> Self:
        """This algorithm with every default filled in, or an error if it does not fit the task."""
        if misfit := self.misfit(task):
            fitting = ", ".join(name for name, other in catalogue().items() if not other().misfit(task))
            raise ValueError(f"{type(self).__name__} cannot handle {misfit}; these can: {fitting}")
        missing = {name: value for name, value in self.defaults(task).items() if getattr(self, name) is None}
        resolved = self.replace(**missing) if missing else self
        for field in dataclasses.fields(self):
            if "check" in field.metadata and np.ndim(value := getattr(self, field.name)):
                raise ValueError(f"{field.name} must be one number, got {value}: use sweep or jax.vmap for several")
        return resolved

    def init(self, key: Array, problem: Problem, x0: Any = None) -> State:
        """The state before any evaluation. `x0`, a point or a batch in the user's structure, is asked first."""
        task, _ = problem.prepare()
        return _init(self.resolve(task), task, key, task.layout.check_start(x0))

    def ask(self, state: State) -> tuple[Any, State]:
        """The next batch of candidates. `state.live` marks the rows that count."""
        if is_tracing():
            return ask(self, state)
        parcel = state.parcel_for(self)
        arrays, changes = _ask_packed(parcel.fixed, parcel.told, state.key)
        return parcel.form.assemble(arrays), state.with_parcel(parcel, *changes)

    def tell(self, state: State, values: Any) -> State:
        """Learn the values of the last `ask`: an array or an `Evaluation`, with a row for each candidate."""
        if is_tracing():
            return tell(self, state, values)
        parcel, key, live = state.parcel_for(self), state.key, state.live
        told = _tell_packed(parcel.fixed, parcel.told, key, live, state.asked, as_evaluation(values))
        return state.with_parcel(parcel._replace(told=told), key, live, None)


def inner_algorithm(default: Algorithm, help: str) -> Any:
    """A wrapper's field."""
    return dataclasses.field(default=default, metadata={"help": help})


class Wrapper(Algorithm):
    """The base of the algorithms that run another one."""

    abstract = True

    inner: Algorithm

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.inner, Algorithm):
            raise refusal(f"{type(self).__name__}.inner", self.inner, "an algorithm such as GA() or CMAES()")

    def misfit(self, task: Task) -> str | None:
        return self.inner.misfit(task)

    def resolve(self, task: Task) -> Self:
        return super(Wrapper, self.replace(inner=self.inner.resolve(task))).resolve(task)

    def for_budget(self, evaluations: int | None) -> Self:
        return self.replace(inner=self.inner.for_budget(evaluations))


def catalogue() -> dict[str, type[Algorithm]]:
    """The library's algorithms, by name."""

    def descendants(base: type[Algorithm]) -> Iterator[type[Algorithm]]:
        for child in base.__subclasses__():
            yield from (child, *descendants(child))

    ours = (
        child
        for child in descendants(Algorithm)
        if child.__module__.startswith("evojax_es.") and not vars(child).get("abstract")
    )
    return {child.__name__: child for child in sorted(ours, key=lambda child: child.__name__)}


def draw_initial(algorithm: Algorithm, task: Task, key: Array, x0: Sequence[Any] | None) -> tuple[Array, Variables]:
    """The words of the run's key, and the initial candidates."""
    # Scrambled, since the run counts up from it and the next seed must not be its next key.
    (run_key,) = random.split(key, 1)
    return random.words_of(run_key), task.layout.sample(run_key, algorithm.initial_size, x0)


def prepare(algorithm: Algorithm, task: Task, words: Array) -> Any:
    """What the algorithm prepares, from a key that the run never counts up to."""
    return algorithm.prepare(random.key_of(words.at[0].subtract(np.uint32(1))), task)


def begin(algorithm: Algorithm, task: Task, words: Array, population: Population, told: Array, prepared: Any) -> State:
    """The state once the rows `told` of the initial population are evaluated."""
    search = algorithm.begin(task, population, prepared)
    counts = _count(jnp.zeros((3, 2), jnp.uint32), population.score, told, generations=0)
    answer = _answer(algorithm, task, search, population, None)
    return State(words, task, search, answer, counts, jnp.zeros(algorithm.batch_size, bool), None, None)


def ask_offspring(algorithm: Algorithm, state: State) -> State:
    """`ask`, after the initial population."""
    # Threefry is a cipher: consecutive keys give unrelated draws, so counting replaces a split.
    words = wide.add(state.key, 1)
    batch = algorithm.propose(random.key_of(words), state.task, state.search)
    live = jnp.ones(algorithm.batch_size, bool) if batch.live is None else batch.live
    return state.replace(key=words, live=live, asked=batch)


def tell_offspring(algorithm: Algorithm, state: State, score: Score) -> State:
    """`tell`, after the initial population."""
    assert state.asked is not None
    offspring = Population(state.asked.variables, score.only(state.live))
    search = algorithm.update(state.task, state.search, offspring, state.asked.notes)
    answer = _answer(algorithm, state.task, search, offspring, state.answer)
    counts = _count(state.counts, score, state.live, generations=1)
    return state.replace(search=search, answer=answer, counts=counts, asked=None)


def _answer(algorithm: Algorithm, task: Task, search: Any, latest: Population, before: Population | None) -> Population:
    if task.objectives > 1:
        return algorithm.survivors(task, search, latest)
    if task.stochastic:
        return algorithm.survivors(task, search, latest).best()
    best = latest.best()
    return best if before is None else where(best.score.beats(before.score), best, before)


def _count(counts: Array, score: Score, live: Array, generations: int) -> Array:
    rows = live.astype(jnp.int32), (live & score.failed).astype(jnp.int32)
    # One kernel, where two sums would compile to eight.
    evaluations, failures = lax.reduce(rows, (np.int32(0),) * 2, lambda a, b: (a[0] + b[0], a[1] + b[1]), (0,))
    return wide.add(counts, jnp.stack([evaluations, jnp.int32(generations), failures]))


@compiled()
def _init(algorithm: Algorithm, task: Task, key: Array, x0: Sequence[Any] | None) -> State:
    words, variables = draw_initial(algorithm, task, key, x0)
    population = Population(variables, task.unknown(len(variables)))
    prepared = prepare(algorithm, task, words)
    state = begin(algorithm, task, words, population, jnp.zeros(len(variables), bool), prepared)
    return _strongly_typed(state.replace(initial=Initial(population, jnp.int32(0), prepared)))


def ask(algorithm: Algorithm, state: State) -> tuple[Any, State]:
    """`Algorithm.ask`, on a state that is not packed."""
    arrays, changes = _ask(algorithm, state)
    return state.task.layout.assemble(arrays), state.replace(**changes)


def tell(algorithm: Algorithm, state: State, values: Any) -> State:
    """`Algorithm.tell`, on a state that is not packed."""
    return state.replace(asked=None, **_tell(algorithm, state, as_evaluation(values)))


@compiled()
@in_one_piece
def _ask_packed(fixed: Packed, told: Packed, key: Array) -> tuple[list[Any], list[Any]]:
    algorithm, task = unpack(fixed)
    arrays, changes = _ask(algorithm, State(key, task, live=None, asked=None, **unpack(told)))  # type: ignore[arg-type]
    return arrays, [changes[name] for name in ASKED]


@compiled()
@in_one_piece
def _tell_packed(
    fixed: Packed, told: Packed, key: Array, live: Array, asked: Batch | None, values: Evaluation
) -> Packed:
    algorithm, task = unpack(fixed)
    return pack(_tell(algorithm, State(key, task, live=live, asked=asked, **unpack(told)), values))


@compiled()
def _ask(algorithm: Algorithm, state: State) -> tuple[list[Any], dict[str, Any]]:
    algorithm = algorithm.resolve(state.task).for_budget(None)
    asked = ask_offspring(algorithm, state)
    batch = asked.asked
    assert batch is not None
    if (initial := state.initial) is not None:
        rows = initial.told + lax.iota("int32", algorithm.batch_size)
        size = len(initial.population)
        first = take(initial.population.variables, jnp.minimum(rows, size - 1)), rows < size, state.key
        variables, live, key = where(initial.pending, first, (batch.variables, asked.live, asked.key))
        batch = batch.replace(variables=variables)
        asked = asked.replace(key=key, live=live, asked=batch)
    return state.task.layout.decode(batch.variables), asked.part(ASKED)


@compiled()
def _tell(algorithm: Algorithm, state: State, values: Evaluation) -> dict[str, Any]:
    if state.asked is None:
        raise ValueError("tell needs the state that ask returned, and each ask takes one tell")
    algorithm = algorithm.resolve(state.task).for_budget(None)
    score = state.task.score(values, algorithm.batch_size)
    if (initial := state.initial) is None:
        return _strongly_typed(tell_offspring(algorithm, state, score)).part(TOLD)

    def tell_initial() -> State:
        size = len(initial.population)
        rows = initial.told + lax.iota("int32", algorithm.batch_size)
        scores = jax.tree.map(lambda old, new: old.at[rows].set(new, mode="drop"), initial.population.score, score)
        population, told = initial.population.replace(score=scores), jnp.minimum(rows[-1] + 1, size)
        begun = begin(algorithm, state.task, state.key, population, lax.iota("int32", size) < told, initial.prepared)
        return begun.replace(live=state.live, initial=Initial(population, told, initial.prepared))

    told = lax.cond(initial.pending, tell_initial, lambda: tell_offspring(algorithm, state, score))
    return _strongly_typed(told).part(TOLD)


def _strongly_typed(state: State) -> State:
    """An array made from a Python number is weakly typed until it is updated, which would cost a second trace."""
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype) if jax.typeof(leaf).weak_type else leaf, state)
