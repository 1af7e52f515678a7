"""A block whose objective JAX can trace: the compiled loop, returning to the host now and then."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from evojax_es.core.comparison import Evaluation
from evojax_es.evaluation.compiled import Evaluator, Request
from evojax_es.loop import lockstep, tracking
from evojax_es.loop.budget import ENDLESS
from evojax_es.loop.job import Runs
from evojax_es.loop.lockstep import Pause
from evojax_es.loop.result import Result
from evojax_es.running import devices, hosts, spreading
from evojax_es.running.block import SECONDS_BETWEEN_RETURNS, Block, due
from evojax_es.running.programs import Program
from evojax_es_kernels import meshes, platform

_ANY_PAUSE = Pause(np.int32(0), np.int32(0), np.False_)


class Loop(NamedTuple):
    """A stage's compiled loop."""

    stage: range
    evaluator: Evaluator
    program: Program


class CompiledBlock(Block):
    """It runs on the default device of the thread that works on it, or on the run's mesh.

    A small objective is compiled into the programs that start and finish. A large one has a program of its own for
    both, which compiles beside the loop.
    """

    _loop: Loop | None = None
    _checked: frozenset[int] = frozenset()  # the programs that have been found to fit
    _pace = 0.0  # generations a second

    def work(self, seconds: float, until: int, stop: threading.Event, tick: Callable[[], None]) -> None:
        try:
            with self.setup.context():
                super().work(seconds, until, stop, tick)
        finally:
            self._loop = None

    def _placed(self, tree: Any) -> Any:
        if self.job.spreads and isinstance(tree, Runs):
            return spreading.placed(self.job, tree)
        # A committed array would make JAX compile each program again for the outputs of the others.
        if not self.setup.devices:
            return tree
        mesh, placement = self.setup.users_mesh, self.setup.placement()
        if mesh is None:
            return devices.put(tree, placement)
        return jax.tree.map(lambda one: one if meshes.mesh_of(one) == mesh else devices.put(one, placement), tree)

    def _sent(self, traced: Any) -> Any:
        """The user's functions, whose data go to each device once, for all programs and blocks."""
        send = self._placed if self.setup.devices else jax.device_put
        return self.setup.copies.of(traced, self.setup.placement(), send)

    def _settled(self, runs: Runs) -> Runs:
        """The compiler places the outputs of sharded work as it likes, and other inputs would compile again."""
        if self.job.spreads:
            return self._placed(runs)
        return jax.device_put(runs, self.setup.placement()) if self.setup.users_mesh else runs

    def _shapes(self, outputs: Any) -> Any:
        sharding = getattr(self._placed(self.seed_words), "sharding", None)
        each = spreading.shardings(self.job, outputs) if self.job.spreads else jax.tree.map(lambda _: sharding, outputs)
        return jax.tree.map(
            lambda o, one: jax.ShapeDtypeStruct(o.shape, o.dtype, weak_type=o.weak_type, sharding=one), outputs, each
        )

    def _check_fits(self, program: Program) -> None:
        """Only once: a run under way has its memory, and should not end because others took some for a moment."""
        if id(program) not in self._checked:
            need, with_others = program.bytes_needed(), self.setup.is_one_program_of_hosts
            mesh, device = self.setup.mesh or self.setup.users_mesh, platform.current_device()
            # A host's CPU devices have one memory.
            sharers = self.sharers * (len(mesh.local_devices) if mesh and device.platform == "cpu" else 1)
            devices.check_fits(need, device, sharers, with_others)
            self._checked |= {id(program)}

    def _call_if_it_fits(self, program: Program, *arguments: Any) -> Any:
        program.prepare(*arguments)
        self._check_fits(program)
        return program.call(*arguments)

    def _for_the_start(self) -> tuple[tuple[Any, ...], Evaluator, Any]:
        evaluator = self._sent(self.evaluators.for_rows(self.setup.first_rows(self.algorithm)))
        return (self.algorithm, spreading.with_earlier_placed(self.job)), evaluator, self._placed(self.seed_words)

    def prepare(self) -> None:
        with self.setup.context():
            self._prepare_start(*self._for_the_start())

    def _prepare_start(self, shared: tuple[Any, ...], evaluator: Evaluator, words: Any) -> None:
        if not self.setup.traced.is_large:
            if not (program := self.programs.of(lockstep.start, evaluator)).is_prepared:
                self._compile_ahead(program.prepare(*shared, evaluator, words))
        elif not (begin := self.programs.of(lockstep.begin)).is_prepared:
            keys, request = self._shapes(self.programs.of(lockstep.first_request).prepare(*shared, words))
            values = self.programs.of(lockstep.evaluate, evaluator).prepare(evaluator, self.job, request)
            self._compile_ahead(begin.prepare(*shared, keys, request, self._shapes(values)))

    def start(self) -> Runs:
        shared, evaluator, words = self._for_the_start()
        self._prepare_start(shared, evaluator, words)
        if not self.setup.traced.is_large:
            program = self.programs.of(lockstep.start, evaluator)
            return self._settled(self._call_if_it_fits(program, *shared, evaluator, words))
        keys, request = self.programs.of(lockstep.first_request).call(*shared, words)
        begin = self.programs.of(lockstep.begin)
        return self._settled(self._call_if_it_fits(begin, *shared, keys, request, self.evaluate(request)))

    def _compile_ahead(self, shapes: Runs) -> None:
        """The first stage, and the finish if no other stage can come before it."""
        stages, runs = self.algorithm.stages, self._shapes(shapes)
        if self.setup.budget.generations == 0 or (self.job.earlier and stages[1:]):
            return
        if self.setup.track:
            self.tracker = self._sent(self.setup.tracker_for(self.job, runs))
            runs = self._shapes(jax.eval_shape(partial(tracking.with_slots, self.tracker.program.outputs), runs))
        self._prepare_loop(runs, stages[0])
        if not stages[1:]:
            self._prepare_finish(runs)

    def _prepare_finish(self, runs: Runs) -> tuple[Program, tuple[Any, ...]]:
        """The program that makes the result, and its arguments. Its size follows the stage that was reached."""
        evaluator = self._for_the_finish(runs)
        stage = range(self.algorithm.room(runs.progress.search)) if self.algorithm.stages[1:] else None
        program = self.programs.of(lockstep.finish, evaluator, stage)
        program.prepare(*(arguments := (self.algorithm, self.job, evaluator, self.seed_words, runs)))
        return program, arguments

    def _prepare_loop(self, runs: Runs, stage: range) -> Loop:
        evaluator = self._sent(self.evaluators.for_stage(stage))
        program = self.programs.of(lockstep.advance, (evaluator, self.tracker), stage)
        program.prepare(self.algorithm, self.job, evaluator, self.tracker, runs, _ANY_PAUSE, stage)
        return Loop(stage, evaluator, program)

    def _in_stage(self, runs: Runs, phase: int) -> Runs:
        """The runs, ready for the loop of a stage with this phase, which is compiled off the clock."""
        if self._loop is None or phase >= self._loop.stage.stop:
            stage = next(stage for stage in self.algorithm.stages if phase < stage.stop)
            runs = self._settled(self._placed(self.enter(self._placed(runs), stage.stop)))
            self.tracker = self._sent(self.tracker)
            if self._loop or stage.start:
                # A later stage has larger populations.
                self._pace = 0.0
            self._loop = self._prepare_loop(runs, stage)
            self._check_fits(self._loop.program)
            if not self.algorithm.stages[1:]:
                self._check_fits(self._prepare_finish(runs)[0])
        return runs

    def _call_loop(self, runs: Runs, pause: Pause) -> Runs:
        assert self._loop is not None
        stage, evaluator, program = self._loop
        return self._settled(program.call(self.algorithm, self.job, evaluator, self.tracker, runs, pause, stage))

    def advance(self, runs: Runs, seconds: float, until: int) -> tuple[Runs, float]:
        runs = self._in_stage(runs, due(runs, until))
        assert self._loop is not None
        key, first_paces, is_fresh = id(self._loop.program), self.setup.first_paces, not self.seconds_spent
        pace = first_paces.get(key, 0) if is_fresh else self._pace
        steps = max(1, min(int(pace * min(SECONDS_BETWEEN_RETURNS, seconds)), ENDLESS))
        before = time.perf_counter()
        runs = self._call_loop(runs, Pause(np.int32(steps), np.int32(until), np.False_))
        made_all_steps = due(runs, until) < self._loop.stage.stop
        spent = max(time.perf_counter() - before, 1e-6)
        if self.setup.is_one_program_of_hosts:
            spent = hosts.gather("the clock", spent)[0]
        if made_all_steps:
            self._pace = steps / spent
            if is_fresh:
                first_paces.setdefault(key, self._pace)
        return runs, spent

    def tracked(self, runs: Runs) -> Runs:
        # The loop has the tracker compiled in already.
        runs = self._in_stage(runs, 0 if self._loop else self.algorithm.room(runs.progress.search) - 1)
        return self._call_loop(runs, _ANY_PAUSE._replace(is_shown=np.True_))

    def evaluate(self, request: Request) -> Evaluation:
        rows = jax.tree.leaves(request.variables)[0].shape[-2]
        evaluator = self._sent(self.evaluators.for_rows(rows))
        return self.programs.of(lockstep.evaluate, evaluator).call(evaluator, self.job, request)

    def _for_the_finish(self, runs: Runs) -> Evaluator | None:
        return None if self.setup.traced.is_large else self._sent(self.evaluators.for_answer(self.job, runs))

    def finish(self, runs: Runs) -> Result:
        if self.algorithm.closing_phases:
            traced = self._sent(self.evaluators.for_closing()), self.tracker
            program = self.programs.of(lockstep.close, traced)
            runs = self._settled(self._call_if_it_fits(program, self.algorithm, self.job, *traced, runs))
        if self.setup.traced.is_large and self.job.task.stochastic:
            return super().finish(runs)
        program, arguments = self._prepare_finish(runs)
        return self._call_if_it_fits(program, *arguments)
