"""Padding never reaches the host, and no inner cross-validation parts a group."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import Lasso, LassoCV, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.neighbors import KNeighborsClassifier

import jaxstab as js
from jaxstab.core.data import only
from jaxstab.learners import Sklearn

RNG, KEY = np.random.default_rng(0), jax.random.key(0)
GROUPS = RNG.permutation(np.arange(120) // 3)
X = RNG.normal(size=(40, 30)).astype(np.float32)[GROUPS]
Y = (RNG.random(40) < 0.5).astype(int)[GROUPS]
BINARY = js.Domain(whole_labels=True, classes=2)


class Unseen(ClassifierMixin, BaseEstimator):
    """Raises if it is asked about a row that it was trained on."""

    def __init__(self, setting=0):
        self.setting = setting

    def fit(self, x, y):
        self.seen_, self.classes_ = x[:, 0], np.unique(y)
        return self

    def predict_proba(self, x):
        assert not np.isin(x[:, 0], self.seen_).any(), "a leak"
        return np.full((len(x), 2), 0.5)

    def predict(self, x):
        return self.predict_proba(x).argmax(1)


def search(estimator, grid, cv=None):
    return GridSearchCV(estimator, grid, cv=cv, error_score="raise")


SPLITTING = {
    "nested": StackingClassifier([("inner", search(Unseen(), {"setting": [0]}, 2))], cv=3),
    "default": search(Unseen(), {"setting": [0, 1]}),
    "splitter": search(Unseen(), {"setting": [0]}, KFold(3, shuffle=True)),
    "by group": search(Unseen(), {"setting": [0]}, GroupKFold(3)),
    "calibrated": CalibratedClassifierCV(Unseen(), cv=3),
}


@pytest.mark.parametrize("name", SPLITTING)
@pytest.mark.quick_cases(0)
def test_no_inner_fold_parts_a_group(name):
    learner = Sklearn(SPLITTING[name])

    def predicted(groups):
        rows = js.Dataset(X, Y, groups=groups, domain=BINARY)
        return learner.predict(learner.fit(KEY, rows), X[:2] + 1)

    assert np.isfinite(predicted(GROUPS)).all()
    assert np.isnan(predicted(None)).all()


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [LassoCV(tol=1e-2), RidgeCV([1e-3, 1e4])])
def test_copies_of_noise_do_not_make_a_penalty_look_harmful(estimator):
    learner = Sklearn(estimator, summary=lambda fitted: fitted.alpha_)
    apart, together = (
        learner.declaration.summary(learner.fit(KEY, js.Dataset(X, 1.0 * Y, groups=groups)))[0]
        for groups in (None, GROUPS)
    )
    assert together > 10 * apart


def test_padding_is_dropped_and_brings_no_weights():
    present = RNG.random(120) < 0.6

    class Unweighted(Ridge):
        def fit(self, x, y, sample_weight=None):
            assert sample_weight is None
            return super().fit(x, y)

    learner = Sklearn(Unweighted(), processes=False)
    model = learner.fit(KEY, only(js.Dataset(X, 1.0 * Y), present))
    expected = Ridge().fit(X[present].astype(float), Y[present]).predict(X)
    assert_allclose(learner.predict(model, X), expected, atol=1e-5)


@pytest.mark.slow
def test_uneven_groups_with_weights_match_a_plain_fit():
    groups, weights = RNG.integers(30, size=120), RNG.random(120) + 0.5
    table = js.distributions.Table(X, X[:, 0] + Y, groups=groups, weights=weights)
    result = js.run(js.Experiment(Sklearn(Lasso(0.1)), table, 12), js.measures.Gap(), 2)
    rows = result.replay(1).sample
    ids = np.asarray(rows.ids)[np.asarray(rows.present)]
    x, y = X[ids].astype(float), (X[:, 0] + Y)[ids]
    errors = np.abs(Lasso(0.1).fit(x, y, weights[ids]).predict(x) - y)
    expected = np.average(errors, weights=weights[ids])
    assert result.samples["train_risk"][1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_a_search_on_patients_does_not_choose_to_memorise():
    estimator = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1]}, cv=4)
    learner = Sklearn(estimator, summary=lambda fitted: fitted.best_score_)
    trial = js.replay(js.Experiment(learner, js.distributions.Table(X, Y, groups=GROUPS), 36), 0)
    assert learner.declaration.summary(trial.model).parameters < 0.5 + 3 * 0.5 / 6
