import equinox as eqx
import numpy as np

import jaxstab as js


def test_what_was_put_into_an_experiment_later_counts_as_given():
    x = np.linspace(0, 1, 20)
    first = js.Experiment(js.learners.Ridge(0.1), (x[:, None], x + 0.25), n=10)
    assert first.as_given()["learner"].intercept is None
    assert eqx.tree_at(lambda e: e.learner.l2, first, 50.0).as_given()["learner"].l2 == 50
    absolute = js.losses.Absolute()
    assert eqx.tree_at(lambda e: e.loss, first, absolute).as_given()["loss"] == absolute
