import jax
import numpy as np
import pytest

import jaxstab as js
from jaxstab import tracing
from jaxstab.core.source_table import origin_of
from jaxstab.learners.knn import neighbours, sorted_lists
from tests import references
from tests.kernels.passes import first_passes

L, D, M, P = js.learners, js.distributions, js.measures, js.perturbations
FORMS = pytest.mark.parametrize("form", ["cpu", "gpu"])


def weighted_vote(x, y, weights, probes, k):
    x, y, weights = (each[weights > 0] for each in (x, y, weights))
    return references.knn(x, weights * y, probes, k) / references.knn(x, weights, probes, k)


@FORMS
@pytest.mark.parametrize(("n", "d", "k"), [(401, 3, 9), (150, 2, 60), (70, 20, 1), (2500, 2, 33)])
def test_a_search_is_exact_among_ties_and_near_ties(form, n, d, k):
    rng = np.random.default_rng(0)
    with tracing.traced_for(form):
        vote = jax.jit(lambda x, y, *rest: neighbours.vote(k, neighbours.Voters(x, y), *rest))
        # Whole numbers, so that float32 holds each distance. The largest need all its digits.
        for spread, offset in ((2, 0), (40, 0), (3, 2000 / d**0.5 // 1)):
            x = np.float32(rng.integers(0, spread, (n, d)) + offset * rng.choice([-1, 1], (n, d)))
            probes = np.float32(rng.integers(0, spread, (130, d)))
            y, weights = np.float32(rng.random(n)), np.float32(rng.integers(0, 4, n))
            np.testing.assert_allclose(vote(x, y, probes), references.knn(x, y, probes, k), 1e-5)
            expected = weighted_vote(x, y, weights, probes, k)
            np.testing.assert_allclose(vote(x, y, probes, weights), expected, 1e-5)
        assert np.isnan(vote(1e30 * (1 + abs(x)), y, probes)).all()


@FORMS
@pytest.mark.parametrize(
    ("k", "replace", "weighted"),
    [(3, False, False), (4, True, True), (40, False, True), (1, True, False)],
)
def test_the_lists_of_a_table_break_ties_by_position_in_the_sample(form, k, replace, weighted):
    rng = np.random.default_rng(1)
    x, y = rng.integers(0, 12, (300, 3)), rng.random(300)
    table = D.Table(x, y, replace, weights=rng.integers(0, 9, 300) if weighted else None)

    def read(trial):
        rows = trial.sample.join(trial.test_rows(300))
        assert origin_of(trial.model).at(rows) is not None
        return trial.sample, rows.x, trial.fit.predictions(rows)

    trials, valid = first_passes(js.Experiment(L.KNN(k), table, 200), read, form)
    assert valid.all()
    for sample, probes, found in trials:
        weights = sample.weights if weighted else np.ones(200)
        np.testing.assert_allclose(
            found, weighted_vote(sample.x, sample.y, weights, probes, k), 1e-5
        )


@pytest.mark.parametrize("k", [2, 14])
def test_a_list_that_runs_out_says_so(k):
    rng = np.random.default_rng(2)
    x, y = np.float32(rng.integers(0, 7, (120, 2))), np.float32(rng.random(120))
    ids = np.int32(rng.permutation(120)[:60])
    vote = jax.jit(
        lambda ids: sorted_lists.vote(k, sorted_lists.Lists.of(x, 2 * k + 2), y, None, ids, 1)
    )
    votes, valid = vote(ids)
    assert 0 < valid.sum() < 120
    np.testing.assert_allclose(votes[valid], references.knn(x[ids], y[ids], x, k)[valid], 1e-5)
    assert not vote(np.append(ids[1:], ids[1]))[1].any()


def test_a_table_of_few_distinct_rows_gets_the_second_pass():
    rng = np.random.default_rng(3)
    x, y = rng.integers(0, 2, (300, 1)), rng.random(300)
    experiment = js.Experiment(L.KNN(3), D.Table(x, y), 200)
    trials, valid = first_passes(experiment, lambda trial: (trial.sample, M.Gap()(trial)))
    assert not valid.any()
    expected = [abs(references.knn(s.x, s.y, s.x, 3) - s.y).mean() for s, _ in trials]
    np.testing.assert_allclose(js.run(experiment, M.Gap(), 6).samples["train_risk"], expected, 1e-5)


@pytest.mark.parametrize("rows", [D.GaussianClasses(3), D.RandomBits(1)])
@pytest.mark.parametrize("perturbation", [P.ReplaceSeveral(2), P.RemoveOne()])
def test_an_accelerator_searches_the_probes_that_an_edit_reaches(rows, perturbation):
    def read(trial):
        neighbour, probes = trial.neighbour(), trial.probes(100).dense()
        return (
            trial.sample.dense(),
            neighbour.sample,
            probes.x,
            neighbour.changes(probes).prediction,
        )

    trials, valid = first_passes(js.Experiment(L.KNN(3), rows, 150), read, "gpu", perturbation, 16)
    for (before, after, probes, found), is_valid in zip(trials, valid, strict=True):
        expected = np.subtract(*(references.knn(s.x, s.y, probes, 3) for s in (before, after)))
        assert not is_valid or np.allclose(found, abs(expected), atol=1e-6)
    assert valid.all() == isinstance(rows, D.GaussianClasses)  # ties put every probe within reach
