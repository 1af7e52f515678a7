"""Reading DIMACS CNF files."""

import os
import re

MOST_VARIABLES = 10**7
_HEADER = re.compile(r"p\s+cnf\s+([0-9]{1,99})\s+([0-9]{1,99})", re.IGNORECASE)
_LITERAL = re.compile(r"[+-]?[0-9]{1,18}")


def read(path: str | os.PathLike[str]) -> tuple[int, list[list[int]]]:
    """The number of variables, and the clauses as lists of signed literals. An error names its line."""
    variables = expected = header_line = number = clause_line = 0
    clauses: list[list[int]] = []
    clause: list[int] = []

    def error(line: int, message: str) -> ValueError:
        return ValueError(f"{os.fspath(path)}, line {line}: {message}")

    with open(path, encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(map(str.strip, file), 1):
            if line.startswith("%"):
                break
            if not line or line[0] in "cC":
                continue
            if not header_line:
                if not (header := _HEADER.fullmatch(line)):
                    raise error(number, f"expected the header 'p cnf VARIABLES CLAUSES', got {line[:40]!r}")
                variables, expected, header_line = int(header[1]), int(header[2]), number
                if not 1 <= variables <= MOST_VARIABLES:
                    raise error(number, f"the header must give 1 to {MOST_VARIABLES:,} variables, got {variables:,}")
                if os.path.isfile(path) and expected > os.path.getsize(path):
                    raise error(number, f"the header gives {expected:,} clauses, more than the file has bytes")
                continue
            for word in line.split():
                if not _LITERAL.fullmatch(word) or abs(literal := int(word)) > variables:
                    raise error(number, f"expected a literal from -{variables} to {variables}, got {word[:40]!r}")
                if len(clauses) == expected:
                    if literal:
                        raise error(number, f"more clauses than the {expected} of the header on line {header_line}")
                elif literal:
                    clause.append(literal)
                    clause_line = number
                else:
                    clauses.append(clause)
                    clause = []
    if not header_line:
        raise error(max(number, 1), "the file ends without the header 'p cnf VARIABLES CLAUSES'")
    if clause:
        raise error(clause_line, "the last clause does not end with 0; is the file cut short?")
    if len(clauses) < expected:
        raise error(
            header_line, f"the header gives {expected} clauses, but there are {len(clauses)} up to line {number}"
        )
    return variables, clauses
