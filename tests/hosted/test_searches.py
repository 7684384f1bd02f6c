"""A search over several estimators is measured by the one that it picks."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import jaxstab as js
from jaxstab.distributions import Table
from jaxstab.learners import Sklearn

M, RNG = js.measures, np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
AMOUNTS = X.sum(1) + RNG.normal(size=120)
Y, WEIGHTS = (AMOUNTS > 0).astype(int), RNG.uniform(1, 3, 120)


def search(steps, grid, **options):
    return GridSearchCV(Pipeline([*steps.items()]), grid, cv=2, **options)


def first_trial(estimator, table, measures):
    result = js.run(js.Experiment(Sklearn(estimator, processes=False), table, 60), measures, 2)
    train = np.asarray(result.replay(0).sample.ids)
    values = {name: each[0] for name, each in result.samples.items()}
    return values, train, np.setdiff1d(range(120), train)


def last(results):
    return len(results["params"]) - 1


@pytest.mark.parametrize(
    "candidates",
    [[LogisticRegression(), SVC()], [SVC(), GaussianNB()], [LogisticRegression(), GaussianNB()]],
)
def test_the_winner_may_lack_a_method_of_the_first_candidate(candidates):
    estimator = search({"model": candidates[0]}, {"model": candidates}, refit=last)
    found, train, test = first_trial(estimator, Table(X, Y, classes=2), M.Score("auc"))
    fitted = clone(candidates[-1]).fit(X[train], Y[train])
    rank = getattr(fitted, "decision_function", lambda x: fitted.predict_proba(x)[:, 1])
    assert found["auc"] == pytest.approx(roc_auc_score(Y[test], rank(X[test])))


def test_a_search_that_fills_an_empty_step_with_classifiers_is_a_classifier():
    grid = {"model": [GaussianNB(), LogisticRegression()]}
    estimator = search({"model": None}, grid, scoring="accuracy", refit=last)
    found, train, test = first_trial(estimator, Table(X, Y, classes=2), M.Score("auc"))
    chances = LogisticRegression().fit(X[train], Y[train]).predict_proba(X[test])[:, 1]
    assert found["auc"] == pytest.approx(roc_auc_score(Y[test], chances))


def test_a_grid_may_turn_probabilities_on_or_off():
    grid = [{}, {"model": [SVC()], "model__probability": [True]}]
    assert not Sklearn(search({"model": GaussianNB()}, grid)).declaration.decides
    votes = VotingClassifier([("bayes", GaussianNB())], voting="soft")
    assert Sklearn(GridSearchCV(votes, {"voting": ["soft", "hard"]})).declaration.decides


class Tuned(BaseEstimator):
    fit = predict = Ridge.fit

    def __init__(self, param_grid):
        self.param_grid = param_grid


@pytest.mark.parametrize("grid", [[0.1, 1.0], np.ones(2), {"loss": ["huber"]}])
def test_a_setting_named_param_grid_makes_no_search(grid):
    assert Sklearn(Tuned(grid)).declaration.predicts


def test_a_frozen_search_is_its_winner():
    fitted = search({"model": SVC()}, {"model": [SVC(), GaussianNB()]}, refit=last).fit(X, Y)
    assert not Sklearn(FrozenEstimator(fitted)).declaration.decides


def test_a_search_over_losses_has_probabilities_only_if_each_loss_has():
    def decides(losses):
        estimator = GridSearchCV(SGDClassifier("log_loss"), {"loss": losses})
        return Sklearn(estimator).declaration.decides

    assert decides(["log_loss", "hinge"])
    assert not decides(["log_loss", "modified_huber"])


@pytest.mark.parametrize("step", [MinMaxScaler(), None])
def test_a_step_that_takes_no_weights_can_win(step):
    steps = {"scale": StandardScaler(), "model": Ridge(10)}
    estimator = search(steps, {"scale": [StandardScaler(), step]}, refit=last)
    found, train, test = first_trial(estimator, Table(X, AMOUNTS, weights=WEIGHTS), M.Gap())
    fitted = clone(estimator).fit(X[train], AMOUNTS[train], model__sample_weight=WEIGHTS[train])
    errors = np.abs(fitted.predict(X[test]) - AMOUNTS[test])
    assert found["risk"] == pytest.approx(np.average(errors, weights=WEIGHTS[test]), 1e-5)


def test_a_predictor_that_takes_no_weights_is_refused_and_not_passed_over():
    estimator = search({"model": Ridge()}, {"model": [Ridge(), KNeighborsRegressor()]})
    with pytest.raises(ValueError, match="weights"):
        js.Experiment(Sklearn(estimator), Table(X, AMOUNTS, weights=WEIGHTS), 60)


@pytest.mark.parametrize(
    "grid",
    [
        {"max_depth": [None, 1]},
        pytest.param({"max_features": ["sqrt", 1.0]}, marks=pytest.mark.slow),
        pytest.param([{"max_depth": [1]}, {"min_samples_leaf": [1]}], marks=pytest.mark.slow),
    ],
)
def test_settings_of_several_kinds_are_no_failed_fits(grid):
    def outcomes(summary):
        estimator = GridSearchCV(DecisionTreeClassifier(), grid, cv=2)
        learner = Sklearn(estimator, summary=summary, processes=False)
        experiment = js.Experiment(learner, Table(X, Y, classes=2), 30)
        return js.run(experiment, M.Replicability(), 8).samples["replicability"]

    with pytest.raises(ValueError, match=r"str\(fitted.best_params_\)"):
        outcomes(lambda fitted: fitted.best_params_)
    right = outcomes(lambda fitted: fitted.best_index_)
    assert outcomes(lambda fitted: str(fitted.best_params_)).tolist() == right.tolist()
