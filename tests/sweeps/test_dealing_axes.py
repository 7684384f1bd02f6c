"""An axis that changes how a table is dealt gives the table that would be built by hand."""

import numpy as np
import pandas as pd
import pytest

import jaxstab as js
from jaxstab.distributions import Table
from jaxstab.sweeps.grid.cells import CellSetup


def swept(table, **changes):
    setup = CellSetup(js.Experiment(js.learners.KNN(1), table, 20), (js.measures.Gap(),), 0)
    return setup.at({f"distribution.{key}": each for key, each in changes.items()}).experiment


def visits():
    rng, patient = np.random.default_rng(0), np.arange(120) // 3
    x, y = rng.normal(size=(2, 40))[:, patient] + 0.01 * rng.normal(size=(2, 120))
    return pd.DataFrame({"patient_id": patient, "x": x, "y": y})


@pytest.mark.parametrize("option", ["replace", "ordered"])
@pytest.mark.parametrize("value", [False, True])
def test_copies_stay_together_just_where_the_rows_are_split(option, value):
    rows = np.tile(np.random.default_rng(0).normal(size=(40, 5)), (3, 1))
    x, y = rows[:, 1:], rows[:, 0]
    found = swept(Table(x, y, **{option: not value}), **{option: value}).distribution
    built = Table(x, y, **{option: value})
    assert found.capacity == ({"replace": None, "ordered": 120}[option] if value else 40)
    np.testing.assert_array_equal(found.groups, built.groups)
    assert found._metadata.notes == built._metadata.notes


def test_a_series_is_shuffled_where_the_axis_says_so():
    x, y = np.random.default_rng(0).normal(size=(2, 300)).cumsum(1)
    frame = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=300), "x": x, "y": y})
    series = Table(js.read_table(frame, "y"), ordered=True)
    assert not swept(series, ordered=False).distribution.ordered


@pytest.mark.parametrize("read", [True, False])
def test_the_patients_of_a_series_are_not_split_unasked(read):
    frame = visits()
    rows = (js.read_table(frame, "y"),) if read else (frame.drop(columns="y"), frame.y)
    series = Table(*rows, ordered=True)
    with pytest.raises(ValueError, match="whole tables"):
        swept(series, ordered=False)
    assert swept(series, ordered=False, groups=frame.patient_id).distribution.capacity == 40


def test_ungrouped_rows_are_not_said_to_stay_together():
    table = Table(js.read_table(visits(), "y"))
    assert any("stay together" in each for each in swept(table, replace=True).notes())
    assert not any("stay together" in each for each in swept(table, groups=False).notes())


def test_a_table_that_was_read_in_time_order_is_not_shuffled_across_its_patients():
    frame = visits().assign(week=np.arange(120) % 3)
    data = js.read_table(frame, "y", time="week")
    with pytest.raises(ValueError, match=r"share a 'patient_id'.*groups="):
        Table(data, ordered=False)
    assert Table(data, ordered=False, groups=frame.patient_id).capacity == 40
    assert js.fit(js.learners.Mean(), data, seed=0).predict([0.0]) == pytest.approx(frame.y.mean())


@pytest.mark.parametrize("form", ["read", "column", "index", "labels"])
@pytest.mark.parametrize("each", [1, 3])
def test_a_series_is_shuffled_unless_an_identifier_repeats(form, each):
    days = pd.date_range("2020-01-01", periods=120)
    frame = visits().assign(patient_id=np.arange(120) // each, date=days)
    indexed = frame.set_index(["date", "patient_id"])
    rows = {
        "read": (js.read_table(frame, "y", time="date"),),
        "column": (frame.drop(columns="y"), frame.y),
        "index": (indexed[["x"]], indexed.y),
        "labels": (frame.x.to_numpy(), indexed.y),
    }[form]
    series = Table(*rows, ordered=True, times=None if form == "column" else days)
    if each == 1:
        assert swept(series, ordered=False).distribution.capacity == 120
    else:
        with pytest.raises(ValueError, match="whole tables"):
            swept(series, ordered=False)


@pytest.mark.parametrize("form", ["read", "column", "index"])
@pytest.mark.parametrize("name", ["country", "age"])
def test_a_panel_is_not_shuffled_across_its_countries(form, name):
    x, y = np.random.default_rng(0).normal(size=(2, 180))
    years = np.tile(np.arange(2000, 2006), 30)
    frame = pd.DataFrame({"year": years, name: np.arange(180) // 6 + 20, "x": x, "y": y})
    indexed = frame.set_index(["year", name])
    rows = {
        "read": (js.read_table(frame, "y", time="year"),),
        "column": (frame.drop(columns="y"), frame.y),
        "index": (indexed[["x"]], indexed.y),
    }[form]
    panel = Table(*rows, times=None if form == "read" else years)
    if name == "age":
        assert swept(panel, ordered=False).distribution.capacity == 180
    else:
        with pytest.raises(ValueError, match="whole tables"):
            swept(panel, ordered=False)
