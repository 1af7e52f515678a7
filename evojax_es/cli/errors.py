"""What the command says when the user's own code raises."""

import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

from evojax_es.running.checkpoints import store
from evojax_es.study.tune import has_rounds

# The packages whose frames can come before the user's, or in which a mistake on the command line can end.
_MACHINERY = {
    *("evojax_es", "evojax_es_kernels"),
    *(
        "chex",
        "filelock",
        "jax",
        "jaxlib",
        "loky",
        "cloudpickle",
        "moocore",
        "numpy",
        "optax",
        "pandas",
        "tqdm",
        "typer",
    ),
}
# JAX reports an exception in a callback as text, with the whole stack in it.
_UP_TO_A_CALLBACK = re.compile(r'error calling callback: Traceback.*callback\.py", line [^\n]*\n', re.DOTALL)


def _is_machinery(frame: FrameType) -> bool:
    package, file = str(frame.f_globals.get("__name__")).partition(".")[0], frame.f_code.co_filename
    # By its place too, since a user's file may well be called wave.py.
    is_pythons = package in sys.stdlib_module_names and file.startswith(("<", sysconfig.get_path("stdlib")))
    return is_pythons or package in _MACHINERY


def _users_frames(error: BaseException) -> int:
    """How many frames there are from the first of the user's on."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return next((len(frames) - depth for depth, frame in enumerate(frames) if not _is_machinery(frame)), 0)


def _chain(error: BaseException) -> Iterator[tuple[BaseException, traceback.TracebackException]]:
    """The error and those that led to it, each with its printable form."""
    link: BaseException | None = error
    printable: traceback.TracebackException | None = traceback.TracebackException.from_exception(error)
    while link is not None and printable is not None:
        yield link, printable
        if printable.__cause__ is not None:
            link, printable = link.__cause__, printable.__cause__
        elif link.__suppress_context__:
            return
        else:
            link, printable = link.__context__, printable.__context__


def is_users(error: BaseException) -> bool:
    """Whether it came from the problem's file or from the objective, and is no mistake on the command line."""
    # These leave no frame of the user's: a file that does not parse, a compiled objective, and a callback from JAX.
    return (
        isinstance(error, SyntaxError)
        or any("objective" in note for note in getattr(error, "__notes__", []))
        or _UP_TO_A_CALLBACK.search(str(error)) is not None
        or any(_users_frames(link) for link, _ in _chain(error))
    )


def users_traceback(error: BaseException) -> str:
    """Python's own report, with its notes, but without the frames that led to the user's code."""
    chain = list(_chain(error))
    for link, printable in chain:
        del printable.stack[: max(len(printable.stack) - _users_frames(link), 0)]
    return _UP_TO_A_CALLBACK.sub("a callback raised:\n", "".join(chain[0][1].format()))


def how_to_go_on(checkpoint: Path | None) -> str:
    """After work was cut short."""
    if checkpoint is None:
        return "With --out DIR, the work is kept and the same command goes on from it."
    if not (checkpoint.is_file() or store.path_beside(checkpoint).exists() or has_rounds(checkpoint)):
        return "There was no work to save yet."
    return f"The same command goes on from the checkpoint {checkpoint}."
