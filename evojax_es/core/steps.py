"""What init, ask and tell do around any algorithm: the initial population, the answer and the counts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.core import wide
from evojax_es.core.comparison import Evaluation, Population, Score, take, where
from evojax_es.core.layout import Variables
from evojax_es.core.state import ASKED, TOLD, Batch, Initial, State
from evojax_es.core.task import Task
from evojax_es.core.values import as_evaluation, narrow, widen_failures
from evojax_es_kernels import random
from evojax_es_kernels.packing import Packed, pack, unpack
from evojax_es_kernels.platform import compiled, in_one_piece, is_tracing

if TYPE_CHECKING:
    from evojax_es.core.algorithm import Algorithm


def draw_initial(algorithm: "Algorithm", task: Task, key: Array, x0: Sequence[Any] | None) -> tuple[Array, Variables]:
    """The words of the run's key, and the initial candidates."""
    # Scrambled, since the run counts up from it and the next seed must not be its next key.
    (run_key,) = random.split(key, 1)
    return random.words_of(run_key), task.layout.sample(run_key, algorithm.initial_size, x0)


def prepare(algorithm: "Algorithm", task: Task, words: Array) -> Any:
    """What the algorithm prepares, from a key that the run never counts up to."""
    return algorithm.prepare(random.key_of(words.at[0].subtract(np.uint32(1))), task)


def begin(
    algorithm: "Algorithm", task: Task, words: Array, population: Population, told: Array, prepared: Any
) -> State:
    """The state once the rows `told` of the initial population are evaluated."""
    search = algorithm.begin(task, population, prepared)
    counts = _count(jnp.zeros((3, 2), jnp.uint32), population.score, told, generations=0)
    answer = _answer(algorithm, task, search, population, None)
    return State(words, task, search, answer, counts, jnp.zeros(algorithm.batch_size, bool), None, None)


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
    return variables if algorithm.is_built_in() else task.layout.confine(variables)


def ask_offspring(algorithm: "Algorithm", state: State) -> State:
    """`ask`, after the initial population."""
    # Threefry is a cipher: consecutive keys give unrelated draws, so counting replaces a split.
    words = wide.add(state.key, 1)
    batch = propose(algorithm, random.key_of(words), state.task, state.search)
    live = jnp.ones(algorithm.batch_size, bool) if batch.live is None else batch.live
    return state.replace(key=words, live=live, asked=batch)


def tell_offspring(algorithm: "Algorithm", state: State, score: Score) -> State:
    """`tell`, after the initial population."""
    assert state.asked is not None
    offspring = Population(state.asked.variables, score.only(state.live))
    search = algorithm.update(state.task, state.search, offspring, state.asked.notes)
    answer = _answer(algorithm, state.task, search, offspring, state.answer)
    if state.task.objectives == 1 and not state.task.stochastic:
        search = algorithm.steer(state.task, search, offspring, answer)
    counts = _count(state.counts, score, state.live, generations=1)
    return state.replace(search=search, answer=answer, counts=counts, asked=None)


def _answer(
    algorithm: "Algorithm", task: Task, search: Any, latest: Population, before: Population | None
) -> Population:
    if task.objectives > 1:
        return survivors(algorithm, task, search, latest)
    if task.stochastic:
        return survivors(algorithm, task, search, latest).best()
    best = latest.best()
    return best if before is None else where(best.score.beats(before.score), best, before)


def _count(counts: Array, score: Score, live: Array, generations: int) -> Array:
    rows = live.astype(jnp.int32), (live & score.failed).astype(jnp.int32)
    # One kernel, where two sums would compile to eight.
    evaluations, failures = lax.reduce(rows, (np.int32(0),) * 2, lambda a, b: (a[0] + b[0], a[1] + b[1]), (0,))
    return wide.add(counts, jnp.stack([evaluations, jnp.int32(generations), failures]))


@compiled()
def init(algorithm: "Algorithm", task: Task, key: Array, x0: Sequence[Any] | None) -> State:
    """The state before any evaluation."""
    words, variables = draw_initial(algorithm, task, key, x0)
    population = Population(variables, task.unknown(len(variables)))
    prepared = prepare(algorithm, task, words)
    state = begin(algorithm, task, words, population, jnp.zeros(len(variables), bool), prepared)
    return _strongly_typed(state.replace(initial=Initial(population, jnp.int32(0), prepared)))


def ask(algorithm: "Algorithm", state: State) -> tuple[Any, State]:
    """The next candidates, and the state that waits for their values."""
    arrays, changes = _ask(algorithm, state)
    return state.task.layout.assemble(arrays), state.replace(**changes)


def tell(algorithm: "Algorithm", state: State, values: Any) -> State:
    """The state that has learned these values."""
    state, received, remainder = _received(state, values)
    return state.replace(asked=None, **_tell(algorithm, state, received, remainder))


def _received(state: State, values: Any) -> tuple[State, Evaluation, np.ndarray | None]:
    """The values with their remainders, if float32 would round them, and a state that has room for those."""
    values = widen_failures(as_evaluation(values), state.task.objectives)
    if jax.config.jax_enable_x64 or is_tracing():
        return state, values, None
    values, remainder = narrow(values)
    if remainder is None and state.task.has_remainders:
        remainder = np.zeros(values.objectives.shape, np.int32)
    return state if remainder is None or state.task.has_remainders else state.with_remainders(), values, remainder


def ask_in_parcel(algorithm: "Algorithm", state: State) -> tuple[Any, State]:
    """`ask`, for a plain call."""
    parcel = state.parcel_for(algorithm)
    arrays, changes = _ask_packed(parcel.fixed, parcel.told, state.key)
    return parcel.form.assemble(arrays), state.with_parcel(parcel, *changes)


def tell_in_parcel(algorithm: "Algorithm", state: State, values: Any) -> State:
    """`tell`, for a plain call."""
    state, *values = _received(state, values)
    parcel, key, live = state.parcel_for(algorithm), state.key, state.live
    told = _tell_packed(parcel.fixed, parcel.told, key, live, state.asked, *values)
    return state.with_parcel(parcel._replace(told=told), key, live, None)


@compiled()
@in_one_piece
def _ask_packed(fixed: Packed, told: Packed, key: Array) -> tuple[list[Any], list[Any]]:
    algorithm, task = unpack(fixed)
    arrays, changes = _ask(algorithm, State(key, task, live=None, asked=None, **unpack(told)))  # type: ignore[arg-type]
    return arrays, [changes[name] for name in ASKED]


@compiled()
@in_one_piece
def _tell_packed(fixed: Packed, told: Packed, key: Array, live: Array, asked: Batch | None, *values: Any) -> Packed:
    algorithm, task = unpack(fixed)
    return pack(_tell(algorithm, State(key, task, live=live, asked=asked, **unpack(told)), *values))


@compiled()
def _ask(algorithm: "Algorithm", state: State) -> tuple[list[Any], dict[str, Any]]:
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
def _tell(algorithm: "Algorithm", state: State, values: Evaluation, remainder: Any) -> dict[str, Any]:
    if state.asked is None:
        raise ValueError("tell needs the state that ask returned, and each ask takes one tell")
    algorithm = algorithm.resolve(state.task).for_budget(None)
    score = state.task.score(values, algorithm.batch_size, remainder)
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
