import numpy as np
import pandas as pd
import pytest

from jaxstab.tables import read_table

VISITS = "who,x,y\n007,1.5,a\n7,2.5,b\n007,3.5,a\np1,4.5,b\nP1,5.5,a\n"
PEOPLE = np.arange(60) // 2


def with_column(name, values):
    return pd.DataFrame({"x": np.linspace(0, 1, 60), name: values, "y": np.arange(60) % 2})


def test_groups_are_the_values_as_written_and_no_feature(write):
    table = read_table(write(VISITS), "y", group="WHO")
    assert (table.group, table.feature_names) == ("who", ("x",))
    assert table.groups.tolist() == [0, 1, 0, 2, 3]
    plain = read_table(write(VISITS), "y", exclude="who")
    assert (plain.group, plain.groups) == (None, None)


def test_long_identifiers_stay_apart():
    table = read_table(with_column("id", 2**60 + PEOPLE), "y", group="id")
    assert table.groups.tolist() == PEOPLE.tolist()


@pytest.mark.parametrize("rule", ["error", "keep", "impute"])
def test_a_row_without_its_group_is_refused_unless_it_may_be_dropped(write, rule):
    path = write(VISITS.replace("p1", "NA"))
    with pytest.raises(ValueError, match="Line 5, column 'who': the group is missing"):
        read_table(path, "y", group="who", missing=rule)
    table = read_table(path, "y", group="who", missing="drop")
    assert (table.lines.tolist(), table.groups.tolist()) == ([2, 3, 4, 6], [0, 1, 0, 2])


def test_the_group_is_neither_the_target_nor_a_feature(write):
    with pytest.raises(ValueError, match="'y' is the target"):
        read_table(write(VISITS), "y", group="y")
    with pytest.raises(ValueError, match="'who' is the group"):
        read_table(write(VISITS), "y", group="who", features=["x", "who"])


@pytest.mark.parametrize(
    ("name", "values", "repeats"),
    [
        ("patient_id", PEOPLE, True),
        ("subject#", PEOPLE % 5, True),
        ("userId", [f"{n:x}-ab" for n in PEOPLE], True),
        ("who", [f"P{n:04}" for n in PEOPLE % 6], True),
        ("patient_id", np.arange(60), False),
        ("zip", 10_000 + PEOPLE, False),
        ("admission_type_id", PEOPLE % 5, False),
        ("subject", ["maths", "art", "music"] * 20, False),
        ("purpose", [f"A4{n}" for n in PEOPLE % 11], False),
        ("user", PEOPLE / 7, False),
        ("has_id", PEOPLE % 2, False),
    ],
)
def test_an_identifier_that_repeats_is_pointed_out(name, values, repeats):
    frame = with_column(name, values)
    for options in ({}, {"exclude": name}):
        assert read_table(frame, "y", **options).repeating_identifiers == (name,) * repeats
    assert read_table(frame, "y", group=name).repeating_identifiers == ()


def test_only_kept_rows_count_as_repeats(write):
    path = write("id,x,y\n1,1,a\n2,2,b\n3,5,a\n3,,b\n")
    assert read_table(path, "y", missing="keep").repeating_identifiers == ("id",)
    assert read_table(path, "y", missing="drop").repeating_identifiers == ()


def test_the_frame_holds_the_features_before_encoding(write):
    path = write("id,size,town,y\n1,2,Kiel,a\n2,,Bonn,b\n3,4,,a\n4,5,Bonn,\n")
    expected = pd.DataFrame(
        {"size": [2, np.nan, 4], "town": pd.Categorical(["Kiel", "Bonn", None])}, index=[2, 3, 4]
    )
    pd.testing.assert_frame_equal(read_table(path, "y", missing="keep").frame, expected)
    filled = read_table(path, "y", missing="impute").frame
    assert filled.to_numpy().tolist() == [[2, "Kiel"], [3, "Bonn"], [4, "(missing)"]]


def test_the_frame_keeps_the_labels_of_a_source_frame_and_follows_a_selection():
    source = pd.DataFrame({" a ": [1, None, 3], "g": [5, 5, 6], "y": [0, 1, 1]}, index=list("pqr"))
    table = read_table(source, "y", group="g", missing="drop")
    assert table.frame.to_dict() == {" a ": {"p": 1, "r": 3}}
    last = table.select(np.array([1]))
    assert (last.frame.index[0], last.groups[0], last.lines[0], last.x[0, 0]) == ("r", 1, 3, 3)
