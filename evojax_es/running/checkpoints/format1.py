"""Opening files of format 1, and going on from their checkpoints."""

import hashlib
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from evojax_es.algorithms.distributions.cma import CMAES, SepCMAES
from evojax_es.algorithms.distributions.gradient import PGPE
from evojax_es.algorithms.genetic.ga import GA
from evojax_es.algorithms.growing.restarts import Restarts
from evojax_es.algorithms.populations.nsga2 import NSGA2
from evojax_es.algorithms.strategies.des import DES
from evojax_es.algorithms.strategies.mmes import MMES
from evojax_es.core.algorithm import Algorithm
from evojax_es.core.task import Task

if TYPE_CHECKING:
    from evojax_es.running.setup import Setup

_CALL = "kind of call (run or sweep)"
_RENAMED = {
    ".search.levels[": ".search.populations[",
    ".progress.state.": ".progress.",
    ".progress.monitor.level.": ".progress.monitor.best.",
}
# Its stored values came from a compiled loop, which rounds otherwise than a lone call.
_ROUNDING_SLACK = 50


def upgrade(content: dict[str, Any]) -> dict[str, Any]:
    """The content in the present format."""
    for block in content["blocks"]:
        history = (result := block["result"])["history"]
        result |= dict.fromkeys(["names", "aux", "constraints", "equalities", "carry", "history_aux"])
        result["state"] = {_renamed(path): leaf for path, leaf in result["state"].items()}
        if resume := block.get("resume"):
            parts = zip((".progress", ".log"), resume["books"], strict=True)
            books = {_renamed(name + path): leaf for name, part in parts for path, leaf in part.items()}
            resume |= {"books": books, "phases": resume.pop("levels"), "tracked": [], "extras": None}
        # Only under noise is the answer evaluated again after the last generation.
        if len(result["maximize"]) == 1 and np.any(result["evaluations"] > history["evaluations"][:, -1]):
            history |= {"running_mean": history["best"], "best": history["mean"]}
    if "identity" not in content:
        return content
    old = content["identity"]
    identity = {_CALL: old[_CALL], "precision": 64 if old["precision (x64)"] == "True" else 32}
    return content | {
        "format 1": old,
        "identity": identity,
        "version": None,
        "args": None,
        "probes": old,
        "resources": None,
    }


def _renamed(path: str) -> str:
    for old, new in _RENAMED.items():
        if path.startswith(old):
            return new + path.removeprefix(old)
    return path


def default_algorithm(task: Task) -> Algorithm:
    """What made a file for which no algorithm was named."""
    layout = task.layout
    if task.has_front:
        return MMES() if NSGA2().misfit(task) else NSGA2()
    if layout.kinds == ("bits",):
        return GA(elites=0) if task.stochastic else GA()
    if CMAES().misfit(task):
        return MMES()
    if layout.count() <= 100:
        return Restarts(CMAES())
    if layout.kinds == ("real",) and not layout.has_range.any():
        return PGPE() if task.stochastic else DES()
    return Restarts(SepCMAES())


def identity(content: dict[str, Any], setup: "Setup", seeds: np.ndarray, ours: dict[str, Any]) -> dict[str, Any]:
    """The file's identity: this job's own, but for what the file shows to differ."""
    old, task = content["format 1"], setup.task
    algorithms = [algorithm.resolve(task) for algorithm, _ in setup.configurations]
    runs = [
        (index, row, block["result"]) for block in content["blocks"] for row, (index, _) in enumerate(block["places"])
    ]
    first = content["blocks"][0]["result"]
    bounds = {f".task{jax.tree_util.keystr(path)}": leaf for path, leaf in jax.tree.leaves_with_path(task)}
    stored_bounds = {path: leaf[0] for path, leaf in first["state"].items() if path.startswith(".task")}
    agrees = {
        "problem": first["maximize"] == task.maximize
        and setup.carry is None
        and all(_is_close(leaf, bounds[path]) for path, leaf in stored_bounds.items() if path in bounds),
        "state": setup.state is None,
        "x0": old["x0"] == _digest(setup.x0),
        "algorithm": len(algorithms) == len((content["sweep"] or {"configurations": [{}]})["configurations"])
        and all(_has_fields(algorithms[index], result["algorithm"], row) for index, row, result in runs),
        "seed": old["seed"] == _digest(seeds),
    }
    theirs = {what: ours[what] if is_same else None for what, is_same in agrees.items()} | content["identity"]
    follows_guess = any(one.task_from(task, setup.x0).layout.guess is not None for one in algorithms)
    is_rescaled = follows_guess and not (task.layout.has_range | task.layout.has_scale).all()
    if all(agrees.values()) and (is_rescaled or task.layout.is_rearranged):
        raise ValueError(
            "this checkpoint is of format 1, whose search held these variables in another way, so it is left as it "
            "is: es.load opens it, and its x can be the x0 of a run with another path"
        )
    return theirs


def doubt_about_objective(content: dict[str, Any], setup: "Setup") -> str | None:
    """Format 1 stored no probes, but its answers are some. They cannot vouch for constraints, noise or levels."""
    from evojax_es.loop.opening import result_from
    from evojax_es.running.checkpoints.probes import Probe, Probes, answer_of, difference

    task, probes = setup.task, Probes(setup)
    cannot_tell = "format 1, which cannot show that the problem is the same"
    if task.stochastic or not set(task.layout.kinds) <= {"real", "bits"}:
        return cannot_tell
    result = result_from(content["blocks"][0]["result"], like=setup.problem)
    now = probes.at(answer_of(task.layout, result.x, task.objectives))
    if now.values.size > task.objectives:
        return cannot_tell
    stored = Probe(now.arrays, now.key, np.asarray(result.f, float).reshape(-1)[: task.objectives])
    found = difference(task.layout, [stored], [now.values], _ROUNDING_SLACK)
    return found and f"another objective ({found})"


def _has_fields(algorithm: Any, stored: dict[str, Any], row: int) -> bool:
    def is_same(value: Any, field: Any) -> bool:
        if isinstance(field, dict) and "name" in field:
            return _has_fields(value, field, row)
        if isinstance(field, np.ndarray):
            # A field that is still None follows the budget, which may change.
            return value is None or _is_close(field[row], value)
        return field == (getattr(value, "__name__", field) if callable(value) else value)

    fields = {name: field for name, field in stored.items() if name != "name"}
    return stored["name"] == type(algorithm).__name__ and all(
        is_same(getattr(algorithm, name, None), field) for name, field in fields.items()
    )


def _is_close(stored: np.ndarray, value: Any) -> bool:
    return np.array_equal(stored, np.asarray(value).astype(stored.dtype))


def _digest(tree: Any) -> str:
    """As format 1 made it."""
    leaves, structure = jax.tree.flatten(tree)
    parts = [f"{leaf.dtype}{leaf.shape}".encode() + np.asarray(leaf).tobytes() for leaf in leaves]
    return hashlib.sha256(b"".join([repr(structure).encode(), *parts])).hexdigest()
