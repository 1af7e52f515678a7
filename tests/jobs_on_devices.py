"""The jobs that test_devices.py runs on simulated devices and on hosts. What each returns goes into report.json."""

import collections
import itertools
import json
import math
import os
import re
import signal
import sys
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es
from evojax_es.running import programs
from evojax_es_kernels import platform

DEVICES, HOSTS, HOST, PORT = map(int, sys.argv[1:])
BOX, SMALL = es.Real(-9, 9, 2), es.DE(8)


def distance(x, centre):
    return jnp.nansum((x - centre) ** 2)


def around(*centre):
    return es.Problem(distance, BOX, args=(np.array(centre, np.float32),))


def refusal(kind, call, *arguments, **options):
    with pytest.raises(kind) as caught:
        call(*arguments, **options)
    return str(caught.value)


def shared():
    problem, algorithm = es.problems.onemax(70), es.GA(23)
    es.sweep(problem, algorithm, seeds=30, generations=5, checkpoint="shared-checkpoint.npz")
    sweep = es.sweep(problem, algorithm, seeds=30, generations=20, checkpoint="shared-checkpoint.npz")
    sweep.save("shared-sweep.npz")
    result = es.run(problem, algorithm, generations=20, devices="all")
    result.save("shared-run.npz")
    means = [one.history.mean.tolist() for one in [*(sweep[0, seed] for seed in range(30)), result]]
    return {"blocks": len(sweep.outcomes), "devices": len(result.f.sharding.device_set), "means": means}


def unlike():
    own = np.full(2, HOST, np.float32)
    problems = {
        "args": around(HOST, 0),
        "closure": es.Problem(lambda x: distance(x, own), BOX),
        "code": es.Problem(lambda x: x.max() if HOST else x.min(), BOX),
        "host closure": es.Problem(lambda x: np.sum(x - own), BOX, host=True),
    }
    return {what: refusal(ValueError, es.sweep, problem, SMALL, seeds=2) for what, problem in problems.items()} | {
        "seed": refusal(ValueError, es.run, around(0, 0), SMALL, seed=HOST, devices="all"),
        "budget": refusal(ValueError, es.sweep, around(0, 0), SMALL, generations=HOST),
    }


def alone():
    problem, options = around(3 * HOST, 3 * HOST), {"generations": 80}
    sweep = es.sweep(problem, SMALL, devices=jax.local_devices(), checkpoint="own-checkpoint.npz", **options)
    sweep.save("own-sweep.npz")
    with jax.default_device(jax.local_devices()[0]):
        on_the_host = es.sweep(es.Problem(lambda x: np.sum((x - 3 * HOST) ** 2), BOX, host=True), SMALL, **options)
    results = [sweep.best, on_the_host.best]
    if HOST:
        es.run(problem, SMALL, seed=None, checkpoint="own-run.npz", **options)
        results += [es.run(problem, SMALL, **options), es.sweep(problem, SMALL, devices=1, **options).best]
    return [float(result.x[0]) for result in results]


def with_nan():
    return float(es.run(around(2, np.nan), SMALL, generations=80, devices="all").x[0])


def stopped():
    """Each time, it is the second host alone that has a reason to."""

    def run(**options):
        return es.run(around(0, 0), SMALL, seed=None, generations=10**6, devices="all", **options)

    halted = run(callback=lambda _: HOST, every=4)
    with pytest.raises(es.Interrupted) as caught:
        run(callback=lambda _: HOST and os.kill(os.getpid(), signal.SIGTERM), every=4, checkpoint="stopped.npz")
    raised = refusal(Exception, run, callback=lambda _: 0 / (1 - HOST))
    assert raised == ["the callback raised an exception on another host", "division by zero"][HOST]
    with mock.patch.object(platform, "memory", return_value=1000 if HOST else 1e9):
        memory = refusal(MemoryError, run)
    return {
        "seed": int(halted.seed),
        "callback": [int(halted.generations), halted.status.name],
        "signal": caught.value.result.status.name,
        "signalled at": int(caught.value.result.generations),
        "memory": memory,
    }


def divided_data():
    mesh = jax.make_mesh((HOSTS,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
    data = jax.make_array_from_callback((8,), jax.NamedSharding(mesh, jax.P("data")), np.arange(8.0).__getitem__)
    problem = es.Problem(lambda x, data: jnp.mean((x[0] - data) ** 2), BOX, args=(data,))
    return float(es.run(problem, SMALL, generations=40).x[0])


def stopped_sweep():
    """It is the second host alone that has a reason to stop."""

    def sweep(stop, **options):
        calls = itertools.count()
        problem = es.Problem(lambda x: (HOST and next(calls) == 30 and stop()) or np.sum(x**2), BOX, host=True)
        return es.sweep(problem, SMALL, seeds=2, generations=10**9, record=False, **options)

    def fail():
        raise OSError("no licence")

    with pytest.raises(es.Interrupted) as caught:
        sweep(lambda: os.kill(os.getpid(), signal.SIGTERM), checkpoint="stopped-sweep.npz")
    return {
        "made": caught.value.result.evaluations[0].tolist(),
        "raised": refusal(Exception, sweep, fail).splitlines()[0],
        "one checkpoint": refusal(ValueError, sweep, fail, checkpoint=None if HOST else "one.npz"),
    }


def x0_elsewhere():
    """The devices that hold 64-bit arrays while the objective is called."""
    x0, holders = jax.device_put(jnp.ones(2), jax.devices()[3]), set()

    def objective(x):
        holders.update(d.id for array in jax.live_arrays() if array.dtype == np.float64 for d in array.devices())
        return np.sum(x**2)

    es.run(es.Problem(objective, BOX, host=True), SMALL, x0=x0, generations=1)
    return sorted(holders)


def copies_of_the_data():
    """The most on one device, during a sweep of many blocks and programs."""
    data, counts = np.arange(4099, dtype=np.float32), []

    def count(_):
        held = {(d.id, a.unsafe_buffer_pointer()) for a in jax.live_arrays() if a.shape == (4099,) for d in a.devices()}
        counts.append(max(collections.Counter(device for device, _ in held).values()))

    problem = es.Problem(lambda x, data: jnp.mean((x[0] - data) ** 2), BOX, args=(data,), chunk=8)
    blocks = len(es.sweep(problem, SMALL, seeds=40, generations=2, callback=count).outcomes)
    return [blocks, max(counts)]


def huge():
    """Lazy populations on all devices and on one: how far their means differ, and a device's rows of a generation."""
    rows = []

    def objective(x):
        jax.debug.callback(lambda values: rows.append(len(values)), x[:, 0])
        return jnp.sum((x[:, :50] - 1) ** 2, axis=1)

    problem, report = es.Problem(objective, es.like(jnp.zeros(50_000)), batched=True), {}
    for algorithm in es.PGPE(104), es.SepCMAES(104):
        one = es.run(problem, algorithm, generations=2, devices=jax.local_devices()[:1])
        jax.effects_barrier()
        rows.clear()
        several = es.run(problem, algorithm, generations=2, devices="all")
        jax.effects_barrier()
        apart = abs(np.asarray(one.mean) - np.asarray(several.mean)).max() / abs(np.asarray(one.mean)).max()
        report[type(algorithm).__name__] = [float(apart), sum(size for size in rows if size > 1) / 2 / DEVICES]
    return report


def low_rank():
    """How far the mean on all devices, and with data under explicit axes, is from that on one device."""
    rng = np.random.default_rng(0)
    x, *params = (rng.normal(size=shape).astype(np.float32) for shape in [(8, 5), (5, 12), (1, 12), (12, 3)])
    problem = es.Problem(lambda p, x: jnp.mean((jnp.tanh(x @ p[0] + p[1]) @ p[2]) ** 2), es.like(params), args=(x,))

    def mean(problem, **options):
        return np.concatenate(es.run(problem, es.LowRankES(21), generations=4, **options).mean, axis=None)

    one, others = mean(problem, devices=jax.local_devices()[:1]), [mean(problem.replace(chunk=4), devices="all")]
    if HOSTS == 1:
        with jax.set_mesh(jax.make_mesh((DEVICES,), ("data",))):
            others.append(mean(problem.replace(args=(jax.device_put(x, jax.P("data")),))))
    return [float(abs(other - one).max()) for other in others]


def islands():
    """On one device and on all. The values are whole numbers, so that rounding seldom changes an order."""

    def steps(x):
        return jnp.abs(jnp.round(x)).sum()

    def watched(lowered):
        compiled = lowered.compile()
        text, need = compiled.as_text(), compile_it(lowered)
        messages = re.findall(r"= (.*) (?:all-gather|all-reduce|all-to-all|collective-permute)(?:-start)?\(", text)
        sizes = [math.prod(json.loads(shape)) for shape in re.findall(r"\[[\d,]*\]", "".join(messages))]
        seen.append({"name": re.search(r"jit_(\w+)", text)[1], "bytes": sum(need), "message": max(sizes, default=0)})
        return need

    def run(problem, algorithm, **options):
        seen.clear()
        result = es.run(problem, algorithm, **options)
        arrays = jax.tree.leaves((result.state.search, result.x, result.history))
        return result, {
            "digest": [float(np.sum(array, dtype=float)) for array in map(np.asarray, arrays)],
            "programs": seen[:],
        }

    box, seen, report, compile_it = es.Real(-9, 9, 500), [], {}, programs._compile
    cases = {
        "best": (es.Problem(steps, box), es.Islands(es.DE(40), 8, every=2, migrants=2)),
        "front": (
            es.Problem(lambda x: jnp.stack([steps(x), steps(x - 3)]), box, objectives=2),
            es.Islands(es.MMES(40), 8, 2),
        ),
    }
    with mock.patch.object(programs, "_compile", watched):
        for name, job in cases.items():
            _, one = run(*job, generations=9)
            result, spread = run(*job, generations=9, devices="all")
            report[name] = {"one": one, "spread": spread}
            if HOSTS == 1:
                large = [array for array in jax.tree.leaves(result) if array.size >= 8 * 40 * 500]
                report[name]["shares"] = [
                    shard.data.size / array.size for array in large for shard in array.addressable_shards
                ]
            half = es.run(*job, generations=5, devices="all", checkpoint=f"{name}.npz")
            report[name]["resumed"] = run(*job, generations=9, devices="all", checkpoint=f"{name}.npz")[1]
            if name == "best":
                continued = es.run(*job, generations=4, devices="all", state=half.state)
                np.testing.assert_array_equal(
                    continued.state.search.islands.search.points, result.state.search.islands.search.points
                )
    report["uneven"] = refusal(ValueError, es.run, around(0, 0), es.Islands(SMALL, 3), devices="all")
    return report


jax.config.update("jax_num_cpu_devices", DEVICES)
if HOSTS > 1:
    here = f"127.0.0.1:{PORT}"
    jax.distributed.initialize(here, HOSTS, HOST, coordinator_bind_address=here, cluster_detection_method="deactivate")
jobs = [shared, unlike, alone, with_nan, stopped] if HOSTS > 1 else [x0_elsewhere, shared, copies_of_the_data]
jobs += [divided_data, stopped_sweep] if HOSTS > 1 else []
jobs += [huge, low_rank, islands]
Path("report.json").write_text(json.dumps({job.__name__: job() for job in jobs}))
