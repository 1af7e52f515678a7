"""One run as pure steps. The compiled loop and the host loop both string these together."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es import pareto
from evojax_es.algorithms.growing.ladder import Climb, Ladder
from evojax_es.algorithms.polish import Polish
from evojax_es.core import steps, wide
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Population, Score, where
from evojax_es.core.layout import Variables
from evojax_es.core.node import Node, static
from evojax_es.core.state import State, mean_of
from evojax_es.core.task import Task
from evojax_es.running import history
from evojax_es.running.budget import ENDLESS, Limits
from evojax_es.running.monitor import Monitor
from evojax_es.running.result import Result
from evojax_es.running.status import Status
from evojax_es_kernels import random

# A new best that is this close in value and in place owes its gain to rounding, or soon will.
_SAME_VALUE, _SAME_PLACE = 2**-38, 2**-17


class Job(Node):
    """What all runs of one program share."""

    task: Task
    limits: Limits
    x0: Sequence[Any] | None
    on_cpu: bool = static(True)
    mesh: Any = static(None)  # the devices that share a run's evaluations
    keeps_clear: bool = static(False)  # of the edge of constraints, which the user will compute with other rounding


class Progress(Node):
    """A run between two generations. Its state lacks `live`, and the task, which a batch of runs would only repeat."""

    state: State
    monitor: Monitor
    status: Array
    generation: Array  # stops growing at ENDLESS

    def state_in(self, job: Job) -> State:
        """The whole state."""
        return self.state.replace(task=job.task)


class Log(Node):
    """The slots of a run's history."""

    counts: Array
    values: Array

    def write(self, progress: Progress, generation: Array, running: Array | bool = True) -> "Log":
        """Log this generation, if the run made it."""
        rows = Log(progress.state.counts[:2], progress.monitor.row())
        return jax.tree.map(lambda slots, row: history.write(slots, generation, row, running), self, rows)


Runs = tuple[Progress, Log]


def noise_key(task: Task, words: Array, repeat: Array | int = 0) -> Array | None:
    """The key for a stochastic objective: apart from every key that the algorithm gets from these words."""
    if not task.stochastic:
        return None
    counter = jnp.uint32(2**32 - 1), jnp.asarray(repeat).astype(jnp.uint32)
    return random.key_of(jnp.stack(random.threefry(words, *counter)))


def draw_initial(algorithm: Algorithm, job: Job, seed_words: Array) -> tuple[Array, Variables]:
    """The words of the run's key, and the initial candidates."""
    return steps.draw_initial(algorithm, job.task, random.key_of(seed_words), job.x0)


def begin(algorithm: Algorithm, job: Job, words: Array, population: Population) -> tuple[Progress, Log]:
    """A run whose initial population is evaluated."""
    prepared = steps.prepare(algorithm, job.task, words)
    state = steps.begin(algorithm, job.task, words, population, jnp.ones(len(population), bool), prepared)
    progress = _observe(algorithm, job, state, Monitor.blank(state), population.score, jnp.int32(0), jnp.bool(True))
    log = Log(history.empty(state.counts[:2]), history.empty(progress.monitor.row()))
    return progress, log.write(progress, progress.generation)


def ask(algorithm: Algorithm, job: Job, progress: Progress) -> tuple[Variables, State]:
    """The next candidates, and the state that waits for their scores."""
    state = steps.ask_offspring(algorithm, progress.state_in(job))
    assert state.asked is not None
    return state.asked.variables, state


def tell(algorithm: Algorithm, job: Job, progress: Progress, asked: State, score: Score) -> Progress:
    """The run one generation on."""
    state = steps.tell_offspring(algorithm, asked, score)
    if job.keeps_clear:
        state = state.replace(answer=where(_is_no_gain(job, asked.answer, state.answer), asked.answer, state.answer))
    generation = next_generation(progress.generation)
    return _observe(algorithm, job, state, progress.monitor, score.only(state.live), generation, state.live.any())


def _is_no_gain(job: Job, old: Population, new: Population) -> Array:
    """Left to itself, a search creeps up to an active constraint until it holds by the compiler's rounding alone."""
    before, after = old.score.objectives[0], new.score.objectives[0]
    reach = _SAME_PLACE * jnp.minimum(job.task.layout.real_scale, jnp.maximum(abs(old.variables.real), 1))
    is_near = jax.tree.map(jnp.equal, old.variables, new.variables)
    is_near = is_near.replace(real=abs(new.variables.real - old.variables.real) <= reach)
    is_same = (before - after <= _SAME_VALUE * abs(before)) & jnp.concatenate(jax.tree.leaves(is_near)).all()
    return old.score.feasible & is_same & ~(after <= job.limits.goal(job.task))


def stages(algorithm: Algorithm) -> Sequence[range]:
    """The levels in each stage of a run. An algorithm of fixed shapes has one level."""
    return algorithm.stages if isinstance(algorithm, Ladder) else [range(1)]


def at(algorithm: Algorithm, level: int) -> Algorithm:
    """What makes a generation at this level."""
    return algorithm.at(level) if isinstance(algorithm, Ladder) else algorithm


def due(progress: Progress, xp: Any = jnp) -> Any:
    """The level of each run's next generation, or `ENDLESS` if it has stopped. On the host, `xp` is NumPy."""
    search = progress.state.search
    level = xp.asarray(search.due) if isinstance(search, Climb) else np.int32(0)
    return xp.where(xp.asarray(progress.status) == int(Status.RUNNING), level, np.int32(ENDLESS))


def levels(progress: Progress) -> int:
    """How many levels the run's state has room for."""
    return len(search.levels) if isinstance(search := progress.state.search, Climb) else 1


def widen(algorithm: Ladder, job: Job, progress: Progress, levels: int) -> Progress:
    """The run with room for so many levels."""
    search = algorithm.widen(job.task, progress.state.search, levels)
    return progress.replace(state=progress.state.replace(search=search))


def blank(algorithm: Any, job: Job, seed_words: Array, count: int) -> Runs:
    """A run with room for so many levels, made without the objective: for its shapes."""
    words, variables = draw_initial(algorithm, job, seed_words)
    progress, log = begin(algorithm, job, words, Population(variables, job.task.unknown(len(variables))))
    return progress if levels(progress) >= count else widen(algorithm, job, progress, count), log


def reconsider(algorithm: Algorithm, job: Job, progress: Progress) -> Progress:
    """The run's status under limits that may have changed."""
    state, goes_on = progress.state_in(job), progress.status != int(Status.EXHAUSTED)
    upcoming = algorithm.upcoming(state.search)
    return progress.replace(status=progress.monitor.stop(state, job.limits, upcoming, progress.generation, goes_on))


def next_generation(generation: Array) -> Array:
    """One more, short of overflow."""
    return jnp.minimum(generation + 1, ENDLESS - 1)


def _observe(
    algorithm: Algorithm, job: Job, state: State, monitor: Monitor, score: Score, generation: Array, any_live: Array
) -> Progress:
    monitor = monitor.observe(state, score, generation).replace(readings=algorithm.readings(state.search))
    goes_on = any_live | (not algorithm.ends_when_idle)
    status = monitor.stop(state, job.limits, algorithm.upcoming(state.search), generation, goes_on)
    return Progress(state.replace(task=None, live=None), monitor, status, generation)


def polish(
    algorithm: Polish, job: Job, progress: Progress, log: Log, score: Callable[[Variables, Array | None], Score]
) -> tuple[Progress, Log]:
    """The run after its gradient steps, which the history counts to the last generation."""
    task, state, goal = job.task, progress.state, job.limits.goal(job.task)

    def evaluate(variables: Variables, step: Array) -> Score:
        return score(variables, noise_key(task, state.key, ~step))

    answer, made, failures = algorithm.descend(task, state.answer, evaluate, jnp.nan if task.stochastic else goal)
    state = state.replace(answer=answer, counts=wide.add(state.counts, jnp.stack([made, 0, failures])))
    progress = progress.replace(state=state)
    if not task.stochastic:
        reached = answer.score.feasible & (answer.score.objectives[0] <= goal)
        monitor = progress.monitor.with_level(answer.score)
        progress = progress.replace(monitor=monitor, status=jnp.where(reached, int(Status.TARGET), progress.status))
    return progress, log.write(progress, progress.generation)


def answer_rows(job: Job, progress: Progress) -> Variables:
    """The answer's candidates, as a batch."""
    answer = progress.state.answer
    return (answer if job.task.objectives > 1 else answer.as_batch()).variables


def average_in(progress: Progress, score: Score, repeat: Array) -> Progress:
    """Take one more evaluation of `answer_rows` into the answer's mean score. Repeat 0 drops the lucky old score."""
    state = progress.state
    weight = 1 / (repeat + 1).astype(float)

    def blend(mean: Array, new: Array) -> Array:
        new = new.reshape(mean.shape)
        return jnp.where(repeat == 0, new, (1 - weight) * mean + weight * new)

    made = jnp.array([len(score.objectives), 0, jnp.sum(score.failed, dtype=jnp.int32)], jnp.int32)
    answer = state.answer.replace(score=jax.tree.map(blend, state.answer.score, score))
    return progress.replace(state=state.replace(answer=answer, counts=wide.add(state.counts, made)))


def conclude(algorithm: Algorithm, job: Job, seed_words: Array, progress: Progress, log: Log) -> Result:
    """The run's result."""
    task, state = job.task, progress.state_in(job).replace(live=jnp.zeros(algorithm.searcher.batch_size, bool))
    score = state.answer.score
    counts, length = history.read(log.counts, progress.generation)
    values, _ = history.read(log.values, progress.generation)
    best, mean, scalars = jnp.split(values, [task.objectives, 2 * task.objectives], axis=1)
    shown = {"best": task.shown(best), "mean": task.shown(mean)}
    readings = map(history.History.name_for, sorted(progress.monitor.readings))
    shown |= zip(["violation", *readings], scalars.T, strict=True)
    several = task.objectives > 1
    if task.stochastic and not several:
        shown |= {"best": shown["mean"], "running_mean": shown["best"]}
    return Result(
        form=task.layout.form,
        arrays=task.layout.decode(state.answer.variables),
        mean_arrays=mean_of(task, state.search),
        counts=state.counts,
        maximize=task.maximize,
        f=task.shown(score.objectives),
        feasible=score.feasible,
        violation=score.total_violation,
        on_front=score.feasible & (pareto.rank(score.only(score.feasible).objectives) == 0) if several else None,
        status_code=progress.monitor.diagnose(state, progress.status, progress.generation),
        seed_words=seed_words,
        algorithm=algorithm,
        state=state,
        history=history.History(counts, shown, length),
    )
