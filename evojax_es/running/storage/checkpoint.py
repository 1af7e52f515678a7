"""A file from which a run or a sweep goes on. It is also a saved result, of the work done so far."""

import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from evojax_es.core.fields import refusal
from evojax_es.running import hosts
from evojax_es.running.storage import archive

SECONDS_BETWEEN_SAVES = 5.0
_MOST_SHARE_OF_TIME = 0.1


class Checkpoint:
    """The file at a path, with its `content` if it exists."""

    def __init__(self, path: archive.FilePath) -> None:
        if not isinstance(path, str | os.PathLike):
            raise refusal("checkpoint", path, "a file's path")
        self.path = Path(path)
        self.content = hosts.from_the_first(self._read)
        if self.content and "identity" not in self.content:
            raise ValueError(f"{path} is a saved result and not a checkpoint, so it is left as it is: use another path")
        self._saved_at, self._cost, self._has_warned = time.perf_counter(), 0.0, False

    def _read(self) -> Any:
        if not self.path.parent.is_dir() or not os.access(self.path.parent, os.W_OK):
            raise ValueError(
                f"checkpoint must be in a folder that exists and can be written to, got {str(self.path)!r}"
            )
        return archive.read(self.path) if self.path.exists() else None

    def blocks_of(self, identity: dict[str, str]) -> list[dict[str, Any]]:
        """The stored blocks, or an error if they are another job's."""
        for what, digest in identity.items() if self.content else ():
            if self.content["identity"].get(what) != digest:
                raise ValueError(
                    f"{self.path} is a checkpoint of another {what}, so it is left as it is: use another path"
                )
        return self.content["blocks"] if self.content else []

    def is_due(self, a_block_has_ended: bool) -> bool:
        """Now and then, and after each block, as long as saving takes only a small share of the time."""
        pause = max(0 if a_block_has_ended else SECONDS_BETWEEN_SAVES, self._cost / _MOST_SHARE_OF_TIME)
        return time.perf_counter() - self._saved_at >= pause

    def save(self, content: Callable[[], dict[str, Any]]) -> None:
        """A failure leaves the last checkpoint whole, and must not end the run, whose work would be lost with it."""
        gathered, start = content(), time.perf_counter()
        try:
            archive.write(self.path, gathered)
        except OSError as error:
            if not self._has_warned:
                warnings.warn(f"the run goes on, but its checkpoint is behind: {error.strerror}", stacklevel=1)
            self._has_warned = True
        self._saved_at = time.perf_counter()
        self._cost = self._saved_at - start
