"""Metrics of a whole set, against scikit-learn's."""

import jax
import numpy as np
import pytest
from scipy.special import expit, logsumexp
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import jaxstab as js
from jaxstab.core.loss import Outputs
from jaxstab.measures.metrics import metric_of

D, L, M = js.distributions, js.learners, js.measures


def slope(y, p, sample_weight):
    fit = LogisticRegression(C=1e12, tol=1e-12).fit(np.log(p / (1 - p))[:, None], y, sample_weight)
    return fit.coef_.item()


def decided(metric, **fixed):
    return lambda y, p, **w: metric(y, p >= 0.5 if p.ndim == 1 else p.argmax(1), **fixed, **w)


def one_hot(metric):
    return lambda y, p, **w: metric(np.eye(3)[y], p, **w)


def computed(name, y, prediction, classes, weights=None):
    rows = js.Dataset(y, y, weights=weights, domain=js.Domain(classes=classes))
    return jax.jit(metric_of(name))(rows, Outputs(np.float32(prediction)))


@pytest.mark.parametrize(
    ("name", "classes", "reference"),
    [
        ("auc", 2, sk.roc_auc_score),
        ("auc", 3, one_hot(sk.roc_auc_score)),
        ("average_precision", 2, sk.average_precision_score),
        ("average_precision", 3, one_hot(sk.average_precision_score)),
        ("brier", 2, sk.brier_score_loss),
        ("brier", 3, lambda y, p, **w: 3 * one_hot(sk.mean_squared_error)(y, p, **w)),
        ("f1", 2, decided(sk.f1_score)),
        ("f1", 3, decided(sk.f1_score, average="macro")),
        ("accuracy", 2, decided(sk.accuracy_score)),
        ("balanced_accuracy", 3, decided(sk.balanced_accuracy_score)),
        ("calibration_slope", 2, slope),
        (
            "calibration_slope",
            None,
            lambda y, p, **w: np.polyfit(p, y, 1, w=w["sample_weight"] ** 0.5)[0],
        ),
        ("r2", None, sk.r2_score),
    ],
)
def test_a_metric_matches_its_reference_with_ties_and_weights(name, classes, reference):
    rng = np.random.default_rng(0)
    votes = rng.integers(1, 4, (200, classes or 2))
    chances = votes / votes.sum(1, keepdims=True)
    y = (rng.random(200)[:, None] > chances.cumsum(1)).sum(1)
    p, weights = chances if classes == 3 else chances[:, 1], rng.integers(4, size=200) / 3
    value, defined = computed(name, y, p, classes, weights)
    assert defined
    assert value == pytest.approx(reference(y, p, sample_weight=weights), abs=2e-5)


@pytest.mark.parametrize(
    ("name", "y", "p"),
    [
        ("auc", [1, 1, 1, 1], [0.1, 0.2, 0.3, 0.4]),
        ("f1", [0, 0, 0, 0], [0.1, 0.2, 0.3, 0.4]),
        ("calibration_slope", [0, 0, 1, 1], [0.1, 0.2, 0.2, 0.4]),
    ],
)
def test_a_metric_without_a_value_is_undefined(name, y, p):
    assert not computed(name, np.array(y), p, 2).valid


def test_a_slope_skips_certain_rows_that_are_right_and_fails_on_one_that_is_wrong():
    y, p = np.array([0, 1, 0, 1, 1, 0]), np.array([0.2, 0.3, 0.6, 0.9, 1, 0])
    found = computed("calibration_slope", y, p, 2)
    assert found.valid
    assert found.value == pytest.approx(slope(y[:4], p[:4], None), abs=1e-3)
    refuted = computed("calibration_slope", np.r_[y[:4], 0, 0], p, 2)
    assert refuted.valid
    assert np.isnan(refuted.value)


def test_scores_that_round_to_one_probability_are_still_ranked():
    y, score = np.array([0, 1, 0, 1]), np.float32([30, 40, 50, 60])
    rows = js.Dataset(y, y, domain=js.Domain(classes=2))
    assert metric_of("auc")(rows, Outputs(jax.nn.sigmoid(score), score)).value == 0.75


@pytest.mark.slow
def test_a_run_agrees_with_a_function_on_the_host():
    rng = np.random.default_rng(0)
    x, person = rng.normal(size=(90, 2)), rng.integers(40, size=90)
    table = D.Table(x, x[:, 0] + rng.normal(size=90) > 0, groups=person)
    measures = [M.Score("auc"), M.Score(sk.roc_auc_score), M.Score("brier")]
    found = js.run(js.Experiment(L.KNN(3), table, 15), measures, 6).samples
    for name in "train_{}", "{}", "{}_gap":
        np.testing.assert_allclose(
            found[name.format("auc")], found[name.format("roc_auc_score")], atol=1e-6
        )
    np.testing.assert_allclose(found["auc_gap"], found["train_auc"] - found["auc"], atol=1e-6)
    np.testing.assert_allclose(found["brier_gap"], found["brier"] - found["train_brier"], atol=1e-6)


@pytest.mark.slow
def test_undefined_trials_are_counted_and_failed_ones_apart():
    table = D.Table(np.arange(40), np.arange(40) < 4)
    result = js.run(js.Experiment(L.Mean(), table, 5), M.Score("auc"), 2000)
    lacking = np.prod(np.arange(32, 37) / np.arange(36, 41))
    assert abs(result["train_auc"].undefined / 2000 - lacking) < 4 * 0.5 / np.sqrt(2000)
    assert (result["auc"].value, result["auc"].failed) == (0.5, 0)
    broken = L.from_functions(lambda key, x, y: y.sum(), lambda ones, x: x[:, 0] * 0 / ones)
    with pytest.warns(js.FailedTrialsWarning):
        failing = js.run(js.Experiment(broken, table, 5), M.Score("auc"), 2000)["train_auc"]
    assert (failing.failed, failing.undefined) == (result["train_auc"].undefined, 0)


@pytest.mark.slow
def test_a_function_that_wants_classes_says_so():
    experiment = js.Experiment(L.KNN(3), D.GaussianClasses(2), 20)
    with pytest.raises(ValueError, match="decisions=True"):
        js.run(experiment, M.Score(sk.f1_score, test_size=30), 3)
    with pytest.warns(RuntimeWarning) as caught:
        js.run(experiment, M.Score(sk.f1_score, test_size=30, greater_is_better=True), 3)
    assert any("decisions=True" in str(each.message) for each in caught)
    found = js.run(
        experiment,
        [M.Score(sk.f1_score, test_size=30, decisions=True), M.Score("f1", test_size=30)],
        3,
    )
    np.testing.assert_allclose(found.samples["f1"], found.samples["f1_score"], atol=1e-6)


@pytest.mark.parametrize(
    ("metric", "message"),
    [("aucc", "auc"), ("auc", "are regression targets"), (3, "metric")],
)
def test_a_metric_that_does_not_apply_is_refused(metric, message):
    with pytest.raises(ValueError, match=message):
        js.run(js.Experiment(L.Mean(), D.LinearGaussian(2), 20), M.Score(metric), 2)


@pytest.mark.parametrize(
    ("metric", "classes", "higher"),
    [
        (M.Score(sk.mean_squared_error), None, False),
        (M.Score(sk.mean_poisson_deviance), None, False),
        (M.Score(lambda y, p: np.abs(y - p).max()), None, False),
        (M.Score(sk.explained_variance_score), None, True),
        (M.Score(lambda y, p: (np.abs(y - p) > 50).mean()), None, False),
        (M.Score(lambda y, p: (np.abs(y - p) < 50).mean()), None, True),
        (M.Score(lambda y, p: np.corrcoef(y, p)[0, 1]), None, True),
        (M.Score(sk.mean_squared_error, greater_is_better=True), None, True),
        (M.Score(sk.log_loss), 2, False),
        (M.Score(sk.log_loss), 3, False),
        (M.Score(sk.roc_auc_score), 2, True),
        (M.Score(sk.recall_score, decisions=True), 2, True),
        (M.Score(sk.zero_one_loss, decisions=True), 3, False),
    ],
)
def test_a_function_shows_which_way_is_better(metric, classes, higher):
    table = D.Table(np.arange(12.0), np.arange(12) % classes if classes else np.arange(12) / 5)
    table = D.Table(table.x, table.y, classes=classes)
    _, test, gap = metric.quantities(js.Experiment(L.KNN(1), table, 6)).values()
    assert (test.worst == "smallest", gap.meaning.startswith("train_")) == (higher, higher)


def test_an_error_has_the_gap_of_the_loss():
    experiment = js.Experiment(
        L.Mean(), D.Table(np.zeros(9), np.arange(9) / 2), 3, js.losses.Squared()
    )
    found = js.run(experiment, [M.Score(sk.mean_squared_error, name="mse"), M.Gap()], 8).samples
    np.testing.assert_allclose(found["mse_gap"], found["gap"], atol=1e-5)


@pytest.mark.parametrize("function", [lambda y, p: (p - y).mean(), lambda y, p: y.mean()])
def test_a_function_with_no_better_way_claims_no_overfitting(function):
    experiment = js.Experiment(L.KNN(1), D.LinearGaussian(1), 6)
    assert M.Score(function).quantities(experiment)["score_gap"].meaning == "train_score − score"


SCORES, LABELS = np.float32([-2, 3, 19, 20, 21, 25]), np.array([0, 1, 0, 1, 0, 1])


@pytest.mark.parametrize(
    ("function", "outputs", "exact"),
    [
        (sk.roc_auc_score, js.losses.Hinge().outputs, 6 / 9),
        (sk.roc_auc_score, js.losses.Logistic().outputs, 6 / 9),
        (
            sk.log_loss,
            js.losses.Logistic().outputs,
            np.logaddexp(0, (1 - 2 * LABELS) * SCORES).mean(),
        ),
        (sk.roc_auc_score, lambda s: Outputs(np.float32(expit(np.outer(s, [-1, 1])))), 6 / 9),
    ],
)
def test_a_function_gets_no_ties_from_clipping_or_rounding(function, outputs, exact):
    rows = js.Dataset(LABELS, LABELS, domain=js.Domain(classes=2))
    assert metric_of(function)(rows, outputs(SCORES)).value == pytest.approx(exact, rel=1e-5)


@pytest.mark.parametrize("learner", [L.Ridge(), L.SGD(js.losses.Hinge(), 4, 0.1)])
def test_a_slope_on_the_logit_needs_probabilities(learner):
    experiment = js.Experiment(learner, D.GaussianClasses(1), 6)
    with pytest.raises(ValueError, match="calibration_slope needs probabilities"):
        M.Score("calibration_slope").quantities(experiment)


def test_a_prediction_without_a_logit_fails_the_slope():
    found = computed("calibration_slope", np.array([0, 1, 0, 1]), [0.2, 0.3, 0.6, 1.1], 2)
    assert (bool(found.valid), bool(np.isnan(found.value))) == (True, True)


def test_a_subclass_that_trains_on_the_logistic_loss_has_a_slope():
    class Own(L.LogisticRegression):
        def fit(self, key, sample):
            return super().fit(key, sample)

    experiment = js.Experiment(Own(0.1), D.GaussianClasses(1), 6)
    assert "calibration_slope" in M.Score("calibration_slope").quantities(experiment)


def overconfident(kind):
    """A learner whose probabilities float32 rounds to 0 and 1, and its fit in plain float64."""
    if kind == "built in":
        learner = L.GD(js.losses.CrossEntropy(), steps=1, learning_rate=30.0)

        def chances(trial, x):
            weights = np.float64(jax.tree.leaves(trial.model)[0])
            scores = x @ weights
            others = [logsumexp(np.delete(scores, k, 1), 1) for k in range(3)]
            return scores - np.transpose(others)  # the logits, which even float64 would round

        return learner, chances

    def fit(rng, x, y):
        return GaussianNB().fit(x, y)

    def predict(model, x):
        return model.predict_proba(x)

    learner = L.from_functions(fit, predict, host=True, processes=False)
    if kind == "estimator":
        learner = L.Sklearn(GaussianNB(), processes=False)
    return learner, lambda trial, x: predict(
        fit(None, np.float64(trial.sample.x), trial.sample.y), x
    )


@pytest.mark.parametrize(
    ("kind", "classes"), [("built in", 3), ("estimator", 3), ("NumPy", 3), ("NumPy", 2)]
)
def test_rounded_probabilities_tie_no_ranks(kind, classes):
    rng = np.random.default_rng(0)
    y = np.arange(360) % classes
    x = np.float64(np.float32(rng.normal(size=(360, 12)) + np.eye(12)[y]))
    learner, chances = overconfident(kind)
    table = D.Table(x[:60], y[:60], classes=classes, stratify=True)
    experiment = js.Experiment(learner, table, n=3 * classes, dtype="float32")
    x, y = x[60:], y[60:]

    def own(y, p, sample_weight=None):
        return sk.average_precision_score(y if classes == 2 else np.eye(3)[y], p)

    measures = [M.Score(each, on=(x, y)) for each in ("auc", "average_precision", own)]
    found = js.run(experiment, measures, 2).samples
    p = chances(js.replay(experiment, 0), x)
    given = expit(p) if kind == "built in" else p
    assert np.count_nonzero(np.float32(given) == 1) > 20
    labels, at = (y, 1) if classes == 2 else (np.eye(3)[y], slice(None))
    expected = [sk.roc_auc_score(labels, p[:, at])]
    expected += [sk.average_precision_score(labels, each[:, at]) for each in (p, given)]
    names = "auc", "average_precision", "own"
    np.testing.assert_allclose([found[name][0] for name in names], expected, atol=1e-4)
