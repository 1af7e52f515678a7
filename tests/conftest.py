import contextlib
import os

import jax
import matplotlib
import pytest

matplotlib.use("Agg")
if os.environ.get("QUICK_COMPILE"):
    # The tests are thousands of small programs, and nearly all of their time is compiling them.
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
# The library must work for users who turn these on.
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session", autouse=bool(os.environ.get("ACCELERATOR_SHAPES")))
def accelerator_shapes():
    """With ACCELERATOR_SHAPES=1, every test gets the formulations that a GPU would."""
    from evojax_es_kernels import platform

    with platform.accelerator_shapes():
        yield


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compiles_nothing():
    """A context that fails if XLA compiles anything, in any thread."""

    @contextlib.contextmanager
    def context():
        compiled = []

        def listen(event, _seconds, **details):
            if event.endswith("backend_compile_duration"):
                compiled.append(details)

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)
        assert compiled == []

    return context
