"""Results as text and as JSON."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from evojax_es.core import names
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.node import describe
from evojax_es.loop.result import Result
from evojax_es.running.checkpoints import store
from evojax_es.study import grid, tables
from evojax_es.study.study import Study
from evojax_es.study.sweep import Sweep
from evojax_es.study.tune import Tuned, sweeps_of

Work = Result | Sweep | Study | Tuned

_MOST_ROWS = 24  # in the text of a study
_BEST_SETTINGS_SHOWN, _LATEST_SHOWN = 5, 10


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


def of(work: Work, as_json: bool) -> str:
    """What a command prints."""
    if isinstance(work, Result):
        return _of_run(work, as_json)
    if isinstance(work, Tuned):
        return _json(_tuning_document(work)) if as_json else _tuning_text(work)
    return _json(_document(work)) if as_json else _study_text(work) if isinstance(work, Study) else _sweep_text(work)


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
    values, rows = result.answers().values, 0 if result.on_front is None else ...
    return {
        part: {name: np.asarray(array[rows]) for name, array in named.items()}
        for part in ("constraints", "equalities", "aux")
        if (named := getattr(values, part)) and np.isfinite(np.asarray(result.violation)).any()
    }


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list) and all(isinstance(item, bool) for item in value):
        return "".join("01"[item] for item in value)
    if isinstance(value, list):
        return "[" + ", ".join(map(_text, value)) + "]"
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def ranking_of(study: Study) -> tuple[Any, str]:
    """Its ranking, or None with any reason worth telling. The runs must be shown and saved all the same."""
    if min(study.shape[:2]) == 1 or study.unfinished.any():
        return None, ""
    try:
        return study.ranking(), ""
    except ValueError as error:
        return None, f"\nThere is no ranking, since {error}."


def _failures(work: Sweep | Study) -> np.ndarray:
    """The failed evaluations, as `[row of the summary, seed]`."""
    return np.concatenate([sweep.gather(lambda results: results.failures, 0) for sweep in sweeps_of(work)])


def _document(work: Sweep | Study) -> dict[str, Any]:
    failures = _failures(work)
    frames = {
        "summary": work.summary().assign(failures=failures.sum(axis=1)),
        "runs": work.table().assign(failures=failures.ravel()),
    }
    if isinstance(work, Study) and (ranking := ranking_of(work)[0]) is not None:
        frames["ranking"] = ranking
    return {name: frame.to_dict("records") for name, frame in frames.items()} | {"failures": failures.sum()}


def of_store(checkpoint: Path, as_json: bool) -> str:
    """The latest evaluations of a job that has not ended, which its saved result may be behind."""
    count, latest = store.latest(checkpoint, _LATEST_SHOWN)
    if as_json:
        return _json({"evaluations": count, "latest": latest.to_dict("records")})
    return f"{count:,} evaluations are on disk." + f" The latest:\n{_frame_text(latest)}" * bool(count)


def _frame_text(frame: Any) -> str:
    return frame.to_string(index=False, float_format="{:.5g}".format)


def _summary_text(work: Sweep | Study, is_left_out: bool = False) -> str:
    failures, summary = _failures(work), work.summary()
    if failures.any():
        summary = summary.assign(failures=failures.sum(axis=1))
    text = (
        f"The summary has {len(summary):,} rows: --out or --json gives them." if is_left_out else _frame_text(summary)
    )
    return f"{text}\n{failures.sum()} of {work.evaluations.sum()} evaluations failed." if failures.any() else text


def _sweep_text(sweep: Sweep) -> str:
    """The summary. In a long one, the best row is hard to find."""
    if sweep.shape[0] <= _MOST_ROWS:
        return _summary_text(sweep)
    sign = -1 if sweep.several_objectives else sweep.signs[0]
    best = np.argmin(sign * sweep.summary()["median"].to_numpy())
    return f"{_summary_text(sweep)}\nThe best median: {tables.label(sweep.configurations[best])}"


def _study_text(study: Study) -> str:
    ranking, why_none = ranking_of(study)
    if ranking is None:
        return _summary_text(study) + why_none
    summary = _summary_text(study, is_left_out=math.prod(study.shape[:2]) > _MOST_ROWS)
    part = f", the best {_MOST_ROWS} of {len(ranking):,}" * (len(ranking) > _MOST_ROWS)
    return f"{summary}\n\nRanking over {len(study)} problems{part}:\n{_frame_text(ranking.head(_MOST_ROWS))}"


def _tuning_document(tuned: Tuned) -> dict[str, Any]:
    return {
        "algorithm": repr(tuned.algorithm),
        "settings": grid.shown([tuned.settings])[0],
        "runs": tuned.runs,
        "table": tuned.table().to_dict("records"),
        "fresh": None if tuned.fresh is None else _document(tuned.fresh),
    }


def _tuning_text(tuned: Tuned) -> str:
    if not len(table := tuned.table()):
        return "No round has ended yet."
    best = table.head(_BEST_SETTINGS_SHOWN)
    parts = [f"The best {len(best)} of {len(table):,} settings, after {tuned.runs:,} runs:\n{_frame_text(best)}"]
    if tuned.fresh is not None:
        parts.append(f"The winner on fresh seeds:\n{_summary_text(tuned.fresh)}")
    options = " ".join(f"--set {name}={_word(value)}" for name, value in tuned.settings.items())
    return "\n\n".join(
        [*parts, f"{'Leader so far' if tuned.fresh is None else 'Winner'}: {tuned.algorithm!r}\n{options}"]
    )


def _word(setting: Any) -> str:
    """As `--set` takes it."""
    if isinstance(setting, Algorithm):
        return type(setting).__name__
    return setting if isinstance(setting, str) else describe(setting)
