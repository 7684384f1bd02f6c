"""Sources whose columns carry a type: frames, and the files of Arrow, NumPy, Stata, SPSS, SAS."""

import contextlib
import io
import json
import math
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import feather

from jaxstab.notes import background
from jaxstab.tables import limits
from jaxstab.tables.raw import TEXT, Column, RawTable, column_names, listing, number_text

_LZ4_AND_ZSTD = (0x184D2204, 0xFD2FB528)  # how their frames begin
_OR_ENCODING = 'Save it again, or name its text\'s encoding="cp1252".'


def index_levels(frame: pd.DataFrame) -> list[pd.Index]:
    """Text that repeats gets the name that `reset_index` gives it. Numbers may be old positions."""
    levels = [frame.index.get_level_values(at) for at in range(frame.index.nlevels)]
    for at, each in enumerate(levels):
        if each.name is None and each.inferred_type == "string" and each.has_duplicates:
            levels[at] = each.rename("index" if len(levels) == 1 else f"level_{at}")
    return levels


def load_frame(frame: pd.DataFrame) -> RawTable:
    """A frame's columns. Its index is no feature."""
    limits.check_shape(*frame.shape)
    series = [values for _, values in frame.items()]
    limits.check_bytes(sum(map(_text_size, series)))
    columns = list(map(_column, column_names(frame.columns), series))
    named = [each for each in index_levels(frame) if each.name not in (None, *frame.columns)]
    index = [_column(str(each.name), each.to_series()) for each in named]
    return RawTable(columns, np.arange(1, len(frame) + 1), axes=frame.axes, index=index)


def load_arrow(source: Any) -> RawTable:
    """A polars frame, an Arrow table, or whatever else gives an Arrow stream."""
    return load_frame(_as_frame(pa.table(source)))


def load_parquet(content: bytes, path: Path, encoding: str | None) -> RawTable:
    with _reading(path, "Parquet"):
        file = pq.ParquetFile(pa.BufferReader(content))
        about = file.metadata
        limits.check_shape(about.num_rows, about.num_columns)
        groups = map(about.row_group, range(about.num_row_groups))
        chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
        limits.check_bytes(sum(max(c.total_uncompressed_size, 8 * c.num_values) for c in chunks))
        # A text that recurs is stored once, so only reading it, a little at a time, shows its size.
        texts = [
            field.name
            for field in file.schema_arrow
            if not (pa.types.is_primitive(field.type) or pa.types.is_dictionary(field.type))
        ]
        size, rows = 0, min(256, about.num_rows // 64 + 1)
        for batch in file.iter_batches(rows, columns=texts, use_threads=False) if texts else ():
            limits.check_bytes(size := size + batch.nbytes)
        frame = _as_frame(file.read())
    return _without_axes(frame)


def load_feather(content: bytes, path: Path, encoding: str | None) -> RawTable:
    # pyarrow tells no size before it unpacks, but the format puts one before each packed buffer.
    words = np.frombuffer(content, "<u8", len(content) // 8)
    sizes = words[:-1][np.isin(words.view("<u4")[2::2], _LZ4_AND_ZSTD)]
    limits.check_bytes(int(sizes[sizes < 2**48].sum()))
    with _reading(path, "Feather"):
        frame = _as_frame(feather.read_table(pa.BufferReader(content)))
    return _without_axes(frame)


def load_json_lines(content: bytes, path: Path) -> RawTable:
    with _reading(path, "JSON Lines"):
        keys = {found[1] for found in re.finditer(rb'"([^"]*)"\s*:', content)}
        limits.check_shape(content.count(b"\n"), len(keys))
        # pandas' own reader respells keys that are numbers, and rounds long integers beside a null.
        rows = [json.loads(line) for line in content.splitlines() if line.strip()]
        frame = pd.DataFrame(rows, dtype=object)
    return _without_axes(frame)


def load_stata(content: bytes, path: Path, encoding: str | None) -> RawTable:
    """pandas reads its dates, but refuses a label that stands for two codes."""
    import pyreadstat

    with _reading(path, "Stata", _OR_ENCODING):
        _, about = pyreadstat.read_dta(io.BytesIO(content), metadataonly=True, encoding=encoding)
        frame = pd.read_stata(io.BytesIO(content), convert_categoricals=False)
    return _with_value_labels(frame, about.variable_value_labels)


def load_spss_or_sas(reader: str, content: bytes, path: Path, encoding: str | None) -> RawTable:
    """pandas' own reader of SAS transport files loses rows, and its SPSS one the labels' order."""
    import pyreadstat

    read: Callable[..., Any] = getattr(pyreadstat, reader)
    with _reading(path, "SPSS or SAS", _OR_ENCODING):
        _, about = read(io.BytesIO(content), metadataonly=True, encoding=encoding)
        limits.check_bytes((about.number_rows or 0) * sum(about.variable_storage_width.values()))
        frame, about = read(io.BytesIO(content), encoding=encoding)
    return _with_value_labels(frame, about.variable_value_labels)


def load_npy(content: bytes, path: Path, encoding: str | None) -> RawTable:
    """A matrix, with columns named x0, x1, …, or a structured array."""
    array = _read_array(io.BytesIO(content), path)
    if array.dtype.names and array.ndim == 1:
        frame = pd.DataFrame({name: list(array[name]) for name in array.dtype.names})
        return _without_axes(frame)
    if array.ndim != 2:
        raise ValueError(
            f"{path} holds an array of shape {array.shape}. Save rows × columns, "
            "or use numpy.savez(path, x=x, y=y)."
        )
    return _array_grid({"x": array})


def load_npz(content: bytes, path: Path) -> RawTable:
    """Every array, side by side: a vector y is the column y, and a larger x is x0, x1, …."""
    arrays = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                arrays[member.removesuffix(".npy")] = _read_array(file, path)
    if len({array.shape[:1] for array in arrays.values()}) > 1 or not all(
        array.ndim for array in arrays.values()
    ):
        shapes = listing((name, array.shape) for name, array in arrays.items())
        raise ValueError(
            f"The arrays in {path} do not have the same number of rows: {shapes}. "
            "Save only the features and the target: numpy.savez(path, x=x, y=y)."
        )
    return _array_grid(arrays)


@contextlib.contextmanager
def _reading(path: Path, kind: str, fix: str = "Save it again.") -> Iterator[None]:
    try:
        yield
    except limits.TooLarge:
        raise
    except Exception as error:  # a garbled file fails in many ways
        raise ValueError(f"{path} is a damaged {kind} file ({error}). {fix}") from error


def _as_frame(table: pa.Table) -> pd.DataFrame:
    limits.check_shape(*table.shape)
    limits.check_bytes(sum(_viewed_size(each) for column in table for each in column.chunks))
    return table.to_pandas(integer_object_nulls=True)  # as floats, long integers lose digits


def _viewed_size(cells: pa.Array) -> int:
    """Views, as polars has them, may all show one text. Each is four words, first its length."""
    if not str(cells.type).endswith("_view") or not len(cells):
        return 0
    words = np.frombuffer(cells.buffers()[1], "<i4", 4 * len(cells), 16 * cells.offset)
    return int(words[::4].sum(dtype=np.int64))


def _without_axes(frame: pd.DataFrame) -> RawTable:
    return replace(load_frame(frame), axes=None)


def _with_value_labels(frame: pd.DataFrame, by_column: dict[str, dict]) -> RawTable:
    """A column holds no categories if its labels, such as "refused" for 99, are of no row."""
    for name, labels in by_column.items():
        named = {code: labels.get(code, code) for code in sorted(frame[name].dropna().unique())}
        order = list(dict.fromkeys(named.values()))
        frame[name] = pd.Categorical(frame[name].map(named), order, ordered=True)
    labelled = frame.select_dtypes("category").items()
    plain = [name for name, values in labelled if values.cat.categories.dtype.kind in "iuf"]
    return _without_axes(frame.astype(dict.fromkeys(plain, np.float64)))


def _text_size(series: pd.Series) -> int:
    """The characters in all its cells, though equal ones may be stored only once."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return sum(len(str(value)) * count for value, count in series.value_counts().items())
    if series.dtype.kind != "O":
        return 0
    return sum(len(cell) for cell in series if isinstance(cell, str | bytes))


def _read_array(file: IO[bytes], path: Path) -> np.ndarray:
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except Exception as error:  # a garbled header fails in Python's parser, in many ways
        raise ValueError(
            f"{path} is damaged, or holds pickled objects, which are never loaded. "
            "Save it again as arrays of numbers or text."
        ) from error


def _array_grid(arrays: dict[str, np.ndarray]) -> RawTable:
    rows = len(next(iter(arrays.values())))
    widths = {name: math.prod(array.shape[1:]) for name, array in arrays.items()}
    limits.check_shape(rows, sum(widths.values()))
    names, vectors, notes = [], [], list[str]()
    for name, array in arrays.items():
        width = widths[name]
        names += [name] if width == 1 else [f"{name}{at}" for at in range(width)]
        vectors += list(array.reshape(rows, width).T)
        if array.ndim > 2:
            notes.append(
                background(
                    f"Flattened each {array.shape[1:]} entry of {name!r} to {width} columns."
                )
            )
    columns = list(map(_column, column_names(names), vectors))
    return RawTable(columns, np.arange(1, rows + 1), notes=notes)


def _column(name: str, values: Any) -> Column:
    if values.dtype.kind == "c":
        raise ValueError(f"Column {name!r} holds complex numbers. Split it into two real columns.")
    if values.dtype.kind == "m":
        values = pd.Series(values) / pd.Timedelta(days=1)
    if values.dtype.kind in "iuf":
        is_series = isinstance(values, pd.Series)
        numbers = values.to_numpy(np.float64, na_value=np.nan) if is_series else values
        if values.dtype.kind != "f" and (np.abs(numbers) > 2**53).any():
            # As floats, long identifiers would run together.
            return Column.of_text(name, pa.array(values).cast(TEXT))
        return Column.of_numbers(name, numbers)
    series = pd.Series(values)
    if isinstance(series.dtype, pd.CategoricalDtype):
        return _categories(name, series.array)
    cells = [
        None
        if absent
        else cell.decode(errors="backslashreplace")
        if isinstance(cell, bytes)
        else cell
        for cell, absent in zip(series, series.isna(), strict=True)
    ]
    return Column.of_objects(name, cells)


def _categories(name: str, values: pd.Categorical) -> Column:
    known = _column(name, pd.Series(values.categories))
    spelt = zip(known.numbers, known.text.to_pylist(), strict=True)
    order = tuple(number_text(number) if text is None else text.strip() for number, text in spelt)
    # Numbers of which some have a label, such as 99 for "refused", are still numbers.
    are_codes = bool(pd.to_numeric(pd.Series(order, dtype=object), errors="coerce").notna().all())
    return Column(
        name,
        np.append(known.numbers, np.nan)[values.codes],
        known.text.take(pa.array(values.codes, mask=values.codes < 0)),
        categorical=are_codes,
        nominal=are_codes,
        order=order if values.ordered else (),
    )
