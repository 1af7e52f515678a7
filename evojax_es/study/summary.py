"""Comparing a sweep's configurations fairly."""

from typing import Any, NamedTuple

import numpy as np

from evojax_es.core.fields import check_count, check_number
from evojax_es.loop.monitor import RUNNING_MEAN_GENERATIONS
from evojax_es.loop.status import Status
from evojax_es.study import statistics
from evojax_es.study.runs import Runs

# A run that ended for one of these reasons would have got no further with more evaluations.
_ENDED_BY_ITSELF = (Status.TARGET, Status.PATIENCE, Status.EXHAUSTED, Status.FAILED, Status.FLAT, Status.DIVERGED)
_NEARLY_EQUAL = 0.95
# One generation's mean is noisy, so the means are averaged over this last share of the evaluations.
_AVERAGED_SHARE = 0.1
# As in the stopping rule, a running mean of fewer generations reaches no target.

POPULATION_MEAN = "population mean"


class Reading(NamedTuple):
    """What the runs are compared by, as arrays `[configuration, seed]`. All runs are read by the same measure."""

    measure: str
    sign: float  # makes losses of the values
    values: np.ndarray  # infinitely bad, or no hypervolume, if nothing was feasible
    made: np.ndarray  # the evaluations behind each value
    evaluations: int  # the most that count
    is_fair: bool  # whether all runs were allowed as many


def read(runs: Runs, budget: int | None, evaluations: int | None = None) -> Reading:
    """The runs after so many evaluations: by default, the most that all were allowed."""
    cut_off = ~np.isin(runs.status, _ENDED_BY_ITSELF) if budget is None else runs.status == Status.INTERRUPTED
    all_started, most = bool(runs.evaluations.all()), int(runs.evaluations.max())
    if runs.several_objectives:
        typical = np.median(runs.evaluations, axis=1)
        is_fair = not cut_off.any() or typical.min() >= _NEARLY_EQUAL * typical.max()
        return Reading("hypervolume", -1.0, runs.hypervolume, runs.evaluations, most, all_started and is_fair)
    cut_off &= runs.evaluations > 0
    allowed = int(runs.evaluations[cut_off].min(initial=most))
    wanted = allowed if evaluations is None else min(evaluations, most)
    sign, is_fair = runs.signs[0], all_started and allowed >= _NEARLY_EQUAL * wanted
    if wanted == most:
        return Reading("f", sign, _final(runs), runs.evaluations, most, is_fair)
    if not runs.stochastic:
        return Reading("f", sign, *_best_within(runs, wanted), wanted, is_fair)
    counts, means = runs.curves
    if evaluations is None:
        # A history ends before the answer is evaluated again.
        wanted = int(counts[cut_off, -1].min())
    made = np.where(counts[..., 0] <= wanted, np.minimum(counts[..., -1], wanted), 0)
    values = np.array([_mean_before(*rows) for rows in zip(made, counts, means, strict=True)])
    return Reading(POPULATION_MEAN, sign, np.where(made > 0, values, sign * np.inf), made, wanted, is_fair)


def _final(runs: Runs) -> np.ndarray:
    return np.where(runs.feasible, runs.f, runs.signs[0] * np.inf)


def _at(entries: np.ndarray, logged: np.ndarray) -> np.ndarray:
    """One entry of each history, or the nearest that it has."""
    return np.take_along_axis(logged, entries.clip(0, logged.shape[-1] - 1)[..., None], -1)[..., 0]


def _best_within(runs: Runs, evaluations: int) -> tuple[np.ndarray, np.ndarray]:
    """Each run's best value that is known to have taken at most so many evaluations, and how many it took."""
    counts, best = runs.curves
    last, is_over = np.sum(counts <= evaluations, axis=2) - 1, runs.evaluations > evaluations
    earlier, made = np.where(last >= 0, _at(last, best), runs.signs[0] * np.inf), _at(last, counts) * (last >= 0)
    return np.where(is_over, earlier, _final(runs)), np.where(is_over, made, runs.evaluations)


def _mean_before(ends: np.ndarray, counts: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The average of each row's curve just before its end.

    The curve is interpolated, so that the same evaluations count whatever the population size and the history's stride.
    """
    edges = counts.clip((1 - _AVERAGED_SHARE) * ends[:, None], ends[:, None])
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = np.diff(means) / np.diff(counts)
        heights = means[:, :-1] + slopes * ((edges[:, :-1] + edges[:, 1:]) / 2 - counts[:, :-1])
        widths = np.diff(edges) * np.isfinite(heights)
        average = np.sum(widths * heights, axis=1, where=widths > 0) / widths.sum(axis=1)
    return np.where(widths.any(axis=1), average, _at(np.sum(counts <= ends[:, None], axis=1) - 1, means))


def columns(runs: Runs, budget: int | None, target: Any, evaluations: Any, level: float) -> dict[str, Any]:
    """The columns of `Sweep.summary`."""
    level = check_number("level", level, above=0, at_most=0.5)
    if runs.several_objectives and (target is not None or evaluations is not None):
        raise ValueError("target and evaluations need one objective: a history holds no hypervolume")
    target = None if target is None else check_number("target", target)
    reading = read(runs, budget, None if evaluations is None else check_count("evaluations", evaluations))
    measure, sign, values, made, _, is_fair = reading
    feasible = runs.feasible if runs.several_objectives else sign * values < np.inf
    lower, median, upper = statistics.quantiles(values)
    low, high = statistics.median_interval(values, level)
    table: dict[str, Any] = {"measure": measure} if runs.stochastic else {}
    table |= {"median": median, "q25": lower, "q75": upper, "ci_low": low, "ci_high": high}
    table |= {"best": sign * np.min(sign * values, axis=1), "runs": runs.shape[1], "feasible": feasible.sum(axis=1)}
    table["failed"] = np.sum(runs.status == Status.FAILED, axis=1)
    if np.any(unfinished := np.sum(runs.status == Status.INTERRUPTED, axis=1)):
        table["unfinished"] = unfinished
    table["evaluations"] = np.quantile(made, 0.5, axis=1, method="lower")
    if target is not None:
        hit, _, spent = _time_to(runs, target, made)
        with np.errstate(divide="ignore", invalid="ignore"):
            table |= {"success": hit.mean(axis=1), "expected_evaluations": spent.sum(axis=1) / hit.sum(axis=1)}
    if runs.shape[0] == 1:
        return table
    if not is_fair:
        return table | {"p_value": np.nan, "verdict": "unequal evaluations"}
    p_values = statistics.against_the_best(*_measures(runs, reading, target))
    if runs.shape[1] < statistics.seeds_needed(runs.shape[0], level):
        return table | {"p_value": p_values, "verdict": "too few seeds"}
    is_worse = p_values < level
    verdicts = np.where(is_worse, "worse", "best" if np.sum(~is_worse) == 1 else "contender")
    return table | {"p_value": p_values, "verdict": np.where(made.all(axis=1), verdicts, "unequal evaluations")}


def _measures(runs: Runs, reading: Reading, target: float | None) -> list[np.ndarray]:
    """The losses by all of which a configuration must lose, each as the least and the most that it can be.

    What a history leaves open counts for the configuration under test, so a coarser history never makes it worse.
    """
    losses = np.stack([reading.sign * reading.values] * 2)
    made, measures = np.stack([reading.made] * 2), [losses]
    if reading.measure == POPULATION_MEAN:
        # A wide distribution has a bad mean even when its answer is fine.
        measures.append(np.stack([reading.sign * _final(runs)] * 2))
    elif reading.evaluations < runs.evaluations.max():
        counts, best = runs.curves
        following = np.sum(counts <= reading.evaluations, axis=2)
        is_open = (reading.made < np.minimum(runs.evaluations, reading.evaluations)) & _follows_a_gap(runs, following)
        losses[0, is_open] = reading.sign * _at(following, best)[is_open]
        made[0, is_open] = _at(following, counts)[is_open]
    if target is not None:
        (may_hit, soonest, _), (hit, _, latest) = (_time_to(runs, target, within) for within in made)
        hits, spent = np.stack([may_hit, hit]), np.stack([soonest, latest])
        measures = [statistics.mean_ranks(~hits, np.where(hits, spent, measure)) for measure in measures]
    for measure in measures:
        # Nothing is known of a run whose initial population alone takes more evaluations.
        measure[0, reading.made == 0] = -np.inf
    return measures


def _follows_a_gap(runs: Runs, entries: np.ndarray) -> np.ndarray:
    """Whether each history has dropped generations just before this entry."""
    return _at(entries, runs.generations_logged) - _at(entries - 1, runs.generations_logged) > 1


def _time_to(runs: Runs, target: float, made: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which runs reached the target within `made`, and the least and the most evaluations that it took, else `made`."""
    # In the run's precision, as the stopping rule compared them.
    goal, (counts, best) = runs.signs[0] * runs.f.dtype.type(target), runs.curves
    watched = runs.logged("running_mean") if runs.stochastic else best
    reached = (runs.signs[0] * watched <= goal) & (counts <= made[..., None])
    if runs.stochastic:
        reached &= runs.generations_logged >= RUNNING_MEAN_GENERATIONS
    hit, first = reached.any(axis=2), reached.argmax(axis=2)
    latest = np.where(hit, _at(first, counts), made)
    # A run that stopped at the target logged that very generation.
    stopped_there = (runs.status == Status.TARGET) & (latest == counts[..., -1])
    is_open = hit & ~stopped_there & _follows_a_gap(runs, first)
    return hit, np.where(is_open, _at(first - 1, counts) + 1, latest), latest
