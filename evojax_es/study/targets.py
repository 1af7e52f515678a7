"""The empirical distribution of the evaluations that runs take to reach targets, as COCO shows it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from evojax_es.core.fields import check_choice, check_number, refusal
from evojax_es.study import summary
from evojax_es.study.entries import Entry, finished
from evojax_es.study.runs import Runs

COCO_TARGETS = 10.0 ** (np.arange(10, -41, -1) / 5)


def curves(
    entries: Mapping[str, Entry], targets: Any, optima: Any, per_variable: Any
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each configuration, the evaluations at which its share rises, with its first and last, and the shares."""
    distances, per_variable = _distances(targets), check_choice("per_variable", per_variable, options=(False, True))
    _check_optima(optima, entries)
    times, ends = [], []
    for name, sweep, entry in finished(entries, needs_one_objective=True):
        losses, counts = summary.watched_losses(sweep).astype(float), sweep.evaluations_logged
        counts = counts / entry.size if per_variable else counts
        goals = _least_loss(name, sweep, entry, optima, losses) + distances
        # A target counts from the first entry that shows it, however many generations were dropped before that one.
        first = np.stack([np.where(losses <= goal, counts, np.inf).min(axis=2) for goal in goals], axis=2)
        times.append(first.reshape(len(first), -1))
        ends.append(counts[..., [0, -1]].reshape(len(first), -1))
    found = []
    for reached, limits in zip(np.sort(np.hstack(times)), np.hstack(ends), strict=True):
        steps = np.unique([limits.min(), *reached[reached < np.inf], limits.max()]).astype(limits.dtype)
        found.append((steps, np.searchsorted(reached, steps, "right") / len(reached)))
    return found


def _distances(targets: Any) -> np.ndarray:
    if targets is None:
        return COCO_TARGETS
    if not len(listed := np.ravel(targets).tolist()):
        raise refusal("targets", targets, "a list of at least one distance from the optimum")
    return np.array([check_number("a target's distance from the optimum", one, at_least=0) for one in listed], float)


def _check_optima(optima: Any, entries: Mapping[str, Entry]) -> None:
    if not (optima is None or isinstance(optima, Mapping) or (isinstance(optima, str) and optima == "best")):
        raise refusal("optima", optima, 'a dict of values by the problems\' names, or "best"')
    if isinstance(optima, Mapping) and not optima.keys() & entries.keys():
        raise refusal("optima", optima, "a dict with the name of at least one of the study's problems")


def _least_loss(name: str, runs: Runs, entry: Entry, optima: Any, losses: np.ndarray) -> float:
    if isinstance(optima, str):
        # If no run found anything feasible, none reaches a target.
        return losses.min() if losses.min() < np.inf else np.nan
    if (optimum := (optima or {}).get(name, entry.optimum)) is None:
        raise ValueError(
            f"targets are distances from the optimum, and {name!r} has none: give its Problem an optimum, pass "
            f'optima={{{name!r}: value}}, or pass optima="best" for the best value that any run found'
        )
    return runs.signs[0] * float(runs.f.dtype.type(check_number(f"the optimum of {name!r}", optimum)))
