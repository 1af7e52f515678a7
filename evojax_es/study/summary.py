"""Comparing a sweep's configurations fairly."""

from typing import Any, NamedTuple

import numpy as np

from evojax_es.core.fields import check_count, check_number
from evojax_es.loop.monitor import RUNNING_MEAN_GENERATIONS
from evojax_es.loop.status import Status
from evojax_es.study import statistics
from evojax_es.study.metrics import Metric
from evojax_es.study.runs import Runs

# A run that ended for one of these reasons would have got no further with more evaluations.
_ENDED_BY_ITSELF = [Status.TARGET, Status.PATIENCE, Status.EXHAUSTED, Status.FAILED, Status.FLAT, Status.DIVERGED]
_ENDED_BY_ITSELF += [Status.USED_UP, Status.REPEATING]
_NEARLY_EQUAL = 0.95
# One generation's mean is noisy, so the means are averaged over this last share of the evaluations.
_AVERAGED_SHARE = 0.1


class Reading(NamedTuple):
    """What the runs are compared by, as arrays `[configuration, seed]`. All runs are read by the same measure."""

    measure: str
    sign: float  # makes losses of the values
    values: np.ndarray  # infinitely bad, or no hypervolume, if nothing was feasible
    made: np.ndarray  # the evaluations behind each value
    evaluations: int  # the most that count
    is_fair: bool  # whether all runs were allowed as many
    is_population_mean: bool = False
    metric: Metric | None = None

    @property
    def is_measured(self) -> np.ndarray:
        """Which configurations have the measure. The values of the others are NaN."""
        return self.metric.is_measured if self.metric else np.ones(len(self.values), bool)


def name_of_f(runs: Runs) -> str:
    """What the one objective is called."""
    return runs.names[0] if runs.names else "f"


def name_of_mean(runs: Runs) -> str:
    """What a generation's mean value is called."""
    return "population mean" + (f" of {runs.names[0]}" if runs.names else "")


def read(runs: Runs, budget: int | None, evaluations: int | None = None, metric: Metric | None = None) -> Reading:
    """The runs after so many evaluations: by default, the most that all were allowed."""
    stopped_early = runs.unfinished | (runs.status == Status.CALLBACK)
    cut_off = ~np.isin(runs.status, _ENDED_BY_ITSELF) if budget is None else stopped_early
    if metric:
        return _read_metric(runs, metric, cut_off, evaluations)
    if runs.several_objectives:
        typical, most = np.median(runs.evaluations, axis=1), int(runs.evaluations.max())
        is_fair = runs.evaluations.all() and (not cut_off.any() or typical.min() >= _NEARLY_EQUAL * typical.max())
        return Reading("hypervolume", -1.0, runs.hypervolume, runs.evaluations, most, bool(is_fair))
    sign, (wanted, is_fair) = runs.signs[0], _common_evaluations(runs.evaluations, cut_off, evaluations)
    if wanted == runs.evaluations.max():
        return Reading(name_of_f(runs), sign, _final(runs), runs.evaluations, wanted, is_fair)
    if not runs.stochastic:
        return Reading(name_of_f(runs), sign, *_best_within(runs, wanted), wanted, is_fair)
    counts, means = runs.curves
    if evaluations is None:
        # A history ends before the answer is evaluated again.
        wanted = int(counts[cut_off & (runs.evaluations > 0), -1].min())
    made = np.where(counts[..., 0] <= wanted, np.minimum(counts[..., -1], wanted), 0)
    values = np.array([_mean_before(*rows) for rows in zip(made, counts, means, strict=True)])
    values = np.where(made > 0, values, sign * np.inf)
    return Reading(name_of_mean(runs), sign, values, made, wanted, is_fair, is_population_mean=True)


def _common_evaluations(made: np.ndarray, cut_off: np.ndarray, asked: int | None) -> tuple[int, bool]:
    """Where to compare runs that made so many evaluations, and whether all were allowed nearly as many."""
    most = int(made.max())
    allowed = int(made[cut_off & (made > 0)].min(initial=most))
    wanted = allowed if asked is None else min(asked, most)
    return wanted, bool(made.all()) and allowed >= _NEARLY_EQUAL * wanted


def _read_metric(runs: Runs, metric: Metric, cut_off: np.ndarray, evaluations: int | None) -> Reading:
    """A configuration without the metric has no say in where the others are compared."""
    rows = metric.is_measured
    wanted, is_fair = _common_evaluations(metric.counts[rows, :, -1], cut_off[rows], evaluations)
    values, made = _last_within(metric.counts, metric.values, wanted, metric.sign * np.inf)
    return Reading(
        metric.name, metric.sign, np.where(rows[:, None], values, np.nan), made, wanted, is_fair, metric=metric
    )


def _final(runs: Runs) -> np.ndarray:
    return np.where(runs.feasible, runs.f, runs.signs[0] * np.inf)


def _at(entries: np.ndarray, logged: np.ndarray) -> np.ndarray:
    """One entry of each history, or the nearest that it has."""
    return np.take_along_axis(logged, entries.clip(0, logged.shape[-1] - 1)[..., None], -1)[..., 0]


def _last_within(counts: np.ndarray, logged: np.ndarray, evaluations: int, otherwise: Any) -> tuple[Any, Any]:
    """Each history's last entry that took at most so many evaluations, and how many it took."""
    last = np.sum(counts <= evaluations, axis=2) - 1
    return np.where(last >= 0, _at(last, logged), otherwise), _at(last, counts) * (last >= 0)


def _best_within(runs: Runs, evaluations: int) -> tuple[np.ndarray, np.ndarray]:
    """Each run's best value that is known to have taken at most so many evaluations, and how many it took."""
    earlier, made = _last_within(*runs.curves, evaluations, runs.signs[0] * np.inf)
    is_over = runs.evaluations > evaluations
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


def columns(
    runs: Runs, budget: int | None, target: Any, evaluations: Any, level: float, metric: Metric | None
) -> dict[str, Any]:
    """The columns of `Sweep.summary`."""
    level = check_number("level", level, above=0, at_most=0.5)
    if metric and target is not None:
        raise ValueError("a target is a value of the objective, so it does not go with metric=")
    if runs.several_objectives and not metric and (target is not None or evaluations is not None):
        raise ValueError("target and evaluations need one objective: a history holds no hypervolume")
    target = None if target is None else check_number("target", target)
    reading = read(runs, budget, None if evaluations is None else check_count("evaluations", evaluations), metric)
    sign, values, made = reading.sign, reading.values, reading.made
    lower, median, upper = statistics.quantiles(values)
    low, high = statistics.median_interval(values, level)
    table: dict[str, Any] = {"measure": reading.measure} if runs.stochastic or runs.names or metric else {}
    table |= {"median": median, "q25": lower, "q75": upper, "ci_low": low, "ci_high": high}
    table |= {"best": sign * np.min(sign * values, axis=1), "runs": runs.shape[1], **_counts(runs, reading)}
    table["evaluations"] = np.quantile(made, 0.5, axis=1, method="lower")
    if target is not None:
        hit, _, spent = _time_to(runs, target, made)
        with np.errstate(divide="ignore", invalid="ignore"):
            table |= {"success": hit.mean(axis=1), "expected_evaluations": spent.sum(axis=1) / hit.sum(axis=1)}
    if runs.shape[0] == 1:
        return table
    p_values, verdicts = np.full(runs.shape[0], np.nan), np.full(runs.shape[0], "not measured", object)
    p_values[reading.is_measured], verdicts[reading.is_measured] = _verdicts(runs, reading, target, level)
    return table | {"p_value": p_values, "verdict": verdicts.tolist()}


def _counts(runs: Runs, reading: Reading) -> dict[str, np.ndarray]:
    """How many runs of each configuration are feasible, failed, and so on."""
    if metric := reading.metric:
        violations = runs.gather(lambda results: results.history.violation)
        feasible, _ = _last_within(metric.counts, violations == 0, reading.evaluations, False)
    else:
        feasible = runs.feasible if runs.several_objectives else reading.sign * reading.values < np.inf
    counted = {"feasible": feasible, "failed": runs.status == Status.FAILED}
    if metric:
        counted["missing"], _ = _last_within(metric.counts, metric.is_nan, reading.evaluations, True)
        counted["missing"][~metric.is_measured] = True
    if runs.unfinished.any():
        counted["unfinished"] = runs.unfinished
    return {name: flags.sum(axis=1) for name, flags in counted.items()}


def _verdicts(runs: Runs, reading: Reading, target: float | None, level: float) -> tuple[Any, Any]:
    """The p-values and verdicts of the configurations that have the measure."""
    rows = reading.is_measured
    if rows.sum() == 1:
        return np.nan, "no rival"
    if not reading.is_fair:
        return np.nan, "unequal evaluations"
    p_values = statistics.against_the_best(*(measure[:, rows] for measure in _measures(runs, reading, target)))
    if runs.shape[1] < statistics.seeds_needed(len(p_values), level):
        return p_values, "too few seeds"
    return p_values, np.where(reading.made[rows].all(axis=1), verdicts_of(p_values, level), "unequal evaluations")


def verdicts_of(p_values: np.ndarray, level: float) -> np.ndarray:
    """`worse`, and for the rest `contender`, or `best` if only one is left."""
    is_worse = p_values < level
    return np.where(is_worse, "worse", "best" if np.sum(~is_worse) == 1 else "contender")


def _measures(runs: Runs, reading: Reading, target: float | None) -> list[np.ndarray]:
    """The losses by all of which a configuration must lose, each as the least and the most that it can be.

    What a history leaves open counts for the configuration under test, so a coarser history never makes it worse.
    """
    losses = np.stack([reading.sign * reading.values] * 2)
    made, measures = np.stack([reading.made] * 2), [losses]
    if reading.is_population_mean:
        # A wide distribution has a bad mean even when its answer is fine.
        measures.append(np.stack([reading.sign * _final(runs)] * 2))
    elif reading.evaluations < runs.evaluations.max():
        metric = reading.metric
        counts, logged = (metric.counts, metric.values) if metric else runs.curves
        following = np.sum(counts <= reading.evaluations, axis=2)
        is_open = (reading.made < np.minimum(runs.evaluations, reading.evaluations)) & _follows_a_gap(runs, following)
        # Unlike the best value, a metric may also get worse.
        losses[1, is_open] = reading.sign * _at(following, logged)[is_open]
        losses.sort(axis=0)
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


def watched_losses(runs: Runs) -> np.ndarray:
    """What reaches a target, for each entry of the histories, in the sign that is minimized."""
    if not runs.stochastic:
        return runs.signs[0] * runs.curves[1]
    # As in the stopping rule, a running mean of fewer generations reaches no target.
    is_settled = runs.generations_logged >= RUNNING_MEAN_GENERATIONS
    return np.where(is_settled, runs.signs[0] * runs.logged("running_mean"), np.inf)


def _time_to(runs: Runs, target: float, made: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which runs reached the target within `made`, and the least and the most evaluations that it took, else `made`."""
    # In the run's precision, as the stopping rule compared them.
    goal, counts = runs.signs[0] * runs.f.dtype.type(target), runs.evaluations_logged
    reached = (watched_losses(runs) <= goal) & (counts <= made[..., None])
    hit, first = reached.any(axis=2), reached.argmax(axis=2)
    latest = np.where(hit, _at(first, counts), made)
    # A run that stopped at the target logged that very generation.
    stopped_there = (runs.status == Status.TARGET) & (latest == counts[..., -1])
    is_open = hit & ~stopped_there & _follows_a_gap(runs, first)
    return hit, np.where(is_open, _at(first - 1, counts) + 1, latest), latest
