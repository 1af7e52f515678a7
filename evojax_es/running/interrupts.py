"""Ctrl-C and SIGTERM, which end a run and keep its work."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM during `run`, `sweep` or `tune`. `result` is the work done so far, as they return it."""

    def __init__(self, result: Any) -> None:
        super().__init__("the work so far is this exception's .result; at a prompt, sys.last_value.result")
        self.result = result


@contextlib.contextmanager
def with_result(so_far: Callable[[BaseException], Any]) -> Iterator[None]:
    """Whatever ends the work gets what is done so far as its `result`, which is `None` if nothing is."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        if (result := so_far(interrupt)) is None:
            raise
        raise Interrupted(result) from None
    except Exception as error:
        # Nothing may hide the user's own exception, which may refuse the attribute, or have spoiled the runs.
        with contextlib.suppress(Exception):
            error.result = so_far(error)  # type: ignore[attr-defined]
        raise


@contextlib.contextmanager
def handled(put_off: threading.Event | None) -> Iterator[None]:
    """SIGTERM, by which a scheduler of jobs warns before it kills, acts as Ctrl-C. The user's handlers are left alone.

    Given an event, the first signal only sets it: hosts that share a job must all stop at the same point.
    """

    def interrupt(*_: Any) -> None:
        if put_off is None or put_off.is_set():
            raise KeyboardInterrupt
        put_off.set()

    usual: dict[int, Any] = {signal.SIGTERM: signal.SIG_DFL}
    if put_off:
        usual[signal.SIGINT] = signal.default_int_handler
    is_allowed = threading.current_thread() is threading.main_thread()
    ours = [number for number, handler in usual.items() if is_allowed and signal.getsignal(number) is handler]
    for number in ours:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, usual[number])
