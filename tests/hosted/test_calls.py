"""A trial's predictions reach the host together, and each of its fits is made once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import jaxstab as js
from jaxstab.core import host_calls
from jaxstab.hosted import functions
from jaxstab.hosted.pickled import PickledEstimator

M = js.measures
EXPERIMENT = js.Experiment(
    js.learners.Sklearn(LinearRegression(), processes=False), js.distributions.LinearGaussian(2), 9
)


@pytest.fixture
def asked(monkeypatch):
    """The number of fits in each call to the host."""
    counts, answer = [], PickledEstimator.fit_all
    monkeypatch.setattr(
        PickledEstimator,
        "fit_all",
        lambda self, batch, stop: counts.append(len(batch)) or answer(self, batch, stop),
    )
    return counts


def test_one_call_serves_all_the_measures_of_a_trial(asked):
    measures = [M.Gap(8), M.Stability(4), M.AverageStability(), M.SampleChange(4), M.SeedChange(4)]
    js.run(EXPERIMENT, measures, 3, batch_size=1)
    assert asked == [4] * 3  # S, S′, S₂, and S with another seed


class Distilled(M.Measure):
    """Fits again on its own predictions, which a linear fit then reproduces."""

    def quantities(self, experiment):
        return {"drift": M.Quantity("change of the predictions")}

    def __call__(self, trial):
        rows = trial.sample
        first = trial.fit.predictions(rows)
        second = trial.train(js.Dataset(rows.x, 2 * first), trial.algorithm_key).predictions(rows)
        return {"drift": jnp.abs(second - 2 * first).max()}


@pytest.mark.slow
def test_a_request_that_needs_an_earlier_answer_waits_for_it(asked):
    result = js.run(EXPERIMENT, [Distilled(), M.Stability(4)], 2, batch_size=2)
    assert result.samples["drift"].max() < 1e-5
    assert asked == [4, 2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_route_that_an_accelerator_takes_keeps_every_digit(dtype):
    request = functions._Evaluation(lambda x: x[1] / 3, "", jax.tree.structure((0,)), dtype)
    with jax.enable_x64(dtype == "float64"):
        x = jnp.arange(3, dtype=dtype) / 7
        route = jax.jit(lambda *arrays: host_calls._by_copy(*arrays, requests=(request,), batch=()))
        (found,) = route(host_calls.NO_LOG, jnp.uint32(0), x)
    np.testing.assert_allclose(found, 1 / 21, rtol=2 * np.finfo(dtype).eps)


@pytest.mark.slow
def test_a_summary_and_a_users_function_share_the_call_and_the_fits(asked):
    learner = js.learners.Sklearn(LinearRegression(), summary=lambda f: f.coef_, processes=False)
    change = M.ParameterChange(distance=lambda a, b: float(np.abs(a - b).max()))
    measures = [M.Stability(4), change, M.Replicability()]
    js.run(js.Experiment(learner, EXPERIMENT.distribution, 9), measures, 2, batch_size=1)
    assert asked[-2:] == [3, 3]  # S, S′ and S₂, after the fits that find the shape
