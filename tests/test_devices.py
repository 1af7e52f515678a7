"""Several devices, several hosts, and memory. The devices are simulated, and the hosts are processes on loopback."""

import os
import socket
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es
from evojax_es_kernels import platform

pytestmark = pytest.mark.xdist_group("devices")

SCRIPT = """
import os, sys, jax, numpy as np, evojax_es as es
devices, host, port = map(int, sys.argv[1:])
jax.config.update("jax_num_cpu_devices", devices)
if port:
    here = f"127.0.0.1:{port}"
    jax.distributed.initialize(here, 2, host, coordinator_bind_address=here, cluster_detection_method="deactivate")
problem, algorithm = es.problems.onemax(70), es.GA(23)
es.sweep(problem, algorithm, seeds=30, generations=5, checkpoint="checkpoint.npz")
sweep = es.sweep(problem, algorithm, seeds=30, generations=20, checkpoint="checkpoint.npz")
sweep.save("sweep.npz")
result = es.run(problem, algorithm, generations=20, devices="all")
result.save("run.npz")
np.save("seen.npy", [sweep[0, seed].history.mean for seed in range(30)] + [result.history.mean])
print(len(sweep.outcomes), len(result.f.sharding.device_set))
"""


def start(folder, *arguments):
    folder.mkdir()
    command = [sys.executable, "-c", SCRIPT, *map(str, arguments)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)


def check(process, folder, devices, writes=True):
    try:
        assert process.communicate(timeout=200)[0].split()[-2:] == [str(devices)] * 2
    finally:
        process.kill()
    alone = es.sweep(es.problems.onemax(70), es.GA(23), seeds=30, generations=20, devices=1)
    np.testing.assert_array_equal(
        np.load(folder / "seen.npy"), [alone[0, seed].history.mean for seed in [*range(30), 0]]
    )
    assert len(list(folder.glob("*.npz"))) == 3 * writes
    if writes:
        for name in ("sweep.npz", "checkpoint.npz"):
            assert es.load(folder / name).table().equals(alone.table())
        np.testing.assert_array_equal(es.load(folder / "run.npz").x, alone[0, 0].x)


def test_four_devices_give_what_one_does(tmp_path):
    check(start(tmp_path / "host", 4, 0, 0), tmp_path / "host", 4)


def test_two_hosts_give_what_one_does_and_only_the_first_writes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    processes = [start(tmp_path / str(host), 1, host, port) for host in range(2)]
    try:
        for host, process in enumerate(processes):
            check(process, tmp_path / str(host), 2, writes=host == 0)
    finally:
        for process in processes:
            process.kill()


def test_a_run_that_cannot_fit_is_refused_with_its_size(compiles_nothing):
    with compiles_nothing(), pytest.raises(MemoryError, match=r"needs at least 4,000\.0 GB"):
        es.run(es.problems.sphere(1000), es.DES(10**9))
    with pytest.raises(MemoryError, match=r"needs at least [\d,.]+ GB"):
        es.run(es.problems.sphere(300_000), es.CMAES(), generations=1)
    # A refusal is of that program alone, not of all that look like it.
    assert es.run(es.problems.sphere(3), es.CMAES(), generations=1).evaluations == 8


def test_a_sweep_whose_objective_needs_much_memory_takes_smaller_blocks(monkeypatch):
    problem = es.Problem(lambda x: jnp.sort(jnp.sin(x + jnp.arange(50_000.0)))[7], es.Real(0, 1))
    monkeypatch.setattr(platform, "memory", lambda device: 1e6 * platform.cores())
    sweep = es.sweep(problem, es.OnePlusOneES(), seeds=8 * platform.cores(), generations=1)
    assert max(len(places) for places, _ in sweep.outcomes) <= 2
    assert np.all(sweep.evaluations == 2)


def test_a_population_that_grows_past_memory_is_refused(monkeypatch):
    monkeypatch.setattr(platform, "memory", lambda device: 1e5)
    flat, algorithm = (
        es.Problem(lambda x: 0 * x.sum(), es.Real(0, 1, 9)),
        es.Restarts(es.DES(4), 2000, 8000, patience=2),
    )
    assert es.run(flat, algorithm, generations=1).evaluations == 5
    with pytest.raises(MemoryError, match="max_population"):
        es.run(flat, algorithm, generations=9)


@pytest.mark.parametrize("devices", [0, 99, "gpu", []])
def test_bad_devices_are_refused(devices):
    with pytest.raises(ValueError, match="devices must be"):
        es.run(es.problems.sphere(2), devices=devices)
