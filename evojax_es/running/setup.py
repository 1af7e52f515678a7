"""What `run` and `sweep` do before anything compiles: check the arguments, and fill in what was left out."""

import contextlib
import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np

from evojax_es.algorithms.auto.auto import Auto
from evojax_es.algorithms.auto.resources import Resources, planned_resources
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.fields import check_choice, check_count, refusal
from evojax_es.core.problem import Problem
from evojax_es.core.task import Task
from evojax_es.evaluation import precision, residence, sharding
from evojax_es.evaluation.compiled import TracedProblem
from evojax_es.evaluation.host import HostEvaluator
from evojax_es.evaluation.processes import Processes
from evojax_es.evaluation.tracing import Traced, unconverted
from evojax_es.loop import tracking
from evojax_es.loop.budget import ENDLESS, Budget
from evojax_es.loop.job import Job, Runs
from evojax_es.running import designs, earlier
from evojax_es.running.checkpoints import format1
from evojax_es.running.checkpoints.file import UNNAMED, Checkpoint
from evojax_es.running.devices import chosen
from evojax_es.running.programs import signature
from evojax_es.running.recorder import Recorder
from evojax_es_kernels import meshes, platform

# Unless the user asks for a record. The numbers are those of all runs together: 800 MB.
_MOST_VARIABLES_RECORDED, _MOST_NUMBERS_RECORDED = 10_000, 10**8

Configurations = Sequence[tuple[Algorithm, dict[str, Any]]]  # each with the settings that tell it from the others


class Setup:
    """A problem as it is now, with its configurations and the options that all of their runs share.

    A sweep gives `expand`, which makes configurations of the algorithms. A single run's devices share its evaluations.
    Without `devices`, the runs go on the user's own mesh if there is one, where the objective's data stay as they are.
    `traced_by` is an earlier one of this problem, which spares tracing it if the precision is to be the same.
    """

    configurations: Configurations = ()
    bits: int
    task: Task
    objective: Any
    _wants_64_bits: bool
    runs = 1  # of the whole call

    def __init__(
        self,
        problem: Problem,
        algorithms: Sequence[Algorithm | None],
        expand: Callable[[list[Algorithm]], Configurations] | None = None,
        *,
        x0: Any = None,
        state: Any = None,
        callback: Callable[[Any], Any] | None = None,
        every: int = 1,
        track: Callable[[Any], Any] | None = None,
        executor: Executor | None = None,
        workers: int | None = None,
        record: bool | None = None,
        known: Any = None,
        devices: Any = None,
        checkpoint: Checkpoint | None = None,
        stored_as: str = UNNAMED,
        traced_by: "Setup | None" = None,
        **stopping: Any,
    ) -> None:
        _check(problem, algorithms, executor, devices, stopping)
        self._record = check_choice("record", record, options=(None, False, True))
        _check_record(problem, self._record, known, state, devices)
        self.worker_count = _worker_count(workers, executor)
        for name, function in (("callback", callback), ("track", track)):
            if function is not None and not callable(function):
                raise refusal(name, function, "a function")
        if x0 is not None and state is not None:
            raise ValueError("a run starts from x0 or from state, not from both")
        self.devices, self.users_mesh = chosen(devices), None
        if not platform.is_tracing():
            problem, algorithms, x0, state = _released(problem, self.devices, algorithms, x0, state)
            if not (self.devices or problem.host or jax.sharding.get_mesh().empty):
                self.users_mesh = jax.sharding.get_mesh()
        self.problem, self.executor, self.checkpoint, self.budget = problem, executor, checkpoint, Budget(**stopping)
        self.callback, self.every, self.track = callback, check_count("every", every), track
        self.state = None if state is None else unconverted(earlier.arrays_of(state))
        self.seconds = self.budget.seconds or math.inf
        self.mesh = sharding.mesh_of(self.devices) if not expand and self.devices and self.devices[1:] else None
        self.name = stored_as  # of the problem, in the checkpoint
        self._has_default = any(one is None or isinstance(one, Auto) for one in algorithms)
        stored = self.stored

        def configure(task: Task) -> bool:
            named = [default_algorithm(task, self.resources) if one is None else one for one in algorithms]
            self.configurations = [
                (one.choose(task, self.resources or Resources()) if isinstance(one, Auto) else one, settings)
                for one, settings in (expand(named) if expand else [(one, {}) for one in named])
            ]
            is_asked = any(algorithm.asks_for_64_bits for algorithm, _ in self.configurations)
            self._wants_64_bits = stored["identity"]["precision"] == 64 if stored else is_asked
            return self._wants_64_bits

        with self._mesh_scope():
            if traced_by and configure(traced_by.task) == traced_by._wants_64_bits:
                self.bits, self.task, self.objective = traced_by.bits, traced_by.task, traced_by.objective
            else:
                self.bits, self.task, self.objective = precision.prepare(problem, configure, self.device)
        if not (problem.host or platform.is_tracing()):
            self._go_to_the_data(is_a_sweep=bool(expand))
        if not self.configurations:
            configure(self.task)
        with self.context():
            self.x0 = unconverted(designs.starts(problem.space, self.task.layout, x0))
            about = problem.space, self.task.layout, known, self.task.names, self.task.objectives
            self.known = None if known is None else designs.Known.of(*about)
            self.carry = problem.first_carry()
        self.returns_numpy = problem.host or self.bits != precision.current()
        self.first_paces: dict[Any, float] = {}  # by program: later blocks start at the pace of the first
        self.copies = residence.Copies()
        self._trackers: dict[Any, Traced] = {}

    @property
    def stored(self) -> dict[str, Any] | None:
        """What the checkpoint knows of this problem."""
        return self.checkpoint.headers.get(self.name) if self.checkpoint else None

    @property
    def resources(self) -> Resources | None:
        """What `Auto` plans for. A checkpoint or a state keeps what it began with, whatever the budget is now."""
        if self.stored:
            return resources_in(self.stored)
        own = Resources(self.budget.evaluations, self.worker_count)
        return planned_resources(self.state.get(".task.planned_for"), otherwise=own) if self.state else own

    @property
    def records(self) -> bool:
        """Whether the runs keep their evaluations."""
        is_usual = self.problem.host and (self.task.layout.count() <= _MOST_VARIABLES_RECORDED or bool(self.known))
        return is_usual if self._record is None else self._record

    @property
    def returns_each_generation(self) -> bool:
        """To Python, so that runs cannot go in lockstep."""
        return self.problem.host or self.records

    @property
    def keeps_a_store(self) -> bool:
        """Beside a checkpoint. What depends on a carry is of no use but within its generation."""
        return self.problem.host and self.records and not self.problem.update

    def new_recorder(self) -> Recorder | None:
        """For one run."""
        most = math.inf if self._record or self.known else _MOST_NUMBERS_RECORDED / self.runs
        spares_repeats = self.problem.host and not self.task.stochastic
        return Recorder(most, spares_repeats, self.task.layout.designs) if self.records else None

    def with_args(self, problem: Problem, name: str) -> "Setup | None":
        """For a problem that differs in the values of its `args` alone, unless the checkpoint began it otherwise."""
        other, data = copy.copy(self), unconverted(jax.tree.leaves(problem.args))
        other.problem, other.name = problem, name
        other.objective = self.objective.replace(
            data=self.objective.data[: len(self.objective.data) - len(data)] + data
        )
        vars(other).pop("traced", None)
        return other if self.resources == other.resources else None

    def _go_to_the_data(self, is_a_sweep: bool) -> None:
        """All is placed from the start, or JAX would compile each program again once its inputs came from the data."""
        committed = [array for array in self.objective.data if residence.is_committed(array)]
        mesh = next(filter(None, map(meshes.mesh_of, committed)), None)
        if self.devices:
            if mesh and mesh.explicit_axes:
                raise ValueError("the objective closes over arrays on a mesh: leave out devices, or pass them as args")
        elif mesh := self.users_mesh or mesh:
            self.users_mesh, self.devices = mesh, list(mesh.devices.flat)
        elif is_a_sweep and jax.device_count() > 1 and jax.config.jax_default_device is None:
            self.devices = jax.devices()
        elif committed:
            self.devices = [next(iter(committed[0].devices()))]

    @functools.cached_property
    def traced(self) -> TracedProblem:
        """The door to a JAX objective."""
        return TracedProblem(self.problem, self.task.layout, self.objective)

    @functools.cached_property
    def on_host(self) -> HostEvaluator:
        """The door to a host objective."""
        return HostEvaluator(self.problem, self.task.layout, self.executor)

    @functools.cached_property
    def most_at_once(self) -> int:
        """How many candidates a JAX objective may evaluate together."""
        return self.traced.most_at_once(self.device)

    @contextlib.contextmanager
    def context(self) -> Iterator[None]:
        """What the search is traced and run in. A host objective itself is called outside of it."""
        on_the_cpu = jax.default_device("cpu") if self.problem.host else contextlib.nullcontext()
        with precision.scope(self.bits), on_the_cpu, self._mesh_scope(), platform.unchecked():
            yield

    def _mesh_scope(self) -> contextlib.AbstractContextManager[Any]:
        # Setting none takes a tenth of a host objective's generation.
        is_as_it_is = platform.is_tracing() or (self.users_mesh is None and jax.sharding.get_abstract_mesh().empty)
        return contextlib.nullcontext() if is_as_it_is else jax.set_mesh(self.users_mesh)

    @property
    def device(self) -> Any:
        """The first device of this host that the runs go on."""
        if self.problem.host:
            return jax.local_devices(backend="cpu")[0]
        local = [device for device in self.devices or () if device.process_index == jax.process_index()]
        return local[0] if local else platform.current_device()

    @property
    def is_one_program_of_hosts(self) -> bool:
        """Whether several hosts run each program together, and so must decide all things together."""
        return (mesh := self.mesh or self.users_mesh) is not None and mesh.is_multi_process

    def placement(self) -> Any:
        """Where this thread's programs run."""
        mesh = self.mesh or self.users_mesh
        return platform.current_device() if mesh is None else sharding.whole_on_each(mesh)

    def workers(self) -> list[Any]:
        """A device for each thread that works on a sweep, on every host."""
        if self.users_mesh:
            # Programs that share devices could wait for each other.
            return [self.device]
        if not self.problem.host:
            return platform.workers(self.devices or [self.device])
        # A host objective is called from one thread, but an executor is better fed by several runs.
        one_per_host = {device.process_index: device for device in jax.devices("cpu")}.values()
        return list(one_per_host) * (platform.cores() if self.executor else 1)

    def resolve(self, algorithm: Algorithm) -> Algorithm:
        """The algorithm with all that follows from the problem and the budget filled in."""
        resolved = algorithm.resolve(self.task)
        if resolved.closing_phases and self.problem.host:
            raise ValueError("Polish needs gradients, which a host objective does not have")
        if resolved.closing_phases and self.records:
            raise ValueError("Polish evaluates within its own loop, so it can keep no record")
        return resolved.for_budget(self.planned(resolved))

    def first_rows(self, algorithm: Algorithm) -> int:
        """How many candidates a run begins with: the earlier answer, or the initial population with `x0`."""
        if self.state:
            return len(self.state[".answer.score.objectives"]) if self.task.has_front else 1
        given = len(jax.tree.leaves(self.x0)[0]) if self.x0 else 1
        return max(algorithm.initial_size - len(self.known or ()), given)

    def planned(self, algorithm: Algorithm) -> int | None:
        """The most evaluations that a run can make, if that is known."""
        return self.budget.planned(algorithm, self.task, self.first_rows(algorithm))

    def job(self, algorithm: Algorithm) -> Job:
        """The job of a resolved algorithm."""
        with self.context():
            task = algorithm.task_from(self.task, self.x0).replace(mesh=self.mesh)
            if self._has_default and (resources := self.resources):
                task = task.replace(planned_for=np.int32([min(resources.evaluations or 0, ENDLESS), resources.workers]))
            if self.state:
                task = task.replace(layout=task.layout.replace(guess=self.state.get(".task.layout.guess")))
            limits = self.budget.limits(algorithm, task, self.first_rows(algorithm), self.problem.stochastic)
            keeps_clear = task.keeps_best and task.constrained and "real" in task.layout.kinds and not self.problem.host
            job = Job(task, limits, self.x0, None, self.carry, platform.wants_cpu_shapes(self.device), keeps_clear)
            job = job.replace(spreads=True) if self.mesh and algorithm.spreads else job
            return self.with_earlier(algorithm, job)

    def with_earlier(self, algorithm: Algorithm, job: Job) -> Job:
        """The job with the state that it goes on from, if there is one."""
        if not self.state:
            return job
        with self.context():
            return job.replace(earlier=earlier.earlier_for(algorithm, job.replace(earlier=None), self.state))

    def tracker_for(self, job: Job, runs: Runs) -> Traced:
        """`track`, traced for the state of these runs."""
        assert self.track is not None
        if (key := signature((job, runs.progress))) not in self._trackers:
            with self.context():
                self._trackers[key] = tracking.tracker_for(self.track, job, runs)
        return self._trackers[key]


def resources_in(stored: dict[str, Any]) -> Resources | None:
    """What a checkpoint's job was planned for. `None` if it began in format 1, which had no `Auto`."""
    return stored["resources"] and Resources(*stored["resources"])


def default_algorithm(task: Task, resources: Resources | None) -> Algorithm:
    """What runs when none is named."""
    return Auto().choose(task, resources) if resources else format1.default_algorithm(task)


def _released(problem: Problem, devices: Any, *others: Any) -> tuple[Any, ...]:
    """The problem and these, tied to no device but by the objective's data. Named devices take sharded `args` too."""
    fields = {"space": problem.space, "carry": problem.carry}
    changes = {name: new for name, old in fields.items() if (new := residence.released(old)) is not old}
    if devices and (args := residence.released(problem.args, meshes.mesh_of)) is not problem.args:
        changes["args"] = args
    return problem.replace(**changes) if changes else problem, *map(residence.released, others)


def _worker_count(workers: int | None, executor: Any) -> int:
    if isinstance(executor, Processes):
        return executor.count
    return int(workers or (getattr(executor, "_max_workers", platform.cores()) if executor else 1))


def _check_record(problem: Problem, record: bool | None, known: Any, state: Any, devices: Any) -> None:
    if record and devices is not None and not problem.host:
        raise ValueError("a record is kept on the host in each generation, so record=True takes no devices")
    if known is not None and not problem.host:
        raise ValueError("known is for host=True: a JAX objective takes those designs as x0, and evaluates them again")
    if known is not None and (state is not None or record is False):
        raise ValueError("known starts a run and its record, so it goes with neither state nor record=False")


def _check(problem: Any, algorithms: Sequence[Any], executor: Any, devices: Any, stopping: dict[str, Any]) -> None:
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem(objective, space), got {problem!r}")
    if problem.objective is None:
        raise ValueError("this problem has no objective to run: give it one, or use ask and tell")
    for algorithm in algorithms:
        if not isinstance(algorithm, Algorithm | None):
            raise TypeError(f"algorithm must be an instance such as MMES(), got {algorithm!r}")
    if executor is not None and not problem.host:
        raise ValueError(
            "workers and executor are for Problem(..., host=True): JAX evaluates other objectives as a batch"
        )
    if executor is not None and not isinstance(executor, Processes) and not hasattr(executor, "submit"):
        raise refusal("executor", executor, "a concurrent.futures executor")
    if hasattr(executor, "get_executor"):
        raise refusal("executor", executor, "a concurrent.futures executor, which client.get_executor() gives")
    if devices is not None and problem.host:
        raise ValueError("a host objective runs on the CPU, so it takes no devices: use executor")
    known = [field.name for field in dataclasses.fields(Budget)]
    if unknown := stopping.keys() - known:
        others = "x0, state, callback, every, track, devices, checkpoint, progress, executor, workers, record and known"
        options = ", ".join([*known, others])
        raise TypeError(f"unknown option {min(unknown)!r}: the options are {options}")
