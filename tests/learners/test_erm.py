import jax
import numpy as np
import pytest
from sklearn import linear_model

import jaxstab as js
from jaxstab.kernels import passes

L, KEY = js.learners, jax.random.key(0)


def fit(learner, x, y):
    return jax.device_get(jax.jit(learner.fit)(KEY, js.Dataset(np.float32(x), np.float32(y))))


@pytest.mark.parametrize(("n", "d", "l2"), [(40, 5, 0.3), (40, 5, 0.0), (6, 15, 0.0), (6, 15, 1.0)])
def test_ridge_matches_numpy(n, d, l2):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(n, d)), rng.normal(size=n)
    expected = np.linalg.pinv(x.T @ x + n * l2 / 2 * np.eye(d), rcond=1e-10) @ x.T @ y
    np.testing.assert_allclose(fit(L.Ridge(l2), x, y), expected, atol=1e-5)


def test_least_squares_with_an_intercept_an_offset_and_a_repeated_column():
    rng = np.random.default_rng(1)
    x = np.float32(rng.normal(size=(50, 3)) + 1000)[:, [0, 1, 2, 2]].astype(float)
    y = rng.normal(size=50)
    w, b = fit(L.Ridge(intercept=True), x, y)
    reference = linear_model.LinearRegression().fit(x, y)
    np.testing.assert_allclose(w, reference.coef_, atol=1e-4)
    np.testing.assert_allclose(x @ w + b, reference.predict(x), atol=1e-3)


@pytest.mark.parametrize(("l2", "intercept", "noise"), [(0.05, False, 1), (1e-4, True, 0)])
def test_logistic_regression_matches_scikit_learn(l2, intercept, noise):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(60, 4)) * [1, 5, 0.2, 30]
    y = x[:, 0] + noise * rng.normal(size=60) > 0.3
    reference = linear_model.LogisticRegression(
        C=1 / (60 * l2), fit_intercept=intercept, solver="newton-cholesky", tol=1e-12
    ).fit(x, y)
    model = fit(L.LogisticRegression(l2, intercept=intercept), x, y)
    w, b = model if intercept else (model, 0)
    np.testing.assert_allclose([*w, b], [*reference.coef_[0], *reference.intercept_], atol=2e-3)


def test_the_mean_moves_by_exactly_one_over_n():
    experiment = js.Experiment(L.Mean(), js.distributions.RandomBits(1), 20)
    result = js.run(experiment, js.measures.Stability(2), 100)
    assert result["max_prediction_change"].value == pytest.approx(1 / 20, rel=1e-5)
    assert result.bound("max_prediction_change").value == 1 / 20


@pytest.mark.parametrize(("n", "weighted"), [(47, False), (50, True)])
def test_least_squares_gives_no_weight_to_a_column_that_is_constant_in_the_sample(n, weighted):
    rng = np.random.default_rng(0)
    x, y = np.float32(rng.normal(size=(20, n, 3))), np.float32(rng.normal(size=(20, n)))
    x[:, :, 0] = x[:, :1, 0]  # as a standardized indicator is, in a sample that lacks its category
    weights = np.float32(rng.uniform(0.5, 2, n)) if weighted else None

    @jax.jit
    def both_ways(x, y):
        def fitted():
            return L.Ridge(intercept=True).fit(KEY, js.Dataset(x, y, weights=weights))[0]

        return fitted(), *passes.first_pass(fitted)

    for rows, labels in zip(x, y, strict=True):
        others = linear_model.LinearRegression().fit(rows[:, 1:].astype(float), labels, weights)
        exact, quick, valid = both_ways(rows, labels)
        for w in exact, quick if valid else exact:
            np.testing.assert_allclose(w, [0, *others.coef_], atol=1e-5)
