import datetime
import decimal
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from numpy.testing import assert_array_equal
from pyarrow import feather

from jaxstab.distributions import Table
from jaxstab.tables import limits, read_table

FRAME = pd.DataFrame(
    {
        "size": [1.234, np.nan, 3.125, 4.0],
        "count": pd.array([7, 3, None, 3], "Int64"),
        "town": pd.Categorical(["b", "a", "b", None]),
        "seen": pd.date_range("2024-01-01", periods=4),
        "sold": [True, False, False, True],
    }
)


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_excel"])
def test_every_format_gives_what_the_frame_gives(tmp_path, writer):
    path = tmp_path / "table.xlsx"  # the content decides the format, not the name
    getattr(FRAME, writer)(path, index=False)
    for source in (FRAME, path):
        table = read_table(source, "sold", missing="keep")
        assert table.feature_names == ("size", "count", "town=a", "town=b", "town=(missing)")
        assert_array_equal(table.x[:, :2], [[1.234, 7], [np.nan, 3], [3.125, np.nan], [4, 3]])
        assert_array_equal(table.y, [1, 0, 0, 1])


PLAIN = pd.DataFrame(
    {"size": [0, 0.1, np.nan, -3.5], "town": ["Köln", "Bonn", "Köln", ""], "ill": [0, 1, 1, 0]}
)
WRITERS = {
    "feather": lambda frame, path: frame.to_feather(path),
    "json lines": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "old stata": lambda frame, path: frame.to_stata(path, write_index=False, version=114),
    "stata": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
    "spss": pyreadstat.write_sav,
    "packed spss": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "sas 5": lambda frame, path: pyreadstat.write_xport(frame, path, file_format_version=5),
    "sas 8": pyreadstat.write_xport,
}


@pytest.mark.parametrize("save", WRITERS.values(), ids=WRITERS)
def test_the_files_of_other_programs_give_every_row_and_digit(tmp_path, save):
    save(PLAIN, tmp_path / "table")
    table = read_table(tmp_path / "table", "ill", missing="keep")
    assert table.feature_names == ("size", "town=Bonn", "town=Köln", "town=(missing)")
    assert_array_equal(table.x, [[0, 0, 1, 0], [0.1, 1, 0, 0], [np.nan, 0, 1, 0], [-3.5, 0, 0, 1]])
    assert (table.classes, table.y.tolist()) == (("0", "1"), [0, 1, 1, 0])


@pytest.mark.parametrize("name", ["t.dta", "t.sav"])
def test_value_labels_keep_the_order_of_their_codes(tmp_path, name):
    frame = pd.DataFrame({"age": [30, 99, 41, 52], "ill": [1, 0, 1, 0]})
    labels = {"ill": {0: "control", 1: "case"}, "age": {99: "refused"}}
    frame.to_stata(tmp_path / "t.dta", write_index=False, value_labels=labels)
    pyreadstat.write_sav(frame, tmp_path / "t.sav", variable_value_labels=labels)
    with pytest.raises(ValueError, match=r"'refused' is not a number.*list it in missing"):
        read_table(tmp_path / name, "ill")
    table = read_table(tmp_path / name, "ill", missing=["keep", "refused"])
    assert (table.classes, table.y.tolist()) == (("control", "case"), [1, 0, 1, 0])
    assert_array_equal(table.x[:, 0], [30, np.nan, 41, 52])


@pytest.mark.parametrize("name", ["t.dta", "t.sav"])
def test_a_label_that_no_row_has_leaves_numbers_as_numbers(tmp_path, name):
    frame = pd.DataFrame({"age": [30, 35, 41, 52], "pay": [12, 30, 17, 25]})
    labels = {"age": {99: "refused"}, "pay": {99: "refused"}}
    frame.to_stata(tmp_path / "t.dta", write_index=False, value_labels=labels)
    pyreadstat.write_sav(frame, tmp_path / "t.sav", variable_value_labels=labels)
    table = read_table(tmp_path / name, "pay")
    assert (table.x.tolist(), table.y.tolist()) == ([[30], [35], [41], [52]], [12, 30, 17, 25])


@pytest.mark.parametrize("name", ["t.dta", "t.sav"])
def test_a_level_called_none_is_not_missing_and_two_codes_may_share_a_label(tmp_path, name):
    frame = pd.DataFrame({"dose": [0, 1, 2, 1, 0, 2], "falls": [0, 1, 2, 0, 1, 2]}, dtype="int32")
    labels = {"dose": {0: "low", 1: "low", 2: "high"}, "falls": {0: "None", 1: "1", 2: "2"}}
    write = pyreadstat.write_dta if name == "t.dta" else pyreadstat.write_sav
    write(frame, tmp_path / name, variable_value_labels=labels)
    with pytest.raises(ValueError, match="'None' is not a number"):
        read_table(tmp_path / name, "falls", missing="keep")
    table = read_table(tmp_path / name, "falls", categorical=["falls"])
    assert (table.classes, table.y.tolist()) == (("None", "1", "2"), frame.falls.tolist())
    assert (table.feature_names, table.x[:, 0].tolist()) == (("dose=low",), [1, 1, 0, 1, 1, 0])


def test_views_of_one_text_are_measured_before_they_are_copied(tmp_path, monkeypatch):
    frame = pl.select(t=pl.repeat("x" * 1000, 2000), x=pl.int_range(2000) / 7, y=pl.lit(0.5))
    frame.write_ipc(tmp_path / "t", compat_level=pl.CompatLevel.newest())
    monkeypatch.setattr(limits, "MAX_BYTES", 1_000_000)
    monkeypatch.delattr("jaxstab.tables.frames.load_frame")
    with pytest.raises(ValueError, match=r"^The table holds 2,000,000 bytes"):
        read_table(tmp_path / "t", "y")


@pytest.mark.filterwarnings("error")
def test_json_lines_keep_their_keys_and_long_integers(write):
    users = ["null", 2**60, 2**60 + 1, 2**60, 2**60 + 2]
    lines = (f'{{"user_id": {user}, "x": {n}.5, "y": {n % 2}}}\n' for n, user in enumerate(users))
    assert read_table(write("".join(lines)), "y", missing="drop").groups.tolist() == [0, 1, 0, 2]
    table = read_table(write('{"0": 1, "0.5": 2, "1": 0}\n{"0": 3, "0.5": 4, "1": 1}\n'), "1")
    assert (table.feature_names, table.y.tolist()) == (("0", "0.5"), [0, 1])


def test_an_identifier_that_is_written_once_for_several_rows_is_asked_about(write):
    path = write("patient_id,x,y\n7,1.5,0\n,2,0\n3,4,1\n,5,1\n,2.5,1\n5,3,0\n")
    with pytest.raises(ValueError, match=r"'patient_id' .* is empty in 3 of 6 rows"):
        read_table(path, "y")
    assert read_table(path, "y", group=False).groups is None


def test_a_polars_frame_is_read():
    ill = pl.Series(["case", "control", "case", "case"], dtype=pl.Enum(["control", "case"]))
    frame = pl.DataFrame({"g": [2**60, 2**60 + 1, None, 2**60], "x": [1.5, 2, 3, 4], "ill": ill})
    table = read_table(frame, "ill", group="g", missing="drop")
    assert (table.x[:, 0].tolist(), table.groups.tolist()) == ([1.5, 2, 4], [0, 1, 0])
    assert table.classes == ("control", "case")


def test_bytes_that_are_no_utf_8_stay_apart():
    frame = pd.DataFrame({"x": [1, 2], "y": [b"caf\xe9", b"caf\xe8"]})
    assert read_table(frame, "y").y.tolist() == [1, 0]


@pytest.mark.parametrize(
    "form", ["dictionary", "stored dictionary", "delta", "packed", "feather", "feather dictionary"]
)
def test_a_small_file_that_unpacks_beyond_the_limit_is_refused(tmp_path, monkeypatch, form):
    text = pa.array(["x" * 1000] * 2000)
    text = text.dictionary_encode() if form.endswith(" dictionary") else text
    table, path = pa.table({"t": text, "x": [0.5, 2] * 1000, "y": [0, 1] * 1000}), tmp_path / "t"
    if "feather" in form:
        feather.write_feather(table, path)
    else:
        delta = {"t": "DELTA_BYTE_ARRAY"} if form == "delta" else None
        options = {"use_dictionary": "dictionary" in form, "column_encoding": delta}
        pq.write_table(table, path, compression="zstd", **options)
    assert path.stat().st_size < 100_000
    assert read_table(path, "y").x.shape == (2000, 1)
    monkeypatch.setattr(limits, "MAX_BYTES", 1_000_000)
    if not form.endswith(" dictionary"):  # which stays small when it is read whole
        monkeypatch.delattr(pq.ParquetFile, "read")
        monkeypatch.delattr(feather, "read_table")
    with pytest.raises(ValueError, match=r"^The table holds .* the limit is 1,000,000"):
        read_table(path, "y")


def test_a_few_long_texts_are_not_unpacked_all_at_once(tmp_path, monkeypatch):
    pq.write_table(pa.table({"t": ["x" * 50_000] * 200, "y": [0, 1] * 100}), tmp_path / "t")
    monkeypatch.setattr(limits, "MAX_BYTES", 1_000_000)
    with pytest.raises(ValueError, match=r"^The table holds 1,\d{3},\d{3} bytes or more"):
        read_table(tmp_path / "t", "y")


def test_a_frame_is_neither_changed_nor_shared():
    frame = pd.DataFrame({"x": [1.0, 5.0, 2.0], "y": [0.5, 1.5, 9.0]}, index=[9, 8, 7])
    table = read_table(frame, "y")
    table.x[:] = table.y[:] = 0
    assert frame.to_numpy().all()
    assert table.lines.tolist() == [1, 2, 3]


def test_a_sheet_keeps_its_row_numbers_and_mixes_numbers_with_text(tmp_path):
    rows = [["Sales"], [], [None, "x", "y"], [None, 1.234, 0], [], [None, "2,5", 1]]
    table = read_table(save_workbook(tmp_path / "b.xlsx", About=[["Hello"]], Data=rows), "y")
    assert table.x.tolist() == [[1.234], [2.5]]
    assert table.lines.tolist() == [4, 6]


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path):
    rows = [["Visits"], [None, "patient_id", "x", "y"], [], [None, 7, 1.5, 0], [None, None, 2, 1]]
    rows += [[], [None, None, 3, 0], [None, 3, 4, 1], [None, 5, 5, 0], [None, None, None, 1]]
    book = openpyxl.load_workbook(path := save_workbook(tmp_path / "b.xlsx", Data=rows))
    for cells in ("A1:D1", "B2:B3", "B4:B7", "B9:B10"):
        book["Data"].merge_cells(cells)
    book.save(path)
    table = read_table(path, "y", missing="keep")
    assert (table.group, table.groups.tolist()) == ("patient_id", [0, 0, 0, 1, 2, 2])
    assert_array_equal(table.x[:, 0], [1.5, 2, 3, 4, 5, np.nan])


@pytest.mark.parametrize("cell", ["6 months", "12%", "1.5k"])
def test_a_unit_is_not_shared_by_cells_that_are_numbers(cell):
    with pytest.raises(ValueError, match=f"'{cell}' is not a number"):
        read_table(pd.DataFrame({"age": [34, 0.5, cell], "y": [0, 1, 0]}), "y")


def test_decimals_are_numbers_with_one_reading():
    x, who = (["1.234", "2.500", "3.125"], [10**20, 10**20 + 1, 10**20])
    frame = pd.DataFrame({"x": x, "who": who}).map(decimal.Decimal).assign(y=[0, 1, 0])
    table = read_table(frame, "y", group="who")
    assert (table.x[:, 0].tolist(), table.groups.tolist()) == ([1.234, 2.5, 3.125], [0, 1, 0])


def test_a_sheet_that_starts_further_in_keeps_its_places_and_its_numeric_names(tmp_path):
    rows = [[], [], [None, None, 2024, "when", "y"]]
    rows += [[None, None, x, datetime.date(2024, 1, x), x > 2] for x in (1, 4, 2)]
    rows[4][2] = "#DIV/0!"
    table = read_table(save_workbook(tmp_path / "b.xlsx", Data=rows), "y", missing="keep")
    assert table.feature_names == ("2024",)
    assert_array_equal(table.x[:, 0], [1, np.nan, 2])
    assert (table.lines.tolist(), table.y.tolist()) == ([4, 5, 6], [0, 1, 0])


@pytest.mark.parametrize("stray", ["value", "format"])
def test_a_stray_value_in_the_far_corner_is_refused_before_it_fills_memory(tmp_path, stray):
    book = openpyxl.load_workbook(
        save_workbook(tmp_path / "b.xlsx", Data=[["x", "y"], [1, 0], [2, 1]])
    )
    corner = book["Data"]["XFD1048576"]
    corner.number_format, corner.value = "0.00", 1 if stray == "value" else None
    book.save(tmp_path / "b.xlsx")
    if stray == "format":
        assert read_table(tmp_path / "b.xlsx", "y").x.tolist() == [[1], [2]]
    else:
        with pytest.raises(ValueError, match="1,048,576 rows × 16,384 columns"):
            read_table(tmp_path / "b.xlsx", "y")


@pytest.mark.parametrize("damage", ["cut", "garbled"])
def test_a_damaged_workbook_is_named(tmp_path, damage):
    path = save_workbook(tmp_path / "b.xlsx", Data=[["x", "y"], *([i, i] for i in range(300))])
    with zipfile.ZipFile(path) as archive:
        start = archive.getinfo("xl/worksheets/sheet2.xml").header_offset + 60
    raw = path.read_bytes()
    path.write_bytes(raw[:start] + (b"" if damage == "cut" else b"\xff" * 40 + raw[start + 40 :]))
    with pytest.raises(ValueError, match=r"(?i)save it again"):
        read_table(path, "y")


@pytest.mark.parametrize(
    ("name", "marker", "offset"),
    [
        ("t.npz", b"PK\x01\x02", 6),  # the archive's version
        ("t.npz", b"PK\x01\x02", 8),  # its flag for a password
        ("t.npz", b"PK\x01\x02", 10),  # its compression
        ("t.npy", b"}", 0),
        ("t.parquet", b"index_columns", 0),
    ],
)
def test_a_garbled_header_is_named_as_damage(tmp_path, name, marker, offset):
    rows = np.array([[0.5, 0], [1.5, 1], [2.5, 0]])
    np.savez(tmp_path / "t.npz", x=rows)
    np.save(tmp_path / "t.npy", rows)
    frame = pa.Table.from_pandas(pd.DataFrame(rows, columns=["x", "y"]))
    with pq.ParquetWriter(tmp_path / "t.parquet", frame.schema, store_schema=False) as file:
        file.write(frame)
        file.add_key_value_metadata(frame.schema.metadata)
    raw = bytearray((tmp_path / name).read_bytes())
    raw[raw.index(marker) + offset] ^= 0x55
    (tmp_path / name).write_bytes(raw)
    with pytest.raises(ValueError, match=rf"{name} is (a )?damaged"):
        read_table(tmp_path / name, -1)


def test_two_sheets_with_the_target_need_a_choice(tmp_path):
    old, new = ([["x", "y"], [x, 0], [9, 1]] for x in (1, 2))
    path = save_workbook(tmp_path / "b.xlsx", Old=old, New=new)
    with pytest.raises(ValueError, match='sheet="Old"'):
        read_table(path, "y")
    with pytest.raises(ValueError, match="Did you mean 'New'"):
        read_table(path, "y", sheet="Neww")
    assert read_table(path, "y", sheet="new").x[0, 0] == 2


@pytest.mark.parametrize("target", [-1, 2, "-1", "x2"])
def test_a_matrix_takes_its_target_by_position(tmp_path, target):
    matrix = np.random.default_rng(0).normal(size=(5, 3))
    np.save(tmp_path / "m.npy", matrix)
    table = read_table(tmp_path / "m.npy", target)
    assert_array_equal(np.column_stack([table.x, table.y]), matrix)


def test_images_are_flattened(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(4, 2, 3), dtype=np.uint8)
    np.savez(tmp_path / "d.npz", X=images, y=["cat", "dog", "dog", "cat"])
    table = read_table(tmp_path / "d.npz", "y")
    assert_array_equal(table.x, images.reshape(4, 6))
    assert table.classes == ("cat", "dog")


def test_a_structured_array_names_its_columns(tmp_path):
    np.save(tmp_path / "s.npy", np.array([(1.5, b"a"), (2.5, b"b")], [("x", "f4"), ("y", "S1")]))
    table = read_table(tmp_path / "s.npy", "y")
    assert (table.feature_names, table.classes) == (("x",), ("a", "b"))


@pytest.mark.parametrize(
    ("x", "message"),
    [(np.array([{}, {}]), "pickled"), (np.ones(3), "same number"), (np.ones(2) * 1j, "complex")],
)
def test_unusable_arrays_are_refused(tmp_path, x, message):
    np.savez(tmp_path / "d.npz", x=x, y=[0, 1])
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / "d.npz", "y")


def test_a_wrong_source_is_named(write):
    folder = write("x,y\n", "sales.csv").parent
    for source, message in (
        (folder / "sale.csv", "Did you mean 'sales.csv'"),
        (folder, "is a folder"),
        ([[1, 2]], "got list"),
    ):
        with pytest.raises(ValueError, match=message):
            read_table(source, "y")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CELLS", "MAX_COLUMNS"])
@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_excel"])
def test_a_table_beyond_a_limit_is_refused(tmp_path, monkeypatch, limit, writer):
    getattr(FRAME, writer)(tmp_path / "table.xlsx", index=False)
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(ValueError, match="the limit is"):
        read_table(tmp_path / "table.xlsx", "sold")


def test_importing_loads_no_table_library():
    code = "import sys, jaxstab.tables; print({'pandas', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_free_text_is_left_out_though_one_cell_is_stored_as_a_number(tmp_path):
    remarks = [3, *(f"seen on day {n}" for n in range(11))]
    frame = pd.DataFrame({"x": np.arange(12) / 8, "remark": remarks, "y": np.arange(12) % 2})
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    for source in tmp_path / "t.csv", tmp_path / "t.xlsx", frame:
        table = read_table(source, "y")
        assert table.feature_names == ("x",)
        assert "'remark', which has 12 different texts" in table.notes[0]


def test_ordered_labels_keep_their_order_in_a_frame_and_in_polars():
    labels, order = ["case", "control", "case"], ["control", "case"]
    frame = pd.DataFrame({"y": pd.Categorical(labels, order, ordered=True)})
    series = pl.Series("y", labels, pl.Enum(order))
    for y in frame, series, series.to_frame():
        assert Table(np.arange(3.0), y).y.tolist() == [1, 0, 1]
