"""Several devices, several hosts, and memory. The devices are simulated, and the hosts are processes on loopback."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es
from evojax_es.running.compiled import CompiledBlock
from evojax_es_kernels import host_memory, platform

pytestmark = pytest.mark.xdist_group("devices")


def play(folder, devices, hosts):
    """Run the script of jobs on each host, in a folder of its own. Returns what each reports, by job."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment, processes = os.environ | {"JAX_PLATFORMS": "cpu", "GLOO_SOCKET_IFNAME": "lo"}, []
    try:
        for host in range(hosts):
            (home := folder / str(host)).mkdir()
            command = [sys.executable, Path(__file__).with_name("jobs_on_devices.py"), devices, hosts, host, port]
            processes.append(subprocess.Popen(list(map(str, command)), cwd=home, env=environment))
        assert [process.wait(timeout=300) for process in processes] == [0] * hosts
    finally:
        for process in processes:
            process.kill()
    homes = [folder / str(host) for host in range(hosts)]
    return [json.loads((home / "report.json").read_text()) | {"folder": home} for home in homes]


@pytest.fixture(scope="module")
def four_devices(tmp_path_factory):
    return play(tmp_path_factory.mktemp("devices"), 4, 1)


@pytest.fixture(scope="module")
def two_hosts(tmp_path_factory):
    return play(tmp_path_factory.mktemp("hosts"), 1, 2)


@pytest.fixture(params=["four_devices", "two_hosts"])
def several(request):
    """The number of devices, and each host's report."""
    return {"four_devices": 4, "two_hosts": 2}[request.param], request.getfixturevalue(request.param)


def test_several_devices_give_what_one_does_and_only_the_first_host_writes(several):
    devices, reports = several
    alone = es.sweep(es.problems.onemax(70), es.GA(23), seeds=30, generations=20, devices=1)
    for host, report in enumerate(reports):
        assert report["shared"]["blocks"] == report["shared"]["devices"] == devices
        assert report["shared"]["means"] == [alone[0, seed].history.mean.tolist() for seed in [*range(30), 0]]
        assert len(list(report["folder"].glob("shared-*.npz"))) == (0 if host else 3)
    folder = reports[0]["folder"]
    for name in ("shared-sweep.npz", "shared-checkpoint.npz"):
        assert es.load(folder / name).table().equals(alone.table())
    np.testing.assert_array_equal(es.load(folder / "shared-run.npz").x, alone[0, 0].x)


@pytest.mark.parametrize("answer", ["best", "front"])
def test_islands_on_several_devices_are_those_on_one_also_from_a_checkpoint(several, answer):
    for report in several[1]:
        runs = report["islands"][answer]
        np.testing.assert_allclose(runs["spread"]["digest"], runs["one"]["digest"], rtol=1e-5, atol=1e-3)
        assert runs["resumed"]["digest"] == runs["spread"]["digest"]
    saved = es.load(several[1][0]["folder"] / f"{answer}.npz")
    assert np.sum(saved.x, dtype=float) in runs["spread"]["digest"]


@pytest.mark.parametrize("answer", ["best", "front"])
def test_each_device_keeps_its_own_islands_and_no_population_travels(several, answer):
    devices, reports = several
    runs = reports[0]["islands"][answer]
    one, spread = ({program["name"]: program for program in runs[where]["programs"]} for where in ("one", "spread"))
    assert set(spread) == {"start", "advance", "finish"}
    for name, program in spread.items():
        assert program["bytes"] < 1.1 * one[name]["bytes"] / devices
        # Two migrants of 500 variables; an island has 20,000 values.
        assert program["message"] <= 1000
    assert spread["advance"]["message"] >= 500
    assert len(reports) > 1 or set(runs["shares"]) == {1 / devices}
    assert reports[0]["islands"]["uneven"] == f"Islands.islands must be a multiple of the {devices} devices, got 3"


def test_hosts_refuse_a_job_that_is_not_the_same_on_all(two_hosts):
    for report in two_hosts:
        found = {what: re.search(r"differ in their ([\w ]+\w)", text)[1] for what, text in report["unlike"].items()}
        assert found == {
            "args": "data of the objective",
            "closure": "data of the objective",
            "code": "objective",
            "host closure": "objective",
            "seed": "seed",
            "budget": "budget",
        }
        assert "devices=jax.local_devices()" in report["unlike"]["args"]


def test_on_its_local_devices_a_host_works_alone(two_hosts):
    for host, report in enumerate(two_hosts):
        # The second host makes more calls than the first, so any that waited for the other would hang.
        np.testing.assert_allclose(report["alone"], [3 * host] * (2 + 2 * host), atol=0.01)
        for name in ("own-sweep.npz", "own-checkpoint.npz"):
            np.testing.assert_allclose(es.load(report["folder"] / name).best.x, 3 * host, atol=0.01)


def test_nan_in_the_data_runs_over_several_hosts(two_hosts):
    for report in two_hosts:
        assert report["with_nan"] == pytest.approx(2, abs=0.01)


def test_data_may_be_divided_among_the_hosts(two_hosts):
    for report in two_hosts:
        np.testing.assert_allclose(report["divided_data"], 3.5, atol=0.05)


def test_a_shared_sweep_that_one_host_stops_ends_on_all_with_their_work(two_hosts):
    first, second = (report["stopped_sweep"] for report in two_hosts)
    assert first["made"] == second["made"]
    assert len(first["made"]) == 2
    assert min(first["made"]) > 8
    assert (first["raised"], second["raised"]) == ("another host: OSError('no licence')", "no licence")
    assert first["one checkpoint"] == second["one checkpoint"]
    assert "have not made the same call" in first["one checkpoint"]


def test_hosts_that_share_a_run_stop_together(two_hosts):
    first, second = (report["stopped"] for report in two_hosts)
    assert first == second
    assert (first["callback"], first["signal"]) == ([4, "CALLBACK"], "INTERRUPTED")
    assert "has room for 0.001 MB" in first["memory"]


def test_a_host_objective_is_searched_on_the_first_cpu_wherever_x0_is(four_devices):
    assert four_devices[0]["x0_elsewhere"] == [0]


def test_each_device_holds_one_copy_of_the_data(four_devices):
    assert four_devices[0]["copies_of_the_data"] == [40, 1]


def test_each_device_makes_only_its_own_rows_of_a_huge_population(several):
    devices, reports = several
    for report in reports:
        for apart, rows in report["huge"].values():
            assert apart < 1e-4
            assert 104 / devices <= rows < 104 / devices + 4


def test_low_rank_es_on_several_devices_is_that_on_one(several):
    assert max(apart for report in several[1] for apart in report["low_rank"]) < 1e-5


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


def test_a_run_under_way_is_not_refused(monkeypatch):
    def take_the_memory(_):
        monkeypatch.setattr(platform, "free_memory", lambda device: 0)

    assert es.run(es.problems.sphere(1000), es.DES(2000), generations=3, callback=take_the_memory).generations == 3


def test_memory_that_is_in_use_counts(monkeypatch):
    problem, algorithm = es.problems.sphere(1000), es.DES(2000)
    monkeypatch.setattr(platform, "free_memory", lambda device: 5e6)
    with pytest.raises(MemoryError, match="has room for"):
        es.run(problem, algorithm, generations=1)
    monkeypatch.undo()
    assert es.run(problem, algorithm, generations=1).evaluations == 2001


def test_the_program_that_makes_the_result_counts_before_the_run(monkeypatch):
    """The search keeps 8 bits to a byte, and the result's front has a byte for each: 4 MB."""
    space, calls = es.Bits(2**16), []
    problem = es.Problem(lambda x: x[:2].astype(float), space, objectives=2, chunk=1)
    monkeypatch.setattr(platform, "memory", lambda device: 4.5e6)
    monkeypatch.setattr(CompiledBlock, "_call_loop", lambda *arguments: calls.append(arguments))
    with pytest.raises(MemoryError, match="needs at least"):
        es.run(problem, es.NSGA2(64), generations=1)
    assert not calls


@pytest.mark.parametrize("step", ["advance", "finish"])
def test_a_block_for_which_xla_finds_no_memory_is_cut_and_keeps_its_work(monkeypatch, step):
    def sweep():
        return es.sweep(es.problems.onemax(70), es.GA(23), seeds=8 * platform.cores(), generations=20, devices=1)

    def short_of_memory(block, runs, *arguments):
        if block.padded > 2 and np.any(runs.progress.generation):
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 4000000000000 bytes.")
        return usual(block, runs, *arguments)

    whole, usual, start, started = sweep(), getattr(CompiledBlock, step), CompiledBlock.start, []
    monkeypatch.setattr(CompiledBlock, step, short_of_memory)
    monkeypatch.setattr(CompiledBlock, "start", lambda block: started.append(block.padded) or start(block))
    monkeypatch.setattr("evojax_es.running.compiled.SECONDS_BETWEEN_RETURNS", 0)
    cut = sweep()
    assert {len(places) for places, _ in cut.outcomes} == {2}
    assert set(started) == {8}
    np.testing.assert_array_equal(cut.curves, whole.curves)


CONTROL_GROUPS = {
    "version 2, a batch job's step": {
        "proc/self/cgroup": "0::/job/step",
        "sys/fs/cgroup/job/step/memory.max": "max",
        "sys/fs/cgroup/job/memory.max": "9000",
        "sys/fs/cgroup/job/memory.current": "5000",
        "sys/fs/cgroup/job/memory.stat": "anon 4000\nactive_file 300\ninactive_file 700",
    },
    "version 1, a container that sees its group as the top": {
        "proc/self/cgroup": "5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "9000",
        "sys/fs/cgroup/memory/memory.usage_in_bytes": "5000",
        "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_active_file 300\ntotal_inactive_file 700",
    },
}


@pytest.mark.parametrize("files", CONTROL_GROUPS.values(), ids=CONTROL_GROUPS)
def test_a_containers_limit_counts(files, tmp_path, monkeypatch):
    for name, text in (files | {"proc/meminfo": "MemTotal: 900 kB\nMemAvailable: 800 kB\nSwapFree: 0 kB"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(host_memory, "ROOT", tmp_path)
    cpu = jax.devices("cpu")[0]
    assert (platform.memory.__wrapped__(cpu), platform.free_memory(cpu)) == (9000, 5000)
    (tmp_path / "proc/meminfo").write_text("MemAvailable: 2 kB\nSwapFree: 1 kB\n")
    assert platform.free_memory(cpu) == 3072


@pytest.mark.parametrize("devices", [0, 99, "gpu", []])
def test_bad_devices_are_refused(devices):
    with pytest.raises(ValueError, match="devices must be"):
        es.run(es.problems.sphere(2), devices=devices)
