"""Fits with more columns than are inverted in lanes, against NumPy in float64."""

import functools

import jax
import numpy as np
import pytest
from scipy import special

import jaxstab as js
from jaxstab import tracing
from jaxstab.kernels import passes
from tests.kernels.passes import both_fits, first_passes

L, D, M, P = js.learners, js.distributions, js.measures, js.perturbations
COLUMNS = 130
SHAPES = [
    (100, "cpu", "float32"),
    (200, "cpu", "float32"),
    (100, "gpu", "float32"),
    (200, "gpu", "float64"),
    (100, "cpu", "float64"),
]


def table(n, kind):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(n, COLUMNS)), np.ones(n)
    if kind == "correlated":  # too much for conjugate gradients without a preconditioner
        turn = np.linalg.qr(rng.normal(size=(COLUMNS, COLUMNS)))[0]
        x = (8 * x * np.arange(1, COLUMNS + 1) ** -0.75) @ turn
    y = x[:, 0] + rng.normal(size=n) / 2
    if kind == "weighted":
        x, weights = x + 100, rng.integers(0, 8, n)
    if kind == "uneven":
        x = np.column_stack([np.exp(x[:, :2]) * [1e4, 1e2], x[:, 2:] > 1])
    if kind == "repeated":
        x[:, 1] = 2 * x[:, 2]
        x[1], y[1] = x[0], y[0]
    return np.float32(x), np.float32(y), np.float32(weights)


@functools.cache
def fitter(learner, form, dtype):
    """The first pass on a batch of tables, for any penalty."""

    def fit(l2, x, y, weights):
        tuned = jax.tree.map(lambda _: l2, learner(1.0, intercept=True))
        return passes.first_pass(lambda: tuned.fit(None, js.Dataset(x, y, weights=weights)))

    batched = jax.jit(jax.vmap(fit))

    def fits(cases):
        with tracing.Scope(dtype).entered(), tracing.traced_for(form):
            columns = (np.array(each, dtype) for each in zip(*cases, strict=True))
            (w, b), valid = jax.device_get(batched(*columns))
        return zip(w, b, valid, strict=True)

    return fits


def shortest(x, y, weights, l2):
    x, y, mass = np.float64(x), np.float64(y), np.float64(weights) / weights.sum()
    rows = np.vstack([np.sqrt(mass)[:, None] * (x - mass @ x), np.sqrt(l2 / 2) * np.eye(len(x.T))])
    w = np.linalg.lstsq(rows, np.pad(np.sqrt(mass) * (y - mass @ y), (0, len(x.T))), 1e-10)[0]
    return w, mass @ (y - x @ w)


def newton_decrement(x, y, weights, l2, w, b):
    """Squared. It is twice the gap."""
    x, mass = np.column_stack([np.float64(x), np.ones(len(x))]), np.float64(weights) / weights.sum()
    model, penalties = np.append(np.float64(w), b), np.append(np.full(len(w), l2), 0)
    p = special.expit(x @ model)
    slope = (mass * (p - y)) @ x + penalties * model
    return slope @ np.linalg.solve((x.T * mass * p * (1 - p)) @ x + np.diag(penalties), slope)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(("n", "form", "dtype"), SHAPES)
def test_ridge(n, form, dtype):
    cases = [
        (l2, *table(n, kind)) for l2 in (0, 0.3) for kind in ("plain", "correlated", "weighted")
    ]
    tolerance = 1e-5 if dtype == "float32" else 1e-11
    for (l2, *rows), (w, b, valid) in zip(cases, fitter(L.Ridge, form, dtype)(cases), strict=True):
        expected, offset = shortest(*rows, l2)
        assert valid
        assert np.linalg.norm(w - expected) <= tolerance * np.linalg.norm(expected)
        assert abs(b - offset) <= 10 * tolerance * (1 + np.abs(rows[0]).mean())


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(("n", "form", "dtype"), SHAPES)
def test_least_squares_is_the_shortest_or_left_to_the_second_pass(n, form, dtype):
    x, y, weights = table(n, "repeated")
    scales = np.where(np.arange(COLUMNS) < 3, 1e-6, 1)
    cases = [
        (0, x, y + (np.arange(n) == 1), weights),
        (0, x, y, np.float32(np.arange(n) < 20)),
        (0.01, x, y, np.float32(np.arange(n) < 20)),
        (0, x, 0 * y, weights),
        (0, np.float32(table(n, "plain")[0] * scales), y, weights),
        (0, np.float32(1e-22 * x), y, weights),
    ]
    found = [*fitter(L.Ridge, form, dtype)(cases)]
    assert n > COLUMNS or form == "gpu" or found[1][2], "a repeated row needs no inverse"
    for (l2, *rows), (w, _, valid) in zip(cases, found, strict=True):
        expected = shortest(*rows, l2)[0]
        assert not valid or np.linalg.norm(w - expected) <= 1e-5 * np.linalg.norm(expected)


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(("n", "form", "dtype"), SHAPES)
def test_logistic_regression(n, form, dtype):
    tables = [table(n, kind) for kind in ("plain", "correlated", "weighted", "repeated")]
    cases = [(l2, x, y > 0.3, weights) for l2 in (1e-5, 0.1) for x, y, weights in tables]
    x, y, weights = table(n, "uneven")
    cases += [(1e-3, x, y > 0.3, weights)] * (n > COLUMNS)
    x, y, weights = tables[0]
    *found, one_class = fitter(L.LogisticRegression, form, dtype)([*cases, (1, x, y > 9, weights)])
    assert not one_class[2]
    for (l2, x, y, weights), (w, b, valid) in zip(cases, found, strict=True):
        rounding = 100 * np.finfo(dtype).eps ** 2 * (1 + np.abs(x).mean()) ** 2  # of b
        assert valid
        assert newton_decrement(x, y, weights, l2, w, b) <= max(rounding, 1e-24)


def test_logistic_regression_resolves_the_weights_of_tiny_features():
    x, y, weights = table(200, "plain")
    cases = [(1, scale * x, y > 0.3, weights) for scale in (1e-5, 1e-7, 1e-13)]
    fits = fitter(L.LogisticRegression, "cpu", "float32")(cases)
    for (_, x, y, _), (w, _, valid) in zip(cases, fits, strict=True):
        expected = (y - y.mean()) @ np.float64(x) / len(x)  # since w·x is all but 0
        assert valid
        assert np.linalg.norm(w - expected) <= 1e-4 * np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.parametrize("n", [100, 140])
def test_a_pair_of_fits_to_several_outputs(n):
    x, y, _ = table(300, "plain")
    rows = D.Table(x, np.column_stack([1e6 * y, 1e-6 * x[:, 5] ** 2]))
    experiment = js.Experiment(L.Ridge(0.01), rows, n, dtype="float32")
    trials, valid = first_passes(experiment, both_fits, perturbation=P.RemoveOne(), trials=2)
    assert valid.all()
    for sample, (w, _) in (side for trial in trials for side in trial):
        for found, labels in zip(w.T, sample.y.T, strict=True):
            expected = shortest(sample.x, labels, np.ones(len(labels)), 0.01)[0]
            assert np.linalg.norm(found - expected) <= 1e-5 * np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.parametrize("learner", [L.Ridge(0.1), L.LogisticRegression(0.1)])
def test_a_row_that_is_replaced_by_its_twin_changes_nothing(learner):
    twins = D.Table(np.tile(table(3, "plain")[0], (50, 1)), np.tile([0, 1, 1], 50))

    def read(trial):
        return trial.neighbour().touched.ids % 3, M.ParameterChange()(trial)["parameter_change"]

    trials, valid = first_passes(js.Experiment(learner, twins, 100), read, trials=16)
    assert valid.all()
    found = {(kinds[0] == kinds[1], change == 0) for kinds, change in trials}
    assert found == {(True, True), (False, False)}
