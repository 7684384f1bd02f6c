"""`Score` and `optimism` read each kind of classifier as float64 would."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from sklearn import base, metrics

import jaxstab as js

L, Table = js.learners, js.distributions.Table
RNG = np.random.default_rng(0)
X = np.linspace(-30, 30, 48)[:, None]  # the logit, which rounds to a probability of 1 from 17 up
Y = (X[:, 0] + RNG.normal(0, 30, 48) > 0).astype(int)
CHANCES = special.expit(X[:, 0])


class Margins(base.ClassifierMixin, base.BaseEstimator):
    def fit(self, x, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, x):
        return x[:, 0] if len(self.classes_) == 2 else x * [-1, 0, 1] + [0, 10, 0]

    def predict(self, x):
        margins = self.decision_function(x)
        return (margins > 0).astype(int) if margins.ndim == 1 else margins.argmax(1)


def network(loss, weight=1.0):
    return L.GD(loss, 1, 1e-9, model=(lambda key, x: jnp.full(1, weight), lambda w, x: x @ w))


def in_numpy(predict):
    return L.from_functions(lambda *_: 0.0, lambda _, x: predict(x), host=True, processes=False)


def in_jax(predict):
    fit = lambda key, x, y, weights: jnp.zeros(())  # noqa: E731
    return L.from_functions(fit, lambda _, x: predict(x), prediction_range=(0, 1))


def chosen(learner, classes=2):
    """Beside a candidate that is always wrong where the rows lean one way."""
    wrong = in_jax(lambda x: jax.nn.softmax(x * jnp.linspace(1, -1, classes)))
    if classes == 2:
        wrong = in_jax(lambda x: jax.nn.sigmoid(-x[:, 0]))
    return L.ReplicableChoice([learner, wrong], 0.01, loss=js.losses.ZeroOne())


def on_table(learner, metric):
    experiment = js.Experiment(learner, Table(X, Y, classes=2), 48)
    found = js.run(experiment, js.measures.Score(metric, on=(X + 0.25, Y)), 1)
    return found.samples[f"train_{getattr(metric, '__name__', metric)}"][0]


def apparent(learner, metric, y=Y):
    fits = js.refit(learner, Table(X, y, classes=y.max() + 1), trials=2)
    return fits.optimism(metric).apparent.value


def log_loss(y, y_score):
    return metrics.log_loss(y, y_score, labels=[0, 1])


@pytest.mark.parametrize("read", [on_table, apparent])
@pytest.mark.parametrize("wrap", [lambda learner: learner, chosen], ids=["alone", "chosen"])
def test_a_function_of_y_score_gets_the_probabilities_of_a_learner_that_has_them(read, wrap):
    found = read(wrap(network(js.losses.Logistic())), log_loss)
    assert found == pytest.approx(log_loss(Y, CHANCES), rel=1e-4)


def test_optimism_gives_a_function_the_probabilities_that_float32_rounds():
    found = apparent(network(js.losses.Logistic()), metrics.log_loss)
    assert found == pytest.approx(log_loss(Y, CHANCES), rel=1e-4)


def test_optimism_gives_y_score_the_scores_of_a_chosen_hinge_learner():
    found = apparent(chosen(network(js.losses.Hinge())), metrics.roc_auc_score)
    assert found == pytest.approx(metrics.roc_auc_score(Y, X[:, 0]))


@pytest.mark.parametrize("classes", [2, 3])
def test_optimism_ranks_by_the_margins_of_a_chosen_estimator(classes):
    y = Y if classes == 2 else np.where(np.arange(48) % 3 == 1, 1, 2 * Y)
    margins = Margins().fit(X, y).decision_function(X)
    exact = metrics.roc_auc_score(y if classes == 2 else np.eye(3)[y], margins)
    found = apparent(chosen(L.Sklearn(Margins(), processes=False), classes), "auc", y)
    assert found == pytest.approx(exact, abs=1e-6)


@pytest.mark.parametrize(
    "learner",
    [
        in_jax(lambda x: jax.nn.softmax(x * jnp.arange(2))),
        L.Bagged(in_numpy(lambda x: special.expit(x[:, 0])), 2),
        L.Bagged(in_numpy(lambda x: x[:, 0] / 40 + 0.5), 2),
    ],
    ids=["two columns", "bags", "bags of a regressor"],
)
def test_auc_has_no_ties_that_rounding_made(learner):
    assert on_table(learner, "auc") == pytest.approx(metrics.roc_auc_score(Y, X[:, 0]), abs=1e-6)


def test_the_log_loss_of_a_numpy_learner_is_that_of_its_own_probabilities():
    learner = in_numpy(lambda x: special.expit(x[:, 0]))
    found = js.refit(learner, (X, Y), trials=2, loss=js.losses.Logistic()).optimism().apparent
    assert found.value == pytest.approx(log_loss(Y, CHANCES), rel=1e-4)


class WideMargins(Margins):
    def decision_function(self, x):
        return 1000 * x[:, 0]


@pytest.mark.parametrize("read", [on_table, apparent])
@pytest.mark.parametrize("kind", ["estimator", "hinge", "chosen"])
def test_wide_margins_are_not_taken_for_the_logits_of_their_decisions(read, kind):
    learner = L.Sklearn(WideMargins(), processes=False)
    learner = {"hinge": network(js.losses.Hinge(), 1000.0), "chosen": chosen(learner)}.get(
        kind, learner
    )
    found = read(learner, metrics.roc_auc_score)
    assert found == pytest.approx(metrics.roc_auc_score(Y, X[:, 0]))
