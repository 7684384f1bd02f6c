"""The lasso against scikit-learn's, solved far more tightly than it is by default."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import ElasticNet, LassoLars

import jaxstab as js


def wide():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 70)) + rng.normal(size=(40, 1))
    return x, x[:, :3].sum(1) + rng.normal(size=40)


def uneven():
    """Columns on unlike scales and far from 0, one constant, and one that is nearly always 0."""
    x, y = load_diabetes(return_X_y=True, scaled=False)
    return np.c_[x, np.full(len(x), 7.0), np.arange(len(x)) == 3], y


def collinear():
    x, y = load_breast_cancer(return_X_y=True)
    return (x - x.mean(0)) / x.std(0), y + 0.5


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("data", "l1", "l2", "intercept", "design", "dtype"),
    [
        (wide, 0.1, 0.0, True, js.designs.Bootstrap(), "float32"),
        (wide, 0.01, 0.05, False, js.designs.Coins(), "float32"),
        (wide, 0.003, 0.0, False, js.designs.Halves(), "float64"),
        (wide, 50.0, 0.0, True, js.designs.Subsample(0.2), "float32"),
        (uneven, 1.0, 0.0, True, js.designs.Halves(), "float32"),
        (collinear, 0.001, 0.0, True, js.designs.Subsample(), "float32"),
    ],
)
@pytest.mark.slow
def test_it_matches_scikit_learn(data, l1, l2, intercept, design, dtype):
    x, y = data()
    weights = np.random.default_rng(1).integers(1, 4, len(y))
    learner, table = (
        js.learners.Lasso(l1, l2, intercept=intercept),
        js.distributions.Table(x, y, weights=weights),
    )
    fits, supports = js.refit(learner, table, design, 6, dtype=dtype), []
    for counts, said in zip(fits.counts, fits.predictions, strict=True):
        rows = np.repeat(np.arange(len(y)), counts)
        exact = ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), fit_intercept=intercept)
        exact.set_params(tol=1e-13, max_iter=10**6).fit(x[rows], y[rows], weights[rows])
        np.testing.assert_allclose(said, exact.predict(x), atol=2e-3 * y.std())
        supports.append(exact.coef_ != 0)
    np.testing.assert_allclose(fits.selection().frequencies.frequency, np.mean(supports, 0))


@pytest.mark.slow
def test_it_runs_on_any_distribution():
    data, learner = js.distributions.LinearGaussian(6), js.learners.Lasso(0.2)
    result = js.run(
        js.Experiment(learner, data, 30), [js.measures.Gap(), js.measures.Stability()], 64
    )
    sample = result.replay(5).sample
    x, y = np.asarray(sample.x, float), np.asarray(sample.y, float)
    w = ElasticNet(0.2, l1_ratio=1, fit_intercept=False, tol=1e-12).fit(x, y).coef_
    assert result.samples["risk"][5] == pytest.approx(1 + np.sum((w - np.eye(6)[0]) ** 2), rel=1e-4)


@pytest.mark.parametrize("arguments", [(0,), (-1,), (0.1, -1), (float("nan"),)])
def test_a_bad_penalty_is_refused(arguments):
    with pytest.raises(ValueError, match=r"l[12]"):
        js.learners.Lasso(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("measure", "name", "own", "noise"),
    [
        (js.measures.Stability(32), "prediction_change", 0.1, 0.003),
        (js.measures.Stability(32), "prediction_change", 0.02, 0.1),
        (js.measures.ParameterChange(), "parameter_change", 0.02, 0.3),
    ],
)
def test_a_change_within_the_solvers_tolerance_is_measured_in_float64(measure, name, own, noise):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 1)) + own * rng.normal(size=(4000, 12))
    table = js.distributions.Table(x, x @ rng.normal(size=12) + noise * rng.normal(size=4000))
    learner = js.learners.Lasso(1e-5)
    usual, wide = (
        js.run(js.Experiment(learner, table, 3000, dtype=dtype), measure, 8)[name]
        for dtype in (None, "float64")
    )
    assert usual.value == pytest.approx(wide.value, rel=0.02)


def test_a_weak_penalty_still_chooses_among_more_columns_than_rows():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(30, 70))
    prices = 1e5 * (z[:, :3].sum(1) + rng.normal(size=30))
    found, _ = js.fit(js.learners.Lasso(1.0), (z, prices), seed=0).model
    exact = LassoLars(1.0).fit(z, prices).coef_
    np.testing.assert_allclose(found, exact, atol=1)
    assert js.Experiment(js.learners.Lasso(1e3), (z, prices), 20).dtype == "float32"
