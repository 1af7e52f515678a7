"""Statistics over seeds, in which a run without a feasible point stands as an infinitely bad value."""

import math

import numpy as np

_RESAMPLES = 10_000


def quantiles(values: np.ndarray, shares: tuple[float, ...] = (0.25, 0.5, 0.75)) -> np.ndarray:
    """Along the last axis, as a new first axis. By default the lower quartile, the median and the upper quartile."""
    with np.errstate(invalid="ignore"):
        lower, between, higher = (np.quantile(values, shares, -1, method=way) for way in ("lower", "linear", "higher"))
    # Interpolating next to an infinity gives NaN.
    return np.where(np.isinf(higher), higher, np.where(np.isinf(lower) | (lower == higher), lower, between))


def median_interval(values: np.ndarray, level: float) -> np.ndarray:
    """The percentile bootstrap's interval for each row's median, as `[2, rows]`. The same values give the same one.

    A resample's middle values are order statistics of uniform draws, so they are drawn directly, at any sample size.
    """
    count, generator = values.shape[1], np.random.default_rng(0)
    lower = generator.beta((count + 1) // 2, count // 2 + 1, _RESAMPLES)
    upper = lower if count % 2 else lower + (1 - lower) * generator.beta(1, count // 2, _RESAMPLES)
    middles = np.minimum(np.stack([lower, upper]) * count, count - 1).astype(int)
    return quantiles(np.sort(values, axis=1)[:, middles].mean(axis=1), (level / 2, 1 - level / 2))


def mean_ranks(*keys: np.ndarray) -> np.ndarray:
    """Ranks from 1 by several keys of one shape, the most significant first. Ties share their mean rank."""
    rows = np.stack([key.ravel() for key in keys], axis=1)
    _, group, sizes = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - (sizes - 1) / 2)[group].reshape(keys[0].shape)


def chance_of_being_no_worse(losses: np.ndarray, best: np.ndarray) -> float:
    """The one-sided p-value of Mann and Whitney's test, by the normal law corrected for ties and continuity."""
    ranks = mean_ranks(np.concatenate([losses, best]))
    spread = math.sqrt(len(losses) * len(best) / (len(ranks) - 1) * ranks.var())
    excess = np.sum(ranks[: len(losses)] - ranks.mean())
    return math.erfc((excess - 0.5) / spread / math.sqrt(2)) / 2 if spread else 1.0


def against_the_best(ranks: np.ndarray) -> tuple[int, np.ndarray]:
    """The row with the least mean rank, and each row's p-value against it.

    The best was picked after the fact, so any pair could have been tested: Holm's correction counts them all.
    """
    count, best = len(ranks), int(np.argmin(ranks.mean(axis=1)))
    raw = np.array([2 * chance_of_being_no_worse(row, ranks[best]) for row in ranks])
    raw[best] = np.inf
    order, adjusted = np.argsort(raw, kind="stable"), np.empty(count)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.maximum(math.comb(count, 2) - np.arange(count), 1))
    return best, np.minimum(adjusted, 1)
