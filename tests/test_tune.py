"""Tuning, mostly of an algorithm whose best setting is known."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import evojax_es as es
from evojax_es.study import race
from evojax_es.study.tune import _losses

pytestmark = pytest.mark.xdist_group("tune")


class Throw(es.Algorithm):
    """It proposes one point, near the one that its fields name."""

    a: float = 0.0
    b: float = 0.0
    scatter: float = 0.03
    hand: str = es.static("right")

    batch_size = 1

    def start(self, task, population):
        return ()

    def propose(self, key, task, search):
        aim = jnp.stack([self.a, self.b]) + self.scatter * jax.random.normal(key, (2,)) * (
            1 + 9 * (self.hand == "left")
        )
        return es.Batch(es.Variables(real=aim[None]))

    def update(self, task, search, offspring, notes):
        return search


def distance(x, centre, factor):
    return factor * jnp.sum((x - centre) ** 2)


def bowl(*centre, factor=1.0):
    return es.Problem(distance, es.Real(-9, 9, 2), args=(jnp.array(centre), jnp.array(factor)), maximize=factor < 0)


SPACE = {"a": es.Real(0, 1), "b": es.Real(0, 1)}
OPTIONS = {"runs": 600, "evaluations": 2, "x0": np.array([9.0, 9.0])}


def tuned_on(problems, space=SPACE, **options):
    return es.tune(problems, Throw(), space, **OPTIONS | options)


def aim(tuned):
    return [tuned.algorithm.a, tuned.algorithm.b]


@pytest.fixture
def later_rounds_compile_nothing(compiles_nothing, monkeypatch):
    tell = race.Race.tell
    with contextlib.ExitStack() as stack:

        def tell_and_watch(self, keys):
            if not self.rounds:
                stack.enter_context(compiles_nothing())
            tell(self, keys)

        monkeypatch.setattr(race.Race, "tell", tell_and_watch)
        yield


def test_it_finds_the_best_setting_and_judges_it_on_fresh_seeds(compiles_nothing):
    tuned = tuned_on(bowl(0.3, 0.8))
    assert aim(tuned) == pytest.approx([0.3, 0.8], abs=0.025)
    table, sweeps = tuned.table(), [*tuned.rounds, tuned.fresh]
    assert 540 <= tuned.runs == sum(one.f.size for one in sweeps) == table.runs.sum() + tuned.fresh.f.size <= 600
    assert table.iloc[0][["a", "b"]].tolist() == aim(tuned) == list(tuned.fresh.configurations[0].values())
    seeds = np.concatenate([one.seeds for one in sweeps])
    assert len(set(seeds)) == len(seeds)
    again = es.run(bowl(0.3, 0.8), tuned.algorithm, seed=int(seeds[-1]), evaluations=2, x0=OPTIONS["x0"])
    assert again.f == pytest.approx(tuned.fresh.f[0, -1], rel=1e-4)
    with compiles_nothing():
        assert tuned_on(bowl(0.3, 0.8)).table().equals(table)
        assert aim(tuned_on(bowl(0.3, 0.8), seed=1)) != aim(tuned)


def test_a_problem_is_traced_in_the_first_round_alone():
    traces = []

    def objective(x, *args):
        traces.append(x)
        return distance(x, *args)

    problem = bowl(0.3, 0.8).replace(objective=objective)
    # An objective that the process has not met is traced more often, to examine it.
    es.run(problem, Throw(), generations=0)
    traces.clear()
    assert len(tuned_on(problem).rounds) > 2
    assert len(traces) == 1


def test_instances_that_take_turns_keep_their_own_data():
    """With a pinned precision, only the first instance of a round is traced, and another may be first next time."""
    centres = {str(index): np.array([index - 9.0, 0]) for index in range(5)}
    problems = {name: bowl().replace(args=(centre, 1.0), precision=32) for name, centre in centres.items()}
    tuned = tuned_on(problems)
    assert {len(study.entries) for study in tuned.rounds} == {2}
    for study in tuned.rounds:
        for name in study.entries:
            run = study[name][0, 0]
            assert run.f == pytest.approx(np.sum((run.x - centres[name]) ** 2), rel=1e-5)


def test_scale_and_direction_do_not_matter():
    def problems(*factors):
        centres = {"left": 0.2, "middle": 0.4, "right": 0.6}
        return {name: bowl(a, 0.5, factor=factor) for (name, a), factor in zip(centres.items(), factors, strict=True)}

    plain = tuned_on(problems(1.0, 1.0, 1.0))
    assert tuned_on(problems(2.0**40, -1.0, 2.0**-20)).table().equals(plain.table())
    assert aim(plain) == pytest.approx([0.4, 0.5], abs=0.1)
    assert plain.fresh.problems == ["left", "middle", "right"]


def test_many_problems_take_turns(later_rounds_compile_nothing):
    tuned = tuned_on({f"p{index}": bowl(0.5, 0.5 + index / 100) for index in range(12)})
    assert {len(one) for one in tuned.rounds} == {2}
    assert len({name for one in tuned.rounds for name in one}) == len(tuned.fresh) == 12


def test_constraints_and_failures_lose():
    def objective(x):
        return es.Evaluation(jnp.where(x[1] < 0.3, jnp.nan, x.sum()), constraints=0.6 - x[0])

    tuned = tuned_on(es.Problem(objective, es.Real(-9, 9, 2)))
    assert 0.6 < tuned.algorithm.a < 0.72
    assert 0.3 < tuned.algorithm.b < 0.42


def test_a_target_ranks_by_evaluations():
    sweep = es.sweep(bowl(0.0, 0.0), Throw(), grid={"a": [0, 0.1, 1]}, seeds=50, target=0.003, evaluations=300)
    violation, missed, last = _losses(sweep)
    np.testing.assert_array_equal(missed, sweep.f > 0.003)
    np.testing.assert_array_equal(last, np.where(missed, sweep.f, sweep.evaluations))
    assert (violation.any(), missed[0].any(), missed[2].all()) == (False, False, True)


def test_fronts_rank_by_hypervolume():
    tuned = es.tune(
        es.problems.zdt1(8), es.NSGA2(population=8), {"mutation_rate": [0.0, 0.2]}, runs=48, evaluations=400
    )
    assert (tuned.settings, len(tuned.table())) == ({"mutation_rate": 0.2}, 2)


def test_a_static_field_compiles_only_in_the_first_round(later_rounds_compile_nothing):
    tuned = tuned_on(bowl(0.3, 0.8), SPACE | {"hand": ["left", "right"]})
    assert tuned.algorithm.hand == "right"
    assert set(tuned.table().hand) == {"left", "right"}


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_an_interrupted_tuning_keeps_its_work_and_goes_on(tmp_path, error):
    calls = []

    def objective(x):
        calls.append(x)
        if len(calls) == 39:
            raise error
        return float(np.sum((x - 0.5) ** 2))

    problem = es.Problem(objective, es.Real(-9, 9, 2), host=True, version="1")
    with pytest.raises(error) as caught:
        tuned_on(problem, runs=27, checkpoint=tmp_path / "race", record=False)
    so_far = caught.value.result
    assert (so_far.fresh, so_far.table().runs.sum(), "unfinished" in repr(so_far)) == (None, 16, True)
    assert so_far.runs >= 19
    resumed = tuned_on(problem, runs=27, checkpoint=tmp_path / "race", record=False)
    assert len(calls) <= 2 * resumed.runs + 2
    assert resumed.table().equals(tuned_on(problem, runs=27, record=False).table())
    with pytest.raises(ValueError, match="another tuning"):
        tuned_on(problem, runs=27, seed=1, checkpoint=tmp_path / "race")


@pytest.mark.parametrize("problems", [1, 2, 7, 360])
def test_no_schedule_exceeds_its_runs(problems):
    for runs in [*range(problems + 16, problems + 400), 10**4, 10**7]:
        rounds, fresh = race.schedule(runs, problems)
        assert 0.7 * runs <= sum(np.prod(one) for one in rounds) + fresh * problems <= runs
        assert fresh >= 1
        assert min(one.settings for one in rounds) >= 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"runs": 5}, "runs must be at least 17"),
        ({"runs": 10**9}, "at most 10,000,000"),
        ({"evaluations": None}, "evaluations must be"),
        ({"seconds": 3}, "tune takes no 'seconds'"),
        ({"seed": -1}, "seed must be"),
        ({"checkpoint": __file__}, "path of a folder"),
        ({"algorithm": [es.DE()]}, "one instance"),
        ({"problems": [es.problems.sphere(2)]}, "must be a Problem"),
        ({"problems": {}}, "at least one"),
        ({"space": {}}, "at least one field"),
        ({"space": {"weight": (), "dither": [1]}}, "list of at least one value"),
        ({"space": {"weight": es.Real(0, 2.001)}}, "at most 2"),
        ({"space": {"base": ["best", "wurst", "random", "current_to_best"]}}, "got 'wurst'"),
    ],
)
def test_mistakes(changes, message):
    call = {"problems": es.problems.sphere(2), "algorithm": es.DE(), "space": {"weight": es.Real(0, 1)}}
    with pytest.raises((ValueError, TypeError), match=message):
        es.tune(**call | {"runs": 100, "evaluations": 100} | changes)
