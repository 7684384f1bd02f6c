"""Sources whose columns carry a type: pandas frames, Parquet and NumPy files."""

import io
import math
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from jaxstab.tables import limits
from jaxstab.tables.raw import TEXT, Column, RawTable, column_names, listing


def load_frame(frame: pd.DataFrame) -> RawTable:
    """A frame's columns. Its index is no feature."""
    limits.check_shape(*frame.shape)
    names = column_names(frame.columns)
    columns = [_column(name, frame.iloc[:, at]) for at, name in enumerate(names)]
    return RawTable(columns, np.arange(1, len(frame) + 1), axes=frame.axes)


def load_parquet(content: bytes, path: Path) -> RawTable:
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        shape = file.metadata.num_rows, file.metadata.num_columns
        frame = file.read().to_pandas() if limits.allows(*shape) else None
    except Exception as error:  # garbled pandas metadata fails in many ways, outside Arrow
        raise ValueError(f"{path} is a damaged Parquet file ({error}). Save it again.") from error
    limits.check_shape(*shape)
    return replace(load_frame(frame), axes=None)


def load_npy(content: bytes, path: Path) -> RawTable:
    """A matrix, with columns named x0, x1, …, or a structured array."""
    array = _read_array(io.BytesIO(content), path)
    if array.dtype.names and array.ndim == 1:
        frame = pd.DataFrame({name: list(array[name]) for name in array.dtype.names})
        return replace(load_frame(frame), axes=None)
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
    names, vectors, notes = [], [], []
    for name, array in arrays.items():
        width = widths[name]
        names += [name] if width == 1 else [f"{name}{at}" for at in range(width)]
        vectors += list(array.reshape(rows, width).T)
        if array.ndim > 2:
            notes.append(f"Flattened each {array.shape[1:]} entry of {name!r} to {width} columns.")
    columns = list(map(_column, column_names(names), vectors))
    return RawTable(columns, np.arange(1, rows + 1), notes=notes)


def _column(name: str, values: Any) -> Column:
    if values.dtype.kind == "c":
        raise ValueError(f"Column {name!r} holds complex numbers. Split it into two real columns.")
    if values.dtype.kind in "iuf":
        is_series = isinstance(values, pd.Series)
        numbers = values.to_numpy(np.float64, na_value=np.nan) if is_series else values
        if values.dtype.kind != "f" and (np.abs(numbers) > 2**53).any():
            # As floats, long identifiers would run together.
            return Column.of_text(name, pa.array(values).cast(TEXT))
        return Column.of_numbers(name, numbers)
    series = pd.Series(values)
    cells = [
        None if absent else cell.decode(errors="replace") if isinstance(cell, bytes) else cell
        for cell, absent in zip(series, series.isna(), strict=True)
    ]
    column = Column.of_objects(name, cells)
    declared = isinstance(series.dtype, pd.CategoricalDtype) and column.is_number.any()
    return replace(column, categorical=bool(declared))
