"""Maps of tables, their files and their plots. Most share one size, and so their compiled programs."""

import io
from types import SimpleNamespace

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import evojax_es as es
from evojax_es import plots, som

pytestmark = pytest.mark.xdist_group("maps of tables")

SHAPE, ROWS = (3, 4), 60
NUMBERS, FUELS = ["price $^$", "gap", "stamp"], ["$^$", "_petrol", "gas"]


@pytest.fixture(autouse=True)
def no_figures_left():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def cars():
    draw = np.random.default_rng(0)
    kind = draw.integers(3, size=ROWS)
    numbers = draw.normal(kind[:, None], 1, (ROWS, 3)) * [1e4, 1e-7, 10] + [3e4, 0, 1.7e9]
    table = pd.DataFrame(numbers, [f"car {row}" for row in range(ROWS)], NUMBERS)
    table["fuel"] = np.array(FUELS)[kind]
    table.iloc[::7, 1], table.iloc[::11, 3] = np.nan, None
    return table.assign(wheels=4, note=np.nan)


def train(table, **options):
    return som.train(0, table, SHAPE, **{"lattice": "hexagonal", "epochs": 2, "radius": (2.0, 0.7), **options})


@pytest.fixture(scope="module")
def trained(cars):
    return train(cars)


def scaled_by_hand(table):
    numbers, known = table[NUMBERS].to_numpy(), table["fuel"].notna().to_numpy()
    fuels = np.where(known[:, None], table["fuel"].to_numpy()[:, None] == np.array(FUELS, object), np.nan)
    standard = (numbers - np.nanmean(numbers, axis=0)) / np.nanstd(numbers, axis=0)
    return np.hstack([standard, fuels / np.sqrt(np.nanvar(fuels, axis=0).sum())])


def distances(first, second):
    return np.sqrt(np.nansum((first[:, None] - np.asarray(second, float)) ** 2, axis=2))


def owners_by_hand(made, table):
    return distances(scaled_by_hand(table), made.scaled.codebook).argmin(axis=1)


def test_an_epoch_gives_the_weighted_means_in_the_tables_own_units(cars, trained):
    before = train(cars, epochs=1, radius=(2.0, 2.0))
    weights = np.exp(-(distances(before.positions, before.positions) ** 2) / (2 * 0.7**2))
    weights, numbers = weights[:, owners_by_hand(before, cars)], cars[NUMBERS].to_numpy()
    means, codebook = weights @ np.nan_to_num(numbers) / (weights @ ~np.isnan(numbers)), trained.codebook
    np.testing.assert_allclose((codebook[NUMBERS].to_numpy() - means) / np.nanstd(numbers, axis=0), 0, atol=1e-5)
    votes = np.array([weights @ (cars["fuel"] == fuel).to_numpy() for fuel in FUELS])
    assert list(codebook["fuel"]) == [FUELS[index] for index in votes.argmax(axis=0)]
    assert list(codebook) == trained.columns == list(cars)
    assert (codebook["wheels"] == 4).all()
    assert codebook["note"].isna().all()


def test_measures_are_among_the_scaled_columns(cars, trained):
    gaps = distances(scaled_by_hand(cars), trained.scaled.codebook)
    adjacent = np.isclose(distances(trained.positions, trained.positions), 1)
    assert som.bmu(trained, cars).to_dict() == dict(zip(cars.index, gaps.argmin(axis=1), strict=True))
    assert float(som.quantization_error(trained, cars)) == pytest.approx(gaps.min(axis=1).mean())
    assert float(som.topographic_error(trained, cars)) == pytest.approx(1 - adjacent[*gaps.argsort(1).T[:2]].mean())


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.assign(gap=table["gap"] * 1e250 + 1e244),
        lambda table: table.convert_dtypes(),
        lambda table: table.astype(object),
        lambda table: table.astype({"fuel": "category"}),
        lambda table: table.fillna({"fuel": " "}),
        lambda table: table.assign(wheels=np.resize([0.3, 0.1 + 0.2], ROWS), note="same"),
        lambda table: table.reindex(["empty", *table.index]),
    ],
    ids=["units", "nullable", "objects", "category", "blank", "constant", "empty row"],
)
def test_what_changes_no_map(cars, trained, change):
    np.testing.assert_allclose(train(change(cars)).scaled.codebook, trained.scaled.codebook, atol=1e-5)


def test_a_later_table_is_matched_by_name_and_scaled_as_the_first(cars, trained):
    later = cars.iloc[np.arange(ROWS) % 5, ::-1].drop(columns="wheels").assign(owner="somebody")
    later.iloc[0] = np.nan
    units = som.bmu(trained, later)
    assert units.iloc[0] is pd.NA
    assert list(units.iloc[1:]) == list(np.resize(owners_by_hand(trained, cars)[:5], ROWS)[1:])
    assert list(som.bmu(trained, cars.to_numpy())) == list(owners_by_hand(trained, cars))


def test_seeds_and_the_scale_option(cars):
    numbers = scaled_by_hand(cars) * np.arange(1, 7)
    options = {"shape": SHAPE, "lattice": "hexagonal", "epochs": 2}
    for seed, key in [(np.int64(7), jax.random.key(7)), (2**40 + 1, np.array([256, 1], np.uint32))]:
        plain = som.train(key, numbers, **options).codebook
        np.testing.assert_array_equal(som.train(seed, numbers, **options).codebook, plain)
    np.testing.assert_allclose(som.train(key, pd.DataFrame(numbers), scale=False, **options).codebook, plain, atol=1e-4)
    assert som.train(0, numbers, scale=True, **options).codebook.equals(
        som.train(0, pd.DataFrame(numbers), **options).codebook
    )


def test_a_map_saves_and_loads(cars, trained, tmp_path):
    odd = cars.rename(columns={"gap": ("a", 1), "stamp": 3}).assign(fuel=pd.cut(cars["stamp"], 3))
    for made, table in [(trained, cars), (train(odd), odd)]:
        made.save(tmp_path / "map.npz")
        loaded = som.load(tmp_path / "map.npz")
        pd.testing.assert_frame_equal(loaded.codebook, made.codebook)
        pd.testing.assert_series_equal(som.bmu(loaded, table), som.bmu(made, table))
    som.Map(units := np.arange(6.0)[:, None] + 1.7e9, (2, 3), "hexagonal").save(tmp_path / "map.npz")
    loaded = som.load(tmp_path / "map.npz")
    assert (loaded.codebook.tolist(), loaded.shape, loaded.lattice) == (units.tolist(), (2, 3), "hexagonal")
    with pytest.raises(ValueError, match=r"open it with es\.som\.load"):
        es.load(tmp_path / "map.npz")


def test_a_file_of_runs_is_no_map(request):
    with pytest.raises(ValueError, match="holds runs, not a map"):
        som.load(request.path.parent / "formats" / "1-default.npz")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t, m: train(t.reset_index()), "'index' has 60 different texts.*make it the index"),
        (lambda t, m: train(t.assign(gap=["1.5", "2", "?"] * 20)), r"'gap' holds numbers as text.*'\?'"),
        (lambda t, m: train(t.assign(gap=["1,5", "2,5"] * 30)), "'gap' holds numbers as text.*decimal="),
        (lambda t, m: train(t.assign(gap=pd.Timestamp("2020"))), "'gap' holds datetime64 values"),
        (lambda t, m: train(t.fillna({"gap": np.inf})), "'gap' is infinite in row car 0"),
        (lambda t, m: train(t.rename(columns={"stamp": "gap"})), "several columns named 'gap'"),
        (lambda t, m: train(t[["wheels", "note"]]), "no column of this table"),
        (lambda t, m: train(t[:0]), "no column of this table"),
        (lambda t, m: train(t, length=3), "length is for packed bits"),
        (lambda t, m: som.train(-1, t, SHAPE), "a PRNG key or an integer seed"),
        (lambda t, m: som.train(t, SHAPE, 0), r"shape must be \(rows, columns\)"),
        (lambda t, m: jax.jit(lambda: som.bmu(m, t))(), "outside jit and vmap"),
        (lambda t, m: som.bmu(m, t.rename(columns={"gap": "Gap"})), "no column 'gap': its columns are.*'Gap'"),
        (lambda t, m: som.bmu(m, t.assign(fuel="wood")), "'fuel' has 'wood', but the map was trained on"),
        (lambda t, m: som.bmu(m, t.assign(gap="wide")), "'gap' must hold numbers"),
        (lambda t, m: som.bmu(m, np.zeros((2, 3))), "an array with the columns"),
        (lambda t, m: som.bmu(m.codebook, t), "pass the map itself"),
        (lambda t, m: plots.components(m, "mass"), "no column 'mass'"),
        (lambda t, m: plots.components(som.Map(np.eye(1, 65), (1, 1))), "choose some with columns="),
        (lambda t, m: plots.labels(m, t, ["a"]), "one for each of the 60 samples"),
        (lambda t, m: plots.labels(m, t, pd.Series(range(ROWS))), "another index"),
        (lambda t, m: plots.designs(t[:1]), "at least two designs"),
        (lambda t, m: plots.designs(m), "designs needs a Result"),
    ],
)
def test_bad_input(cars, trained, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(cars, trained)


def painted(ax):
    return ax.collections[0].get_array().astype(float).filled(np.nan)


def written(ax, made):
    texts = {text.get_position(): text.get_text() for text in ax.texts}
    return [texts.get(tuple(position), "") for position in made.positions]


def panels(ax):
    return {panel.get_title("left"): panel for panel in ax.child_axes}


def ticks(panel):
    return [label.get_text() for label in panel.child_axes[0].get_yticklabels()]


def rendered(ax):
    """The texts, after drawing. As mathtext, `$^$` would raise."""
    ax.figure.savefig(io.BytesIO(), dpi=20)
    return [text.get_text() for text in ax.figure.findobj(Text)]


@pytest.mark.parametrize(("lattice", "corners"), [("rectangular", 4), ("hexagonal", 6)])
def test_the_cells_of_neighbours_share_an_edge(trained, lattice, corners):
    made = trained.scaled.replace(lattice=lattice)
    ax, adjacent = plots.u_matrix(made), np.isclose(distances(made.positions, made.positions), 1)
    cells = [{tuple(corner) for corner in path.vertices.round(6)} for path in ax.collections[0].get_paths()]
    shared = np.array([[len(one & other) for other in cells] for one in cells])
    assert set(shared.diagonal()) == {corners}
    np.testing.assert_array_equal(shared == 2, adjacent)
    between = distances(np.asarray(made.codebook), made.codebook)
    np.testing.assert_allclose(painted(ax), between.mean(axis=1, where=adjacent), rtol=1e-5)


def test_planes_have_the_tables_names_and_units(trained):
    shown = panels(ax := plots.components(trained))
    assert list(shown) == trained.columns
    for name in NUMBERS:
        np.testing.assert_array_equal(painted(shown[name]), trained.codebook[name])
        np.testing.assert_allclose(np.array(ticks(shown[name]), float), shown[name].child_axes[0].get_yticks(), 1e-12)
    assert [ticks(shown["fuel"])[int(code)] for code in painted(shown["fuel"])] == list(trained.codebook["fuel"])
    assert ticks(shown["wheels"]) == ["4"]
    assert "no values" in rendered(ax)


def test_hits_and_labels_count_each_units_samples(cars, trained):
    owners, table = owners_by_hand(trained, cars)[1:], cars.copy()
    table.iloc[0] = np.nan
    counts = np.bincount(owners, minlength=12)
    ax = plots.hits(trained, table)
    assert written(ax, trained) == [str(count or "") for count in counts]
    np.testing.assert_array_equal(np.nan_to_num(painted(ax)), counts)

    table["class"] = np.resize(FUELS, ROWS)
    votes = np.array([np.bincount(owners[table["class"].to_numpy()[1:] == fuel], minlength=12) for fuel in FUELS]).T
    best, others = [FUELS[own.argmax()] * int(own.any()) for own in votes], votes.sum(axis=1) - votes.max(axis=1)
    expected = [label + f"\n+{count}" * bool(count) for label, count in zip(best, others, strict=True)]
    for labels in ("class", table["class"][::-1]):
        ax = plots.labels(trained, table, labels)
        assert written(ax, trained) == expected
    assert [text.get_text() for text in ax.get_legend().texts] == FUELS
    first = [min(table.index[1:][owners == unit], default="") for unit in range(12)]
    assert [text.split("\n")[0] for text in written(plots.labels(trained, table), trained)] == first


def test_designs_of_a_run_with_failures_and_nothing_feasible():
    width = np.linspace(1, 60, ROWS)
    table = pd.DataFrame({"width": width, "ribs": width // 20, "material": np.where(width < 30, "oak", "$^$")})
    table["mass"], table["stress"] = np.where(width > 40, np.nan, [10**width, np.append(np.inf, 1 / width[1:])])
    table = table.assign(feasible=False, failed=width > 40, generation=np.arange(ROWS) // 10)
    shown = panels(ax := plots.designs(SimpleNamespace(table=lambda: table), shape=SHAPE))
    assert list(shown) == [*table.columns[:5], "feasible: 0 of 60", "failed: 20 of 60", "mean generation"]
    assert {"$^$", "inf"} <= set(rendered(ax))
    assert ticks(shown["width"]) == ["1", "16", "30", "45", "60"]
    widths, mass, failed = (painted(shown[name]) for name in ("width", "mass", "failed: 20 of 60"))
    assert widths[failed == 1].min() > 40 > widths[failed == 0].max()
    np.testing.assert_array_equal(np.isnan(mass), failed == 1)
    # Forty decades of mass, and yet its plane shows how it rises with the width.
    assert np.corrcoef(widths[failed == 0], mass[failed == 0])[0, 1] > 0.99
    well = panels(plots.designs(table.assign(feasible=True, failed=False), table.columns[4::-1], shape=SHAPE))
    assert list(well) == [*table.columns[4::-1], "mean generation"]
