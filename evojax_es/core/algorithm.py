"""The protocol: an algorithm says how it starts, proposes and updates, and gets init, ask and tell for that."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core import ask_tell, plateaus, points, resolution, step
from evojax_es.core.comparison import Population, Score, where
from evojax_es.core.fields import check_choice, refusal
from evojax_es.core.layout import KINDS, Layout, Variables
from evojax_es.core.node import Node
from evojax_es.core.problem import Problem
from evojax_es.core.state import Batch, State
from evojax_es.core.task import Task

_FLOAT64 = {
    "check": partial(check_choice, options=(False, True)),
    "static": True,
    "help": "Ask run and sweep for 64 bits, where they can be had.",
}


# Scores some candidates, for an algorithm that calls the objective itself. Its second argument counts the calls.
Evaluate = Callable[[Variables, Array], Score]

# Takes a population's members, and gives them back with migrants in some of the rows.
Exchange = Callable[[Any], Any]


class Refined(NamedTuple):
    """What `refine` gives."""

    search: Any
    answer: Population
    evaluations: Array
    failures: Array


class Algorithm(Node):
    """The base of every algorithm. A subclass is a frozen dataclass and a pytree.

    A subclass gives `batch_size`, `start`, `propose` and `update`. It always minimizes, and compares through `Score`.
    """

    kinds: ClassVar[tuple[str, ...]] = ("real",)
    several_objectives: ClassVar[bool] = False
    needs_bounds: ClassVar[bool] = False
    ends_when_idle: ClassVar[bool] = True  # a generation without a live row ends the run
    in_turn: ClassVar[bool] = False  # a CPU takes its runs one by one: they differ in cost, or one fills a cache
    follows_guess: ClassVar[bool] = False  # it learns each variable's scale, so `x0` may suggest them and be wrong
    spreads: ClassVar[bool] = False  # each device keeps its own share of the candidates, and of the `Spread` state
    is_differentiable: ClassVar[bool] = True  # it has no loop of unknown length, which reverse mode cannot undo
    abstract: ClassVar[bool]  # set on a class that only serves as a base

    float64: bool = dataclasses.field(default=False, kw_only=True, metadata=_FLOAT64)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if "check" in field.metadata and not (value is None and field.default is None):
                self._set(**{field.name: field.metadata["check"](f"{type(self).__name__}.{field.name}", value)})

    @classmethod
    def is_built_in(cls) -> bool:
        """Whether this is one of the library's algorithms, and not a user's."""
        return cls.__module__.startswith("evojax_es.")

    @property
    def innermost(self) -> "Algorithm":
        """The algorithm inside all wrappers."""
        return self

    @property
    def asks_for_64_bits(self) -> bool:
        """Whether this algorithm, or one inside it, has `float64` set."""
        return self.float64

    def misfit(self, task: Task) -> str | None:
        """What this algorithm cannot handle in the task, if anything."""
        if task.objectives > 1 and not self.several_objectives:
            return "several objectives"
        unfit = [kind for kind in KINDS if kind in task.layout.kinds and kind not in self.kinds]
        if unfit:
            return " or ".join(unfit) + " variables"
        unbounded = self.needs_bounds and "real" in task.layout.kinds and not task.layout.has_range.all()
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

    def is_lazy(self, task: Task) -> bool:
        """Whether `propose` gives `Lazy` candidates, which are never all in memory."""
        return False

    def factored_shapes(self, task: Task) -> list[Any] | None:
        """The shapes of one row of `Lazy.factored`, if the candidates have that form."""
        return None

    def for_budget(self, evaluations: int | None) -> Self:
        """This algorithm for a run of at most so many evaluations, if that is known. Few need to know."""
        return self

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

    def refocus(self, task: Task, search: Any, best: Population, factors: Array) -> Any:
        """The state moved to this candidate, with its steps multiplied: by one factor, or by one for each real.

        An algorithm that cannot lose its best candidate needs none.
        """
        return search

    @property
    def steers(self) -> bool:
        """Whether `steer` may change the state."""
        return type(self).refocus is not Algorithm.refocus or type(self).steer is not Algorithm.steer

    def steer(self, task: Task, search: Any, offspring: Population, best: Population) -> Any:
        """The state after `update`, given the best candidate so far. For one objective without noise."""
        return plateaus.leave(self, task, search, offspring, best) if self.steers else search

    def migrate(self, task: Task, search: Any, exchange: Exchange) -> Any:
        """For `Islands`: the state with its members replaced by `exchange(members)`.

        The members are any pytree with one `Score` in it, in which every array has a row for each member.
        """
        raise NotImplementedError

    def survivors(self, task: Task, search: Any, latest: Population) -> Population:
        """The answer where best-so-far is none: for several objectives, or (its best row) for a stochastic one."""
        return latest

    def report(self, task: Task, search: Any, latest: Population, before: Population | None) -> Population:
        """The answer after the latest generation: the best so far, under noise the incumbent, or a front."""
        if task.keeps_best:
            best = task.best_of(latest)
            return best if before is None else where(best.score.beats(before.score), best, before)
        members = step.survivors(self, task, search, task.for_algorithm(latest))
        return members if task.has_front else task.best_of(members).with_extras(latest.score.mean_extras())

    # An algorithm whose shapes change hands each generation to a phase: another algorithm, of fixed shapes.

    has_phases: ClassVar[bool] = False
    refines: ClassVar[bool] = False  # this phase calls the objective itself, through `refine`

    @property
    def stages(self) -> list[range]:
        """The phases that are compiled together. A run never goes back from one stage to a phase that it lacks."""
        return [range(1)]

    def phase(self, index: int) -> "Algorithm":
        """What makes the generations of this phase. The first also makes the initial population."""
        return self

    def due(self, search: Any) -> Array | int:
        """The phase of the next generation."""
        return 0

    def room(self, search: Any) -> int:
        """How many phases the state has room for."""
        return 1

    def with_room(self, task: Task, search: Any, phases: int) -> Any:
        """The state with room for so many phases."""
        return search

    @property
    def closing_phases(self) -> list["Algorithm"]:
        """Those that refine the answer once the search has ended. Their `batch_size` is held back from the budget."""
        return []

    def refine(self, task: Task, search: Any, answer: Population, evaluate: Evaluate, goal: Array) -> Refined:
        """Improve the answer, in at most `batch_size` evaluations, and no further than to a feasible value ≤ `goal`."""
        raise NotImplementedError

    def resolve(self, task: Task) -> Self:
        """This algorithm with every default filled in, or an error if it does not fit the task."""
        task = self._as_it_fits(task)
        if misfit := self.misfit(task):
            fitting = ", ".join(name for name, other in catalogue().items() if not other().misfit(task))
            raise ValueError(f"{type(self).__name__} cannot handle {misfit}; these can: {fitting}")
        missing = {name: value for name, value in self.defaults(task).items() if getattr(self, name) is None}
        resolved = self.replace(**missing) if missing else self
        for field in dataclasses.fields(self):
            if "check" in field.metadata and np.ndim(value := getattr(self, field.name)):
                raise ValueError(f"{field.name} must be one number, got {value}: use sweep or jax.vmap for several")
        return resolved

    def _as_it_fits(self, task: Task) -> Task:
        """Stepped variables are searched as integers, or as reals by an algorithm that takes no integers."""
        return task.replace(layout=task.layout.relaxed()) if task.layout.has_lattices and self.misfit(task) else task

    def init(self, key: Array, problem: Problem, x0: Any = None) -> State:
        """The state before any evaluation. `x0`, a point or a batch in the user's structure, is asked first."""
        if self.closing_phases:
            raise ValueError("Polish needs the objective itself, so it works with run and sweep, not with ask and tell")
        resolution.check_for_ask_and_tell(Layout.of(problem.space), problem.precision)
        task = problem.task()
        start = points.check_start(problem.space, task.layout, x0)
        resolved = self.resolve(task)
        state = ask_tell.init(resolved, resolved.task_from(task, start), key, start)
        return state.replace(carry=problem.first_carry(), first_carry=problem.first_carry())

    def task_from(self, task: Task, x0: list[Any] | None) -> Task:
        """The task as this algorithm wants it: with the scales that `x0` suggests, if it follows them."""
        task = self._as_it_fits(task)
        return task.replace(layout=points.with_guess(task.layout, x0)) if self.follows_guess else task

    def ask(self, state: State) -> tuple[Any, State]:
        """The next batch of candidates. `state.live` marks the rows that count."""
        return ask_tell.ask(self, state)

    def tell(self, state: State, values: Any) -> State:
        """Learn the values of the last `ask`: an array or an `Evaluation`, with a row for each candidate."""
        return ask_tell.tell(self, state, values)


def inner_algorithm(default: Algorithm, help: str) -> Any:
    """A wrapper's field."""
    return dataclasses.field(default=default, metadata={"help": help})


class Wrapper(Algorithm):
    """The base of the algorithms that run another one."""

    abstract = True
    has_phases = True

    inner: Algorithm

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.inner, Algorithm):
            raise refusal(f"{type(self).__name__}.inner", self.inner, "an algorithm such as GA() or CMAES()")

    @property
    def innermost(self) -> Algorithm:
        return self.inner.innermost

    @property
    def asks_for_64_bits(self) -> bool:
        return self.float64 or self.inner.asks_for_64_bits

    @property
    def spreads(self) -> bool:  # type: ignore[override]
        return self.inner.spreads

    def misfit(self, task: Task) -> str | None:
        return self.inner.misfit(task)

    def resolve(self, task: Task) -> Self:
        task = self._as_it_fits(task)
        return super(Wrapper, self.replace(inner=self.inner.resolve(task))).resolve(task)

    def task_from(self, task: Task, x0: list[Any] | None) -> Task:
        return self.inner.task_from(self._as_it_fits(task), x0)

    @property
    def closing_phases(self) -> list[Algorithm]:
        return self.inner.closing_phases

    @property
    def batch_size(self) -> int:
        return self.phase(0).batch_size

    @property
    def initial_size(self) -> int:
        return self.phase(0).initial_size

    def for_budget(self, evaluations: int | None) -> Self:
        return self.replace(inner=self.inner.for_budget(evaluations))


def catalogue() -> dict[str, type[Algorithm]]:
    """The library's algorithms, by name."""

    def descendants(base: type[Algorithm]) -> Iterator[type[Algorithm]]:
        for child in base.__subclasses__():
            yield from (child, *descendants(child))

    ours = (child for child in descendants(Algorithm) if child.is_built_in() and not vars(child).get("abstract"))
    return {child.__name__: child for child in sorted(ours, key=lambda child: child.__name__)}
