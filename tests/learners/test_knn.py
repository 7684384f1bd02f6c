import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js
from tests import references

KEY = jax.random.key(0)


def rows(kind, rng, n, d):
    if kind == "ties":
        return np.float32(rng.integers(0, 2, (n, d)))
    if kind == "duplicates":
        return np.float32(np.random.default_rng(0).normal(size=(9, d))[rng.integers(0, 9, n)])
    return np.float32(rng.normal(size=(n, d)) + (1000 if kind == "offset" else 0))


@pytest.mark.parametrize("remove", [False, True])
@pytest.mark.parametrize(
    ("n", "d", "k", "m"), [(45, 3, 1, 1), (77, 37, 5, 3), (33, 2, 32, 1), (400, 3, 4, 2)]
)
@pytest.mark.quick_cases(0)
def test_the_fast_path_and_refitting_both_match_numpy(n, d, k, m, remove):
    learner, rng = js.learners.KNN(k), np.random.default_rng(1)

    @jax.jit
    def both(sample, edits, probes):
        pair = learner.fit_pair(KEY, sample, edits)
        before, after = pair.contrast(js.Dataset(probes, jnp.zeros(len(probes))))
        refit = learner.predict(learner.fit(KEY, edits.apply(sample)), probes)
        return learner.predict(pair.before, probes), refit, after.prediction - before.prediction

    for kind in ("plain", "ties", "duplicates", "offset") * 5:
        x, y = rows(kind, rng, n + m, d), np.float32(rng.random(n + m))
        probes, at = np.vstack([rows(kind, rng, 50, d), x]), rng.choice(n, m, replace=False)
        edits = js.Edits(np.int32(at), None if remove else js.Dataset(x[n:], y[n:]))
        kept = np.arange(n)
        kept[at] = n + np.arange(m)
        kept = kept[kept < n] if remove else kept
        expected = [references.knn(x[i], y[i], probes, k) for i in (np.arange(n), kept)]
        found = both(js.Dataset(x[:n], y[:n]), edits, probes)
        np.testing.assert_allclose(found, [*expected, expected[1] - expected[0]], atol=1e-6)


def test_probes_that_need_several_blocks():
    rng = np.random.default_rng(2)
    x, y, probes = rows("plain", rng, 3001, 2), rng.random(3001), rows("plain", rng, 401, 2)
    found = jax.jit(js.learners.KNN(4).predict)(js.Dataset(x, y), probes)
    np.testing.assert_allclose(found, references.knn(x, y, probes, 4), atol=1e-6)


@pytest.mark.slow
def test_one_row_moves_a_prediction_by_exactly_one_over_k_despite_ties():
    experiment = js.Experiment(js.learners.KNN(5), js.distributions.RandomBits(3), n=100)
    result = js.run(experiment, js.measures.Stability(probes=16), trials=3000)
    assert result["max_prediction_change"].value == pytest.approx(1 / 5)


@pytest.mark.parametrize("k", [1, 5])
@pytest.mark.quick_cases(1)
def test_the_gap_on_coin_flips_is_one_over_two_k(k):
    coins = js.distributions.GaussianClasses(2, separation=0.0)
    result = js.run(
        js.Experiment(js.learners.KNN(k), coins, 30), js.measures.Gap(64), 5000, level=0.999
    )
    assert 1 / (2 * k) in result["gap"]


def test_a_loss_that_is_infinite_at_a_label_fails_no_trial_whose_votes_avoid_it():
    rng = np.random.default_rng(0)
    x, counts = rng.normal(size=(200, 2)), np.arange(200.0) % 3
    poisson = js.losses.from_function(lambda rate, y: rate - y * jnp.log(rate))
    experiment = js.Experiment(js.learners.KNN(25), (x, counts), n=50, loss=poisson)
    changes = js.run(experiment, js.measures.Stability(8), 30).samples["max_prediction_change"]
    assert set(np.round(25 * changes, 4)) == {0, 1, 2}  # one of the 25 counts gives way to another
