"""What is timed."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Trial(NamedTuple):
    """One library on one job. Only `run` is timed."""

    run: Callable[[Any], Any]
    judge: Callable[[Any], float]  # the quality of what `run` returned
    prepare: Callable[[int], Any] = int  # the input of a round, from its number


class Job(NamedTuple):
    """The same work for several libraries. Ours have names that start with evojax-es."""

    table: str
    name: str
    contenders: dict[str, Callable[[], Trial]]
    fresh_processes: int = 0  # how many to time the first call in; with none, it follows the table's other jobs
    rounds: int = 9


def with_one_seed(make_trial):
    """Another seed may grow another population, whose program would compile in a round that counts as warm."""
    return make_trial()._replace(prepare=lambda _: 0)
