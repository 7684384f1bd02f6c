from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

import jaxstab as js
from jaxstab.audit import row_wording
from jaxstab.audit.candidates import AuditedLearner, candidates
from jaxstab.audit.inputs import Inputs
from jaxstab.audit.refitted import refitted


@pytest.mark.parametrize(("labels", "as_read"), [((1, 2), True), (("no", "yes"), False)])
def test_an_estimator_sees_the_labels_as_they_are_written(labels, as_read):
    x = np.linspace(0, 1, 12)
    x[3] = x[3] if as_read else np.nan
    data = js.read_table(pd.DataFrame({"x": x, "y": labels * 6}), "y", missing="keep")
    first = DummyClassifier(strategy="constant", constant=labels[0])
    learner = js.learners.Sklearn(first, processes=False)
    inputs = Inputs(data, AuditedLearner("own", learner, "", built_in=False, as_read=as_read))
    fits = js.refit(inputs.learner, inputs.table(stratify=True), trials=2)
    assert (fits.predictions == 0).all()


def test_a_far_out_cell_does_not_round_the_others_together():
    level = np.random.default_rng(0).normal(size=600)
    frame = pd.DataFrame({"level": [5551234567, *level[1:]], "y": level > 0})
    data = js.read_table(frame, "y")
    held = Inputs(data, candidates(["knn"], data, 200)[0]).table().x[1:, 0]
    assert np.corrcoef(held, level[1:])[0, 1] > 1 - 1e-9


@pytest.mark.parametrize("labels", [("no", "yes"), (1, 2, 3)])
def test_an_unstable_prediction_names_its_class_as_it_is_written(labels):
    y = [*labels * 4, *[labels[1]] * 6]
    data = js.read_table(pd.DataFrame({"x": np.linspace(0, 1, len(y)), "y": y}), "y")
    learner = js.learners.Sklearn(DummyClassifier(), processes=False)
    found = refitted(AuditedLearner("own", learner, "", built_in=False), data, False, 0)
    section = row_wording._unstable(SimpleNamespace(refitted=found, data=data, comparison=["own"]))
    assert {row[2].partition(" for ")[2] for row in section.rows} == {str(labels[1])}
