"""A cell has the experiment that the user would have built from the same rows."""

import numpy as np
import pandas as pd
import pytest

import jaxstab as js
from jaxstab.sweeps.grid.cells import CellSetup

L, Table, GAP = js.learners, js.distributions.Table, js.measures.Gap()
X = np.random.default_rng(0).normal(size=(60, 2))
TWO, THREE, WORDS = np.arange(60) % 2, np.arange(60) % 3, np.array(["a", "b", "c"])


def table_at(table, point, learner=None):
    experiment = js.Experiment(learner or L.LogisticRegression(0.1), table, 10)
    return CellSetup(experiment, (GAP,), 0).at(point).experiment.distribution


@pytest.mark.parametrize("first", [WORDS[THREE], THREE + 1])
@pytest.mark.parametrize("y", [TWO, TWO + 1, WORDS[1:][TWO], WORDS[THREE[::-1]]])
def test_another_target_has_its_own_classes(first, y):
    swept, built = table_at(Table(X, first), {"distribution.y": y}), table_at(Table(X, y), {})
    assert swept.domain.classes == len(set(y))
    assert (swept.y.tolist(), swept._metadata.labels) == (built.y.tolist(), built._metadata.labels)


def test_a_number_of_classes_that_was_given_stays():
    assert table_at(Table(X, THREE, classes=3), {"distribution.y": TWO}).domain.classes == 3


def test_rows_that_were_called_independent_stay_so_with_other_features():
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(patient_id=1000 + np.arange(60) // 3)
    swept = table_at(Table(frame, TWO, groups=False), {"distribution.x": frame.drop(columns="b")})
    assert swept.groups is None
    assert swept.x.shape == (60, 2)


@pytest.mark.parametrize("values", [(10, 20, 30), (0.5, 1.5, 20.0)])
def test_as_many_numbers_as_the_first_targets_classes_stay_numbers(values):
    y = np.array(values)[THREE]
    swept = table_at(Table(X, WORDS[THREE]), {"distribution.y": y}, L.KNN(3))
    assert swept.domain.classes is None
    assert swept.y.tolist() == y.tolist()


def test_a_regression_target_does_not_vouch_for_the_next():
    rng = np.random.default_rng(0)
    data = js.read_table(pd.DataFrame(rng.normal(size=(30, 2)), columns=["a", "bmi"]), "bmi")
    with pytest.raises(ValueError, match="classes=3"):
        table_at(Table(data), {"distribution.y": np.arange(30) % 3}, L.KNN(3))
    swept = table_at(
        Table(data), {"distribution.y": pd.Series(rng.normal(size=30), name="ldl")}, L.KNN(3)
    )
    assert swept._metadata.target == "ldl"  # the column that `on=` takes from a frame


@pytest.mark.parametrize("values", [(10, 20, 30), (-1, 0, 1)])
def test_a_categorical_target_is_not_read_as_numbers_unasked(values):
    x, y = np.arange(30.0), pd.Series(values * 10, dtype="category")
    with pytest.raises(ValueError, match="classes=3"):
        js.Experiment(L.KNN(3), (x, y), 10)
    with pytest.raises(ValueError, match="classes=3"):
        table_at(Table(x, x), {"distribution.y": y}, L.KNN(3))
    assert js.Experiment(L.KNN(3), Table(x, y, classes=3), 10).domain.classes == 3
    assert js.Experiment(L.Ridge(0.1), (x, y), 10).domain.classes is None
