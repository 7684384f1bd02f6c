import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge

import jaxstab as js
from jaxstab.perturbations import FlipLabel, RemoveOne, ReplaceOne

RNG = np.random.default_rng(0)
GRID = RNG.integers(3, size=(40, 2)).astype(float)  # full of ties
CLASSES = RNG.integers(3, size=40)
X, Y = RNG.normal(size=(30, 3)), RNG.normal(size=30)
QUANTITIES = ("prediction_change", "risk_change", "own_loss_change")


def knn(k):
    def predict(x, y, at):
        order = np.argsort(((at[:, None] - x) ** 2).sum(2), axis=1, kind="stable")
        return y[order[:, :k]].mean(1)

    return predict


def ridge(x, y, at):
    return at @ np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)


def refit_each(predict, x, y, edit, probes=None):
    """The three effects of each row under the squared loss; y may be one-hot."""
    effects = []
    for row in range(len(x)):
        others = probes or (np.delete(x, row, 0), np.delete(y, row, 0))
        at, truth = (np.concatenate([a, b[[row]]]) for a, b in zip(others, (x, y), strict=True))
        before, after = predict(x, y, at), predict(*edit(x.copy(), y.copy(), row), at)
        moved = np.abs(after - before).reshape(len(at), -1).max(1)
        rise = (after - truth) ** 2 - (before - truth) ** 2
        rise = rise.sum(1) / 2 if rise.ndim == 2 else rise
        effects.append([moved[:-1].mean(), rise[:-1].mean(), rise[-1]])
    return np.transpose(effects)


def remove(x, y, row):
    return np.delete(x, row, 0), np.delete(y, row, 0)


def assert_effects(found, expected):
    assert_allclose([found[name] for name in QUANTITIES], expected, atol=2e-6)


@pytest.mark.parametrize("k", [1, 5])
def test_removal_from_knn_matches_refits_with_ties_and_three_classes(k):
    table = js.distributions.Table(GRID, CLASSES, classes=3)
    found = js.influence(js.learners.KNN(k), table, loss=js.losses.Squared())
    expected = refit_each(knn(k), GRID, np.eye(3)[CLASSES], remove)
    assert_effects(found, expected)
    assert_array_equal(found["prediction_change"] == 0, expected[0] == 0)
    assert (found.exact, found.trials) == (True, 1)
    assert (np.diff(found["prediction_change"][found.ranking()]) <= 0).all()


@pytest.mark.parametrize("features", ["tied", "copied"])
@pytest.mark.quick_cases(0)
def test_replacement_in_knn_matches_refits_at_probes(features):
    # A copy of a row ties with it, whatever rounding does to their distances.
    x = GRID if features == "tied" else np.random.default_rng(1).normal(size=(40, 19))
    y, probes = np.linspace(-1, 1, 40), (x[::-3] + (features == "copied"), np.ones(14))

    def replace(x, y, row):
        x[row], y[row] = x[7], 2.5
        return x, y

    found = js.influence(
        js.learners.KNN(4),
        (x, y),
        ReplaceOne(),
        probes=probes,
        replacements=js.distributions.Table(x[[7]], [2.5]),
        loss=js.losses.Squared(),
        trials=2,
    )
    assert_effects(found, refit_each(knn(4), x, y, replace, probes))


def test_a_flipped_label_matches_refits():
    def flip(x, y, row):
        y[row] = 1 - y[row]
        return x, y

    y = CLASSES % 2.0
    found = js.influence(js.learners.KNN(3), (GRID, y), FlipLabel(), loss=js.losses.Squared())
    assert_effects(found, refit_each(knn(3), GRID, y, flip))
    assert found.exact


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("kind", ["functions", "sklearn"])
def test_any_other_learner_is_refitted(kind):
    learner = js.learners.Sklearn(Ridge(fit_intercept=False))
    if kind == "functions":
        learner = js.learners.from_functions(
            lambda key, x, y: jnp.linalg.solve(x.T @ x + jnp.eye(3), x.T @ y), lambda w, x: x @ w
        )
    found = js.influence(learner, (X, Y), loss=js.losses.Squared())
    assert_effects(found, refit_each(ridge, X, Y, remove))
    assert found.exact
    best = found.estimate(found.ranking("risk_change")[0], "risk_change")
    assert abs(best.low) == abs(best.high) == np.abs(found["risk_change"]).max()
    assert found.to_pandas(top=2)["row"].tolist() == np.repeat(found.ranking()[:2], 3).tolist()


def test_a_random_learner_shares_its_seed_and_gets_intervals_that_hold_together():
    learner = js.learners.from_functions(
        lambda key, x, y: y.mean() * 2 * jax.random.uniform(key) + jax.random.normal(key),
        lambda model, x: jnp.full(len(x), model),
    )
    found = js.influence(learner, (X, Y), rows=[3, 20, 7], trials=400)
    assert not found.exact
    assert found.rows.tolist() == [3, 7, 20]
    for row in found.rows:
        truth, estimate = abs(np.delete(Y, row).mean() - Y.mean()), found.estimate(row)
        assert truth in estimate
        assert 2 * 2.39 * estimate.stderr < estimate.high - estimate.low < truth / 3  # z(0.05/6)
    assert js.influence(learner, (X, Y), rows=[3, 20, 7]).trials == 32
    assert "together" in repr(found)


def test_a_replacement_is_any_other_row():
    learner = js.learners.from_functions(lambda key, x, y: y.sum(), lambda m, x: m + 0 * x[:, 0])
    found = js.influence(learner, (X[:3], [0.0, 1.0, 10.0]), ReplaceOne(), trials=40)
    seen = [set(values) for values in found.samples["prediction_change"]]
    assert seen == [{1, 10}, {1, 9}, {9, 10}]


@pytest.mark.slow
def test_a_row_that_the_fit_cannot_do_without_is_reported_and_ranked_first():
    with pytest.warns(js.FailedTrialsWarning, match="first for row 4.*2 classes"):
        found = js.influence(js.learners.Sklearn(LogisticRegression()), (X, np.arange(30) == 4))
    assert found.ranking()[0] == 4
    assert found.estimate(4).failed == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"perturbation": RemoveOne(3)}, "no index"),
        ({"rows": [30]}, "at most 29"),
        ({"probes": (X[:, :2], Y)}, "same columns"),
        ({"replacements": js.distributions.LinearGaussian(3)}, "only by ReplaceOne"),
        ({"learner": js.learners.KNN(30)}, "After RemoveOne"),
        ({"table": js.distributions.LinearGaussian(3)}, "must be rows"),
        ({"table": (X, Y > 0), "probes": (X, Y)}, "2 classes"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        js.influence(**{"learner": js.learners.KNN(3), "table": (X, Y)} | arguments)


@pytest.mark.slow
def test_knn_on_twenty_thousand_rows_stays_under_two_gigabytes():
    code = """
import numpy as np, jaxstab as js
from benchmarks.timing import peak_megabytes
x = np.random.default_rng(0).normal(size=(20_000, 16))
table = x, x[:, 0] + x[::-1, 1] > 0
assert (js.influence(js.learners.KNN(15), table)["prediction_change"] > 0).mean() > 0.5
js.influence(js.learners.KNN(15), table, js.perturbations.ReplaceOne(), trials=1)
print(peak_megabytes())
"""
    root = Path(__file__).parents[2]
    assert float(subprocess.check_output([sys.executable, "-c", code], cwd=root)) < 2000


@pytest.mark.slow
@pytest.mark.parametrize(
    "groups", [None, np.repeat(np.arange(41), [1, *[2] * 19, 1, *[3] * 19, 1])]
)
def test_a_forest_gives_equal_rows_equal_influence_wherever_they_lie(groups):
    from sklearn.ensemble import RandomForestRegressor

    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(98, 2)), rng.normal(size=98)
    x[-1], y[-1] = x[0], y[0]
    table, last = js.distributions.Table(x, y, groups=groups), 97 if groups is None else 40
    found = js.influence(js.learners.Sklearn(RandomForestRegressor(5)), table, rows=[0, last])
    first, second = found.estimate(0), found.estimate(last)
    assert abs(first.value - second.value) < 4 * np.hypot(first.stderr, second.stderr)


@pytest.mark.parametrize("size", [1, 2])
def test_flipping_one_of_two_classes_draws_nothing(size):
    table = js.distributions.Table(X, np.arange(30) < 10, groups=size > 1 and np.arange(30) // size)
    found = js.influence(js.learners.Mean(), table, FlipLabel())
    assert (found.exact, found.trials) == (True, 1)
    assert_allclose(found["prediction_change"], size / 30, rtol=1e-5)
