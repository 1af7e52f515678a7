"""The compiled programs that the process keeps: those of the latest jobs."""

import functools
import threading
from collections.abc import Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from evojax_es.evaluation.tracing import Traced
from evojax_es_kernels import platform

# A job's programs take hundreds of memory mappings, or thousands, and Linux allows a process 65,530.
MOST_JOBS, _MOST_OF_A_JOB = 24, 48

_compilers = ThreadPoolExecutor(2, "evojax-es-compiler")
_lock = threading.Lock()


class Need(NamedTuple):
    """A program's bytes on each of its devices."""

    arguments: int  # which are there before it runs
    more: int


class Program:
    """One function, for arguments of one form. What was compiled is freed with this object."""

    def __init__(self, function: Any) -> None:
        self._jitted = function.fresh()
        self._lock = threading.Lock()  # or two blocks would trace it side by side, each at half speed
        self._bytes: Future[Need] | None = None
        has_room.cache_clear()

    @property
    def is_prepared(self) -> bool:
        """Whether it is compiled, or soon will be."""
        return self._bytes is not None

    def prepare(self, *arguments: Any) -> Any:
        """Trace it, and have it compiled while the caller traces the next. Returns the shapes of its outputs."""
        with self._lock:
            if self._bytes is None:
                lowered = self._jitted.lower(*arguments)
                self._outputs = lowered.out_info
                self._bytes = _compilers.submit(platform.with_current_settings(_compile), lowered)
        return self._outputs

    def call(self, *arguments: Any) -> Any:
        """Run it. It is compiled now, unless that is under way or done."""
        if self._bytes:
            self._bytes.result()
        return self._jitted(*arguments)

    def bytes_needed(self) -> Need:
        """This waits for the compiler."""
        assert self._bytes is not None
        return self._bytes.result()


def _compile(lowered: Any) -> Need:
    use = lowered.compile().memory_analysis()
    return Need(use.argument_size_in_bytes, use.temp_size_in_bytes + use.output_size_in_bytes)


def signature(arguments: Any) -> Hashable:
    """Equal for arguments that compile to the same."""
    leaves, structure = jax.tree.flatten(arguments)
    # A structure's hash leaves out its static fields, so these keep the search short.
    nodes = jax.tree.leaves(arguments, is_leaf=lambda node: isinstance(node, Traced))
    return *(hash(node.program) for node in nodes if isinstance(node, Traced)), structure, *map(np.shape, leaves)


class Programs:
    """Those of all blocks that do the same job."""

    def __init__(self) -> None:
        self._kept = functools.lru_cache(_MOST_OF_A_JOB)(lambda function, _signature, _stage: Program(function))

    def of(self, function: Any, traced: Any = None, stage: range | None = None) -> Program:
        """The function's program for these traced functions of the user's, and this stage."""
        with _lock:
            return self._kept(function, traced and signature(traced), stage)


@functools.lru_cache(MOST_JOBS)
def _kept(*_job: Hashable) -> Programs:
    return Programs()


def programs_for(*job: Hashable) -> Programs:
    """Those of the job that is known by these."""
    with _lock:
        return _kept(*job)


@functools.cache
def has_room() -> bool:
    """Whether more programs may be held than are kept here: while half of the memory mappings are free.

    Counting takes milliseconds, so the answer stands until there is a new program.
    """
    try:
        most = int(Path("/proc/sys/vm/max_map_count").read_bytes())
        return Path("/proc/self/maps").read_bytes().count(b"\n") < most // 2
    except OSError:
        return True  # only Linux has this limit
