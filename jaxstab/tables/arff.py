"""ARFF, the format of Weka and OpenML. SciPy's reader takes no strings, sparse rows or accents."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxstab.tables import limits
from jaxstab.tables.raw import TEXT, Column, RawTable, Row, column_names, listing, text_columns

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_START = re.compile(rb"(?i)(?:\s++|%[^\r\n]*+)*+@(relation|attribute)\s")
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:\{{(.*)\}}|([a-z]+))")
_COMMENT = re.compile(rf"({_QUOTED})|(?:^|\s)%.*")
_CELL = re.compile(rf"{_QUOTED}|[^,\s][^,]*")
_WORD = re.compile(rf"{_QUOTED}|\S+")
_SPARSE_CELL = re.compile(rf"\s*(\d+)\s+({_QUOTED}|[^,]+)\s*,?|(.+)")
_NUMERIC = ("numeric", "real", "integer")


class _Attribute(NamedTuple):
    name: str
    kind: str
    values: list[str]  # those of a nominal one


def is_arff(content: bytes) -> bool:
    return bool(_START.match(content))


def load_arff(content: bytes, notes: list[str]) -> RawTable:
    lines = _lines(content)
    attributes = list(_attributes(lines))
    names = column_names(each.name for each in attributes)
    limits.check_shape(content.count(b"\n") - len(names), len(names))
    # A sparse row leaves out zeros, and a nominal attribute's zero is its first value.
    zeros = ["0" if each.kind in _NUMERIC else next(iter(each.values), "") for each in attributes]
    rows = (Row(line, _cells(line, text, zeros)) for line, text in lines)
    columns, numbers = text_columns(names, rows)
    raw = RawTable(columns, numbers, "line", notes)
    raw.columns = [_typed(raw, *pair) for pair in zip(columns, attributes, strict=True)]
    return raw


def _lines(content: bytes) -> Iterator[tuple[int, str]]:
    for line, text in enumerate(io.TextIOWrapper(io.BytesIO(content), "utf-8"), 1):
        if text := (_COMMENT.sub(r"\1", text) if "%" in text else text).strip():
            yield line, text


def _attributes(lines: Iterator[tuple[int, str]]) -> Iterator[_Attribute]:
    """Those declared above @data, up to which `lines` is used."""
    for line, text in lines:
        if text.lower().startswith("@data"):
            return
        if not text.lower().startswith("@attribute"):
            continue
        while "{" in text and "}" not in text and (more := next(lines, None)):
            text += more[1]
        found = _ATTRIBUTE.match(text)
        kind = (found[3] or "nominal").lower() if found else None
        if not found or kind not in (*_NUMERIC, "nominal", "string", "date"):
            raise ValueError(
                f"Line {line}: {text[:60]!r} is no numeric, nominal, string or date attribute. "
                "Put quotes around a name with spaces, or save the table as CSV."
            )
        yield _Attribute(_unquote(found[1]), kind, list(map(_unquote, _split(found[2] or ""))))
    raise ValueError("The ARFF file has no @data line. Add one above its rows.")


def _cells(line: int, text: str, zeros: list[str]) -> list[str]:
    if text.startswith("{") and text.endswith("}"):
        cells = zeros.copy()
        for index, cell, rest in _SPARSE_CELL.findall(text[1:-1].strip()):
            if rest or int(index) >= len(cells):
                raise ValueError(
                    f"Line {line}: {(rest or index)[:60]!r} is no attribute's index and value. "
                    "Write a sparse row as {0 1.5, 3 yes}, without a weight."
                )
            cells[int(index)] = _value(cell)
        return cells
    cells = _split(text)
    if len(cells) != len(zeros):
        raise ValueError(
            f"Line {line} has {len(cells)} cell(s), but there are {len(zeros)} attributes. "
            "Complete or delete the line, write ? for a missing cell, and remove any weight."
        )
    return list(map(_value, cells))


def _split(text: str) -> list[str]:
    cells = _CELL.findall(text)
    return cells if len(cells) > 1 and "," in text else _WORD.findall(text)


def _value(cell: str) -> str:
    return "" if cell.rstrip() in ("?", "<null>") else _unquote(cell)


def _unquote(cell: str) -> str:
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return re.sub(r"\\(\W)", r"\1", cell[1:-1]).strip()
    return cell


def _typed(raw: RawTable, column: Column, attribute: _Attribute) -> Column:
    """`column` as its attribute declares it. A cell that breaks the declaration is refused."""
    if attribute.kind == "date":
        return column
    text = column.text.to_pandas()
    if attribute.kind in _NUMERIC:
        expected = "a number"
        wrong = pd.to_numeric(text, errors="coerce").isna() & ~text.isin(["", "NaN", "nan"])
    else:
        expected = f"among its values, {listing(attribute.values)}"
        wrong = ~text.isin(["", *attribute.values]) & (attribute.kind == "nominal")
    if wrong.any():
        row = wrong.argmax()
        raise ValueError(
            f"{raw.place(row, column)}: {text[row][:60]!r} is not {expected}, as the attribute "
            "declares. Correct it, or write ? if it is missing."
        )
    if attribute.kind in _NUMERIC:
        numbers = pa.array(text.mask(text == ""), TEXT).cast(pa.float64())
        return Column.of_numbers(column.name, np.asarray(numbers))
    return Column(column.name, column.numbers, column.text, categorical=True, nominal=True)
