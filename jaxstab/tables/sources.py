"""Recognise a source by its content, and load it as a raw table."""

import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import pandas as pd

from jaxstab.checks import suggestion
from jaxstab.tables import limits
from jaxstab.tables.delimited import load_delimited
from jaxstab.tables.raw import RawTable
from jaxstab.tables.typed import load_frame, load_npy, load_npz, load_parquet
from jaxstab.tables.workbook import load_workbook

_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an .xls or password-protected workbook. Save it as a plain .xlsx",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
}
# zipfile raises RuntimeError for a password, and for an unknown version or compression.
_ARCHIVE_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError


def load(source: Any, target: str, sheet: str | None) -> RawTable:
    """The cells of `source`. The `target` helps to find the header and the sheet."""
    if isinstance(source, pd.DataFrame):
        _refuse_sheet(sheet)
        return load_frame(source)
    if not isinstance(source, str | os.PathLike):
        raise ValueError(
            f"source must be a file's path or a pandas DataFrame; got {type(source).__name__}."
        )
    path = Path(source).expanduser()
    try:
        _check_file(path)
        return _load_file(path, target, sheet)
    except OSError as error:
        raise ValueError(
            f"Cannot read {path}: {error}. Check its permissions, or save it again."
        ) from error
    except _ARCHIVE_ERRORS as error:
        raise ValueError(
            f"{path} is a damaged or encrypted archive ({error!r}). Save it again."
        ) from error


def _check_file(path: Path) -> None:
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name the table's file.")
    if not path.exists():
        alike = sorted(file.name for file in path.parent.glob("*") if file.suffix == path.suffix)
        fix = suggestion(path.name, alike, most_listed=5) if alike else "Check the path."
        raise ValueError(f"There is no file {path}. {fix}")
    if not path.is_file():
        raise ValueError(f"{path} is a pipe or a device. Save the table to a file first.")
    limits.check_bytes(path.stat().st_size)


def _load_file(path: Path, target: str, sheet: str | None) -> RawTable:
    with path.open("rb") as file:
        start = file.read(8)
    for signature, problem in _UNSUPPORTED.items():
        if start.startswith(signature):
            raise ValueError(f"{path} is {problem}.")
    members = _archive_members(path) if start.startswith(b"PK\x03\x04") else []
    if any(member.startswith("xl/") for member in members):
        return load_workbook(path, target, sheet)
    _refuse_sheet(sheet)
    if members:
        if not all(member.endswith(".npy") for member in members):
            raise ValueError(f"{path} is an archive, but not .xlsx or .npz. Save the table as CSV.")
        return load_npz(path)
    if start.startswith(b"\x93NUMPY"):
        return load_npy(path)
    if start.startswith(b"PAR1\x15"):
        return load_parquet(path)
    return load_delimited(path, target)


def _archive_members(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        limits.check_bytes(sum(member.file_size for member in archive.infolist()))
        return archive.namelist()


def _refuse_sheet(sheet: str | None) -> None:
    if sheet is not None:
        raise ValueError(f'sheet="{sheet}" applies only to an xlsx workbook. Leave it out.')
