"""An estimator is measured as it is. The right values are scikit-learn's own, on the same rows."""

import random

import jax
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, linear_model, metrics
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.covariance import EllipticEnvelope
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor, VotingRegressor
from sklearn.feature_selection import RFE, SelectKBest, VarianceThreshold, f_regression
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, OneClassSVM
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import jaxstab as js
from jaxstab.core.domain import BINARY_LABELS
from jaxstab.core.loss import Outputs
from jaxstab.distributions import Table
from jaxstab.hosted import estimators
from jaxstab.hosted.fitters import EstimatorFitter
from jaxstab.hosted.pickled import PickledEstimator
from jaxstab.learners import from_functions
from jaxstab.perturbations import RemoveOne, ReplaceOne

M, RNG = js.measures, np.random.default_rng(0)
Y = (np.arange(120) % 4 == 0).astype(int)
X = RNG.normal(size=(120, 3)) + 0.7 * Y[:, None]
AMOUNTS, WEIGHTS = X[:, 0] + RNG.normal(size=120), 1.0 + 9 * Y
CUT = FixedThresholdClassifier(LogisticRegression(), threshold=0.2)


def here(estimator, **options):
    return js.learners.Sklearn(estimator, processes=False, **options)


def numpy_learner(fit, predict=lambda level, x: np.full(len(x), level)):
    return from_functions(fit, predict, host=True, processes=False)


def first_trial(estimator, measures, y=Y, loss=None, **options):
    """Its values; the estimator, fitted on its rows; their ids; and those of all the others."""
    experiment = js.Experiment(here(estimator), Table(X, y, **options), 60, loss)
    result = js.run(experiment, measures, 2, progress=False)
    train = np.asarray(result.replay(0).sample.ids)
    values = {name: each[0] for name, each in result.samples.items()}
    return values, clone(estimator).fit(X[train], y[train]), train, np.setdiff1d(range(120), train)


@pytest.mark.parametrize("estimator", [RidgeClassifier(), LogisticRegression()])
@pytest.mark.slow
def test_ranks_and_margins_are_those_of_the_decision_function(estimator):
    found, fitted, _, test = first_trial(estimator, [M.Score(), M.Gap()], loss=js.losses.Hinge())
    margins = fitted.decision_function(X[test])
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(Y[test], margins))
    assert found["risk"] == pytest.approx(metrics.hinge_loss(Y[test], margins), 1e-5)


@pytest.mark.parametrize(
    ("learner", "metric"),
    [
        (here(DecisionTreeClassifier(), probabilities=False), "auc"),
        (here(SVC()), "calibration_slope"),
    ],
)
def test_a_metric_of_probabilities_is_not_taken_of_decisions(learner, metric):
    with pytest.raises(ValueError, match="needs probabilities"):
        js.run(js.Experiment(learner, Table(X, Y), 60), M.Score(metric), 2)


@pytest.mark.slow
def test_many_classes_are_ranked_by_their_own_columns():
    y = np.where(X[:, 1] > 1, 2, Y)
    found, fitted, _, test = first_trial(RidgeClassifier(), M.Score(), y, classes=3)
    right = metrics.roc_auc_score(np.eye(3)[y[test]], fitted.decision_function(X[test]))
    assert found["auc"] == pytest.approx(right)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.slow
def test_probabilities_that_are_clipped_neither_rank_nor_decide(classes):
    estimator = linear_model.SGDClassifier("modified_huber", shuffle=False)
    y, metric = (Y, "auc") if classes == 2 else (np.where(X[:, 1] > 1, 2, Y), "accuracy")
    found, fitted, _, test = first_trial(estimator, M.Score(metric), y, classes=classes)
    right = metrics.get_scorer("roc_auc" if classes == 2 else metric)(fitted, X[test], y[test])
    assert found[metric] == pytest.approx(right)


@pytest.mark.slow
def test_its_own_predict_decides_and_its_probabilities_stay():
    recall = M.Score(metrics.recall_score, decisions=True)
    measures = [M.Score("f1"), M.Score("brier"), recall, M.Gap()]
    found, fitted, _, test = first_trial(CUT, measures, loss=js.losses.ZeroOne())
    decided, chances = fitted.predict(X[test]), fitted.predict_proba(X[test])[:, 1]
    assert (decided != (chances > 0.5)).any()
    assert found["risk"] == pytest.approx((decided != Y[test]).mean())
    assert found["f1"] == pytest.approx(metrics.f1_score(Y[test], decided))
    assert found["recall_score"] == pytest.approx(metrics.recall_score(Y[test], decided))
    assert found["brier"] == pytest.approx(((chances - Y[test]) ** 2).mean(), 1e-5)


@pytest.mark.slow
def test_churn_counts_its_own_decisions():
    experiment = js.Experiment(here(CUT), Table(X, Y), 30)
    result = js.run(experiment, M.SampleChange(60), 2, progress=False)
    trial = result.replay(0)
    samples = [np.asarray(each.ids) for each in (trial.sample, trial.replica_sample)]
    rest = X[np.setdiff1d(range(120), samples)]
    one, other = (clone(CUT).fit(X[ids], Y[ids]).predict(rest) for ids in samples)
    assert result.samples["sample_churn"][0] == pytest.approx((one != other).mean())


@pytest.mark.parametrize(
    ("estimator", "metric", "right"),
    [(RidgeClassifier(), "auc", "roc_auc"), (CUT, "f1", "f1")],
)
@pytest.mark.slow
def test_refits_keep_its_margins_and_its_decisions(estimator, metric, right, tmp_path):
    fits = js.refit(here(estimator), (X, Y), trials=4, progress=False)
    fits.save(tmp_path / "fits")
    expected = metrics.get_scorer(right)(clone(estimator).fit(X, Y), X, Y)
    for each in (fits, js.load(tmp_path / "fits")):
        assert each.optimism(metric)["apparent"].value == pytest.approx(expected)


@pytest.mark.slow
def test_refits_change_class_where_its_own_decision_changes():
    fits = js.refit(here(CUT), (X, Y), trials=4, progress=False)
    samples = [np.repeat(range(120), counts) for counts in fits.counts]
    whole, *others = (clone(CUT).fit(X[r], Y[r]).predict(X) for r in (range(120), *samples))
    assert_allclose(fits.instability().cii, (np.array(others) != whole).mean(0))


@pytest.mark.slow
def test_only_what_a_measure_reads_is_asked_for(monkeypatch):
    asked, fit_all = set(), PickledEstimator.fit_all

    def watched(self, batch, cancelled):
        asked.update(inputs.outputs for inputs in batch)
        return fit_all(self, batch, cancelled)

    monkeypatch.setattr(PickledEstimator, "fit_all", watched)
    first_trial(CUT, M.Gap())
    assert asked == {("prediction",)}


@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeClassifier(max_depth=2),
        RandomForestClassifier(4),
        CalibratedClassifierCV(RidgeClassifier(), cv=2),
        make_pipeline(StandardScaler(), LogisticRegression()),
        GridSearchCV(LogisticRegression(), {"C": [1.0]}, cv=2),
    ],
)
def test_one_whose_predict_is_not_asked_names_the_likeliest_class(estimator):
    assert not estimators.decides_otherwise(estimator)
    assert here(estimator).declaration.revision == 0
    fitted = clone(estimator).fit(X, Y)
    assert_array_equal(fitted.predict(X), fitted.predict_proba(X).argmax(1))


def test_a_search_that_may_choose_a_threshold_is_asked():
    search = GridSearchCV(make_pipeline(LogisticRegression()), {"logisticregression": [CUT]})
    assert estimators.decides_otherwise(search)
    assert here(search).declaration.revision == here(SVC()).declaration.revision == 1


def weighted_predictions(estimator):
    return js.fit(here(estimator), Table(X, AMOUNTS, weights=WEIGHTS), seed=0).predict(X)


@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(Ridge(), {"alpha": [1.0]}, cv=2),
        TransformedTargetRegressor(make_pipeline(Ridge())),
        VotingRegressor([("a", Ridge()), ("b", Ridge())]),
    ],
)
def test_weights_pass_through_meta_estimators(estimator):
    expected = Ridge().fit(X, AMOUNTS, WEIGHTS).predict(X)
    assert_allclose(weighted_predictions(estimator), expected, atol=1e-5)


@pytest.mark.parametrize("name", [True, "w"])
def test_weights_follow_metadata_routing(name):
    expected = make_pipeline(StandardScaler(), Ridge()).fit(
        X, AMOUNTS, ridge__sample_weight=WEIGHTS
    )
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        found = weighted_predictions(
            make_pipeline(scaler, Ridge().set_fit_request(sample_weight=name))
        )
        with pytest.raises(ValueError, match="without them"):
            weighted_predictions(make_pipeline(Ridge().set_fit_request(sample_weight=False)))
    assert_allclose(found, expected.predict(X), atol=1e-5)


@pytest.mark.parametrize(
    "estimator", [KNeighborsRegressor(), GridSearchCV(KNeighborsRegressor(), {})]
)
def test_weights_that_would_be_ignored_are_refused(estimator):
    with pytest.raises(ValueError, match="without them"):
        weighted_predictions(estimator)


@pytest.mark.slow
def test_a_precomputed_distance_is_cut_on_both_axes():
    estimator = KNeighborsRegressor(3, metric="precomputed")
    fits = js.refit(here(estimator), (metrics.pairwise_distances(X), AMOUNTS), trials=2)
    rows = np.repeat(range(120), fits.counts[0])
    expected = KNeighborsRegressor(3).fit(X[rows], AMOUNTS[rows]).predict(X)
    assert_allclose(fits.predictions[0], expected, atol=1e-5)
    with pytest.raises(ValueError, match="precomputed"):
        js.run(js.Experiment(here(estimator), Table(X, AMOUNTS), 60), M.Gap(), 2)


@pytest.mark.slow
def test_a_removed_row_moves_no_other_rows_draws():
    def fit(rng, x, y):
        return rng.random(len(y)) @ y

    measures = [M.Stability(4, RemoveOne()), M.Gap(4)]
    unequal = Table(X, np.where(Y, 0.5, 0.0))
    result = js.run(js.Experiment(numpy_learner(fit), unequal, 20), measures, 12, progress=False)
    trials = [result.replay(i) for i in range(12)]
    removed = np.array([t.sample.y[t.neighbour(RemoveOne()).edits.rows[0]] for t in trials])
    assert 0 < (removed == 0).sum() < 12
    assert_array_equal(result.samples["prediction_change"] < 1e-6, removed == 0)
    alone = js.run(js.Experiment(numpy_learner(fit), unequal, 20), M.Gap(4), 12, progress=False)
    assert_array_equal(result.samples["risk"], alone.samples["risk"])


@pytest.mark.slow
def test_a_removal_that_changes_every_draw_is_refused():
    def removal(estimator):
        experiment = js.Experiment(here(estimator), Table(X, AMOUNTS), 100)
        return js.run(experiment, M.Stability(4, RemoveOne()), 2, progress=False)

    assert not removal(RandomForestRegressor(5, max_depth=3))["prediction_change"].failed
    with pytest.raises(ValueError, match="noise of its seed"):
        removal(
            linear_model.SGDRegressor(max_iter=5, tol=None, learning_rate="constant", eta0=0.05)
        )


@pytest.mark.slow
def test_the_global_generators_are_seeded_from_the_trial_and_put_back():
    learner = numpy_learner(lambda rng, x, y: np.random.rand() + random.random())  # noqa: NPY002
    states = np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002
    experiment = js.Experiment(learner, Table(X, AMOUNTS), 10)
    result = js.run(experiment, [M.Stability(4), M.SeedChange(4)], 4, progress=False)
    assert result["prediction_change"].value == 0 < result["seed_prediction_change"].value
    assert states == (np.random.get_state()[1].tolist(), random.getstate())  # noqa: NPY002


def test_randomness_that_is_not_the_trials_is_refused():
    learner = numpy_learner(lambda rng, x, y: np.random.default_rng().random())
    with pytest.raises(ValueError, match="same rows with the same seed differ"):
        js.run(js.Experiment(learner, Table(X, AMOUNTS), 10), M.Gap(4), 2)


def test_a_prediction_that_reads_its_batch_is_refused():
    learner = numpy_learner(lambda *_: 0.0, lambda model, x: x[:, 0] - x[:, 0].mean())
    with pytest.raises(ValueError, match="nothing of its batch"):
        js.run(js.Experiment(learner, Table(X, AMOUNTS), 10), M.Gap(4), 2)


@pytest.mark.parametrize("classes", [2, 3])
def test_logits_are_refused(classes):
    y = X.argmax(1) if classes == 3 else (X[:, 0] > 0).astype(int)
    learner = numpy_learner(lambda *_: 5.0, lambda k, x: k * (x if classes == 3 else x[:, 0]))
    with pytest.raises(ValueError, match="If they are logits"):
        js.run(js.Experiment(learner, Table(X, y, classes=classes), 20), M.Gap(4), 2)


def test_an_estimator_that_gives_percentages_is_refused():
    class InPercent(SVC):
        def predict_proba(self, x):
            return 100.0 * (self.predict(x)[:, None] == self.classes_)

    with pytest.raises(ValueError, match="percentages"):
        js.run(js.Experiment(here(InPercent()), Table(X, Y), 20), M.Gap(4), 2)


def test_the_bagged_votes_of_a_classifier_with_margins_tie_exactly():
    bagged, votes = js.learners.Bagged(here(SVC()), 82), np.c_[np.arange(82.0) % 2, np.ones(82)]
    shares = jax.jit(lambda each: bagged._averaged(Outputs(each), BINARY_LABELS).prediction)
    assert shares(votes).tolist() == [0.5, 1]


def test_a_regression_on_two_classes_is_not_taken_for_logits():
    learner = numpy_learner(lambda rng, x, y: np.linalg.lstsq(x, y)[0], lambda w, x: x @ w)
    experiment = js.Experiment(learner, Table(X + 6 * Y[:, None] - 3, Y), 20)
    assert not js.run(experiment, M.Gap(4), 2)["risk"].failed


@pytest.mark.parametrize(("step", "first"), [(PCA(), "entry 0"), (StandardScaler(), "a")])
@pytest.mark.slow
def test_components_do_not_take_the_names_of_columns(step, first):
    learner = here(make_pipeline(step, Lasso(0.1)), summary=lambda fitted: fitted[-1].coef_)
    rows = pd.DataFrame(X, columns=[*"abc"]), AMOUNTS
    fits = js.refit(learner, rows, js.designs.Halves(), trials=4, progress=False)
    assert first in fits.selection().frequencies.index


def test_an_outlier_detector_is_scored_as_the_classifier_that_it_is():
    y = 1 - 2 * Y
    found, fitted, _, test = first_trial(OneClassSVM(nu=0.3), [M.Score(), M.Gap()], y, classes=2)
    right = metrics.roc_auc_score(y[test], fitted.decision_function(X[test]))
    assert found["auc"] == pytest.approx(right)
    assert found["risk"] == pytest.approx((fitted.predict(X[test]) != y[test]).mean())


def test_an_outlier_detector_is_refused_labels_that_it_would_never_predict():
    learner = here(make_pipeline(StandardScaler(), EllipticEnvelope()))
    with pytest.raises(ValueError, match="-1 for an outlier"):
        js.run(js.Experiment(learner, Table(X, Y), 60), M.Score(), 2)
    assert js.Experiment(learner, Table(X), 60).learner.declaration.revision == 0


NARROWED = make_pipeline(SelectKBest(f_regression, k=3), RFE(Ridge(), n_features_to_select=1))
VARYING_STUMP = make_pipeline(VarianceThreshold(), DecisionTreeRegressor(max_depth=1))
WIDE = pd.DataFrame(np.c_[np.zeros(120), X, AMOUNTS[::-1]], columns=[*"abcde"])
BY_LAST = WIDE["e"] + 0.01 * X[:, 0]


@pytest.mark.parametrize(
    ("estimator", "summary", "right"),
    [
        (NARROWED, lambda fitted: fitted[-1].support_, np.arange(5) == 4),
        (NARROWED, lambda fitted: fitted[-1].get_support(indices=True), [4]),
        (NARROWED, lambda fitted: fitted[-1].get_feature_names_out(), ["x4"]),
        (NARROWED, lambda fitted: fitted[-1].inverse_transform([[2.0]]), [[0, 0, 0, 0, 2]]),
        (NARROWED, lambda f: f[0].get_support(indices=True)[f[1].support_], [4]),
        (NARROWED, lambda fitted: fitted[0].scores_ > 1e4, np.arange(5) == 4),
        (GridSearchCV(NARROWED, {}, cv=2), lambda f: f.best_estimator_[1].get_support(True), [4]),
        (make_pipeline(VarianceThreshold(), Lasso(0.1)), lambda f: f[1].coef_.nonzero()[0], [4]),
        (VARYING_STUMP, lambda fitted: fitted[1].feature_importances_, [0, 0, 0, 0, 1]),
    ],
)
def test_a_step_after_a_selector_picks_among_all_the_columns(estimator, summary, right):
    learner = here(estimator, summary=summary)
    fitter = EstimatorFitter(estimator, [], summary, "predict", (), {}, frozenset(), *[False] * 3)
    assert_array_equal(fitter.summarise(clone(estimator).fit(WIDE, BY_LAST)), right)
    assert learner.declaration.revision == 1


def test_the_second_selector_of_a_pipeline_names_the_right_feature():
    learner = here(NARROWED, summary=lambda fitted: fitted[-1].get_support(indices=True))
    fits = js.refit(learner, (WIDE.iloc[:, 1:], BY_LAST), js.designs.Halves(), trials=4)
    assert fits.selection().selected(1) == ["e"]


@pytest.mark.parametrize("estimator", [LogisticRegression(C=np.inf, max_iter=500), GaussianNB()])
@pytest.mark.slow
def test_the_slope_keeps_fits_whose_probabilities_have_rounded(estimator):
    x, y = datasets.load_breast_cancer(return_X_y=True)
    x, rounded = StandardScaler().fit_transform(x), False
    result = js.run(
        js.Experiment(here(estimator), Table(x, y), 100), M.Score("calibration_slope"), 8
    )
    for trial, found in enumerate(result.samples["calibration_slope"]):
        train = np.asarray(result.replay(trial).sample.ids)
        fitted, test = clone(estimator).fit(x[train], y[train]), np.setdiff1d(range(569), train)
        if hasattr(fitted, "coef_"):
            logits = fitted.decision_function(x[test])
        else:
            logits = np.diff(fitted.predict_log_proba(x[test]))[:, 0]
        rounded |= not fitted.predict_proba(x)[range(569), y].astype(np.float32).all()
        line = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10)
        assert found == pytest.approx(line.fit(logits[:, None], y[test]).coef_[0, 0], 1e-2)
    assert rounded


@pytest.mark.slow
def test_a_function_of_scores_is_given_the_decision_function():
    found, fitted, _, test = first_trial(RidgeClassifier(), M.Score(metrics.roc_auc_score))
    right = metrics.roc_auc_score(Y[test], fitted.decision_function(X[test]))
    assert found["roc_auc_score"] == pytest.approx(right)
    fits = js.refit(here(RidgeClassifier()), (X, Y), trials=4)
    right = metrics.roc_auc_score(Y, RidgeClassifier().fit(X, Y).decision_function(X))
    assert fits.optimism(metrics.roc_auc_score).apparent.value == pytest.approx(right)


@pytest.mark.slow
def test_a_function_counts_each_stratum_for_its_share():
    experiment = js.Experiment(js.learners.Mean(), Table(X, Y, stratify=True), 5)
    result = js.run(experiment, M.Score(metrics.accuracy_score, decisions=True), 2)
    assert result["train_accuracy_score"].value == pytest.approx(0.75)


@pytest.mark.parametrize("columns", [[0], slice(1, None), np.arange(2), [np.int64(1)]])
def test_columns_are_not_picked_by_number_once_an_identifier_has_left(columns):
    def picking(columns):
        return here(make_pipeline(make_column_transformer(("passthrough", columns)), Ridge()))

    frame = pd.DataFrame({"id": range(120), "a": X[:, 0], "b": X[:, 1]})
    with pytest.raises(ValueError, match="have moved"):
        js.Experiment(picking(columns), (frame, AMOUNTS), 60)
    js.Experiment(picking(["a"]), (frame, AMOUNTS), 60)
    js.Experiment(picking(columns), (frame[["a", "b"]], AMOUNTS), 60)


@pytest.mark.slow
def test_a_group_of_another_size_moves_no_other_rows_draws():
    """Only the first 20 rows that it is given count, and the last group is never among them."""
    learner = numpy_learner(lambda rng, x, y: rng.random(20) @ y[:20])
    groups = np.repeat(np.arange(40), np.tile([1, 3, 5, 3], 10))
    table = Table(X, AMOUNTS, groups=groups)
    result = js.run(js.Experiment(learner, table, 20), M.Stability(4), 12, progress=False)
    assert result["max_prediction_change"].value == 0
    found = js.influence(learner, table, ReplaceOne(), rows=[0, 1, 2], trials=3)
    assert not found["prediction_change"].any()


@pytest.mark.slow
def test_a_shuffle_that_moves_a_fit_as_far_as_a_row_does_is_refused():
    """Its noise doubled the change, which is 0.0041 with the row at weight 0."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3))
    rows = x, x[:, 0] + rng.normal(size=400)
    experiment = js.Experiment(here(linear_model.SGDRegressor()), rows, 300)
    with pytest.raises(ValueError, match="noise of its seed"):
        js.run(experiment, M.Stability(4, RemoveOne()), 2, progress=False)


def from_a_start_and_a_draw_by_size(rng, x, y):
    """As in a network, the start adds far more noise than the order of the rows."""
    return y.mean() + 10 * rng.normal() + rng.normal(size=len(y))[-1]


@pytest.mark.slow
def test_redrawing_is_refused_beside_a_larger_noise_that_is_kept():
    def removal(fit):
        experiment = js.Experiment(numpy_learner(fit), Table(X, AMOUNTS), 100)
        return js.run(experiment, M.Stability(4, RemoveOne()), 2, progress=False)

    with pytest.raises(ValueError, match="noise of its seed"):
        removal(from_a_start_and_a_draw_by_size)
    noisy_count = removal(lambda rng, x, y: len(y) + 10 * rng.normal())
    assert noisy_count["prediction_change"].value == pytest.approx(1, abs=1e-4)


@pytest.mark.slow
def test_a_group_of_another_size_that_changes_every_draw_is_refused():
    learner = numpy_learner(from_a_start_and_a_draw_by_size)
    table = Table(X, AMOUNTS, groups=np.repeat(np.arange(60), np.tile([1, 3], 30)))
    with pytest.raises(ValueError, match="noise of its seed"):
        js.run(js.Experiment(learner, table, 50), M.Stability(4), 2, progress=False)


class Descent(sklearn.base.RegressorMixin, sklearn.base.BaseEstimator):
    def __init__(self, steps=3):
        self.steps = steps

    def fit(self, x, y):
        self.level_ = y.mean() * (1 - 0.5**self.steps)
        return self

    def predict(self, x):
        return np.full(len(x), self.level_)


def test_a_setting_named_steps_makes_no_pipeline():
    found, fitted, _, test = first_trial(Descent(), M.Gap(), AMOUNTS)
    assert found["risk"] == pytest.approx(np.abs(AMOUNTS[test] - fitted.level_).mean(), 1e-5)
