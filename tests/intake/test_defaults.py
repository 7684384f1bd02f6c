"""What the intake chooses when the user does not, and what it refuses."""

import dataclasses
import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxstab as js
from jaxstab.engine.plan import Plan
from jaxstab.identity.settings import Settings
from jaxstab.questions.refits.refit import source_of
from jaxstab.sweeps.grid.cells import CellSetup

pytestmark = pytest.mark.filterwarnings("error")
L, M, Table, losses = js.learners, js.measures, js.distributions.Table, js.losses
RNG = np.random.default_rng(0)
UNIFORM, NORMAL = RNG.random(400), RNG.normal(size=(400, 3))
LAW, TIMES = js.distributions.LinearGaussian(1), 1.7e9 + 300 * UNIFORM[:, None]


def constant(fit):
    return L.from_functions(fit, lambda m, x: jnp.full(len(x), m))


def says_float64(result):
    return any(each.startswith("This was computed in float64.") for each in result.notes)


@pytest.mark.parametrize(
    "x",
    [
        1_700_000_000 + RNG.integers(0, 60, 400),
        1_700_000_000 + RNG.integers(0, 10**5, 400),
        np.append(0, 1.7e9 + RNG.random(399)),
        {"id": 2**30 + np.arange(400)},
    ],
)
def test_values_that_float32_merges_get_float64_unless_it_is_asked_for(x):
    open_ = js.Experiment(L.KNN(1), Table(x, UNIFORM), 10)
    assert open_.dtype == "float64"
    assert CellSetup(open_, (), 0).at({"distribution": LAW}).experiment.dtype == "float32"
    narrow = dataclasses.replace(open_, dtype="float32")
    assert narrow.dtype == "float32"
    assert [each.category for each in narrow.notes()] == [UserWarning]
    assert not js.Experiment(L.KNN(1), Table(x, UNIFORM), 10, dtype="float64").notes()


@pytest.mark.slow
def test_the_risk_on_timestamps_is_that_of_float64():
    y = 30 * UNIFORM + NORMAL[:, 0]
    result = js.run(js.Experiment(L.KNN(1), (TIMES, y), 100, losses.Squared()), M.Gap(), 2)
    own = np.asarray(result.replay(0).sample.ids)
    rest = np.setdiff1d(np.arange(400), own)
    nearest = own[np.abs(TIMES[rest] - TIMES[own].T).argmin(1)]
    assert result.samples["risk"][0] == pytest.approx(np.mean((y[nearest] - y[rest]) ** 2))
    assert says_float64(result)


def test_a_measure_that_float32_cannot_resolve_gets_float64():
    far = js.Experiment(L.Mean(), Table(UNIFORM, UNIFORM + 1e3, replace=True), 10**4)
    powers = Table(np.vander(UNIFORM, 16), NORMAL[:, 0], replace=True)
    ridge = js.Experiment(L.Ridge(0.1), powers, 100)
    for experiment, measure in (far, M.Stability(1)), (ridge, M.ExcessRisk()):
        assert Plan.of(experiment, M.Gap()).experiment.dtype == "float32"
        assert Plan.of(experiment, measure).experiment.dtype == "float64"


@pytest.mark.slow
def test_trials_that_are_largely_rounding_are_computed_again_in_float64(tmp_path):
    experiment = js.Experiment(constant(lambda key, x, y: 1e4 + y.mean()), LAW, 1000)
    measure, wide = M.Stability(1), dataclasses.replace(experiment, dtype="float64")
    right = js.run(wide, measure, 50)["prediction_change"].value
    result = js.run(experiment, measure, 50)
    assert says_float64(result)
    assert result["prediction_change"].value == right
    for expected in (50, 0):
        done = [0]
        options = {"out": tmp_path, "progress": lambda now, _, done=done: done.append(now)}
        frame = js.sweep(experiment, measure, {"seed": [0]}, 50, **options)
        assert frame.query("quantity == 'prediction_change'").value.item() == pytest.approx(right)
        assert max(done) == expected
    assert says_float64(js.load(tmp_path))
    with pytest.warns(RuntimeWarning, match="size 1e.04.*largely rounding"):
        js.run(dataclasses.replace(wide, dtype="float32"), measure, 50)


def test_no_lab_changes_the_precision_of_a_replicable_fit_alone():
    learner, rows = L.Rounded(L.Mean(), 0.5), (TIMES, UNIFORM)
    with pytest.raises(ValueError, match=r'agree with the other on dtype="float64"'):
        js.fit(learner, rows, seed=0)
    with pytest.warns(UserWarning, match="rounds coarsely"):
        ours = js.fit(learner, rows, seed=0, dtype="float32")
    assert ours.fingerprint == js.fit(learner, (NORMAL, UNIFORM), seed=0).fingerprint


@pytest.mark.parametrize("kind", [L.Ridge, L.Lasso, L.LogisticRegression])
def test_a_linear_learner_has_an_intercept_on_a_table_alone(kind):
    table, law = Table(NORMAL, UNIFORM < 0.1), js.distributions.GaussianClasses(3)
    wrappers = [
        lambda each: each,
        lambda each: L.Rounded(L.Bagged(each), 0.5),
        lambda each: L.ReplicableChoice([L.Mean(), each], 0.1),
    ]
    for wrapped in wrappers:
        open_, with_, without = (wrapped(kind(0.1, intercept=b)) for b in (None, True, False))
        on_table = js.Experiment(open_, table, 20)
        assert on_table.learner == with_
        assert js.Experiment(without, table, 20).learner == without
        moved = CellSetup(dataclasses.replace(on_table, n=30), (), 0).at({"distribution": law})
        assert Settings()(moved.experiment) == Settings()(js.Experiment(without, law, 30))
        assert Settings()(with_) != Settings()(without)


def test_the_mean_predicted_risk_is_the_prevalence():
    ill = 0.06 + 0.03 * NORMAL[:, 0] > UNIFORM
    said = js.fit(L.LogisticRegression(0.001), (NORMAL, ill), seed=0).predict(NORMAL)
    assert said.mean() == pytest.approx(ill.mean(), abs=1e-4)


def test_class_codes_are_refused_until_it_is_said_what_they_are():
    codes, knn = np.arange(400) % 10, L.KNN(1)
    entrances = [
        lambda rows: js.Experiment(knn, rows, 9),
        lambda rows: js.refit(knn, rows),
        lambda rows: js.fit(knn, rows, seed=0),
        lambda rows: js.influence(knn, rows),
        lambda rows: js.compare([knn, L.Mean()], rows, 9),
    ]
    for enter in entrances:
        with pytest.raises(ValueError, match=r"classes=10.*loss=Absolute"):
            enter((NORMAL, codes))
    counts = js.read_table(pd.DataFrame({"x": UNIFORM, "y": codes}), "y", task="regression")
    assert js.Experiment(knn, counts, 9).domain.classes is None
    assert js.Experiment(knn, (NORMAL, codes), 9, losses.Absolute()).domain.classes is None


def test_classes_counted_from_one_have_no_empty_class():
    y = 1 + (NORMAL[:, 0] > 0)
    experiment = js.Experiment(L.KNN(1), (NORMAL, y), 9, losses.ZeroOne())
    assert experiment.domain.classes == 2
    assert_array_equal(experiment.distribution.y, y - 1)
    assert "of the class 2" in experiment.notes()[0]


def test_integer_targets_do_not_overflow_in_a_users_fit():
    prices, own = np.arange(100_000, 100_400) * 4, constant(lambda key, x, y: (y * y).mean() ** 0.5)
    fitted = js.fit(own, (NORMAL, prices), seed=0)
    assert_allclose(fitted.model, np.mean(prices.astype(float) ** 2) ** 0.5, rtol=1e-5)
    swept = CellSetup(js.Experiment(own, (NORMAL, prices), 9), (), 0).at({"learner": L.Mean()})
    assert Settings()(swept.experiment) == Settings()(js.Experiment(L.Mean(), (NORMAL, prices), 9))


def test_a_hinge_loss_is_never_capped():
    bagged, rows = L.Bagged(L.SGD(losses.Hinge(), 10, 0.1)), (NORMAL, NORMAL[:, 0] > 0)
    assert js.Experiment(bagged, rows, 9).loss == losses.Absolute()
    with pytest.raises(ValueError, match="never exceed 2"):
        js.Experiment(bagged, rows, 9, losses.Hinge())


def test_nor_is_it_capped_by_bags_of_a_learner_that_trains_on_another_loss():
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import LinearSVC

    rows = NORMAL, NORMAL[:, 0] > 0
    js.Experiment(L.Bagged(L.KNN(1)), rows, 9, losses.Hinge())
    for inner in L.LogisticRegression(1), L.Sklearn(LinearSVC()), L.Sklearn(LogisticRegression()):
        js.Experiment(inner, rows, 9, losses.Hinge())
        with pytest.raises(ValueError, match="never exceed 2"):
            js.Experiment(L.Bagged(inner), rows, 9, losses.Hinge())


def test_three_signs_may_be_classes():
    signs = np.arange(400) % 3 - 1
    with pytest.raises(ValueError, match="classes=3"):
        js.Experiment(L.KNN(1), (NORMAL, signs), 9)
    assert js.Experiment(L.KNN(1), Table(NORMAL, signs, classes=3), 9).domain.classes == 3
    assert not js.Experiment(L.KNN(1), (NORMAL, signs), 9, losses.Squared()).domain.classes


def test_weights_that_a_learner_would_ignore_are_refused():
    own = constant(lambda key, x, y: y.mean())
    js.Experiment(own, Table(NORMAL, UNIFORM, weights=np.full(400, 2)), 9)
    with pytest.raises(ValueError, match="would train without them"):
        js.Experiment(own, Table(NORMAL, UNIFORM, weights=UNIFORM), 9)


def test_one_index_in_two_orders_is_refused():
    x, y = pd.DataFrame(NORMAL), pd.Series(UNIFORM)
    for parts in {"y": y[::-1]}, {"y": y, "weights": y[::-1]}:
        with pytest.raises(ValueError, match=r"another order.*\.loc\[x.index\].*to_numpy"):
            Table(x, **parts)


def test_a_frames_identifier_groups_its_rows_as_in_read_table():
    who = np.arange(400) // 4
    frame = pd.DataFrame({"pulse": NORMAL[:, 0], "patient_id": who + 500})
    for x in frame, frame.set_index("patient_id"):
        table = Table(x, UNIFORM)
        assert_array_equal(table.groups, who)
        assert_array_equal(dataclasses.replace(table)._metadata.group_labels, np.arange(500, 600))
        assert_array_equal(table.x, NORMAL[:, :1])
        assert "'patient_id' stay together" in js.Experiment(L.Mean(), table, 9).notes()[0]
    last_rows = js.read_table(frame[::-1].assign(y=UNIFORM), "y").select(np.arange(4, 12))
    assert Table(last_rows)._metadata.group_labels.tolist() == [598, 597]
    assert Table(frame, UNIFORM, groups=False).x.shape == (400, 2)
    by_ward = Table(frame, UNIFORM, groups=who // 10)
    assert_array_equal(by_ward.groups, who // 10)
    assert_array_equal(by_ward.x, NORMAL[:, :1])
    named = frame[["pulse"]].assign(name=[f"Ann {'x' * each}" for each in who])
    with pytest.raises(ValueError, match=r"'name'.*groups= .*groups=False"):
        Table(named, UNIFORM)
    with pytest.raises(ValueError, match=r"'patient_id'.* is empty in 300 of 400.* out of x"):
        Table(frame.assign(patient_id=frame["patient_id"][::4]), UNIFORM)


@pytest.mark.parametrize("replace", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_constant_has_no_gap_on_a_stratified_table(replace):
    table = Table(np.zeros(400), np.arange(400) < 2, replace, stratify=True)
    result = js.run(js.Experiment(constant(lambda key, x, y: 0.0), table, 50), M.Gap(), 4)
    assert_allclose([result.samples["train_risk"], result.samples["risk"]], 2 / 400, rtol=1e-5)


def test_the_collision_chance_on_a_table_is_that_of_disjoint_samples():
    # Two halves of 0, 0, 1, 1 have one mean unless one takes both zeros: 4 splits in 6.
    table = Table(np.zeros(4), [0.0, 0.0, 1.0, 1.0])
    law = js.output_law(js.Experiment(L.Mean(), table, 2), 2000)
    assert abs(law.collision.value - 2 / 3) < 4 * law.collision.stderr  # overlapping ones give ½
    with pytest.raises(ValueError, match="needs 6 distinct rows"):
        js.output_law(js.Experiment(L.Mean(), table, 3))


@pytest.mark.slow
def test_components_do_not_take_the_names_of_columns():
    from sklearn.decomposition import PCA
    from sklearn.linear_model import Lasso
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    rows = pd.DataFrame(NORMAL, columns=list("abc")), NORMAL[:, 2]
    for step, first in (PCA(), "entry 0"), (StandardScaler(), "a"):
        pipeline = make_pipeline(step, Lasso(0.1))
        learner = L.Sklearn(pipeline, summary=lambda f: f[-1].coef_, processes=False)
        assert first in js.refit(learner, rows, trials=2).selection().frequencies.index


def test_a_wrapped_solver_gets_float64_as_the_bare_one_does():
    rows = np.c_[NORMAL[:, 0], NORMAL[:, 0] + 1e-6 * NORMAL[:, 1]], NORMAL[:, 1]
    assert js.Experiment(L.Bagged(L.Ridge(), 4), rows, 100).dtype == "float64"
    assert js.Experiment(L.Bagged(L.Ridge(0.1), 4), rows, 100).dtype == "float32"


@pytest.mark.slow
def test_refits_that_differ_by_rounding_are_made_in_float64():
    x, y = NORMAL[:40, :1], 1e6 * NORMAL[:40, 0] + 0.01 * NORMAL[:40, 1]
    fits = js.refit(L.Ridge(), (x, y), trials=4, progress=False)
    fits = js.refit(L.Ridge(), (x, y), trials=6, resume=fits, progress=False)
    lines = [np.polyfit(x[:, 0].repeat(each), y.repeat(each), 1) for each in fits.counts]
    assert says_float64(fits)
    assert_allclose(fits.predictions, [np.polyval(each, x[:, 0]) for each in lines], 0, 1e-6)


def test_labels_that_only_one_learner_codes_as_classes_are_not_compared():
    rows = NORMAL, np.where(UNIFORM < 0.5, -1, 1)
    with pytest.raises(ValueError, match="classes=2"):
        js.compare([L.LogisticRegression(0.1), L.KNN(1)], rows, 20)


def test_new_rows_keep_their_own_classes_and_groups():
    y, patient = np.arange(120) % 3, np.arange(120) // 4
    frame = pd.DataFrame({"a": NORMAL[:120, 0], "patient": patient})
    table, some = Table(frame, y, classes=3), y > 0
    for at in js.read_table(frame.assign(y=y)[some], target="y"), (frame[some], y[some]):
        points = source_of(L.KNN(1), table, js.designs.Seeds(), at)[0].task.points
        assert_array_equal(points.y, y[some])
        assert_array_equal(points.groups, patient[some])


def test_probes_count_each_stratum_for_its_share_of_the_table():
    table = Table(NORMAL[:200], np.arange(200) < 3, stratify=True)
    experiment = js.Experiment(L.Mean(), table, 40, losses.ZeroOne())
    found = js.bias_variance(experiment, 2, progress=False)
    assert found["risk"].value == pytest.approx(3 / 200)


def test_weights_that_follow_a_selector_are_not_compared_by_position():
    from sklearn.feature_selection import SelectKBest
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    def experiment(summary):
        learner = L.Sklearn(make_pipeline(SelectKBest(k=1), Ridge()), summary=summary)
        return js.Experiment(learner, (NORMAL, UNIFORM), 20)

    for measure in M.ParameterChange(), M.Replicability(0.1):
        with pytest.raises(ValueError, match="inverse_transform"):
            Plan.of(experiment(lambda f: f[-1].coef_), measure)
        placed = experiment(lambda f: f[-2].inverse_transform(f[-1].coef_.reshape(1, -1)))
        assert Plan.of(placed, measure).quantities


@pytest.mark.slow
def test_the_best_model_may_use_a_direction_that_float32_would_lose():
    x = np.c_[NORMAL[:, 0], NORMAL[:, 0] + 1e-6 * NORMAL[:, 1]]
    experiment = js.Experiment(L.Ridge(1.0), Table(x, NORMAL[:, 1]), 50)
    result = js.run(experiment, [M.Gap(), M.ExcessRisk()], 8)
    # The label is the difference of the columns, so the best model makes no error.
    assert_allclose(result.samples["excess_train_risk"], result.samples["train_risk"], atol=1e-6)
    assert any("float64" in note for note in result.notes)


def test_a_copy_that_is_given_float32_keeps_it():
    open_ = pickle.loads(pickle.dumps(js.Experiment(L.Mean(), LAW, 10)))
    assert dataclasses.replace(open_, n=20).may_widen
    assert not dataclasses.replace(open_, dtype="float32").may_widen
    assert dataclasses.replace(open_.in_float64("Why."), n=20).as_given()["dtype"] is None


@pytest.mark.slow
def test_an_influence_that_float32_rounds_to_zero_is_computed_in_float64():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    y, design = 4e5 + 300 * x[:, 0] + 0.01 * rng.normal(size=300), np.c_[x, np.ones(300)]
    whole, less = (np.linalg.lstsq(design[k:], y[k:])[0] for k in (0, 1))
    found = js.influence(L.Ridge(0), (x, y), rows=[0, 1, 2])
    assert_allclose(found.estimate(0).value, np.abs(design[1:] @ (whole - less)).mean(), 1e-4)
