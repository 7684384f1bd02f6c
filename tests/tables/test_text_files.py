import pytest
from numpy.testing import assert_array_equal

from jaxstab.tables import read_table

CLEAN = "size,town,sold\n1.5,Köln,yes\n-2.25,Bonn,no\n1300,Köln,no\n4,Bonn,yes\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
FROM_R = (
    '"size" "town" "sold"\n"1" 1.5 "Köln" "yes"\n"2" -2.25 "Bonn" "no"\n'
    '"3" 1300 "Köln" "no"\n"4" 4 "Bonn" "yes"\n'
)
SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1300", "1.300"),
    "thousands commas": CLEAN.replace("1300", '"1,300"'),
    "thousands spaces": SEMICOLONS.replace("1300", "1\u202f300"),
    "separator hint": "sep=;\n" + SEMICOLONS,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Sales, 2024\n\n" + SEMICOLONS,
    "padded title": "Sales,,\nTarget,sold,\n,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "ruled line": CLEAN.replace("sold\n", "sold\n---,---,---\n"),
    "comment": CLEAN + "# checked\n",
    "total": CLEAN + "Total,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , ").replace("Bonn", '"Bonn"'),
    "runs of spaces": "Sales in the year so far\n" + CLEAN.replace(",", "   "),
    "spaces and tabs": CLEAN.replace(",", " \t").replace("Bonn", '"Bonn"'),
    "doubled tab": CLEAN.replace(",", "\t").replace("4\t", "4\t\t"),
    "spaces and decimal commas": SEMICOLONS.replace(";", " "),
    "numpy.savetxt": "# " + CLEAN.replace(",", " "),
    "write.table": FROM_R,
    "write.table with tabs": FROM_R.replace(" ", "\t"),
    "write.table without quotes": FROM_R.replace('"', ""),
    "write.table of some rows": FROM_R.replace('"2"', '"17"'),
    "write.csv": '"",' + FROM_R.replace(" ", ","),
    "write.csv with row names": '"",' + FROM_R.replace(" ", ",").replace('"2"', '"b"'),
    "write.csv of a resample": '"",' + FROM_R.replace(" ", ",").replace('"2"', '"1.1"'),
    "single quotes": "".join(f"'{line}'\n".replace(",", "','") for line in CLEAN.split()),
    "single quotes and tabs": CLEAN.replace(",", "\t").replace("Bonn", "'Bonn'"),
    "single quotes and spaces": FROM_R.replace('"', "'"),
    "end-of-file mark": CLEAN + "\x1a",
    "letter case": CLEAN.replace("sold", "SOLD").replace("Köln,no", "Köln,No"),
    "minus sign": CLEAN.replace("-", "−"),
    "brackets": CLEAN.replace("-2.25", "(2.25)"),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(write, content):
    table = read_table(write(content), "sold")
    assert_array_equal(table.x, [[1.5, 1], [-2.25, 0], [1300, 1], [4, 0]])
    assert_array_equal(table.y, [1, 0, 0, 1])
    assert table.feature_names == ("size", "town=Köln")


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ("'Kiel, Nord'", "Kiel, Nord"),
        (r"'O\'Neil'", "O'Neil"),
        ("'O''Neil'", "O'Neil"),
        ("'O'Neil'", "O'Neil"),
        ("'5\" wide'", '5" wide'),
        ("\"a,'b',c\"", "a,'b',c"),
        ("\"a\n'b',c\"", "a 'b',c"),
        ("'t Hart", "'t Hart"),
        ("girls'", "girls'"),
    ],
)
def test_single_quotes_are_quotes_only_around_a_cell(write, cell, text):
    assert text in read_table(write(f"y,x\n{cell},1\nz,2\n"), "y").classes


@pytest.mark.parametrize("separator", ",\t ")
def test_apostrophes_in_two_cells_of_a_row_are_no_quotes(write, separator):
    rows = "word,n,y", "cat,1,cats", "'s,2,dogs'", "\"a,b\",3,'c,d'", "'s,4,dogs'"
    data = read_table(write("\n".join(rows).replace(",", separator)), "y")
    assert (data.frame["n"].tolist(), data.classes[-1]) == ([1, 2, 3, 4], "dogs'")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("plain_rows", [0, 30_000])
def test_accents_and_signs_survive_wherever_they_first_appear(write, encoding, plain_rows):
    text = "x,y\r\n" + "1.5,tea\r\n" * plain_rows + "–3,café\r\n1\xa0300,cafè\r\n2,tea\r\n"
    table = read_table(write(text.encode(encoding)), "y")
    assert (table.x[-3:, 0].tolist(), table.classes) == ([-3, 1300, 2], ("cafè", "café", "tea"))


def test_another_encoding_can_be_named(write):
    path = write("x,y\n1,Łódź\n2,Příbram\n3,Ťažký\n".encode("cp1250"))
    assert read_table(path, "y", encoding="cp1250").classes == ("Příbram", "Łódź", "Ťažký")
    for encoding in None, "utf-8":
        with pytest.raises(ValueError, match="encoding="):
            read_table(path, "y", encoding=encoding)


def test_a_line_of_countless_cells_is_refused_before_it_is_parsed(write, monkeypatch):
    monkeypatch.delattr("csv.reader")
    with pytest.raises(ValueError, match="Line 2 has over 200,000 cells"):
        read_table(write("a,y\n" + "1," * 300_000), "y")


def test_a_quotation_over_several_rows_between_tabs_loses_none(write):
    said = ['"So good', "it was", 'so fine"', '"two\nlines"']
    text = "said\tx\ty\n" + "".join(f"{each}\t{at}\t{at % 2}\n" for at, each in enumerate(said))
    data = read_table(write(text), "y", features=["x"])
    assert (data.x[:, 0].tolist(), data.lines.tolist()) == ([0, 1, 2, 3], [2, 3, 4, 5])


def test_r_escapes_a_quote_with_a_backslash(write):
    path = write('"id" "who" "y"\n"1" 7 "A \\"B\\" c" 0\n"2" 7 "d" 1\n')
    assert read_table(path, "y").frame.to_dict("list") == {"id": [7, 7], "who": ['A "B" c', "d"]}


@pytest.mark.parametrize("names", [("1", "2", "3"), ("Fiat", "Audi", "Saab")])
def test_row_names_that_could_be_data_are_refused_and_both_fixes_work(write, names):
    text = "x\ty\tnote\n{}\t1.5\t0\t\n{}\t2.5\t1\t\n{}\t4\t0\t\n".format(*names)
    with pytest.raises(ValueError, match="could be row names, or values of 'x'"):
        read_table(write(text), "y")
    assert read_table(write("name\t" + text), "y").y.tolist() == [0, 1, 0]
    assert read_table(write(text.replace("note", "note\t")), "y").y.tolist() == [1.5, 2.5, 4]


def test_spaces_inside_cells_do_not_separate_them(write):
    table = read_table(write("1.5 kg\tNew York\t0\n2 kg\tSan Jose\t1\n3 kg\tNew York\t1\n"), -1)
    assert table.x.tolist() == [[1.5, 0], [2, 1], [3, 0]]


def test_digits_and_tabs_are_not_taken_for_utf_16(write):
    path = write("5.7\t7.9\t7.7\t7.3\t7.1\r\n6.8\t8.9\t8.8\t8.5\t7.8\r\n")
    assert read_table(path, -1).x[0].tolist() == [5.7, 7.9, 7.7, 7.3]


def test_lines_count_titles_blank_rows_and_quoted_newlines(write):
    table = read_table(write('Title\n\nx,note,y\n1,"a\nb",0\n\n2,c,1\n3,c,0'), "y")
    assert table.lines.tolist() == [4, 7, 8]
    assert "Took line 3 as the header and skipped line 1." in table.notes


def test_a_long_file_keeps_its_rows_in_order(write):
    rows = range(5, 60_005)
    table = read_table(write("step,y\n" + "".join(f"{row},{row % 2}\n" for row in rows)), "y")
    assert_array_equal(table.x[:, 0], rows)
    assert_array_equal(table.lines, table.x[:, 0] - 3)


def test_a_class_named_like_the_target_is_not_the_header(write):
    assert read_table(write(",x,spam\na,1,spam\nb,2,ham\n"), "spam").lines.tolist() == [2, 3]


MEASURED = "who,x,y\n" + "".join(f"p{n},{n + 0.5},{2 * n + 0.25}\n" for n in range(12))


@pytest.mark.parametrize(
    "foot",
    [
        "Total,72,135\nAverage,6,11.25\n",
        "\nN,12,12\nMean,6,11.25\nStd. Dev.,3.6,7.2\n",
        "count,12,12\nmean,6,11.25\nstd,3.6,7.2\nmin,0.5,0.25\n50%,6,11.25\nmax,11.5,22.25\n",
        "Total (n = 12),72,135\nSource: our survey,,\n",
    ],
)
def test_every_row_of_a_summary_is_skipped(write, foot):
    table = read_table(write(MEASURED + foot), "y")
    assert table.lines.tolist() == [*range(2, 14)]
    assert "a summary labelled" in table.notes[0]


@pytest.mark.parametrize("foot", ["Max,3,4\n", "SD,3,4\n", "SD,3,4\nTotal,75,139\n"])
def test_a_name_that_a_statistic_shares_is_no_summary(write, foot):
    assert read_table(write(MEASURED + foot), "y").lines[-1] == 14


@pytest.mark.parametrize(
    ("content", "line"),
    [(MEASURED + ",72,135\n", 14), (MEASURED.replace("y\n", "y\nGesamt,72,135\n"), 2)],
)
def test_a_row_of_sums_is_refused_whatever_its_label(write, content, line):
    with pytest.raises(ValueError, match=f"Line {line} holds the sum of the other rows"):
        read_table(write(content), "y")
    assert len(read_table(write(content), "y", include=["x", "y"]).y) == 13


def test_a_series_that_doubles_has_no_row_of_sums(write):
    content = "size,y\n" + "".join(f"{2**n},{2**n / 8}\n" for n in range(16))
    assert len(read_table(write(content), "y").y) == 16


def test_commas_beside_decimal_points_may_part_several_answers(write):
    path = write('a,b,y\n"1,2",0.5,0\n"2,5",1.5,1\n')
    with pytest.raises(ValueError, match=r"'a' have commas.*categorical.*as points"):
        read_table(path, "y")
    assert read_table(path, "y", categorical=["a"]).feature_names[0].startswith("a=")


def test_a_last_row_is_no_total_if_its_label_is_a_category(write):
    assert len(read_table(write("pool,y\nmean,1\nmax,0\nmean,0\n"), "y").y) == 3
    assert len(read_table(write(",skill,y\n,average,1\n,poor,0\n,average,0\n"), "y").y) == 3


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [("1.234", ".", 1.234), ("1.234", ",", 1234), ("1,234", ",", 1.234), ("1,234", ".", 1234)],
)
def test_an_ambiguous_number_needs_the_decimal_mark(write, cell, decimal, value):
    path = write(f"x;y\n7;0\n{cell};1\n")
    with pytest.raises(ValueError, match=r"Line 3, column 'x'.*1\.234 or 1234.*decimal="):
        read_table(path, "y")
    assert read_table(path, "y", decimal=decimal).x[1, 0] == value


def test_another_column_settles_the_decimal_mark(write):
    assert read_table(write("a;b;y\n1.234;0,5;0\n7;2;1\n"), "y").x[0].tolist() == [1234, 0.5]


def test_a_point_is_a_decimal_in_a_comma_separated_file(write):
    assert read_table(write("x,y\n1.234,0\n7,1\n"), "y").x[0, 0] == 1.234


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("x,y\n", "no rows"),
        ("y\n1\n2\n", "single column"),
        ("x,y\n1,0\n2,1,5\n3,0\n", "Line 3 has 3 cell"),
        ("x,z,y\n1,1,0\n2,1\n3,1,0\n", "Line 3 has 2 cell"),
        ('x,y\n1,a\n2,"b\n3,a\n', "Line 3 has an unmatched quote"),
        ("x,x,y\n1,2,0\n", "Columns 1 and 2 are both named 'x'"),
        ("1.5,2,0\n2.5,3,1\n", "no header, so its columns are x0 to x2"),
        ("x,y\n1,0\noops,1\n3,0\n", "Line 3, column 'x': 'oops' is not a number"),
        ("x,y\n1,0\n2,oops\n3,1\n", "Line 3, column 'y': 'oops' is not a number"),
        ("x;y\n1.5;0\n2,5;1\n3.5;0\n", "Line 3, column 'x': '2,5' is not a number"),
        ("x,y\n1,0\n-inf,1\n", "Line 3, column 'x': the value is infinite"),
        ("x,y\n1,0\n1e999,1\n", "Line 3, column 'x': the value is infinite"),
        ("length,colour,y\n1,a\0b,0\n", "Line 2 holds a NUL"),
        (bytes(range(256)), "binary data"),
        (b"\x1f\x8b\x08", "damaged or encrypted archive"),
        (b"\x1f\x9d\x90", "Unpack it first"),
        ("<!DOCTYPE html>\n<html>", "a web page"),
        ('{"x": 1, "y": 0}\n', "is JSON"),
        ("body mass  y\n1.5 0\n2.5 1\n", "put quotes around"),
        ("x,y\n1,5,0\n7,5,1\n", "Line 2 has 3 cell"),
        ("id,x,y\n1,5,0,4\n2,5,1,4\n", "Line 2 has 4 cell"),
        ('"x" "y"\n"1" 1.5 0\n"2" 1\n"3" 2 1\n"4" 2 1\n', "Line 3 has 2 cell"),
        ('"x"\t"y"\n"1"\t1.5\t\n"2"\t2.5\t\n', "target 'y' is empty"),
        (b"\xd0\xcf\x11\xe0", "plain .xlsx"),
        (b"PK\x03\x04cut short", "damaged or encrypted archive"),
        ('{"x": 1, "y": 0}\n{"x": 2, "y"}\n', "damaged JSON Lines"),
        (b"ARROW1\0\0cut short", "damaged Feather"),
        (b"<stata_dta>cut short", "damaged Stata"),
        (b"$FL2@(#) cut short", "damaged SPSS or SAS"),
        (bytes(12) + b"\xc2\xea\x81\x60 cut short", "damaged SPSS or SAS"),
        (b"PAR1\x15cut short", "damaged Parquet"),
        (b"\x93NUMPY\x01\x00cut short", "damaged"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(write, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(write(content), "y")
