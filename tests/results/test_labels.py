"""A number is not given as more than it is."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js

D, L, M = js.distributions, js.learners, js.measures


def test_a_quantile_beyond_the_trials_is_a_bound_from_their_side():
    zero = L.from_functions(lambda key, x, y: 0.0, lambda m, x: jnp.zeros(len(x)))
    experiment = js.Experiment(zero, D.LinearGaussian(1), 10, js.losses.Squared())
    result = js.run(experiment, M.Gap(16), 100)
    kinds = [result.quantile("gap", q).kind for q in (0.009, 0.01, 0.99, 0.991)]
    assert kinds == ["upper bound", "estimate", "estimate", "lower bound"]
    assert result.quantile("gap", 0.999).value == result.samples["gap"].max()
    assert result.quantile("abs_gap", 0.9).kind == "upper bound"
    with pytest.raises(ValueError, match=r"beyond all 100 trials.*at least 1,000,000 trials"):
        result.quantile("abs_gap", 1 - 1e-6)


@pytest.mark.parametrize("distance", ["euclidean", "jaccard", "subspace", lambda a, b: a @ b])
def test_a_euclidean_bound_is_for_that_distance_alone(distance):
    experiment = js.Experiment(L.GD(js.losses.Logistic(), 1, 0.5), D.LogisticSphere(4), 100)
    bounds = js.bounds.applicable(experiment, [M.ParameterChange(distance=distance)])
    assert any(bound.applies for bound in bounds) == (distance == "euclidean")


def short_of_memory(rng, x, y):
    if y.mean() > 0.7:
        raise MemoryError
    return y.mean()


@pytest.mark.slow
def test_no_mean_is_given_of_only_the_trials_that_the_machine_could_finish(tmp_path):
    on_host = {"host": True, "processes": False, "prediction_range": (0, 1)}
    learner = L.from_functions(short_of_memory, lambda m, x: np.full(len(x), m), **on_host)
    table = np.zeros(8), np.linspace(0, 1, 8)
    experiment = js.Experiment(learner, D.Table(*table, replace=True), 8)
    with pytest.warns(js.FailedTrialsWarning, match="no mean or probability is given"):
        result = js.run(experiment, M.Stability(2), 100)
    result.save(tmp_path / "run")
    for each in result, js.load(tmp_path / "run"):
        assert 0 < each["prediction_change"].failed < 50
        assert np.isnan(each["prediction_change"].value)
        assert np.isnan(each.tail("prediction_change", above=0.01).value)
        assert each["max_prediction_change"].value > 0
    with pytest.warns(js.FailedTrialsWarning):
        certificate = js.certify(experiment, M.Stability(2), "loss_change", at_most=0.001)
    assert (certificate.answer, certificate.result.trials < 1000) == ("undecided", True)
    with pytest.warns(js.FailedTrialsWarning):
        fits = js.refit(learner, table, trials=100)
    for reader in fits.out_of_bag, fits.instability, fits.optimism:
        with pytest.raises(ValueError, match="No mean is given"):
            reader()


@pytest.mark.slow
def test_searches_go_on_in_float64_where_they_find_only_rounding():
    still = js.Experiment(L.GD(js.losses.Logistic(), 2, 1e-6), D.LogisticSphere(4), 200)
    worst = js.worst_case(still, rounds=3, trials=10)
    assert 0 < worst.lower.value <= worst.upper == pytest.approx(2 * 2e-6 / 200)
    size = js.sample_size(still, M.Stability(), "prediction_change", at_most=0.9, trials=50)
    assert (size.confirmed, size.experiment.dtype) == (True, "float64")
    for each in worst, size:
        assert "computed in float64" in str(each)
