"""One run."""

from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np

from evojax_es.core.algorithm import Algorithm
from evojax_es.core.fields import is_traced
from evojax_es.core.problem import Problem
from evojax_es.running.host import run_on_host
from evojax_es.running.lockstep import run_block
from evojax_es.running.preparation import Setup, seed_words
from evojax_es.running.result import Result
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
    executor: Executor | None = None,
) -> Result:
    """Optimize a problem, until the first stopping rule holds. It works under `jit` and `vmap`.

    Without `generations`, `evaluations` or `seconds`, the budget is 1,000 evaluations for each variable, at least
    10,000 and at most a million, but never less than 100 generations.

    Args:
        problem: What to optimize.
        algorithm: By default GA for bits alone, DES for reals without a range, and MMES for everything else.
        seed: An integer, a key, or `None` for a fresh seed, which the result records.
        generations: The most generations after the initial population.
        evaluations: The most evaluations. A generation that would exceed it is not started.
        target: Stop at a feasible value at least this good.
        patience: Stop after this many generations without improvement.
        seconds: Stop after this much time, not counting compilation. Not under `jit` or `vmap`.
        x0: A point or a batch, in the space's structure, to evaluate first.
        executor: Evaluates a host objective's candidates side by side.
    """
    stopping = {"generations": generations, "evaluations": evaluations, "target": target, "patience": patience}
    setup = Setup(problem, x0, executor, seconds=seconds, **stopping)
    if is_tracing() and (problem.host or seconds is not None):
        raise ValueError("host=True and seconds need the host, so they do not work under jit or vmap")
    algorithm = setup.resolve(setup.choose(algorithm))
    job = setup.job(algorithm)
    algorithm = jax.tree.map(lambda leaf: leaf if is_traced(leaf) else np.asarray(leaf), algorithm)
    if setup.objective is None:
        return run_on_host(algorithm, job, problem, seed_words(seed), setup.seconds, executor)
    return run_block(algorithm, job, setup.objective, seed_words(seed), setup.seconds)
