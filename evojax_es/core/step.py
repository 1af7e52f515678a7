"""The one step: ask, evaluate, tell. The compiled loop, the host loop and a user's own loop all go through these."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.core import uint64
from evojax_es.core.comparison import Population, Score
from evojax_es.core.layout import Variables
from evojax_es.core.lazy import Lazy, written_out
from evojax_es.core.state import Batch, State
from evojax_es.core.task import Task
from evojax_es_kernels import random

if TYPE_CHECKING:
    from evojax_es.core.algorithm import Algorithm


def first_key(seed: Array) -> Array:
    """A run's key. Scrambled, since the run counts up from it and the next seed must not be its next key."""
    return random.split(seed, 1)[0]


def draw_initial(algorithm: "Algorithm", task: Task, seed: Array, x0: Sequence[Any] | None) -> tuple[Array, Variables]:
    """The words of the run's key, and the initial candidates."""
    key = first_key(seed)
    return random.words_of(key), task.layout.sample(key, algorithm.initial_size, x0)


def prepare(algorithm: "Algorithm", task: Task, words: Array) -> Any:
    """What the algorithm prepares, from a key that the run never counts up to."""
    return algorithm.prepare(random.key_of(words.at[0].subtract(np.uint32(1))), task)


def begin(
    algorithm: "Algorithm", task: Task, words: Array, population: Population, told: Array, prepared: Any
) -> State:
    """The state once the rows `told` of the initial population are evaluated."""
    search = algorithm.begin(task, task.for_algorithm(population), prepared)
    counts = count(jnp.zeros((3, 2), jnp.uint32), population.score, told, generations=0)
    answer = algorithm.report(task, search, population, None)
    return State(words, task, search, answer, counts, jnp.zeros(algorithm.batch_size, bool))


def ask(algorithm: "Algorithm", state: State) -> State:
    """The state with the next generation's candidates."""
    # Threefry is a cipher: consecutive keys give unrelated draws, so counting replaces a split.
    words = uint64.add(state.key, 1)
    batch = propose(algorithm, random.key_of(words), state.task, state.search)
    live = jnp.ones(algorithm.batch_size, bool) if batch.live is None else batch.live
    return state.replace(key=words, live=live, asked=batch)


def ask_for_all(algorithm: "Algorithm", state: State) -> State:
    """`ask`, for candidates that leave the program, and so cannot be lazy."""
    state = ask(algorithm, state)
    assert state.asked is not None
    return state.replace(asked=state.asked.replace(variables=written_out(state.asked.variables)))


def tell(algorithm: "Algorithm", state: State, score: Score, counted: Array | None = None) -> State:
    """The state that has learned their scores. The `counted` rows cost an evaluation: by default, the live ones."""
    assert state.asked is not None
    task, evaluated = state.task, Population(state.asked.variables, score.only(state.live))
    offspring = task.for_algorithm(evaluated)
    search = algorithm.update(task, state.search, offspring, state.asked.notes)
    answer = algorithm.report(task, search, evaluated, state.answer)
    if task.keeps_best:
        search = algorithm.steer(task, search, offspring, task.for_algorithm(answer))
    counts = count(state.counts, score, state.live if counted is None else counted, generations=1)
    return state.replace(search=search, answer=answer, counts=counts, asked=None)


def propose(algorithm: "Algorithm", key: Array, task: Task, search: Any) -> Batch:
    """The algorithm's next candidates, inside the space."""
    batch = algorithm.propose(key, task, search)
    return batch.replace(variables=_inside(algorithm, task, batch.variables))


def survivors(algorithm: "Algorithm", task: Task, search: Any, latest: Population) -> Population:
    """The algorithm's survivors, inside the space."""
    members = algorithm.survivors(task, search, latest)
    return members.replace(variables=_inside(algorithm, task, members.variables))


def _inside(algorithm: "Algorithm", task: Task, variables: Variables) -> Variables:
    # The contract suite shows that the library's own algorithms stay inside, which spares them a pass.
    # Only they make lazy candidates, also for a user's subclass.
    return variables if algorithm.is_built_in() or isinstance(variables, Lazy) else task.layout.confine(variables)


def count(counts: Array, score: Score, live: Array, generations: int) -> Array:
    """The counts with these evaluations added."""
    rows = live.astype(jnp.int32), (live & score.failed).astype(jnp.int32)
    # One kernel, where two sums would compile to eight.
    evaluations, failures = lax.reduce(rows, (np.int32(0),) * 2, lambda a, b: (a[0] + b[0], a[1] + b[1]), (0,))
    return uint64.add(counts, jnp.stack([evaluations, jnp.int32(generations), failures]))
