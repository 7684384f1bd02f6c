import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxstab as js
from tests import references

L, D, M, P = js.learners, js.distributions, js.measures, js.perturbations


def constant(model, x):
    return jnp.full(len(x), model)


@pytest.mark.parametrize(
    "perturbation", [P.ReplaceOne(4), P.RemoveOne(), P.FlipLabel(), P.ReplaceSeveral(3)], ids=repr
)
@pytest.mark.quick_cases(3)
def test_each_quantity_matches_numpy_on_the_replayed_trial(perturbation):
    experiment = js.Experiment(L.KNN(3), D.GaussianClasses(2), 21, js.losses.Squared())
    measures = [M.Gap(50), M.Stability(40, perturbation), M.Churn(40, perturbation)]
    result = js.run(experiment, measures, trials=20, seed=9)
    index = int(result.samples["prediction_change"].argmax())
    trial = result.replay(index)
    near, probes = trial.neighbour(), trial.probes(40)
    rows = probes.join(near.touched)

    def scores(sample, on):
        prediction = references.knn(sample.x, sample.y, on.x, 3)
        return np.array([prediction, (prediction - on.y) ** 2, prediction >= 0.5])

    train, risk = (scores(trial.sample, on)[1].mean() for on in (trial.sample, trial.test_rows(50)))
    change = np.abs(scores(trial.sample, rows) - scores(near.sample, rows))
    expected = [train, risk, risk - train, abs(risk - train)]
    expected += [*change[:2, :40].mean(1), *change[:2].max(1), change[2, :40].mean()]
    found = [samples[index] for samples in result.samples.values()]
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert change.any()


@pytest.mark.slow
def test_perturbations_change_what_they_say():
    trial = js.replay(js.Experiment(L.KNN(1), D.GaussianClasses(2), 9), 0)
    x, y = np.asarray(trial.sample.x), np.asarray(trial.sample.y)
    replaced, several, flipped, removed = (
        trial.neighbour(change).sample
        for change in (P.ReplaceOne(8), P.ReplaceSeveral(4), P.FlipLabel(2), P.RemoveOne(0))
    )
    assert np.flatnonzero((replaced.x != x).any(1)).tolist() == [8]
    assert (several.x != x).any(1).sum() == 4
    assert np.array_equal(flipped.x, x)
    assert np.flatnonzero(flipped.y != y).tolist() == [2]
    assert np.array_equal(removed.x, x[1:])


@pytest.mark.slow
def test_a_pair_shares_its_randomness_and_each_trial_has_its_own():
    noise = L.from_functions(lambda key, x, y: jax.random.uniform(key), constant)
    measures = [M.ParameterChange(), M.Replicability(), M.SeedChange(1), M.SampleChange(1)]
    result = js.run(js.Experiment(noise, D.RandomBits(1), 4), measures, 4000)
    assert result["parameter_change"].value == result["sample_prediction_change"].value == 0
    assert result["replicability"].value == 1
    assert references.z_score(result.samples["seed_prediction_change"], 1 / 3) < 4
    assert references.z_score(result.samples["seed_churn"], 1 / 2) < 4


def test_replicability_exact_within_a_tolerance_and_at_probes():
    mean = L.from_functions(lambda key, x, y: y.mean(), lambda m, x: constant(m > 0.5, x))
    measures = [
        M.Replicability(),
        M.Replicability(0.15, prefix="near_"),
        M.Replicability(probes=3, prefix="probed_"),
    ]
    result = js.run(js.Experiment(mean, D.RandomBits(1), 9), measures, 20_000, level=0.999)
    difference = stats.binom(18, 0.5, loc=-9)
    assert difference.pmf(0) in result["replicability"]
    assert difference.pmf([-1, 0, 1]).sum() in result["near_replicability"]
    assert 0.5 in result["probed_replicability"]
    assert result["probed_replicability"].kind == "upper bound"


@pytest.mark.slow
def test_measures_share_fits():
    calls = []
    counted = L.from_functions(
        lambda key, x, y: calls.append(1) or y.mean(), constant, prediction_range=(0, 1)
    )
    measures = [M.Gap(), M.Replicability(), M.Stability(), M.ParameterChange()]
    js.run(js.Experiment(counted, D.RandomBits(1), 4), measures, 5)
    assert len(calls) == 3  # S, S′ and S₂


@pytest.mark.parametrize("bad", [jnp.nan, jnp.inf])
@pytest.mark.slow
def test_failed_trials_are_counted_and_never_look_stable(bad):
    flaky = L.from_functions(
        lambda key, x, y: jnp.where(jax.random.uniform(key) < 0.25, bad, 0.5),
        lambda model, x: constant(model > 0, x),  # which would hide the failure
    )
    measures = [M.Gap(8), M.Stability(8), M.ParameterChange(), M.Replicability(), M.Churn(8)]
    with pytest.warns(js.FailedTrialsWarning, match="of 400 trials failed"):
        result = js.run(js.Experiment(flaky, D.GaussianClasses(1), 4), measures, 400)
    failed = result["gap"].failed
    assert stats.binomtest(failed, 400, 0.25).pvalue > 1e-4
    assert {estimate.failed for estimate in result.values()} == {failed}
    assert all(np.isnan(samples).sum() == failed for samples in result.samples.values())
    assert result["replicability"].value == (400 - failed) / 400


@pytest.mark.slow
def test_descent_that_diverges_but_stays_finite_fails():
    diverging = L.GD(js.losses.Squared(), steps=15, learning_rate=3.0)
    arguments = diverging, D.LinearGaussian(3), 20
    with pytest.warns(js.FailedTrialsWarning):
        assert (
            js.run(js.Experiment(*arguments), M.ParameterChange(), 9)["parameter_change"].failed
            == 9
        )
    allowed = js.run(js.Experiment(*arguments, blow_up=np.inf), M.ParameterChange(), 9)
    assert allowed["parameter_change"].value > 1e6


def test_large_data_is_not_mistaken_for_a_blow_up():
    prices = np.linspace(1e7, 9e8, 50)
    experiment = js.Experiment(L.KNN(2), D.Table(prices, prices), 20, js.losses.Squared())
    assert js.run(experiment, M.Gap(), 20)["gap"].failed == 0


@pytest.mark.slow
def test_equal_models_give_a_change_of_exactly_zero():
    """A product that is fused into the difference rounds on one side only."""
    slope = js.learners.from_functions(lambda key, x, y: y.mean(), lambda m, x: m * x[:, 0])
    experiment = js.Experiment(
        js.learners.Rounded(slope, 1e3), js.distributions.LinearGaussian(2), 20
    )
    assert (
        np.median(js.run(experiment, js.measures.Stability(), 64).samples["prediction_change"]) == 0
    )


@pytest.mark.parametrize(("far", "scale"), [(9999, 1), (1, 1e-8)], ids=["loss", "parameters"])
def test_a_sound_fit_is_a_result_however_large(far, scale):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 2))
    y = 2 * x[:, 0] + rng.normal(size=40)
    x[7, 0] = far
    fits = js.refit(L.Ridge(intercept=False), (scale * x, y), trials=40)
    roots = np.sqrt(fits.counts, dtype=float)
    exact = [x @ np.linalg.lstsq(x * each[:, None], y * each)[0] for each in roots]
    assert not fits.failed.any()
    np.testing.assert_allclose(fits.predictions, exact, rtol=2e-3, atol=2e-3)
