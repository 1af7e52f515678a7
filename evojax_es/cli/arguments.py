"""From the words of a command line to problems, algorithms and their fields."""

__lazy_modules__ = ["optax"]

import collections
import difflib
import inspect
import re
import runpy
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import optax

from evojax_es import problems
from evojax_es.core.algorithm import Algorithm, catalogue
from evojax_es.core.problem import Problem
from evojax_es.core.spaces import Real

PROBLEMS = [name for name in problems.__all__ if name != "read_cnf"]
BBOB_NAMES = "bbob_f8 is function 8, bbob_f8_i3 its instance 3, and in sweep and tune bbob_f1-24_i1-15 a range"
_BBOB_RANGES = re.compile(r"bbob_f(\d+)(?:-(\d+))?(?:_i(\d+)(?:-(\d+))?)?(_d\d+)?")
_MOST_PROBLEMS = 10_000


def _known(kind: str, name: str, names: Collection[str]) -> str:
    """The name as it is spelled among these, in whatever case it was typed."""
    spelled = {known.lower(): known for known in names}
    if name.lower() in spelled:
        return spelled[name.lower()]
    close = difflib.get_close_matches(name.lower(), spelled, n=1)
    hint = f"did you mean {spelled[close[0]]}?" if close else "there are: " + ", ".join(names)
    raise ValueError(f"no {kind} is called {name!r}; {hint}")


def problems_from(texts: Sequence[str], size: int | None) -> dict[str, Problem]:
    """By their names in a study."""
    pairs = [pair for text in texts for pair in _named(text)]
    for name, count in collections.Counter(name for name, _ in pairs).most_common(1):
        if count > 1:
            raise ValueError(f"the problem {name} is named twice")
    return {name: problem_from(text, size) for name, text in pairs}


def _named(text: str) -> list[tuple[str, str]]:
    """Each problem that a word stands for, as its name and its own word. `f8/3` is what `Study.export` takes."""
    if not (match := _BBOB_RANGES.fullmatch(text.lower())):
        return [(text, text)]
    functions, instances = (
        range(int(first or 1), int(last or first or 1) + 1) for first, last in (match.group(1, 2), match.group(3, 4))
    )
    if not functions or not instances or functions[_MOST_PROBLEMS:] or instances[_MOST_PROBLEMS // len(functions) :]:
        raise ValueError(f"{text} must stand for 1 to {_MOST_PROBLEMS:,} problems, with each range from low to high")
    size = match[5] or ""
    return [(f"f{f}{size}/{i}", f"bbob_f{f}_i{i}{size}") for f in functions for i in instances]


def problem_from(text: str, size: int | None) -> Problem:
    """A built-in name, a DIMACS `.cnf` file, or `file.py:name` for a problem or a function that makes one."""
    path, _, name = text.rpartition(":")
    if text.endswith(".py"):
        raise ValueError(f"name the problem in the file, as in {text}:problem")
    if text.lower().endswith(".cnf"):
        found: Any = problems.read_cnf(text)
    elif path:
        found = _from_file(Path(path), name)
    elif name.lower().startswith("bbob"):
        found = _from_bbob(name)
    else:
        found = getattr(problems, _known("problem", name, PROBLEMS))
    if size is not None and not (callable(found) and inspect.signature(found).parameters):
        raise ValueError(f"{text} has a fixed size, so it takes no --size")
    problem = found(*([] if size is None else [size])) if callable(found) else found
    if not isinstance(problem, Problem):
        raise TypeError(f"{text} must be a Problem, or a function that returns one, got {problem!r}")
    return problem


def _from_bbob(name: str) -> Problem | Callable[..., Problem]:
    """By COCO's id, such as `bbob_f008_i03_d10`, of which the instance and the size may be left out."""
    if not (match := re.fullmatch(r"bbob_f(\d+)(?:_i(\d+))?(?:_d(\d+))?", name.lower())):
        raise ValueError(f"no problem is called {name!r}; {BBOB_NAMES}")

    def of_size(size: int = 10) -> Problem:
        return problems.bbob(int(match[1]), size, int(match[2] or 1))

    return of_size(int(match[3])) if match[3] else of_size


def _from_file(path: Path, name: str) -> Problem | Callable[..., Problem]:
    # As when Python runs the file, it can import its neighbours.
    sys.path.insert(0, str(path.resolve().parent))
    defined = runpy.run_path(str(path))
    if name in defined:
        return defined[name]
    return defined[_known(f"name in {path}", name, [known for known in defined if not known.startswith("__")])]


def algorithm_from(name: str) -> Algorithm:
    """An algorithm with its defaults. `GPS(ELOOMS)` is one around another."""
    outer, _, inner = name.strip().removesuffix(")").partition("(")
    algorithm = catalogue()[_known("algorithm", outer, catalogue())]()
    if "=" in inner or (inner and not hasattr(algorithm, "inner")):
        raise ValueError(f"--algorithm takes a name such as MMES or GPS(ELOOMS), and --set its fields, got {name!r}")
    return algorithm.replace(inner=algorithm_from(inner)) if inner else algorithm


def assignments(option: str, texts: Sequence[str]) -> dict[str, Any]:
    """`FIELD=V1,V2` as lists of values, and `FIELD=LOW:HIGH` as spaces."""
    fields: dict[str, Any] = {}
    for text in texts:
        name, _, values = (part.strip() for part in text.partition("="))
        if not name or not values or name in fields:
            raise ValueError(f"{option} takes FIELD=VALUE, with each field once, got {text!r}")
        listed = [value.strip() for value in values.split(",")]
        fields[name] = _range(name, values) if ":" in values else [_value(name, value) for value in listed]
    return fields


def _range(field: str, text: str) -> Real:
    """For a field that is a count, it stands for its whole numbers."""
    try:
        low, high = map(float, text.removesuffix(":log").split(":"))
        return Real(low, high, log=text.endswith(":log"))
    except ValueError:
        forms = "LOW:HIGH with LOW ≤ HIGH, or LOW:HIGH:log with LOW above 0"
        raise ValueError(f"a range for {field} is {forms}, got {text!r}") from None


def settings(texts: Sequence[str]) -> dict[str, Any]:
    """`FIELD=VALUE` as single values."""
    fields = assignments("--set", texts)
    for name, values in fields.items():
        if isinstance(values, Real):
            raise ValueError(f"--set takes one value for {name}: a range is for sweep --grid or tune --space")
        if len(values) > 1:
            raise ValueError(f"--set takes one value for {name}, got {values}: use sweep --grid for several")
    return {name: values[0] for name, values in fields.items()}


def _value(field: str, text: str) -> Any:
    if field.endswith("inner"):
        return algorithm_from(text)
    if field.endswith("optimizer"):
        return getattr(optax, _known("optax function", text.removeprefix("optax."), optax.__all__))
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            pass
    return {"true": True, "false": False}.get(text.lower(), text)
