"""The evojax-es command."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import jax
import typer

from evojax_es.cli.commands import app


def command() -> int:
    """The entry point. Compiled programs are kept on disk, so that a repeated command starts quickly."""
    if jax.config.jax_compilation_cache_dir is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "evojax-es")
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return main()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. A mistake in its arguments is one line on standard error, and exit status 2."""
    try:
        return app(arguments, prog_name="evojax-es", standalone_mode=False) or 0
    except typer.TyperException as error:
        message = error.format_message()
    except (ValueError, TypeError, OSError, MemoryError) as error:
        message = ". ".join([str(error), *getattr(error, "__notes__", [])])
    print("evojax-es:", " ".join(message.split()), file=sys.stderr)
    return 2
