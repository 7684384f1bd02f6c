"""A subclass of a built-in is measured by its own code, never by its parent's quick paths."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxstab as js
from jaxstab import distributions, learners, losses, measures

DATA = distributions.LinearGaussian(2, 0.1)


@pytest.mark.slow
def test_a_changed_fit_is_used_for_both_of_a_pair():
    class Shrunk(learners.GD):
        def fit(self, key, sample):
            return super().fit(key, sample) / 10

    plain, shrunk = (
        js.run(
            js.Experiment(kind(losses.Squared(), 9, 0.2), DATA, 20), measures.ParameterChange(), 5
        )
        for kind in (learners.GD, Shrunk)
    )
    change = plain.samples["parameter_change"] / 10
    np.testing.assert_allclose(shrunk.samples["parameter_change"], change, rtol=1e-3)
    assert not shrunk.bounds


def test_a_changed_predict_is_the_one_that_is_scored():
    class Zero(learners.Ridge):
        def predict(self, model, x):
            return 0 * super().predict(model, x)

    assert 1.01 in js.run(js.Experiment(Zero(), DATA, 20), measures.Gap(), 20, level=0.999)["risk"]


@pytest.mark.slow
def test_changed_rows_have_no_exact_risk():
    class Flipped(distributions.GaussianClasses):
        def sample(self, key, n):
            rows = super().sample(key, n)
            return js.Dataset(rows.x, 1 - rows.y)

    experiment = js.Experiment(learners.Ridge(intercept=True), Flipped(2, 6), 50, losses.ZeroOne())
    assert js.run(experiment, measures.Gap(), 5)["risk"].value < 0.05


@pytest.mark.parametrize("parent", [losses.Logistic, losses.Hinge, losses.ZeroOne])
def test_a_changed_loss_is_the_one_that_scores(parent):
    class Tenfold(parent):
        def __call__(self, prediction, y):
            return 10 * super().__call__(prediction, y)

    outputs, y = losses.Logistic().outputs(jnp.zeros(2)), jnp.array([0, 1])
    np.testing.assert_allclose(Tenfold().of_outputs(outputs, y), 10 * parent()(outputs[0], y), 1e-6)
    experiment = js.Experiment(learners.KNN(1), distributions.RandomBits(2), 5, Tenfold())
    assert experiment.risk_formula is None
    assert experiment.loss_range.high == np.inf


def test_columns_are_not_lost_in_silence():
    x, y = pd.DataFrame({"a": [1.0, 2], "b": [3.0, 4]}), [0.5, 1]
    with pytest.raises(ValueError, match=r"lack the table's columns \['a'\]"):
        js.influence(learners.Ridge(), (x, y), probes=(x.set_axis(["b", "c"], axis=1), y))


def test_a_subclass_is_left_as_it_was_written():
    class Halved(js.losses.Logistic):
        def __call__(self, prediction, y):
            return super().__call__(prediction, y) / 2

    class Inheriting(Halved):
        pass

    assert "of_score" not in vars(Halved)
    loss, zero = Inheriting(), np.zeros(1, np.float32)
    assert loss.curvature is None
    passed_through = jax.jit(lambda of_score: of_score(zero, zero))(loss.of_score)
    np.testing.assert_allclose(passed_through, np.log(2) / 2, 1e-6)
