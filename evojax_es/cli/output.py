"""Results as text and as JSON."""

import json
import math
from typing import Any

import numpy as np

from evojax_es.loop.result import Result
from evojax_es.study import names
from evojax_es.study.sweep import Sweep


def _plain(value: Any) -> Any:
    """In JSON's types. It has no infinity and no NaN, so those become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _json(document: dict[str, Any]) -> str:
    return json.dumps(_plain(document), default=repr)


def of(work: Result | Sweep, as_json: bool) -> str:
    """What a command prints."""
    return _of_sweep(work, as_json) if isinstance(work, Sweep) else _of_run(work, as_json)


def _of_run(result: Result, as_json: bool) -> str:
    """The answer. With several objectives, `x` and `f` are the front's."""
    x, f = (result.x, result.f) if result.on_front is None else result.front()
    feasible = bool(np.any(result.feasible))
    counts = {"evaluations": result.evaluations, "failures": result.failures}
    extras = _extras(result)
    if as_json:
        named = {"names": result.names} if result.names else {}
        return _json({"x": x, "f": f, **named, **extras, "feasible": feasible, **counts, "status": str(result.status)})
    if not result.failures:
        del counts["failures"]

    def by_name(values: Any) -> str:
        named = {name: value for (_, name), value in names.objectives(result.names, values).items()}
        return _text({name: value.tolist() for name, value in named.items()} or values.tolist())

    if result.on_front is None:
        answer = {"x": _text(_plain(x)), "f": by_name(np.asarray(f))}
        extras["aux"] = {name: leaf for name, leaf in extras.get("aux", {}).items() if not leaf.ndim}
        answer |= {part: _text({k: v.tolist() for k, v in values.items()}) for part, values in extras.items() if values}
    else:
        answer = {"front": f"{len(f)} points (--json prints them)"}
        if len(f):
            answer |= {"lowest f": by_name(f.min(axis=0)), "highest f": by_name(f.max(axis=0))}
    lines = answer | {"feasible": feasible, **counts, "status": result.message}
    return "\n".join(f"{name:<12} {value}" for name, value in lines.items())


def _extras(result: Result) -> dict[str, dict[str, np.ndarray]]:
    """The named constraints and the `aux` of the answer or the front, unless every evaluation failed."""
    parts = {"constraints": result.constraints, "equalities": result.equalities, "aux": names.aux_leaves(result.aux)}
    rows = ... if result.on_front is None else result.front_members()
    return {
        part: {name: np.asarray(array)[rows] for name, array in values.items()}
        for part, values in parts.items()
        if values and np.isfinite(np.asarray(result.violation)).any()
    }


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list) and all(isinstance(item, bool) for item in value):
        return "".join("01"[item] for item in value)
    if isinstance(value, list):
        return "[" + ", ".join(map(_text, value)) + "]"
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _of_sweep(sweep: Sweep, as_json: bool) -> str:
    """The summary, and in JSON also every run."""
    failures = sweep.gather(lambda results: results.failures, 0)
    summary = sweep.summary()
    if as_json or failures.any():
        summary = summary.assign(failures=failures.sum(axis=1))
    if as_json:
        runs = sweep.table().assign(failures=failures.ravel())
        return _json(
            {"summary": summary.to_dict("records"), "runs": runs.to_dict("records"), "failures": failures.sum()}
        )
    text = summary.to_string(index=False, float_format="{:.5g}".format)
    return f"{text}\n{failures.sum()} of {sweep.evaluations.sum()} evaluations failed." if failures.any() else text
