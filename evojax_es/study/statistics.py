"""Statistics over seeds, in which a run without a feasible point stands as an infinitely bad value."""

import functools
import math
from typing import Any

import numpy as np

_MOST_SEEDS_COUNTED_EXACTLY = 25


def quantiles(values: np.ndarray, shares: tuple[float, ...] = (0.25, 0.5, 0.75)) -> np.ndarray:
    """Along the last axis, as a new first axis. By default the lower quartile, the median and the upper quartile."""
    with np.errstate(invalid="ignore"):
        lower, between, higher = (np.quantile(values, shares, -1, method=way) for way in ("lower", "linear", "higher"))
    # Interpolating next to an infinity gives NaN.
    return np.where(np.isinf(higher), higher, np.where(np.isinf(lower) | (lower == higher), lower, between))


def median_interval(values: np.ndarray, level: float) -> np.ndarray:
    """An interval for each row's median, as `[2, rows]`, that covers at least 1 − `level` of the time. NaN if none can.

    Its ends are order statistics: whatever the distribution, the number of values below the median is binomial.
    """
    count = values.shape[1]
    steps = np.arange(1, count // 2 + 1)
    log_ways = np.cumsum(np.log(np.append(1, (count + 1 - steps) / steps)))
    depth = np.count_nonzero(np.cumsum(np.exp(log_ways - count * math.log(2))) <= level / 2)
    return np.sort(values, axis=1)[:, [depth - 1, -depth]].T if depth else np.full((2, len(values)), np.nan)


def mean_ranks(*keys: np.ndarray) -> np.ndarray:
    """Ranks from 1 by several keys of one shape, the most significant first. Ties share their mean rank."""
    rows = np.stack([key.ravel() for key in keys])
    order, ranks = np.lexsort(rows[::-1]), np.empty(rows.shape[1])
    starts = np.flatnonzero(np.append(True, np.any(rows[:, order[1:]] != rows[:, order[:-1]], axis=0)))
    sizes = np.diff(starts, append=len(order))
    ranks[order] = np.repeat(starts + (sizes + 1) / 2, sizes)
    return ranks.reshape(keys[0].shape)


def rank_sum_test(losses: np.ndarray, rival: np.ndarray) -> float:
    """The one-sided p-value of Mann and Whitney's test that `losses` are no larger than as many of a `rival`.

    It is exact for few seeds, ties included. There the normal law's tail is too heavy by orders of magnitude.
    """
    count, ranks = len(losses), mean_ranks(np.concatenate([losses, rival]))
    if count <= _MOST_SEEDS_COUNTED_EXACTLY:
        doubled = (2 * ranks).astype(int)
        return float(_chances_of_at_most(tuple(np.sort(doubled).tolist()))[doubled[count:].sum()])
    if not len(gaps := np.diff(np.unique(ranks))):
        return 1.0
    # With ties, a rank sum moves in steps of more than 1, and the correction for continuity is half a step.
    excess = np.sum(ranks[:count] - ranks.mean()) - gaps.min() / 2
    return _normal_tail(excess / math.sqrt(count**2 / (2 * count - 1) * ranks.var()))


@functools.lru_cache(maxsize=64)
def _chances_of_at_most(ranks: tuple[int, ...]) -> np.ndarray:
    """The distribution function of the sum of a random half of these sorted whole numbers."""
    half = len(ranks) // 2
    ways = np.zeros((half + 1, sum(ranks[half:]) + 1))  # by how many are taken, and their sum
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, :-rank]
    return np.cumsum(ways[half]) / math.comb(len(ranks), half)


def paired_test(losses: np.ndarray, rival: np.ndarray) -> float:
    """The one-sided p-value of Brunner and Munzel's test in its paired form, which takes the variance from the seeds.

    With many seeds it holds for unequal spreads, and for any dependence between runs of one seed. With few it is rash.
    """
    count, ranks = len(losses), mean_ranks(np.stack([losses, rival]))
    # For each seed, the rival's runs that beat ours, less our runs that beat the rival's.
    deficits = (ranks[0] - mean_ranks(losses)) - (ranks[1] - mean_ranks(rival))
    excess = deficits.mean() / 2  # of the rival's runs that beat one of ours, over half of them
    if excess <= 0 or not deficits.var():
        return float(excess <= 0)
    # Wallace's normal deviate for Student's t with count − 1 degrees of freedom.
    return _normal_tail(math.sqrt((count - 1.5) * math.log1p(excess**2 / deficits.var())))


def _normal_tail(deviate: float) -> float:
    return math.erfc(deviate / math.sqrt(2)) / 2


def against_the_best(*measures: np.ndarray) -> np.ndarray:
    """For each configuration, the adjusted p-value of the hypothesis that no other is better by all these measures.

    A measure is losses `[configuration, seed]`, or `[2, configuration, seed]` for the least and the most they can be.
    Each configuration is tested against the one of least mean rank. That one is picked after the fact, so the p-value
    is multiplied by the number of rivals, and Holm's correction then covers all configurations. Taking the largest
    p-value of several tests (an intersection-union test) keeps the level whenever one of them does.
    """
    bounds = [np.broadcast_to(measure, (2, *measure.shape[-2:])) for measure in measures]
    best = np.argmin(sum(mean_ranks(most).mean(axis=1) for _, most in bounds))
    tests = [
        [test(row, most[best]) for row in least] for least, most in bounds for test in (rank_sum_test, paired_test)
    ]
    return _adjusted(np.max(tests, axis=0), best)


def _adjusted(p_values: np.ndarray, best: Any) -> np.ndarray:
    """For a rival that was picked after the fact, and by Holm's method for all configurations."""
    count = len(p_values)
    raw = p_values * (count - 1)
    raw[best] = np.inf
    order, adjusted = np.argsort(raw, kind="stable"), np.empty(count)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(count, 0, -1))
    return np.minimum(adjusted, 1)


def friedman_test(ranks: np.ndarray) -> float:
    """The p-value of Friedman's test on ranks `[problem, configuration]`, corrected for ties, by the χ² law."""
    centred, freedom = ranks - (ranks.shape[1] + 1) / 2, ranks.shape[1] - 1
    excess = np.sum(centred.sum(axis=0) ** 2)
    return _chi_square_tail(freedom * excess / np.sum(centred**2), freedom) if excess else 1.0


def _chi_square_tail(value: float, freedom: int) -> float:
    """For whole degrees of freedom it is a finite series, on top of the normal tail if they are odd."""
    half = value / 2
    terms = (power * math.log(half) - half - math.lgamma(power + 1) for power in np.arange(freedom % 2, freedom, 2) / 2)
    return min(1.0, sum(map(math.exp, terms)) + freedom % 2 * math.erfc(math.sqrt(half)))


def sign_test(wins: int, losses: int) -> float:
    """The exact one-sided p-value of the hypothesis that a loss is no likelier than a win."""
    return sum(math.comb(wins + losses, count) for count in range(wins + 1)) / 2 ** (wins + losses)


def against_the_best_rank(ranks: np.ndarray) -> np.ndarray:
    """As `against_the_best`, by sign tests on ranks `[problem, configuration]`.

    A test on the difference of two mean ranks, as Nemenyi's, would depend on which other configurations took part.
    """
    best = np.argmin(ranks.sum(axis=0))
    wins, losses = (np.sum(sign * (ranks - ranks[:, [best]]) > 0, axis=0).tolist() for sign in (-1, 1))
    return _adjusted(np.array(list(map(sign_test, wins, losses))), best)


def seeds_needed(configurations: int, level: float) -> int:
    """The fewest seeds at which `against_the_best` can give a p-value below `level`."""
    seeds = 1
    while configurations * (configurations - 1) / math.comb(2 * seeds, seeds) >= level:
        seeds += 1
    return seeds
