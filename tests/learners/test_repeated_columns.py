"""Columns that repeat one another, in their own units, against NumPy in float64."""

import jax
import numpy as np
import pytest
from scipy import optimize, special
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


@pytest.mark.parametrize(("columns", "unit"), [(8, 3e4), (8, 1e8), (40, 1e3)])
def test_logistic_regression_reaches_its_minimum_where_large_features_separate(columns, unit):
    rng, solve = np.random.default_rng(0), jax.jit(solvers.logistic_newton)
    mass, l2 = np.full(20, 1 / 20, np.float32), np.full(columns, 0.01, np.float32)
    for _ in range(4):
        x = rng.normal(size=(20, columns))
        found = solve(np.float32(unit * x), np.float32(x[:, 0] > 0), mass, l2, 1e-12)
        assert found.gap <= 1e-8
        z, w = np.sign(x[:, :1]) * x, unit * np.float64(found.weights)
        slope = mass * special.expit(-z @ w) @ z  # which the penalty's balances at the minimum
        np.testing.assert_allclose(slope * unit**2 / 0.01, w, atol=1e-3 * np.abs(w).max())


def test_the_logistic_infimum_is_0_where_a_plane_barely_separates_the_classes():
    rng, infimum = np.random.default_rng(0), jax.jit(solvers.logistic_infimum)
    x = np.float32(rng.normal(size=(40, 3)))
    x[:20, 0] *= 2e-3
    value, gap = infimum(x, np.float32(x[:, 0] > 0), np.full(40, 1 / 40, np.float32), 2.5e-5)
    assert (value, gap) == pytest.approx((0, 0), abs=1e-4)


@pytest.mark.parametrize("far", [-999_999, 999_999])
def test_the_logistic_infimum_is_found_beside_a_far_out_cell_and_a_rare_feature(far):
    rng, infimum = np.random.default_rng(0), jax.jit(solvers.logistic_infimum)
    for _ in range(6):
        x = np.float32(np.c_[rng.normal(size=(40, 2)), np.arange(40) < 2])
        y = np.float32((rng.random(40) < special.expit(2 * x[:, 0])) | (np.arange(40) < 3))
        x[2, 0] = far
        # The first three rows can lose nothing, and the third does if its score is above 20.
        limits = [(20 / far, None) if far > 0 else (None, 20 / far), (None, None)]
        rest = (1 - 2 * y[3:, None]) * np.float64(x[3:, :2])
        best = optimize.minimize(
            lambda w, z: np.logaddexp(0, z @ w).sum(), np.zeros(2), (rest,), bounds=limits
        )
        value, gap = infimum(x, y, np.full(40, 1 / 40, np.float32), 2.5e-5)
        assert gap <= 2.5e-5
        assert -1e-6 <= best.fun / 40 - (value - gap) <= 1e-4


@pytest.mark.parametrize("kind", ["total", "rounded copy", "smooth spectra"])
def test_columns_that_repeat_are_seen_among_more_than_500(kind):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(800, 520)), np.arange(800) % 2
    learner = L.LogisticRegression(0.01) if kind == "total" else L.Ridge()
    assert js.Experiment(learner, (x, y), 600).dtype == "float32"
    if kind == "total":
        incomes = rng.integers(10**4, 10**5, (800, 2))
        x[:, :3] = np.c_[incomes, incomes.sum(1)]
    elif kind == "rounded copy":
        x[:, 1] = np.round(2.54 * x[:, 0], 5)
    else:
        peaks = np.exp(-50 * (np.linspace(0, 1, 520) - rng.random((12, 1))) ** 2)
        x, y = x[:80, :12] @ peaks + 1e-5 * x[80:160], y[:80]
    assert js.Experiment(learner, (x, y), len(x) * 3 // 4).dtype == "float64"


def test_wide_rows_with_a_common_mean_need_no_square_matrix(monkeypatch):
    monkeypatch.setattr(least_squares, "_on_even_scales", lambda x, y, *_: np.nan * (x.T @ y))
    rng = np.random.default_rng(0)
    given = 10 + 0.2 * rng.normal(size=(30, 100))
    x, y = given - given.mean(0), rng.normal(size=30)
    rounded = given.astype(np.float32) - given.mean(0).astype(np.float32)
    found = least_squares.solve(rounded - rounded.mean(0), y.astype(np.float32), 0, 10 * 30**0.5)
    np.testing.assert_allclose(found, np.linalg.pinv(x, 1e-10) @ y, atol=1e-5)


@pytest.mark.parametrize("far", [99_999, 99_999_999])
def test_logistic_regression_fits_rows_with_a_far_out_cell(far):
    rng = np.random.default_rng(0)
    for _ in range(8):
        x = rng.normal(size=(60, 3))
        y = rng.random(60) < special.expit(x[:, 0] + x[:, 1])
        x[0, 1] = far if y[0] else -far  # on the right side, where it has no loss or slope
        found = js.fit(L.LogisticRegression(0.01), (x, y), seed=0).predict(x[1:])
        exact = linear_model.LogisticRegression(C=1 / 0.6, tol=1e-10).fit(x[1:], y[1:])
        np.testing.assert_allclose(found, exact.predict_proba(x[1:])[:, 1], atol=1e-4)
