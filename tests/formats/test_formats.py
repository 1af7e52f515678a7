"""What every release has written opens, and its checkpoints go on."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from jobs import JOBS, network, work

import evojax_es as es

pytestmark = pytest.mark.xdist_group("formats")

HERE = Path(__file__).parent


def first_run(saved):
    return saved[0, 0] if isinstance(saved, es.Sweep) else saved


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", JOBS)
def test_a_checkpoint_goes_on_to_the_result_of_an_unbroken_run(name, version, tmp_path):
    path, changes = shutil.copy(HERE / f"{version}-{name}.npz", tmp_path), {}
    before = first_run(es.load(path))
    if version == 1:
        changes["precision"] = 32
    if version == 1 and name in ("noisy", "vessel"):
        with pytest.raises(ValueError, match="cannot show that the problem is the same") as caught:
            work(name, 8, path, **changes)
        changes["version"] = re.search(r"version='(.*)'", str(caught.value))[1]
    work(name, 6, path, **changes if name != "default" else {})
    resumed = first_run(work(name, 8, path, **changes if name != "default" else {}))
    np.testing.assert_array_equal(resumed.history.best[:5], before.history.best)
    assert resumed.generations == 8
    if (version, name) != (1, "default"):  # whose first steps now follow x0
        np.testing.assert_allclose(resumed.history.mean, first_run(work(name, 8, **changes)).history.mean, rtol=1e-4)


@pytest.mark.parametrize("version", [1, 2])
def test_it_still_knows_its_problem(version, tmp_path):
    path = shutil.copy(HERE / f"{version}-network.npz", tmp_path)
    with pytest.raises(ValueError, match="another objective"):
        work("network", 8, path, objective=lambda p: network(p, 1.1))


def test_a_sweep_of_format_1_must_be_the_very_same(tmp_path):
    path = shutil.copy(HERE / "1-network.npz", tmp_path)
    for other, message in (({"seeds": 3}, "seed"), ({"algorithm": es.OpenES(6, learning_rate=0.5)}, "algorithm")):
        with pytest.raises(ValueError, match=f"another {message}"):
            es.sweep(JOBS["network"][1], **{"algorithm": es.OpenES(6), "seeds": 2} | other, checkpoint=path)


def test_the_running_mean_of_format_1_has_its_own_name():
    history = es.load(HERE / "1-noisy.npz").history
    np.testing.assert_allclose(history.running_mean, np.cumsum(history.mean) / np.arange(1, 6), rtol=1e-5)
    np.testing.assert_array_equal(history.best, history.mean)


def test_format_1_opens():
    """A checkpoint of a sweep, written under jax 0.10.2 on four devices."""
    sweep = es.load(HERE / "1-sweep.npz")
    assert (sweep.shape, sweep.configurations) == ((2, 2), [{"step_size": 0.1}, {"step_size": 0.3}])
    for place in np.ndindex(2, 2):
        result = sweep[place]
        assert result.f == pytest.approx(np.sum(result.x["real"] ** 2) + result.x["whole"], rel=1e-6)
        assert (result.evaluations, result.status, result.seed) == (22, es.Status.GENERATIONS, place[1])
        assert result.history.evaluations.tolist() == [1, 8, 15, 22]
        assert (result.history.best[-1], result.algorithm["name"]) == (result.f, "CMAES")
        np.testing.assert_array_equal(result.state[".search.mean"][:2], result.mean["real"])
