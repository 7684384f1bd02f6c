import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import kernel_ridge
from sklearn.metrics.pairwise import rbf_kernel

import jaxstab as js
from jaxstab.kernels import passes
from jaxstab.sweeps.study.file import load_study
from tests.engine.test_sizes import assert_padding_changes_nothing
from tests.kernels.passes import first_passes

L, D, M, P = js.learners, js.distributions, js.measures, js.perturbations
RNG = np.random.default_rng(0)
WIDE = np.float32(RNG.normal(size=(300, 100)) / 10)
LABELS = np.float32(np.sin(20 * WIDE[:, 0]) + RNG.normal(size=300) / 4)


def reference(learner, x, y, weights=None):
    gamma = 1 / (2 * learner.bandwidth**2 if learner.kernel == "rbf" else learner.bandwidth)
    total = len(x) if weights is None else np.float64(weights).sum()
    model = kernel_ridge.KernelRidge(total * learner.l2 / 2, kernel=learner.kernel, gamma=gamma)
    return model.fit(np.float64(x), np.float64(y), None if weights is None else np.float64(weights))


@jax.jit
def both_passes(learner, x, y, weights, at):
    def predictions():
        return learner.predict(learner.fit(None, js.Dataset(x, y, weights=weights)), at)

    return *passes.first_pass(predictions), predictions()


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(("kernel", "n"), [("rbf", 120), ("laplacian", 120), ("rbf", 30)])
def test_each_pass_matches_scikit_learn(kernel, n):
    y = np.column_stack([LABELS[:n], 1e6 * WIDE[:n, 1] + 1e7])
    weights = np.float32(np.arange(n) % 4)
    curved = np.float32(np.cos(WIDE[:, :2] @ WIDE[:2] * 100) / 10)  # slow for conjugate gradients
    for x, l2, bandwidth, is_quick in (
        (WIDE, 0.01, 1, True),
        (WIDE + 1000, 0.01, 1, True),
        (curved, 2e-4, 2, True),
        (WIDE * 1000, 0.01, 1, kernel == "laplacian"),  # products of such rows would cancel
    ):
        learner = L.KernelRidge(l2, kernel, bandwidth)
        quick, valid, exact = both_passes(learner, x[:n], y, weights, x)
        expected = reference(learner, x[:n] - np.float64(x[0]), y, weights)
        expected = expected.predict(x - np.float64(x[0]))
        assert valid == is_quick
        for found in (quick, exact) if valid else (exact,):
            assert (np.abs(found - expected) <= 5e-4 * y.std(0) + 1e-4 * np.abs(y).max(0)).all()
    _, _, exact = both_passes(L.KernelRidge(1e-7, kernel, 1e4), WIDE[:n], y, weights, WIDE)
    assert np.isnan(exact[:, 0]).all(), "float32 cannot resolve this fit"


@pytest.mark.parametrize(("l2", "n"), [(0.01, 2), (0.1, 3), (2, 5), (50, 20)])
def test_no_neighbour_exceeds_the_bound_and_it_is_nearly_met(l2, n):
    learner, most = L.KernelRidge(l2), 0
    for spread, label in itertools.product([0, 0.1, 0.5, 3], [-1, 1]):
        x, y = spread * np.arange(n)[:, None], np.where(np.arange(n) % 2, label, 1)
        before, after = (reference(learner, x, [first, *y[1:]]).predict(x) for first in (1, -1))
        most = max(most, np.abs(before - after).max())
    assert most <= js.bounds.kernel_ridge(l2, n)
    assert l2 < 50 or most > 0.9 * js.bounds.kernel_ridge(l2, n)


def test_what_follows_from_the_bound():
    experiment = js.Experiment(L.KernelRidge(2), D.GaussianClasses(2), 10_000)
    found = {bound.quantity: bound for bound in js.bounds.applicable(experiment)}
    epsilon, error = 4 * 1.5 / (2 * 10_000), 1.5  # predictions lie within ±½
    assert found["max_prediction_change"].value == pytest.approx(epsilon)
    assert found["parameter_change"].value == pytest.approx(epsilon)
    assert found["gap"].value == pytest.approx(2 * error * epsilon)
    spread = (2 * 10_000 * 2 * error * epsilon + error**2) * np.sqrt(np.log(40) / 20_000)
    assert found["abs_gap"].value == pytest.approx(2 * error * epsilon + spread)

    vectors = D.Table(WIDE[:40, :2], np.tile([[0.5], [-1.0]], (20, 4)))
    found = {
        b.quantity: b for b in js.bounds.applicable(js.Experiment(L.KernelRidge(2), vectors, 9))
    }
    assert found["parameter_change"].value == pytest.approx(2 * found["prediction_change"].value)
    unbounded = js.bounds.applicable(js.Experiment(L.KernelRidge(2), D.LinearGaussian(2), 9))
    assert {bound.reason for bound in unbounded} == {"the labels have no known bound"}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: L.KernelRidge(0), "l2"),
        (lambda: L.KernelRidge(1, bandwidth=0), "bandwidth"),
        (lambda: L.KernelRidge(1, "gaussian"), "Unknown kernel.*rbf"),
        (lambda: L.Rounded(L.KernelRidge(1), 0.1), "no parameters to round"),
        (lambda: compared(L.KernelRidge(1), "jaccard"), "coefficients for different rows"),
        (lambda: compared(L.Bagged(L.KernelRidge(1), 3), "euclidean"), "no parameters"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def compared(learner, distance):
    experiment = js.Experiment(learner, D.GaussianClasses(2), 10)
    return js.run(experiment, M.ParameterChange(distance=distance), 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "n", "perturbation"), [("cpu", 120, P.RemoveOne()), ("gpu", 20, P.ReplaceOne())]
)
def test_a_tables_own_matrix_gives_the_predictions_and_the_distance(form, n, perturbation):
    learner, classes = L.KernelRidge(0.01, bandwidth=0.7), np.digitize(LABELS, [-0.4, 0.4])
    table = D.Table(WIDE, classes, classes=3, weights=1 + np.arange(300) % 3, replace=True)

    def read(trial):
        neighbour = trial.neighbour()
        said = [(at.x, trial.fit.predictions(at)) for at in map(trial.probes, (200, 2))]
        apart = learner.declaration.hypotheses.distance(trial.model, neighbour.model)
        return trial.sample, neighbour.sample, said, apart

    trials, valid = first_passes(js.Experiment(learner, table, n), read, form, perturbation, 3)
    assert valid.all()
    for *samples, said, apart in trials:
        one, other = (reference(learner, s.x, np.eye(3)[s.y], s.weights) for s in samples)
        for x, found in said:
            assert_allclose(found, one.predict(np.float64(x)), atol=1e-5)
        change = np.vstack([one.dual_coef_, -other.dual_coef_])
        gram = rbf_kernel(np.vstack([one.X_fit_, other.X_fit_]), gamma=one.gamma)
        assert apart == pytest.approx(np.vdot(change, gram @ change) ** 0.5, rel=1e-3)


@pytest.mark.slow
def test_a_row_that_is_replaced_by_its_twin_changes_nothing():
    twins = D.Table(np.tile(WIDE[:3], (50, 1)), np.tile([0, 1, 1], 50))
    learner = L.KernelRidge(0.1)

    def read(trial):
        neighbour = trial.neighbour()
        apart = learner.declaration.hypotheses.distance(trial.model, neighbour.model)
        return neighbour.touched.ids % 3, apart, neighbour.changes(trial.probes(9)).prediction.max()

    trials, valid = first_passes(js.Experiment(learner, twins, 100), read, trials=16)
    assert valid.all()
    found = {(kinds[0] == kinds[1], apart == 0, moved == 0) for kinds, apart, moved in trials}
    assert found == {(True, True, True), (False, False, False)}


@pytest.mark.slow
def test_padded_trials_are_those_of_the_exact_size():
    experiment = js.Experiment(L.KernelRidge(0.01), D.Table(WIDE, LABELS), 37)
    assert_padding_changes_nothing(experiment, M.Gap())


def test_a_study_file_names_each_head(tmp_path):
    path = tmp_path / "heads.toml"
    path.write_text(
        'n = 20\nmeasures = "gap"\ndistribution = { type = "gaussian-classes", d = 2 }\n[sweep]\n'
        'learner = [{ type = "kernel-ridge", l2 = 0.1, kernel = "laplacian", bandwidth = 2 }, '
        '{ type = "knn", k = 3, metric = "cosine" }]\n',
        "utf-8",
    )
    study = load_study(path)
    built = [study.setup(values).experiment.learner for values, _ in study.grid]
    assert built == [L.KernelRidge(0.1, "laplacian", 2), L.KNN(3, "cosine")]


def test_a_weak_penalty_is_fitted_in_float64():
    dtypes = [
        js.Experiment(L.KernelRidge(l2), D.GaussianClasses(2), 100).dtype for l2 in (1e-3, 1e-5)
    ]
    assert dtypes == ["float32", "float64"]


@pytest.mark.slow
def test_parameter_change_is_the_distance_of_the_two_functions():
    alike = js.Experiment(L.KernelRidge(2), D.Table(np.zeros((20, 1)), np.arange(20) % 2), 10)
    found = js.run(alike, M.ParameterChange(P.FlipLabel()), 4).samples["parameter_change"]
    assert_allclose(found, 1 / 20, rtol=1e-5)  # f is half of the mean label, times k(0, ·)
