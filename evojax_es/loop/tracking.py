"""`track`: a user's scalars of the state, computed only for the generations that the history keeps."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evojax_es.core.state import State
from evojax_es.evaluation.tracing import Traced, shapes_of
from evojax_es.loop import history
from evojax_es.loop.budget import ENDLESS
from evojax_es.loop.job import Job, Runs


def tracker_for(function: Callable[[State], Any], job: Job, runs: Runs) -> Traced:
    """The function, traced for the state of these runs."""
    progress = shapes_of(runs.progress, dropped=int(runs.is_a_block))

    def scalars(progress: Any, job: Job) -> dict[str, Array]:
        values = function(progress.state(job))
        if not isinstance(values, Mapping) or not values:
            raise ValueError(f"track must return a dict of scalars, got {values!r}")
        for name, value in values.items():
            if not isinstance(name, str) or history.History.name_for(name) != name or name in progress.monitor.readings:
                raise ValueError(f"track needs names that the history does not have yet, got {name!r}")
            if jnp.ndim(value):
                raise ValueError(f"track must return scalars, got shape {jnp.shape(value)} for {name!r}")
        return {name: jnp.asarray(value).astype(float) for name, value in values.items()}

    return Traced.of(scalars, progress, job)


def with_slots(names: Collection[str], runs: Runs) -> Runs:
    """The runs, with room in their logs for these."""
    log, batch = runs.log, runs.progress.status.shape
    if missing := log.tracked.keys() - set(names):
        raise lost(missing)
    if len(log.tracked) == len(names):
        return runs
    blank = np.full((*batch, history.SLOTS + 1), np.nan, jnp.result_type(float))
    tracked = {name: log.tracked.get(name, blank) for name in names}
    return runs._replace(log=log.replace(tracked=tracked, tracked_at=np.full(batch, -1, np.int32)))


def lost(names: Any) -> ValueError:
    """The error for going on without what has been tracked so far."""
    return ValueError(f"the checkpoint has tracked {', '.join(sorted(names))}, so track must go on giving that")


def is_pending(runs: Runs, is_shown: Array | bool = False) -> Array:
    """Which runs' latest generation must still be tracked. One that is shown, as the last is, always must."""
    progress, log = runs
    is_wanted = history.is_kept(progress.generation) | (progress.due == ENDLESS) | is_shown
    return is_wanted & (log.tracked_at != progress.generation)


def track(tracker: Traced, job: Job, runs: Runs) -> Runs:
    """One run, with its latest generation tracked."""
    progress, log = runs

    def write(slots: Array, value: Array) -> Array:
        return history.write(slots, progress.generation, value)

    tracked = jax.tree.map(write, log.tracked, tracker(progress, job))
    return runs._replace(log=log.replace(tracked=tracked, tracked_at=progress.generation))


def slots_so_far(runs: Runs) -> dict[str, Array]:
    """One run's slots. Its latest generation has NaN if it was cut off before that was tracked."""
    progress, log = runs
    return {
        name: history.write(
            slots, progress.generation, jnp.asarray(jnp.nan, slots.dtype), log.tracked_at != progress.generation
        )
        for name, slots in log.tracked.items()
    }
