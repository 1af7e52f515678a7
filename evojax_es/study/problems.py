"""Setting up the problems of a sweep."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import numpy as np

from evojax_es.core.fields import refusal
from evojax_es.core.problem import Problem
from evojax_es.evaluation import precision
from evojax_es.running.checkpoints.identity import digest
from evojax_es.running.setup import Setup


def checked_problems(problems: Mapping[Any, Any]) -> dict[str, Problem]:
    """A dict of problems by name, or an error."""
    if not problems:
        raise refusal("problem", problems, "a Problem, or a dict of at least one")
    for name, problem in problems.items():
        if not isinstance(name, str) or not name:
            raise TypeError(f'the problems must be named by texts, such as "f1", got {name!r}')
        if not isinstance(problem, Problem):
            raise TypeError(f"problem {name!r} must be a Problem(objective, space), got {problem!r}")
    return dict(problems)


def options_for(problem: Problem, problems: Mapping[str, Problem], options: dict[str, Any]) -> dict[str, Any]:
    """Among problems of both kinds, `workers` and `executor` are for the host ones, and `devices` for the others."""
    if len(problems) == 1 or all(other.host == problem.host for other in problems.values()):
        return options
    return options | dict.fromkeys(["devices"] if problem.host else ["executor", "workers"])


def set_up_all(problems: Mapping[str, Problem], set_up: Callable[[Problem, str], Setup]) -> list[Setup]:
    """Problems that differ only in the values of their `args` are traced once."""
    setups, traced = [], dict[Hashable, Setup]()
    for name, problem in problems.items():
        form = _form(problem) if len(problems) > 1 else None
        try:
            if not (setup := traced[form].with_args(problem, name) if form in traced else None):
                setup = set_up(problem, name)
        except Exception as error:
            if name:
                error.add_note(f"This is about the problem {name!r}.")
            raise
        if form:
            traced.setdefault(form, setup)
        setups.append(setup)
    return setups


def _form(problem: Problem) -> Any:
    """`None` where the values of the data decide more: the precision, or the device."""
    leaves = jax.tree.leaves(problem.args)
    is_plain = all(type(leaf) in (int, float, np.ndarray) or isinstance(leaf, np.number) for leaf in leaves)
    if problem.host or not is_plain or not (problem.precision or precision.current() == 64):
        return None
    types = tuple((type(leaf), np.shape(leaf), getattr(leaf, "dtype", None)) for leaf in leaves)
    return id(problem.objective), jax.tree.structure(problem), types, digest((problem.space, problem.carry))


def facts(setup: Setup) -> dict[str, Any]:
    """What a study keeps of a problem."""
    optimum = setup.problem.optimum
    has_one = optimum is not None and np.size(optimum) == 1
    # As the runs see it, or one that has reached it would stay a rounding error away.
    rounded = float(np.asarray(optimum, f"float{setup.bits}").item()) if has_one else None
    return {"optimum": rounded, "size": int(setup.task.layout.count())}
