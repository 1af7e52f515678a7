"""Scales, starts and budgets."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es

pytestmark = pytest.mark.xdist_group("scales")


def valley(x, centre, unit, rotation, floor, gain):
    y = rotation @ ((x - centre) / unit)
    return gain * (floor + jnp.sum(y**2 + y**4 / 10))


@pytest.mark.parametrize("known", ["bounds", "guess", "one bound and a guess"])
def test_shifting_and_scaling_leave_the_defaults_answer_right(known):
    for seed in range(12):
        random = np.random.default_rng(seed)
        unit = 10 ** random.uniform(-12, 12, 4)
        centre = unit * random.choice([-1, 1], 4) * 10 ** random.uniform(0, 6, 4)
        rotation = np.linalg.qr(random.normal(size=(4, 4)))[0] * np.geomspace(1, 10, 4)[:, None]
        floor, gain = random.choice([-1, 1]) * 10 ** random.uniform(0, 6), 10 ** random.uniform(-20, 20)
        low, guess = centre - random.uniform(1, 9, 4) * unit, centre + random.uniform(-1, 1, 4) * unit
        space = {"bounds": es.Real(low, low + 10 * unit), "guess": es.Real(shape=4)}.get(known, es.Real(low))
        problem = es.Problem(valley, space, args=(centre, unit, rotation, floor, gain))
        result = es.run(problem, x0=None if known == "bounds" else guess, seed=seed)
        np.testing.assert_allclose((result.x - centre) / unit, 0, atol=1e-3, err_msg=f"seed {seed}")


def relative(x, truth):
    return jnp.sum((x / truth - 1) ** 2)


@pytest.mark.parametrize("algorithm", [None, es.CMAES(), es.SNES(), es.DES(), es.MMES()], ids=repr)
def test_a_guess_of_zero_or_far_too_small_is_no_trap(algorithm):
    for guess, truth in [
        ([1e-13, 1e-13], [4.0, -7]),
        ([1e-11, 2.0], [6.0, 3]),
        ([0.0, 0.0], [2e8, -5e8]),
        ([0.0, 0.0], [2e-8, -5e-8]),
        ([3e7, -1e-7], [5e7, -3e-7]),
    ]:
        problem = es.Problem(relative, es.Real(shape=2), args=(np.array(truth),))
        np.testing.assert_allclose(es.run(problem, algorithm, x0=guess).x, truth, rtol=1e-3, err_msg=str(guess))


def test_nor_is_one_small_entry_among_many_or_just_inside_a_bound():
    guess = np.r_[np.full(119, 0.5), 1e-10]
    assert es.run(es.Problem(relative, es.Real(shape=120), args=(2.0,)), x0=guess).f < 1e-6
    for space, first in ((es.Real(0, 6, 3), 1e-7), (es.Real(1, shape=3), 1 + 1e-9)):
        problem = es.Problem(lambda x: np.sum((x - 2) ** 2), space, host=True)
        assert es.run(problem, x0=[first, 3, 3], evaluations=400).f < 1e-3


def test_a_scale_is_the_unit_of_the_first_steps():
    def spread(algorithm, space, x0):
        state = algorithm.init(jax.random.key(0), es.Problem(None, space), x0)
        x, state = algorithm.ask(state)
        return np.std(algorithm.ask(algorithm.tell(state, np.zeros(len(x))))[0], axis=0) / algorithm.step_size

    given, left_out, guess = es.Real(scale=[1e-4, 1e5]), es.Real(shape=2), [300.0, 0.0]
    np.testing.assert_allclose(spread(es.DES(2000), given, guess), [1e-4, 1e5], rtol=0.1)
    np.testing.assert_allclose(spread(es.OpenES(2000), given, None), [1e-4, 1e5], rtol=0.1)
    np.testing.assert_allclose(spread(es.DES(2000), left_out, guess), [300, 1], rtol=0.1)
    np.testing.assert_allclose(spread(es.OpenES(2000), left_out, guess), [1, 1], rtol=0.1)
    with pytest.raises(ValueError, match=r"Real\.scale must be a finite number above 0"):
        es.Real(scale=0)


def test_a_good_guess_is_refined_within_bounds_that_are_far_too_wide():
    wavelengths = np.linspace(4e-7, 7e-7, 60)

    def peak(x, xp=jnp):
        return x[0] * xp.exp(-(((wavelengths - x[1]) / x[2]) ** 2))

    truth = np.array([8e4, 5.3e-7, 2e-8])
    problem = es.Problem(lambda x: jnp.mean((peak(x) - peak(truth, np)) ** 2), es.Real(0, 1e9, 3))
    np.testing.assert_allclose(es.run(problem, x0=[5e4, 5.4e-7, 3e-8]).x, truth, rtol=1e-4)


@pytest.mark.parametrize(
    ("space", "truth"), [(es.Real(-1e15, 1e15, 2), [0.02, -7]), (es.Real(high=0, shape=2), [-4e11, -2e11])]
)
def test_wide_and_one_sided_bounds(space, truth):
    np.testing.assert_allclose(es.run(es.Problem(relative, space, args=(np.array(truth),))).x, truth, rtol=1e-5)


@pytest.mark.parametrize("algorithm", [None, es.CMAES(), es.SNES(), es.MMES()], ids=repr)
def test_the_search_finds_a_small_valid_region_and_stays(algorithm):
    def mostly_invalid(x):
        return jnp.where(jnp.all(abs(x + 3) < 0.8), jnp.sum((x + 3.3) ** 2), jnp.nan)

    assert es.sweep(es.Problem(mostly_invalid, es.Real(-5, 5, 3)), algorithm, seeds=16).f.max() < 1e-6


@pytest.mark.parametrize("algorithm", [None, es.SepCMAES(), es.MMES()], ids=repr)
def test_a_guess_in_a_narrow_well_is_improved(algorithm):
    well = es.Problem(lambda x: jnp.minimum(jnp.sum((x - 41) ** 2) - 0.01, 0), es.Real(-100, 100, 4))
    assert es.run(well, algorithm, x0=np.full(4, 41.03)).f < -0.00999


def test_fixed_variables_change_nothing():
    def objective(x):
        return jnp.sum((x["real"][::2] - 1) ** 2) + abs(x["whole"][1] - 3)

    lean = es.Problem(
        lambda x: jnp.sum((x["real"] - 1) ** 2) + abs(x["whole"] - 3),
        {"real": es.Real(-4, 4, 2), "whole": es.Integer(0, 9)},
    )
    space = {
        "real": es.Real([-4, 0.1, -4], [4, 0.1, 4]),
        "whole": es.Integer([7, 0], [7, 9]),
        "level": es.Categorical([2.5]),
        "rate": es.Real(0.3, 0.3, log=True),
    }
    x0 = {"real": [2, 0.1, 3], "whole": [7, 5], "level": 2.5, "rate": 0.3}
    alone = es.run(lean, es.CMAES(), generations=20, x0={"real": [2, 3], "whole": 5})
    padded = es.run(es.Problem(objective, space), es.CMAES(), generations=20, x0=x0)
    np.testing.assert_allclose(padded.x["real"], np.insert(alone.x["real"], 1, 0.1), rtol=1e-9)
    assert (padded.x["whole"].tolist(), padded.x["level"], padded.x["rate"]) == ([7, alone.x["whole"]], 2.5, 0.3)


@pytest.mark.parametrize("host", [False, True])
def test_many_scalars_are_searched_as_one_array(host, tmp_path):
    names, high = [f"v{index:03}" for index in range(70)], np.arange(1.0, 71)
    space = dict(zip(names, (es.Real(0, one) for one in high), strict=True)) | {"v": es.Real(0, 1, 2)}
    scalars = es.Problem(lambda x: sum((x[name] - 0.5) ** 2 for name in names) + x["v"][0], space, host=host)
    array = es.Problem(lambda x: ((x[2:] - 0.5) ** 2).sum() + x[0], es.Real(0, np.r_[1, 1, high]), host=host)
    x0 = dict(zip(names, high / 3, strict=True)) | {"v": [0.1, 0.2]}
    result = es.run(scalars, es.DE(6), generations=3, x0=x0)
    assert len(result.arrays) == 2
    result.save(tmp_path / "result.npz")
    expected = es.run(array, es.DE(6), generations=3, x0=np.r_[0.1, 0.2, high / 3]).x
    for x in (result.x, es.load(tmp_path / "result.npz", like=scalars).x):
        np.testing.assert_allclose([*x["v"], *(x[name] for name in names)], expected, rtol=1e-5)
    with pytest.raises(ValueError, match=r"x0\['v041'\] must lie in Real\(low=0, high=42\), got 50"):
        es.run(scalars, x0=x0 | {"v041": 50})


@pytest.mark.parametrize("budget", [17, 60, 333])
@pytest.mark.parametrize("space", [es.Bits(12), es.Real(0, 1, 20), es.Categorical(5, 4)], ids=repr)
def test_the_default_fits_the_budget(space, budget):
    calls = []
    problem = es.Problem(lambda x: calls.append(x) or float(np.sum(x)), space, host=True)
    result = es.run(problem, evaluations=budget, record=False)
    assert 0.85 * budget <= result.evaluations == len(calls) <= budget
    assert result.generations >= 5


def test_a_default_goes_on_from_its_checkpoint_with_a_larger_budget(tmp_path):
    problem, path = es.Problem(lambda x: float(np.sum(x)), es.Bits(12), host=True), tmp_path / "run.npz"
    first, longer = (es.run(problem, evaluations=budget, checkpoint=path, record=False) for budget in (60, 333))
    assert longer.algorithm.batch_size == first.algorithm.batch_size
    assert longer.evaluations > 320
