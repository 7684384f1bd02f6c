import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js
from jaxstab.engine.plan import Plan
from jaxstab.questions.size_search import promised_size
from jaxstab.questions.targets import Target

L, D, M = js.learners, js.distributions, js.measures


@pytest.mark.slow
def test_the_mean_needs_one_over_twice_the_target():
    experiment = js.Experiment(L.Mean(), D.RandomBits(1), 5)
    found = js.sample_size(
        experiment, M.Stability(1), "prediction_change", at_most=0.045, trials=20_000
    )
    assert (found.n, found.theory, found.experiment.n) == (12, 23, 12)
    assert found.estimates["prediction_change ≤ 0.045"].high <= 0.045
    assert "Theory asks for 23" in str(found)


@pytest.mark.slow
def test_a_target_that_no_n_reaches_is_refused():
    coins = D.Table(np.arange(40.0), np.random.default_rng(0).random(40) < 0.5)
    with pytest.raises(ValueError, match=r"No n up to 39 was shown to reach gap ≤ 0.05"):
        js.sample_size(
            js.Experiment(L.KNN(1), coins, 12), M.Gap(), "gap", at_most=0.05, trials=4000
        )


def test_only_rstat_brings_its_own_target():
    with pytest.raises(ValueError, match="Give a measure and a target"):
        js.sample_size(js.Experiment(L.ReplicableQueries(0.1), D.RandomBits(1), 5))


@pytest.mark.slow
def test_rstat_needs_forty_times_fewer_rows_than_theory_asks():
    learner = L.ReplicableQueries(tau=0.05, rho=0.1, delta=0.01)
    found = js.sample_size(js.Experiment(learner, D.RandomBits(1), 1000))
    print(found)
    assert found.theory == 193_124
    assert 4680 <= found.n <= 1.1 * 4680
    assert found.width == pytest.approx(0.0825, rel=0.03)
    assert js.bounds.rstat_replicability(found.n, found.width) >= 0.9


@pytest.mark.parametrize(
    ("rows", "above", "limit", "least"),
    [
        (js.distributions.RandomBits(1), 0.01, 0.05, 100),  # no trial moves by over 1/n
        (js.distributions.Table(np.zeros(1000), np.arange(1000) % 2), None, 1 / 700, 700),
    ],
)
def test_theory_asks_for_the_least_n_that_it_promises(rows, above, limit, least):
    def plan(n):
        return Plan.of(js.Experiment(js.learners.Mean(), rows, n), js.measures.Stability())

    def resized(n):
        return plan(n).experiment if n + 2 <= (rows.capacity or n + 2) else None

    target = Target.of(plan(8), "prediction_change", above, limit, None)
    assert promised_size(resized, [js.measures.Stability()], target, 8) == least


@pytest.mark.slow
def test_failed_trials_are_counted_in_the_answer():
    learner = js.learners.from_functions(
        lambda key, x, y: jnp.where(jax.random.uniform(key) < 0.03, jnp.nan, 0.5),
        lambda model, x: jnp.full(len(x), model),
    )
    experiment = js.Experiment(learner, js.distributions.RandomBits(1), 1)
    found = js.sample_size(experiment, js.measures.Replicability(), at_least=0.9, trials=1000)
    (estimate,) = found.estimates.values()
    assert 10 <= estimate.failed <= 55  # 30, within four standard errors


def _constant(value):
    return L.from_functions(
        lambda key, x, y, weights=None: value, lambda model, x: jnp.full(len(x), model)
    )


def test_a_weighted_risk_is_not_met_by_leaving_one_row_to_test_on():
    """The risk is 0.9 at any n. One test row has no weights, and gives 0.5."""
    y = np.arange(40) % 2
    table = D.Table(np.arange(40.0), y, weights=1 + 8 * y, groups=False)
    with pytest.raises(ValueError, match=r"No n up to 30 .* too few of the table's rows"):
        js.sample_size(
            js.Experiment(_constant(0.0), table, 30), M.Gap(), "risk", at_most=0.7, trials=500
        )


def test_average_precision_is_not_met_by_leaving_one_row_to_test_on():
    """A constant's is the prevalence, ¼. On one row it is 1 or undefined."""
    table = D.Table(np.arange(40.0), np.arange(40) % 4 == 0, groups=False)
    experiment, measure = js.Experiment(_constant(0.5), table, 30), M.Score("average_precision")
    with pytest.raises(ValueError, match="No n up to 30 "):
        js.sample_size(experiment, measure, "average_precision", at_least=0.5, trials=500)


@pytest.mark.slow
def test_a_size_is_found_though_the_largest_leaves_too_few_rows_to_tell():
    """The mean of n rows has the risk (1 + 1/n)·S² on the others, with the table's variance S²."""
    y = np.random.default_rng(0).normal(size=60)
    experiment = js.Experiment(L.Mean(), D.Table(np.arange(60.0), y), 15, js.losses.Squared())
    limit = (1 + 1 / 18) * y.var(ddof=1)
    with pytest.warns(RuntimeWarning, match="seems to be enough"):
        found = js.sample_size(experiment, M.Gap(), "risk", at_most=limit, trials=2000)
    assert 18 <= found.n <= 37


@pytest.mark.parametrize(("rows", "words"), [(150, "At any n"), (230, "No n up to 30 ")])
def test_a_calibration_slope_is_not_met_by_its_bias_on_few_test_rows(rows, words):
    x = np.random.default_rng(0).normal(size=(rows, 3))
    table, slope = D.Table(x[:, 1:], x[:, 0] + x[:, 1] > 0), M.Score("calibration_slope")
    experiment = js.Experiment(L.LogisticRegression(0.01), table, 30)
    with pytest.raises(ValueError, match=words):
        js.sample_size(experiment, slope, "calibration_slope", at_least=5, trials=100)
    assert any("too steep" in each for each in slope.notes(experiment)) == (rows == 150)


def test_a_calibration_slope_counts_the_rows_of_its_test_groups():
    x = np.random.default_rng(0).normal(size=(600, 3))
    table = D.Table(x[:, 1:], x[:, 0] + x[:, 1] > 0, groups=np.arange(600) // 20)
    for n, is_warned in (20, False), (21, True):
        notes = M.Score("calibration_slope").notes(js.Experiment(L.LogisticRegression(1), table, n))
        assert any("too steep" in each for each in notes) == is_warned
