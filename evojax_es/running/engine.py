"""One run as pure steps. The compiled loop and the host loop both string these together."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from evojax_es import pareto
from evojax_es.core import algorithm as protocol
from evojax_es.core import wide
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.comparison import Population, Score
from evojax_es.core.layout import Variables
from evojax_es.core.node import Node
from evojax_es.core.state import State
from evojax_es.core.task import Task
from evojax_es.running import history
from evojax_es.running.budget import ENDLESS, Limits
from evojax_es.running.monitor import Monitor
from evojax_es.running.result import Result
from evojax_es.running.status import Status
from evojax_es_kernels import random


class Job(Node):
    """What all runs of one program share."""

    task: Task
    limits: Limits
    x0: Sequence[Any] | None


class Progress(Node):
    """A run between two generations. Its state lacks the task, which a batch of runs would only repeat."""

    state: State
    monitor: Monitor
    status: Array
    generation: Array  # stops growing at ENDLESS

    @property
    def running(self) -> Array:
        return self.status == int(Status.RUNNING)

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


def noise_key(task: Task, words: Array, repeat: Array | int = 0) -> Array | None:
    """The key for a stochastic objective: apart from every key that the algorithm gets from these words."""
    if not task.stochastic:
        return None
    counter = jnp.uint32(2**32 - 1), jnp.asarray(repeat).astype(jnp.uint32)
    return random.key_of(jnp.stack(random.threefry(words, *counter)))


def draw_initial(algorithm: Algorithm, job: Job, seed_words: Array) -> tuple[Array, Variables]:
    """The words of the run's key, and the initial candidates."""
    return protocol.draw_initial(algorithm, job.task, random.key_of(seed_words), job.x0)


def begin(algorithm: Algorithm, job: Job, words: Array, population: Population) -> tuple[Progress, Log]:
    """A run whose initial population is evaluated."""
    prepared = protocol.prepare(algorithm, job.task, words)
    state = protocol.begin(algorithm, job.task, words, population, jnp.ones(len(population), bool), prepared)
    progress = _observe(algorithm, job, state, Monitor.blank(state), population.score, jnp.int32(0), jnp.bool(True))
    log = Log(history.empty(state.counts[:2]), history.empty(progress.monitor.row()))
    return progress, log.write(progress, progress.generation)


def ask(algorithm: Algorithm, job: Job, progress: Progress) -> tuple[Variables, State]:
    """The next candidates, and the state that waits for their scores."""
    state = protocol.ask_offspring(algorithm, progress.state_in(job))
    assert state.asked is not None
    return state.asked.variables, state


def tell(algorithm: Algorithm, job: Job, progress: Progress, asked: State, score: Score) -> Progress:
    """The run one generation on."""
    state = protocol.tell_offspring(algorithm, asked, score)
    generation = next_generation(progress.generation)
    return _observe(algorithm, job, state, progress.monitor, score.only(state.live), generation, state.live.any())


def next_generation(generation: Array) -> Array:
    """One more, short of overflow."""
    return jnp.minimum(generation + 1, ENDLESS - 1)


def _observe(
    algorithm: Algorithm, job: Job, state: State, monitor: Monitor, score: Score, generation: Array, any_live: Array
) -> Progress:
    monitor = monitor.observe(state, score, generation)
    status = monitor.stop(state, job.limits, algorithm.batch_size, generation, any_live)
    return Progress(state.replace(task=None), monitor, status, generation)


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
    task, state = job.task, progress.state_in(job)
    score = state.answer.score
    counts, length = history.read(log.counts, progress.generation)
    values, _ = history.read(log.values, progress.generation)
    best, mean, violation = jnp.split(values, [task.objectives, 2 * task.objectives], axis=1)
    shown = {"best": task.shown(best), "mean": task.shown(mean), "violation": violation[:, 0]}
    several = task.objectives > 1
    return Result(
        arrays=task.layout.decode(state.answer.variables),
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
