"""Study files with a second table to test on, and with rows in time order."""

import numpy as np
import pandas as pd
import pytest

import jaxstab as js
from jaxstab.sweeps.grid.axes import Grid
from jaxstab.sweeps.grid.cells import CellSetup
from jaxstab.sweeps.study.file import load_study
from tests.sweeps.helpers import write

RIDGE = 'learner = { type = "ridge", l2 = 0.0 }'


def setup(folder, table="", measures='"gap"'):
    text = f"""n = 20
learner = {{ type = "ridge", l2 = 0.0 }}
measures = {measures}
distribution = {{ type = "table", path = "a.csv", target = "y"{table} }}
"""
    return load_study(write(folder / "study.toml", text)).setup({})


def test_a_second_table_is_matched_by_name_and_scaled_as_the_first(tmp_path):
    a, b = np.random.default_rng(0).normal(size=(2, 60))
    pd.DataFrame({"a": a, "b": b, "y": a - 2 * b}).to_csv(tmp_path / "a.csv", index=False)
    other = pd.DataFrame({"b": b + 3, "y": 2 * a - 2 * (b + 3) + 0.5, "a": 2 * a})
    other.to_csv(tmp_path / "b.csv", index=False)
    on = '{ type = "gap", on = { type = "table", path = "b.csv", target = "y" } }'
    experiment, measures, _ = setup(tmp_path, ", standardize = true", on)
    assert js.run(experiment, measures, 4)["risk"].value == pytest.approx(0.25, abs=1e-3)


def test_a_dated_series_is_not_shuffled(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 300)).cumsum(1)
    days = pd.date_range("2020-01-01", periods=300)
    pd.DataFrame({"date": days, "x": x, "y": y}).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match="date"):
        setup(tmp_path)
    assert setup(tmp_path, ', time = "date"').experiment.distribution.ordered
    assert not setup(tmp_path, ", ordered = false").experiment.distribution.ordered
    with pytest.raises(ValueError, match="later rows"):
        setup(tmp_path, ', time = "date", standardize = true')


def cells(folder, text):
    study = load_study(write(folder / "study.toml", f"n = 20\n{RIDGE}\n{text}"))
    return [study.setup(point.values) for point in study.grid or Grid()]


def risk(cell, name="risk"):
    return js.run(cell.experiment, cell.measures, 4)[name].value


def table(path):
    return f'{{ type = "table", path = "{path}", target = "y" }}'


@pytest.fixture
def clinics(tmp_path):
    """A fit on a.csv is exact. It misses each row of b.csv by 1, and of women.csv by 2."""
    rng = np.random.default_rng(0)
    for name, miss, men in ("a", 0, 0.5), ("b", 1, 0.5), ("women", 2, 0):
        (a, b), is_man = rng.normal(size=(2, 60)), rng.random(60) < men
        columns = {"a": a, "b": b, "sex": np.where(is_man, "m", "f")}
        frame = pd.DataFrame(columns).assign(y=a - 2 * b + 3 * is_man + miss)
        frame.iloc[:, :: -1 if miss else 1].to_csv(tmp_path / f"{name}.csv", index=False)
    return tmp_path


def test_a_second_table_keeps_a_column_that_is_constant_there(clinics):
    gap = f'{{ type = "gap", on = {table("women.csv")} }}'
    (cell,) = cells(clinics, f"distribution = {table('a.csv')}\nmeasures = {gap}")
    assert risk(cell) == pytest.approx(4, abs=1e-3)


def test_a_second_table_is_matched_by_name_to_a_table_from_code(clinics):
    read = f"js.read_table({str(clinics / 'a.csv')!r}, 'y')"
    write(clinics / "own.py", f"import jaxstab as js\nrows = js.distributions.Table({read})")
    gap = f'{{ type = "gap", on = {table("b.csv")} }}'
    (cell,) = cells(clinics, f'distribution = "own.py:rows"\nmeasures = {gap}')
    assert risk(cell) == pytest.approx(1, abs=1e-3)


def test_second_tables_are_swept_under_labels(clinics):
    axis = f"[sweep.measures.on]\nall = {table('b.csv')}\nwomen = {table('women.csv')}"
    found = cells(clinics, f'distribution = {table("a.csv")}\nmeasures = "gap"\n{axis}')
    assert [*map(risk, found)] == pytest.approx([1, 4], abs=1e-3)


def test_a_key_of_the_second_table_is_swept_beside_a_plain_gap(clinics):
    gaps = f'["gap", {{ type = "gap", prefix = "new_", on = {table("b.csv")} }}]'
    axis = '[sweep]\n"measures.on.path" = ["b.csv", "women.csv"]'
    found = cells(clinics, f"distribution = {table('a.csv')}\nmeasures = {gaps}\n{axis}")
    assert [risk(each, "new_risk") for each in found] == pytest.approx([1, 4], abs=1e-3)
    assert all(each.measures[0].on is None for each in found)


def test_a_field_of_the_second_distribution_is_swept_beside_a_plain_gap():
    law = js.distributions.GaussianClasses(2)
    gaps = js.measures.Gap(), js.measures.Gap(on=law, prefix="new_")
    setup = CellSetup(js.Experiment(js.learners.Mean(), law, 8), gaps, 0)
    plain, shifted = setup.at({"measures.on.separation": 5.0}).measures
    assert plain.on is None
    assert shifted.on.separation == 5
    with pytest.raises(ValueError, match="no measure was given on"):
        setup._replace(measures=gaps[:1]).at({"measures.on.separation": 5.0})


@pytest.mark.parametrize(("more", "width"), [("", 1), (', include = ["week"]', 2)])
def test_the_time_is_no_more_a_feature_of_shuffled_rows(tmp_path, more, width):
    x, y = np.random.default_rng(0).normal(size=(2, 90))
    frame = pd.DataFrame({"week": np.arange(90) // 3, "x": x, "y": y})
    frame.to_csv(tmp_path / "a.csv", index=False)
    series, shuffled = (
        setup(tmp_path, f', time = "week", ordered = {each}{more}').experiment.distribution
        for each in ("true", "false")
    )
    assert shuffled.x.shape == (90, width)
    np.testing.assert_array_equal(shuffled.x, series.x)


def second_labels(folder, ours, theirs, table_keys=""):
    for seed, (name, y) in enumerate([("a", ours), ("b", theirs)]):
        x = np.random.default_rng(seed).normal(size=60)
        pd.DataFrame({"x": x, "y": np.resize(y, 60)}).to_csv(folder / f"{name}.csv", index=False)
    gap = f'{{ type = "gap", on = {table("b.csv")} }}'
    experiment, (measure,), _ = setup(folder, table_keys, gap)
    return measure._other(experiment).rows.y.tolist()


def test_the_classes_of_two_files_are_matched_by_name(tmp_path):
    assert second_labels(tmp_path, ["cat", "dog"], ["dog"]) == [1] * 60
    with pytest.raises(ValueError, match="'emu'"):
        second_labels(tmp_path, ["cat", "dog"], ["cat", "emu"])
    with pytest.raises(ValueError, match="nothing to learn"):
        second_labels(tmp_path, ["dog"], ["cat", "dog"])


def test_a_second_target_has_the_unit_and_the_missing_codes_of_the_first(tmp_path):
    values = [1.5, 20, 50, 99, 120]
    with pytest.raises(ValueError, match="99 in the column 'y', which the table declared"):
        second_labels(tmp_path, values, values, ', missing = ["drop", 99]')
    with pytest.raises(ValueError, match="'y' in 'lb', and the table in 'kg'"):
        second_labels(tmp_path, *([f"{v} {unit}" for v in values] for unit in ("kg", "lb")))
