"""Which configurations, on which problems, share a program and may share a block."""

import collections
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from evojax_es.core.algorithm import Algorithm
from evojax_es.evaluation.instances import Instances
from evojax_es.loop.job import Job
from evojax_es.running.checkpoints.identity import digest
from evojax_es.running.programs import signature
from evojax_es.running.setup import Setup


class Group(NamedTuple):
    """Algorithms of one form, on one problem, on several that differ only in a few data, or on those of its parts."""

    setup: Setup  # the first problem's, which stands for all
    job: Job
    form: Hashable
    algorithm: Algorithm  # the first
    members: list[list[int]]  # for each problem, the indices of its algorithms
    instances: Instances | None = None
    parts: tuple["Group", ...] = ()  # if it has several objectives, a group for each

    def own_data(self, members: Any) -> dict[int, Any] | None:
        """The data of runs of these members, where the problems differ."""
        if self.instances is None:
            return None
        return self.instances.of_runs(np.searchsorted([each[0] for each in self.members], members, "right") - 1)


def of_each_problem(setups: Sequence[Setup], algorithms: Sequence[Algorithm]) -> list[Group]:
    """`algorithms` has the first problem's, then the second's, and so on. Groups of one program come together."""
    members: dict[tuple[int, Hashable], list[int]] = collections.defaultdict(list)
    for index, algorithm in enumerate(algorithms):
        leaves, structure = jax.tree.flatten(algorithm)
        form: Hashable = structure, tuple((np.shape(leaf), np.asarray(leaf).dtype) for leaf in leaves)
        members[index * len(setups) // len(algorithms), form].append(index)
    by_program: dict[Any, dict[Hashable, list[Group]]] = {}
    for (problem, form), indices in members.items():
        setup, first = setups[problem], algorithms[indices[0]]
        alike = by_program.setdefault(setup.objective and setup.objective.program, {}).setdefault(form, [])
        alike.append(Group(setup, setup.job(first), form, first, [indices]))
    return [group for forms in by_program.values() for alike in forms.values() for group in alike]


def is_plain(group: Group) -> bool:
    """Whether the objective is only ever mapped over whole candidates, wherever the block is."""
    problem, algorithm = group.setup.problem, group.algorithm
    if group.setup.returns_each_generation or group.setup.users_mesh:
        return False
    if problem.batched or problem.update or algorithm.closing_phases:
        return False
    phases = map(algorithm.phase, range(algorithm.stages[-1].stop))
    return not any(phase.refines or phase.is_lazy(group.job.task) for phase in phases)


def search_of(group: Group) -> Hashable:
    """Equal for groups that differ only in their objectives."""
    setup, job = group.setup, group.job
    return group.form, setup.bits, tuple(setup.devices or ()), signature(job), digest(jax.tree.leaves(job))


def merged(groups: Sequence[Group], has_room: Callable[[Group], bool]) -> list[Group]:
    """With those as one that differ only in a few data, and whose blocks have room for another problem."""
    alike: dict[Hashable, list[Group]] = collections.defaultdict(list)
    for index, group in enumerate(groups):
        if is_plain(group) and has_room(group):
            alike[search_of(group), group.setup.problem.chunk, signature(group.setup.objective)].append(group)
        else:
            alike[index].append(group)
    found = []
    for same in alike.values():
        if same[1:] and (instances := Instances.of([group.setup.objective for group in same])):
            found.append(same[0]._replace(members=[group.members[0] for group in same], instances=instances))
        else:
            found += same
    return found
