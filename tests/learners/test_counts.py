"""Learners that read only counts take n as an argument of their program."""

import pytest

import jaxstab as js
from tests.engine.test_sizes import assert_padding_changes_nothing, key_of

D, L, M = js.distributions, js.learners, js.measures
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
