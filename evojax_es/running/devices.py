"""The `devices` option, putting arrays there, and whether a run fits in memory."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from evojax_es.core.arrays import is_key
from evojax_es.core.fields import check_count, refusal
from evojax_es.running import hosts
from evojax_es.running.programs import Need
from evojax_es_kernels import platform

# Asking the system what is free takes as long as a small run.
_LEAST_WORTH_ASKING_FOR = 2**22


def chosen(devices: Any) -> list[Any] | None:
    """The devices that the option stands for: a count, `"all"`, a device or a list of them."""
    if devices is None:
        return None
    listed = _listed(devices)
    if (owners := {device.process_index for device in listed}) != {jax.process_index()} and len(
        owners
    ) < jax.process_count():
        raise refusal("devices", devices, "this host's own, such as jax.local_devices(), or some of every host")
    return listed


def _listed(devices: Any) -> list[Any]:
    listed = [devices] if isinstance(devices, jax.Device) else devices
    if isinstance(listed, Sequence) and listed and all(isinstance(device, jax.Device) for device in listed):
        return list(dict.fromkeys(listed))
    if isinstance(devices, str) and devices == "all":
        return jax.devices()
    if isinstance(devices, int | np.integer) and check_count("devices", devices) <= jax.device_count():
        return (jax.local_devices() if devices <= jax.local_device_count() else jax.devices())[:devices]
    raise refusal("devices", devices, f"'all', a list of JAX devices, or a count of at most {jax.device_count()}")


def put(tree: Any, placement: Any) -> Any:
    """`jax.device_put`, without its test that all hosts have equal arrays, which sends them all and fails for NaN."""
    if not isinstance(placement, jax.sharding.Sharding) or placement.is_fully_addressable:
        return jax.device_put(tree, placement)

    def put(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array) and (is_key(leaf) or not leaf.is_fully_addressable):
            return jax.device_put(leaf, placement)
        return jax.make_array_from_callback(np.shape(leaf), placement, np.asarray(leaf).__getitem__)

    return jax.tree.map(put, tree)


def check_fits(need: Need, device: Any, sharers: int = 1, with_other_hosts: bool = False) -> None:
    """Refuse what needs more than its share of the device's memory, or of what is free. Hosts refuse together."""
    room = platform.memory(device) / sharers
    if need.more > _LEAST_WORTH_ASKING_FOR:
        room = min(room, need.arguments + platform.free_memory(device) / sharers)
    if sum(need) > (room := min(hosts.gather("the check of memory", room)) if with_other_hosts else room):
        raise MemoryError(
            f"this run needs at least {_size(sum(need))}, and the device has room for {_size(room)} beside what is in "
            "use: take a smaller population or max_population, or for very many variables LowRankES, OpenES or SepCMAES"
        )


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"
