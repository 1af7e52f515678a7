"""`python -m evojax_es.cli` is the evojax-es command."""

from evojax_es.cli import command

raise SystemExit(command())
