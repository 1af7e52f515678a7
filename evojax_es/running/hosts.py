"""Several hosts on `jax.distributed` that share a job. All call each function together. One host talks to nobody."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from evojax_es.core.arrays import is_key, is_on_other_hosts
from evojax_es.storage import archive


def are_several(devices: Iterable[Any]) -> bool:
    """Whether these devices are on several hosts. This one does not communicate."""
    return len({device.process_index for device in devices}) > 1


def gather(topic: str, content: Any) -> list[Any]:
    """Each host's content, on every host. All refuse if they have come to talk of different things."""
    if jax.process_count() == 1:
        return [content]
    mine = np.frombuffer(archive.to_bytes((topic, content)), np.uint8)
    with jax.set_mesh(None):
        sizes = multihost_utils.process_allgather(np.uint32(len(mine)))
        # A power of two, since each length compiles a program.
        padded = multihost_utils.process_allgather(np.pad(mine, (0, 2 ** int(sizes.max()).bit_length() - len(mine))))
    messages = (row[:size].tobytes() for row, size in zip(padded, sizes, strict=True))
    topics, contents = zip(*(archive.read(message, "a host's message")[1] for message in messages), strict=True)
    if len(different := sorted(set(topics))) > 1:
        raise ValueError(
            f"the hosts have not made the same call: one is at {different[0]}, and another at {different[1]}. "
            "Give all the same options, checkpoint= too"
        )
    return list(contents)


def from_the_first(topic: str, function: Callable[[], Any]) -> Any:
    """What the function gives on the first host. If it refuses its input there, it does so on every host."""
    if jax.process_count() == 1:
        return function()
    try:
        outcome = {"value": None if jax.process_index() else function()}
    except (ValueError, OSError) as error:
        outcome = {"error": str(error)}
    first = gather(topic, outcome)[0]
    if "error" in first:
        raise ValueError(first["error"])
    return first["value"]


def fetched(tree: Any) -> Any:
    """With NumPy arrays for those that no host has all of. They travel by shards, so no device holds one whole."""

    def fetch(array: Any) -> Any:
        if not is_on_other_hosts(array):
            return array
        if is_key(array):
            return jax.random.wrap_key_data(fetch(jax.random.key_data(array)), impl=jax.random.key_impl(array))
        whole, own = np.zeros(array.shape, array.dtype), {shard.device: shard for shard in array.addressable_shards}
        for device, index in array.sharding.devices_indices_map(array.shape).items():
            part = np.ascontiguousarray(own[device].data if device in own else whole[index])
            # As bytes, which come through the sum that carries them unchanged, and in any precision.
            sent = multihost_utils.broadcast_one_to_all(part.reshape(-1).view(np.uint8), is_source=device in own)
            whole[index] = np.asarray(sent, np.uint8).view(array.dtype).reshape(part.shape)
        return whole

    return jax.tree.map(fetch, tree) if jax.process_count() > 1 else tree
