"""Where the arrays of a run are whose algorithm spreads its population over the devices."""

from typing import Any

import jax

from evojax_es.core.layout import Variables
from evojax_es.evaluation import sharding
from evojax_es.evaluation.compiled import Request
from evojax_es.loop.job import Job, Runs
from evojax_es.running import devices


def shardings(job: Job, tree: Any) -> Any:
    """One for each array of runs or of a request. A front is made of the members, so its candidates stay with them."""
    mesh = job.task.mesh

    def of_batch(variables: Variables) -> Any:
        return jax.tree.map(lambda array: sharding.of_rows(mesh, array.shape[0]), variables)

    if isinstance(tree, Request):
        return sharding.of_state(mesh, tree)._replace(variables=of_batch(tree.variables))
    if type(tree) is tuple:
        return tuple(shardings(job, part) for part in tree)
    found = sharding.of_state(mesh, tree)
    if not (isinstance(tree, Runs) and job.task.has_front):
        return found
    answer = found.progress.answer.replace(variables=of_batch(tree.progress.answer.variables))
    return found._replace(progress=found.progress.replace(answer=answer))


def placed(job: Job, runs: Runs) -> Runs:
    """The runs, with each array where it belongs."""
    return jax.tree.map(devices.put, runs, shardings(job, runs))


def with_earlier_placed(job: Job) -> Job:
    """The job, with no device holding the whole of the search that it goes on with."""
    if not (job.spreads and job.earlier):
        return job
    search = jax.tree.map(devices.put, job.earlier.search, sharding.of_state(job.task.mesh, job.earlier.search))
    return job.replace(earlier=job.earlier.replace(search=search))
