import os
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, linear_model, neighbors
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

import jaxstab as js
from jaxstab.learners import Sklearn

MEASURES = [js.measures.Gap(), js.measures.Stability(32)]
DIABETES, WINE = datasets.load_diabetes(return_X_y=True), datasets.load_wine(return_X_y=True)
MATCHES = {
    "ridge": (js.learners.Ridge(0.01, intercept=True), linear_model.Ridge(80 * 0.01 / 2)),
    "knn": (js.learners.KNN(5), neighbors.KNeighborsRegressor(5)),
    "knn classes": (js.learners.KNN(5), neighbors.KNeighborsClassifier(5)),
}


@pytest.mark.parametrize("name", MATCHES)
@pytest.mark.slow
def test_on_the_same_rows_native_and_adapter_match_scikit_learn(name):
    native, estimator = MATCHES[name]
    table = js.distributions.Table(DIABETES[0], DIABETES[1].astype(int))
    if name == "knn classes":
        table = js.distributions.Table(*WINE, classes=3)
    ours, adapted = (
        js.run(js.Experiment(learner, table, 80, js.losses.Squared()), MEASURES, 5, batch_size=1)
        for learner in (native, Sklearn(estimator))
    )
    for quantity in ours:
        assert_allclose(ours.samples[quantity], adapted.samples[quantity], rtol=2e-3, atol=1e-6)
    rows = ours.replay(3).sample
    x, y = np.asarray(rows.x, float), np.asarray(rows.y, float)
    estimator.fit(x, y)
    if name == "knn classes":
        risk = ((estimator.predict_proba(x) - np.eye(3)[y.astype(int)]) ** 2).sum(1).mean() / 2
    else:  # the labels are integers, and the predictions are not
        assert (estimator.predict(x) % 1).any()
        risk = ((estimator.predict(x) - y) ** 2).mean()
    for result in (ours, adapted):
        assert result.samples["train_risk"][3] == pytest.approx(risk, rel=1e-5)


class Seeds(RegressorMixin, BaseEstimator):
    """Predicts the seeds that it was given, and how often it has been fitted."""

    def __init__(self, inner=None, cv=None, random_state=7):
        self.inner, self.cv, self.random_state = inner, cv, random_state

    def fit(self, x, y):
        self.fits_ = getattr(self, "fits_", 0) + 1
        return self

    def predict(self, x):
        parts = self, self.inner[-1], self.cv
        return np.array([*(part.random_state % 2**20 for part in parts), self.fits_])


def test_each_fit_is_a_fresh_clone_with_every_nested_seed_from_the_key():
    inner = make_pipeline(StandardScaler(), DecisionTreeClassifier())
    estimator = Seeds(inner, KFold(shuffle=True))
    learner, x = Sklearn(estimator), jnp.zeros((4, 1))
    seen = jax.jit(lambda key, y: learner.predict(learner.fit(key, js.Dataset(x, y)), x))
    first, same_key, other = (
        np.asarray(seen(jax.random.key(seed), jnp.full(4, y)))
        for seed, y in ((0, 0), (0, 1), (1, 0))
    )
    assert_array_equal(first, same_key)
    assert len({*first[:3], *other[:3]}) == 6
    assert first[3] == other[3] == 1
    assert (estimator.random_state, inner[-1].random_state) == (7, None)


def test_a_fit_that_raises_is_counted_with_its_message():
    table = js.distributions.Table(WINE[0][:, :2], np.arange(178) % 5 == 0)
    learner = pickle.loads(pickle.dumps(Sklearn(linear_model.LogisticRegression())))
    with pytest.warns(js.FailedTrialsWarning, match="ValueError: .*2 classes"):
        result = js.run(js.Experiment(learner, table, 4), js.measures.Gap(), 12, batch_size=4)
    one_class = [np.ptp(np.asarray(result.replay(i).sample.y)) == 0 for i in range(12)]
    assert_array_equal(np.isnan(result.samples["risk"]), one_class)
    assert 0 < result["risk"].failed < 12


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier(), LinearSVC(C=100)])
def test_a_class_that_the_sample_lacks_keeps_its_column(estimator):
    x, learner = jnp.array([[[-1.0]], [[1.0]]]), Sklearn(estimator)
    rows = js.Dataset(x, jnp.array([0, 2]), domain=js.Domain(whole_labels=True, classes=3))
    assert_array_equal(learner.predict(learner.fit(jax.random.key(0), rows), x), np.eye(3)[::2])


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (linear_model.Ridge, r"call it: Ridge\("),
        (StandardScaler(), "End a pipeline with a predictor"),
        (make_pipeline(linear_model.Ridge(alpha=-1)), "'alpha' parameter"),
        (linear_model.Ridge(), "is no classifier"),
    ],
)
def test_mistakes_are_named(estimator, message):
    with pytest.raises(ValueError, match=message):
        js.Experiment(Sklearn(estimator), js.distributions.Table(*WINE, classes=3), 20)


class Fragile(ExtraTreeClassifier):
    def fit(self, x, y):
        if x[0, 0] > 2:
            os._exit(9)
        return super().fit(x, y)


@pytest.mark.slow
def test_workers_give_the_same_numbers_and_a_crash_is_a_counted_failure():
    def run(learner):
        data = js.distributions.GaussianClasses(2)
        return js.run(js.Experiment(learner, data, 30), js.measures.Gap(8), 40)

    expected = run(js.learners.Sklearn(ExtraTreeClassifier(), processes=False)).samples["risk"]
    with pytest.warns(js.FailedTrialsWarning, match="ended with status 9"):
        found = run(js.learners.Sklearn(Fragile())).samples["risk"]
    finished = ~np.isnan(found)
    assert 20 < finished.sum() < 40
    assert (found == expected)[finished].all()
