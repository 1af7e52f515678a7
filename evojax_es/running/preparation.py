"""What `run` and `sweep` do before anything compiles: check the arguments, and fill in what was left out."""

import contextlib
import dataclasses
import math
import secrets
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evojax_es.algorithms.distributions.cma import CMAES, SepCMAES
from evojax_es.algorithms.distributions.gradient import PGPE
from evojax_es.algorithms.genetic.ga import GA
from evojax_es.algorithms.growing.restarts import Restarts
from evojax_es.algorithms.populations.nsga2 import NSGA2
from evojax_es.algorithms.strategies.des import DES
from evojax_es.algorithms.strategies.mmes import MMES
from evojax_es.core import wide
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.fields import check_count, is_traced, refusal
from evojax_es.core.problem import Problem
from evojax_es.core.task import Task
from evojax_es.running import hosts
from evojax_es.running.budget import Budget
from evojax_es.running.devices import chosen
from evojax_es.running.engine import Job
from evojax_es.running.storage.checkpoint import Checkpoint
from evojax_es_kernels import platform, random

_MOST_FOR_A_FULL_COVARIANCE = 100


@contextlib.contextmanager
def precision() -> Iterator[None]:
    """For a host objective, the context of everything else: float64, on the CPU."""
    with jax.enable_x64(True), jax.default_device("cpu"):
        yield


class Setup:
    """A problem as it is now, with the options that all of its runs share."""

    def __init__(
        self,
        problem: Problem,
        *,
        x0: Any = None,
        executor: Executor | None = None,
        devices: Any = None,
        checkpoint: Any = None,
        **stopping: Any,
    ) -> None:
        if not isinstance(problem, Problem):
            raise TypeError(f"problem must be a Problem(objective, space), got {problem!r}")
        if problem.objective is None:
            raise ValueError("this problem has no objective to run: give it one, or use ask and tell")
        if executor is not None and not problem.host:
            raise ValueError("executor is for Problem(..., host=True): JAX evaluates other objectives as a batch")
        if executor is not None and not hasattr(executor, "map"):
            raise refusal("executor", executor, "a concurrent.futures executor")
        if devices is not None and problem.host:
            raise ValueError("a host objective runs on the CPU, so it takes no devices: use executor")
        known = [field.name for field in dataclasses.fields(Budget)]
        if unknown := stopping.keys() - known:
            options = ", ".join([*known, "x0, devices, checkpoint, progress and executor"])
            raise TypeError(f"unknown option {min(unknown)!r}: the options are {options}")
        self.problem, self.executor, self.budget = problem, executor, Budget(**stopping)
        self.devices, self.seconds = chosen(devices), self.budget.seconds or math.inf
        with precision() if problem.host else contextlib.nullcontext():
            self.task, objective = problem.prepare()
            self.x0 = self.task.layout.check_start(x0)
        # Once, and not at each return to the host.
        self.objective = jax.tree.map(lambda leaf: leaf if is_traced(leaf) else jax.device_put(leaf), objective)
        self.checkpoint = None if checkpoint is None else Checkpoint(checkpoint)
        self.first_paces: dict[Any, float] = {}  # by program: later blocks start at the pace of the first

    @property
    def device(self) -> Any:
        """The first device of this host that the runs go on."""
        if self.problem.host:
            return jax.local_devices(backend="cpu")[0]
        local = [device for device in self.devices or () if device.process_index == jax.process_index()]
        return local[0] if local else platform.current_device()

    def workers(self) -> list[Any]:
        """A device for each thread that works on a sweep, on every host."""
        if not self.problem.host:
            return platform.workers(self.devices or [self.device])
        # A host objective is called from one thread, but an executor is better fed by several runs.
        one_per_host = {device.process_index: device for device in jax.devices("cpu")}.values()
        return list(one_per_host) * (platform.cores() if self.executor else 1)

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
        return resolved.for_budget(self.planned(resolved))

    def planned(self, algorithm: Algorithm) -> int | None:
        """The most evaluations that a run can make, if that is known."""
        return self.budget.planned(algorithm, self.task, self._given_points)

    def job(self, algorithm: Algorithm) -> Job:
        """The job of a resolved algorithm."""
        limits = self.budget.limits(algorithm, self.task, self._given_points)
        return Job(self.task, limits, self.x0, platform.wants_cpu_shapes(self.device))


def default_algorithm(task: Task) -> Algorithm:
    """What the measurements on the page about choosing favour."""
    layout = task.layout
    if task.objectives > 1:
        return MMES() if NSGA2().misfit(task) else NSGA2()
    if layout.kinds == ("bits",):
        return GA(elites=0) if task.stochastic else GA()
    if CMAES().misfit(task):
        return MMES()
    if layout.count() <= _MOST_FOR_A_FULL_COVARIANCE:
        return Restarts(CMAES())
    if layout.kinds == ("real",) and not np.logical_and(*layout.finite).any():
        return PGPE() if task.stochastic else DES()
    return Restarts(SepCMAES())


def seed_words(seed: Any) -> Any:
    """The two words of an integer seed, of a key, or for `None` of a fresh seed."""
    if seed is None:
        return wide.of(hosts.from_the_first(lambda: secrets.randbits(31)))
    dtype, shape = getattr(seed, "dtype", int), getattr(seed, "shape", ())
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) or (dtype == np.uint32 and shape == (2,)):
        return random.words_of(seed)
    if is_traced(seed) and not shape and jnp.issubdtype(dtype, jnp.integer):
        high = seed >> 32 if seed.dtype.itemsize == 8 else jnp.zeros_like(seed)
        return jnp.stack([high, seed]).astype(jnp.uint32)
    if check_count("seed", seed, at_least=0) > wide.LARGEST:
        raise refusal("seed", seed, "below 2^64")
    return wide.of(int(seed))


def words_of_seeds(seeds: Any) -> np.ndarray:
    """`[seeds, 2]`, for a count of seeds or a list of them."""
    is_list = isinstance(seeds, Iterable) and getattr(seeds, "ndim", 1) > 0
    listed = list(seeds if is_list else range(check_count("seeds", seeds)))
    if not listed:
        raise refusal("seeds", seeds, "a count, or a list of at least one seed")
    if all(type(seed) is int and 0 <= seed <= wide.LARGEST for seed in listed):
        return wide.of_array(np.array(listed, np.uint64))
    return np.array([seed_words(seed) for seed in listed])
