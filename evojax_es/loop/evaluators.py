"""The batches that each program of a run evaluates."""

from typing import Any, NamedTuple

from evojax_es.core.algorithm import Algorithm
from evojax_es.core.task import Task
from evojax_es.evaluation.compiled import Evaluator, TracedProblem
from evojax_es.loop.job import Job, Runs


class Evaluators(NamedTuple):
    """Each method gives a program's evaluator. A batched objective, and an update, are traced for each size."""

    problem: TracedProblem
    algorithm: Algorithm
    task: Task
    chunk: int
    own_data: dict[int, Any] | None = None

    def _for(self, batches: list[int], generations: list[int] | None = None, differentiated: bool = False) -> Evaluator:
        options = {"chunk": self.chunk, "mesh": self.task.mesh, "differentiated": differentiated}
        return self.problem.evaluator(batches, generations or [], **options).replace(own_data=self.own_data)

    def for_rows(self, rows: int) -> Evaluator:
        """Of so many candidates."""
        return self._for([rows])

    def for_stage(self, stage: range) -> Evaluator:
        """Of its generations. A phase that refines takes one candidate at a time."""
        phases = [self.algorithm.phase(index) for index in stage]
        refines, task = any(phase.refines for phase in phases), self.task
        limits = [
            self.problem.most_lazy_at_once(self.chunk, one.factored_shapes(task)) for one in phases if one.is_lazy(task)
        ]
        return self._replace(chunk=min(limits, default=self.chunk))._for(
            [1] * refines, [phase.batch_size for phase in phases if not phase.refines], refines
        )

    def for_closing(self) -> Evaluator:
        """Of the closing phases."""
        return self._for([1], differentiated=True)

    def for_answer(self, job: Job, runs: Runs) -> Evaluator | None:
        """Of a stochastic problem's answer, which is evaluated again at the end."""
        rows = runs.progress.answer.score.objectives.shape[-2] if job.task.has_front else 1
        return self.for_rows(rows) if job.task.stochastic else None
