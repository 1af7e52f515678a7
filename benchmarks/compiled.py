"""Every algorithm and kernel through XLA's H100 compiler, with no card. Nothing runs, so no time here is measured.

Run `python -m benchmarks.compiled [PART OF A NAME]` where `jax[cuda13]` is installed. It writes docs/gpu.md's table.
"""

import os
import sys
import time
from functools import partial
from unittest import mock

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies

import evojax_es as es
from benchmarks import hlo, models, report
from evojax_es.evaluation import memory, sharding
from evojax_es.loop import lockstep
from evojax_es.loop.evaluators import Evaluators
from evojax_es.running.setup import Setup
from evojax_es_kernels import nearest, platform

# NVIDIA's figures for the H100 SXM, in the fields of XLA's GpuTargetConfigProto.
CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3_352 * 10**9,
}
TARGET = (
    f"gpu_device_info {{ cuda_compute_capability {{ major: 9 }} {' '.join(f'{k}: {v}' for k, v in CARD.items())} }} "
    'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
    "dnn_version_info { major: 9 minor: 7 } runtime_version { major: 13 }"
)


def compile_for_the_card(function, *arguments):
    """The seconds that it takes, and the program."""
    card = topologies.get_topology_desc(platform="cuda", target_config=TARGET, topology="1x1x1").devices
    on_card = sharding.whole_on_each(sharding.mesh_of(card))
    shapes = jax.eval_shape(lambda *arguments: arguments, *arguments)
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=on_card), shapes)
    start = time.perf_counter()
    program = jax.jit(function).lower(*shapes).compile()
    return time.perf_counter() - start, program


def generations(problem, algorithm, runs=1):
    """The loop of `run` and `sweep`, its arguments' shapes, and the generations in one of its trips."""
    setup = Setup(problem, [algorithm])
    algorithm = setup.resolve(algorithm)
    job, stage, batch = setup.job(algorithm), algorithm.stages[0], (runs,) * (runs > 1)
    # One chunk for the whole batch: the automatic size would follow this host's memory, not the card's.
    evaluators = Evaluators(setup.traced, algorithm, job.task, sys.maxsize)
    first = evaluators.for_rows(setup.first_rows(algorithm))

    def start(algorithm, job, first):
        begun = lockstep.start(algorithm, job, first, jnp.zeros((*batch, 2), jnp.uint32))
        return lockstep.with_room(algorithm, job, begun, stage.stop)

    each = jax.tree.map(lambda leaf: np.full(batch, leaf), algorithm)
    shared = jax.eval_shape(lambda *shared: shared, each, job, evaluators.for_stage(stage))
    return (
        lambda shared, begun: lockstep.advance(*shared, None, begun, None, stage),
        (shared, jax.eval_shape(start, each, job, first)),
        len(stage),
    )


def on_complete_data(function):
    """A function of `som` without its loops for missing values, which would count though they are never entered."""

    def call(*arguments):
        with mock.patch.object(nearest, "only_if", lambda _needed, _work, otherwise: otherwise()):
            return function(*arguments)

    return call


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def programs():
    """Each one's name, and a function from a share of its size to what `generations` gives."""
    p, key, big = es.problems, jax.random.key(0), 2**20

    def sweep(kind, **fields):
        return lambda share: generations(p.rosenbrock(32), kind(**fields).resized(256 // share), 4096)

    single = lambda share: generations(p.rosenbrock(32), es.MMES(offspring=256 // share, single_step=True), 4096)  # noqa: E731
    yield "**`MMES(single_step=True)`, 4,096 × 256 × 32** (target 0.52 ms)", single
    yield (
        "**`GA`, 2²⁰ × 1,024 packed bits** (target 2 ms)",
        lambda share: generations(p.onemax(1024, True), es.GA(big // share)),
    )
    yield (
        "**`pareto.rank`, 2²⁰ × 3** (target 1,000 ms, 1,000 MB)",
        lambda share: (es.pareto.rank, [floats(big // share, 3)], None),
    )
    yield (
        "**`NSGA2`, 100,000, DTLZ2** (target 50 ms)",
        lambda share: generations(p.dtlz2(12), es.NSGA2(100_000 // share)),
    )
    yield (
        "**`som.bmu`, 2²⁰ × 64, 1,024 units** (target 10 ms)",
        lambda share: (on_complete_data(es.som.bmu), [floats(1024, 64), floats(big // share, 64)], None),
    )
    yield "`MMES`, 4,096 × 256 × 32", sweep(es.MMES, parents=37, offspring=256)
    for kind in (es.DES, es.CMAES, es.SepCMAES, es.SNES, es.OpenES, es.PGPE, es.DE, es.PSO):
        yield f"`{kind.__name__}`, 4,096 × 256 × 32", sweep(kind)
    yield (
        "`Islands(DE)`, 1 × 2²⁰ × 32",
        lambda share: generations(p.rosenbrock(32), es.Islands(es.DE(4096 // share), 256)),
    )
    yield (
        "`OpenES`, 1 × 4,096 × 10⁷",
        lambda share: generations(p.sphere(10**7).replace(space=es.Real(shape=10**7)), es.OpenES(4096 // share)),
    )
    yield (
        "`Restarts(CMAES)`, 4,096 × 256 × 32",
        lambda share: generations(p.rosenbrock(32), es.Restarts(es.CMAES(256 // share)), 4096),
    )
    yield "`OnePlusOneES`, 2²⁰ × 1 × 32", lambda share: generations(p.rosenbrock(32), es.OnePlusOneES(), big // share)
    yield "`MMES`, 100,000, DTLZ2", lambda share: generations(p.dtlz2(12), es.MMES(offspring=100_000 // share))
    for kind in (es.ClassicGA, es.GASOM, es.ELOOMS, es.SASADIPS, es.SASAPAS):
        yield (
            f"`{kind.__name__}`, 2²⁰ × 1,024 bits",
            lambda share, kind=kind: generations(p.trap(1024), kind(big // share)),
        )
    for kind in (es.GPS, es.ParameterlessGA):
        yield (
            f"`{kind.__name__}`, 4,096 runs from 64, first stage",
            lambda share, kind=kind: generations(p.trap(1024), kind(es.GA(), 64 // share), 4096),
        )

    def polish(share):
        return (
            jax.vmap(lambda x0: es.run(p.rosenbrock(32), es.Polish(es.DES()), x0=x0, generations=1).f),
            [floats(4096 // share, 32)],
            None,
        )

    yield "`Polish(DES)`, 4,096 whole runs", polish
    yield (
        "`som.train`, 2²⁰ × 64, 1,024 units",
        lambda share: (on_complete_data(lambda x: es.som.train(key, x, (32, 32))), [floats(big // share, 64)], None),
    )
    yield "`pareto.crowding`, 2²⁰ × 3", lambda share: (es.pareto.crowding, [floats(big // share, 3)], None)
    yield (
        "`mating.acceptance`, 4,096² × 1,024",
        lambda share: (es.mating.acceptance, [floats(4096 // share, 1024), floats(4096, 1024)], None),
    )


def row(name, make):
    function, shapes, phases = make(1)
    seconds, program = compile_for_the_card(function, *shapes)
    scratch, repeats = program.memory_analysis().temp_size_in_bytes, phases or 1
    # What comes before the loop of generations is paid once for thousands of them.
    totals = hlo.Program(program.as_text(), loops_only=bool(phases)).totals
    function, shapes, _ = make(2)
    half = compile_for_the_card(function, *shapes)[1].memory_analysis().temp_size_in_bytes
    jax.clear_caches()
    counts = [f"{totals[key] / repeats:,.0f}" for key in ("launches", "trips")]
    estimate = [report.figure(totals["bytes"] / repeats / 1e9), report.figure(1e3 * totals["seconds"] / repeats)]
    cells = [
        name,
        f"{seconds:.1f}",
        f"{scratch / 1e6:,.0f}",
        f"{scratch / half:.1f}×",
        *counts,
        str(totals["open loops"]),
        *estimate,
    ]
    print(*cells, sep=" | ", flush=True)
    return cells


@mock.patch.object(memory, "for_evaluation", mock.Mock(return_value=CARD["device_memory_size"] // 4))
def billion(dtype):
    """The gigabytes of each program that evolves a transformer of 10⁹ weights with 4,096 offspring."""
    model = models.transformer(batch=1, width=2048, layers=20, vocabulary=256, length=128)
    params = jax.tree.map(lambda leaf: np.broadcast_to(np.zeros((), dtype), leaf.shape), jax.eval_shape(model.init))
    setup = Setup(es.Problem(model.loss, es.like(params), stochastic=True), [es.LowRankES(4096)])
    algorithm, seed = setup.resolve(setup.configurations[0][0]), np.zeros(2, np.uint32)
    job = setup.job(algorithm)
    evaluators = Evaluators(setup.traced, algorithm, job.task, setup.most_at_once)
    single, runs = evaluators.for_rows(1), jax.eval_shape(partial(lockstep.blank, phases=1), algorithm, job, seed)
    cells = [f"{job.task.layout.count():,} in {np.dtype(dtype)}"]
    for function, *arguments in [
        (lockstep.start, single, seed),
        (partial(lockstep.advance, stage=range(1)), evaluators.for_stage(range(1)), None, runs, None),
        (lockstep.finish, single, seed, runs),
    ]:
        use = compile_for_the_card(function, algorithm, job, *arguments)[1].memory_analysis()
        cells.append(f"{(use.argument_size_in_bytes + use.temp_size_in_bytes + use.output_size_in_bytes) / 1e9:.1f}")
    print(*cells, sep=" | ", flush=True)
    return cells


if __name__ == "__main__":
    only, page = " ".join(sys.argv[1:]), report.PAGE.with_name("gpu.md")
    with platform.accelerator_shapes():
        if only in ("", "billion"):
            header = ["Weights", "Start, GB", "Generations, GB", "Finish, GB"]
            report.write("billion", report.markdown(header, [billion(jnp.float32), billion(jnp.bfloat16)]), page)
        rows = [row(name, make) for name, make in programs() if only in name]
    header = [
        "Program",
        "Compile, s",
        "Scratch, MB",
        "Over half the size's",
        "Launches",
        "Loop trips",
        "Open loops",
        "GB moved",
        "Estimate, ms",
    ]
    if not only:
        report.write("compiled", report.markdown(header, rows), page)
