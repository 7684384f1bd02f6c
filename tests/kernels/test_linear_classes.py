"""GD and SGD on a linear model with several classes or another optimizer, against NumPy."""

import jax
import numpy as np
import optax
import pytest

import jaxstab as js
from jaxstab.kernels import passes
from jaxstab.learners.gradient import linear_gd, linear_sgd
from tests import references as ref
from tests.kernels.passes import both_fits, first_passes

L, D, P = js.learners, js.distributions, js.perturbations
RNG, N, STEPS = np.random.default_rng(0), 21, 11
X = np.float32(RNG.normal(size=(60, 70)) / 8)
WITH_INTERCEPT = js.models.Linear(intercept=True)


def table(classes, width=70, **options):
    return D.Table(X[:, :width], np.arange(60) % classes, classes=classes, **options)


def path(rows, batches, classes, rate, l2=0.0, radius=None, adam=False):
    x = np.column_stack([rows.x, np.ones(len(rows.x))])
    shares = np.ones(len(x)) if rows.weights is None else rows.weights / rows.weights.mean()
    targets = np.eye(classes)[rows.y] if classes > 2 else rows.y[:, None]
    w, m, v, found = np.zeros((x.shape[1], targets.shape[1])), 0, 0, []
    for t, i in enumerate(batches, 1):
        odds = np.exp(x[i] @ w)
        errors = odds / (odds.sum(1, keepdims=True) + (classes == 2)) - targets[i]
        g = x[i].T @ (shares[i, None] * errors) / len(i) + l2 * w
        if adam:
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
            g = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-3)
        w = w - rate * g
        w = w if radius is None else ref.onto_ball(w, radius)
        found.append(w.ravel())
    return np.array(found)


def assert_follows_numpy(learner, rows, perturbation, form="cpu"):
    def read(trial):
        sides, key = both_fits(trial), trial.algorithm_key
        batches = [
            learner.batches(key, len(side), side.removed)
            if isinstance(learner, L.SGD)
            else np.tile(np.arange(len(side)), (STEPS, 1))
            for side, _ in sides
        ]
        return sides, batches, trial.neighbour().distances

    trials, valid = first_passes(js.Experiment(learner, rows, N), read, form, perturbation, 3)
    assert valid.all()
    settings = rows.domain.classes, learner.learning_rate, learner.l2, learner.radius
    for sides, batches, distances in trials:
        paths = [
            path(side, visited, *settings, adam=learner.optimizer is not None)
            for (side, _), visited in zip(sides, batches, strict=True)
        ]
        for (_, (w, b)), expected in zip(sides, paths, strict=True):
            np.testing.assert_allclose(np.append(w, b), expected[-1], atol=1e-5)
        expected = np.linalg.norm(paths[0] - paths[1], axis=1)
        np.testing.assert_allclose(distances, expected, atol=1e-5)


def learner_of(kind, adam=False, **settings):
    if adam:
        settings |= {"optimizer": optax.adam, "optimizer_options": {"eps": 1e-3}}
    rate = 0.05 if adam else 0.8
    return kind(js.losses.CrossEntropy(), STEPS, rate, model=WITH_INTERCEPT, **settings)


@pytest.fixture
def in_form(monkeypatch):
    return lambda form: monkeypatch.setattr(linear_gd, "cheapest", lambda *_: form)


@pytest.mark.parametrize(
    ("form", "rows", "settings", "perturbation"),
    [
        ("dual", table(3), {"radius": 0.9, "l2": 0.1}, P.ReplaceOne()),
        ("own", table(4, 5, weights=RNG.uniform(0.5, 2, 60)), {"adam": True}, P.RemoveOne()),
        ("shared", table(3, replace=True), {"l2": 0.1}, P.ReplaceSeveral(2)),
        ("dual", table(2, 30, weights=RNG.uniform(0.5, 2, 60)), {}, P.RemoveOne()),
        ("dual", table(5), {"l2": 0.1}, P.FlipLabel()),
        ("shared", table(2), {"adam": True, "radius": 0.9}, P.RemoveOne()),
    ],
)
@pytest.mark.quick_cases(0)
def test_each_form_of_gd_follows_numpy(in_form, form, rows, settings, perturbation):
    in_form(form)
    assert_follows_numpy(learner_of(L.GD, **settings), rows, perturbation)


@pytest.mark.parametrize(
    ("rows", "settings", "perturbation"),
    [
        (table(3), {"adam": True, "radius": 0.9, "l2": 0.1, "batch_size": 3}, P.ReplaceOne()),
        (table(4, 5, weights=RNG.uniform(0.5, 2, 60)), {"radius": 0.9, "l2": 0.1}, P.RemoveOne()),
        (table(2, 9), {"adam": True, "order": "reshuffle"}, P.ReplaceSeveral(2)),
    ],
)
@pytest.mark.quick_cases(0)
def test_sgd_follows_numpy_with_its_runs_side_by_side(monkeypatch, rows, settings, perturbation):
    calls, train = [], linear_sgd.train
    monkeypatch.setattr(linear_sgd, "train", lambda *given: calls.append(1) or train(*given))
    assert_follows_numpy(learner_of(L.SGD, **settings), rows, perturbation)
    assert calls


@pytest.mark.parametrize("form", ["dual", "own", "shared", None])
@pytest.mark.quick_cases(0)
def test_a_row_that_is_replaced_by_its_twin_changes_nothing(in_form, form):
    in_form(form)
    twins = D.Table(np.tile(X[:3], (25, 1)), np.tile([0, 1, 2], 25), classes=3)
    learner = (
        learner_of(L.GD) if form else learner_of(L.SGD, adam=True, order="fixed", batch_size=2)
    )

    def read(trial):
        return trial.neighbour().touched.ids % 3, trial.neighbour().distances[-1]

    trials, valid = first_passes(js.Experiment(learner, twins, N), read, trials=24)
    assert valid.all()
    found = {(kinds[0] == kinds[1], change == 0) for kinds, change in trials}
    assert found == {(True, True), (False, False)}


def test_a_row_that_is_replaced_by_a_copy_from_elsewhere_changes_nothing():
    x = np.random.default_rng(0).normal(size=(900, 200))
    learner = L.GD(js.losses.Logistic(), 100, 0.1)

    def read(trial):
        row = np.array([3])
        old = trial.sample.take(row)
        edits = js.Edits(row, js.Dataset(old.x, old.y))
        return learner.fit_pair(trial.algorithm_key, trial.sample, edits)[:2]

    trials, valid = first_passes(js.Experiment(learner, D.Table(x, x[:, 0] > 0), 50), read)
    assert valid.all()
    np.testing.assert_array_equal(*np.swapaxes(trials, 0, 1))


def test_coefficients_that_cancel_are_left_to_the_second_pass(in_form):
    """Rows that are nearly equal, with labels that differ, pull against each other for ever."""
    in_form("dual")
    alike = D.Table(1 + X[:, :4] / 100, np.arange(60) % 2)
    experiment = js.Experiment(L.GD(js.losses.Logistic(), 20_000, 0.5), alike, N)
    assert not first_passes(experiment, lambda trial: trial.model, trials=3)[1].any()


def test_gd_takes_the_form_with_the_least_work():
    def form(rows, width, classes, n):
        x, found = np.float32(RNG.normal(size=(rows, width))), []
        learner = L.GD(js.losses.CrossEntropy(), 100, 0.1)
        law = D.Table(x, np.arange(rows) % classes, classes=classes)
        experiment = js.Experiment(learner, law, n)

        def choose():
            trial = js.Trial(experiment, jax.random.key(0), P.ReplaceOne())
            rule = learner._linear_steps(trial.sample)
            found.append(linear_gd.cheapest(rule, [trial.sample], 100, True))

        jax.eval_shape(lambda: passes.first_pass(choose))
        return found[0]

    assert form(569, 30, 2, 300) == "shared"
    assert form(1797, 64, 10, 500) == "own"
    assert form(400, 384, 5, 200) == "dual"
