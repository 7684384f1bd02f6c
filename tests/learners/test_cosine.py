import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import cosine_distances
from sklearn.neighbors import KNeighborsRegressor

import jaxstab as js
from tests.kernels.passes import first_passes

L, D, M, P = js.learners, js.distributions, js.measures, js.perturbations
RNG = np.random.default_rng(0)
X = np.float32(RNG.normal(size=(200, 20)) * RNG.lognormal(size=(200, 1)))
Y = np.float32(RNG.uniform(size=200))
COSINE = L.KNN(3, metric="cosine")


@jax.jit
def predicted(x, at):
    return COSINE.predict(COSINE.fit(None, js.Dataset(x, Y[: len(x)])), at)


def votes(x, y, at, k=3):
    """Rounded, so that multiples of one row tie."""
    distances = cosine_distances(np.float64(at), np.float64(x)).round(12)
    return y[np.argsort(distances, kind="stable")[:, :k]].mean(1)


@pytest.mark.parametrize(
    "x", [X, X * 1e30, X * 1e-30, X + 1000], ids=["plain", "huge", "tiny", "nearly parallel"]
)
def test_it_matches_scikit_learn(x):
    unit = np.float64(x) / np.abs(x).max()
    expected = KNeighborsRegressor(3, metric="cosine").fit(unit[:8], Y[:8]).predict(unit)
    assert_allclose(predicted(x[:8], x), expected, rtol=1e-6)


def test_multiples_tie_and_zeros_are_at_distance_one():
    direction = np.round(3 * X[0])
    x = np.float32([-1, 0, 7, 3, 0, 1, 11, 5])[:, None] * direction
    at = np.resize(np.float32([1, -1, 0])[:, None] * direction, X.shape)
    expected = [Y[[2, 3, 5]].mean(), Y[[0, 1, 4]].mean(), Y[:3].mean()]
    assert_allclose(predicted(x, at)[:3], expected, rtol=1e-6)
    assert_allclose(votes(x, Y, at[:3]), expected, rtol=1e-6)


def test_an_unknown_metric_is_named():
    with pytest.raises(ValueError, match=r"Unknown metric.*cosine"):
        L.KNN(3, "cos")


def with_zeros_and_multiples():
    x = X.copy()
    x[::23], x[1:40:2] = 0, 4 * x[101:140:2]
    return x


@pytest.mark.slow
def test_a_tables_sorted_lists_serve_rows_of_zeros():
    def read(trial):
        rows = trial.test_rows(100)
        return trial.sample, rows.x, trial.fit.predictions(rows)

    table = D.Table(with_zeros_and_multiples(), Y)
    trials, valid = first_passes(js.Experiment(COSINE, table, 100), read)
    assert valid.all()
    for sample, at, found in trials:
        assert_allclose(found, votes(sample.x, sample.y, at), rtol=1e-5)


@pytest.mark.slow
def test_the_influence_of_each_row_is_that_of_a_refit():
    x, y = with_zeros_and_multiples()[:50], Y[:50]
    found = js.influence(COSINE, (x, y)).to_pandas().query("quantity == 'prediction_change'")
    for row in range(50):
        others = np.arange(50) != row
        moves = np.abs(votes(x[others], y[others], x) - votes(x, y, x))[others]
        assert found.set_index("row").value[row] == pytest.approx(moves.mean(), abs=1e-6)


@pytest.mark.slow
def test_on_bits_with_all_their_ties_a_pair_equals_two_fits_and_keeps_the_bound():
    def read(trial):
        neighbour, probes = trial.neighbour(), trial.probes(64)
        before, after = (each.prediction for each in neighbour.contrast(probes))
        return neighbour.changes(probes).prediction, abs(before - after)

    experiment = js.Experiment(COSINE, D.RandomBits(6), 40)
    quick, plain = np.swapaxes(first_passes(experiment, read, trials=500)[0], 0, 1)
    assert_allclose(quick, plain, atol=1e-6)
    (bound, *_) = js.bounds.applicable(experiment, [M.Stability()])
    assert plain.max() == pytest.approx(bound.value)
