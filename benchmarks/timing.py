"""Timing a job: each library in a fresh process of its own, taking turns, so that they share no cache or threads."""

import contextlib
import multiprocessing
import os
import statistics
import time
from typing import NamedTuple

# Long enough for the threads of the library before to stop spinning.
PAUSE = 0.03


class Timing(NamedTuple):
    first: float
    warm: float
    answer: float


def serve(connection, make_trial):
    import jax

    # A first call includes tracing and compiling, but not importing a library or starting JAX.
    jax.jit(abs)(0).block_until_ready()
    trial = make_trial()
    while (turn := connection.recv()) is not None:
        inputs = trial.prepare(turn)
        start = time.perf_counter()
        output = trial.run(inputs)
        seconds = time.perf_counter() - start
        connection.send((seconds, trial.judge(output)))


@contextlib.contextmanager
def worker(make_trial, cores):
    """A function from a round's number to its time and answer."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs, make_trial), daemon=True)
    # A child inherits the affinity, and its libraries size their thread pools by it as they load.
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    process.start()
    os.sched_setaffinity(0, allowed)
    theirs.close()

    def play(turn):
        time.sleep(PAUSE)
        ours.send(turn)
        return ours.recv()

    try:
        yield play
        ours.send(None)
        process.join()
    finally:
        process.kill()


def measure(job, cores, first_calls):
    """Each contender's median times and median answer."""
    firsts = {name: [] for name in job.contenders}
    for _ in range(first_calls - 1):
        for name, make_trial in job.contenders.items():
            with worker(make_trial, cores) as play:
                firsts[name].append(play(0)[0])
    with contextlib.ExitStack() as stack:
        players = {}
        for name, make_trial in job.contenders.items():
            players[name] = stack.enter_context(worker(make_trial, cores))
            firsts[name].append(players[name](0)[0])
        rounds = [{name: play(turn) for name, play in players.items()} for turn in range(1, job.rounds + 1)]
    return {
        name: Timing(
            statistics.median(firsts[name]), *map(statistics.median, zip(*(one[name] for one in rounds), strict=True))
        )
        for name in job.contenders
    }
