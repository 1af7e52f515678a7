"""Saving, loading and checkpoints."""

import io
import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es
from evojax_es.running.block import Block
from evojax_es.storage import archive
from evojax_es_kernels import platform

pytestmark = pytest.mark.xdist_group("files")

SPHERE, DES = es.problems.sphere(3), es.DES()


def assert_same(one, other):
    jax.tree.map(np.testing.assert_array_equal, *(archive.read(archive.to_bytes(r.plain()))[1] for r in (one, other)))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.ckpt"


def test_a_result_comes_back_whole(path):
    space = {"a": [es.Real(0, 1, 2), (es.Integer(0, 9),)], "b": {3: es.Bits(5)}}
    problem = es.Problem(
        lambda x: jnp.array([x["a"][0].sum(), x["a"][1][0] - x["b"][3].sum()]), space, maximize=(True, False)
    )
    result = es.run(problem, es.MMES(offspring=6), seed=2**63 + 5, generations=3)
    result.save(path)
    plain, typed = es.load(path), es.load(path, like=result)
    for loaded in (plain, typed):
        assert_same(loaded, result)
        assert jax.tree.structure(loaded.x) == jax.tree.structure(result.x)
        assert (type(loaded.f), loaded.seed, repr(loaded)) == (np.ndarray, 2**63 + 5, repr(result))
        np.testing.assert_array_equal(loaded.front()[1], result.front()[1])
    assert (plain.algorithm["name"], plain.algorithm["lifespan"]) == ("MMES", np.inf)
    np.testing.assert_array_equal(plain.state[".search.age"], result.state.search.age)
    jax.tree.map(np.testing.assert_array_equal, *(r.algorithm.ask(r.state)[0] for r in (typed, result)))
    with pytest.raises(ValueError, match="another structure"):
        es.load(path, like=SPHERE)


def test_a_sweep_comes_back_whole(path):
    sweep = es.sweep(SPHERE, DES, grid={"step_size": [0.1, 0.2]}, seeds=3, generations=40, target=1e-3)
    sweep.save(path)
    es.load(path).save(path)
    loaded = es.load(path)
    assert loaded.table().equals(sweep.table())
    assert loaded.summary().equals(sweep.summary())
    assert_same(loaded[1, 2], sweep[1, 2])


def test_a_finished_run_goes_on_with_a_larger_budget(path):
    es.run(SPHERE, DES, seed=None, evaluations=100, checkpoint=path)
    seed = es.load(path).seed
    assert_same(
        es.run(SPHERE, DES, seed=None, generations=700, checkpoint=path),
        es.run(SPHERE, DES, seed=seed, generations=700),
    )
    with pytest.raises(ValueError, match="has made 700 generations, beyond this budget"):
        es.run(SPHERE, DES, seed=seed, generations=5, checkpoint=path)


@pytest.mark.parametrize("algorithm", [DES, es.Polish(es.Restarts(es.DES(4), max_population=8, patience=4), steps=3)])
def test_so_does_a_sweep_whose_runs_stopped_at_different_generations(algorithm, path):
    es.sweep(SPHERE, algorithm, seeds=6, target=1e-2, generations=60, checkpoint=path)
    resumed, unbroken = (
        es.sweep(SPHERE, algorithm, seeds=6, generations=300, checkpoint=file) for file in (path, None)
    )
    for seed in range(6):
        assert_same(resumed[0, seed], unbroken[0, seed])


def test_a_host_objective_that_raised_goes_on_where_it_was(path):
    calls = []

    def objective(x):
        calls.append(x)
        return 1 / (len(calls) != 50) * np.sum(x**2)

    problem = es.Problem(objective, es.Real(-1, 1, 3), host=True)
    with pytest.raises(ZeroDivisionError):
        es.run(problem, DES, generations=20, checkpoint=path)
    assert (es.load(path).evaluations, es.load(path).status) == (49, es.Status.INTERRUPTED)
    resumed = es.run(problem, DES, generations=20, checkpoint=path)
    # The call that raised, and two probes for each resuming.
    assert len(calls) == resumed.evaluations + 3
    assert_same(es.run(problem, DES, generations=20, checkpoint=path), resumed)
    assert len(calls) == resumed.evaluations + 5
    assert_same(resumed, es.run(problem, DES, generations=20))
    with pytest.raises(ValueError, match="another objective"):
        es.run(problem.replace(objective=lambda x: x[0]), DES, generations=20, checkpoint=path)


def test_ctrl_c_keeps_the_work(path, monkeypatch):
    # More blocks than cores, so that some never start.
    monkeypatch.setattr(platform, "_CPU_BLOCK_JOBS", 500 // platform.cores())
    es.sweep(SPHERE, DES, seeds=1000, generations=1, checkpoint=path)
    path.unlink()
    # A process in the background inherits a SIGINT that is ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for call, options in ((es.run, {}), (es.sweep, {"seeds": 1000, "checkpoint": path})):
        call(SPHERE, DES, generations=1, **(options and {"seeds": 1000}))
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(es.Interrupted) as caught:
            call(SPHERE, DES, generations=10**15, **options)
        best = getattr(caught.value.result, "best", caught.value.result)
        assert (best.status, best.f < 1e-3) == (es.Status.INTERRUPTED, True)
    table = caught.value.result.table()
    assert es.load(path).table().equals(table)
    assert (len(table), table.evaluations.min(), caught.value.result.summary().unfinished[0]) == (1000, 0, 1000)


SCRIPT = """
import sys, jax, evojax_es as es
from evojax_es.running.checkpoints import file as checkpoint
jax.config.update("jax_compilation_cache_dir", sys.argv[1] + ".cache")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
checkpoint.SECONDS_BETWEEN_SAVES, checkpoint._MOST_SHARE_OF_TIME = 0, 10
es.sweep(es.problems.rastrigin(3), es.DES(), seeds=1000, generations=20_000, checkpoint=sys.argv[1])
"""


def test_kills_at_random_moments(path, monkeypatch):
    generator, made = np.random.default_rng(0), [0]
    for _ in range(3):
        written = path.exists() and path.stat().st_mtime_ns
        process = subprocess.Popen([sys.executable, "-c", SCRIPT, path])
        while process.poll() is None and (path.exists() and path.stat().st_mtime_ns) == written:
            time.sleep(0.01)
        time.sleep(generator.uniform(0.1, 0.5))
        process.kill()
        process.wait()
        made.append(es.load(path).evaluations.sum())
    assert made == sorted(made)
    call = {"problem": es.problems.rastrigin(3), "algorithm": DES, "seeds": 1000, "generations": 20_000}
    resumed, unbroken = es.sweep(**call, checkpoint=path), es.sweep(**call)
    assert 0 < made[1] < unbroken.evaluations.sum()
    assert resumed.table().equals(unbroken.table())
    for seed in range(0, 1000, 111):
        assert_same(resumed[0, seed], unbroken[0, seed])
    monkeypatch.delattr(Block, "work")
    assert es.sweep(**call, checkpoint=path).table().equals(unbroken.table())


def test_a_full_disk_loses_nothing(path):
    first = es.run(SPHERE, DES, generations=5, checkpoint=path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.warns(UserWarning, match="checkpoint is behind: cannot write"):
            longer = es.run(SPHERE, DES, generations=50, checkpoint=path)
        with pytest.raises(OSError, match="cannot write"):
            longer.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_same(longer, es.run(SPHERE, DES, generations=50))
    assert_same(es.load(path), first)
    assert list(path.parent.iterdir()) == [path]


def newer(_):
    np.savez(buffer := io.BytesIO(), manifest=np.frombuffer(json.dumps({"format": 3}).encode(), np.uint8))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("spoil", "changes", "message"),
    [
        (bytes, {"seed": 1}, "another seed"),
        (bytes, {"x0": np.zeros(3)}, "another x0"),
        (bytes, {"algorithm": es.DES(step_size=0.2)}, "another algorithm"),
        (bytes, {"problem": es.problems.ellipsoid(3)}, "another objective"),
        (bytes, {"problem": SPHERE.replace(space=es.Real(-1, 1, 3))}, "another problem"),
        (lambda data: data[:-100], {}, "truncated"),
        (lambda data: b"", {}, "truncated"),
        (newer, {}, "newer format 3"),
    ],
)
def test_another_jobs_file_is_refused_and_left_alone(spoil, changes, message, path):
    call = {"problem": SPHERE, "algorithm": DES, "generations": 5, "checkpoint": path}
    es.run(**call)
    path.write_bytes(data := spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        es.run(**call | changes)
    assert path.read_bytes() == data


def test_a_checkpoint_needs_a_place_of_its_own(path):
    es.sweep(SPHERE, DES, generations=5, checkpoint=path)
    with pytest.raises(ValueError, match="another kind of call"):
        es.run(SPHERE, DES, generations=5, checkpoint=path)
    es.run(SPHERE, DES, generations=5).save(path)
    with pytest.raises(ValueError, match="not a checkpoint"):
        es.run(SPHERE, DES, checkpoint=path)
    with pytest.raises(ValueError, match="folder that exists"):
        es.run(SPHERE, DES, checkpoint=path.parent / "missing" / "file")
