"""The processes of `workers=`. Each has a pool of its own, so that killing one that hangs disturbs no other."""

__lazy_modules__ = ["cloudpickle", "loky"]

import contextlib
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import cloudpickle
import jax
import loky

from evojax_es.core.fields import check_count, refusal
from evojax_es.core.problem import Problem

MOST_WORKERS = 1024
_HAS_GROUPS = hasattr(os, "setsid")
_function: Any = None  # in a worker


class Failure(NamedTuple):
    """What stands for the values of a design that could not be evaluated."""

    kind: str
    details: str


@contextlib.contextmanager
def executor_for(problems: Iterable[Any], workers: int | None, executor: Any) -> Iterator[Any]:
    """The user's executor, or else processes if they are asked for or needed for a `timeout`, or else `None`."""
    if workers is not None and check_count("workers", workers) > MOST_WORKERS:
        raise refusal("workers", workers, f"at most {MOST_WORKERS:,}")
    has_timeout = any(isinstance(problem, Problem) and problem.timeout for problem in problems)
    if has_timeout and executor is not None:
        raise ValueError(
            "timeout needs workers= alone, since an executor cannot kill a task: "
            "or limit the time in the objective, as with subprocess.run(timeout=), and catch its exception"
        )
    if executor is not None or not (workers or has_timeout):
        yield executor
        return
    with contextlib.closing(Processes(int(workers or 1))) as processes:
        yield processes


class Processes:
    """They start when they are first needed, from a fresh interpreter: a fork of JAX would hang."""

    def __init__(self, count: int) -> None:
        self.count, self._threads = count, ThreadPoolExecutor(count, "evojax-es-worker")
        self._workers: dict[int, _Worker] = {}  # by the thread that waits for it
        self._spare: list[_Worker] = []
        self._lock, self._is_closed = threading.Lock(), False
        # Each would take most of a GPU's memory, and must round as the caller would.
        self._environment = {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": str(jax.numpy.result_type(float).itemsize == 8)}

    def submitter(self, function: Callable[[Any], Any], timeout: float | None) -> Callable[[Any], Future[Any]]:
        """What has the function called on an input."""
        try:
            pickled = cloudpickle.dumps(function)
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(f"the objective cannot be sent to a worker ({error}): make that object inside it") from None
        with self._lock:
            # All at once, so that they import while a lone first design is evaluated and the search compiles.
            missing = 0 if self._is_closed else self.count - len(self._workers) - len(self._spare)
            self._spare += [_Worker(self._environment) for _ in range(missing)]
        return lambda x: self._threads.submit(self._call, pickled, timeout, x)

    def _call(self, function: bytes, timeout: float | None, x: Any) -> Any:
        with self._lock:
            if self._is_closed:
                raise CancelledError
            if (thread := threading.get_ident()) not in self._workers:
                self._workers[thread] = self._spare.pop(0) if self._spare else _Worker(self._environment)
            worker = self._workers[thread]
        worker.load(function)
        future = worker.pool.submit(_apply, x)
        try:
            # Not `result`, which would pass the objective's own TimeoutError off as ours.
            if not isinstance(future.exception(timeout), loky.process_executor.TerminatedWorkerError):
                return future.result()
            failure = Failure("a worker died", f"at x = {x!r}")
        except TimeoutError:
            if future.done():
                return future.result()
            failure = Failure(f"it took more than {timeout:g} seconds", f"at x = {x!r}")
        with self._lock:
            # Then it was killed by us, and says nothing of the design.
            if self._is_closed:
                raise CancelledError
            self._workers.pop(thread).kill()
        return failure

    def close(self) -> None:
        """Kill the workers, and whatever they have started."""
        with self._lock:
            self._is_closed = True
            for worker in (*self._workers.values(), *self._spare):
                worker.kill()
            self._workers, self._spare = {}, []
        # The calls that wait end by themselves. Cancelled, they would not wake a thread that waits for them.
        self._threads.shutdown()


class _Worker:
    def __init__(self, environment: dict[str, str]) -> None:
        self.pool = loky.ProcessPoolExecutor(1, env=environment)
        self._started, self._function = self.pool.submit(_become_a_group, os.getpid()), b""

    def load(self, function: bytes) -> None:
        """Off the clock, since it may import much, and only once, since it may hold much."""
        if function != self._function:
            self.pool.submit(_load, function).result()
            self._function = function

    def kill(self) -> None:
        group = self._started.result() if self._started.done() and not self._started.exception() else None
        self.pool.shutdown(kill_workers=True)
        if group and _HAS_GROUPS:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)


def _become_a_group(caller: int) -> int:
    """Then a simulator ends with its worker, and Ctrl-C does not reach it, which would look like a failed design."""

    def end_with_the_caller() -> None:
        while os.getppid() == caller:
            time.sleep(0.2)
        os.killpg(0, signal.SIGKILL)

    if _HAS_GROUPS:
        os.setsid()
        threading.Thread(target=end_with_the_caller, daemon=True).start()
    return os.getpid()


def _load(function: bytes) -> None:
    global _function
    _function = pickle.loads(function)


def _apply(x: Any) -> Any:
    return _function(x)
