"""Racing (Birattari and others 2002), in rounds of equal size. Settings are points of the unit cube here.

Each round runs the whole field on the same new seeds, and ranks it on each. The leaders go on, with more seeds
as the field narrows, and new settings are drawn near them.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from evojax_es.study import sampling, statistics
from evojax_es.study.sampling import Axis, Choices

_ROUNDS = 8
_CLOSING_ROUNDS = 2  # these take no new settings, which would have too few runs to be trusted
_LEAST_RUNS_OF_A_ROUND, _LEAST_FIRST_FIELD, _WIDEST_FIELD, _LAST_FIELD = 8, 24, 128, 3
_SURVIVING_SHARE = 0.3
_NEIGHBOURS, _RUNS_THAT_NEIGHBOURS_COUNT_AS = 10, 1.0
_CHANCE_OF_ANOTHER_CHOICE = 0.15
_LEAST_SPREAD = 0.02  # of a field's range


class Round(NamedTuple):
    """Its runs are the product of these."""

    settings: int
    problems: int
    seeds: int


def schedule(runs: int, problems: int) -> tuple[list[Round], int]:
    """The rounds, and the fresh seeds that are left for the winner on every problem."""
    if runs < (least := problems + 2 * _LEAST_RUNS_OF_A_ROUND):
        raise ValueError(f"runs must be at least {least} to race and then judge the winner, got {runs}")
    fresh = max(1, runs // ((_ROUNDS + 1) * problems))
    racing = runs - fresh * problems
    count = min(_ROUNDS, racing // _LEAST_RUNS_OF_A_ROUND)
    size = racing // count
    # Of many problems a round takes only some, or its field would be too narrow.
    taken = min(problems, max(1, size // _LEAST_FIRST_FIELD))
    each = size // taken
    widths = np.geomspace(min(each, _WIDEST_FIELD), _LAST_FIELD, count)
    # The field stays wide while it explores, and narrows quickly at the end.
    widths = np.sqrt(widths * np.linspace(widths[0], widths[-1], count))
    seeds = [max(1, min(round(each / width), each // _LAST_FIELD)) for width in widths.tolist()]
    return [Round(each // one, taken, one) for one in seeds], fresh


class Race:
    """Every setting tried so far, and the `field` of those still in the race, the leader first after `tell`."""

    def __init__(self, axes: Mapping[str, Axis], generator: np.random.RandomState) -> None:
        self._axes, self._generator = axes, generator
        self._is_unordered = np.array([isinstance(one, Choices) and not one.is_ordered for one in axes.values()])
        self.points, self.field = np.empty((0, len(axes))), np.empty(0, int)
        self.runs, self.first_round, self.last_round = np.empty((3, 0), int)
        self.rank_sums, self.rounds = np.empty(0), 0  # a rank is the share of the rivals that did better

    def ask(self, width: int, rounds_left: int) -> np.ndarray:
        """The next round's field, of at most so many settings."""
        if not len(self.field):
            # A shift keeps the points evenly spread, and gives each seed its own.
            shift = self._generator.random_sample(len(self._axes))
            self._enter((sampling.halton(4 * width, len(self._axes)) + shift) % 1, width)
        elif rounds_left > _CLOSING_ROUNDS:
            self.field = self.field[: max(2, round(_SURVIVING_SHARE * width))]
            self._enter(self._near(self.points[self.field], 4 * width), width)
        self.field = self.field[:width]
        return self.field

    def _near(self, survivors: np.ndarray, count: int) -> np.ndarray:
        """Their centre, and then points around each, spread as they are. The better ones have more offspring."""
        weights = np.arange(len(survivors), 0, -1) / np.arange(len(survivors) + 1).sum()
        centre = weights @ survivors
        parents = survivors[self._generator.choice(len(survivors), count, p=weights)]
        # A normal mix of the survivors' offsets has their covariance, so it follows a ridge.
        steps = self._generator.standard_normal((count, len(survivors))) * np.sqrt(weights) @ (survivors - centre)
        least = [0.4 / len(one.values) if isinstance(one, Choices) else 0 for one in self._axes.values()]
        steps += np.maximum(least, _LEAST_SPREAD) * self._generator.standard_normal(parents.shape)
        ordered = np.vstack([centre, 1 - abs((parents + steps) % 2 - 1)])
        changes = self._generator.random_sample(parents.shape) < _CHANCE_OF_ANOTHER_CHOICE
        unordered = np.vstack([survivors[0], np.where(changes, self._generator.random_sample(parents.shape), parents)])
        return np.where(self._is_unordered, unordered, ordered)

    def _enter(self, candidates: np.ndarray, width: int) -> None:
        """Fill the field with those of these points that are new."""
        known, points = len(self.points), np.vstack([self.points, candidates])
        rows = sampling.distinct(self._axes, points)[known:][: max(width - len(self.field), 0)]
        self.points = np.vstack([self.points, points[rows]])
        self.field = np.append(self.field, np.arange(known, len(self.points)))
        self.runs, self.rank_sums = np.pad(self.runs, (0, len(rows))), np.pad(self.rank_sums, (0, len(rows)))
        self.first_round, self.last_round = (
            np.pad(rounds, (0, len(rows)), constant_values=self.rounds)
            for rounds in (self.first_round, self.last_round)
        )

    def tell(self, keys: np.ndarray) -> None:
        """Rank the field on each instance by `[key, setting, instance]`: losses, the most significant first."""
        ranks = np.transpose([statistics.mean_ranks(*instance) for instance in np.moveaxis(keys, 2, 0)])
        self.rank_sums[self.field] += (ranks - 1).sum(axis=1) / max(len(self.field) - 1, 1)
        self.runs[self.field] += ranks.shape[1]
        self.last_round[self.field] = self.rounds
        self.rounds += 1
        self.field = self.field[np.argsort(self._standings(), kind="stable")]

    def _standings(self) -> np.ndarray:
        """Each setting's mean rank, drawn toward its neighbours', so that one lucky run makes no leader."""
        points, sums, runs = self.points[self.field], self.rank_sums[self.field], self.runs[self.field]
        gaps = abs(points[:, None] - points) / np.maximum(points.std(axis=0), _LEAST_SPREAD)
        for column, axis in enumerate(self._axes.values()):
            if isinstance(axis, Choices) and not axis.is_ordered:
                choices = axis.indices(points[:, column])
                gaps[..., column] = 2 * (choices[:, None] != choices)
        nearest = np.argsort(np.sum(gaps**2, axis=2), axis=1, kind="stable")[:, : _NEIGHBOURS + 1]
        around = (sums / runs)[nearest].mean(axis=1)
        return (sums + _RUNS_THAT_NEIGHBOURS_COUNT_AS * around) / (runs + _RUNS_THAT_NEIGHBOURS_COUNT_AS)
