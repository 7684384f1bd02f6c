import dataclasses

import jax
import numpy as np
import pytest

import jaxstab as js
from jaxstab.core.data import padded
from jaxstab.core.sizes import Size
from jaxstab.kernels import passes
from tests import references
from tests.kernels.passes import both_fits, first_passes

L, D, M, P = js.learners, js.distributions, js.measures, js.perturbations
RNG = np.random.default_rng(0)
X = np.float32(RNG.normal(size=(90, 5)))
TARGETS = np.float32(X[:, 0] + RNG.normal(size=90))
CLASSES, COUNTS = (TARGETS > 0).astype(int), RNG.integers(0, 4, 90)
UNEVEN = X * np.float32([1e4, 1, 1e-4, 1, 1]) + np.float32([0, 1e3, 0, 0, 0])


def repeated(rows):
    """Whole weights, as copies of the rows."""
    counts = 1 if rows.weights is None else np.int32(rows.weights)
    return (np.float64(np.repeat(each, counts, 0)) for each in (rows.x, rows.y))


@pytest.mark.parametrize(
    ("rows", "n", "l2", "intercept", "perturbation"),
    [
        (D.LinearGaussian(7), 30, 0.1, False, P.ReplaceOne()),
        (D.LinearGaussian(40), 12, 0.0, True, P.RemoveOne()),
        (D.Table(UNEVEN, TARGETS + 1e3), 40, 0.0, True, P.RemoveOne()),
        (D.Table(UNEVEN, TARGETS), 12, 0.01, True, P.ReplaceOne()),
        (D.Table(X, TARGETS, True, weights=COUNTS), 50, 0.1, True, P.ReplaceSeveral(3)),
        (D.Table(X, TARGETS, weights=COUNTS + 1), 4, 0.1, True, P.ReplaceOne()),
    ],
)
def test_ridge(rows, n, l2, intercept, perturbation):
    experiment = js.Experiment(L.Ridge(l2, intercept=intercept), rows, n)
    trials, valid = first_passes(experiment, both_fits, perturbation=perturbation, trials=2)
    assert valid.all()
    for sample, model in (side for trial in trials for side in trial):
        x, y = repeated(sample)
        (w, _), found = references.ridge(x, y, l2, intercept), model[0] if intercept else model
        np.testing.assert_allclose(found * x.std(0), w * x.std(0), atol=2e-5)


@pytest.mark.parametrize(
    ("rows", "n", "perturbation"),
    [
        (D.LogisticSphere(6), 50, P.ReplaceOne()),
        (D.Table(X, CLASSES, True, weights=COUNTS), 60, P.RemoveOne()),
        (D.Table(X, CLASSES), 60, P.FlipLabel()),
        (D.Table(X * np.float32([1e3, 1, 1e-3, 1, 1]), CLASSES), 15, P.ReplaceOne()),
    ],
)
def test_logistic_regression(rows, n, perturbation):
    experiment = js.Experiment(L.LogisticRegression(0.01, intercept=False), rows, n)
    trials, valid = first_passes(experiment, both_fits, perturbation=perturbation)
    assert valid.all()
    for sample, model in (side for trial in trials for side in trial):
        x, y = repeated(sample)
        expected = references.logistic_regression(x, y, 0.01)
        np.testing.assert_allclose(model * x.std(0), expected * x.std(0), atol=5e-6)


def test_the_logistic_intercept_is_where_the_gradient_vanishes():
    experiment = js.Experiment(
        L.LogisticRegression(0.1, intercept=True), D.Table(X + 3, CLASSES), 50
    )
    trials, valid = first_passes(experiment, both_fits)
    assert valid.all()
    for sample, (w, b) in (side for trial in trials for side in trial):
        errors = 1 / (1 + np.exp(-np.float64(sample.x) @ w - b)) - sample.y
        np.testing.assert_allclose([*errors @ sample.x / 50 + 0.1 * w, errors.mean()], 0, atol=3e-6)


@pytest.mark.parametrize("options", [{}, {"optimizer_options": {"momentum": 0.5}}])
def test_gradient_descent_on_a_table(options):
    model = js.models.Linear(intercept=True)
    learner = L.GD(js.losses.Logistic(), 9, lambda t: 1 / (1 + t), 0.5, 0.1, model=model, **options)
    experiment = js.Experiment(learner, D.Table(X, CLASSES, True, weights=COUNTS), 40)
    trials, valid = first_passes(experiment, lambda t: (both_fits(t), t.neighbour().distances))
    assert valid.all()
    for sides, distances in trials:
        paths = []
        for sample, (w, b) in sides:
            x, y = repeated(sample)
            x, rates = np.column_stack([x, np.ones(len(x))]), 1 / np.arange(1, 10)
            settings = lambda w: references.onto_ball(w, 0.5), 0.1, 0.5 * bool(options)
            paths.append(
                references.descend(x, y, "logistic", [np.arange(len(x))] * 9, rates, *settings)
            )
            np.testing.assert_allclose([*w, b], paths[-1][-1], atol=1e-6)
        np.testing.assert_allclose(
            distances, np.linalg.norm(np.subtract(*paths), axis=1), atol=1e-6
        )


@pytest.mark.parametrize(
    "learner",
    [
        L.LogisticRegression(0.1, intercept=False),
        L.GD(js.losses.Logistic(), 9, 1.0),
        L.Ridge(0.1, intercept=False),
    ],
)
def test_a_row_that_is_replaced_by_its_twin_changes_nothing(learner):
    twins = D.Table(np.tile(X[:3], (30, 1)), np.tile([0, 1, 1], 30))

    def read(trial):
        touched = trial.neighbour().touched
        return touched.ids % 3, M.ParameterChange()(trial)["parameter_change"]

    trials, valid = first_passes(js.Experiment(learner, twins, 50), read, trials=24)
    assert valid.all()
    assert {(kinds[0] == kinds[1], change == 0) for kinds, change in trials} == {
        (True, True),
        (False, False),
    }


def test_least_squares_has_one_program_on_both_sides_of_d():
    rows, shortest = D.LinearGaussian(8), L.Ridge(intercept=True)

    @jax.jit
    def fit(n):
        sample = padded(rows.sample(jax.random.key(0), 16), Size(n, 1, 16))
        return sample, *passes.first_pass(lambda: shortest.fit(None, sample))

    for n in 3, 8, 9, 16:
        sample, (w, b), valid = jax.device_get(fit(np.int32(n)))
        expected = references.ridge(sample.x[:n], sample.y[:n], 0, True)
        assert valid
        np.testing.assert_allclose([*w, b], [*expected[0], expected[1]], rtol=1e-4, atol=1e-5)


def test_a_singular_sample_is_left_to_the_second_pass():
    rare = np.column_stack([X[:, 0], X[:, 0] + (np.arange(90) < 2)])
    experiment = js.Experiment(L.Ridge(intercept=False), D.Table(rare, TARGETS), 30)
    samples, valid = first_passes(experiment, lambda t: (t.fit.model, t.sample)[1], trials=12)
    np.testing.assert_array_equal(valid, [(sample.ids < 2).any() for sample in samples])
    assert 0 < valid.sum() < 12

    class Length(M.Measure):
        def quantities(self, experiment):
            return {"length": M.Quantity("of the model")}

        def __call__(self, trial):
            return {"length": jax.numpy.linalg.norm(trial.model)}

    expected = [np.linalg.norm(references.ridge(s.x, s.y, 0, False)[0]) for s in samples]
    np.testing.assert_allclose(js.run(experiment, Length(), 12).samples["length"], expected, 1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_a_row_outside_the_sample_cannot_spoil_it():
    wild = np.vstack([X[1:], np.full(5, 3e38, np.float32)])
    experiment = js.Experiment(L.GD(js.losses.Squared(), 9, 0.2), D.Table(wild, 9 * TARGETS), 30)
    found = js.run(experiment, M.ParameterChange(), 12).samples["parameter_change"]
    replays = [js.replay(experiment, trial) for trial in range(12)]
    expected = [M.ParameterChange()(trial)["parameter_change"] for trial in replays]
    assert np.isfinite(expected).any()
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_rows_that_a_learner_changes_are_not_taken_for_the_tables():
    class Doubled(L.Ridge):
        def fit(self, key, sample):
            return super().fit(key, dataclasses.replace(sample, x=2 * sample.x))

    trials, _ = first_passes(
        js.Experiment(Doubled(0.1, intercept=False), D.Table(X, TARGETS), 40), both_fits
    )
    sample, model = trials[0][0]
    np.testing.assert_allclose(model, references.ridge(2 * sample.x, sample.y, 0.1, False)[0], 1e-4)


def least_loss(learner, x, y):
    """By plain Newton steps in float64, which on separable rows drive the loss to 0."""
    x = np.column_stack([x - x.mean(0), np.ones(len(x))])
    if isinstance(learner, L.Ridge):
        return np.mean((x @ np.linalg.lstsq(x, y)[0] - y) ** 2)
    w = np.zeros(x.shape[1])
    for _ in range(25):
        p = (1 + np.tanh(x @ w / 2)) / 2
        w -= np.linalg.lstsq(x.T * (p * (1 - p)) @ x, x.T @ (p - y))[0]
    return np.logaddexp(0, (1 - 2 * y) * (x @ w)).mean()


@pytest.mark.parametrize(
    ("learner", "rows", "n"),
    [
        (L.Ridge(1, intercept=True), D.Table(UNEVEN, TARGETS, weights=COUNTS), 40),
        (L.LogisticRegression(1, intercept=True), D.Table(X + 9, CLASSES, weights=COUNTS + 1), 70),
        (L.LogisticRegression(1, intercept=True), D.Table(X, np.int32(X[:, 0] > 0.3)), 30),
    ],
)
def test_the_least_training_risk(learner, rows, n):
    def read(trial):
        excess = M.ExcessRisk(best_risk=0.0)(trial)["excess_train_risk"]
        return trial.sample.dense(), trial.fit.risk(trial.sample) - excess

    trials, valid = first_passes(js.Experiment(learner, rows, n), read)
    assert valid.all()
    for sample, least in trials:
        assert least == pytest.approx(least_loss(learner, *repeated(sample)), abs=1e-5)


@pytest.mark.slow
def test_one_invalid_bag_sends_its_trial_to_the_second_pass():
    rare = np.column_stack([X, np.arange(90) < 3])  # a bag without these rows is singular
    experiment = js.Experiment(
        L.Bagged(L.Ridge(intercept=False), bags=2), D.Table(rare, TARGETS), 80
    )

    def read(trial):
        return trial.sample.dense(), trial.model

    trials, valid = first_passes(experiment, read, trials=16)
    assert 0 < valid.sum() < len(valid)
    for index in np.flatnonzero(valid)[:2]:
        np.testing.assert_allclose(trials[index][1], js.replay(experiment, index).model, atol=1e-4)
