"""What depends on the hardware: compiler options, and how much work suits a device."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import jax
from jax import lax
from jax.extend.core import get_opaque_trace_state

from evojax_es_kernels import host_memory, meshes

_WANTED_OPTIONS = {
    # XLA leaves half of each AVX-512 register unused unless asked.
    "xla_cpu_prefer_vector_width": 512,
    # Its YNNPACK library keeps the matrix products. In a reduction it would write out the operands, and compete with
    # the blocks of a sweep for the cores.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}

# A program that waited for one that failed passes the words on under another code.
_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory")

_MOST_PROGRAMS = 64  # of each function
_MOST_IN_ONE_PIECE = 2**15
_CPU_BLOCK_VALUES = 2**17
_CPU_BLOCK_JOBS = 512
_ACCELERATOR_BLOCK_VALUES = 2**26

_forcing_accelerator_shapes = False

with jax.core.eval_context():
    _UNTRANSFORMED = get_opaque_trace_state()


def is_tracing() -> bool:
    """Whether the caller is inside `jit`, `vmap` or another transformation."""
    return get_opaque_trace_state() != _UNTRANSFORMED


def unchecked() -> contextlib.AbstractContextManager[None]:
    """Without the checks that users turn on for their own code. Ours holds NaN and inf, and takes NumPy arrays."""
    # Turning them off is slow beside a small generation.
    return _without_checks() if _has_checks() else contextlib.nullcontext()


@contextlib.contextmanager
def _without_checks() -> Iterator[None]:
    with jax.debug_nans(False), jax.debug_infs(False), jax.transfer_guard("allow"):
        yield


def _has_checks() -> bool:
    config: Any = jax.config
    guards = (
        config.jax_transfer_guard_host_to_device,
        config.jax_transfer_guard_device_to_device,
        config.jax_transfer_guard_device_to_host,
    )
    return config.jax_debug_nans or config.jax_debug_infs or any(guard not in (None, "allow") for guard in guards)


@functools.cache
def compiler_options() -> dict[str, Any]:
    """The options for our programs. They change speed alone, and XLA retires some in each release, refusing them."""
    try:
        jax.jit(lambda: None).lower().compile(_WANTED_OPTIONS)
    except jax.errors.JaxRuntimeError:
        return {}
    return _WANTED_OPTIONS


class Compiled[**P, R](Protocol):
    """A function from `compiled`."""

    fresh: Callable[[], Any]  # makes a `jax.jit` for plain calls, whose programs are freed with it

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


def compiled[**P, R](*static: str, donated: tuple[str, ...] = ()) -> Callable[[Callable[P, R]], Compiled[P, R]]:
    """`jax.jit` with the named arguments static, and with our options where JAX takes them: at the outermost call.

    It forgets its programs when they grow too many. JAX would keep thousands, and run out of memory mappings.
    """

    def decorate(function: Callable[P, R]) -> Any:
        def fresh(is_outermost: bool = True) -> Callable[..., R]:
            traces = itertools.count(1)

            # A new function object, since JAX keeps its programs for as long as that lives.
            @functools.wraps(function)
            def counted(*args: P.args, **kwargs: P.kwargs) -> R:
                if next(traces) > _MOST_PROGRAMS:
                    current.cache_clear()
                return meshes.call_with_auto_axes(function, *args, **kwargs)

            options = compiler_options() if is_outermost else None
            return jax.jit(counted, static_argnames=static, donate_argnames=donated, compiler_options=options)

        current = functools.cache(fresh)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            with unchecked():
                return current(not is_tracing())(*args, **kwargs)

        vars(call)["fresh"] = fresh
        return call

    return decorate


def materialize[R](arrays: R) -> R:
    """Have these arrays written out once, where XLA would fuse their computation into each consumer."""
    return lax.optimization_barrier(arrays)


def choose[R](*arguments: Any, cpu: Callable[..., R], accelerator: Callable[..., R]) -> R:
    """Call the formulation that suits the platform for which the program is compiled."""
    if _forcing_accelerator_shapes:
        return accelerator(*arguments)
    return lax.platform_dependent(*arguments, cpu=cpu, default=accelerator)


@contextlib.contextmanager
def accelerator_shapes() -> Iterator[None]:
    """Use the accelerators' formulations on any platform, to test them on a CPU. It clears JAX's caches."""
    global _forcing_accelerator_shapes
    before, _forcing_accelerator_shapes = _forcing_accelerator_shapes, True
    jax.clear_caches()
    try:
        yield
    finally:
        _forcing_accelerator_shapes = before
        jax.clear_caches()


def wants_cpu_shapes(device: Any) -> bool:
    """For a choice that is made before tracing."""
    return device.platform == "cpu" and not _forcing_accelerator_shapes


def is_plain_call_on_cpu(array: Any) -> bool:
    """Whether a program on this array would run now, on the default device, and that is a CPU."""
    device = current_device()
    is_there = not isinstance(array, jax.core.Tracer) and (
        not isinstance(array, jax.Array) or array.devices() == {device}
    )
    return not is_tracing() and wants_cpu_shapes(device) and is_there


def current_device() -> Any:
    """Where a program of this thread runs."""
    default = jax.config.jax_default_device
    return default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]


@functools.cache
def memory(device: Any) -> float:
    """The device's memory in bytes."""
    return (device.memory_stats() or {}).get("bytes_limit") or host_memory.total()


def free_memory(device: Any) -> float:
    """The bytes of it that are not in use now."""
    stats = device.memory_stats() or {}
    return stats["bytes_limit"] - stats.get("bytes_in_use", 0) if stats.get("bytes_limit") else host_memory.free()


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the error says so, be it Python's or XLA's."""
    is_xlas = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
    return isinstance(error, MemoryError) or (is_xlas and bool(_OUT_OF_MEMORY.search(str(error))))


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def workers(devices: Sequence[Any]) -> list[Any]:
    """A device for each program to run side by side. One small program keeps only one CPU core busy."""
    return list(devices) * (cores() if len(devices) == 1 and devices[0].platform == "cpu" else 1)


def with_current_settings[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """For another thread, which would not see the JAX settings that this one entered through `with`."""
    settings: list[Any] = [jax.enable_x64, jax.default_device, jax.default_matmul_precision]
    settings += [jax.debug_nans, jax.debug_infs]
    settings += [jax.transfer_guard_host_to_device, jax.transfer_guard_device_to_device]
    settings += [jax.transfer_guard_device_to_host]
    values = [setting.value for setting in settings]

    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with contextlib.ExitStack() as stack:
            for setting, value in zip(settings, values, strict=True):
                stack.enter_context(setting(value))
            return function(*args, **kwargs)

    return call


def block_size(jobs: int, values_each: int, workers: int, device: Any) -> int:
    """How many independent jobs to batch: what a CPU core's cache holds, or enough to fill an accelerator.

    The blocks come out equal, and as many for each worker, so that the last is hardly padded.
    """
    if device.platform == "cpu":
        capacity = max(1, min(_CPU_BLOCK_VALUES // values_each, _CPU_BLOCK_JOBS))
    else:
        capacity = max(1, _ACCELERATOR_BLOCK_VALUES // values_each)
    rounds = -(-jobs // (capacity * workers))
    return -(-jobs // (rounds * workers))


def in_one_piece[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """For a small step that is called from Python. On a CPU it becomes a loop of one trip.

    XLA compiles a small loop to one native function. Other steps it hands from thread to thread, which costs more.
    """
    nested = jax.jit(function)

    def looped(*arguments: Any) -> R:
        def trip(count: jax.Array, _: R) -> R:
            # Tied to the count, or XLA would move the work out of the loop.
            return nested(*lax.optimization_barrier((count, arguments))[1])

        blank = jax.tree.map(lambda leaf: lax.full(leaf.shape, 0, leaf.dtype), nested.eval_shape(*arguments))
        return lax.fori_loop(0, lax.optimization_barrier(1), trip, blank)

    @functools.wraps(function)
    def call(*arguments: Any) -> R:
        values = sum(leaf.size for leaf in jax.tree.leaves((arguments, nested.eval_shape(*arguments))))
        return (
            choose(*arguments, cpu=looped, accelerator=nested) if values <= _MOST_IN_ONE_PIECE else nested(*arguments)
        )

    return call  # type: ignore[return-value]
