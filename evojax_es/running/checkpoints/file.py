"""A file from which a run or a sweep goes on. It is also a saved result, of the work done so far."""

__lazy_modules__ = ["filelock"]

import contextlib
import functools
import os
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import jax

from evojax_es.core.fields import refusal
from evojax_es.running import hosts
from evojax_es.running.checkpoints import format1
from evojax_es.running.checkpoints.store import Store
from evojax_es.storage import archive

UNNAMED = ""  # the problem of a run, or of a sweep over one
SECONDS_BETWEEN_SAVES = 5.0
_MOST_SHARE_OF_TIME = 0.1


def read(path: archive.FilePath) -> dict[str, Any]:
    """A saved result or a checkpoint, in the present format."""
    version, content = archive.read(path)
    return format1.upgrade(content) if version == 1 else content


def headers_of(content: dict[str, Any] | None) -> dict[str, Any]:
    """What a checkpoint knows of each problem. A sweep may have several."""
    return content.get("problems", {UNNAMED: content}) if content else {}


@contextlib.contextmanager
def opened(path: archive.FilePath | None, is_shared: Callable[[], bool]) -> Iterator["Checkpoint | None"]:
    """The checkpoint at this path, which no other job can open meanwhile. That of a shared job is the first host's."""
    if path is None:
        yield None
        return
    if not isinstance(path, str | os.PathLike):
        raise refusal("checkpoint", path, "a file's path")
    with contextlib.ExitStack() as stack:
        take_up = functools.partial(_lock_and_read, Path(path), stack)
        if jax.process_count() > 1 and is_shared():
            file = Checkpoint(Path(path), hosts.from_the_first("the checkpoint", take_up), not jax.process_index())
        else:
            file = Checkpoint(Path(path), take_up(), is_ours=True)
        yield stack.enter_context(contextlib.closing(file))


def is_in_use(path: Path) -> bool:
    """Whether a job that is running has this checkpoint."""
    try:
        with filelock.FileLock(lock, blocking=False) if (lock := _lock_of(path)).exists() else contextlib.nullcontext():
            return False
    except filelock.Timeout:
        return True


def _lock_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def _lock_and_read(path: Path, stack: contextlib.ExitStack) -> dict[str, Any] | None:
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise ValueError(f"checkpoint must be in a folder that exists and can be written to, got {str(path)!r}")
    try:
        # The system frees this lock when its holder dies, so a kill leaves nothing to clear away.
        stack.enter_context(filelock.FileLock(lock := _lock_of(path), blocking=False))
    except filelock.Timeout:
        raise ValueError(f"{path} is the checkpoint of a job that is still running: use another path") from None
    stack.callback(_remove, lock)
    content = read(path) if path.exists() else None
    if content and not content.keys() & {"identity", "problems"}:
        raise ValueError(f"{path} is a saved result and not a checkpoint, so it is left as it is: use another path")
    return content


def _remove(lock: Path) -> None:
    # Windows refuses while the lock is held, and filelock removes it there.
    with contextlib.suppress(OSError):
        lock.unlink()


class Checkpoint:
    """The file at a path, with its `content` if it exists."""

    def __init__(self, path: Path, content: dict[str, Any] | None, is_ours: bool) -> None:
        self.path, self.content, self._is_ours = path, content, is_ours
        self.headers = headers_of(content)
        self._saved_at, self._cost, self._has_warned = time.perf_counter(), 0.0, False
        self._store: Store | None = None

    def store(self) -> Store | None:
        """Of host evaluations. Of a shared job, only the first host has one."""
        if self._is_ours and not self._store:
            self._store = Store.beside(self.path)
        return self._store

    def close(self) -> None:
        """Once the job has ended."""
        if self._store:
            self._store.close()

    def is_due(self, a_block_has_ended: bool) -> bool:
        """Now and then, and after each block, as long as saving takes only a small share of the time."""
        pause = max(0 if a_block_has_ended else SECONDS_BETWEEN_SAVES, self._cost / _MOST_SHARE_OF_TIME)
        return time.perf_counter() - self._saved_at >= pause

    def save(self, content: Callable[[], dict[str, Any]]) -> None:
        """A failure leaves the last checkpoint whole, and must not end the run, whose work would be lost with it."""
        start, gathered = time.perf_counter(), content()
        try:
            if self._is_ours:
                archive.write(self.path, gathered)
                if self._store:
                    self._store.note_the_checkpoint()
        except OSError as error:
            if not self._has_warned:
                warnings.warn(f"the run goes on, but its checkpoint is behind: {error.strerror}", stacklevel=1)
            self._has_warned = True
        self._saved_at = time.perf_counter()
        self._cost = self._saved_at - start
