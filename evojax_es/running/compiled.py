"""A block whose objective JAX can trace: the compiled loop, returning to the host now and then."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import jax
import numpy as np

from evojax_es.running import devices, engine, hosts, lockstep
from evojax_es.running.block import SECONDS_BETWEEN_RETURNS, Block, with_room
from evojax_es.running.budget import ENDLESS
from evojax_es.running.engine import Runs
from evojax_es.running.programs import Programs, programs_for
from evojax_es.running.result import Result
from evojax_es_kernels import platform


class CompiledBlock(Block):
    """It runs on the default device of the thread that works on it, or on its job's mesh."""

    _stage = -1
    _pace = 0.0  # generations a second

    def work(self, seconds: float, stop: threading.Event, tick: Callable[[], None]) -> None:
        try:
            with self.setup.context():
                super().work(seconds, stop, tick)
        finally:
            # Or a sweep would hold all of its programs to its end.
            vars(self).pop("_programs", None)

    @cached_property
    def _placement(self) -> Any:
        return platform.current_device() if self.job.mesh is None else devices.whole_on_each(self.job.mesh)

    @cached_property
    def _shared(self) -> tuple[Any, Any, Any]:
        """What every program takes. The data goes to the device once, and not at each return."""
        return self.algorithm.searcher, self.job, self._placed(self.setup.objective)

    def _placed(self, tree: Any) -> Any:
        # A committed array would make JAX compile each program again for the outputs of the others.
        return jax.device_put(tree, self._placement) if self.setup.devices else tree

    @cached_property
    def _programs(self) -> Programs:
        leaves, structure = jax.tree.flatten((self.algorithm, self._shared, self.seed_words))
        # A structure's hash leaves out its static fields, so the first two keep the search short.
        telling = hash(self._shared[2].program), self.algorithm.searcher.batch_size
        signature = (*telling, structure, *map(np.shape, leaves), jax.config.jax_enable_x64, self._placement)
        return programs_for(signature, lockstep.start, lockstep.advance, lockstep.finish)

    def _compile_once(self, stage: range, compile_stage: Callable[[], list[Any]]) -> None:
        """Fill JAX's cache, off the clock, and refuse a stage that does not fit."""
        program = self._programs.stages[stage]
        with program.lock:
            program.bytes_needed = program.bytes_needed or max(map(_bytes_of, compile_stage()))
        devices.check_fits(program.bytes_needed, platform.current_device(), self.sharers)

    def start(self) -> Runs:
        stages, shared, words = engine.stages(self.algorithm.searcher), self._shared, self._placed(self.seed_words)

        def compile_side_by_side() -> list[Any]:
            # Each program compiles while the next is traced.
            with ThreadPoolExecutor(2) as pool:
                begin = self._programs[lockstep.start].lower(*shared, words)
                programs = [pool.submit(platform.with_current_settings(begin.compile))]
                runs = _shapes_of(begin.out_info, getattr(words, "sharding", None))
                programs.append(pool.submit(platform.with_current_settings(self._lowered(runs, stages[0]).compile)))
                if len(stages) == 1:
                    finish = self._programs[lockstep.finish]
                    finish.lower(self.algorithm, *shared[1:], self.seed_words, runs).compile()
            return [program.result() for program in programs]

        self._compile_once(stages[0], compile_side_by_side)
        return self._programs[lockstep.start](*shared, words)

    def _lowered(self, runs: Runs, stage: range) -> Any:
        return self._programs[lockstep.advance].lower(*self._shared, runs, np.int32(1), stage)

    def advance(self, runs: Runs, seconds: float) -> tuple[Runs, float]:
        stages, due = engine.stages(self.algorithm.searcher), engine.due(runs[0], np).min()
        if self._stage < 0 or due >= stages[self._stage].stop:
            index, stage = next((index, stage) for index, stage in enumerate(stages) if due < stage.stop)
            runs = with_room(self.algorithm.searcher, self.job, self._placed(runs), stage.stop)
            self._compile_once(stage, lambda: [self._lowered(runs, stage).compile()])
            self._stage, self._pace = index, 0
        stage, first_paces = stages[self._stage], self.setup.first_paces
        program, is_fresh = self._programs.stages[stage], not self.seconds_spent
        pace = first_paces.get(program, 0) if is_fresh else self._pace
        steps = max(1, min(int(pace * min(SECONDS_BETWEEN_RETURNS, seconds)), ENDLESS))
        before = time.perf_counter()
        runs = self._programs[lockstep.advance](*self._shared, runs, np.int32(steps), stage)
        made_all_steps = engine.due(runs[0], np).min() < stage.stop
        spent = max(time.perf_counter() - before, 1e-6)
        if self.job.mesh is not None and self.job.mesh.is_multi_process:
            # The hosts share one program, so they go by one clock.
            spent = hosts.gather(spent)[0]
        if made_all_steps:
            self._pace = steps / spent
            if is_fresh:
                first_paces.setdefault(program, self._pace)
        return runs, spent

    def finish(self, runs: Runs) -> Result:
        return self._programs[lockstep.finish](self.algorithm, *self._shared[1:], self.seed_words, runs)


def _shapes_of(outputs: Any, sharding: Any) -> Any:
    return jax.tree.map(
        lambda o: jax.ShapeDtypeStruct(o.shape, o.dtype, weak_type=o.weak_type, sharding=sharding), outputs
    )


def _bytes_of(program: Any) -> int:
    use = program.memory_analysis()
    return use.temp_size_in_bytes + use.argument_size_in_bytes + use.output_size_in_bytes
