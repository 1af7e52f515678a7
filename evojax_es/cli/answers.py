"""The rows of a result that the command shows."""

import numpy as np

from evojax_es.loop.result import Result


def rows(result: Result) -> np.ndarray | None:
    """An index for what each individual has: those of `front()`, in its order. `None` makes a row of one answer."""
    if result.on_front is None:
        return None
    members = np.flatnonzero(np.asarray(result.on_front))
    return members[np.unique(np.asarray(result.f)[members], axis=0, return_index=True)[1]]
