import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxstab.tables import read_table

ROWS = 30
RNG = np.random.default_rng(0)
DAYS = pd.date_range("2024-01-01", periods=ROWS)
GAPS = "x,kind,y\n1,a,0\nNA,b,1\n3,,0\n8,a,1\n100,b,?\n"


def frame_with(name, values):
    return pd.DataFrame({"x": np.linspace(0, 1, ROWS), name: values, "y": np.arange(ROWS) % 2})


def read_target(values, **options):
    return read_table(pd.DataFrame({"x": 0.5, "y": values}), "y", **options)


@pytest.mark.parametrize(
    ("values", "classes", "codes"),
    [
        ([1, 0, 1], ("0", "1"), [1, 0, 1]),
        ([1.0, -1.0, 1.0], ("-1", "1"), [1, 0, 1]),
        (["10", "9", "10.0"], ("9", "10"), [1, 0, 1]),
        (["Yes", "no", "yes ", "Yes"], ("no", "Yes"), [1, 0, 1, 1]),
        ([True, False], ("False", "True"), [1, 0]),
        (["none", "mild", "bad"], ("bad", "mild", "none"), [2, 1, 0]),
        ([3, 1, 2] * 2, ("1", "2", "3"), [2, 0, 1] * 2),
    ],
)
def test_classes_are_coded_in_sorted_order(values, classes, codes):
    table = read_target(values)
    assert (table.task, table.classes, table.y.tolist()) == ("classification", classes, codes)


def test_an_ordered_target_keeps_its_order():
    values = pd.Categorical(["case", "control", "case"], ["control", "lost", "case"], ordered=True)
    table = read_target(values)
    assert (table.classes, table.y.tolist()) == (("control", "case"), [1, 0, 1])
    assert read_target(pd.Categorical([1, 2, 1], [2, 1], ordered=True)).classes == ("2", "1")
    assert read_target(values.as_unordered()).classes == ("case", "control")


def test_class_codes_with_gaps_are_classes_if_the_name_says_so():
    frame = pd.DataFrame({"x": np.linspace(0, 1, 12), "Type": [1, 2, 5, 7] * 3})
    assert read_table(frame, "Type").classes == ("1", "2", "5", "7")


@pytest.mark.parametrize(
    ("values", "count"),
    [
        (["AA", "Aa", "aa"], 3),
        (["AA", "Aa", "aa", "unknown", "Unknown"], 4),
        (["AABB", "Aabb", "aabb"], 3),
        (["ABC", "aBc", "abc"], 3),
        (["A", "a", "B", "b"], 4),
        (["CO", "Co", "Ni"], 3),
        (["Maße", "Masse"], 2),
        (["yes", "YES", "Yes.", "No", "no"], 2),
        (["M", "m", "F", "f"], 2),
        (["New York", "new  york", "NEW YORK", "Bonn"], 2),
    ],
)
def test_letter_case_counts_in_codes_and_not_in_words(values, count):
    cells = np.resize(values, ROWS)
    assert read_table(frame_with("c", cells), "y").frame["c"].nunique() == count
    assert len(read_target(cells).classes) == count


def test_a_class_of_one_row_is_pointed_out():
    assert read_target(["yes", "no", "yse", "no", "yes"]).notes[-1].endswith("spelling: 'yse'.")


def test_scores_are_regression_unless_told_otherwise():
    scores = [3, 4, 5, 6] * 3
    table = read_target(scores)
    assert (table.task, table.classes, table.y.tolist()) == ("regression", None, scores)
    assert 'task="classification"' in table.notes[0]
    assert read_target(scores, task="classification").classes == ("3", "4", "5", "6")


@pytest.mark.parametrize(
    ("values", "task", "message"),
    [
        (["a", "b"], "regression", "needs numbers"),
        (np.linspace(0, 1, ROWS), "classification", "too many to be classes"),
        ([f"town {n // 3}" for n in range(3003)], None, "1,001 different .* the limit is 1,000"),
        (DAYS, None, "holds dates"),
        ([None, None], None, "is empty"),
    ],
)
def test_an_unusable_target_is_refused(values, task, message):
    with pytest.raises(ValueError, match=message):
        read_target(values, task=task)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("PassengerId", RNG.permutation(ROWS)),
        ("Unnamed: 0", RNG.permutation(ROWS)),
        ("case", np.arange(1, ROWS + 1)),
        ("name", [f"item-{row}" for row in range(ROWS)]),
        ("remarks", ["checked"] * ROWS),
        ("seen", DAYS),
        ("date", DAYS.strftime("%Y%m%d")),
        ("created_at", 1_700_000_000 + RNG.integers(10**6, size=ROWS)),
    ],
)
def test_identifiers_and_dates_are_left_out_until_listed(name, values):
    frame = frame_with(name, values)
    table = read_table(frame, "y")
    assert table.feature_names == ("x",)
    assert table.notes[0].startswith(f"Left out {name!r}")
    for option in {"features": ["x", name]}, {"include": name}, {"features": "x", "include": name}:
        assert read_table(frame, "y", **option).feature_names[1].startswith(name)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("price", RNG.choice(10**6, ROWS, replace=False)),
        ("year", np.arange(1990, 1990 + ROWS)),
        ("acid", RNG.integers(10, size=ROWS)),
        ("has_id", RNG.integers(2, size=ROWS)),
        ("glycemic index", RNG.permutation(ROWS)),
        ("id", RNG.normal(size=ROWS)),
        ("time", RNG.uniform(20_000, 60_000, ROWS)),
    ],
)
def test_real_features_are_kept(name, values):
    assert_array_equal(read_table(frame_with(name, values), "y").x[:, 1], values)


def test_listed_dates_become_days_only_if_they_have_one_reading():
    assert read_table(frame_with("d", DAYS), "y", features="d").x[0, 0] == 19723
    with pytest.raises(ValueError, match="Row 1, column 'd': '01/01/2024'"):
        read_table(frame_with("d", DAYS.strftime("%d/%m/%Y")), "y", features="d")


@pytest.mark.parametrize("form", ["{} kg", "${}", "{}%", "{} €"])
def test_a_shared_unit_is_removed(form):
    table = read_table(frame_with("m", [form.format(n) for n in (1.5, 2, 30)] * 10), "y")
    assert table.x[:3, 1].tolist() == [1.5, 2, 30]
    assert table.notes[0].startswith("Removed the unit")


@pytest.mark.parametrize("codes", [["PC 17599", "A/5 21171", "STON/O2. 31"], ["85123A", "B", "C"]])
def test_codes_among_numbers_are_left_out(codes):
    frame = frame_with("ticket", [*codes, *map(str, range(7000, 7027))])
    table = read_table(frame, "y")
    assert table.feature_names == ("x",)
    assert f"mixes numbers with codes such as {codes[0]!r}" in table.notes[0]
    assert read_table(frame, "y", categorical="ticket").x.shape == (ROWS, 1 + ROWS)


@pytest.mark.parametrize(
    "words",
    [
        ["oops"],
        ["A12"],
        ["O5", "I7"],
        ["unknown"] * 12,
        ["10³"],
        ["about 3", "12kg", "ca. 7", "<5"],
    ],
)
def test_stray_words_among_numbers_are_refused(words):
    frame = frame_with("m", [*words, *map(str, range(7000, 7000 + ROWS - len(words)))])
    with pytest.raises(ValueError, match="Row 1, column 'm'"):
        read_table(frame, "y")


def test_a_short_scale_with_a_common_word_is_categories():
    table = read_table(frame_with("seats", ["2", "4", "more"] * 10), "y")
    assert table.feature_names == ("x", "seats=2", "seats=4", "seats=more")
    with pytest.raises(ValueError, match="'more' is not a number"):
        read_table(frame_with("seats", ["2", "4"] * 14 + ["more"] * 2), "y")


def test_categorical_takes_values_as_written(write):
    path = write("doors,zone,y\n2,NA,a\n4,EU,A\n5+,EU,a\n")
    table = read_table(path, "y", categorical=["doors", "zone", "y"])
    assert table.feature_names == ("doors=2", "doors=4", "doors=5+", "zone=NA")
    assert table.classes == ("A", "a")


def test_missing_cells_are_refused_by_default(write):
    with pytest.raises(ValueError, match=r"Line 3, column 'x'.*missing=\"drop\""):
        read_table(write(GAPS), "y")


@pytest.mark.parametrize(
    ("rule", "lines", "x", "note"),
    [
        ("drop", [2, 5], [1, 8], "lines 3, 4, 6"),
        ("impute", [2, 3, 4, 5], [1, 3, 3, 8], "not refitted in each trial"),
        ("keep", [2, 3, 4, 5], [1, np.nan, 3, 8], "'y': line 6"),
    ],
)
def test_each_rule_for_missing_cells_is_reported(write, rule, lines, x, note):
    table = read_table(write(GAPS), "y", missing=rule)
    assert table.lines.tolist() == lines
    assert_array_equal(table.x[:, 0], x)
    assert note in " ".join(table.notes)


AGES = np.resize([34.0, 20, 79, 51, 46, 63, 28], ROWS)


def with_cells(values, *cells):
    return np.concatenate([cells, values[len(cells) :]])


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (with_cells(AGES, -999), "-999"),
        (with_cells(AGES, 998, 999), "998, 999"),
        (with_cells(AGES * 1000, -99), "-99"),
        (with_cells(AGES - 25, -200, -200, -200), "-200"),
        (with_cells(AGES, 999.9).astype(np.float32), "999.9"),
        (with_cells(AGES % 2, 9, 9, 9), "9"),
    ],
)
def test_a_code_for_missing_values_is_asked_about(values, codes):
    frame = frame_with("m", values)
    for target in "y", "m":
        with pytest.raises(ValueError, match=rf"'m': {codes} looks like .*missing=.*include="):
            read_table(frame, target, missing="impute")
    assert_array_equal(read_table(frame, "y", include="m").x[:, 1], values)
    numbers = [float(code) for code in codes.split(",")]
    expected = np.where(np.isin(values, np.array(numbers, values.dtype)), np.nan, values)
    for declared in numbers, [{"m": numbers}]:
        assert_array_equal(read_table(frame, "y", missing=["keep", *declared]).x[:, 1], expected)


@pytest.mark.parametrize(
    "values",
    [
        with_cells(AGES, 99, 99, 99),
        with_cells(AGES, 5000),
        with_cells(AGES - 25, -9, -9, -9),
        with_cells(AGES % 3, 9),
        np.resize([-1, 0, 1], ROWS),
        np.resize([-1, 0.5, 1], ROWS),
        np.resize([1, 3, 9], ROWS),
    ],
)
def test_real_extremes_are_no_codes(values):
    assert_array_equal(read_table(frame_with("m", values), "y").x[:, 1], values)


def test_a_code_is_missing_in_any_spelling_and_only_where_it_was_declared(write):
    path = write("a;b;y\n-9,0;99;0\n99;refused;1\n1,5;7;-9\n2;3;0\n")
    table = read_table(path, "y", missing=["keep", -9, "refused", {"a": 99}])
    assert_array_equal(table.x, [[np.nan, 99], [np.nan, np.nan], [2, 3]])
    with pytest.raises(ValueError, match="Line 2, column 'a': the value is missing"):
        read_table(path, "y", missing=-9, exclude="b")


def test_an_excluded_column_cannot_fail_the_table(write):
    table = read_table(write("a,b,y\n1,2,0\n3,oops,1\n4,,0\n"), "y", exclude="B")
    assert table.feature_names == ("a",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "sol"}, "Did you mean 'sold'"),
        ({"target": None}, "name or position"),
        ({"features": ["sise"]}, "features: .*Did you mean 'size'"),
        ({"features": ["sold"]}, "is the target"),
        ({"exclude": ["size"]}, "No column besides the target"),
        ({"missing": "dorp"}, "Did you mean 'drop'"),
        ({"missing": ["drop", "keep"]}, "one rule"),
        ({"missing": [None]}, "a rule, numbers and texts"),
        ({"missing": {"sise": 9}}, "missing: .*Did you mean 'size'"),
        ({"encoding": "latin-99"}, "Unknown encoding"),
        ({"encoding": "zlib"}, "Unknown encoding"),
        ({"task": "classify"}, "Unknown task"),
        ({"decimal": ";"}, "Unknown decimal"),
        ({"header": "no"}, "true or false"),
        ({"names": ["a"]}, "names has 1 entries, but the table has 2 columns"),
        ({"sheet": "Data"}, "only to an xlsx"),
    ],
)
def test_a_wrong_option_is_named(write, options, message):
    with pytest.raises(ValueError, match=message):
        read_table(write("size,sold\n1,0\n2,1\n"), **{"target": "sold", **options})


def test_duplicates_agree_in_features_and_target(write):
    path = write("x,y\n0,a\n,b\n-0.0,a\n0,b\nNA,b\n")
    groups = read_table(path, "y", missing="keep").duplicates()
    assert [group.tolist() for group in groups] == [[0, 2], [1, 4]]


def test_categories_that_are_spelt_as_numbers_stay_categories():
    codes = pd.Categorical(["2", "4", "10"] * 10)
    table = read_table(frame_with("pain", codes), "y")
    assert table.feature_names == ("x", "pain=2", "pain=4", "pain=10")
    assert read_target(codes).classes == ("2", "4", "10")
    assert read_target(codes, task="regression").y[:3].tolist() == [2, 4, 10]


def test_none_is_no_gap_where_it_may_be_zero(write):
    def read(cells, target="y", **options):
        lines = (f"{cell},{row % 7 / 8}\n" for row, cell in enumerate(cells * 10))
        return read_table(write("falls,y\n" + "".join(lines)), target, group=False, **options)

    table = read(["none", "5 mg", "10 mg"], missing="impute")
    assert table.feature_names == ("falls=5", "falls=10", "falls=none")
    assert table.x[:3].tolist() == [[0, 0, 1], [1, 0, 0], [0, 1, 0]]
    for cells, target in (["None", *range(1, 12)], "y"), (["None", 1, 2], "falls"):
        with pytest.raises(ValueError, match="'None' is not a number"):
            read(cells, target, missing="drop")
    assert len(read(["None", 1, 2], missing=["drop", "None"]).y) == 20
    for cells in ["None", 0, 1], ["None", 41, 42], ["None", 0.3, 0.9]:
        assert np.isnan(read(cells, missing="keep").x).sum() == 10
