"""A label or a cell of new rows means what it means in the training rows, or is refused."""

import numpy as np
import pandas as pd
import pytest

import jaxstab as js
from jaxstab.distributions.table.reading import Metadata
from jaxstab.intake.rows import as_table, with_new_rows

X = np.random.default_rng(0).normal(size=(12, 2))
ILL = np.arange(12) % 2
WORDS = np.where(ILL, "ill", "well")
FRAME = pd.DataFrame(X, columns=["u", "v"])


def beside(ours, theirs):
    table = as_table(ours, "table")
    return with_new_rows(table, as_table(theirs, "at", new=True), "points", table.domain.classes)[1]


@pytest.mark.parametrize(("ours", "theirs"), [(ILL, WORDS), (WORDS, ILL), (WORDS, ILL > 0)])
def test_text_and_numbers_are_not_paired_by_the_alphabet(ours, theirs):
    with pytest.raises(ValueError, match="Give both alike"):
        beside((X, ours), (X, theirs))


def test_the_codes_that_read_table_gave_still_stand_for_its_classes():
    data = js.read_table(FRAME.assign(y=WORDS), "y")
    assert beside(data, (data.x, data.y)).y.tolist() == data.y.tolist()
    assert beside((data.x, data.y), data).y.tolist() == data.y.tolist()
    with pytest.raises(ValueError, match="Give both alike"):  # its codes lack a class
        beside((X, np.arange(12) % 3), data)


def test_a_file_with_two_values_of_a_regression_target_keeps_them():
    doses = np.where(ILL, 2.5, 7.5)
    ours, theirs = (js.read_table(FRAME.assign(y=y), "y") for y in (X[:, 0] + 5, doses))
    assert beside(ours, theirs).y.tolist() == doses.tolist()


@pytest.mark.parametrize("codes", [-999, {"u": [-999]}])
@pytest.mark.parametrize("rule", ["drop", "impute"])
def test_a_code_that_was_declared_missing_is_no_value_in_new_rows(rule, codes):
    coded = FRAME.assign(y=X[:, 1], u=np.r_[-999, X[1:, 0]])
    data = js.read_table(coded, "y", missing=[rule, codes])
    with pytest.raises(ValueError, match="-999 in the column 'u', which the table declared"):
        beside(data, (coded, coded.y))
    np.testing.assert_array_equal(beside(data, (coded[1:], coded.y[1:])).x, X[1:])
    np.testing.assert_array_equal(beside(data, data).x, data.x)


def test_a_code_holds_only_for_the_column_that_it_was_declared_in():
    data = js.read_table(FRAME.assign(y=ILL), "y", missing=["drop", {"u": [99]}])
    assert (beside(data, (FRAME.assign(v=99), ILL)).x[:, 1] == 99).all()


def test_dates_that_the_table_read_as_days_are_refused_by_name():
    frame = FRAME.assign(y=ILL, day=pd.date_range("2020-01-01", periods=12))
    with pytest.raises(ValueError, match="plain numbers in the column 'day'"):
        beside(js.read_table(frame, "y", include=["day"], time=False), (frame, ILL))


def test_the_classes_of_a_studys_two_files_are_matched_by_name():
    def of_study(y):
        data = js.read_table(FRAME.assign(y=y), "y")
        about = Metadata(source=(data, None))
        return js.distributions.Table(data.x, data.y, classes=len(data.classes), _metadata=about)

    ours = of_study(["cat", "dog", "owl"] * 4)
    assert beside(ours, of_study(["cat", "owl"] * 6)).y.tolist() == [0, 2] * 6
    with pytest.raises(ValueError, match="'emu'"):
        beside(ours, of_study(["cat", "emu"] * 6))


def test_new_rows_in_another_unit_are_refused():
    def read(unit):
        weights = [f"{60 + 1.5 * each} {unit}" for each in range(20)]
        return js.read_table(pd.DataFrame({"weight": weights, "y": np.arange(20) / 3}), "y")

    trained = js.fit(js.learners.Ridge(1e-6), read("kg"), seed=0)
    np.testing.assert_allclose(trained.predict(read("KG")), np.arange(20) / 3, atol=1e-3)
    with pytest.raises(ValueError, match="'weight' in 'lb', and the table in 'kg'"):
        trained.predict(read("lb"))


def test_new_rows_are_not_filled_with_their_own_median():
    frame = pd.DataFrame({"u": np.arange(40) * 1.5, "y": np.arange(40) / 3})
    frame.loc[35, "u"] = np.nan
    first, second, both = (
        js.read_table(each, "y", missing="impute") for each in (frame[:20], frame[20:], frame)
    )
    with pytest.raises(ValueError, match=r"own median, 43.5, where the table's is 14.25"):
        js.fit(js.learners.Ridge(1e-6), first, seed=0).predict(second)
    trained = js.fit(js.learners.Ridge(1e-6), both.select(np.arange(20)), seed=0)
    np.testing.assert_allclose(trained.predict(both.select(np.array([35]))), [19 / 3], atol=1e-3)


@pytest.mark.parametrize("codes", [-999, {"y": [-999]}])
def test_a_code_that_was_declared_missing_is_no_label_in_new_rows(codes):
    coded = FRAME.assign(y=np.r_[-999, X[1:, 1]])
    data = js.read_table(coded, "y", missing=["drop", codes])
    with pytest.raises(ValueError, match="-999 in the column 'y', which the table declared"):
        beside(data, (coded, coded.y))
    np.testing.assert_array_equal(beside(data, (coded[1:], coded.y[1:])).y, X[1:, 1])


@pytest.mark.parametrize("values", [ILL + 1.0, np.where(ILL, " M", " F")])
def test_the_frame_that_was_read_has_the_tables_categories(values):
    frame = FRAME.assign(kind=values, y=X[:, 1])
    data = js.read_table(frame, "y", categorical="kind")
    np.testing.assert_array_equal(beside(data, (frame, frame.y)).x, np.c_[X, ILL])


@pytest.mark.parametrize("column", ["u", "y"])
@pytest.mark.parametrize("read", [False, True])
def test_a_code_that_only_the_new_rows_hold_is_asked_about(column, read):
    clean = FRAME.assign(y=X.sum(1))
    coded = clean.assign(**{column: np.r_[-999, clean[column][1:]]})
    table = js.read_table(clean, "y") if read else (FRAME, clean.y)
    experiment = js.Experiment(js.learners.Ridge(), table, 6)
    for rows in coded, (coded[["v", "u"]], coded.y):
        with pytest.raises(ValueError, match=f"column '{column}', -999 looks like a code"):
            js.run(experiment, js.measures.Gap(on=rows), 2)
    kept = js.read_table(coded, "y", include=[column])
    assert beside(table, kept).y.tolist() == coded.y.tolist()
    assert beside(kept, (coded, coded.y)).x.tolist() == coded[["u", "v"]].values.tolist()


def test_test_rows_that_hold_their_target_keep_their_weights():
    weights, y = np.arange(1.0, 13), X[:, 0] ** 2
    other = js.distributions.Table((FRAME + 1).assign(y=y), weights=weights)
    experiment = js.Experiment(js.learners.Mean(), (FRAME, pd.Series(X[:, 1], name="y")), 12)
    risk = js.run(experiment, js.measures.Gap(on=other), 2)["risk"].value
    assert risk == pytest.approx(np.average((y - X[:, 1].mean()) ** 2, weights=weights), rel=1e-5)


def test_a_category_of_the_table_is_not_filled_with_a_median_in_new_rows():
    rng, falls = np.random.default_rng(0), ["None", "1", "2", "3"] * 12
    frame = pd.DataFrame({"u": rng.normal(size=48), "falls": falls, "y": rng.normal(size=48)})
    ours, theirs = (js.read_table(each, "y", missing="impute") for each in (frame, frame[:12]))
    with pytest.raises(ValueError, match=r"median.*categorical=\[\"falls\"\]"):
        beside(ours, theirs)
    theirs = js.read_table(frame[:12], "y", categorical=["falls"])
    np.testing.assert_array_equal(beside(ours, theirs).x, ours.x[:12])
