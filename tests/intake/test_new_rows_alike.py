"""A label or a cell of new rows means what it means in the training rows, or is refused."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import jaxstab as js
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


def cycled(y=X[:, 1], **more):
    return FRAME.assign(**{k: np.resize(v, 12) for k, v in (more | {"y": y}).items()})


def filed(**columns):
    return js.read_table(cycled(**columns), "y")


@pytest.mark.parametrize("sex", ["f", "m"])
def test_a_column_that_is_constant_in_the_new_rows_is_still_theirs(sex):
    found = beside(filed(sex=["f", "m"]), filed(sex=[sex]))
    np.testing.assert_array_equal(found.x, np.c_[X, np.full(12, sex == "m")])


def test_tables_that_differ_only_in_a_constant_column_are_told_apart():
    ours = filed(sex=["f", "m"], y=X[:, 0] + 3 * ILL)
    women, men = (js.read_table((FRAME + 1).assign(sex=sex, y=X[:, 0] + 1), "y") for sex in "fm")
    experiment = js.Experiment(js.learners.Ridge(0.0), ours, 11)
    cells = js.sweep(
        experiment, js.measures.Gap(on=women), {"measures.on": {"f": women, "m": men}}, 2
    )
    assert cells[cells.quantity == "risk"].value.tolist() == pytest.approx([0, 9], abs=1e-3)


@pytest.mark.parametrize("form", [cycled, filed])
@pytest.mark.parametrize(
    ("ours", "theirs", "codes"),
    [
        (["ill", "well"], ["well"], [1]),
        ([0, 1], [1], [1]),
        ([1, 2], [1], [0]),
        ([2.5, 7.5], [7.5], [1]),
        ([1, 2, 3, 4, 5], [2, 3, 4], [1, 2, 3]),
        (["No", "Yes"], ["yes", "no"], [1, 0]),
        (["FALSE", "TRUE"], [True, False], [1, 0]),
    ],
)
def test_new_rows_may_hold_only_some_of_the_classes(form, ours, theirs, codes):
    assert beside(filed(y=ours), form(y=theirs)).y.tolist() == np.resize(codes, 12).tolist()


@pytest.mark.parametrize("form", [cycled, filed])
@pytest.mark.parametrize("ours", [[1, 2, 3, 4, 5], ["a", "b", "c", "d"]])
def test_numbers_in_the_targets_column_are_not_taken_for_codes(form, ours):
    with pytest.raises(ValueError, match=r"label '?0"):
        beside(filed(y=ours), form(y=[0, 2, 3]))


@pytest.mark.parametrize("y", [["yes", "Yes"], [1]])
def test_one_class_is_nothing_to_train_on(y):
    with pytest.raises(ValueError, match="in every row"):
        js.Experiment(js.learners.KNN(1), filed(y=y), 6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(["no", "Yes", "No", "yes"],) * 2, (["FALSE", "TRUE"], [False, True])],
)
def test_a_category_is_spelt_in_any_way_that_the_reader_takes(ours, theirs):
    np.testing.assert_array_equal(beside(filed(s=ours), cycled(s=theirs)).x, np.c_[X, ILL])


def test_letter_case_still_counts_in_codes():
    with pytest.raises(ValueError, match="'aa' in the column"):
        beside(filed(s=["AA", "Aa"]), cycled(s=["aa", "AA"]))


def test_numbers_may_come_as_a_categorical():
    theirs = cycled(s=[0, 1]).astype({"s": "category"})
    np.testing.assert_array_equal(beside(filed(s=[0, 1]), theirs).x, np.c_[X, ILL])


def test_an_estimator_gets_missing_text_as_the_category_that_it_was_fitted_on():
    frame = cycled(s=["f", "m", None], y=[0.0, 1.0, 9.5])
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["s"]))
    learner = js.learners.Sklearn(make_pipeline(encoder, LinearRegression()))
    trained = js.fit(learner, js.read_table(frame, "y", missing="impute"), seed=0)
    np.testing.assert_allclose(trained.predict(frame[:3]), [0, 1, 9.5], atol=1e-5)


def test_probes_may_be_a_frame_that_holds_the_target():
    probes = cycled(y=X[:, 0]).assign(u=X[:, 0] + 1)
    whole, pair = (
        js.influence(js.learners.Ridge(), filed(), probes=each, rows=[0]).estimate(0).value
        for each in (probes, (probes[["u", "v"]].to_numpy(), X[:, 0]))
    )
    assert whole == pair
