import jax
import numpy as np
import pytest

import jaxstab as js
from jaxstab import tracing
from jaxstab.core import sizes
from jaxstab.core.source_table import origin_of, source_of, tied
from jaxstab.learners.knn import neighbours, selection, sorted_lists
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
        vote = jax.jit(lambda x, y, at, *w: neighbours.vote(k, neighbours.Voters(x, y, *w), at))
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
@pytest.mark.quick_cases(1, 2, 3, 4)
def test_the_lists_of_a_table_break_ties_by_position_in_the_sample(form, k, replace, weighted):
    rng = np.random.default_rng(1)
    x, y = rng.integers(0, 12, (300, 3)), rng.random(300)
    table = D.Table(x, y, replace, weights=rng.integers(0, 9, 300) if weighted else None)

    def read(trial):
        rows = trial.sample.join(trial.test_rows(300))
        few, known = rows.take(np.arange(0, 280, 40)), origin_of(trial.model)
        votes = [known.at(rows), known.at(few)]  # all trials side by side, and each by itself
        return trial.sample, rows.join(few).x, jax.numpy.concatenate(votes)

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

    @jax.jit
    def vote(ids):
        held = sorted_lists.Held.of(ids, None, 120, 1)
        return sorted_lists.vote(k, sorted_lists.Lists.of(x, 2 * k + 2), y, None, held)

    votes, valid = vote(ids)
    assert 0 < valid.sum() < 120
    np.testing.assert_allclose(votes[valid], references.knn(x[ids], y[ids], x, k)[valid], 1e-5)
    assert not vote(np.append(ids[1:], ids[1]))[1].any()


def test_wide_rows_are_sorted_exactly():
    rng = np.random.default_rng(4)
    x = np.float32(rng.integers(0, 3, (300, 40)) + 1000)
    distances = np.square(x[:, None] - x).sum(2)
    order = np.argsort(distances, 1, kind="stable")[:, :60]
    found = jax.jit(lambda x: selection.nearest_rows(x, x, 60))(x)
    np.testing.assert_array_equal(found, (np.take_along_axis(distances, order, 1), order))


@FORMS
@pytest.mark.parametrize("capacity", [32, 90])
@pytest.mark.quick_cases(0, 2)
def test_k_and_n_may_lie_anywhere_within_their_capacities(form, capacity):
    rng = np.random.default_rng(5)
    x, probes = np.float32(rng.integers(0, 9, (2, 400, 2)) / 2)
    y = np.float32(rng.random(400))

    @jax.jit
    def votes(k, n):
        k, present = sizes.Size(k, 1, capacity), np.arange(400) < n
        voters, row = neighbours.Voters(x, y, present=present), np.int32([0])
        entering = neighbours.Voters(probes[:1], y[-1:])
        twice = neighbours.vote_twice(k, voters, row, entering, probes, 0.5)
        return neighbours.vote(k, voters, probes), twice[:, 1] - twice[:, 0]

    for k, n in (1, 400), (7, 7), (20, 333), (capacity, 399):
        with tracing.traced_for(form):
            found = votes(k, n)
        before = references.knn(x[:n], y[:n], probes, k)
        after = references.knn(np.r_[probes[:1], x[1:n]], np.r_[y[-1], y[1:n]], probes, k)
        np.testing.assert_allclose(found, (before, after - before), atol=1e-6)


@pytest.mark.parametrize("perturbation", [P.ReplaceOne(), P.RemoveOne()])
@pytest.mark.quick_cases(0)
def test_an_edit_of_a_wide_table_is_read_from_its_lists(perturbation, monkeypatch):
    monkeypatch.delattr(neighbours, "vote_twice")
    rng = np.random.default_rng(6)
    table = D.Table(rng.integers(0, 9, (400, 200)), rng.random(400))

    def read(trial):
        neighbour, probes = trial.neighbour(), trial.probes(150, replacements=1)
        return trial.sample, neighbour.sample, probes.x, neighbour.changes(probes).prediction

    trials, valid = first_passes(js.Experiment(L.KNN(5), table, 200), read, "cpu", perturbation)
    assert valid.all()
    for before, after, probes, found in trials:
        expected = np.subtract(*(references.knn(s.x, s.y, probes, 5) for s in (before, after)))
        np.testing.assert_allclose(found, abs(expected), atol=1e-6)
        assert np.array_equal(found == 0, abs(expected) < 1e-7)


def test_twins_in_a_wide_table_change_no_vote(monkeypatch):
    monkeypatch.delattr(neighbours, "vote_twice")
    rng = np.random.default_rng(6)
    x, y = np.tile(rng.integers(0, 9, (200, 200)), (2, 1)), np.tile(rng.random(200), 2)

    def read(trial):
        sample, source = trial.sample, source_of(trial.sample)
        ids = (sample.ids + 200) % 400
        rows = (ids[:, None] == sample.ids).any(1).argsort()[:20]  # whose twins it lacks
        twins = source.rows.take(ids[rows])
        edits = js.Edits(rows, tied(js.Dataset(twins.x, twins.y, ids=ids[rows]), source))
        return L.KNN(9).fit_pair(None, sample, edits).contrast(sample)

    experiment = js.Experiment(L.KNN(9), D.Table(x, y, groups=False), 200)
    trials, valid = first_passes(experiment, read, trials=2)
    assert valid.all()
    for before, after in trials:
        np.testing.assert_array_equal(before.prediction, after.prediction)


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
