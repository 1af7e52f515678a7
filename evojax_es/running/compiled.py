"""A block whose objective JAX can trace: the compiled loop, returning to the host now and then."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import jax
import numpy as np

from evojax_es.running import devices, engine, hosts, lockstep
from evojax_es.running.block import Block
from evojax_es.running.budget import ENDLESS
from evojax_es.running.engine import Runs
from evojax_es.running.result import Result
from evojax_es_kernels import platform

SECONDS_BETWEEN_RETURNS = 0.2

# For each program that is compiled, the bytes that it needs.
_compiled: dict[tuple[int, range], int] = {}


class CompiledBlock(Block):
    """It runs on the default device of the thread that works on it, or on its job's mesh."""

    _stage = -1
    _steps = 1

    def context(self) -> AbstractContextManager[Any]:
        return jax.default_device(platform.current_device())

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
    def _signature(self) -> int:
        leaves, structure = jax.tree.flatten((self.algorithm, self._shared, self.seed_words))
        return hash((structure, *map(np.shape, leaves), jax.config.jax_enable_x64, self._placement))

    def start(self) -> Runs:
        stages, shared, words = engine.stages(self.algorithm.searcher), self._shared, self._placed(self.seed_words)
        if (self._signature, stages[0]) not in _compiled:
            # Fill JAX's cache with the three programs, each compiling while the next is traced.
            with ThreadPoolExecutor(2) as pool:
                begin = lockstep.start.outermost().lower(*shared, words)
                programs = [pool.submit(platform.with_current_settings(begin.compile))]
                runs = _shapes_of(begin.out_info, getattr(words, "sharding", None))
                advance = lockstep.advance.outermost().lower(*shared, runs, np.int32(1), stages[0])
                programs.append(pool.submit(platform.with_current_settings(advance.compile)))
                if len(stages) == 1:
                    lockstep.finish.outermost().lower(self.algorithm, *shared[1:], self.seed_words, runs).compile()
            _compiled[self._signature, stages[0]] = max(_bytes_of(program.result()) for program in programs)
        devices.check_fits(_compiled[self._signature, stages[0]], platform.current_device(), self.sharers)
        return lockstep.start(*shared, words)

    def advance(self, runs: Runs, seconds: float) -> tuple[Runs, float]:
        stages, due = engine.stages(self.algorithm.searcher), engine.due(runs[0], np).min()
        if self._stage < 0 or due >= stages[self._stage].stop:
            self._stage, self._steps = next(index for index, stage in enumerate(stages) if due < stage.stop), 1
            runs = self._enter(stages[self._stage], runs)
        before = time.perf_counter()
        runs = lockstep.advance(*self._shared, runs, np.int32(self._steps), stages[self._stage])
        runs[0].status.block_until_ready()
        spent = max(time.perf_counter() - before, 1e-6)
        if self.job.mesh is not None and self.job.mesh.is_multi_process:
            # The hosts share one program, so they go by one clock.
            spent = hosts.gather(spent)[0]
        self._steps = max(1, min(int(self._steps / spent * min(SECONDS_BETWEEN_RETURNS, seconds - spent)), ENDLESS))
        return runs, spent

    def _enter(self, stage: range, runs: Runs) -> Runs:
        """Make room for a stage and compile it, off the clock."""
        runs = lockstep.with_room(self.algorithm.searcher, self.job, self._placed(runs), stage)
        if (self._signature, stage) not in _compiled:
            program = lockstep.advance.outermost().lower(*self._shared, runs, np.int32(1), stage).compile()
            _compiled[self._signature, stage] = _bytes_of(program)
        return runs

    def finish(self, runs: Runs) -> Result:
        return lockstep.finish(self.algorithm, *self._shared[1:], self.seed_words, runs)


def _shapes_of(outputs: Any, sharding: Any) -> Any:
    return jax.tree.map(
        lambda o: jax.ShapeDtypeStruct(o.shape, o.dtype, weak_type=o.weak_type, sharding=sharding), outputs
    )


def _bytes_of(program: Any) -> int:
    use = program.memory_analysis()
    return use.temp_size_in_bytes + use.argument_size_in_bytes + use.output_size_in_bytes
