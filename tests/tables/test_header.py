import numpy as np
import pandas as pd
import pytest

from jaxstab.tables import read_table

CENSUS = "39, state, 775, low\n50, self, 833, low\n38, firm, 215, high\n53, firm, 234, high\n"
ROWS = "".join(f"{n}.5,{n % 3}.25,{n % 2}\n" for n in range(3, 9))
WITHOUT_HEADER = {
    "mixed": (CENSUS, 4),
    "numbers": (ROWS, 6),
    "words": ("p,x,s\ne,x,s\ne,b,y\np,x,y\n", 4),
    "codes": ("K1,P2,u\nK2,P1,v\nK3,P7,u\n", 3),
    "dates and units": ("2024-01-01,5 kg,u\n2024-01-02,7.5 kg,v\n2024-01-03,1 kg,u\n", 3),
    "missing cells first": ("?,?,0\n" + ROWS, 7),
    "empty cells first": ("1.5,,,,0\n2.5,1,3,4,1\n2.5,1,3,4,1\n2,1,3,4,0\n", 4),
    "empty words first": ("a,,,,u\nb,x,y,z,v\nb,x,y,z,u\na,x,y,z,v\n", 4),
    "decimal commas": ("1,5;2,5;0\n2,5;1,25;1\n", 2),
    "bars in cells": ("1,A|B,3.5,0\n2,A|C,2.5,1\n4,A|C,2.5,1\n", 3),
    "spaces, then a tab": ('21.0  4  3504.\t"cart one"\n17.5  6  370.\t"cart two"\n', 2),
    "a time of day last": ("1,5,2024-01-01 10:00,a\n0,6,2024-01-02 11:00,b\n", 2),
}


@pytest.mark.parametrize(("content", "rows"), WITHOUT_HEADER.values(), ids=WITHOUT_HEADER)
def test_a_first_row_of_data_is_kept_and_the_assumption_is_noted(write, content, rows):
    table = read_table(write(content), -1, missing="keep")
    assert table.lines.tolist() == list(range(1, rows + 1))
    assert table.notes[0].startswith("Assumed that there is no header, as line 1 looks like data")


def test_columns_without_a_header_are_named_by_position(write):
    table = read_table(write(CENSUS), "x3", exclude="x1", header=False)
    assert (table.feature_names, table.x[0].tolist()) == (("x0", "x2"), [39, 775])
    assert not any("Assumed" in note for note in table.notes)


def test_a_line_above_a_table_without_a_header_is_skipped(write):
    table = read_table(write("|1x3 checked\n" + CENSUS.replace("\n", ".\n")), -1)
    assert (table.lines.tolist(), table.y.tolist()) == ([2, 3, 4, 5], [1, 1, 0, 0])
    assert "Skipped line 1, above the table." in table.notes


def test_a_short_first_row_is_no_title(write):
    with pytest.raises(ValueError, match="Line 2 has 5 cell"):
        read_table(write("1.5,2\n" + "2.5,1,3,4,1\n2,1,3,4,0\n" * 2), -1)


def test_an_empty_last_column_does_not_move_the_target(write):
    with pytest.raises(ValueError, match=r"'x3' is empty.*at -2"):
        read_table(write(ROWS.replace("\n", ",\n")), -1)
    named = write(("a,b,y\n" + ROWS).replace("\n", ",\n"))
    assert read_table(named, -1).target == read_table(named, -2).target == "y"


@pytest.mark.parametrize(
    ("content", "target", "name"),
    [
        ("a,b,y\n" + ROWS, -1, "y"),
        ("1st floor,2020,y\n" + ROWS, -1, "y"),
        ("2019,2020,y\n" + ROWS, "y", "y"),
        ("2019,2020,2021\n" + ROWS, "2020", "2020"),
        ("0,1,2\n" + ROWS, -1, "2"),
        ("cap,kind\nx,p\nx,e\nb,e\nx,p\n", -1, "kind"),
    ],
)
def test_a_header_is_recognised(write, content, target, name):
    table = read_table(write(content), target)
    assert (table.target, table.lines[0]) == (name, 2)


@pytest.mark.parametrize(
    ("content", "target"),
    [
        (CENSUS, "low"),
        (CENSUS.replace("775, low", "775, mid"), "mid"),
        ("oops,2,0\n" + ROWS, -1),
        ("2019,2020,2021\n" + ROWS, -1),
        ("450,532,610\n" + ROWS, -1),
        ("0,1,2\n5,1,0\n1,2,1\n", -1),
        ("big,red\nsmall,blue\ntiny,green\n", -1),
    ],
)
def test_a_first_row_that_could_be_either_is_asked_about(write, content, target):
    path = write(content)
    with pytest.raises(ValueError, match=r"Line 1 could be .*header=True.*header=False"):
        read_table(path, target)
    assert read_table(path, -1, header=True).lines[0] == 2
    assert read_table(path, -1, header=False, categorical=0).lines[0] == 1


@pytest.mark.parametrize("above", ["", "a,b,c,d\n"])
def test_names_are_given_to_the_columns(write, above):
    table = read_table(write(above + CENSUS), "low", names=["age", "job", "weight", "low"])
    assert table.frame.columns.tolist() == ["age", "job", "weight"]
    assert table.x[:, 0].tolist() == [39, 50, 38, 53]


def test_a_sheet_may_lack_a_header(tmp_path):
    rows = np.array([[1.5, 7, 0], [2.5, 3, 1], [0.5, 4, 1]])
    pd.DataFrame(rows).to_excel(tmp_path / "t.xlsx", header=False, index=False)
    assert read_table(tmp_path / "t.xlsx", -1).x.tolist() == rows[:, :2].tolist()


def test_no_note_speaks_of_names_that_were_replaced(tmp_path):
    (path := tmp_path / "cars.data").write_text("1.5 2 0\n2.5 3 1\n0.5 7 1\n")
    table = read_table(path, "y", names=["a", "b", "y"])
    assert "no header" in table.notes[0]
    assert "x0" not in " ".join(table.notes)
