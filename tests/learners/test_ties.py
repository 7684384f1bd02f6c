"""A tied vote is exactly ½ and a unanimous one exactly 1, however the division rounds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxstab as js
from jaxstab import learners
from jaxstab.core.domain import BINARY_LABELS, UNIT
from jaxstab.core.loss import with_exact_ties

KEY, X = jax.random.key(0), np.arange(82, dtype=np.float32)[:, None]


def predicted(learner, y, weights=None):
    def predict(rows):
        model = learner.fit(KEY, rows)
        return learner.predict(model, rows.x), learner.outputs(model, rows).prediction

    return np.array(jax.jit(predict)(js.Dataset(X, y, weights=weights, domain=BINARY_LABELS)))


@pytest.mark.parametrize(
    ("learner", "weights"),
    [
        (learners.Mean(), None),
        (learners.KNN(82), None),
        (learners.KNN(14), np.full(82, 0.3, np.float32)),
        (learners.Bagged(learners.KNN(14), bags=41, share=0.99), None),
    ],
    ids=["mean", "knn", "weighted knn", "bagged"],
)
def test_tied_and_unanimous_votes_are_exact(learner, weights):
    assert (predicted(learner, np.ones(82, int), weights) == 1).all()
    if not isinstance(learner, learners.Bagged):
        assert (predicted(learner, np.arange(82) % 2, weights) == 0.5).all()


def test_only_rounding_is_taken_for_a_tie():
    votes = 2**21
    shares = jnp.array([votes // 2 - 1, votes // 2 + 1, votes - 1]) / votes
    assert (with_exact_ties(shares, votes, BINARY_LABELS) == shares).all()
    shares = jnp.array([np.nextafter(np.float32(0.4), 0), 0.4, 0.2])
    assert with_exact_ties(shares, 5, js.Domain(labels=UNIT, classes=3)).argmax() == 0
    assert with_exact_ties(shares, 5, js.Domain()).argmax() == 1


def test_an_answer_that_misses_by_exactly_its_tolerance_is_accepted():
    rows = js.Dataset(jnp.arange(10.0)[:, None])
    median = learners.ReplicableQuantile(0.5, tau=0.1, low=0, high=10)
    verdicts = [bool(median.accepts(jnp.array([at]), rows)) for at in (2.5, 3.5, 5.5, 6.5)]
    assert verdicts == [False, True, True, False]
