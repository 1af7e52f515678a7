"""`python -m evojax_es.cli` is the evojax-es command."""

from evojax_es.cli import main

raise SystemExit(main())
