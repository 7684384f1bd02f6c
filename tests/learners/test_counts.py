"""Learners that read only counts take n as an argument of their program."""

import jax
import numpy as np
import pytest

import jaxstab as js
from jaxstab.engine.plan import Plan
from tests.engine.test_sizes import assert_padding_changes_nothing, key_of
from tests.kernels.passes import first_passes

D, L, M, P = js.distributions, js.learners, js.measures, js.perturbations
ITEMS = D.Categorical([0.5, 0.3, 0.2])


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("learner", "law"),
    [
        (L.ReplicableQueries(0.1), D.RandomBits(3)),
        (L.StatisticalQueries(), D.Categorical([0.3, 0.7])),
        (L.CoinTest(0.1), D.RandomBits(1)),
        (L.HeavyHitters(0.3, 0.1), ITEMS),
        (L.CorrelatedSampling(), ITEMS),
    ],
)
def test_counts_need_no_capacity(learner, law):
    first, second = (js.Experiment(learner, law, n) for n in (700, 900))
    assert key_of(first, M.Agreement()) == key_of(second, M.Agreement())
    assert_padding_changes_nothing(first, [M.Agreement(), M.Replicability()])


@pytest.mark.slow
def test_the_query_learner_takes_padding():
    experiment = js.Experiment(L.QueryLearner(), D.RandomBits(60, signal=0.1, informative=5), 37)
    removal = M.Stability(8, P.RemoveOne())
    assert_padding_changes_nothing(experiment, [M.Gap(), M.ParameterChange(), removal])


@pytest.mark.quick_cases(0)
@pytest.mark.parametrize(
    ("learner", "law", "perturbation"),
    [
        (L.CoinTest(0.2), D.RandomBits(20), P.RemoveOne()),
        (L.HeavyHitters(0.3, 0.1), ITEMS, P.ReplaceSeveral(9)),
        (L.CorrelatedSampling(), ITEMS, P.ReplaceSeveral(9)),
        (L.ReplicableQuantile(0.5, tau=0.1, low=0, high=4), ITEMS, P.RemoveOne()),
    ],
)
def test_a_fit_on_edited_counts_is_that_on_the_edited_rows(learner, law, perturbation):
    def read(trial):
        neighbour = trial.neighbour()
        refit = trial.train(neighbour.sample, trial.algorithm_key)
        return neighbour.model, refit.model, trial.model

    plan = Plan.of(js.Experiment(learner, law, 25), ())
    trials, valid = first_passes(plan.recipe.experiment, read, "cpu", perturbation, 64)
    assert plan.shortcuts
    assert valid.all()
    after, refitted, before = np.swapaxes(trials, 0, 1)
    assert np.array_equal(after, refitted)
    assert not np.array_equal(after, before)


def test_a_coin_test_reads_the_weight_of_a_row_that_comes_in():
    rows = js.Dataset(np.zeros((9, 1)), domain=D.RandomBits(1).domain)
    edits = js.Edits(np.array([0]), js.Dataset(np.ones((1, 1)), weights=np.array([99.0])))
    pair = jax.jit(lambda key: L.CoinTest(0.2).fit_pair(key, rows, edits)[:2])(jax.random.key(0))
    assert np.ravel(pair).tolist() == [0, 1]
