"""What a learner declares reaches the engine whole, also through wrappers."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import jaxstab as js
from jaxstab.audit.preprocessing import Preprocessed
from tests import references

D, L, M = js.distributions, js.learners, js.measures


class Declaring(L.Learner):
    weight: float = 0.5

    def fit(self, key, sample):
        return self.weight * sample.y.mean()

    def predict(self, model, x):
        return jnp.full(len(x), model)

    def check(self, domain, n):
        if n == 13:
            raise ValueError("unlucky")

    def declare(self):
        return js.Declaration(
            check=self.check,
            events={"high": "the guess was high"},
            diagnose=lambda model: {"high": model > 0.49},
            prediction_range=lambda domain: js.Range(0.0, 0.5),
            largest_norm=lambda: float(self.weight),  # which fails on a traced number
        )


@pytest.mark.slow
def test_what_a_learner_declares_reaches_its_result():
    ones = D.Table(np.arange(30.0), np.ones(30))
    with pytest.raises(ValueError, match="unlucky"):
        js.Experiment(Declaring(), ones, 13)
    result = js.run(js.Experiment(Declaring(), ones, 4), [M.ParameterChange(), M.Stability(2)], 8)
    assert result.diagnostics["high"].value == 1
    assert result["max_prediction_change"].high == 0.5
    assert "[0, 1]" in result["parameter_change"].method


@pytest.mark.parametrize("parent", [L.Mean, Declaring])
@pytest.mark.parametrize(
    ("name", "member"),
    [("check", lambda self, domain, n: None), ("predicts", False), ("events", {"odd": "it was"})],
)
def test_a_claim_that_is_not_declared_is_refused(parent, name, member):
    kind = type(parent)("Own", (parent,), {name: member})
    if name == "check" and parent is Declaring:  # whose declare() passes it on
        assert kind().declaration.check(js.Domain(), 13) is None
    else:
        with pytest.raises(ValueError, match=rf"Own.{name} would be ignored.*declare\(\)"):
            kind()


def test_an_algorithm_makes_no_predictions_whatever_else_it_declares():
    class Sum(L.Algorithm):
        def fit(self, key, sample):
            return sample.x.sum()

        def declare(self):
            return js.Declaration(reads_weights=True)

    assert (Sum().declaration.predicts, Sum().declaration.reads_weights) == (False, True)


WRAPPERS = {
    "bagged": lambda inner: L.Bagged(inner, 3),
    "audit": lambda inner: Preprocessed(inner, (), True),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.slow
def test_a_wrapper_reports_its_learners_events(wrapper):
    labels = D.Table(np.arange(30.0), np.ones(30, int))
    for weight, happens in ((0.5, 1), (0.2, 0)):
        result = js.run(js.Experiment(WRAPPERS[wrapper](Declaring(weight)), labels, 6), M.Gap(2), 4)
        assert result.diagnostics["high"].value == happens


class Logged(L.Learner):
    learner: L.Learner

    def fit(self, key, sample):
        return self.learner.fit(key, sample)

    def predict(self, model, x):
        return self.learner.predict(model, x)

    def declare(self):
        return self.learner.declaration


@pytest.mark.parametrize(
    "wrap", [Logged, lambda inner: Preprocessed(inner, (), False)], ids=["own", "audit"]
)
def test_a_wrapper_that_changes_nothing_keeps_the_bounds_and_the_quick_path(wrap, monkeypatch):
    rng = np.random.default_rng(0)
    table = D.Table(rng.normal(size=(12, 2)), rng.integers(2, size=12))
    bounds = [
        js.bounds.applicable(js.Experiment(each, table, 6)) for each in (L.KNN(3), wrap(L.KNN(3)))
    ]
    assert bounds[0] == bounds[1] != []
    expected = js.influence(L.KNN(3), table)["risk_change"]
    monkeypatch.setattr("jaxstab.learners.knn.neighbours.vote", None)  # so nothing can search again
    np.testing.assert_array_equal(js.influence(wrap(L.KNN(3)), table)["risk_change"], expected)


def test_a_wrapper_that_changes_the_model_keeps_all_else():
    inner = L.SGD(js.losses.Logistic(), 7, 0.1, radius=2).declaration
    kept = {
        f.name
        for f in dataclasses.fields(inner)
        if getattr(inner.wrapped(), f.name) is getattr(inner, f.name)
    }
    assert {"training_loss", "check", "events", "notes", "reads_weights"} <= kept
    assert not kept & {"hypotheses", "dependence", "largest_norm", "iterations"}


@pytest.mark.slow
def test_a_contrast_holds_the_true_predictions():
    trial = js.replay(js.Experiment(L.KNN(5), D.GaussianClasses(2), 200), 0)
    near, rows = trial.neighbour(), trial.probes(100)
    for scores, sample in zip(near.contrast(rows), (trial.sample, near.sample), strict=True):
        expected = references.knn(*map(np.asarray, (sample.x, sample.y, rows.x)), 5)
        np.testing.assert_allclose(scores.prediction, expected, atol=1e-6)
        assert roc_auc_score(rows.y, scores.prediction) > 0.8


@pytest.mark.slow
def test_a_subclass_of_knn_that_predicts_otherwise_gets_no_quick_path():
    class Doubled(L.KNN):
        def predict(self, model, x):
            return 2 * super().predict(model, x)

    trial = js.replay(js.Experiment(Doubled(1), D.LinearGaussian(1), 5), 0)
    near = trial.neighbour()
    before, after = near.contrast(near.touched)
    moved = jax.device_get(near.changes(near.touched).prediction)
    np.testing.assert_allclose(moved, np.abs(before.prediction - after.prediction), atol=1e-6)
    assert moved.all()


def test_a_promise_of_privacy_holds_for_the_fit_that_made_it():
    def promised(learner):
        return learner.declaration.privacy(js.Domain(), 10, "replace", 0.0)

    def privacy(domain, n, relation, delta):
        return 1 / n

    functions = (lambda key, x, y: y.mean()), (lambda model, x: jnp.full(len(x), model))
    own = L.from_functions(*functions, privacy=privacy)
    kept = own, L.from_functions(*functions, privacy=privacy, host=True), L.Rounded(own, 0.1)
    assert [*map(promised, kept), promised(Logged(own))] == [0.1] * 4
    assert not L.from_functions(functions[0], host=True).declaration.predicts
    assert promised(L.Bagged(own, 3)) is promised(L.from_functions(*functions)) is None
    for method, expected in ("predict", 0.1), ("fit", None):
        kind = type(type(own))("Own", (type(own),), {method: lambda self, first, second: 0.0})
        assert promised(kind(*functions, js.Range(), privacy=privacy)) == expected
