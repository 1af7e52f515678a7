"""Whether a checkpoint is this job's. Another job's is refused, and left as it is."""

from typing import Any

import numpy as np

from evojax_es.running.checkpoints import format1, identity
from evojax_es.running.checkpoints.probes import Probes, answer_of
from evojax_es.running.checkpoints.store import Shelf
from evojax_es.running.setup import Setup


class Refusal(ValueError):
    """A checkpoint is another job's."""

    def __init__(self, path: Any, whose: str, way: str) -> None:
        super().__init__(f"{path} is a checkpoint of {whose}, so it is left as it is: {way}")

    def __reduce__(self) -> tuple[Any, ...]:
        return ValueError, self.args


class Ownership:
    """What a job writes into its checkpoint in order to know it again. Making one checks what is there."""

    def __init__(self, setup: Setup, seeds: np.ndarray, call: str) -> None:
        assert setup.checkpoint is not None
        self._setup, self._path, self._identity = (
            setup,
            setup.checkpoint.path,
            identity.of(setup, seeds, call, call == "sweep"),
        )
        self._args = identity.of_args(setup.problem.args)
        self.probes = Probes(setup) if setup.problem.version is None else None
        if stored := setup.stored:
            is_old = "format 1" in stored
            theirs = format1.identity(stored, setup, seeds, self._identity) if is_old else stored["identity"]
            for what, mine in self._identity.items():
                if theirs[what] != mine:
                    way = f", or pass precision={theirs[what]} to Problem" * (what == "precision")
                    if is_old and call == "sweep" and what in ("seed", "algorithm"):
                        way = ", or to grow it, first repeat its own call with a larger budget"
                    what += " or known" * (what == "x0" and setup.problem.host)
                    raise self._refusal(f"another {what}", "use another path" + way)
            self._check_objective(stored)
        self.shelf = self._shelf() if setup.keeps_a_store else None

    def _shelf(self) -> Shelf | None:
        """Before the checkpoint is first written, the store itself must show that it is this problem's."""
        setup = self._setup
        assert setup.checkpoint is not None
        if not (store := setup.checkpoint.store()):
            return None
        if not setup.stored and (stored := store.header(setup.name)):
            self._path = store.path
            for what in ("problem", "precision"):
                if stored["identity"][what] != self._identity[what]:
                    raise self._refusal(f"another {what}", "use another path")
            self._check_objective(stored)
        return Shelf(store, setup.name, setup.task.layout.form, setup.task.names, self._header_with)

    def _header_with(self, *evaluated: Any) -> dict[str, Any]:
        probes = Probes(self._setup)
        probes.observe(*evaluated)
        return self._header(self.probes and probes.plain(None))

    def _refusal(self, whose: str, way: str) -> Refusal:
        return Refusal(self._path, whose + f" under the name {self._setup.name!r}" * bool(self._setup.name), way)

    def _check_objective(self, stored: dict[str, Any]) -> None:
        version = self._setup.problem.version
        # Not just any version: the first that users give is often for an objective that they have changed.
        vouching = "saved-" + identity.digest([stored["identity"], stored["args"], stored["probes"]])[:8]
        if version == vouching:
            return
        if stored["version"] not in (None, version):
            theirs = f"the problem with version={stored['version']!r}"
            raise self._refusal(theirs, "use another path, or give the Problem that version")
        if doubt := self._doubt(stored):
            way = f"if it is the same problem, and perhaps not repeatable, give it version={vouching!r}"
            raise self._refusal(doubt, f"use another path, or {way}")

    def _doubt(self, stored: dict[str, Any]) -> str | None:
        if "format 1" in stored:
            return format1.doubt_about_objective(stored, self._setup)
        if stored["version"] is None:
            (probes := self.probes or Probes(self._setup)).restore(stored["probes"])
            if difference := probes.difference():
                return f"another objective ({difference})"
        (shapes, values), (our_shapes, our_values) = stored["args"], self._args
        return "a problem with other values in its args" if shapes == our_shapes and values != our_values else None

    def header(self, answers: Any) -> dict[str, Any]:
        """For the file, given the `x` of some runs."""
        setup = self._setup
        return self._header(
            self.probes and self.probes.plain(answer_of(setup.task.layout, answers, setup.task.objectives))
        )

    def _header(self, probes: Any) -> dict[str, Any]:
        setup = self._setup
        return {
            "identity": self._identity,
            "version": setup.problem.version,
            "args": self._args,
            "probes": probes,
            "resources": setup.resources and list(setup.resources),
        }
