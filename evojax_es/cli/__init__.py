"""The evojax-es command."""

import sys
from collections.abc import Sequence

import typer

from evojax_es.cli.commands import app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. A user's mistake is one line on standard error, and exit status 2."""
    try:
        return app(arguments, prog_name="evojax-es", standalone_mode=False) or 0
    except typer.TyperException as error:
        message = error.format_message()
    except (ValueError, TypeError, OSError) as error:
        message = str(error)
    print("evojax-es:", " ".join(message.split()), file=sys.stderr)
    return 2
