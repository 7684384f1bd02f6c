import math
import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxstab as js
from jaxstab.bounds.tails import tail_bounds
from jaxstab.kernels import passes

L, D, M = js.learners, js.distributions, js.measures


class Read(M.Measure):
    """Any function of a trial, as the quantity "value"."""

    read: object

    def quantities(self, experiment):
        return {"value": M.Quantity("what is read")}

    def __call__(self, trial):
        return {"value": self.read(trial)}


def model(trial):
    return trial.model


def ones(*samples):
    return sum(jnp.sum(s.x[:, 0] * (1 if s.present is None else s.present)) for s in samples)


def assert_meets(found, exact, error=0.25):
    """Within four standard errors, in logarithms: an estimate is a product of many factors."""
    relative = found.estimate.stderr / found.estimate.value
    assert abs(math.log(found.estimate.value / exact)) < 4 * relative < 4 * error


COINS = js.Experiment(L.Mean(), D.RandomBits(1), 40), Read(model)
NORMAL = js.Experiment(L.Mean(), D.LinearGaussian(1), 24)  # labels have variance 2


def test_a_tied_tail_is_met_along_its_whole_curve():
    found = js.tail(*COINS, above=0.95, fits=100_000)
    assert_meets(found, stats.binom.sf(37, 40, 0.5))
    assert found.estimate.approximate
    assert 90_000 < found.fits <= 100_000 < found.plain_trials / 1e4
    assert found.sample.y.sum() >= 38
    curve = found.curve
    exact = stats.binom.sf(np.round(40 * curve["threshold"]) - 1, 40, 0.5)
    assert (curve["value"][0], len(exact) > 20) == (1, True)
    assert (abs(curve["value"] - exact) <= 4 * curve["stderr"] + 1e-3 * exact).all()


def test_the_lower_tail_and_the_threshold_of_a_probability():
    assert_meets(js.tail(*COINS, below=0.1, fits=100_000), stats.binom.cdf(4, 40, 0.5))
    found = js.tail(*COINS, probability=3e-8, fits=100_000)  # 36 ones have 9e-8, and 37 have 1e-8
    assert found.threshold == found.estimate.value == pytest.approx(0.9)
    assert found.sample.y.sum() >= 36


def test_a_common_event_is_counted_in_the_trials_of_a_run():
    found = js.tail(*COINS, above=0.65, fits=20_000, seed=3)
    plain = js.run(*COINS, 20_000, seed=3).tail("value", at_least=0.65)
    assert (found.estimate.value, found.estimate.high) == pytest.approx((plain.value, plain.high))
    assert js.tail(*COINS, probability=0.01, fits=20_000).threshold == pytest.approx(0.675)


def test_a_seed_fixes_the_answer_and_a_file_keeps_it(tmp_path):
    first, again, other = (js.tail(*COINS, above=0.85, fits=40_000, seed=s) for s in (1, 1, 2))
    assert first.estimate == again.estimate != other.estimate
    assert str(first).startswith("Mean() on RandomBits(d=1), n = 40")
    first.save(tmp_path / "tail.jaxstab")
    for copy in js.load(tmp_path / "tail.jaxstab"), pickle.loads(pickle.dumps(again)):
        assert (copy.estimate, str(copy)) == (first.estimate, str(first))
        assert np.array_equal(copy.sample.y, first.sample.y)
    with pytest.raises(ValueError, match="no experiment"):
        js.load(tmp_path / "tail.jaxstab").replay()


def test_ctrl_c_gives_the_tail_as_far_as_it_had_come():
    def press(done, total):
        if done > 0.6 * total:
            raise KeyboardInterrupt

    with pytest.raises(js.Interrupted) as stop:
        js.tail(*COINS, above=0.95, fits=100_000, progress=press)
    found = stop.value.result
    assert 0.75 < found.threshold < 0.95
    assert_meets(found, stats.binom.sf(round(40 * found.threshold) - 1, 40, 0.5))


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ({"above": 1.1}, "not reached.* beyond 1\\..* at most"),
        ({"above": 0.95, "fits": 500}, "Raise fits"),
        ({}, "exactly one"),
        ({"above": 0.9, "probability": 0.1}, "exactly one"),
        ({"probability": 0}, "probability"),
        ({"above": math.nan}, "above"),
        ({"above": 0.9, "quantity": "valeu"}, "'value'"),
    ],
)
def test_refusals(question, words):
    with pytest.raises(ValueError, match=words):
        js.tail(*COINS, **{"fits": 100_000} | question)


def test_a_value_beyond_the_range_is_refused_at_once():
    with pytest.raises(ValueError, match="cannot be reached"):
        js.tail(COINS[0], M.Stability(), "prediction_change", above=0.03)  # it is at most 1/n


def test_the_theorems_have_their_stated_constants():
    exact = js.Experiment(L.KNN(20), D.Table(np.arange(9.0), np.arange(9) % 2, replace=True), 50)
    ((theorem, about_mean),) = tail_bounds(exact, M.Gap(), "abs_gap", [1e-9], 0.01, 1)
    assert theorem.value == pytest.approx(js.bounds.bousquet_elisseeff(1 / 20, 50, 1e-9))
    sensitivity = js.bounds.gap_sensitivity(1 / 20, 50)
    assert js.bounds.mcdiarmid(about_mean.value - 0.01, 50, sensitivity) == pytest.approx(2e-9)
    dealt = js.Experiment(L.KNN(2), D.Table(np.arange(9.0), np.arange(9) % 2), 5)
    assert "independent" in tail_bounds(dealt, M.Gap(), "gap", [1e-9], 0, 1)[0][0].reason
    queries = js.Experiment(L.StatisticalQueries(), D.RandomBits(3), 50)
    ((hoeffding,),) = tail_bounds(queries, M.QueryError(), "query_error", [1e-9], 0, 1)
    assert hoeffding.value == pytest.approx(math.sqrt(math.log(6e9) / 100))


def test_a_theorem_that_fails_more_often_than_the_event_is_withheld():
    experiment = js.Experiment(L.ReplicableQueryLearner(0.1, 0.1, 0.01), D.RandomBits(2), 10**6)
    ((bound,),) = tail_bounds(experiment, M.Gap(), "gap", [1e-9], 0, 1)
    assert bound.value is None
    assert "may fail with probability" in bound.reason


def test_a_row_of_bits_by_itself_has_their_law():
    bits, rows = D.RandomBits(35, p=0.3, signal=0.2, informative=2), 20_000
    drawn = jax.jit(jax.vmap(bits._row))(jax.random.split(jax.random.key(0), rows))
    x, y = np.asarray(drawn.x)[:, 0], np.asarray(drawn.y)[:, 0]
    for label, chance in enumerate([0.1, 0.5]):
        chances = np.array([chance] * 2 + [0.3] * 33)
        covariance = np.cov(x[y == label].T) - np.diag(chances * (1 - chances))
        errors = [*(x[y == label].mean(0) - chances), *covariance.ravel(), y.mean() - 0.5]
        assert np.abs(errors).max() < 4.5 * 0.5 / math.sqrt(rows / 2)


def everything(trial):
    """The ones in S′, in the row that left, in S₂ and in five probes: 46 distinct rows."""
    near, probes = trial.neighbour(), trial.probes(5, samples=2, replacements=1)
    left = trial.sample.take(near.edits.rows)
    return ones(near.sample, left, trial.replica_sample, probes)


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize("source", ["table", "sampler"])
def test_every_part_of_a_trial_keeps_its_law(source):
    law = D.Table(1.0 * (np.arange(120) < 60), np.arange(120.0))
    if source == "sampler":
        law = D.from_function(lambda key, n: (jax.random.bernoulli(key, 0.5, (n,)), jnp.zeros(n)))
    exact = stats.hypergeom(120, 60, 46) if source == "table" else stats.binom(46, 0.5)
    found = js.tail(js.Experiment(L.Mean(), law, 20), Read(everything), above=38, fits=300_000)
    assert_meets(found, exact.sf(37))


def with_entering(trial):
    return ones(trial.sample, trial.neighbour().edits.replacements)


@pytest.mark.slow
@pytest.mark.parametrize("replace", [False, True])
def test_strata_of_uneven_groups_keep_their_law(replace):
    groups = np.repeat(np.arange(90), 1 + np.arange(90) % 2)
    first = np.append(True, np.diff(groups) > 0)
    x = first & ((groups < 10) | (groups >= 60))  # 10 of class 1's 30 groups, 30 of the other's 60
    table = D.Table(1.0 * x, 1 * (groups < 30), replace, groups=groups, stratify=True)

    def masses(size, marked, drawn):
        law = stats.binom(drawn, marked / size) if replace else stats.hypergeom(size, marked, drawn)
        return law.pmf(np.arange(drawn + 1))

    exact = np.convolve(masses(30, 10, 11), masses(60, 30, 20)) / 3
    exact += np.convolve(masses(30, 10, 10), masses(60, 30, 21)) * 2 / 3
    found = js.tail(js.Experiment(L.Mean(), table, 30), Read(with_entering), above=26, fits=100_000)
    assert_meets(found, exact[26:].sum())
    assert np.unique(found.sample.groups[found.sample.y == 1]).size <= 10
    assert found.sample.x.sum() >= 25


@pytest.mark.slow
def test_least_squares_has_the_tail_of_an_f_variable():
    experiment = js.Experiment(L.Ridge(), D.LinearGaussian(3), 40)
    found = js.tail(experiment, M.ExcessRisk(), "excess_risk", above=2, fits=400_000)
    assert_meets(found, 3.56648e-9, error=0.2)
    w = np.linalg.lstsq(found.sample.x, found.sample.y)[0]
    assert np.square(w - [1, 0, 0]).sum() > 1.999
    quantile = js.tail(experiment, M.ExcessRisk(), "excess_risk", probability=1e-6, fits=200_000)
    exact = 3 / 38 * stats.f.isf(1e-6, 3, 38)
    assert abs(quantile.threshold - exact) < 4 * quantile.estimate.stderr < 0.1 * exact


class RoughMean(L.Mean):
    """Its quick way is wrong for a large mean, and says so."""

    def fit(self, key, sample):
        mean = sample.y.mean()
        if not passes.in_first_pass():
            return mean
        passes.require(mean < 1.2)
        return jnp.minimum(mean, 1.2)


@pytest.mark.slow
def test_a_chain_with_an_invalid_fit_takes_the_second_pass():
    experiment = js.Experiment(RoughMean(), NORMAL.distribution, 24)
    found = js.tail(experiment, Read(model), above=1.5, fits=100_000)
    assert_meets(found, stats.norm.sf(1.5 * math.sqrt(12)))


def noisy_mean(trial, scale):
    return trial.model + scale * jax.random.normal(trial.algorithm_key)


@pytest.mark.slow
def test_the_seed_is_moved_too_and_a_tail_from_it_alone_is_refused():
    def ask(scale, deviations):
        noisy, spread = jax.tree_util.Partial(noisy_mean, scale=scale), math.hypot(scale, 12**-0.5)
        return js.tail(NORMAL, Read(noisy), above=deviations * spread, fits=200_000)

    assert_meets(ask(0.1, 5.5), stats.norm.sf(5.5))
    with pytest.raises(ValueError, match="comes from the learner's seed"):
        ask(100.0, 5.5)
    common = ask(100.0, 3.3)
    assert_meets(common, stats.norm.sf(3.3))
    assert common.plain_trials > 0.7 * 200_000


def lognormal(key, n):
    return jnp.zeros(n), jnp.exp(0.7 * jax.random.normal(key, (n,)))


def shared_shift(key, n):
    z = jax.random.normal(key, (n + 1,))
    return jnp.zeros(n), z[1:] + z[0] / 8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampler", "above", "words"),
    [(lognormal, 3.2, "do not mix"), (shared_shift, 1.2, "independent")],
)
def test_a_single_rare_row_and_dependent_rows_are_refused(sampler, above, words):
    experiment = js.Experiment(L.Mean(), D.from_function(sampler), 30)
    with pytest.raises(ValueError, match=words):
        js.tail(experiment, Read(model), above=above, fits=300_000)


@pytest.mark.slow
def test_a_quantity_that_is_0_or_1_is_only_counted():
    def ask(width):
        experiment = js.Experiment(L.ReplicableQueries(width), D.RandomBits(1), 10**6)
        return js.tail(experiment, M.Replicability(), below=0, fits=20_000)

    assert ask(0.01).estimate.method == "plain trials"
    with pytest.raises(ValueError, match="0 or 1"):
        ask(1000.0)


@pytest.mark.slow
def test_a_series_is_only_counted():
    x = np.random.default_rng(0).normal(size=500)
    experiment = js.Experiment(L.Mean(), D.Table(x, x, ordered=True), 30)
    with pytest.raises(ValueError, match="in order of time"):
        js.tail(experiment, M.Gap(), "gap", above=5, fits=20_000)
    found = js.tail(experiment, M.Gap(), "gap", above=0.5, fits=20_000)
    assert (found.estimate.method, "noise" in str(found)) == ("plain trials", False)
    assert (np.diff(found.sample.ids) == 1).all()


@pytest.mark.slow
def test_a_tail_that_rests_on_the_rows_of_another_law_is_refused():
    """Its probability is 1e-9. Unchecked, these chains give an interval that ends at 6e-10."""
    table = D.Table(np.zeros(64), np.resize([-2.2, 2.2], 64), replace=True)
    other = D.from_function(lambda key, n: (jnp.zeros(n), jax.random.normal(key, (n,))))
    asked = js.Experiment(L.Mean(), table, 40), M.Gap(16, on=other), "risk"
    with pytest.raises(ValueError, match=r"do not mix.*raise test_size"):
        js.tail(*asked, above=7.6245718, fits=200_000, seed=5)
    assert "16 test rows, whose noise" in str(js.tail(*asked, above=2, fits=1000))


@pytest.mark.slow
def test_the_noise_of_test_rows_does_not_pass_for_the_learners_tail():
    """Under this loss the gap is the test rows' mean minus the sample's."""

    class Label(js.losses.Loss):
        def __call__(self, prediction, y):
            return y

    law = D.from_function(lambda key, n: (jnp.zeros(n), jax.random.normal(key, (n,))))
    experiment = js.Experiment(L.Mean(), law, 100, Label())
    with pytest.raises(ValueError, match="noise of 1,024 test rows") as refusal:
        js.tail(experiment, M.Gap(), "gap", probability=1e-6, fits=50_000)
    factor = float(re.search(r"about (\S+) times", str(refusal.value))[1])
    share = 100 / (100 + 1024)  # a ratio of two variances, each from 1,000 trials
    assert math.log(factor) / math.log(1e6) == pytest.approx(share, rel=4 * math.sqrt(4 / 1000))


@pytest.mark.slow
def test_the_choice_of_a_row_to_replace_is_no_rare_draw():
    y = np.random.default_rng(0).normal(size=200)
    experiment = js.Experiment(L.Mean(), D.Table(y, y), 40)
    changes = np.sort(np.abs(y - y[:, None]).ravel()) / 40  # each ordered pair is as likely
    found = js.tail(experiment, M.Stability(4), "prediction_change", probability=1e-4, fits=40_000)
    exact = changes[-math.ceil(1e-4 * 200 * 199)]
    assert found.estimate.low - 1e-6 <= exact <= found.estimate.high + 1e-6


def failing(trial):
    return jnp.where(trial.model < -1.3, jnp.nan, jnp.abs(trial.model))


@pytest.mark.slow
def test_failed_fits_are_counted_and_belong_to_the_event():
    with pytest.warns(js.FailedTrialsWarning, match="part of the event"):
        found = js.tail(NORMAL, Read(failing), above=1.5, fits=200_000)
    assert found.estimate.failed > 0
    assert_meets(found, stats.norm.sf(np.array([1.3, 1.5]) * math.sqrt(12)).sum())


@pytest.mark.parametrize("least", [24, 35])
@pytest.mark.quick_cases(0)
def test_trials_without_a_value_are_left_out_as_in_a_run(least):
    def mean_after_two_ones(trial):
        return M.Masked(trial.model, valid=trial.sample.y[:2].all())

    found = js.tail(COINS[0], Read(mean_after_two_ones), above=least / 40, fits=100_000)
    assert found.estimate.method.startswith("plain" if least == 24 else "splitting")
    assert_meets(found, stats.binom.sf(least - 3, 38, 0.5), error=0.2)
