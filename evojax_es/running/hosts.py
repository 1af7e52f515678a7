"""Several hosts on `jax.distributed` that share a job. All call each function together. One host talks to nobody."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from evojax_es.storage import archive


def are_several(devices: Iterable[Any]) -> bool:
    """Whether these devices are on several hosts. This one does not communicate."""
    return len({device.process_index for device in devices}) > 1


def gather(content: Any) -> list[Any]:
    """Each host's content, on every host."""
    if jax.process_count() == 1:
        return [content]
    mine = np.frombuffer(archive.to_bytes(content), np.uint8)
    with jax.set_mesh(None):
        sizes = multihost_utils.process_allgather(np.uint32(len(mine)))
        # A power of two, since each length compiles a program.
        padded = multihost_utils.process_allgather(np.pad(mine, (0, 2 ** int(sizes.max()).bit_length() - len(mine))))
    messages = (row[:size].tobytes() for row, size in zip(padded, sizes, strict=True))
    return [archive.read(message, "a host's message")[1] for message in messages]


def from_the_first(function: Callable[[], Any]) -> Any:
    """What the function gives on the first host. If it refuses its input there, it does so on every host."""
    if jax.process_count() == 1:
        return function()
    try:
        outcome = {"value": None if jax.process_index() else function()}
    except (ValueError, OSError) as error:
        outcome = {"error": str(error)}
    first = gather(outcome)[0]
    if "error" in first:
        raise ValueError(first["error"])
    return first["value"]
