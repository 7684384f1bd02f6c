import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxstab as js

D, L, M = js.distributions, js.learners, js.measures
SURE = {"level": 0.9999, "progress": False}


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(("d", "rho", "digits"), [(10, 0.204, 3), (1, 0.0226, 4)])
def test_normal_entries_replicate_as_theory_says(d, rho, digits):
    exact = js.bounds.rounding_replicability(0.01, 0.5, d)
    assert round(1 - exact, digits) == rho
    learner = L.Rounded(L.from_functions(lambda key, x, y: 0.01 * x[0]), 0.5)
    measures = [M.Replicability(), M.Agreement(), M.QueryError(truth=0)]
    result = js.run(js.Experiment(learner, D.LinearGaussian(d), 1), measures, 50_000, **SURE)
    assert exact in result["replicability"]
    assert exact in result["agreement"]
    assert 0.2 < result.samples["query_error"].max() < 0.25 + 0.07


def test_each_float_moves_uniformly_and_by_itself_and_nothing_else_moves():
    model = {"w": jnp.array([0.3, 0.3, -40.0]), "b": jnp.array(0.3), "count": jnp.array(7)}
    learner = L.Rounded(L.from_functions(lambda key, x, y: model), 0.5)
    keys = jax.vmap(jax.random.key)(jnp.arange(5000))
    found = jax.jit(jax.vmap(lambda key: learner.fit(key, js.Dataset(jnp.zeros((1, 1))))))(keys)
    moves = np.column_stack([found["w"] - model["w"], found["b"] - model["b"]])
    assert all(stats.kstest(each, "uniform", (-0.25, 0.5)).pvalue > 1e-4 for each in moves.T)
    assert np.abs(np.corrcoef(moves.T) - np.eye(4)).max() < 4.5 / np.sqrt(5000)
    assert (found["count"] == 7).all()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [1e-30, 1e-7, 0.25, 1e4])
def test_any_width_gives_the_exact_chance(width, dtype):
    heads = np.arange(11)
    mass, apart = stats.binom.pmf(heads, 10, 0.5), np.abs(heads[:, None] - heads) / 10
    exact = mass @ np.maximum(0, 1 - apart / width) @ mass
    experiment = js.Experiment(L.Rounded(L.Mean(), width), D.RandomBits(1), 10, dtype=dtype)
    result = js.run(experiment, [M.Replicability(), M.Agreement()], 20_000, **SURE)
    assert exact in result["replicability"]
    assert exact in result["agreement"]


@pytest.mark.slow
def test_the_cost_of_rounding_a_regression_is_a_twelfth_of_the_squared_width_for_each_weight():
    experiment = js.Experiment(L.Rounded(L.Ridge(), 0.6), D.LinearGaussian(3), 50)
    assert 3 * 0.6**2 / 12 in js.run(experiment, M.RoundingCost(), 10_000, **SURE)["rounding_cost"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [
        L.Bagged(L.Ridge(), 3, 0.5),
        L.SGD(js.losses.Squared(), 20, 0.05, batch_size=8, model=js.models.MLP((2,))),
        L.ReplicableChoice([L.Ridge(), L.Ridge(0.2)], 0.3),
    ],
    ids=["bags", "network", "choice"],
)
def test_other_learners_round_too(learner):
    experiment = js.Experiment(L.Rounded(learner, 1.5), D.LinearGaussian(1), 100)
    result = js.run(experiment, [M.Replicability(), M.Agreement(), M.ParameterChange()], 2000)
    outcomes, chances = result.samples["replicability"], result.samples["agreement"]
    assert 0.1 < chances.mean() < 0.95
    assert abs((outcomes - chances).mean()) < 4 * stats.sem(outcomes - chances)
    assert (result.samples["parameter_change"] == 0).mean() > 0.5


@pytest.mark.slow
def test_a_host_learner_publishes_its_rounded_summary():
    linear_model = pytest.importorskip("sklearn.linear_model")
    x = np.random.default_rng(0).normal(size=(50, 2))
    learner = L.Sklearn(linear_model.LinearRegression(), summary=lambda fitted: fitted.coef_)
    trained = js.fit(L.Rounded(learner, 0.1), (x, x @ [3, -1]), seed=0)
    assert 0 < np.abs(trained.model - np.array([3, -1])).max() <= 0.0501
    with pytest.raises(ValueError, match="makes none"):
        trained.predict(x)


@pytest.mark.slow
def test_a_subclass_that_fits_otherwise_does_not_inherit_a_chance_of_agreeing():
    class Majority(L.CoinTest):
        def fit(self, key, sample):
            return jnp.float32(sample.x.mean(0) > 0.5)

    result = js.run(js.Experiment(Majority(0.1), D.RandomBits(1), 101), M.Agreement(), 4000, **SURE)
    assert 0.5 in result["agreement"]
    assert (result["variance_saved"].value, list(result.bounds)) == (0, [])
