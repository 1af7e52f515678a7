import contextlib

import jax
import matplotlib
import pytest

matplotlib.use("Agg")
# The library must work for users who turn these on.
jax.config.update("jax_numpy_rank_promotion", "raise")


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
