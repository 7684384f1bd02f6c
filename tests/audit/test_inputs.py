from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, RidgeClassifier

import jaxstab as js
from jaxstab.audit import row_wording, wording
from jaxstab.audit.candidates import AuditedLearner, candidates
from jaxstab.audit.inputs import Inputs
from jaxstab.audit.refitted import refitted
from jaxstab.measures.metrics import metric_of
from jaxstab.stats import intervals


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
    found = findings_of(data, AuditedLearner("own", learner, "", built_in=False))
    section = row_wording._unstable(found)
    assert {row[2].partition(" for ")[2] for row in section.rows} == {str(labels[1])}


def findings_of(data, candidate):
    found = refitted(candidate, data, False, 0)
    return SimpleNamespace(refitted=found, data=data, comparison=[candidate.name])


def test_decisions_are_not_called_probabilities_and_doubt_no_label():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    data = js.read_table(pd.DataFrame({"x": x, "y": x + rng.normal(size=100) > 1.6}), "y")
    learner = js.learners.Sklearn(RidgeClassifier(), processes=False)
    found = findings_of(data, AuditedLearner("own", learner, "", built_in=False))
    assert found.refitted.suspected == 0
    assert found.refitted.fits._record.head.logits is None
    assert "gives no probabilities" in row_wording._mislabelled(found).sentences[0]
    section = row_wording._unstable(found)
    assert "probability" not in " ".join(section.sentences)
    decided = RidgeClassifier().fit(data.x, data.y).predict(data.x)
    flips = (found.refitted.fits.predictions != decided).mean(0)
    line, _, decision, share = section.rows[0]
    assert decision == data.classes[int(decided[int(line) - 1])]
    assert float(share[:-1]) == pytest.approx(100 * flips.max())


def test_a_regression_on_zeros_and_ones_names_no_class():
    frame = pd.DataFrame({"x": np.linspace(0, 1, 20), "y": [0, 1] * 10})
    data = js.read_table(frame, "y", task="regression")
    learner = js.learners.Sklearn(DummyRegressor(), processes=False)
    found = findings_of(data, AuditedLearner("own", learner, "", built_in=False))
    assert {row[2] for row in row_wording._unstable(found).rows} == {"0.5"}


def test_the_linear_classifier_does_not_shrink_its_intercept():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2))
    data = js.read_table(pd.DataFrame(x).assign(y=x[:, 0] + rng.normal(size=200) > 2.5), "y")
    (linear,) = candidates(["linear"], data, 200)
    expected = LogisticRegression(tol=1e-8).fit(x, data.y).predict_proba(x)[:, 1]
    fitted = js.fit(linear.learner, (x, data.y), seed=0)
    np.testing.assert_allclose(fitted.predict(x), expected, atol=2e-3)


def test_a_score_of_one_class_names_it():
    data = SimpleNamespace(classes=("cancer", "normal"), time=None)
    result = dict.fromkeys(["f1", "train_f1", "f1_gap"], intervals.mean(np.arange(4.0), 0.95))
    found = SimpleNamespace(data=data, metrics=[metric_of("f1")], comparison={"own": result})
    assert "is for the class 'normal'" in " ".join(wording._scores(found).sentences)
