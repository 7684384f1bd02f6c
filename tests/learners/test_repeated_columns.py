"""Columns that repeat one another, in their own units, against NumPy in float64."""

import jax
import numpy as np
import pytest
from sklearn import linear_model

import jaxstab as js
from jaxstab.kernels import least_squares, solvers

L, ROWS = js.learners, 150


def assert_refits_are_ridge(x, y, l2, trials=12):
    fits = js.refit(L.Ridge(l2), (x, y), trials=trials)
    for counts, found in zip(fits.counts, fits.predictions, strict=True):
        rows, labels = np.repeat(x, counts, 0), np.repeat(y, counts)
        centre, ridge = rows.mean(0), np.sqrt(len(x) * l2 / 2) * np.eye(x.shape[1])
        aims = np.pad(labels - labels.mean(), (0, len(ridge)))
        w = np.linalg.lstsq(np.vstack([rows - centre, ridge]), aims, rcond=1e-10)[0]
        np.testing.assert_allclose(found, (x - centre) @ w + labels.mean(), atol=5e-3)


def test_least_squares_reaches_the_minimum_on_full_sets_of_indicators_beside_a_year():
    rng, solve = np.random.default_rng(0), jax.jit(least_squares.solve)
    for _ in range(20):
        sets = [np.eye(k)[rng.integers(k, size=ROWS)] for k in (5, 2)]
        year, income = rng.integers(2003, 2018, ROWS), rng.integers(10**4, 10**5, ROWS)
        x = np.column_stack([*sets, year, income, np.ones(ROWS)])
        y = (year - 2010) / 4 + rng.normal(size=ROWS)
        exact = x / x.max(0) @ np.linalg.lstsq(x / x.max(0), y, rcond=1e-10)[0]
        np.testing.assert_allclose(x @ solve(np.float32(x), np.float32(y)), exact, atol=5e-3)


def test_least_squares_does_not_fit_the_rounding_between_celsius_and_fahrenheit():
    rng = np.random.default_rng(0)
    celsius, other, noise = np.round(rng.normal(37, 0.5, ROWS), 1), *rng.normal(size=(2, ROWS))
    x = np.column_stack([celsius, 1.8 * celsius + 32, other])
    assert_refits_are_ridge(x, celsius - 37 + noise, 0)


def test_a_weak_penalty_gives_no_weight_to_a_standardized_category_that_the_sample_lacks():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.arange(ROWS) == 0, rng.normal(size=(ROWS, 2))])
    x = (x - x.mean(0)) / x.std(0)
    assert_refits_are_ridge(x, x[:, 1] + rng.normal(size=ROWS), 1e-6)


def test_logistic_regression_fits_two_incomes_and_their_total():
    rng = np.random.default_rng(0)
    incomes = rng.integers(10**4, 10**5, (ROWS, 2))
    x = np.column_stack([incomes, incomes.sum(1)]).astype(float)
    y = incomes[:, 0] > rng.normal(5e4, 3e4, ROWS)
    found = js.fit(L.LogisticRegression(0.01), (x, y), seed=0).predict(x)
    exact = linear_model.LogisticRegression(C=1e9, tol=1e-10).fit(incomes / 1e5, y)
    np.testing.assert_allclose(found, exact.predict_proba(incomes / 1e5)[:, 1], atol=1e-4)
    assert js.Experiment(L.LogisticRegression(0.01), (x / 1e4, y), 50).dtype == "float32"


def test_the_logistic_infimum_is_0_where_a_plane_barely_separates_the_classes():
    rng, infimum = np.random.default_rng(0), jax.jit(solvers.logistic_infimum)
    x = np.float32(rng.normal(size=(40, 3)))
    x[:20, 0] *= 2e-3
    value, gap = infimum(x, np.float32(x[:, 0] > 0), np.full(40, 1 / 40, np.float32), 2.5e-5)
    assert (value, gap) == pytest.approx((0, 0), abs=1e-4)


def test_wide_rows_with_a_common_mean_need_no_square_matrix(monkeypatch):
    monkeypatch.setattr(least_squares, "_on_even_scales", lambda x, y, *_: np.nan * (x.T @ y))
    rng = np.random.default_rng(0)
    given = 10 + 0.2 * rng.normal(size=(30, 100))
    x, y = given - given.mean(0), rng.normal(size=30)
    rounded = given.astype(np.float32) - given.mean(0).astype(np.float32)
    found = least_squares.solve(rounded - rounded.mean(0), y.astype(np.float32), 0, 10 * 30**0.5)
    np.testing.assert_allclose(found, np.linalg.pinv(x, 1e-10) @ y, atol=1e-5)
