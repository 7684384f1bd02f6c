"""The search for the worst distribution, against exact suprema and the built-in laws."""

import dataclasses
import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxstab as js
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan
from jaxstab.engine.program import Program
from jaxstab.questions.worst.candidates import Candidates, Rows
from jaxstab.questions.worst.law import WorstLaw
from jaxstab.questions.worst.race import BLOCK, Race
from jaxstab.questions.worst.space import Space
from jaxstab.questions.worst.theorems import bounds_on_mean

D, L, M = js.distributions, js.learners, js.measures
N = 8
MEAN = js.Experiment(L.Mean(), D.RandomBits(1, p=0.2), N)
SGD = L.SGD(js.losses.Logistic(), 100, 0.1, radius=2)
FEW = {"fits": 4096, "trials": 2000}


@pytest.fixture(scope="module")
def worst():
    return js.worst_distribution(MEAN, M.Gap(), "gap", seed=3, **FEW)


def variance(law):
    return law.probabilities @ (law.y - law.probabilities @ law.y) ** 2


def mean_abs_gap(n, p):
    """Of the mean of n coins, under the squared loss."""
    mean = np.arange(n + 1) / n
    gaps = p * (1 - p) + (mean - p) ** 2 - mean * (1 - mean)
    return (stats.binom.pmf(np.arange(n + 1), n, p) * abs(gaps)).sum(-1)


def test_the_mean_is_worst_at_a_fair_coin(worst):
    assert variance(worst.distribution) >= 0.97 / 4
    assert abs(worst.lower.value - 1 / (2 * N)) < 4 * worst.lower.stderr
    assert (worst.lower.kind, worst.upper) == ("lower bound", 2 / N)
    assert worst.fits <= FEW["fits"]


def test_the_lower_end_is_a_plain_run_of_the_law(worst):
    experiment = dataclasses.replace(MEAN, distribution=worst.distribution)
    assert js.run(experiment, M.Gap(), FEW["trials"], seed=3)["gap"].value == worst.lower.value


def test_one_program_serves_every_search_of_a_shape(worst, monkeypatch):
    traced, trace = [], Program._traced
    monkeypatch.setattr(Program, "_traced", lambda *each: traced.append(1) or trace(*each))
    again = js.worst_distribution(MEAN, M.Gap(), "gap", seed=3, **FEW)
    assert (again.lower, traced) == (worst.lower, [])
    assert_array_equal(again.distribution.x, worst.distribution.x)


def test_the_result_and_its_law_are_saved_whole(worst, tmp_path):
    worst.save(tmp_path / "result")
    worst.distribution.save(tmp_path / "law")
    result = js.load(tmp_path / "result")
    assert (str(result), result.to_rows()) == (str(worst), worst.to_rows())
    for law in result.distribution, js.load(tmp_path / "law"):
        assert law.domain == worst.distribution.domain
        for name in "x", "y", "probabilities":
            assert_array_equal(getattr(law, name), getattr(worst.distribution, name))


@pytest.mark.slow
def test_a_loaded_law_resumes_a_sweep(worst, tmp_path):
    worst.distribution.save(tmp_path / "law")
    for law in worst.distribution, js.load(tmp_path / "law"):
        experiment = js.Experiment(L.Mean(), law, N)
        frame = js.sweep(experiment, M.Gap(), {"n": [4, 16]}, 4000, out=tmp_path / "sweep")
    gaps = frame[frame.quantity == "gap"]
    assert (abs(gaps.value - 2 * variance(law) / gaps.n) < 4 * gaps.stderr).all()


def test_ctrl_c_gives_the_worst_law_so_far(worst):
    def press(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(js.Interrupted) as stop:
        js.worst_distribution(MEAN, M.Gap(), "gap", progress=press, **FEW)
    assert variance(stop.value.result) > 0.2


def test_a_block_holds_every_row_equally_often():
    """So a quantity that is linear in the sample has no noise."""

    class Level(M.Measure):
        def quantities(self, experiment):
            return {"level": M.Quantity("the mean label")}

        def __call__(self, trial):
            return {"level": trial.model}

    rng = np.random.default_rng(0)
    laws = [Rows(np.zeros((32, 1)), rng.normal(size=32)) for _ in range(2)]
    plan = Plan.of(js.Experiment(L.Mean(), D.Atoms(*laws[0]), N), Level())
    with Executor() as executor:
        race = Race(plan, "level", None, 0, rng, executor, lambda done, total: None)
        means, _ = race._block_means(laws, 3)
    assert_allclose(means, [[law.y.mean()] * 3 for law in laws], atol=1e-6)
    assert race.done == 2 * 3 * BLOCK


@pytest.mark.parametrize(
    ("distribution", "where"),
    [
        (D.LinearGaussian(3), (2, None, (-1, 4))),
        (D.GaussianClasses(3), (None, (1, 1.5), None)),
        (D.RandomBits(3), (None, None, None)),
        (D.Table(np.eye(3), [0, 1, 2], classes=3), (0.5, None, None)),
        (D.Table(np.eye(3), [0, 1, 2], classes=3), (None, None, None)),
    ],
)
def test_every_candidate_keeps_to_the_domain(distribution, where):
    space = Space.of(js.Experiment(L.KNN(1), distribution, 3), *where)
    given = Rows(np.eye(3), np.array([0, 1, 2 if space.facts.multiclass else 1.0]))
    candidates = Candidates(space, given, 24, np.random.default_rng(0))
    laws = [*candidates.usual(), *(candidates.random() for _ in range(40))]
    for x, y in [*laws, *map(candidates.changed, 4 * laws)]:
        assert x.shape == (24, 3)
        D.Atoms(x, y, within=space.facts)  # which refuses any atom outside it
        assert space.table is None or (x == np.eye(3)[y]).all()


@pytest.mark.parametrize(("d", "labels"), [(1, 2), (2, 3), (5, 12)])
def test_a_picture_shows_every_atom(d, labels):
    law = WorstLaw(np.random.default_rng(0).normal(size=(12, d)), np.arange(12) % labels)
    ax = law.plot(Figure().subplots())
    assert sum(len(marks.get_offsets()) for marks in ax.collections) == 12
    assert ax.get_ylabel() == {1: "label", 2: "feature 1", 5: "principal direction 2"}[d]


def bounds(learner, law, n, measure, quantity):
    found = bounds_on_mean(js.Experiment(learner, law, n), measure, quantity)
    return [bound.value for bound in found if bound.applies]


def test_the_theorems_hold_of_the_mean_and_of_nearest_neighbours():
    coin, chances = D.Atoms([0, 0], [0, 1]), np.linspace(0, 0.5, 101)[:, None]
    for n in 1, 5, 400:
        found = bounds(L.Mean(), coin, n, M.Gap(prefix="a_"), "a_abs_gap")
        assert len(found) == 3
        assert min(found) >= mean_abs_gap(n, chances).max()
        assert bounds(L.Mean(), coin, n, M.ExcessRisk(), "excess_risk") == [2 / n]
        assert bounds(L.Mean(), coin, n, M.ExcessRisk(), "excess_train_risk") == [0]
    # With k = n and the absolute loss, the gap of a coin is (1 − 2·mean)(p − mean).
    mean = np.arange(41) / 40
    sizes = stats.binom.pmf(np.arange(41), 40, chances) * abs((1 - 2 * mean) * (chances - mean))
    assert min(bounds(L.KNN(40), coin, 40, M.Gap(), "abs_gap")) >= sizes.sum(1).max()


def test_optimisation_error_is_bounded_only_where_that_is_proved():
    law, loss = D.Atoms([1, -0.5], [0, 1]), js.losses.Logistic()
    for learner, wanted in [
        (L.GD(loss, 50, 0.2, radius=2), [0.2]),
        (L.GD(loss, 50, 0.2, radius=2, l2=0.1), [0.4]),
        (L.GD(loss, 50, 5.0, radius=2), []),
        (L.GD(loss, 50, 0.2), []),
        (L.SGD(loss, 50, 0.2, radius=2), []),
        (L.Ridge(), [0]),
        (L.Ridge(0.1), []),
    ]:
        assert_allclose(bounds(learner, law, 9, M.ExcessRisk(), "excess_train_risk"), wanted)


WEIGHTED = D.Table(np.eye(9), np.arange(9.0) / 9, weights=np.arange(1, 10))
GROUPED = D.Table(np.eye(18), np.arange(18.0) / 18, groups=np.arange(18) // 2)


@pytest.mark.parametrize(
    ("distribution", "changes", "message"),
    [
        (D.GaussianClasses(2), {}, "features are unbounded"),
        (D.LinearGaussian(2), {"radius": 1}, "labels are unbounded"),
        (D.GaussianClasses(2), {"radius": 1, "box": (0, 1)}, "not both"),
        (WEIGHTED, {}, "without weights"),
        (GROUPED, {}, "has groups"),
        (None, {"fits": 100}, "fits must be at least 4"),
        (None, {"atoms": 10**9}, "too large for memory"),
        (None, {"quantity": None}, "Say which quantity"),
        (None, {"quantity": "gaps"}, "Did you mean"),
        (None, {"measures": M.Stability(), "quantity": "max_loss_change"}, "Use worst_case"),
        (None, {"measures": M.Gap(on=D.RandomBits(1))}, "another law"),
        (None, {"measures": M.Replicability(), "quantity": None}, "where it is smallest"),
        (None, {"measures": M.ExcessRisk(best_risk=0), "quantity": "excess_risk"}, "law to law"),
    ],
)
def test_bad_input_is_refused(distribution, changes, message):
    experiment = js.Experiment(L.Mean(), distribution or MEAN.distribution, N)
    with pytest.raises(ValueError, match=message):
        js.worst_distribution(experiment, **{"measures": M.Gap(), "quantity": "gap"} | changes)


def test_an_excess_risk_that_no_solver_gives_is_refused():
    with pytest.raises(ValueError, match="solved for on each law"):
        js.worst_distribution(js.Experiment(L.KNN(1), MEAN.distribution, N), M.ExcessRisk())


def failing(condition):
    def fit(key, x, y):
        return jnp.where(condition(x, y), jnp.nan, y.mean())

    learner = L.from_functions(fit, lambda model, x: jnp.full(len(x), model))
    return js.Experiment(learner, D.LogisticSphere(1), N, js.losses.Squared())


@pytest.mark.slow
def test_failed_fits_are_refused_if_common_and_else_shown():
    with pytest.raises(ValueError, match=r"Trials failed on .* held NaN"):
        js.worst_distribution(failing(lambda x, y: y[0] == y[1]), M.Gap(), "gap", **FEW)
    with pytest.warns(js.FailedTrialsWarning, match="passed over"):
        found = js.worst_distribution(failing(lambda x, y: x[0, 0] == 0), M.Gap(), "gap", **FEW)
    assert "passed over" in str(found)
    assert (found.distribution.x != 0).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("measure", "quantity", "supremum"),
    [
        (M.Gap(), "gap", 1 / 60),
        (M.Gap(), "abs_gap", mean_abs_gap(30, np.linspace(0, 0.5, 501)[:, None]).max()),
        (M.AverageStability(), "average_stability", 1 / 60),
        (M.ExcessRisk(), "excess_risk", 1 / 120),
        (M.ExcessRisk(), "excess_train_risk", 0),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_the_suprema_of_the_mean_are_met_within_three_percent(measure, quantity, supremum):
    experiment = js.Experiment(L.Mean(), D.LinearGaussian(1), 30)
    found = js.worst_distribution(experiment, measure, quantity, box=(0, 1), label_range=(-1, 2))
    assert found.lower.value == pytest.approx(9 * supremum, rel=0.03, abs=1e-6)
    assert found.lower.value <= found.upper


SPHERES = [D.LogisticSphere(3, scale) for scale in (4, 0, 1, 16)]
BITS = [D.RandomBits(4, p, signal=s) for p, s in itertools.product((0.2, 0.5), (0.2, 0))]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "family"), [(SGD, SPHERES), (L.KNN(3), BITS)], ids=["sgd", "knn"]
)
def test_no_built_in_law_is_worse(learner, family):
    experiment = js.Experiment(learner, family[0], 20)
    found = js.worst_distribution(experiment, M.Gap(), "gap", fits=20_000).lower
    for law in family:
        other = js.run(js.Experiment(learner, law, 20), M.Gap(), 5000)["gap"]
        assert found.value >= other.value - 3 * np.hypot(found.stderr, other.stderr)


@pytest.mark.slow
def test_a_table_is_searched_among_its_rows_with_a_learner_on_the_host():
    x = np.arange(20.0)[:, None]
    learner = L.from_functions(
        lambda rng, x, y: y.mean(), lambda model, x: np.full(len(x), model), host=True
    )
    experiment = js.Experiment(learner, D.Table(x, x[:, 0] / 19), N, js.losses.Squared())
    law = js.worst_distribution(experiment, M.Gap(), "gap", fits=4096, trials=64).distribution
    assert_allclose(law.x[:, 0] / 19, law.y, rtol=1e-6)
    assert variance(law) >= 0.97 / 4


@pytest.mark.parametrize("form", ["array", "frame"])
def test_an_estimator_gets_the_labels_and_columns_of_its_table(form, monkeypatch):
    import pandas as pd
    from sklearn import compose, dummy, pipeline

    # The search is skipped. Always answering 1 errs on the rows whose label is 2.
    x, y = np.arange(4.0)[:, None], np.array([1, 1, 1, 2])
    monkeypatch.setattr(Race, "run", lambda self, candidates: candidates._given)
    estimator = dummy.DummyClassifier(strategy="constant", constant=1)
    if form == "frame":
        x, picks = pd.DataFrame({"dose": x[:, 0]}), ("passthrough", ["dose"])
        estimator = pipeline.make_pipeline(compose.make_column_transformer(picks), estimator)
    learner = L.Sklearn(estimator, processes=False)
    experiment = js.Experiment(learner, D.Table(x, y, replace=True), 16, js.losses.ZeroOne())
    found = js.worst_distribution(experiment, M.Gap(), "risk", trials=4)
    again = js.run(dataclasses.replace(experiment, distribution=found.distribution), M.Gap(), 4)
    assert found.lower.value == again["risk"].value == 0.25
