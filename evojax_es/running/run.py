"""One run."""

from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np

from evojax_es.core.algorithm import Algorithm
from evojax_es.core.fields import is_traced
from evojax_es.core.problem import Problem
from evojax_es.running import lockstep
from evojax_es.running.devices import mesh_of
from evojax_es.running.foreman import Foreman
from evojax_es.running.plan import Plan
from evojax_es.running.preparation import Setup
from evojax_es.running.progress import Bar
from evojax_es.running.result import Result
from evojax_es.running.seeds import seed_words
from evojax_es.running.storage import checkpoint as checkpoints
from evojax_es.running.storage.archive import FilePath
from evojax_es_kernels.platform import is_tracing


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
    devices: Any = None,
    checkpoint: FilePath | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Result:
    """Optimize a problem, until the first stopping rule holds. It works under `jit` and `vmap`.

    Without `generations`, `evaluations` or `seconds`, the budget is 1,000 evaluations for each variable, at least
    10,000 and at most a million, but never less than 100 generations.

    Args:
        problem: What to optimize.
        algorithm: By default one that suits the problem, such as Restarts(CMAES()) for up to 100 numbers.
        seed: An integer, a key, or `None` for a fresh seed, which the result records.
        generations: The most generations after the initial population.
        evaluations: The most evaluations. A generation that would exceed it is not started.
        target: Stop at a feasible value at least this good.
        patience: Stop after this many generations without improvement.
        seconds: Stop after this much time, not counting compilation. Not under `jit` or `vmap`.
        x0: A point or a batch, in the space's structure, to evaluate first.
        devices: A count, `"all"` or a list of devices, which share each generation's evaluations.
        checkpoint: A file that keeps the work done. The same call goes on from it, also with a larger budget.
        progress: Whether to show a bar. By default, at a terminal or in a notebook once the run is long.
        executor: Evaluates a host objective's candidates side by side.
    """
    if is_tracing():
        needs_the_host = {
            "seconds": seconds,
            "devices": devices,
            "checkpoint": checkpoint,
            "progress": progress or None,
        }
        needs_the_host["host=True"] = getattr(problem, "host", None) or None
        if names := [name for name, value in needs_the_host.items() if value is not None]:
            raise ValueError(f"{names[0]} needs the host, so it does not work under jit or vmap")
    stopping = {"generations": generations, "evaluations": evaluations, "target": target, "patience": patience}
    with checkpoints.opened(checkpoint) as file:
        options = {"x0": x0, "executor": executor, "devices": devices, "seconds": seconds, **stopping}
        setup = Setup(problem, [algorithm], checkpoint=file, **options)
        resolved = setup.resolve(setup.configurations[0].algorithm)
        if is_tracing():
            resolved = jax.tree.map(lambda leaf: leaf if is_traced(leaf) else np.asarray(leaf), resolved)
            return lockstep.to_the_end(resolved, setup.job(resolved), setup.objective, seed_words(seed))

        if seed is None and file and file.content:
            seed = file.content["blocks"][0]["result"]["seed"][0]
        seeds = np.asarray(seed_words(seed))[None]
        plan = Plan(setup, [resolved], seeds, mesh_of(setup.devices) if setup.devices and setup.devices[1:] else None)
        foreman = Foreman(plan, [setup.device], Bar(progress), about_sweep=None)
        return foreman.see_through(lambda blocks: blocks[0].result or blocks[0].so_far(blocks[0].runs))
