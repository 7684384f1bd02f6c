"""Test rows from another distribution or table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import jaxstab as js
from jaxstab.engine.plan import Plan
from jaxstab.engine.ranges import with_ranges

D, L, M = js.distributions, js.learners, js.measures
slow = pytest.mark.slow


def clinic(seed, rows, shift=0.0, towns=("Bonn", "Kiel", "Ulm")):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": rng.normal(shift, size=rows), "dose": rng.normal(size=rows)})
    frame["town"] = rng.choice(towns, rows)
    frame["pulse"] = frame.age**2 + 2 * frame.dose + (frame.town == "Ulm") + rng.normal(size=rows)
    return frame


HERE = clinic(0, 60)
THERE = clinic(1, 25, 2.0, ("Ulm", "Kiel"))[["pulse", "town", "dose", "age"]]


def by_hand(ids, rows):
    """The predictions of least squares."""

    def design(frame):
        towns = frame.town.to_numpy(str)[:, None] == ["Bonn", "Kiel", "Ulm"]
        return np.c_[frame.age, frame.dose, towns]

    trained = HERE.iloc[np.asarray(ids)]
    return design(rows) @ np.linalg.lstsq(design(trained), trained.pulse, rcond=None)[0]


def pipeline():
    columns = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    return L.Sklearn(make_pipeline(columns, LinearRegression()), processes=0)


@pytest.mark.parametrize(
    ("learner", "table", "other"),
    [
        (L.Ridge(1e-6), lambda: js.read_table(HERE, "pulse"), lambda: THERE),
        (L.Ridge(1e-6), lambda: js.read_table(HERE, "pulse"), lambda: js.read_table(THERE, 0)),
        (pipeline(), lambda: js.read_table(HERE, "pulse"), lambda: (THERE, THERE.pulse)),
        (pipeline(), lambda: (HERE.drop(columns="pulse"), HERE.pulse), lambda: THERE),
    ],
)
@pytest.mark.quick_cases(3)
def test_another_table_is_matched_by_name_and_scored_whole(learner, table, other):
    experiment = js.Experiment(learner, table(), 30, js.losses.Squared())
    measures = [M.Gap(on=other()), M.Score("r2", on=other()), M.Gap(prefix="own_")]
    result = js.run(experiment, measures, 2)
    said = by_hand(js.replay(experiment, 1).sample.ids, THERE)
    found = {name: values[1] for name, values in result.samples.items()}
    assert_allclose(found["risk"], np.mean((said - THERE.pulse) ** 2), rtol=1e-3)
    assert_allclose(found["r2"], r2_score(THERE.pulse, said), atol=2e-3)
    assert_allclose(found["train_risk"], found["own_train_risk"], rtol=1e-5)
    assert result["abs_gap"].kind == "estimate"


def test_another_law_has_its_exact_risk_and_saves(tmp_path):
    experiment = js.Experiment(L.Ridge(), D.LinearGaussian(2), 20)
    noisier = M.Gap(on=D.LinearGaussian(2, noise=3.0), prefix="noisier_")
    result = js.run(experiment, [M.Gap(), noisier], 8)
    assert_allclose(result.samples["noisier_risk"] - result.samples["risk"], 9 - 1, rtol=1e-5)
    result.save(tmp_path / "result.zip")
    assert js.load(tmp_path / "result.zip")["noisier_gap"] == result["noisier_gap"]


@slow
def test_the_training_law_as_the_other_changes_nothing_and_bits_meet_real_numbers():
    law = D.RandomBits(3)
    x, y = np.random.default_rng(0).normal(0.5, size=(30, 3)), np.arange(30) % 2
    measures = [M.Score("brier"), M.Score("brier", on=law, prefix="on_"), M.Gap(on=(x, y))]
    result = js.run(js.Experiment(L.KNN(1), law, 6), measures, 4)
    assert_allclose(result.samples["on_brier"], result.samples["brier"])
    rows = result.replay(2).sample
    nearest = np.square(x[:, None] - np.asarray(rows.x)).sum(2).argmin(1)
    assert_allclose(result.samples["risk"][2], np.mean(np.asarray(rows.y)[nearest] != y), 1e-6)


def test_ranges_hold_for_the_other_rows_and_theorems_are_withheld():
    x = np.arange(20.0)
    experiment = js.Experiment(L.KNN(5), (x, x / 19), 10, js.losses.Absolute())
    measure = M.Gap(on=(x + 0.5, x + 0.5))
    plan = with_ranges(Plan.of(experiment, measure))
    assert plan.quantities["train_risk"].limits.high == 1
    assert all(plan.quantities[name].limits.high >= 19.5 for name in ("risk", "gap", "abs_gap"))
    bounds = js.bounds.applicable(experiment, [measure])
    assert bounds
    assert all(each.value is None for each in bounds)


@pytest.mark.parametrize("grouped", [False, pytest.param(True, marks=slow)])
def test_rows_that_were_trained_on_are_not_tested_on(grouped):
    x, y = np.arange(40.0), np.random.default_rng(0).normal(size=40)
    table = D.Table(x, y, groups=np.arange(40) // 2 if grouped else None)
    result = js.run(js.Experiment(L.Mean(), table, 8), M.Gap(on=(x[::2], y[::2])), 3)
    ids = np.asarray(result.replay(2).sample.ids)
    new = np.setdiff1d(np.arange(0, 40, 2), ids)
    assert len(new) < 20
    assert_allclose(result.samples["risk"][2], np.mean((y[new] - y[ids].mean()) ** 2), 1e-5)


@pytest.mark.parametrize("classes", [None, 2])
def test_shared_rows_are_told_from_new_ones_where_features_repeat(classes):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 8, (3000, 3)).astype(float)
    y = rng.integers(0, 2, 3000) if classes else rng.normal(size=3000)
    experiment = js.Experiment(L.KNN(1), (x[:1500], y[:1500]), 400)

    def twins(rows):
        return Plan.of(experiment, M.Gap(on=(x[rows], y[rows]))).recipe.measures[0].on.twins

    found = twins(slice(700, 1500))
    assert len(set(found)) == 800
    assert_allclose(np.c_[x, y][found], np.c_[x, y][700:1500])
    assert twins(slice(1500, None)) is None
    assert twins(slice(1500, 1503)) is None


def test_labels_are_matched_by_name():
    def coded(training, other):
        experiment = js.Experiment(L.KNN(1), training, 4)
        return Plan.of(experiment, M.Gap(on=other)).recipe.measures[0].on.rows.y.tolist()

    frame = pd.DataFrame({"a": np.arange(9) / 2, "class": [1, 2, 3] * 3, "ill": [*"nyy"] * 3})
    numbered, new = js.read_table(frame, "class", exclude="ill"), pd.DataFrame({"a": [0.1, 0.2]})
    assert coded((frame[["a"]], frame.ill), (new, ["y", "y"])) == [1, 1]
    assert coded(numbered, (new, [3, 2])) == [2, 1]
    for training, other, message in (
        (numbered, (new, [1, 2]), "or their codes"),
        (numbered, new, "no labels.* 'class'"),
        (numbered, (new.rename(columns={"a": "b"}), [3, 3]), "lack the table's columns"),
        ((frame[["a"]], frame.ill), (new, ["y", "maybe"]), "'maybe'"),
        ((frame[["a"]], frame.ill == "y"), (new, ["y", "y"]), "are numbers"),
        (D.GaussianClasses(2), D.GaussianClasses(3), "shapes"),
    ):
        with pytest.raises(ValueError, match=message):
            coded(training, other)


@slow
def test_a_sweep_varies_the_other_rows_and_never_mixes_them(tmp_path):
    x, y = np.zeros(12), np.arange(12) / 12

    def swept(shift):
        measure, axes = M.Gap(on=(x[:1] + 1, [shift])), {"n": [11, 12]}
        return js.sweep(js.Experiment(L.Mean(), (x, y), 4), measure, axes, 4, out=tmp_path)

    swept(2.5)
    with pytest.warns(Warning, match="computed again"):
        found = swept(3.5).query("quantity == 'risk' and n == 12").value
    assert_allclose(found, (3.5 - y.mean()) ** 2, 1e-5)
    experiment = js.Experiment(L.Ridge(), D.LinearGaussian(2), 20)
    axes = {"measures.on.noise": [1.0, 2.0]}
    found = js.sweep(experiment, M.Gap(on=D.LinearGaussian(2)), axes, 4)
    assert_allclose(np.diff(found.query("quantity == 'risk'").value), 3, 1e-5)
