"""What is read from refits, against exact values and plain NumPy."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import datasets, feature_selection, linear_model, metrics, naive_bayes

import jaxstab as js
from jaxstab.questions.refits.selection import stability_index
from jaxstab.stats import intervals
from jaxstab.stats.summary import Summary

D, L, Z = js.distributions, js.learners, js.designs
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(40, 2)), pd.Index([f"p{i}" for i in range(40)], name="who"))
LABELS = (FRAME[0] + RNG.normal(size=40) > 0).to_numpy()


@pytest.fixture(scope="module")
def fits():
    return js.refit(L.KNN(5), (FRAME, LABELS), trials=300)


def test_the_instability_of_a_mean_is_exact():
    found = js.refit(L.Mean(), (np.zeros(100), np.arange(100) < 20), trials=20_000).instability(
        0.25
    )
    assert found.mape[0] == pytest.approx(0.03178, abs=4 * 0.025 / math.sqrt(20_000))
    assert found.cii[0] == pytest.approx(0.08748, abs=4 * 0.283 / math.sqrt(20_000))
    assert [found.low[0], found.high[0]] == pytest.approx(
        stats.binom(100, 0.2).ppf([0.025, 0.975]) / 100, abs=0.0101
    )


def test_a_row_that_is_predicted_beyond_the_labels_has_its_mean_within_its_interval():
    """A learner that declares no range is only taken to predict within that of the labels."""
    slope = L.from_functions(lambda key, x, y: y.sum() / x.sum(), lambda w, x: w * x[:, 0])
    x, y = np.append(60, np.linspace(1, 2, 19)), np.cos(np.arange(20)) / 2 + 1
    fits = js.refit(slope, (x, y), Z.Subsample(), trials=200)
    losses = (fits.predictions[fits.counts[:, 0] == 0, 0] - y[0]) ** 2
    reach = stats.t.ppf(0.975, len(losses) - 1) * stats.sem(losses)
    found, memorised = fits.out_of_bag().iloc[0], fits.memorization().iloc[0]
    assert -2 * reach < found.low + losses.mean() < -0.999 * reach
    assert memorised.high - memorised.value < 2 * reach


def test_one_huge_loss_does_not_round_away_the_others():
    rng = np.random.default_rng(0)
    scores, held = -rng.chisquare(1, (20_000, 8)).astype(np.float32), rng.random((20_000, 8)) < 0.5
    scores[0] = -1e5
    found, exact = Summary.where(held, scores), np.where(held, scores.astype(float), np.nan)
    np.testing.assert_allclose(found.mean, np.nanmean(exact, 0), rtol=1e-3)
    np.testing.assert_allclose(found.variance, np.nanvar(exact, 0), rtol=1e-3)


@pytest.mark.parametrize("learner", [L.GD(js.losses.Hinge(), 5, 0.1), L.Ridge(10.0)])
def test_margins_and_least_squares_have_no_calibration_slope(learner):
    fits = js.refit(learner, (FRAME, LABELS), trials=4)
    with pytest.raises(ValueError, match="calibration_slope needs probabilities"):
        fits.optimism("calibration_slope")


def test_nor_have_those_of_a_candidate():
    hinged = L.GD(js.losses.Hinge(), 5, 0.1)
    choice = L.ReplicableChoice([hinged], 0.1, loss=js.losses.ZeroOne())
    mixed = L.ReplicableChoice([L.LogisticRegression(0.1), L.Ridge()], 0.1)
    for learner in choice, mixed:
        with pytest.raises(ValueError, match="calibration_slope needs probabilities"):
            js.measures.Score("calibration_slope").quantities(
                js.Experiment(learner, (FRAME, LABELS), 10)
            )
    with pytest.raises(ValueError, match="calibration_slope needs probabilities"):
        js.refit(choice, (FRAME, LABELS), trials=4).optimism("calibration_slope")


def test_a_slope_that_memorised_rows_raise_is_not_expected_on_new_rows():
    def said(model, x):  # too sure of new rows, and not sure enough of its own
        return jnp.where(jnp.isin(x[:, 0], model), 0.2, 1.25) * x[:, 0]

    memorising = L.from_functions(lambda key, x, y: x[:, 0], said)
    x = np.linspace(-1, 1, 200)
    found = js.refit(memorising, (x, x), trials=8).optimism("calibration_slope")
    assert found.apparent.value == pytest.approx(5, rel=1e-4)
    assert found.expected.value == pytest.approx(1 / 1.25, abs=0.07)  # the slope on any new rows


def test_the_readers_follow_from_the_matrices(fits):
    said, held = fits.predictions, fits.counts > 0
    right, found = (said >= 0.5) == LABELS, fits.instability(0.2)
    whole, above = found.prediction.to_numpy(), np.round(5 * said) > 1  # ⅕ is not above 0.2
    np.testing.assert_allclose(found.mape, np.abs(said - whole).mean(0), atol=1e-6)
    np.testing.assert_allclose(found.cii, (above != (np.round(5 * whole) > 1)).mean(0))
    np.testing.assert_allclose(
        found[["low", "high"]].T, np.quantile(said, [0.025, 0.975], 0), atol=1e-6
    )
    inside, outside = right.mean(0, where=held), right.mean(0, where=~held)
    np.testing.assert_allclose(fits.memorization().value, inside - outside)
    bag = fits.out_of_bag()
    assert bag.index.equals(FRAME.index)
    exact = stats.binomtest(
        int(right[~held[:, 3], 3].sum()), int(bag.left_out.iloc[3])
    ).proportion_ci()
    assert [*bag.iloc[3, :3]] == pytest.approx([outside[3], *exact])


def test_a_metric_of_ranks_is_given_the_scores_that_a_hinge_clips():
    found = js.refit(L.GD(js.losses.Hinge(), 1, 20.0), (FRAME, LABELS), trials=8)
    scores = FRAME.to_numpy() @ (FRAME.to_numpy().T @ (2.0 * LABELS - 1))  # of one step from 0
    own, built_in = found.optimism(metrics.roc_auc_score), found.optimism("auc")
    assert own.apparent.value == pytest.approx(metrics.roc_auc_score(LABELS, scores))
    assert own.expected.value == pytest.approx(built_in.expected.value, abs=1e-6)


def test_optimism_is_that_of_a_plain_loop(fits):
    gaps = [
        metrics.roc_auc_score(LABELS, said, sample_weight=counts)
        - metrics.roc_auc_score(LABELS, said)
        for counts, said in zip(fits.counts, fits.predictions, strict=True)
    ]
    found, apparent = (
        fits.optimism("auc"),
        metrics.roc_auc_score(LABELS, fits.instability().prediction),
    )
    assert found.optimism.value == pytest.approx(np.mean(gaps), abs=1e-6)
    assert found["corrected"].value == pytest.approx(apparent - np.mean(gaps), abs=1e-6)
    assert fits.optimism(metrics.brier_score_loss).optimism.value == pytest.approx(
        fits.optimism("brier").optimism.value, abs=1e-6
    )
    right = (fits.predictions >= 0.5) == LABELS
    assert fits.optimism().optimism.value == pytest.approx(((fits.counts - 1) * right).mean())


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_what_to_expect_of_coin_flips_is_a_half_even_of_a_learner_that_memorises():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(200, 5)), rng.integers(2, size=200)
    found = js.refit(L.KNN(1), table, trials=100).optimism()
    assert next(iter(found)) == "expected"
    assert abs(found.expected.value - 0.5) < 3 * 0.5 / math.sqrt(100)
    assert found.corrected.value > 0.75
    assert abs(found.out_of_bag.value - 0.5) < 3 * 0.5 / math.sqrt(100)  # rows pair up
    smooth = js.refit(L.LogisticRegression(0.01, intercept=False), table, trials=400)
    assert abs(smooth.optimism("auc").corrected.value - 0.5) < 3 * math.sqrt(1 / 3 / 200)


def plus_632(apparent, left_out, chance):
    """For an error, as in equations 28 to 32 of Efron and Tibshirani."""
    capped = min(left_out, chance)
    rate = (capped - apparent) / (chance - apparent) if min(left_out, chance) > apparent else 0
    plain = 0.368 * apparent + 0.632 * left_out
    return plain + (capped - apparent) * 0.368 * 0.632 * rate / (1 - 0.368 * rate)


def test_expected_is_the_632_plus_estimate(fits, tmp_path):
    whole = fits.instability().prediction.to_numpy()
    chances = {None: 1 - ((whole > 0.5) != LABELS[:, None]).mean(), "auc": 0.5}
    fits.save(tmp_path / "fits")
    for metric, chance in chances.items():
        found = fits.optimism(metric)
        errors = 1 - found.apparent.value, 1 - found.out_of_bag.value, 1 - chance
        # The no-information score is from 200 shuffles, and moves the estimate by a tenth as much.
        assert found.expected.value == pytest.approx(1 - plus_632(*errors), abs=0.003)
        assert js.load(tmp_path / "fits").optimism(metric).expected == found.expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner", [L.KNN(1), L.KNN(9), L.LogisticRegression(0.005, intercept=False)], ids=repr
)
@pytest.mark.parametrize("metric", [None, "auc"])
def test_expected_is_within_a_twentieth_of_a_half_on_coin_flips(learner, metric):
    rng = np.random.default_rng(0)
    tables = [(rng.normal(size=(100, 40)), rng.permutation(100) % 2) for _ in range(16)]
    found = [js.refit(learner, each, trials=60).optimism(metric).expected.value for each in tables]
    assert abs(np.mean(found) - 0.5) < 0.05


@pytest.mark.slow
def test_the_slope_keeps_refits_whose_probabilities_round_to_one():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(120, 15))
    y = rng.random(120) < special.expit(1.5 + 0.9 * x[:, :5].sum(1))
    fits = js.refit(L.LogisticRegression(1e-3, intercept=True), (x, y), trials=30)
    assert (fits.predictions == 1).any(1).sum() > 5

    def logistic(x, y, l2):
        exactly = {"tol": 1e-10, "solver": "newton-cholesky"}
        return linear_model.LogisticRegression(C=1 / (len(y) * l2), **exactly).fit(x, y)

    gaps = []
    for rows in (np.repeat(np.arange(120), counts) for counts in fits.counts):
        logit = logistic(x[rows], y[rows], 1e-3).decision_function(x)[:, None]
        if logit[rows][~y[rows]].max() > logit[rows][y[rows]].min():
            slopes = (logistic(logit[at], y[at], 1e-14).coef_.item() for at in (rows, slice(None)))
            gaps.append(np.subtract(*slopes))
    found = fits.optimism("calibration_slope").optimism
    assert (found.trials, found.failed) == (len(gaps), 0)
    assert found.value == pytest.approx(np.mean(gaps), rel=0.01)


def test_refits_name_the_class_that_a_probability_is_of():
    named = js.refit(L.KNN(5), (FRAME, np.where(LABELS, "ill", "healthy")), trials=300)
    assert set(named.instability()["class"]) == {"ill"}
    assert "of the class 'ill'" in str(named.optimism())
    assert named.plot_instability().axes[0].get_xlabel().startswith("P(ill)")


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_an_empty_subset_is_no_failure():
    coins = js.refit(L.KNN(1), (FRAME[:4], LABELS[:4]), Z.Coins(), 100, at=(FRAME, LABELS))
    empty = (coins.counts.sum(1) == 0).sum()
    assert coins.failures is None
    assert f"{empty} of 100 subsets are empty" in str(coins)


def test_a_row_that_was_never_left_out_is_unknown():
    few = js.refit(L.KNN(5), (FRAME, LABELS), trials=2)
    never = (few.counts > 0).all(0)
    assert never.any()
    assert (few.out_of_bag().value.isna() == never).all()
    assert few.memorization()[["value", "low", "high"]][never].isna().all(axis=None)


@pytest.mark.slow
@pytest.mark.parametrize(("k", "exact"), [(1, 1 / 2), (3, 1 / 4), (5, 3 / 16)])
def test_neighbours_memorize_coin_flips_as_theory_says(k, exact):
    rng = np.random.default_rng(k)
    table = rng.normal(size=(3000, 3)), rng.integers(2, size=3000)
    values = js.refit(L.KNN(k), table, Z.Subsample(), 100).memorization().value
    # Neighbours share their labels, which at most doubles the variance of the mean.
    assert abs(values.mean() - exact) < 4 * values.std() * math.sqrt(2 / 3000)


def vote(key, x, y, weights):
    return 1.0 * (weights @ x[:, 0] >= 5)


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("fit", [vote, lambda key, x, y: 1.0 * (x.sum() >= 5)])
@pytest.mark.filterwarnings("ignore::jaxstab.FailedTrialsWarning")
@pytest.mark.slow
def test_banzhaf_values_of_a_weighted_vote(fit):
    voters = L.from_functions(fit, lambda won, x: jnp.full(len(x), won))
    found = js.refit(voters, ([3, 2, 1, 1, 1], [1] * 5), Z.Coins(), 20_000, level=0.9999).banzhaf()
    exact = np.array([11, 5, 3, 3, 3]) / 16
    assert ((found.low < exact) & (exact < found.high) & (found.high - found.low < 0.06)).all()


@pytest.mark.slow
def test_a_subset_that_cannot_be_fitted_still_has_a_utility():
    def fit(key, x, y, weights):
        share = weights @ y / weights.sum()
        return jnp.where((share > 0) & (share < 1), share, jnp.nan)

    picky, y = L.from_functions(fit, lambda p, x: jnp.full(len(x), p)), np.array([1, 1, 1, 0])
    found = js.refit(picky, (np.arange(4), y), Z.Coins(), 200)
    assert found.failures is None  # a subset with under two classes is expected of this design
    ones, size = found.counts @ y, found.counts.sum(1)
    assert (found.failed == ((ones == 0) | (ones == size))).all()
    expected = np.where(size == 0, 0, np.where(2 * ones >= size, 0.75, 0.25))
    np.testing.assert_allclose(found.to_pandas().score, expected)
    assert found.banzhaf().attrs["failed"] == found.failed.sum()


@pytest.mark.slow
def test_influences_are_confirmed_on_fresh_refits(tmp_path):
    """Every influence is 0 for a learner that guesses, however large the largest looks."""
    guess = L.from_functions(
        lambda key, x, y: jax.random.uniform(key, (40,)), lambda m, x: m[x[:, 0].astype(int)]
    )
    noise = js.refit(guess, (np.arange(40), LABELS), Z.Subsample(), 400)
    noise.save(tmp_path / "noise")
    for found in noise.influence(5), js.load(tmp_path / "noise").influence(5):
        assert (found.screened.abs() > 0.12).all()
        assert ((found.low < 0) & (found.high > 0)).all()
    x, y = [0.0, 0.1, 5.0, 5.1, 5.2, 5.3], [1, 1, 0, 0, 0, 0]
    top = js.refit(L.KNN(1), (x, y), Z.Subsample(0.5), 2000).influence(2)
    assert {(*each,) for each in top[["row", "point"]].to_numpy()} == {(0, 1), (1, 0)}
    assert ((top.low < 0.4) & (top.high > 0.4)).all()  # without its twin, it must be among 3 of 5


def test_nogueiras_index_is_exact():
    chosen = np.array([[c == "1" for c in row] for row in ("11000", "11100", "10100", "11001")])
    assert stability_index(chosen[:, None], 0.95).value == pytest.approx(1 / 3)


def at_least(level, repeats):
    return level - 3 * math.sqrt(level * (1 - level) / repeats)


@pytest.mark.parametrize("refits", [10, 100])
@pytest.mark.parametrize(
    "chances",
    [np.r_[[0.9] * 5, [0.05] * 45], np.r_[[0.99] * 3, [0.002] * 20], np.linspace(0.2, 0.8, 6)],
)
def test_the_interval_of_the_index_keeps_its_coverage(refits, chances):
    truth = 1 - (chances * (1 - chances)).mean() / (chances.mean() * (1 - chances.mean()))
    draws = np.random.default_rng(0).random((500, refits, 1, len(chances))) < chances
    assert np.mean([truth in stability_index(each, 0.95) for each in draws]) > at_least(0.95, 500)


@pytest.mark.parametrize("refits", [20, 300])
@pytest.mark.parametrize(
    ("draw", "limits", "means"),
    [
        (lambda rng, size, p: rng.random(size) < p, (0, 1), (0.97, 0.6)),
        (lambda rng, size, p: rng.random(size) < p, (0, 1), (0.5, 0.5)),
        (lambda rng, size, m: m * rng.chisquare(1, size), (-np.inf, 0), (-0.1, -1)),
    ],
)
def test_the_intervals_of_rows_keep_their_coverage(refits, draw, limits, means):
    rng = np.random.default_rng(0)
    held = rng.random((refits, 3000)) < 0.7
    values = np.where(held, *(draw(rng, held.shape, each) for each in means))
    inside, outside = (
        intervals.means(Summary.where(each, values), 0.95, limits) for each in (held, ~held)
    )
    for found, truth in (outside, means[1]), (inside.minus(outside), means[0] - means[1]):
        assert ((found.low <= truth) & (truth <= found.high)).mean() > at_least(0.95, 3000)


@pytest.mark.slow
@pytest.mark.parametrize(
    "summary", [lambda f: f.get_support(), lambda f: f.get_feature_names_out()]
)
def test_any_summary_selects_by_name(summary):
    frame = datasets.load_diabetes(as_frame=True).frame
    x, best = (
        frame.drop(columns="target"),
        feature_selection.SelectKBest(feature_selection.f_regression, k=3),
    )
    fits = js.refit(L.Sklearn(best, summary=summary), (x, frame.target), Z.Halves(), 20)
    chosen = [best.fit(x[each > 0], frame.target[each > 0]).get_support() for each in fits.counts]
    found = fits.selection()
    assert found.frequencies.frequency.to_dict() == pytest.approx(
        dict(zip(x, np.mean(chosen, 0), strict=True))
    )
    assert set(found.selected(1.0)) == {"bmi", "s5"}
    assert found.false_selections(0.75) == pytest.approx(3**2 / (10 * 0.5))


@pytest.mark.slow
def test_seed_variance_leaves_out_the_noise_of_the_test_rows():
    def fit(key, x, y):
        level, rows = jax.random.split(key)
        return 1.0 * (jax.random.uniform(rows, (1000,)) < 0.1 + 0.01 * jax.random.normal(level))

    learner, at = (
        L.from_functions(fit, lambda m, x: m[x[:, 0].astype(int)]),
        (np.arange(1000), np.zeros(1000)),
    )
    fits = js.refit(learner, at, Z.Seeds(), 4000, at=at, level=0.999)
    found, errors = fits.seed_variance(), fits.predictions.astype(float)
    by_hand = 1000 / 999 * (errors.mean(1).var(ddof=1) - errors.var(0, ddof=1).sum() / 1000**2)
    assert found.variance.value == pytest.approx(by_hand)
    assert 0.01**2 in found.variance
    assert 0.01**2 + 0.0899 / 1000 in found.observed
    assert found.variance.high < found.observed.low


@pytest.mark.slow
def test_flipped_labels_are_found():
    x, y = datasets.load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    flipped = rng.random(len(y)) < 0.05
    y = np.where(flipped, (y + rng.integers(1, 10, len(y))) % 10, y)
    fits = js.refit(L.KNN(1), D.Table(x, y, classes=10), Z.Subsample(), 200)
    assert metrics.roc_auc_score(flipped, fits.memorization().value) > 0.95
    assert metrics.roc_auc_score(flipped, -fits.out_of_bag().value) > 0.95


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("design", [Z.Bootstrap(), Z.Coins(), Z.Halves()])
def test_streamed_extended_and_loaded_refits_read_alike(design, tmp_path):
    def refit(trials, **options):
        return js.refit(L.KNN(5), (FRAME, LABELS), design, trials, **options)

    whole, streamed = refit(300), refit(100, memory=5000).extend(100)
    streamed.save(tmp_path / "fits")
    loaded = js.load(tmp_path / "fits")
    pd.testing.assert_frame_equal(loaded.memorization(), streamed.memorization())
    grown = refit(20).extend(280), refit(300, resume=loaded), refit(300, resume=refit(20), memory=0)
    rounding = 4 * np.finfo(np.float32).eps  # of means in [0, 1], which are summed in other blocks
    for other in grown:
        pd.testing.assert_frame_equal(other.memorization(), whole.memorization(), atol=rounding)
        for cut in None, 0.2:
            pd.testing.assert_frame_equal(
                *(f.instability(cut)[["mape", "cii"]] for f in (other, whole))
            )
        if isinstance(design, Z.Coins):
            pd.testing.assert_frame_equal(other.banzhaf(), whole.banzhaf(), atol=rounding)
    assert (grown[0].counts == whole.counts).all()
    with pytest.raises(ValueError, match="Raise memory"):
        _ = streamed.counts
    with pytest.raises(ValueError, match="resume="):
        loaded.extend(2)
    with pytest.raises(ValueError, match="other refits"):
        refit(300, resume=loaded, seed=1)


def test_the_plots_show_the_frame(fits):
    panels = fits.plot_instability(0.3).axes
    assert len(panels) == 4
    np.testing.assert_allclose(panels[2].lines[-1].get_ydata(), fits.instability(0.3).cii)


def test_the_plot_of_rows_ranks_them_by_name(fits):
    values = fits.out_of_bag()
    ax = js.plots.row_values(values, 3, lowest=True)
    assert [each.get_text() for each in ax.get_yticklabels()] == [*values.value.nsmallest(3).index]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("out-of-bag value", "who")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fits: fits.banzhaf(), r"designs.Coins\(\)"),
        (lambda fits: fits.seed_variance(), r"designs.Seeds\(\)"),
        (lambda fits: fits.selection(), "summary"),
        (lambda fits: fits.instability(20), "threshold"),
        (lambda fits: fits.replay(300), "index"),
        (lambda fits: js.refit(L.KNN(5), (FRAME, LABELS), Z.Bootstrap), "design"),
        (lambda fits: js.refit(L.KNN(5), (FRAME, LABELS), Z.Halves(), 3), "even"),
        (lambda fits: js.refit(L.KNN(30), (FRAME, LABELS), Z.Halves()), "k ≤ n"),
        (lambda fits: js.refit(L.KNN(5), (FRAME, LABELS), at=np.zeros((3, 5))), "same columns"),
        (lambda fits: Z.Subsample(1), "share"),
    ],
)
def test_mistakes_are_named(fits, call, message):
    with pytest.raises(ValueError, match=message):
        call(fits)


def test_a_tied_vote_counts_for_the_class_that_it_decides():
    fits = js.refit(js.learners.Mean(), (np.zeros(4), np.arange(4) < 2), trials=20)
    said = fits.predictions[:, 0]
    assert (said == 0.5).any()
    assert fits.instability().cii[0] == (said < 0.5).mean() != (said > 0.5).mean()


def test_a_saved_index_keeps_its_dates(tmp_path):
    days = pd.date_range("2021-03-20", periods=12)
    levels = [days, days.tz_localize("Europe/Paris"), days.to_period("D"), days.date]
    index = pd.MultiIndex.from_arrays([*levels, pd.Index(range(12), dtype=object)])
    y = np.cos(np.arange(12))
    fits = js.refit(L.Mean(), (pd.DataFrame({"x": y[::-1]}, index), y), trials=4)
    fits.save(tmp_path / "fits")
    assert [*js.load(tmp_path / "fits").out_of_bag().index] == [*index]


def test_a_saved_index_keeps_a_number_as_its_name_and_pairs_as_text(tmp_path):
    index = pd.Index([(i, "a") for i in range(12)], name=0, tupleize_cols=False)
    y = np.cos(np.arange(12))
    js.refit(L.Mean(), (pd.DataFrame({"x": y[::-1]}, index), y), trials=4).save(tmp_path / "fits")
    found = js.load(tmp_path / "fits").out_of_bag().index
    assert ([*found], found.name) == ([*map(str, index)], 0)


@pytest.mark.parametrize("unit", [1e-7, 1e5])
def test_seed_variance_does_not_depend_on_the_unit_of_the_labels(unit):
    learner = L.from_functions(
        lambda key, x, y: y.max() * jax.random.uniform(key), lambda m, x: jnp.full(len(x), m)
    )
    rows = np.arange(10.0), unit * np.linspace(0.5, 1, 10)
    fits = js.refit(learner, rows, Z.Seeds(), 50, at=rows)
    errors = (fits.predictions.astype(float) - rows[1]) ** 2
    by_hand = (np.cov(errors.T).sum() - errors.var(0, ddof=1).sum()) / 90
    assert fits.seed_variance().variance.value == pytest.approx(by_hand, rel=1e-4, abs=0)


def test_seed_variance_says_when_the_seed_changes_nothing():
    rows = np.arange(10.0), np.cos(np.arange(10.0))
    found = js.refit(L.Mean(), rows, Z.Seeds(), 5, at=rows).seed_variance()
    assert found.variance.value == 0
    assert "Every seed gave the same errors" in str(found)


def test_influence_names_the_group_whose_rows_came_and_went():
    y = np.r_[np.zeros(11), 12.0]  # the last row of the last group pulls the mean
    table = D.Table(np.arange(12.0), y, groups=np.repeat([*"abcd"], 3))
    found = js.refit(L.Mean(), table, Z.Halves(), 100, at=([0.0], [0.0])).influence(1)
    assert (found.group[0], found.value[0]) == ("d", -4)


def test_optimism_ranks_many_classes_by_more_than_rounded_probabilities():
    x, y = np.arange(30.0), np.arange(30) // 10
    y[[0, 29]], model = 1, naive_bayes.GaussianNB(var_smoothing=0, priors=[1 - 2e-9, 1e-9, 1e-9])
    fits = js.refit(L.Sklearn(model, processes=False), D.Table(x, y, classes=3), trials=4)
    chances = model.fit(x[:, None], y).predict_proba(x[:, None])
    exact = metrics.roc_auc_score(y, chances, multi_class="ovr")
    assert exact > metrics.roc_auc_score(y, chances.astype("f4"), multi_class="ovr") + 0.01
    for metric in "auc", lambda y, y_score: metrics.roc_auc_score(y, y_score, multi_class="ovr"):
        assert fits.optimism(metric).apparent.value == pytest.approx(exact, abs=1e-5)


def test_the_histogram_of_seeds_has_the_same_shape_in_any_unit():
    from matplotlib.figure import Figure

    def bars(unit):
        learner = L.from_functions(
            lambda key, x, y: unit * jax.random.uniform(key), lambda m, x: m + 0 * x[:, 0]
        )
        rows = np.arange(4.0), np.full(4, -unit)
        fits = js.refit(learner, rows, Z.Seeds(), 50, at=rows, loss=js.losses.Squared())
        drawn = js.plots.seed_variance(fits, ax=Figure().subplots()).patches
        return [(bar.get_x() / unit**2, bar.get_height() * unit**2) for bar in drawn]

    np.testing.assert_allclose(bars(2.0**-14), bars(0.5), rtol=1e-4)
