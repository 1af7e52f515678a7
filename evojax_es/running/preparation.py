"""What `run` and `sweep` do before anything compiles: check the arguments, and fill in what was left out."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import Any

import jax

from evojax_es.core import points, precision, tracing
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.fields import is_traced, refusal
from evojax_es.core.problem import Problem
from evojax_es.core.task import Task
from evojax_es.running.budget import Budget
from evojax_es.running.defaults import default_algorithm
from evojax_es.running.devices import chosen
from evojax_es.running.engine import Job
from evojax_es.running.grid import Configuration, Grid, expand
from evojax_es.running.storage.checkpoint import Checkpoint
from evojax_es_kernels import platform


class Setup:
    """A problem as it is now, with its configurations and the options that all of their runs share."""

    configurations: list[Configuration]

    def __init__(
        self,
        problem: Problem,
        algorithms: Sequence[Algorithm | None],
        grid: Grid | Sequence[Grid] | None = None,
        *,
        x0: Any = None,
        executor: Executor | None = None,
        devices: Any = None,
        checkpoint: Checkpoint | None = None,
        **stopping: Any,
    ) -> None:
        _check(problem, algorithms, executor, devices, stopping)
        self.problem, self.executor, self.checkpoint, self.budget = problem, executor, checkpoint, Budget(**stopping)
        self.devices, self.seconds = chosen(devices), self.budget.seconds or math.inf
        stored = checkpoint and checkpoint.content
        # A checkpoint goes on with the default that it began with, whatever the budget is now.
        self.default_budget = stored["default_budget"] if stored else self.budget.evaluations

        def configure(task: Task) -> bool:
            named = [default_algorithm(task, self.default_budget) if one is None else one for one in algorithms]
            self.configurations = expand(named, grid)
            is_asked = any(algorithm.asks_for_64_bits for algorithm, _ in self.configurations)
            return stored["identity"]["precision"] == 64 if stored else is_asked

        self.bits, self.task, objective = precision.prepare(problem, configure, self.device)
        if not hasattr(self, "configurations"):
            configure(self.task)
        with self.context():
            self.x0 = tracing.unconverted(points.check_start(problem.space, self.task.layout, x0))
            # Once, and not at each return to the host.
            self.objective = jax.tree.map(lambda leaf: leaf if is_traced(leaf) else jax.device_put(leaf), objective)
        self.returns_numpy = problem.host or self.bits != precision.current()
        self.first_paces: dict[Any, float] = {}  # by program: later blocks start at the pace of the first

    @contextlib.contextmanager
    def context(self) -> Iterator[None]:
        """What the search is traced and run in. A host objective itself is called outside of it."""
        with precision.scope(self.bits), jax.default_device("cpu") if self.problem.host else contextlib.nullcontext():
            yield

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
                with self.context():
                    self.objective = self.objective.differentiated(self.task)
        return resolved.for_budget(self.planned(resolved))

    def planned(self, algorithm: Algorithm) -> int | None:
        """The most evaluations that a run can make, if that is known."""
        return self.budget.planned(algorithm, self.task, self._given_points)

    def job(self, algorithm: Algorithm) -> Job:
        """The job of a resolved algorithm."""
        with self.context():
            task = algorithm.task_from(self.task, self.x0)
        limits = self.budget.limits(algorithm, task, self._given_points)
        has_one_answer = task.objectives == 1 and not task.stochastic
        keeps_clear = has_one_answer and task.constrained and "real" in task.layout.kinds and not self.problem.host
        return Job(task, limits, self.x0, platform.wants_cpu_shapes(self.device), keeps_clear=keeps_clear)


def _check(problem: Any, algorithms: Sequence[Any], executor: Any, devices: Any, stopping: dict[str, Any]) -> None:
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem(objective, space), got {problem!r}")
    if problem.objective is None:
        raise ValueError("this problem has no objective to run: give it one, or use ask and tell")
    for algorithm in algorithms:
        if not isinstance(algorithm, Algorithm | None):
            raise TypeError(f"algorithm must be an instance such as MMES(), got {algorithm!r}")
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
