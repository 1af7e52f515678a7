"""The compiled loops that the process keeps: those of the latest jobs."""

import collections
import functools
import threading
from collections.abc import Hashable
from typing import Any

from evojax_es_kernels.platform import Compiled

# A job's programs take hundreds of memory mappings, or thousands, and Linux allows a process 65,530.
MOST_JOBS = 24


class Stage:
    """What is known of a stage's compiled loop."""

    def __init__(self) -> None:
        self.lock = threading.Lock()  # or two blocks would trace it side by side, each at half speed
        self.bytes_needed = 0


class Programs:
    """The programs of all blocks that compile to the same. They are freed with this object."""

    def __init__(self, *functions: Compiled[..., Any]) -> None:
        self._jitted = {function: function.fresh() for function in functions}
        self.stages: dict[range, Stage] = collections.defaultdict(Stage)

    def __getitem__(self, function: Compiled[..., Any]) -> Any:
        return self._jitted[function]


_lock = threading.Lock()


@functools.lru_cache(MOST_JOBS)
def _kept(_signature: Hashable, *functions: Any) -> Programs:
    return Programs(*functions)


def programs_for(signature: Hashable, *functions: Any) -> Programs:
    """These functions, compiled for the blocks with this signature."""
    with _lock:
        return _kept(signature, *functions)
