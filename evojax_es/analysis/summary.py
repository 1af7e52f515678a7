"""Comparing a sweep's configurations fairly."""

from typing import Any

import numpy as np

from evojax_es.analysis import statistics
from evojax_es.analysis.runs import Runs
from evojax_es.core.fields import check_count, check_number
from evojax_es.running.status import Status

# A run that ended for one of these reasons would have got no further with more evaluations.
_ENDED_BY_ITSELF = (Status.TARGET, Status.PATIENCE, Status.EXHAUSTED, Status.FAILED, Status.FLAT, Status.DIVERGED)
_NEARLY_EQUAL = 0.95


def common_evaluations(runs: Runs, budget: int | None) -> int:
    """The most evaluations that every run was allowed: the shared `budget`, or the fewest of a run that was cut off."""
    cut_off = ~np.isin(runs.status, _ENDED_BY_ITSELF) if budget is None else runs.status == Status.INTERRUPTED
    made = runs.evaluations[cut_off & (runs.evaluations > 0)]
    return int(made.min(initial=runs.evaluations.max()))


def values_at(runs: Runs, evaluations: int) -> tuple[np.ndarray, np.ndarray]:
    """Each run's best value within so many evaluations, infinitely bad if nothing was feasible, and its evaluations."""
    final = np.where(runs.feasible, runs.f, runs.signs[0] * np.inf)
    if evaluations >= runs.evaluations.max():
        return final, runs.evaluations
    counts, best = runs.curves
    entries = np.sum(counts <= evaluations, axis=2, keepdims=True)
    made, value = (np.take_along_axis(array, np.maximum(entries - 1, 0), 2)[..., 0] for array in (counts, best))
    earlier = np.where(entries[..., 0] > 0, value, runs.signs[0] * np.inf)
    is_over = runs.evaluations > evaluations
    return np.where(is_over, earlier, final), np.where(is_over, made * (entries[..., 0] > 0), runs.evaluations)


def columns(runs: Runs, budget: int | None, target: Any, evaluations: Any, level: float) -> dict[str, Any]:
    """The columns of `Sweep.summary`."""
    level = check_number("level", level, above=0, at_most=0.5)
    common = common_evaluations(runs, budget) if evaluations is None else check_count("evaluations", evaluations)
    if runs.several_objectives:
        if target is not None or evaluations is not None:
            raise ValueError("target and evaluations need one objective: a history holds no hypervolume")
        sign, values, made, feasible = -1.0, runs.hypervolume, runs.evaluations, runs.feasible
        typical = np.median(made, axis=1)
        is_fair = budget is not None or typical.min() >= _NEARLY_EQUAL * typical.max()
    else:
        sign, (values, made), is_fair = runs.signs[0], values_at(runs, common), True
        feasible = sign * values < np.inf
    lower, median, upper = statistics.quantiles(values)
    low, high = statistics.median_interval(values, level)
    table = {"median": median, "q25": lower, "q75": upper, "ci_low": low, "ci_high": high}
    table |= {"best": sign * np.min(sign * values, axis=1), "runs": runs.shape[1], "feasible": feasible.sum(axis=1)}
    table["failed"] = np.sum(runs.status == Status.FAILED, axis=1)
    if np.any(unfinished := np.sum(runs.status == Status.INTERRUPTED, axis=1)):
        table["unfinished"] = unfinished
    table["evaluations"] = np.quantile(made, 0.5, axis=1, method="lower")

    ranks = statistics.mean_ranks(sign * values)
    if target is not None:
        hit, spent = _time_to(runs, check_number("target", target), sign * values, made)
        with np.errstate(divide="ignore", invalid="ignore"):
            table |= {"success": hit.mean(axis=1), "expected_evaluations": spent.sum(axis=1) / hit.sum(axis=1)}
        ranks = statistics.mean_ranks(~hit, np.where(hit, spent, sign * values))
    if runs.shape[0] == 1:
        return table
    if not is_fair or not runs.evaluations.all():
        return table | {"p_value": np.nan, "verdict": "unequal evaluations"}
    _, p_values = statistics.against_the_best(ranks)
    is_worse = p_values < level
    verdicts = np.where(is_worse, "worse", "best" if np.sum(~is_worse) == 1 else "contender")
    return table | {"p_value": p_values, "verdict": verdicts}


def _time_to(runs: Runs, target: float, losses: np.ndarray, made: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which runs reached the target, and the evaluations until then, or else all that they made."""
    # In the run's precision, as the stopping rule compared them.
    goal, (counts, best) = runs.signs[0] * runs.f.dtype.type(target), runs.curves
    # A stochastic run stops by its running mean, and the fresh mean that is its `f` may then fall short.
    stopped_there = (runs.status == Status.TARGET) & (made == runs.evaluations)
    hit = (losses <= goal) | (stopped_there & (best[..., -1] * runs.signs[0] <= goal))
    first = np.min(np.where(best * runs.signs[0] <= goal, counts, made[..., None]), axis=2)
    return hit, np.where(hit, np.minimum(first, made), made)
