"""Spaces in a grid, and the plots of what was sampled."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import evojax_es as es
from evojax_es.study import grid, sampling
from evojax_es.study.plots import fields


def drawn(space, samples, algorithm=None):
    return [one.settings for one in grid.expand([algorithm or es.DE()], space, samples)]


def column(settings, name):
    return np.array([one[name] for one in settings])


@pytest.mark.parametrize("dimensions", [2, 5, 12])
def test_the_points_are_as_even_as_scipys(dimensions):
    ours = sampling.halton(200, dimensions)
    theirs = [stats.qmc.Halton(dimensions, rng=seed).random(200) for seed in range(10)]
    assert stats.qmc.discrepancy(ours) < 1.1 * max(map(stats.qmc.discrepancy, theirs))
    assert 0 < ours.min() < ours.max() < 1


def test_each_kind_of_space_is_covered_evenly():
    space = {"weight": es.Real(0.01, 1, log=True), "dither": es.Real(1, 3), "crossover_rate": es.Categorical([0.1, 1])}
    settings = drawn(space, 200)
    assert stats.kstest(column(settings, "weight"), stats.loguniform(0.01, 1).cdf).statistic < 0.02
    assert stats.kstest(column(settings, "dither"), stats.uniform(1, 2).cdf).statistic < 0.02
    assert np.mean(column(settings, "crossover_rate") == 0.1) == pytest.approx(0.5, abs=0.02)
    assert sorted(column(drawn({"dither": es.Integer(0, 19)}, 200), "dither")) == list(range(20))


def test_more_samples_keep_the_earlier_ones():
    space = {"base": ["best", "random"], "weight": es.Real(0.1, 1), "population": es.Integer(10, 200)}
    few, many = drawn(space, 7), drawn(space, 50)
    assert (len(few), few, list(few[0])) == (14, many[:14], list(space))
    assert [one["base"] for one in few] == ["best", "random"] * 7
    # Checkpoints rely on these very points.
    assert few[0]["weight"] == pytest.approx(0.643607, abs=1e-6)


def test_static_fields_take_few_values():
    def values(space, algorithm):
        settings = drawn(space, 100, algorithm)
        return [sorted(set(column(settings, name))) for name in space]

    assert values({"population": es.Integer(10, 320)}, es.DE()) == [[10, 20, 40, 80, 160, 320]]
    assert values({"population": es.Real(4.5, 7)}, es.Restarts(es.DE())) == [[5, 6, 7]]
    two = {"inner.population": es.Integer(10, 40), "inner.elites": es.Integer(0, 4)}
    assert values(two, es.Restarts(es.GA())) == [[10, 20, 40], [0, 2, 4]]
    inner = drawn({"inner": [es.PSO()], "population": es.Integer(10, 320)}, 100, es.Restarts(es.CMAES()))
    assert len(inner) == 6


@pytest.mark.parametrize(
    ("space", "samples", "message"),
    [
        ({"weight": es.Real(0, 1)}, None, "samples must say how many"),
        ({"weight": [0.5]}, 3, "samples needs a range"),
        ({"weight": es.Real(0, 1)}, 0, "samples must be a whole number"),
        ({"weight": es.Real(0, 1)}, 10**8, "at most 10,000,000 runs"),
        ({"weight": es.Real(0)}, 3, "bounded"),
        ({"weight": es.Real(0, 1, 2)}, 3, "of one variable"),
        ({"weight": es.Bits(1)}, 3, "a Real, an Integer or a Categorical"),
        ({"population": es.Real(4.2, 4.8)}, 3, "a whole number in it"),
        ({"wieght": es.Real(0, 1)}, 3, "Did you mean weight?"),
    ],
)
def test_mistakes(space, samples, message):
    with pytest.raises(ValueError, match=message):
        drawn(space, samples)


class Fixed(es.Algorithm):
    """It proposes one point, which `strong` sets and `weak` nudges."""

    idle: float = 0.0
    weak: float = 0.0
    strong: float = 0.0

    batch_size = 1

    def start(self, task, population):
        return ()

    def propose(self, key, task, search):
        return es.Batch(es.Variables(real=(self.strong + 0.4 * self.weak).reshape(1, 1)))

    def update(self, task, search, offspring, notes):
        return search


def test_tables_and_plots_of_a_sampled_sweep():
    space = {"idle": [0.0, 1.0], "weak": es.Real(0, 1), "strong": es.Real(0, 1)}
    problem = es.Problem(lambda x: x, es.Real(0, 2))
    study = es.sweep({"a": problem, "b": problem}, Fixed(), grid=space, samples=60, generations=1, x0=2.0)
    table = study["a"].table()
    np.testing.assert_allclose(table.f, table.strong + 0.4 * table.weak, rtol=1e-5)
    assert study["a"].summary()[list(space)].equals(table[list(space)])
    for subject in (study, study["a"]):
        panels = es.plots.effects(subject).child_axes
        assert [panel.get_xlabel() for panel in panels] == ["strong", "weak", "idle"]
        np.testing.assert_allclose(panels[0].collections[0].get_offsets(), np.c_[table.strong, table.f.rank()])
    cells = es.plots.heatmap(study["a"], "strong", "weak").images[0].get_array()
    assert (cells.shape, cells.min(), cells.mask.any()) == ((5, 5), table.f.min(), False)
    assert np.all(np.diff(cells.mean(axis=0)) > 0)
    with pytest.raises(ValueError, match="some field varies"):
        es.plots.effects(study["a"].best)
    plt.close("all")


def test_a_checkpoint_grows_by_the_new_samples_alone(tmp_path):
    calls, path = [], tmp_path / "sweep.npz"
    problem = es.Problem(lambda x: calls.append(float(x)) or x, es.Real(0, 2), host=True, version="1")
    options = {"grid": {"strong": es.Real(0, 1)}, "generations": 1, "x0": 2.0}
    es.sweep(problem, Fixed(), samples=3, checkpoint=path, **options)
    calls.clear()
    grown = es.sweep(problem, Fixed(), samples=5, checkpoint=path, **options).table()
    assert [x for x in calls if x != 2] == pytest.approx(grown.strong[3:].tolist())
    assert grown.equals(es.sweep(problem, Fixed(), samples=5, **options).table())


def test_the_explained_share_follows_from_scipys_anova():
    generator = np.random.default_rng(0)
    bins = generator.integers(4, size=50)
    ranks = stats.rankdata(bins + generator.normal(size=50))
    f = stats.f_oneway(*(ranks[bins == index] for index in range(4))).statistic
    assert fields.explained(ranks, bins) == pytest.approx((f - 1) / (f + 46 / 3))
