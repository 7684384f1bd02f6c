"""Forms of the theorems that circulate but are false, each beside the form that holds."""

import math

import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js

L, D, M = js.learners, js.distributions, js.measures
ZERO = L.from_functions(
    lambda key, x, y: (), lambda model, x: jnp.zeros(len(x)), prediction_range=(0, 0.01)
)


def gaps_of_zero(n):
    return js.run(js.Experiment(ZERO, D.RandomBits(1), n), M.Gap(), 20_000, level=0.999)


@pytest.mark.slow
def test_the_floor_of_the_mean_is_an_and_which_does_not_overfit():
    floor = js.Experiment(L.QueryLearner(vote="floor"), D.RandomBits(3500), 100)
    assert js.run(floor, M.Gap(), 1000)["gap"].high < 0.01
    assert js.bounds.query_learner_gap(100, 3500) > 0.48


@pytest.mark.slow
def test_stability_of_order_below_n_is_no_stability():
    # 1-NN moves a loss by at most 1, which is o(n), and yet its gap stays at ½.
    for n in (10, 100):
        result = js.run(
            js.Experiment(L.KNN(1), D.GaussianClasses(1, 0.0), n), M.Gap(32), 500, level=0.999
        )
        assert 0.5 in result["gap"]


@pytest.mark.slow
def test_knn_is_not_stable_if_ties_are_broken_by_the_data():
    def nearest_by_unstable_ties(model, x):
        y = model[1]
        return jnp.full(len(x), jnp.where(y.sum() % 2 == 0, y[:5], y[-5:]).mean())

    ties = D.RandomBits(1, p=0.0)  # every row is equally near
    shifty = L.from_functions(lambda key, x, y: (x, y), nearest_by_unstable_ties)
    worst = [
        js.run(js.Experiment(learner, ties, 100), M.Stability(1), 500)["max_prediction_change"]
        for learner in (shifty, L.KNN(5))
    ]
    assert worst[0].value > 0.59
    assert worst[1].value == pytest.approx(0.2)


def test_bousquet_elisseeff_with_one_over_delta_is_one_sided():
    n, delta, result = 3, 0.23, gaps_of_zero(3)
    one_sided = math.sqrt(math.log(1 / delta) / (2 * n))
    assert one_sided == pytest.approx(0.495, abs=5e-4)
    assert 0.25 in result.tail("abs_gap", above=one_sided)
    assert result.tail("abs_gap", above=one_sided).low > delta
    assert result.tail("abs_gap", above=js.bounds.bousquet_elisseeff(0, n, delta)).high < delta


def test_the_loss_reaches_one_however_small_the_predictions():
    n, largest, result = 100, 0.01, gaps_of_zero(100)
    with_m = largest * math.sqrt(math.log(2 / 0.05) / (2 * n))
    assert result.tail("abs_gap", above=with_m).low > 0.9
    assert (
        result.tail("abs_gap", above=js.bounds.bousquet_elisseeff(0, n, 0.05, largest)).high < 0.05
    )
    one_label = np.diff(np.unique(result.samples["gap"].round(5))).min()
    assert largest / n < one_label == pytest.approx(js.bounds.gap_sensitivity(0, n, largest))


def test_the_absolute_value_of_generalization_is_inside_the_mean():
    result = gaps_of_zero(3)
    assert 0 in result["gap"]
    assert 0.25 in result["abs_gap"]


@pytest.mark.slow
def test_stability_alone_does_not_give_consistency():
    stuck = L.GD(js.losses.Squared(), steps=1, learning_rate=0.0)
    measures = [M.ExcessRisk(), M.AverageStability()]
    result = js.run(js.Experiment(stuck, D.LinearGaussian(2), 50), measures, 2000)
    assert result["average_stability"].value == 0
    assert result["excess_risk"].value == pytest.approx(1, abs=1e-4)
    assert js.bounds.consistency(result["excess_train_risk"].low, 0) > 1
