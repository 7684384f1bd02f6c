import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn import datasets, linear_model, metrics

import jaxstab as js
from jaxstab import tracing
from jaxstab.kernels import passes

L, D, M, P = js.learners, js.distributions, js.measures, js.perturbations
WINE, CULTIVAR = datasets.load_wine(return_X_y=True)
SCALED = (WINE - WINE.mean(0)) / WINE.std(0)
THREE = js.Domain(labels=js.Range(0, 2), whole_labels=True, classes=3)


def reference(l2, x, y, weights=None, intercept=True):
    total = len(x) if weights is None else weights.sum()
    solver = "newton-cholesky" if x.shape[1] < 200 else "newton-cg"
    options = {"fit_intercept": intercept, "solver": solver, "tol": 1e-11, "max_iter": 500}
    return linear_model.LogisticRegression(C=1 / (total * l2), **options).fit(
        np.float64(x), y, weights
    )


@functools.cache
def fitter(intercept=True, form="cpu", dtype="float32", first=True):
    @jax.jit
    def fit(l2, x, y, weights):
        learner = jax.tree.map(lambda _: l2, L.LogisticRegression(1.0, intercept=intercept))
        model = functools.partial(
            learner.fit, None, js.Dataset(x, y, weights=weights, domain=THREE)
        )
        return passes.first_pass(model) if first else (model(), True)

    def fitted(l2, x, y, weights=None):
        weights = np.ones(len(x)) if weights is None else weights
        with tracing.Scope(dtype).entered(), tracing.traced_for(form):
            model, valid = jax.device_get(fit(*(np.array(a, dtype) for a in (l2, x, y, weights))))
        assert valid
        return model if intercept else (model, 0)

    return fitted


@pytest.mark.parametrize(
    ("l2", "x", "weights"),
    [
        (0.01, SCALED, None),
        (1e-6, SCALED, None),
        (0.01, WINE, None),
        (0.01, WINE[:, [*range(11), 12, 12]], None),
        (0.1, SCALED + 100, np.arange(178) % 4),
    ],
    ids=["plain", "separated", "uneven", "repeated", "weighted"],
)
def test_it_matches_scikit_learn(l2, x, weights):
    x = np.float32(x)
    (w, b), expected = fitter()(l2, x, CULTIVAR, weights), reference(l2, x, CULTIVAR, weights)
    assert_allclose(w.T, expected.coef_, atol=1e-3 * np.abs(w).max())
    assert_allclose(b, expected.intercept_, atol=1e-3 * np.abs(b).max())
    said = special.softmax(np.float64(x) @ w + b, 1)
    assert_allclose(said, expected.predict_proba(np.float64(x)), atol=1e-4)


def test_a_class_that_the_sample_lacks_has_no_chance():
    y = 2 * (CULTIVAR == 1)
    w, b = fitter()(0.02, SCALED, y)
    said = special.softmax(SCALED @ w + b, 1)
    assert said[:, 1].max() <= 2.0**-52
    # Each of two classes has half of the weights, and so they bear half of the penalty.
    assert_allclose(said[:, ::2], reference(0.01, SCALED, y).predict_proba(SCALED), atol=1e-5)
    w, b = fitter()(0.02, SCALED, 0 * y)
    assert special.softmax(SCALED @ w + b, 1)[:, 0].min() == pytest.approx(1, abs=1e-15)


@pytest.mark.parametrize("row", [7, 14, 100, 175])
@pytest.mark.parametrize(("size", "dtype"), [(1e6, "float32"), (1e8, "float64")])
def test_a_far_out_cell_takes_no_digits_from_the_other_rows(row, size, dtype):
    """A run on either table is made in float64. At 10⁸ many fits in float32 count as failed."""
    x, others = SCALED.copy(), np.arange(178) != row
    x[row, 0] = size
    run = js.Experiment(L.LogisticRegression(0.01), js.distributions.Table(x, CULTIVAR), 100)
    assert run.dtype == "float64"
    w, b = fitter(dtype=dtype)(0.01, x, CULTIVAR)
    errors = special.softmax(x @ w + b, 1) - np.eye(3)[CULTIVAR]
    slopes = x[:, 1:].T @ errors / 178 + 0.01 * w[1:]
    assert np.abs(slopes).max() < 1e-6
    assert np.abs(errors[others].mean(0)).max() < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("d", "intercept", "form", "dtype"),
    [(130, False, "cpu", "float32"), (130, True, "gpu", "float64"), (1100, True, "cpu", "float32")],
)
def test_wide_rows_match_scikit_learn(d, intercept, form, dtype):
    rng = np.random.default_rng(0)
    for power in 0, 0.75:  # the second is too much for conjugate gradients without an inverse
        x = (rng.normal(size=(150, 130)) * np.arange(1, 131) ** -power) @ rng.normal(size=(130, d))
        x = np.float32(x / np.sqrt(d))
        y = np.argmax(x[:, :3] + x.std() * rng.normal(size=(150, 3)), 1)
        w, _ = fitter(intercept, form, dtype)(1e-4, x, y)
        expected = reference(1e-4, x, y, intercept=intercept).coef_
        assert_allclose(w.T, expected, atol=1e-4 * np.abs(expected).max())


def test_labels_are_read_as_classes_and_two_stay_two():
    for labels, classes in ([0, 1, 2], 3), ([3, 5, 9], 3), ([0, 2, 2], 2), (["a", "b", "c"], 3):
        experiment = js.Experiment(L.LogisticRegression(0.1), (WINE, np.take(labels, CULTIVAR)), 9)
        assert (experiment.domain.classes, experiment.loss) == (classes, js.losses.Logistic())


@pytest.mark.parametrize("kind", [L.GD, L.SGD, L.DPSGD])
def test_gradient_steps_on_the_logistic_loss_still_take_two_classes(kind):
    with pytest.raises(ValueError, match=r"3 classes\. Use CrossEntropy"):
        js.Experiment(kind(js.losses.Logistic(), 5, 0.1), (WINE, CULTIVAR), 20)


@pytest.mark.slow
def test_a_run_scores_what_scikit_learn_does():
    experiment = js.Experiment(L.LogisticRegression(0.01), (SCALED, CULTIVAR), 60)
    result = js.run(experiment, [M.Gap(), M.ParameterChange(P.RemoveOne())], 4)
    trial = result.replay(3)
    sample, test = jax.device_get((trial.sample, trial.test_rows(1024)))
    (row,) = trial.neighbour(P.RemoveOne()).edits.rows
    before = reference(0.01, sample.x, sample.y)
    after = reference(0.01, np.delete(sample.x, row, 0), np.delete(sample.y, row))
    risk = metrics.log_loss(test.y, before.predict_proba(test.x))
    moves = [*(before.coef_ - after.coef_).flat, *(before.intercept_ - after.intercept_)]
    assert result.samples["risk"][3] == pytest.approx(risk, rel=1e-4)
    assert result.samples["parameter_change"][3] == pytest.approx(np.linalg.norm(moves), rel=1e-2)


@pytest.mark.slow
def test_a_class_that_stands_apart_is_fitted_on_features_of_any_size():
    """In units 10⁴ times as small, the same model has a penalty 10⁸ times as large."""
    rng, y = np.random.default_rng(0), np.arange(42) % 3
    x = rng.normal(size=(42, 4)) + np.outer(y > 0, [8, 0, 0, 0])
    at = np.linspace(x[0], x[1], 50)
    fitted = js.fit(L.LogisticRegression(1e-2), D.Table(1e4 * x, y, classes=3), seed=0)
    options = {"solver": "newton-cholesky", "tol": 1e-15, "max_iter": 500}
    expected = linear_model.LogisticRegression(C=1e10 / 42, **options).fit(x, y).predict_proba(at)
    assert_allclose(fitted.predict(1e4 * at), expected, atol=1e-3)


@pytest.mark.parametrize(("scale", "classes", "wide"), [(1, 3, 0), (1e3, 3, 1), (1e3, 2, 0)])
def test_a_weak_penalty_on_many_classes_takes_float64(scale, classes, wide):
    table = D.Table(scale * SCALED, CULTIVAR % classes, classes=classes)
    experiment = js.Experiment(L.LogisticRegression(1e-2), table, 50)
    assert (experiment.dtype == "float64") == wide
