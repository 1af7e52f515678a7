"""Comparing configurations across problems, by their ranks on each."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from evojax_es.core.fields import check_count, check_number
from evojax_es.study import metrics, statistics, summary
from evojax_es.study.entries import Entry, finished


def ranks(
    entries: Mapping[str, Entry], evaluations: Any, tolerance: Any, metric: str | None, maximize: Any
) -> np.ndarray:
    """`[problem, configuration]`, from 1 for the best median over the seeds. Ties share their mean rank."""
    evaluations = None if evaluations is None else check_count("evaluations", evaluations)
    tolerance, rows = check_number("tolerance", tolerance, at_least=0), []
    for name, sweep, entry in finished(entries, needs_one_objective=evaluations is not None and metric is None):
        if sweep.shape[0] == 1:
            raise ValueError("a ranking needs at least two configurations")
        reading = summary.read(sweep, sweep.budget, evaluations, metrics.find(sweep, metric, maximize))
        if not reading.is_measured.all():
            raise ValueError(f"a ranking needs the metric {metric!r} of every configuration, and some lack it")
        if not (reading.is_fair and reading.made.all()):
            raise ValueError(
                f"the runs on {name!r} cannot be compared at equal evaluations: give the sweep a budget of "
                "evaluations, and rank between the end of the initial populations and that"
            )
        losses = reading.sign * reading.values.astype(float)
        if not (metric or sweep.several_objectives):
            # Beyond these, values differ by rounding or by the luck of the last generation.
            for goal, margin in ((entry.optimum, tolerance), (sweep.target, 0)):
                losses = losses if goal is None else np.maximum(losses, reading.sign * goal + margin)
        rows.append(statistics.mean_ranks(statistics.quantiles(losses, (0.5,))[0]))
    return np.array(rows)


def order(ranks: np.ndarray) -> np.ndarray:
    """The configurations from the best mean rank to the worst."""
    return np.argsort(ranks.sum(axis=0), kind="stable")


def columns(ranks: np.ndarray, level: Any) -> dict[str, Any]:
    """The columns of `Study.ranking`."""
    level = check_number("level", level, above=0, at_most=0.5)
    (problems, count), leader = ranks.shape, ranks[:, order(ranks)[:1]]
    friedman = statistics.friedman_test(ranks)
    p_values = np.maximum(statistics.against_the_best_rank(ranks), friedman)
    can_tell = count * (count - 1) * statistics.sign_test(0, problems) < level
    return {
        "mean_rank": ranks.mean(axis=0),
        "wins": np.sum(ranks < leader, axis=0),
        "losses": np.sum(ranks > leader, axis=0),
        "friedman_p_value": friedman,
        "p_value": p_values,
        "verdict": summary.verdicts_of(p_values, level).tolist() if can_tell else "too few problems",
    }
