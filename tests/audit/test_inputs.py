import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

import jaxstab as js
from jaxstab.audit.candidates import AuditedLearner, candidates
from jaxstab.audit.inputs import Inputs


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
