"""What `run` and `sweep` do before anything compiles: check the arguments, and fill in what was left out."""

import contextlib
import dataclasses
import math
import secrets
from concurrent.futures import Executor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evojax_es.algorithms import DES, GA, MMES
from evojax_es.core import wide
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.fields import check_count, is_traced, refusal
from evojax_es.core.problem import Problem
from evojax_es.core.task import Task
from evojax_es.running import host
from evojax_es.running.budget import Budget
from evojax_es.running.engine import Job
from evojax_es_kernels import random


class Setup:
    """A problem as it is now, with the options that all of its runs share."""

    def __init__(self, problem: Problem, x0: Any = None, executor: Executor | None = None, **stopping: Any) -> None:
        if not isinstance(problem, Problem):
            raise TypeError(f"problem must be a Problem(objective, space), got {problem!r}")
        if problem.objective is None:
            raise ValueError("this problem has no objective to run: give it one, or use ask and tell")
        if executor is not None and not problem.host:
            raise ValueError("executor is for Problem(..., host=True): JAX evaluates other objectives as a batch")
        known = [field.name for field in dataclasses.fields(Budget)]
        if unknown := stopping.keys() - known:
            raise TypeError(f"unknown option {min(unknown)!r}: the options are {', '.join(known)}, x0 and executor")
        self.problem, self.executor, self.budget = problem, executor, Budget(**stopping)
        with host.precision() if problem.host else contextlib.nullcontext():
            self.task, objective = problem.prepare()
            self.x0 = self.task.layout.check_start(x0)
        # Once, and not at each return to the host.
        self.objective = jax.tree.map(lambda leaf: leaf if is_traced(leaf) else jax.device_put(leaf), objective)
        self.seconds = self.budget.seconds or math.inf

    def choose(self, algorithm: Algorithm | None) -> Algorithm:
        """The user's algorithm, or the default for the problem."""
        if algorithm is None:
            return default_algorithm(self.task)
        if not isinstance(algorithm, Algorithm):
            raise TypeError(f"algorithm must be an instance such as MMES(), got {algorithm!r}")
        return algorithm

    @property
    def _given_points(self) -> int:
        return len(jax.tree.leaves(self.x0)[0]) if self.x0 else 0

    def resolve(self, algorithm: Algorithm) -> Algorithm:
        """The algorithm with all that follows from the problem and the budget filled in."""
        resolved = algorithm.resolve(self.task)
        if resolved.gradient_steps:
            if self.objective is None:
                raise ValueError("Polish needs gradients, which a host objective does not have")
            if self.objective.derivative is None:
                self.objective = self.objective.differentiated(self.task)
        return resolved.for_budget(self.budget.planned(resolved, self.task, self._given_points))

    def job(self, algorithm: Algorithm) -> Job:
        """The job of a resolved algorithm."""
        return Job(self.task, self.budget.limits(algorithm, self.task, self._given_points), self.x0)


def default_algorithm(task: Task) -> Algorithm:
    """GA for bits alone, DES where there is no box to explore and no noise to fool its elitism, and else MMES."""
    if task.layout.kinds == ("bits",) and task.objectives == 1:
        return GA(elites=0) if task.stochastic else GA()
    local = not DES().misfit(task) and not task.stochastic and not np.logical_and(*task.layout.finite).any()
    return DES() if local else MMES()


def seed_words(seed: Any) -> Any:
    """The two words of an integer seed, of a key, or for `None` of a fresh seed."""
    if seed is None:
        return wide.of(secrets.randbits(31))
    dtype, shape = getattr(seed, "dtype", int), getattr(seed, "shape", ())
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) or (dtype == np.uint32 and shape == (2,)):
        return random.words_of(seed)
    if is_traced(seed) and not shape and jnp.issubdtype(dtype, jnp.integer):
        high = seed >> 32 if seed.dtype.itemsize == 8 else jnp.zeros_like(seed)
        return jnp.stack([high, seed]).astype(jnp.uint32)
    if check_count("seed", seed, at_least=0) > wide.LARGEST:
        raise refusal("seed", seed, "below 2^64")
    return wide.of(int(seed))
