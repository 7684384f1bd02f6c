"""CSV and its relatives. The `csv` module splits the rows because it tracks their lines."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from jaxstab.tables import limits
from jaxstab.tables.layout import HEAD_ROWS, Row, split_header, without_blanks
from jaxstab.tables.raw import TEXT, Column, RawTable
from jaxstab.text import decode

# Ties go to the earliest: commas also turn up inside numbers and prose.
_SEPARATORS = "\t;|,"
_CELLS_PER_BATCH = 100_000


def load_delimited(path: Path, target: str) -> RawTable:
    notes: list[str] = []
    content = _as_utf8(path, notes)
    separator = max(_SEPARATORS, key=lambda candidate: _fit(content, candidate, target))
    names, body = split_header(_rows(content, separator), target, "line", notes)
    if len(names) == 1:
        raise ValueError(
            f"{path} has a single column, {names[0][:60]!r}. A table needs a target and features, "
            "separated by commas, semicolons, tabs or bars."
        )
    limits.check_shape(content.count(b"\n") or content.count(b"\r"), len(names))
    if separator != ",":
        notes.append(f"Cells are separated by {separator!r}.")

    # Batches keep the cells in Arrow's buffers, which take far less room than Python strings.
    lines, batches = [], [pa.array([], TEXT)]
    while batch := list(itertools.islice(body, 1 + _CELLS_PER_BATCH // len(names))):
        lines += [row.line for row in batch]
        batches.append(pa.array([row.cells for row in batch], pa.list_(TEXT)).flatten())
    cells = pa.concat_arrays(batches)
    columns = [
        Column.of_text(name, cells.take(np.arange(at, len(cells), len(names))))
        for at, name in enumerate(names)
    ]
    return RawTable(columns, np.array(lines), "line", notes, comma_separated=separator == ",")


def _as_utf8(path: Path, notes: list[str]) -> bytes:
    text, encoding = decode(path.read_bytes(), path)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(
            f"Line {line} holds a NUL character, as binary data does. Remove it, or save {path} "
            "again as CSV, Parquet, xlsx, .npy or .npz."
        )
    if encoding != "utf_8":
        notes.append(f"Read the text as {encoding.replace('_', '-')}.")
    return text.encode()


def _fit(content: bytes, separator: str, target: str) -> tuple[bool, int]:
    """Whether `separator` sets the target's name apart, and how many rows it splits alike."""
    head = []
    with contextlib.suppress(ValueError):  # with the wrong separator, quotes look misplaced
        for row in itertools.islice(without_blanks(_rows(content, separator)), HEAD_ROWS):
            if len(row.cells) > 1:
                head.append(row)
    widths = Counter(len(row.cells) for row in head)
    return any(row.mentions(target) for row in head), max(widths.values(), default=0)


def _rows(content: bytes, separator: str) -> Iterator[Row]:
    # Strict parsing catches an unclosed quote, but would also refuse spaces after a closed one.
    padding = re.compile(f'" +(?=[{separator}\r\n]|$)')
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")
    reader = csv.reader(
        (padding.sub('"', text) if '"' in text else text for text in lines),
        delimiter=separator,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            if not (line == 1 and cells and cells[0].startswith("sep=")):  # Excel's hint
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"Line {line} has an unmatched quote or an overlong cell ({error}). "
            'Close the quote, and write a quote inside a value as "".'
        ) from error
