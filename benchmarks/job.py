"""What is timed."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Trial(NamedTuple):
    """One library on one job. Only `run` is timed."""

    run: Callable[[Any], Any]
    judge: Callable[[Any], float]  # the quality of what `run` returned
    prepare: Callable[[int], Any] = int  # the input of a round, from its number


class Job(NamedTuple):
    """The same work for several libraries. The first is ours."""

    table: str
    name: str
    contenders: dict[str, Callable[[], Trial]]
    first_calls: int = 1  # how many fresh processes to time the first call in
    rounds: int = 9
