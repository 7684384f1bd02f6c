import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxstab as js
from jaxstab.learners import from_functions

M, LINE = js.measures, js.distributions.LinearGaussian(3)


def least_squares(rng, x, y):
    return {"w": np.linalg.lstsq(np.array(x), y)[0]}


def linear(model, x):
    return x @ model["w"]


@pytest.mark.slow
def test_numpy_on_the_host_matches_the_same_in_jax():
    in_jax = from_functions(lambda key, x, y: {"w": jnp.linalg.solve(x.T @ x, x.T @ y)}, linear)
    ours, expected = (
        js.run(js.Experiment(learner, LINE, 20), [M.Gap(8), M.ParameterChange()], 3, batch_size=1)
        for learner in (from_functions(least_squares, linear, host=True), in_jax)
    )
    for name in ours:
        assert_allclose(ours.samples[name], expected.samples[name], atol=1e-5)


def test_a_function_that_cannot_be_traced_is_told_of_the_host():
    with pytest.raises(ValueError, match="host=True"):
        js.run(js.Experiment(from_functions(least_squares, linear), LINE, 20), M.Gap(8), 2)


@pytest.mark.slow
def test_the_generator_comes_from_the_key_and_failures_are_counted():
    def fit(rng, x, y):
        if x[0, 0] > 1:
            raise KeyError("too large")
        return rng.random()

    learner = from_functions(fit, lambda level, x: np.full(len(x), level), host=True)
    measures = [M.SampleChange(4), M.SeedChange(4)]
    with pytest.warns(js.FailedTrialsWarning, match="KeyError: 'too large'"):
        result = js.run(js.Experiment(learner, LINE, 5), measures, 20)
    failed = [result.replay(i).sample.x[0, 0] > 1 for i in range(20)]
    assert_array_equal(np.isnan(result.samples["seed_prediction_change"]), failed)
    assert result["sample_prediction_change"].value == 0 < result["seed_prediction_change"].value


@pytest.mark.slow
def test_rows_keep_their_form_and_a_class_may_be_predicted_by_its_number():
    def fit(rng, x, y, weights):
        assert (x["image"].shape[1:], x["token"].dtype.kind, y.dtype.kind) == ((2, 2), "i", "i")
        assert weights.min() >= 1

    tokens = np.arange(30) % 3
    x = {"image": np.ones((30, 2, 2)), "token": tokens + 2**25}
    table = js.distributions.Table(x, tokens, classes=3, weights=1 + tokens)
    learner = from_functions(fit, lambda model, x: x["token"] - 2**25, host=True)
    assert js.run(js.Experiment(learner, table, 10), M.Gap(), 2)["risk"].value == 0


@pytest.mark.slow
def test_a_changed_global_is_not_answered_from_a_cache():
    level = [1.0]
    learner = from_functions(lambda *_: level[0], lambda at, x: np.full(len(x), at), host=True)
    experiment = js.Experiment(learner, js.distributions.Table(np.ones(9), np.full(9, 0.5)), 4)
    risks = []
    for level[0] in (1.0, 3.0):
        risks.append(js.run(experiment, M.Gap(), 2)["risk"].value)
    assert risks == [0.5, 2.5]
    js.testing.check_learner(from_functions(least_squares, linear, host=True), LINE)
