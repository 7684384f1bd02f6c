"""The same awkward rows, in every form and through every entrance, give one model and one note."""

import copy
import dataclasses
import functools
import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxstab as js
from jaxstab.sweeps.grid.cells import CellSetup

L, M, Table = js.learners, js.measures, js.distributions.Table
ROWS, N, L2 = 24, 8, 0.5
RNG = np.random.default_rng(0)
AGE, TOWN = RNG.normal(size=ROWS).round(3), np.array(["Bonn", "Kiel"] * (ROWS // 2))
ILL = AGE + RNG.normal(size=ROWS) > 0
PLAIN = pd.DataFrame({"age": AGE, "town": TOWN})
NUMBERS = np.column_stack([AGE, TOWN == "Kiel"])


@dataclasses.dataclass
class Case:
    """`frame` is what `read_table` gets, and `x` its features as numbers."""

    y: object
    classes: tuple | None = None
    frame: pd.DataFrame = dataclasses.field(default_factory=PLAIN.copy)
    x: np.ndarray = dataclasses.field(default_factory=NUMBERS.copy)
    groups: np.ndarray | None = None
    weights: np.ndarray | None = None
    options: dict = dataclasses.field(default_factory=dict)

    @property
    def learner(self):
        return (L.LogisticRegression if self.classes else L.Ridge)(L2, intercept=True)

    @functools.cached_property
    def data(self):
        return js.read_table(self.frame.assign(y=self.y), "y", **self.options)

    def forms(self):
        encoded = pd.DataFrame(self.x, self.frame.index, ["age", "town=Kiel"])
        if self.groups is not None:
            encoded["patient_id"] = self.groups
        series = pd.Series(self.y, self.frame.index)
        if self.weights is None and self.groups is None:
            return [(self.x, self.y), (encoded, series), self.data]
        given = {"weights": self.weights}
        arrays = Table(self.x, self.y, groups=self.groups, **given)
        return [arrays, Table(encoded, series, **given), Table(self.data, **given)]

    def reference(self):
        """The predictions of the penalised minimum on all the rows, by Newton's method."""
        y = np.asarray(self.y) == self.classes[1] if self.classes else self.y
        design = np.column_stack([self.x - self.x.mean(0), np.ones(ROWS)])
        mass = np.ones(ROWS) if self.weights is None else self.weights
        mass, penalty, w = mass / mass.sum(), np.diag([L2, L2, 0]), np.zeros(3)
        for _ in range(30):
            said = 1 / (1 + np.exp(-design @ w)) if self.classes else design @ w
            slope, curve = (said - y, said * (1 - said)) if self.classes else (2 * (said - y), 2)
            hessian = design.T * (mass * curve) @ design + penalty
            w -= np.linalg.solve(hessian, design.T @ (mass * slope) + penalty @ w)
        return said


def with_gap():
    frame = PLAIN.assign(age=np.where(np.arange(ROWS) == 3, np.nan, AGE))
    return frame, np.column_stack([frame.age.fillna(frame.age.median()), NUMBERS[:, 1]])


WORDS, PATIENT = np.where(ILL, "yes", "no"), np.arange(ROWS) // 2
GRADES = pd.Categorical(np.where(ILL, "case", "control"), ["control", "case"], ordered=True)
LATE = 1.7e9 + 10 * AGE
CASES = {
    "text": Case(WORDS, ("no", "yes")),
    "plus and minus one": Case(2 * ILL - 1, (-1, 1)),
    "one and two": Case(1 + ILL, (1, 2)),
    "ordered": Case(GRADES, ("control", "case")),
    "categories": Case(WORDS, ("no", "yes"), PLAIN.astype({"town": "category"})),
    "odd index": Case(WORDS, ("no", "yes"), PLAIN.set_axis([-(i % 20) for i in range(ROWS)])),
    "gap": Case(WORDS, ("no", "yes"), *with_gap(), options={"missing": "impute"}),
    "integer targets": Case((200 + 30 * AGE).astype(int)),
    "large values": Case(AGE, None, PLAIN.assign(age=LATE), np.c_[LATE, NUMBERS[:, 1]]),
    "groups": Case(WORDS, ("no", "yes"), PLAIN.assign(patient_id=PATIENT), groups=PATIENT),
    "weights": Case(AGE**2, weights=1.0 + np.arange(ROWS) % 3),
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def of_intake(notes):
    """The notes that do not depend on the question, or on the form of the rows."""
    return [each for each in notes if each.startswith(("Probabilities are", "This was computed"))]


def expected_notes(case):
    return len(case.classes or ()) // 2 + (case.x.max() > 1e9)


@every_case
def test_every_form_gives_one_experiment(case):
    first, *others = (js.Experiment(case.learner, each, N) for each in case.forms())
    assert len(of_intake(first.notes())) == expected_notes(case)
    for other in others:
        assert_allclose(other.distribution.x, first.distribution.x, rtol=1e-12)
        assert_allclose(other.distribution.y, first.distribution.y)
        assert (other.loss, other.dtype) == (first.loss, first.dtype)
        assert other.distribution.capacity == first.distribution.capacity
        assert of_intake(other.notes()) == of_intake(first.notes())
    assert others[-1].notes()[: len(case.data.notes)] == list(case.data.notes)


@every_case
@pytest.mark.quick_cases(0, 1)
def test_every_entrance_gives_one_model_and_the_same_notes(case):
    learner, right, values = case.learner, case.reference(), []
    for rows in case.forms():
        experiment = js.Experiment(learner, rows, N)
        trained = js.fit(learner, rows, seed=0)
        fits = js.refit(learner, rows, trials=4)
        result = js.run(experiment, M.Gap(), trials=4)
        both = js.compare({"a": learner, "b": learner}, rows, N, trials=4)
        ranked = js.influence(learner, rows, rows=[0, 1])
        law = js.output_law(dataclasses.replace(experiment, n=4), trials=4)
        swept = js.sweep(experiment, M.Gap(), {"n": [N]}, trials=4)

        assert trained.classes == case.classes
        assert_allclose(trained.predict(case.x), right, atol=2e-3)
        assert_allclose(fits.instability().prediction, right, atol=2e-3)
        risk = pytest.approx(result["risk"].value, rel=1e-4)
        assert both["b"]["risk"].value == risk
        assert swept.query("quantity == 'risk'").value.item() == risk
        for each in trained, fits, result, both, ranked, law:
            assert of_intake(each.notes) == of_intake(experiment.notes())
            assert set(experiment.notes()) <= set(each.notes)
            printed = " ".join(str(each).split())
            assert all(note in printed for note in of_intake(each.notes) if not note.background)
        values.append([result["risk"].value, *ranked["prediction_change"]])
    assert_allclose(values, [values[0]] * 3, rtol=1e-3)


def test_new_rows_are_matched_by_name_and_encoding_at_every_entrance():
    case = CASES["text"]
    learner, data, right = case.learner, case.data, case.reference()
    turned = PLAIN[["town", "age"]]
    reread = js.read_table(turned.assign(y=WORDS), "y")
    trained = js.fit(learner, data, seed=0)
    for new in turned, reread, pd.DataFrame(NUMBERS[:, ::-1], columns=["town=Kiel", "age"]):
        assert_allclose(trained.predict(new), right, atol=2e-3)
        at = js.refit(learner, data, trials=4, at=new).instability()
        assert_allclose(at.prediction, right, atol=2e-3)
    one, other = (js.influence(learner, data, rows=[0], probes=each) for each in (data, reread))
    assert one["risk_change"] == other["risk_change"]
    with pytest.raises(ValueError, match="'Ulm' in the column 'town'"):
        trained.predict(turned.replace("Kiel", "Ulm"))
    with pytest.raises(ValueError, match=r"lack the table's columns \['age', 'town'\]"):
        trained.predict(turned.rename(columns=str.upper))


@pytest.mark.parametrize("form", [np.asarray, lambda t: pd.DataFrame(t, columns=["time"])])
@pytest.mark.slow
def test_a_model_on_the_host_gets_new_rows_with_all_their_digits(form):
    from sklearn.linear_model import LinearRegression

    time = 1.7e9 + np.arange(30.0)[:, None] * 7 % 31
    learner = L.Sklearn(LinearRegression(), processes=False)
    rows, new = (form(time[:20]), (time[:20, 0] - 1.7e9) / 10), form(time[20:])
    right = (time[20:, 0] - 1.7e9) / 10
    assert_allclose(js.fit(learner, rows, seed=0).predict(new), right, atol=1e-4)
    at = js.refit(learner, rows, trials=2, at=new).instability()
    assert_allclose(at.prediction, right, atol=1e-4)


def test_a_replayed_model_on_the_host_matches_a_frame_by_name():
    from sklearn.linear_model import LinearRegression

    learner = L.Sklearn(LinearRegression(), processes=False)
    data = js.read_table(PLAIN.assign(y=NUMBERS @ [2, 10]), "y")
    model = js.replay(js.Experiment(learner, data, N), 0).model
    assert_allclose(learner.predict(model, PLAIN[["town", "age"]]), data.y, atol=1e-4)


def test_a_dataset_is_a_table():
    sample = js.replay(js.Experiment(L.Mean(), Table(NUMBERS, AGE), N), 0).sample
    assert_allclose(js.fit(L.Mean(), sample, seed=0).model, np.mean(sample.y), rtol=1e-5)


@pytest.mark.parametrize(
    "copied", [lambda each: each, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
def test_a_loss_stays_chosen_or_open_whatever_else_is_built(copied):
    law, huber = js.distributions.LinearGaussian(2), js.losses.Huber()
    descent = L.SGD(huber, 10, 0.1)
    open_, chosen = js.Experiment(descent, law, 20), js.Experiment(descent, law, 20, huber)
    for experiment, loss in (open_, js.losses.Squared()), (chosen, huber):
        setup = CellSetup(dataclasses.replace(copied(experiment), n=30), (), 0).at({"n": 40})
        assert setup.at({"learner": L.Ridge()}).experiment.loss == loss


def test_the_cells_of_a_sweep_share_one_table_and_then_free_it():
    setup = CellSetup(js.Experiment(L.Ridge(), (NUMBERS, 2 * ILL - 1), N), (), 0)
    cells = [setup.at({"learner": L.LogisticRegression(l2)}) for l2 in (1, 2, 3)]
    (coded,) = {id(each.experiment.distribution) for each in cells}
    assert coded != id(setup.experiment.distribution)
    table = weakref.ref(cells[0].experiment.distribution)
    del setup, cells
    gc.collect()
    assert table() is None
