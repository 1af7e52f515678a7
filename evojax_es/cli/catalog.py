"""What `evojax-es list` prints, drawn from the algorithms and the problems themselves."""

import dataclasses
import inspect
from typing import Any

from evojax_es import problems
from evojax_es.cli import arguments
from evojax_es.core.algorithm import catalogue
from evojax_es.core.node import describe


def _headline(documented: Any) -> str:
    return (inspect.getdoc(documented) or "").split("\n")[0]


def _aligned(rows: dict[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"  {name:<{width}}  {text}" for name, text in rows.items())


def everything() -> str:
    """A line for each algorithm and problem."""
    algorithms = _aligned({name: _headline(kind) for name, kind in catalogue().items()})
    listed = _aligned({name: _headline(getattr(problems, name)) for name in arguments.PROBLEMS})
    return (
        f"Algorithms (evojax-es list NAME shows the fields):\n{algorithms}\n\n"
        f"Problems ({arguments.BBOB_NAMES}):\n{listed}"
    )


def fields_of(name: str) -> str:
    """An algorithm's fields, with their defaults and what they mean."""
    algorithm, rows = arguments.algorithm_from(name), {}
    for field in dataclasses.fields(algorithm):
        value, options = (
            getattr(algorithm, field.name),
            getattr(field.metadata.get("check"), "keywords", {}).get("options"),
        )
        listed = f" One of: {', '.join(map(str, options))}." if options and isinstance(value, str) else ""
        rows[field.name + ("" if value is None else f"={describe(value)}")] = field.metadata.get("help", "") + listed
    return f"{type(algorithm).__name__}: {inspect.getdoc(algorithm)}\n\n{_aligned(rows)}"
