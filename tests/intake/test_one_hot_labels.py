"""One-hot rows are not read as a binary label for each token."""

import jax
import numpy as np
import pytest

import jaxstab as js

X = np.random.default_rng(0).normal(size=(40, 4))
ONE_HOT, Table = np.eye(4)[X.argmax(1)], js.distributions.Table


def sample(key, n):
    x = jax.random.normal(key, (n, 4))
    return x, jax.nn.one_hot(x.argmax(1), 4)


class Drawn(js.distributions.Distribution):
    domain = js.Domain(labels=js.Range(0, 1), whole_labels=True)

    def sample(self, key, n):
        return js.Dataset(*sample(key, n))


@pytest.mark.parametrize(
    "rows",
    [
        lambda: Table(X, ONE_HOT),
        lambda: Table(X, ONE_HOT, classes=4),
        lambda: js.distributions.from_function(sample, classes=4),
        Drawn,
    ],
)
def test_they_are_refused_under_a_class_loss(rows):
    learner = js.learners.GD(js.losses.CrossEntropy(), 2, 0.1)
    for scored in (learner, None), (js.learners.Mean(), js.losses.ZeroOne()):
        with pytest.raises(ValueError, match=r"one-hot.*argmax"):
            js.Experiment(scored[0], rows(), 20, scored[1])


def test_several_labels_a_row_and_vectors_are_taken():
    for table in Table(X, X > 0), Table(X, ONE_HOT, classes=2):
        assert js.Experiment(js.learners.Mean(), table, 20, js.losses.ZeroOne()).domain.binary
    assert not js.Experiment(js.learners.Ridge(), Table(X, ONE_HOT), 20).domain.classes
