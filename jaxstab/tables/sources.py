"""Recognise a source by its content, and load it as a raw table."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from jaxstab.checks import suggestion
from jaxstab.tables import archives, frames, limits
from jaxstab.tables.arff import is_arff, load_arff
from jaxstab.tables.delimited import load_delimited
from jaxstab.tables.libsvm import is_libsvm, load_libsvm
from jaxstab.tables.raw import RawTable
from jaxstab.tables.workbook import load_workbook
from jaxstab.text import decode

_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an .xls or password-protected workbook. Save it as a plain .xlsx",
    b"\x1f\x9d": "a .Z file. Unpack it first, with gzip -d",
    b"7z\xbc\xaf": "a 7-Zip archive. Unpack it first",
    b"Rar!\x1a": "a RAR archive. Unpack it first",
    rb"RDX[23]\n|X\n\0\0\0": "an R data file. Save the table with write.csv",
    rb"(?i)\s*<(!doctype )?html": "a web page. Download the raw file that it shows",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file with git lfs pull",
}
_BINARY: dict[bytes, Callable[[bytes, Path, str | None], RawTable]] = {
    rb"\x93NUMPY": frames.load_npy,
    rb"PAR1\x15": frames.load_parquet,
    rb"ARROW1\0\0|FEA1\0": frames.load_feather,
    rb"<stata_dta>|[f-s][\x01\x02]\x01\0": frames.load_stata,
    rb"\$FL[23]@\(#\)": partial(frames.load_spss_or_sas, "read_sav"),
    rb"\0{12}\xc2\xea\x81\x60": partial(frames.load_spss_or_sas, "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": partial(frames.load_spss_or_sas, "read_xport"),
}
_JSON = re.compile(rb'[\s[]*\{\s*"[^"]*"\s*:')
_JSON_LINES = re.compile(rb"\s*\{.*\}\s*\n\s*\{")
_MAX_LAYERS = 3  # a .tar.gz in a .zip


def load(
    source: Any, target: str, header: bool | None, sheet: str | None, encoding: str | None
) -> RawTable:
    """The cells of `source`. The `target` helps to find the header and the sheet."""
    if isinstance(source, pd.DataFrame):
        _refuse_sheet(sheet)
        return frames.load_frame(source)
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"):
        _refuse_sheet(sheet)
        return frames.load_arrow(source)
    if not isinstance(source, str | os.PathLike):
        raise ValueError(
            "source must be a file's path, or a pandas or polars DataFrame; "
            f"got {type(source).__name__}."
        )
    path = Path(source).expanduser()
    try:
        _check_file(path)
        content = path.read_bytes()
    except OSError as error:
        raise ValueError(
            f"Cannot read {path}: {error}. Check its permissions, or save it again."
        ) from error
    notes: list[str] = []
    try:
        for _ in range(_MAX_LAYERS):
            content = archives.unpack(content, path, notes)
        raw = _load_content(content, path, target, header, sheet, encoding)
    except (OSError, *archives.ERRORS) as error:
        raise ValueError(
            f"{path} is a damaged or encrypted archive ({error!r}). Download or save it again."
        ) from error
    raw.notes[:0] = notes
    return raw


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


def _load_content(
    content: bytes,
    path: Path,
    target: str,
    header: bool | None,
    sheet: str | None,
    encoding: str | None,
) -> RawTable:
    for signature, problem in _UNSUPPORTED.items():
        if re.match(signature, content):
            raise ValueError(f"{path} is {problem}.")
    kind = archives.zip_kind(content)
    if kind == "xlsx":
        return load_workbook(content, path, target, header, sheet)
    _refuse_sheet(sheet)
    if kind == "npz":
        return frames.load_npz(content, path)
    for signature, loader in _BINARY.items():
        if re.match(signature, content):
            return loader(content, path, encoding)
    notes: list[str] = []
    content = _as_utf8(content, path, encoding, notes)
    if _JSON.match(content) and not _JSON_LINES.match(content):
        raise ValueError(f"{path} is JSON. Save it as JSON Lines, with one row on each line.")
    limits.check_lines(content)
    if _JSON.match(content):
        return frames.load_json_lines(content, path)
    if is_arff(content):
        return load_arff(content, notes)
    if is_libsvm(content):
        return load_libsvm(content, target, notes)
    return load_delimited(content, path, target, header, notes)


def _as_utf8(content: bytes, path: Path, encoding: str | None, notes: list[str]) -> bytes:
    try:
        text, found = decode(content, encoding)
    except UnicodeError:
        raise ValueError(
            f"{path} holds binary data, or text that is not "
            f"{encoding or 'UTF-8, UTF-16 or Windows-1252'}. Name its encoding, as in "
            'encoding="cp1250", or save it as text in UTF-8.'
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(
            f"Line {line} holds a NUL character, as binary data does. Remove it, or name the "
            f'encoding, as in encoding="utf-16", or save {path} again as CSV, Parquet or xlsx.'
        )
    if encoding is None and not found.startswith(("ascii", "utf")):
        notes.append(f'Read the text as {found}. For another, pass encoding="cp1250", say.')
    return text.removesuffix("\x1a").encode()  # DOS ended its files with this mark


def _refuse_sheet(sheet: str | None) -> None:
    if sheet is not None:
        raise ValueError(f'sheet="{sheet}" applies only to an xlsx workbook. Leave it out.')
