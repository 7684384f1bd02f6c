"""`membership`, against exact rates and a plain attack in NumPy."""

import copy
import dataclasses
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score
from sklearn.svm import LinearSVC

import jaxstab as js
from benchmarks.cluster import threaded_cluster
from jaxstab.questions.refits import source

D, L, Z = js.distributions, js.learners, js.designs
RNG, ROWS = np.random.default_rng(0), 240
# Each row's number, and by how many deviations its prediction rises when it is held.
SHIFTS = np.repeat([0.0, 1.0, 2.5], ROWS // 3)
MARKED = np.c_[np.arange(ROWS), SHIFTS], RNG.normal(size=ROWS)


def _leak(key, x, y, weights):
    held = jnp.zeros(ROWS).at[x[:, 0].astype(int)].max(x[:, 1] * (weights > 0))
    return held + jax.random.normal(key, (ROWS,))


LEAKY = L.from_functions(_leak, lambda model, x: model[x[:, 0].astype(int)])


@functools.cache
def leaks(trials=4000, **options):
    return js.refit(LEAKY, MARKED, Z.Halves(), trials, **options)


def gaussian(shift, fpr):
    return stats.norm.cdf(shift - stats.norm.isf(fpr))


def assert_near(values, expected):
    """The rows' values are independent, so their spread gives the standard error."""
    errors = np.asarray(values - expected)
    assert abs(errors.mean()) < 4 * stats.sem(errors)


@pytest.mark.parametrize("design", [Z.Halves(), Z.Bootstrap(), Z.Coins()], ids=repr)
@pytest.mark.quick_cases(0)
def test_gaussian_leaks_have_their_exact_rates(design):
    fits = leaks() if design == Z.Halves() else js.refit(LEAKY, MARKED, design, 4000)
    frame, exact = fits.membership(0.01), gaussian(SHIFTS, 0.01)
    for shift in 0, 1, 2.5:  # the first ignores its rows
        assert_near(frame.tpr[shift == SHIFTS], gaussian(shift, 0.01))
        assert_near(frame.auc[shift == SHIFTS], stats.norm.cdf(shift / 2**0.5))
    assert ((frame.low <= exact) & (exact <= frame.high)).mean() >= 0.95
    assert frame.low[SHIFTS == 2.5].median() > 0.4
    assert (frame.high[SHIFTS == 0] < 0.06).all()
    assert (frame.held + frame.left_out == 3500).all()


@pytest.mark.slow
def test_a_person_is_found_by_all_their_rows(tmp_path):
    table = D.Table(*MARKED, groups=[f"p{i % 20 + 20 * (i // 80):02}" for i in range(ROWS)])
    js.refit(LEAKY, table, Z.Halves(), 4000).save(tmp_path / "fits")
    frame = js.load(tmp_path / "fits").membership(0.05)
    assert (len(frame), frame.index.name, set(frame.rows)) == (60, "group", {4})
    assert frame.first_row["p20"] == 80
    assert_near(frame.tpr[:20], 0.05)
    assert_near(frame.tpr[20:40], gaussian(4**0.5, 0.05))


@pytest.mark.slow
def test_the_nearest_neighbour_on_fair_labels_has_an_auc_of_three_quarters():
    x, y = RNG.normal(size=(200, 8)), RNG.integers(2, size=200)
    fits = js.refit(L.KNN(1), (x, y), Z.Halves(), 800)
    frame, lacks = fits.membership(0.05), fits.counts[100:] == 0
    right = (fits.predictions[100:] == y).mean(0, where=lacks)
    np.testing.assert_allclose(frame.auc, 1 - right / 2, atol=0.02)
    assert (
        abs(frame.auc.mean() - 0.75) < 4 * 2**0.5 * frame.auc.sem()
    )  # neighbours are often mutual


@pytest.mark.slow
def test_the_mean_of_gaussian_rows_has_its_exact_rate():
    rows, n = 600, 30
    z = RNG.normal(size=(rows, 90))
    z = np.linalg.svd(z - z.mean(0), full_matrices=False)[0] * rows**0.5  # mean 0, covariance I
    learner = L.from_functions(lambda key, x, y: x.mean(0), lambda mean, x: x @ mean)
    fits = js.refit(learner, (z, RNG.normal(size=rows)), Z.Subsample(n / rows), 16_000)
    # Rows that are drawn without replacement vary less, and the others make up for the row itself.
    squares = (z**2).sum(1)
    spread = np.sqrt((1 - n / rows) * (1 - squares / rows))
    exact = stats.norm.cdf(
        (np.sqrt(squares / n) / spread - stats.norm.isf(0.01)) * (n / (n - 1)) ** 0.5
    )
    frame = fits.membership(0.01)
    assert frame.tpr.mean() == pytest.approx(exact.mean(), abs=0.01)
    assert ((frame.low <= exact) & (exact <= frame.high)).mean() >= 0.95


def plain_auc(said, held):
    """The attack as it is published: two normals from the first eighth, and no rounding."""
    first, found = len(said) // 8, []
    for own, holds in zip(said.T, held.T, strict=True):
        a, b = (stats.norm(*stats.norm.fit(own[:first][holds[:first] == side])) for side in (1, 0))
        found.append(roc_auc_score(holds[first:], (a.logpdf(own) - b.logpdf(own))[first:]))
    return np.array(found)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.slow
def test_it_reads_logits_that_a_probability_has_lost(classes):
    class Sure(L.GD):
        def fit(self, key, sample):
            return 15 * super().fit(key, sample)

        def declare(self):  # or it would be taken to have no scores
            return super().declare()

    x, y = RNG.normal(size=(30, 40)), np.arange(30) % classes
    learner = Sure(js.losses.CrossEntropy(), 1, 1.0)
    fits = js.refit(learner, D.Table(x, y, classes=classes), Z.Halves(), 3200)
    held, targets = fits.counts > 0, np.eye(classes)[y] - 1 / classes
    scores = 15 * np.einsum("ti,ij,ik->tjk", held / 15, x @ x.T, targets)
    if classes == 2:
        logits = scores[..., 1]
    else:
        own = np.eye(3, dtype=bool)[y]
        logits = scores[:, own] - special.logsumexp(np.where(own, -np.inf, scores), 2)
    assert (fits.predictions == 1).mean() > 0.1
    np.testing.assert_allclose(fits.membership(0.05).auc, plain_auc(logits, held), atol=0.01)


@pytest.mark.slow
def test_an_estimator_without_probabilities_is_attacked_by_its_margins():
    x, y = RNG.normal(size=(24, 12)), np.arange(24) % 2
    learner = L.Sklearn(LinearSVC(C=0.01), processes=False)
    fits = js.refit(learner, (x, y), Z.Halves(), 480)
    held = fits.counts > 0
    margins = np.array([LinearSVC(C=0.01).fit(x[h], y[h]).decision_function(x) for h in held])
    assert fits.membership(0.1).auc.mean() == pytest.approx(
        plain_auc(margins, held).mean(), abs=0.015
    )


def test_too_few_refits_are_refused_with_the_number_that_will_do():
    with pytest.raises(ValueError, match=r"0\.1% takes 2,995 refits that lack the row") as refusal:
        leaks().membership(0.001)
    trials = int(re.search(r"trials=(\d+)", str(refusal.value))[1])
    assert trials < 10_000
    frame = leaks().extend(trials - 4000).membership(0.001)
    assert (frame.low[SHIFTS == 2.5] > 0).all()
    assert "Most intervals start at 0" in leaks().membership(0.002).attrs["notes"][-1]
    for fpr in 0, 1, "0.1":
        with pytest.raises(ValueError, match="fpr must be"):
            leaks().membership(fpr)


def test_the_most_exposed_rows_are_measured_afresh(tmp_path):
    leaks().save(tmp_path / "fits")
    loaded = js.load(tmp_path / "fits")
    pd.testing.assert_frame_equal(loaded.membership(), leaks().membership())
    for fits in leaks(), loaded:
        frame, exact = fits.most_exposed(0.01, top=20), gaussian(2.5, 0.01)
        assert (SHIFTS[frame.index] == 2.5).all()
        assert_near(frame.tpr, exact)
        assert (frame.screened > exact).all()
        assert ((frame.low < exact) & (exact < frame.high)).all()


@pytest.mark.slow
def test_the_plot_has_the_rates_of_the_frames():
    [axes] = leaks().plot_membership(top=2).axes
    first, _, mean, *_ = axes.lines
    assert axes.get_xscale() == axes.get_yscale() == "log"
    assert first.get_label() == f"row {leaks().membership().tpr.idxmax()}"
    alarms, found = mean.get_data()
    expected = leaks().membership(alarms[20]).tpr.mean()
    assert found[20] == pytest.approx(expected)
    assert len(js.plots.row_values(leaks().most_exposed()).get_yticks()) == 10


@pytest.mark.slow
def test_refits_beyond_memory_and_on_workers_give_the_same(monkeypatch, tmp_path):
    table = D.Table(*MARKED, groups=np.arange(ROWS) // 3)
    arguments = LEAKY, table, Z.Halves(), 1000
    expected = js.refit(*arguments).membership(0.05)
    with threaded_cluster([1, 1]) as client:
        on_workers = js.refit(*arguments, memory=0, client=client).membership(0.05)
    monkeypatch.setattr(source, "_CPU_BLOCKS", (2**13, 1))
    summed = js.refit(*arguments, memory=600 * 9 * ROWS)
    for frame in on_workers, summed.membership(0.05):
        pd.testing.assert_frame_equal(frame, expected, atol=2e-3)
    summed.save(tmp_path / "fits")
    assert (
        "that the file holds whole"
        in js.load(tmp_path / "fits").membership(0.05).attrs["notes"][-1]
    )


def test_designs_that_leave_no_row_out_by_itself_are_refused():
    for design, message in ("Seeds", "needs refits that lack a row"), ("Blocks", "its neighbours"):
        fits = copy.copy(leaks())
        fits._setup = dataclasses.replace(fits._setup, design=design)
        with pytest.raises(ValueError, match=message):
            fits.membership()


def test_loaded_refits_that_are_too_few_to_halve_say_how_to_go_on(tmp_path):
    leaks().save(tmp_path / "fits")
    loaded = js.load(tmp_path / "fits")
    with pytest.raises(ValueError, match=r"choose among the rows.* resume= set to them"):
        loaded.most_exposed(0.0025)
    assert len(js.refit(LEAKY, MARKED, Z.Halves(), 4000, resume=loaded).most_exposed(0.0025)) == 10


def test_a_large_group_whose_rows_move_together_is_found_as_one_row_would_be():
    def leak(key, x, y, weights):
        held = jnp.zeros(8).at[x[:, 0].astype(int)].max(2.0 * (weights > 0))
        return held + jax.random.normal(key, (8,))

    sites = np.repeat(np.arange(8), 1000)
    table = D.Table(sites[:, None], np.linspace(-1, 1, len(sites)), groups=sites)
    learner = L.from_functions(leak, lambda model, x: model[x[:, 0].astype(int)])
    assert_near(js.refit(learner, table, Z.Halves(), 2000).membership(0.01).tpr, gaussian(2, 0.01))
