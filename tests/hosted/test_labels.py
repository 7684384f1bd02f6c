"""An estimator reads the labels as it does in a plain loop, or they are refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier
from sklearn.tree import DecisionTreeClassifier

import jaxstab as js
from jaxstab.distributions import Table
from jaxstab.learners import Sklearn

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2))
SIGNAL = X[:, 0] + RNG.normal(size=60)
TWO, THREE = (SIGNAL > 0.5).astype(int), np.digitize(SIGNAL, [-0.5, 0.5])
CASE = pd.Categorical.from_codes(TWO, ["control", "case"], ordered=True)
GRADE = pd.Categorical.from_codes(THREE, ["low", "mid", "high"], ordered=True)


def predicted(estimator, y):
    return js.fit(Sklearn(estimator, processes=False), (X, y), seed=0).predict(X)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (GaussianNB(priors=[0.9, 0.1]), CASE),
        (GaussianNB(priors=[0.7, 0.2, 0.1]), GRADE),
        (DecisionTreeClassifier(max_depth=1, monotonic_cst=[1, 0]), CASE),
    ],
)
def test_a_setting_by_position_follows_the_sorted_labels(estimator, y):
    plain = clone(estimator).fit(X, y)
    chances = pd.DataFrame(plain.predict_proba(X), columns=plain.classes_)[y.categories].to_numpy()
    assert_allclose(predicted(estimator, y), chances[:, 1] if y is CASE else chances, atol=1e-6)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        *((KNeighborsClassifier(2), y) for y in (CASE, GRADE, CASE.rename_categories([2, 1]))),
        (FixedThresholdClassifier(GaussianNB(), threshold=0.2), CASE),
    ],
)
def test_ties_and_thresholds_follow_the_sorted_labels(estimator, y):
    learner = Sklearn(estimator, processes=False)
    trial = js.replay(js.Experiment(learner, Table(X, y), 30), 0)
    ids, named = np.asarray(trial.sample.ids), learner.outputs(trial.model, trial.sample).decision
    assert [*y.categories[np.asarray(named)]] == [*estimator.fit(X[ids], y[ids]).predict(X[ids])]


def test_a_scorer_still_takes_the_last_category_for_positive():
    grid, estimator = {"priors": [[0.001, 0.999], [0.999, 0.001]]}, GaussianNB()
    plain = GridSearchCV(estimator, grid, scoring=make_scorer(f1_score, pos_label="case"), cv=2)
    found = predicted(GridSearchCV(estimator, grid, scoring="f1", cv=2), CASE)
    assert_allclose(found, plain.fit(X, CASE).predict_proba(X)[:, 0], atol=1e-6)
    plain.scoring = make_scorer(f1_score, pos_label=0)
    assert_allclose(predicted(plain, CASE), plain.fit(X, TWO).predict_proba(X)[:, 1], atol=1e-6)


class Share(ClassifierMixin, BaseEstimator):
    def fit(self, x, y):
        self.classes_, self.share_ = np.array([0, 1]), y.mean()
        return self

    def predict_proba(self, x):
        return np.tile([1 - self.share_, self.share_], (len(x), 1))

    def predict(self, x):
        return self.predict_proba(x).argmax(1)


def test_code_that_names_classes_by_number_gets_them_in_the_categorys_order():
    assert_allclose(predicted(Share(), CASE), TWO.mean(), atol=1e-6)
    assert_allclose(predicted(DummyClassifier(strategy="constant", constant=1), CASE), 1)


def test_labels_that_sort_otherwise_name_another_computation():
    learner = Sklearn(GaussianNB(priors=[0.9, 0.1]))
    one, other = (
        js.Experiment(learner, Table(X, y), 30)._further_settings()
        for y in (CASE, CASE.rename_categories(["no", "yes"]))
    )
    assert one != other


@pytest.mark.parametrize("loss", [None, js.losses.ZeroOne()])
@pytest.mark.parametrize(
    "estimator", [LabelSpreading(), make_pipeline(SelfTrainingClassifier(GaussianNB()))]
)
def test_rows_without_a_label_are_no_class(estimator, loss):
    for y in np.where(X[:, 1] > 0, TWO, -1), 2 * TWO - 1:
        with pytest.raises(ValueError, match="takes the label -1 for none"):
            js.Experiment(Sklearn(estimator), Table(X, y), 30, loss)
    js.Experiment(Sklearn(estimator), Table(X, TWO), 30, loss)


@pytest.mark.parametrize("classes", [None, 2])
def test_several_labels_a_row_get_advice_that_works(classes):
    table = Table(X, X > 0, classes=classes)
    with pytest.raises(ValueError, match=r"one class per row.*from_functions"):
        js.Experiment(Sklearn(KNeighborsClassifier()), table, 30)
    learner = js.learners.from_functions(
        lambda rng, x, y: KNeighborsClassifier(1).fit(x, y),
        lambda fit, x: fit.predict(x),
        host=True,
    )
    trial = js.replay(js.Experiment(learner, table, 30), 0)
    assert_allclose(trial.fit.predictions(trial.sample), trial.sample.y)


def test_bins_without_names_are_classes_in_their_order():
    bins = pd.cut(SIGNAL, [-10, -0.5, 0.5, 10])
    trained = js.fit(Sklearn(GaussianNB(), processes=False), (X, bins), seed=0)
    assert trained.classes == tuple(map(str, bins.categories))
    assert_allclose(trained.predict(X), GaussianNB().fit(X, bins.codes).predict_proba(X), atol=1e-6)


def test_a_fit_that_fails_on_the_host_gives_no_model():
    with pytest.raises(ValueError, match=r"The fit failed.*priors"):
        js.fit(Sklearn(GaussianNB(priors=[0.5, 0.6]), processes=False), (X, TWO), seed=0)


@pytest.mark.parametrize("wrap", [lambda each: each, CalibratedClassifierCV])
def test_a_frozen_classifier_gets_the_text_that_it_was_fitted_on(wrap):
    frozen = pytest.importorskip("sklearn.frozen")
    y = np.where(X[:, 0] > np.median(X[:, 0]), "ill", "well")
    estimator = wrap(frozen.FrozenEstimator(GaussianNB().fit(X[::2], y[::2])))
    expected = clone(estimator).fit(X, y).predict_proba(X)[:, 1]
    assert_allclose(predicted(estimator, y), expected, atol=1e-6)
