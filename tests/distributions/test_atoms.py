import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxstab as js
from jaxstab.distributions import Atoms

X, Y, P = np.array([[0.0, 1], [1, 0], [-2, 2]]), np.array([0.5, -1, 3]), np.array([0.6, 0.3, 0.1])


def test_rows_have_their_chances_and_risk_is_exact():
    experiment = js.Experiment(js.learners.Mean(), Atoms(X, Y, P), 4000)
    trial = js.replay(experiment, 0)
    x, y = np.asarray(trial.sample.x), np.asarray(trial.sample.y)
    drawn = y[:, None] == Y
    assert (x == X[drawn.argmax(1)]).all()
    assert (abs(drawn.mean(0) - P) < 4 * np.sqrt(P * (1 - P) / 4000)).all()
    assert_allclose(experiment.risk_formula(trial.fit), P @ (Y - y.mean()) ** 2, rtol=1e-5)


def test_the_domain_is_the_least_unless_one_is_given():
    law = Atoms(X, Y)
    assert (law.domain.labels, law.domain.features) == ((-1, 3), (-2, 2))
    assert dataclasses.replace(law, y=2 * Y).domain.labels == (-2, 6)
    assert Atoms([0, 1], [0, 1]).domain.classes == 2
    assert Atoms([0, 1], [0, 1], within=js.Domain(labels=js.Range(0, 1))).domain.classes is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": Y[:2]}, "one entry per atom"),
        ({"probabilities": [0.5, 0.5]}, "one entry per atom"),
        ({"probabilities": [0.5, 0.4, 0.2]}, "sum to 1"),
        ({"x": X * np.nan}, "NaN"),
        ({"within": (0, 1)}, "within must"),
        ({"within": js.Domain(feature_norm=2.0)}, "feature_norm=2.0"),
        ({"within": js.Domain(labels=js.Range(0, 3))}, "labels="),
        ({"within": js.Domain(classes=4)}, "classes=4"),
        ({"within": js.Domain(grouped=True)}, "grouped=True"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        Atoms(**{"x": X, "y": Y} | changes)


def test_a_linear_learner_fits_an_intercept_unless_a_domain_is_given():
    x = np.linspace(-1, 1, 9)
    for within, risk in (None, 0), (js.Domain(), 100):
        experiment = js.Experiment(js.learners.Ridge(), Atoms(x, x + 10, within=within), 2000)
        found = js.run(experiment, js.measures.Gap(), 20)["risk"].value
        assert found == pytest.approx(risk, rel=0.01, abs=1e-6)
