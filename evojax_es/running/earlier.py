"""`state=`: an earlier state, checked against this algorithm and this space."""

import re
from functools import partial
from typing import Any

import jax
import numpy as np

from evojax_es.core.algorithm import Algorithm
from evojax_es.core.arrays import by_path
from evojax_es.core.fields import is_traced, refusal
from evojax_es.core.state import State
from evojax_es.loop import lockstep
from evojax_es.loop.job import Earlier, Job
from evojax_es.storage import templates

# A search has these only for some problems.
_OPTIONAL = re.compile(r"\.(violation|remainder|extras\[\d+\])$|\.(incumbent|constraints)\b")
_BOUND = re.compile(r"\.task\.layout\.spaces.*\.(low|high)$")


def arrays_of(state: Any) -> dict[str, Any]:
    """By path, as a file holds them."""
    if isinstance(state, State):
        return by_path(state)
    if not isinstance(state, dict) or ".key" not in state:
        raise refusal("state", state, "the state of an earlier result, or of ask and tell")
    return state


def earlier_for(algorithm: Algorithm, job: Job, stored: dict[str, Any]) -> Earlier:
    """What a job of this algorithm goes on with."""
    found = _shapes(stored)
    for stage in algorithm.stages:
        blank = jax.eval_shape(partial(lockstep.blank, phases=stage.stop), algorithm, job, np.zeros(2, np.uint32))
        template = blank.progress.replace(monitor=None, counts=None)
        if (wanted := _shapes(by_path(template))) == found or len(wanted) >= len(found):
            break
    if wanted != found:
        path = min(path for path in wanted.keys() | found.keys() if wanted.get(path) != found.get(path))
        raise ValueError(
            "state must be one run's, of this space and of this algorithm, such as that result's .algorithm: at "
            f"{path} it has {found.get(path, 'nothing')}, where this has {wanted.get(path, 'nothing')}"
        )
    _check_bounds(by_path(job.task), stored)
    filled, carries = templates.overlay(template, stored), {"carry": job.carry, "first_carry": job.carry}
    has_carry = all(np.shape(stored.get(path, [[]])) == one.shape for path, one in _as_fields(carries).items())
    carry, first = (templates.overlay(job.carry, stored, f".{name}") if has_carry else None for name in carries)
    is_another_form = job.task.constrained != (".answer.score.violation" in stored)
    return Earlier(filled.key, filled.search, filled.answer, carry, first, is_another_form)


def _check_bounds(task: dict[str, Any], stored: dict[str, Any]) -> None:
    """The members and steps of a search belong to its box."""
    for path in filter(_BOUND.match, stored):
        old, new = stored[path], task.get(path.removeprefix(".task"), np.nan)
        if not (is_traced(old) or is_traced(new) or np.allclose(old, new, rtol=1e-6, atol=0)):
            raise ValueError(
                f"state must be of this space, but it had the bound {old} where this has {new}: in other bounds, "
                "start from x0"
            )


def _as_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {f".{name}{path}": leaf for name, tree in fields.items() for path, leaf in by_path(tree).items()}


def _shapes(arrays: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    wanted = (path for path in arrays if path.startswith((".search", ".answer", ".key")) and not _OPTIONAL.search(path))
    return {path: np.shape(arrays[path]) for path in wanted}
