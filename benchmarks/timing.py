"""Timing a job: each library in a process of its own, taking turns, so that they share no cache or threads."""

import gc
import multiprocessing
import os
import statistics
import time
from typing import NamedTuple

# Long enough for the threads of the library before to stop spinning.
PAUSE = 0.02


class Timing(NamedTuple):
    first: float
    warm: float
    answer: float


def serve(connection):
    import jax

    # A first call includes tracing and compiling, but not importing a library or starting JAX.
    jax.jit(abs)(0).block_until_ready()
    while (order := connection.recv()) is not None:
        if callable(order):
            jax.config.update("jax_enable_x64", False)
            trial = order()
            gc.collect()
            connection.send(None)
            continue
        inputs = trial.prepare(order)
        start = time.perf_counter()
        output = trial.run(inputs)
        seconds = time.perf_counter() - start
        connection.send((seconds, trial.judge(output)))


class Worker:
    """A process on so many cores. It is sent a function that makes a `Trial`, and then the numbers of rounds."""

    def __init__(self, cores):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(theirs,))  # a daemon could start no pool
        # A child inherits the affinity, and its libraries size their thread pools by it as they load.
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, sorted(allowed)[:cores])
        self._process.start()
        os.sched_setaffinity(0, allowed)
        theirs.close()

    def __call__(self, order):
        time.sleep(PAUSE)
        self._connection.send(order)
        return self._connection.recv()

    def end(self):
        self._process.kill()
        self._process.join()


class Crew(dict):
    """A worker for each library and number of cores, kept from one job to the next."""

    def __missing__(self, key):
        return self.setdefault(key, Worker(key[1]))

    def dismiss(self):
        while self:
            self.popitem()[1].end()

    def measure(self, job, cores, fresh_processes):
        """Each contender's median times and median answer. First calls are timed in so many fresh processes, if any."""
        firsts = {name: [] for name in job.contenders}
        for _ in range(max(fresh_processes, 1)):
            if fresh_processes:
                self.dismiss()
            for name, make_trial in job.contenders.items():
                self[name, cores](make_trial)
                firsts[name].append(self[name, cores](0)[0])
        rounds = [{name: self[name, cores](turn) for name in job.contenders} for turn in range(1, job.rounds + 1)]
        return {
            name: Timing(
                statistics.median(first), *map(statistics.median, zip(*(one[name] for one in rounds), strict=True))
            )
            for name, first in firsts.items()
        }
