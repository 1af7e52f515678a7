"""A user's own loop: `init`, `ask` and `tell`. It hands out the initial population as if it were generations."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from evojax_es.core import step
from evojax_es.core.comparison import Evaluation, Population, take, where
from evojax_es.core.fields import is_traced
from evojax_es.core.packed import PackedState
from evojax_es.core.state import Batch, Initial, State
from evojax_es.core.task import Task
from evojax_es.core.values import as_evaluation, narrow, widen_failures
from evojax_es_kernels.packing import Packed, pack, unpack
from evojax_es_kernels.platform import compiled, in_one_piece, is_tracing

if TYPE_CHECKING:
    from evojax_es.core.algorithm import Algorithm

# The fields of a state that `ask` changes, and the others but for the task.
_ASKED, _TOLD = ("key", "live", "asked"), ("search", "answer", "counts", "initial", "carry", "first_carry")


@compiled()
def init(algorithm: "Algorithm", task: Task, key: Array, x0: Sequence[Any] | None) -> State:
    """The state before any evaluation."""
    first = algorithm.phase(0)
    words, variables = step.draw_initial(first, task, key, x0)
    population = Population(variables, task.unknown(len(variables)))
    prepared = step.prepare(first, task, words)
    state = step.begin(first, task, words, population, jnp.zeros(len(variables), bool), prepared)
    return _strongly_typed(state.replace(initial=Initial(population, jnp.int32(0), prepared)))


def ask(algorithm: "Algorithm", state: State) -> tuple[Any, State]:
    """The next candidates, and the state that waits for their values."""
    if algorithm.has_phases:
        state = _ready_for_phase(algorithm, state)
    if is_tracing() or algorithm.has_phases:
        arrays, changes = _ask(algorithm, state, _due(algorithm, state))
        return state.task.layout.assemble(arrays), state.replace(**changes)
    packed = PackedState.of(algorithm, state, _TOLD)
    arrays, changed = _ask_packed(packed.fixed, packed.fields, state.key)
    return packed.form.assemble(arrays), packed.state(state, **dict(zip(_ASKED, changed, strict=True)))


def tell(algorithm: "Algorithm", state: State, values: Any) -> State:
    """The state that has learned these values."""
    state, values, remainder = _received(state, values)
    if is_tracing() or algorithm.has_phases:
        return state.replace(asked=None, **_tell(algorithm, state, values, remainder, _due(algorithm, state)))
    packed, key, live = PackedState.of(algorithm, state, _TOLD), state.key, state.live
    fields = _tell_packed(packed.fixed, packed.fields, key, live, state.asked, values, remainder)
    return packed._replace(fields=fields).state(state, key=key, live=live, asked=None)


def _due(algorithm: "Algorithm", state: State) -> int:
    if not algorithm.has_phases:
        return 0
    if is_traced(due := algorithm.due(state.search)):
        raise ValueError(f"{type(algorithm).__name__}'s batches change size: under jit or vmap, use run")
    return 0 if state.initial else int(due)


def _ready_for_phase(algorithm: "Algorithm", state: State) -> State:
    initial = state.initial
    if initial and not is_traced(initial.told) and int(initial.told) >= len(initial.population):
        state = state.replace(initial=None)
    if (due := _due(algorithm, state)) < algorithm.room(state.search):
        return state
    return state.replace(search=_with_room(algorithm, state.task, state.search, due + 1))


def _resolved(algorithm: "Algorithm", task: Task) -> "Algorithm":
    return algorithm.resolve(task).for_budget(None)


@compiled("phases")
def _with_room(algorithm: "Algorithm", task: Task, search: Any, phases: int) -> Any:
    return _resolved(algorithm, task).with_room(task, search, phases)


def _received(state: State, values: Any) -> tuple[State, Evaluation, np.ndarray | None]:
    """The values with their remainders, if float32 would round them, and a state that has room for those."""
    values = widen_failures(as_evaluation(values, state.task.names), state.task.objectives)
    if jax.config.jax_enable_x64 or is_tracing():
        return state, values, None
    values, remainder = narrow(values)
    if remainder is None and state.task.has_remainders:
        remainder = np.zeros(values.objectives.shape, np.int32)
    return state if remainder is None or state.task.has_remainders else state.with_remainders(), values, remainder


@compiled()
@in_one_piece
def _ask_packed(fixed: Packed, fields: Packed, key: Array) -> tuple[list[Any], list[Any]]:
    algorithm, task = unpack(fixed)
    arrays, changes = _ask(algorithm, State(key, task, live=jnp.zeros(0, bool), **unpack(fields)), 0)
    return arrays, [changes[name] for name in _ASKED]


@compiled()
@in_one_piece
def _tell_packed(
    fixed: Packed, fields: Packed, key: Array, live: Array, asked: Batch | None, values: Evaluation, remainder: Any
) -> Packed:
    algorithm, task = unpack(fixed)
    return pack(_tell(algorithm, State(key, task, live=live, asked=asked, **unpack(fields)), values, remainder, 0))


@compiled("due")
def _ask(algorithm: "Algorithm", state: State, due: int) -> tuple[list[Any], dict[str, Any]]:
    phase = _resolved(algorithm, state.task).phase(due)
    asked = step.ask_for_all(phase, state)
    batch = asked.asked
    assert batch is not None
    if (initial := state.initial) is not None:
        rows = initial.told + lax.iota("int32", phase.batch_size)
        size = len(initial.population)
        first = take(initial.population.variables, jnp.minimum(rows, size - 1)), rows < size, state.key
        variables, live, key = where(initial.pending, first, (batch.variables, asked.live, asked.key))
        batch = batch.replace(variables=variables)
        asked = asked.replace(key=key, live=live, asked=batch)
    return state.task.layout.decode(batch.variables), {name: getattr(asked, name) for name in _ASKED}


@compiled("due")
def _tell(algorithm: "Algorithm", state: State, values: Evaluation, remainder: Any, due: int) -> dict[str, Any]:
    if state.asked is None:
        raise ValueError("tell needs the state that ask returned, and each ask takes one tell")
    phase = _resolved(algorithm, state.task).phase(due)
    score = state.task.score(values, phase.batch_size, remainder)

    def tell_initial(initial: Initial) -> State:
        size = len(initial.population)
        rows = initial.told + lax.iota("int32", phase.batch_size)
        scores = jax.tree.map(lambda old, new: old.at[rows].set(new, mode="drop"), initial.population.score, score)
        population, told = initial.population.replace(score=scores), jnp.minimum(rows[-1] + 1, size)
        begun = step.begin(phase, state.task, state.key, population, lax.iota("int32", size) < told, initial.prepared)
        initial = Initial(population, told, initial.prepared)
        return state.replace(search=begun.search, answer=begun.answer, counts=begun.counts, initial=initial, asked=None)

    if state.initial is None:
        told = step.tell(phase, state, score)
    else:
        told = lax.cond(state.initial.pending, tell_initial, lambda _: step.tell(phase, state, score), state.initial)
    return _strongly_typed({name: getattr(told, name) for name in _TOLD})


def _strongly_typed(tree: Any) -> Any:
    """An array made from a Python number is weakly typed until it is updated, which would cost a second trace."""
    return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype) if jax.typeof(leaf).weak_type else leaf, tree)
