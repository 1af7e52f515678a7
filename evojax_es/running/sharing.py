"""Whether several hosts share a job, and whether they have all been given the same one."""

from typing import Any

import jax
import numpy as np

from evojax_es.running import hosts
from evojax_es.running.checkpoints import identity
from evojax_es.running.checkpoints.probes import Probes
from evojax_es.running.setup import Setup


def workers_of(setup: Setup, is_a_sweep: bool) -> list[Any]:
    """A device for each thread, on every host that is dealt blocks."""
    workers = setup.workers() if is_a_sweep else [setup.device]
    if setup.problem.host and jax.config.jax_default_device is not None:
        return [device for device in workers if device.process_index == jax.process_index()]
    return workers


def is_shared(setup: Setup, is_a_sweep: bool) -> bool:
    """Whether the job's devices are on several hosts. If not, this host works alone, and talks to no other."""
    return jax.process_count() > 1 and hosts.are_several(setup.devices or workers_of(setup, is_a_sweep))


def check_same_job(setup: Setup, seeds: np.ndarray, call: str) -> None:
    """Or each host would get answers to the others' problems. All refuse together."""
    problem, probes = setup.problem, Probes(setup)
    data = problem.args if problem.host else (setup.objective.data, setup.objective.floats)
    mine = identity.of(setup, seeds, call) | {
        "budget": identity.digest(setup.budget),
        "callback or track": identity.digest((setup.callback and setup.every, setup.track is None)),
        "version": problem.version,
        "data of the objective": identity.of_args(data),
    }
    first, *others = hosts.gather("the comparison of the jobs", mine)
    differences = [what for theirs in others for what in first if theirs[what] != first[what]]
    if not differences and problem.version is None:
        # A JAX objective may need all hosts to evaluate it. One on the host is costly, and runs once on each.
        is_first, is_host = not jax.process_index(), problem.host
        probes.restore(hosts.gather("the probes", probes.anywhere() if is_first or not is_host else None)[0])
        found = hosts.gather("the probes' values", None if is_first and is_host else probes.difference())
        hint = "if it is merely not repeatable, give the Problem a version"
        differences = [f"objective ({difference}; {hint})" for difference in found if difference]
    if differences:
        way = "call it within jax.default_device(jax.local_devices()[0])"
        raise ValueError(
            f"the hosts share this {call}, but differ in their {differences[0]}: give all the same, or for a job of "
            f"each host's own {way if problem.host else 'pass devices=jax.local_devices()'}"
        )
