"""`dtype="float64"`: every draw, fit and measure, with no setting left behind."""

import dataclasses
import math

import jax
import numpy as np
import pytest
from flax import linen
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import jaxstab as js
from jaxstab.engine.plan import Plan
from jaxstab.engine.program import Program
from tests.released import cases

D, L, M = js.distributions, js.learners, js.measures
ROWS = np.random.default_rng(0).normal(size=(50, 3))


def wide(*arguments, **options):
    return js.Experiment(*arguments, **options, dtype="float64")


@pytest.mark.parametrize(
    "learner", [L.Ridge(intercept=True), L.Sklearn(LinearRegression())], ids=["ridge", "host"]
)
@pytest.mark.slow
def test_an_effect_that_float32_cannot_resolve_matches_numpy(learner):
    table = D.Table(ROWS[:, :2], 1e9 + ROWS[:, 2])
    result = js.run(wide(learner, table, 20, js.losses.Squared()), M.Gap(), 4)
    assert not jax.config.jax_enable_x64
    rows = result.replay(3).sample
    assert rows.x.dtype == rows.y.dtype == np.float64
    x, y = np.c_[ROWS[:, :2], np.ones(50)][np.asarray(rows.ids)], np.asarray(rows.y) - 1e9
    assert result.samples["train_risk"][3] == pytest.approx(np.linalg.lstsq(x, y)[1][0] / 20, 1e-6)


@pytest.mark.slow
def test_a_seed_draws_the_same_rows_with_more_digits():
    narrow = js.Experiment(L.Mean(), D.LogisticSphere(3), 500)
    first, second = (
        js.replay(e, 0).sample for e in (narrow, dataclasses.replace(narrow, dtype=np.float64))
    )
    assert (first.x.dtype, second.x.dtype) == (np.float32, np.float64)
    assert_allclose(first.x, second.x, atol=1e-4)
    assert_allclose(np.linalg.norm(np.asarray(second.x), axis=1), 1, rtol=1e-14)


@pytest.mark.slow
def test_exact_risks_have_the_digits_too():
    result = js.run(wide(L.Ridge(), D.LinearGaussian(2, 0.3), 9, js.losses.Absolute()), M.Gap(), 2)
    spread = math.hypot(*(np.asarray(result.replay(1).model) - [1, 0]), 0.3)
    assert result.samples["risk"][1] == pytest.approx(spread * math.sqrt(2 / math.pi), rel=1e-12)


@pytest.mark.slow
def test_a_flax_model_is_trained_in_it():
    learner = L.SGD(js.losses.Squared(), 2, 0.1, model=linen.Dense(1))
    model = js.replay(wide(learner, D.Table(np.float32(ROWS), ROWS[:, 0]), 9), 0).model
    assert {leaf.dtype.name for leaf in jax.tree.leaves(model)} == {"float64"}


@pytest.mark.parametrize("name", cases.CELLS)
@pytest.mark.slow
def test_every_built_in_gives_its_float32_values_in_float64(name):
    experiment, measures = cases.CELLS[name]
    narrow = js.run(experiment, measures, cases.TRIALS, cases.SEED)
    experiment = dataclasses.replace(experiment, dtype="float64")
    assert Program.of(Plan.of(experiment, measures).recipe).trace().output[0].dtype == np.float64
    for quantity, values in js.run(experiment, measures, cases.TRIALS, cases.SEED).samples.items():
        assert_allclose(values, narrow.samples[quantity], rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_the_other_questions_take_it():
    y = 1e9 + ROWS[:, 2]
    found = js.influence(L.Mean(), (ROWS, y), dtype="float64")
    assert_allclose(found["prediction_change"], np.abs(y - y.mean()) / 49, atol=1e-6)
    worst = js.worst_case(
        wide(L.Mean(), D.LinearGaussian(1), 3), 1, on="prediction", label_range=(0, 1), rounds=10
    )
    assert worst.lower.value == pytest.approx(1 / 3, rel=1e-14)
