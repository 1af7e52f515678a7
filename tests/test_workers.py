"""Simulators in other processes, which crash, hang, and are killed with their caller."""

import os
import signal
import subprocess
import sys
import time

import jax.numpy as jnp
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client

import evojax_es as es
from evojax_es.cli import main
from evojax_es.running.checkpoints import store

ALGORITHM = es.DE(population=6)
JOB = """
import pathlib, time
import evojax_es as es

def simulate(x):
    with pathlib.Path("calls").open("a") as calls:
        calls.write("!")
    while pathlib.Path("calls").stat().st_size > 20 and pathlib.Path("hang").exists():
        time.sleep(0.05)
    return es.Evaluation(x["size"] ** 2 + len(x["kind"]), {"limit": 0.2 - x["size"]})

problem = es.Problem(simulate, {"size": es.Real(-1, 1), "kind": es.Categorical(["1/2", "oak"])}, host=True)
"""


def is_alive(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def wait_until(condition):
    for _ in range(2400):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never came to pass")


def test_crashes_and_hangs_are_failed_designs(tmp_path):
    def simulate(x):
        if x == 1:
            os._exit(1)
        if x == 2:
            (tmp_path / "pid").write_text(str((simulator := subprocess.Popen(["sleep", "600"])).pid))
            simulator.wait()
        return 1 / int(x - 3)

    problem = es.Problem(simulate, es.Integer(0, 5), host=True, catch=ZeroDivisionError, timeout=3)
    result = es.run(problem, ALGORITHM, x0=pd.DataFrame({"x": range(6)}), workers=2)
    np.testing.assert_array_equal(result.table().f, [-1 / 3, np.nan, np.nan, np.nan, 1, 0.5])
    assert (result.x, result.failures, result.status) == (0, 3, es.Status.USED_UP)
    wait_until(lambda: not is_alive(int((tmp_path / "pid").read_text())))


def test_an_objectives_own_timeout_is_its_exception():
    def simulate(x):
        raise TimeoutError("no licence")

    with pytest.raises(TimeoutError, match="no licence"):
        es.Problem(simulate, es.Real(), host=True, timeout=60).evaluate(np.zeros(2))


def test_workers_round_as_the_caller_does(x64):
    problem = es.Problem(lambda x: float(jnp.asarray(x)), es.Real(), host=True, timeout=600)
    assert problem.evaluate(np.array([0.1])).item() == 0.1


def test_ctrl_c_ends_a_sweep_whose_workers_hang(tmp_path):
    def simulate(x):
        if x == 5:
            os.kill(os.getppid(), signal.SIGINT)
            time.sleep(600)
        return x

    problem = es.Problem(simulate, es.Integer(0, 5), host=True)
    with pytest.raises(es.Interrupted) as caught:
        es.sweep(problem, ALGORITHM, seeds=2, x0=np.arange(6), workers=1, checkpoint=tmp_path / "sweep.npz")
    assert caught.value.result.best.f == 0
    assert sorted(store.latest(tmp_path / "sweep.npz", 9)[1].f) == [0, 1, 2, 3, 4]


def test_a_killed_command_repeats_only_what_was_in_flight(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.py").write_text(JOB)
    (tmp_path / "hang").touch()
    calls = tmp_path / "calls"
    command = ["run", "job.py:problem", "--algorithm", "MMES", "--set", "offspring=6", "--set", "parents=2"]
    command += ["--evaluations", "40", "--out"]
    code = f"from evojax_es.cli import main; main({[*command, 'killed', '--workers', '2']})"
    with subprocess.Popen([sys.executable, "-c", code]) as job:
        wait_until(lambda: calls.exists() and calls.stat().st_size > 20)
        on_disk = lambda: not main(["show", "killed"]) and capsys.readouterr().out  # noqa: E731
        wait_until(lambda: any(f"{count} evaluations are on disk" in on_disk() for count in (19, 20)))
        workers = psutil.Process(job.pid).children()
        job.kill()
    wait_until(lambda: not any(is_alive(worker.pid) for worker in workers))
    (tmp_path / "hang").unlink()
    assert main([*command, "killed"]) == 0
    paid = calls.stat().st_size
    assert main([*command, "whole"]) == 0
    assert (tmp_path / "killed/evaluations.csv").read_bytes() == (tmp_path / "whole/evaluations.csv").read_bytes()
    assert paid - (calls.stat().st_size - paid) <= 2 + 2  # in flight, and the checkpoint's check
    assert main([*command, "more", "--known", "whole/evaluations.csv"]) == 0
    earlier, more = (pd.read_csv(f"{folder}/evaluations.csv") for folder in ("whole", "more"))
    pd.testing.assert_frame_equal(more[: len(earlier)], earlier.assign(generation=-1))


def test_a_dask_cluster_gives_the_table_of_one_process():
    problem = es.Problem(lambda x: (x - 0.3) ** 2, es.Real(-1, 1), host=True)
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as client:
        result = es.run(problem, ALGORITHM, generations=3, executor=client.get_executor(), workers=2)
        with pytest.raises(ValueError, match="get_executor"):
            es.run(problem, executor=client)
    pd.testing.assert_frame_equal(result.table(), es.run(problem, ALGORITHM, generations=3).table())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: es.Problem(abs, es.Real(), catch=ValueError), "for host=True"),
        (lambda: es.Problem(abs, es.Real(), host=True, catch="ValueError"), "exception class"),
        (lambda: es.Problem(abs, es.Real(), host=True, timeout=0), "timeout"),
        (lambda: es.run(es.Problem(abs, es.Real()), workers=2), "host=True"),
        (lambda: es.run(es.Problem(abs, es.Real(), host=True), workers=0), "workers"),
        (lambda: es.run(es.Problem(abs, es.Real(), host=True, timeout=1), executor=object()), "cannot kill"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call()
