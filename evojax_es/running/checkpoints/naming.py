"""A lone problem, and the same one under a name, have the same runs in a checkpoint."""

from collections.abc import Callable, Mapping

import numpy as np

from evojax_es.core.problem import Problem
from evojax_es.running.checkpoints.file import UNNAMED, Checkpoint
from evojax_es.running.checkpoints.ownership import Ownership, Refusal
from evojax_es.running.setup import Setup


def matched(
    problems: Mapping[str, Problem], file: Checkpoint | None, set_up: Callable[[Problem, str], Setup]
) -> Mapping[str, Problem]:
    """A sweep's problems by their names in the file, after giving a lone one there the name that it has now.

    It must be the only one to pass the check that a repeated call has to pass. Otherwise the ledger refuses the file.
    """
    if not (file and file.content and "problems" in file.content) or (UNNAMED in file.headers) == (UNNAMED in problems):
        return problems

    def is_stored_as(problem: Problem, name: str) -> bool:
        # A version vouches for a problem under its own name alone: two problems may well both be "1".
        if file.headers[name]["version"] is not None:
            return False
        try:
            # A sweep's seeds are no part of what it is known by.
            Ownership(set_up(problem, name), np.empty((0, 2)), "sweep")
        except Refusal:
            return False
        return True

    if UNNAMED in problems:
        names = [name for name in file.headers if is_stored_as(problems[UNNAMED], name)]
        return {names[0]: problems[UNNAMED]} if len(names) == 1 else problems
    if len(names := [name for name, problem in problems.items() if is_stored_as(problem, UNNAMED)]) == 1:
        file.headers[names[0]] = file.headers.pop(UNNAMED)
        file.content["configurations"] = [(names[0], *rest) for _, *rest in file.content["configurations"]]
    return problems
