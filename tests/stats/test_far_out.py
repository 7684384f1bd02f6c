"""The default interval on a table, whose far-out rows the trials may have missed."""

import dataclasses
import math

import numpy as np
import pytest

import jaxstab as js
from jaxstab.engine.plan import Plan
from jaxstab.engine.ranges import with_ranges
from jaxstab.results.estimates import summarise
from jaxstab.stats.tails import far_out_rows

RNG = np.random.default_rng(0)
UNIFORM, REPEATS = RNG.random(4000), 200


def estimates(y, trials):
    """Of how far one row moves a mean of 50, with and without the far-out rows."""
    table = js.distributions.Table(np.zeros(len(y)), y, replace=True)
    plan = Plan.of(js.Experiment(js.learners.Mean(), table, 50), js.measures.Stability(1))
    quantity = with_ranges(plan).quantities["prediction_change"]
    taken, put = np.random.default_rng(1).choice(y, (2, REPEATS, trials))
    plain = dataclasses.replace(quantity, far_out=())
    return ([summarise(q, each, 0.95) for each in abs(taken - put) / 50] for q in (quantity, plain))


@pytest.mark.parametrize("trials", [100, 1000])
@pytest.mark.parametrize("far", [[2000], [300, -500, 900]], ids=str)
def test_it_covers_a_table_with_wrong_labels(far, trials):
    y = np.r_[far, UNIFORM[len(far) :]]
    truth = np.abs(y[:, None] - y).mean() / 50
    allowing, plain = (np.mean([truth in e for e in each]) for each in estimates(y, trials))
    assert plain < 0.95 - 3 * math.sqrt(0.95 * 0.05 / REPEATS) < allowing


@pytest.mark.parametrize(
    ("y", "most"),
    [(UNIFORM, 1), (RNG.normal(size=4000), 1), (RNG.exponential(size=4000), 1.3)],
    ids=["uniform", "normal", "exponential"],
)
def test_it_is_hardly_wider_on_a_tame_table(y, most):
    allowing, plain = (np.mean([e.high - e.low for e in each]) for each in estimates(y, 100))
    assert allowing <= most * plain


def test_a_far_out_feature_counts_too_and_a_squared_loss_squares_it():
    x = np.r_[[[1000.0, 0]], RNG.normal(size=(499, 2))]
    table = js.distributions.Table(x, RNG.normal(size=500))
    experiment = js.Experiment(js.learners.Ridge(intercept=False), table, 50, js.losses.Squared())
    found = with_ranges(Plan.of(experiment, js.measures.Stability())).quantities
    ((chance, effect),), ((_, squared),) = (
        found[f"{k}_change"].far_out for k in ("prediction", "loss")
    )
    assert (chance, squared) == (1 / 500, pytest.approx(effect**2))
    assert effect == pytest.approx(1000 / math.sqrt(2 * math.log(2)), rel=0.1)  # the median norm


def test_a_wide_column_hides_no_far_out_cell_of_another():
    x = np.random.default_rng(2).normal(size=(5000, 2)) * [1e4, 1]
    assert not far_out_rows([x])
    x[7, 1] = 1000
    chance, size = far_out_rows([x])[0]
    assert chance == 1 / 5000
    assert size == pytest.approx(1000 / math.sqrt(2 * math.log(2)), rel=0.2)
