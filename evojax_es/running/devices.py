"""The `devices` option, and whether a run fits in memory."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from evojax_es.core.fields import check_count, refusal
from evojax_es.running import hosts
from evojax_es_kernels import platform


def chosen(devices: Any) -> list[Any] | None:
    """The devices that the option stands for: a count, `"all"`, a device or a list of them."""
    if devices is None:
        return None
    listed = [devices] if isinstance(devices, jax.Device) else devices
    if isinstance(listed, Sequence) and listed and all(isinstance(device, jax.Device) for device in listed):
        if not hosts.are_several(listed) and listed[0].process_index != jax.process_index():
            raise refusal("devices", devices, "this host's own, such as jax.local_devices(), or those of several hosts")
        return list(dict.fromkeys(listed))
    if isinstance(devices, str) and devices == "all":
        return jax.devices()
    if isinstance(devices, int | np.integer) and check_count("devices", devices) <= jax.device_count():
        return (jax.local_devices() if devices <= jax.local_device_count() else jax.devices())[:devices]
    raise refusal("devices", devices, f"'all', a list of JAX devices, or a count of at most {jax.device_count()}")


def check_fits(needed: int, device: Any, sharers: int = 1) -> None:
    """Refuse what needs more than its share of the device's memory."""
    if needed * sharers > (memory := platform.memory(device)):
        raise MemoryError(
            f"this run needs at least {needed / 1e9:,.1f} GB, and the device has {memory / 1e9:,.1f} GB: "
            "use a smaller population or max_population, or for very many variables SepCMAES, SNES or OpenES"
        )
