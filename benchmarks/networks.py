"""`LowRankES` on four networks, beside evosax, our `OpenES`, and plain forward passes with shared weights."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax

import evojax_es as es
from benchmarks import models, report, timing
from benchmarks.job import Job, Trial
from evojax_es_kernels.platform import compiler_options

OFFSPRING, STEP_SIZE, LEARNING_RATE = 256, 0.01, 0.002
GENERATIONS, FEW_GENERATIONS = 100, 3
TIMED = {"MLP": models.mlp, "CNN": models.cnn, "LSTM": models.lstm, "Transformer": models.transformer}


def tester(model):
    """The loss on batches that no run has seen."""
    keys = jax.random.split(jax.random.key(2**31 - 1), 32)
    test = jax.jit(lambda params: jax.vmap(model.loss, (None, 0))(params, keys).mean())
    return lambda params: float(test(params))


def problem_of(model):
    return es.Problem(model.loss, es.like(model.init()), stochastic=True)


def ours(kind, make, generations):
    """A whole call, which also traces the objective and scores the answer 100 times."""
    model = make()
    problem, algorithm = problem_of(model), kind(OFFSPRING, STEP_SIZE, learning_rate=LEARNING_RATE)

    def run(turn):
        return jax.block_until_ready(es.run(problem, algorithm, generations=generations, seed=turn).mean)

    return Trial(run, tester(model))


def evosax(make, generations):
    """One compiled `scan`, whose members share a generation's batch as ours do."""
    from evosax.algorithms import Open_ES

    model = make()
    params = model.init()
    algorithm = Open_ES(OFFSPRING, params, optimizer=optax.adam(LEARNING_RATE), std_schedule=lambda _: STEP_SIZE)
    settings = algorithm.default_params

    def generation(state, key):
        ask_key, key, tell_key = jax.random.split(key, 3)
        members, state = algorithm.ask(ask_key, state, settings)
        losses = jax.vmap(model.loss, (0, None))(members, key)
        return algorithm.tell(tell_key, members, losses, state, settings)[0], None

    @jax.jit
    def run(params, turn):
        key = jax.random.key(turn)
        state, _ = jax.lax.scan(generation, algorithm.init(key, params, settings), jax.random.split(key, generations))
        return algorithm.get_mean(state)

    return Trial(lambda turn: jax.block_until_ready(run(params, turn)), tester(model))


def forward_passes(make, generations):
    """The loss of one set of weights on as many batches, which are made off the clock."""
    model = make()
    params, batches = model.init(), jax.vmap(model.draw)(jax.random.split(jax.random.key(0), OFFSPRING))
    losses = jax.jit(jax.vmap(model.loss_on, (None, 0, 0)), compiler_options=compiler_options())
    return Trial(lambda _: [losses(params, *batches).block_until_ready() for _ in range(generations)][-1], np.mean)


def title(name, model):
    return f"{name}, {sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(model.init))):,}"


def speed_row(crew, name, make):
    """Those that take a second for a generation get few."""
    contenders = {
        "LowRankES": (partial(ours, es.LowRankES), GENERATIONS),
        "forward passes": (forward_passes, GENERATIONS),
        "OpenES": (partial(ours, es.OpenES), FEW_GENERATIONS),
        "evosax": (evosax, FEW_GENERATIONS),
    }
    job = Job("networks", name, {key: partial(trial, make, n) for key, (trial, n) in contenders.items()}, rounds=3)
    timings, model = crew.measure(job, None, 0), make()
    low_rank, forward, dense, peer = (1e3 * timings[key].warm / n for key, (_, n) in contenders.items())
    return [
        title(name, model),
        *map(report.figure, (low_rank, dense, peer)),
        f"{peer / low_rank:.0f}×",
        f"{report.figure(forward)} ({forward / low_rank:.0%})",
        f"{timings['LowRankES'].first:.1f} / {timings['evosax'].first:.1f}",
        f"{tester(model)(model.init()):.2f} → {timings['LowRankES'].answer:.2f}",
    ]


def huge_run():
    """It needs a process of its own, for that one's peak memory."""
    problem, algorithm = problem_of(models.mlp(width=1824)), es.LowRankES(4096, STEP_SIZE, learning_rate=LEARNING_RATE)
    result = es.run(problem, algorithm, generations=2)
    parameters = sum(leaf.size for leaf in jax.tree.leaves(jax.block_until_ready(result.mean)))
    kibibytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return (
        f"With 4,096 offspring of an MLP of {parameters:,} parameters, the process of `es.run` takes at most "
        f"{kibibytes * 1024 / 1e9:.2f} GB."
    )


def table():
    crew = timing.Crew()
    try:
        rows = [speed_row(crew, *entry) for entry in TIMED.items()]
    finally:
        crew.dismiss()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        memory = pool.submit(huge_run).result()
    header = ["Model, parameters", "`LowRankES`, ms", "`OpenES`, ms", "evosax, ms", "Speed-up", "Forward passes, ms"]
    return f"{report.markdown([*header, 'First call, s', 'Loss'], rows)}\n\n{memory}"
