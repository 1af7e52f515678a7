"""A study's problems, each with its sweep."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from evojax_es.study.sweep import Sweep


class Entry(NamedTuple):
    """One problem of a study."""

    sweep: "Sweep | None"  # None if the study was interrupted before it
    optimum: float | None
    size: int  # its number of variables


def finished(entries: Mapping[str, Entry], needs_one_objective: bool) -> Iterator[tuple[str, "Sweep", Entry]]:
    """For a comparison across problems, in which a missing run would pass for a bad one."""
    for name, entry in entries.items():
        if entry.sweep is None or entry.sweep.unfinished.any():
            raise ValueError(f"{name!r} has unfinished runs: finish the study, or pick problems with study[[names]]")
        if needs_one_objective and entry.sweep.several_objectives:
            raise ValueError(f"{name!r} has several objectives, and this needs one: pick problems with study[[names]]")
        yield name, entry.sweep, entry
