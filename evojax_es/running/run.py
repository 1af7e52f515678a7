"""One run."""

import contextlib
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any

import jax
import numpy as np

from evojax_es.core.algorithm import Algorithm
from evojax_es.core.problem import Problem
from evojax_es.core.state import State
from evojax_es.evaluation.processes import executor_for
from evojax_es.loop.result import Result
from evojax_es.running import sharing, traced
from evojax_es.running.checkpoints import file as checkpoints
from evojax_es.running.plan import Plan
from evojax_es.running.scheduler import Scheduler
from evojax_es.running.seeds import seed_words
from evojax_es.running.setup import Setup
from evojax_es.storage.archive import FilePath
from evojax_es_kernels.platform import is_tracing


@jax.transfer_guard("allow")
def run(
    problem: Problem,
    algorithm: Algorithm | None = None,
    *,
    seed: Any = 0,
    generations: int | None = None,
    evaluations: int | None = None,
    target: Any = None,
    patience: int | None = None,
    seconds: float | None = None,
    x0: Any = None,
    state: State | None = None,
    callback: Callable[[Result], Any] | None = None,
    every: int = 1,
    track: Callable[[State], Mapping[str, Any]] | None = None,
    devices: Any = None,
    checkpoint: FilePath | None = None,
    progress: bool | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    record: bool | None = None,
    known: Any = None,
) -> Result:
    """Optimize a problem, until the first stopping rule holds. It works under `jit`, `vmap` and `grad`.

    Without `generations`, `evaluations` or `seconds`, the budget is 1,000 evaluations for each variable, at least
    10,000 and at most a million, but never less than 100 generations.

    Args:
        problem: What to optimize.
        algorithm: By default `Auto()`, which chooses one that suits the problem and the budget.
        seed: An integer, a key, or `None` for a fresh seed, which the result records.
        generations: The most generations after the initial population.
        evaluations: The most evaluations. A generation that would exceed it is not started.
        target: Stop at a feasible value at least this good.
        patience: Stop after this many generations without improvement.
        seconds: Stop after this much time, not counting compilation. Not under `jit` or `vmap`.
        x0: What to evaluate first: a point or a batch in the space's structure, a DataFrame, records or a CSV path.
        state: An earlier result's, to go on with its whole search, also on another problem over the same space.
        callback: Called with the result so far after every `every`-th generation. A true value stops the run.
        every: The generations between two calls of `callback`.
        track: A JAX function from the `State` to a dict of scalars, for the generations that the history keeps.
        devices: A count, `"all"` or a list of devices, which share each generation's evaluations.
        checkpoint: A file that keeps the work done. The same call goes on from it, also with a larger budget.
        progress: Whether to show a bar. By default, at a terminal or in a notebook once the run is long.
        workers: So many processes evaluate a host objective. With an `executor`, how many tasks that takes at once.
        executor: Evaluates a host objective's candidates side by side, as on a cluster.
        record: Whether to keep every evaluation, for `result.table()`. By default, for a host objective.
        known: Earlier designs and their results, as a DataFrame or a CSV path. They seed the search, and cost nothing.
    """
    options = {"seconds": seconds, "devices": devices, "callback": callback}
    if is_tracing():
        flags = {
            "progress": progress or None,
            "record": record or None,
            "host=True": getattr(problem, "host", None) or None,
        }
        for name, value in (options | flags | {"checkpoint": checkpoint}).items():
            if value is not None:
                raise ValueError(f"{name} needs the host, so it does not work under jit or vmap")
    options |= {"generations": generations, "evaluations": evaluations, "target": target, "patience": patience}
    options |= {"x0": x0, "state": state, "every": every, "track": track, "workers": workers, "record": record}
    with contextlib.ExitStack() as stack:
        executor = stack.enter_context(executor_for([problem], workers, executor))
        set_up = partial(Setup, problem, [algorithm], executor=executor, known=known, **options)
        file = stack.enter_context(checkpoints.opened(checkpoint, lambda: sharing.is_shared(set_up(), False)))
        setup = set_up(checkpoint=file)
        resolved = setup.resolve(setup.configurations[0][0])
        if is_tracing():
            # The caller's program may be one that all hosts share.
            return traced.to_the_end(setup, resolved, seed_words(seed, is_shared=True))
        if seed is None and file and file.content:
            seed = file.content["blocks"][0]["result"]["seed"][0]
        is_shared = sharing.is_shared(setup, is_a_sweep=False)
        plan = Plan([setup], [resolved], np.asarray(seed_words(seed, is_shared))[None])
        scheduler = Scheduler(plan, progress, about=None)
        return scheduler.run(lambda blocks, unfinished: blocks[0].latest(unfinished).replace(is_shared=is_shared))
