"""Many classes, vector labels and image-shaped rows work with every measure."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxstab as js

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(60, 3, 2, 2))
LABELS = {
    "classes": (IMAGES.reshape(60, -1)[:, :3].argmax(1), 3, js.losses.CrossEntropy()),
    "vectors": (IMAGES[:, 0, 0] + RNG.normal(size=(60, 2)), None, js.losses.Squared()),
}


def every_measure(classes):
    """All but those that need a known answer, a known optimum or a rounded learner."""
    kinds = (getattr(js.measures, name) for name in js.measures.__all__)
    skipped = {"Accuracy", "Agreement", "ExcessRisk", "QueryError", "RoundingCost"}
    skipped |= set() if classes else {"Churn", "Score"}
    return [
        kind()
        for kind in kinds
        if issubclass(kind, js.measures.Measure) and not inspect.isabstract(kind)
        if kind.__name__ not in skipped
    ]


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.slow
def test_every_measure_runs_and_agrees_with_numpy(labels):
    y, classes, loss = LABELS[labels]
    table = js.distributions.Table(IMAGES, y, classes=classes)
    experiment = js.Experiment(js.learners.GD(loss, 4, 0.1), table, 20)
    result = js.run(experiment, every_measure(classes), trials=3, batch_size=1)
    assert not any(estimate.failed for estimate in result.values())

    def predict(weights, rows):
        scores = np.reshape(rows.x, (len(rows), -1)) @ weights
        return np.exp(scores) / np.exp(scores).sum(1, keepdims=True) if classes else scores

    def train(rows):
        x, weights = np.reshape(rows.x, (20, -1)).astype(float), np.zeros((12, classes or 2))
        target = np.eye(3)[np.asarray(rows.y)] if classes else np.asarray(rows.y)
        for _ in range(4):
            weights -= 0.1 * x.T @ (predict(weights, rows) - target) / 20
        return weights

    trial = result.replay(1)
    weights = train(trial.sample), train(trial.neighbour().sample)
    before, after = (predict(each, trial.probes(256, replacements=1)) for each in weights)
    expected = {
        "parameter_change": np.linalg.norm(weights[0] - weights[1]),
        "prediction_change": np.abs(before - after).max(1).mean(),
    }
    if classes:
        expected["churn"] = (before.argmax(1) != after.argmax(1)).mean()
    for quantity, value in expected.items():
        assert_allclose(result.samples[quantity][1], value, rtol=1e-4)


@pytest.mark.parametrize("labels", LABELS)
def test_excess_risk_is_measured_from_the_optimum_that_the_user_gives(labels):
    y, classes, _ = LABELS[labels]
    targets = np.eye(3)[y] if classes else y
    table = js.distributions.Table(IMAGES, y, replace=True, classes=classes)
    measure = js.measures.ExcessRisk(best_risk=targets.var(0).sum() / 2, best_train_risk=0.0)
    result = js.run(js.Experiment(js.learners.Mean(), table, 20), measure, trials=3, batch_size=1)
    error = np.square(np.asarray(result.replay(2).model) - targets.mean(0)).sum() / 2
    assert_allclose(result.samples["excess_risk"][2], error, atol=1e-5)
