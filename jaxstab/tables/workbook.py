"""Excel workbooks."""

import io
import itertools
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import python_calamine as calamine

from jaxstab.checks import suggestion
from jaxstab.tables import limits
from jaxstab.tables.layout import HEAD_ROWS, split_header, without_blanks
from jaxstab.tables.raw import Column, RawTable, Row, fold, listing

_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="(?:[A-Z]+\d+:)?([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})(\d+)"[^<>/]*><(?!/)')


def load_workbook(
    content: bytes, path: Path, target: str, header: bool | None, sheet: str | None
) -> RawTable:
    """One sheet's cells. A formula gives the value that was last saved with it."""
    _check_extents(content)
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        titles = [
            each.name
            for each in book.sheets_metadata
            if each.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        wanted = titles if sheet is None else [_named_sheet(titles, sheet)]
        sheets = {title: book.get_sheet_by_name(title, load_merged_cells=True) for title in wanted}
    except calamine.CalamineError as error:
        raise ValueError(f"{path} is a damaged workbook ({error}). Save it again.") from error
    if not sheets:
        raise ValueError(f"{path} has no sheet of cells. Save the table in one.")
    title = _find_sheet(sheets, target)
    notes = [f"Read the sheet {title!r}."] if len(titles) > 1 else []
    limits.check_shape(sheets[title].height, sheets[title].width)
    names, body = split_header(_rows(sheets[title]), target, header, "row", notes)
    rows = list(body)
    cells = np.array([row.cells for row in rows], object).reshape(len(rows), len(names))
    lines = np.array([row.line for row in rows])
    _fill_merged(cells, lines, sheets[title])
    columns = [_column(name, cells[:, at].tolist()) for at, name in enumerate(names)]
    return RawTable(columns, lines, "row", notes)


def _fill_merged(cells: np.ndarray, lines: np.ndarray, page: Any) -> None:
    """A cell that is merged over several rows holds for each, but is stored only in the first."""
    for (top, column), (bottom, _) in page.merged_cell_ranges or ():
        first, end = np.searchsorted(lines, [top + 1, bottom + 2])
        if first < end and lines[first] == top + 1 and column < cells.shape[1]:
            cells[first:end, column] = cells[first, column]


def _check_extents(content: bytes) -> None:
    """Refuse a sheet that spans too many cells: the reader would set memory aside for them all."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for member in archive.namelist():
            if not member.startswith("xl/worksheets/") or not member.endswith(".xml"):
                continue
            with archive.open(member) as file:
                corners = _DIMENSION.findall(text := file.read(4096))
                # Formatting alone can stretch the recorded size, so count before refusing.
                if not corners or not 1 < np.prod(_extent(corners)) <= limits.MAX_CELLS:
                    corners = [(b"A", b"1")]
                    while text:
                        more = file.read(2**22)
                        if found := _FILLED_CELL.findall(text + more[:200]):
                            widest = max({c for c, _ in found}, key=lambda c: (len(c), c))
                            corners.append((widest, found[-1][1]))
                        text = more
                    limits.check_shape(*_extent(corners))


def _extent(corners: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    """The rows and columns that reach all these cells, each given as (b"AB", b"12")."""
    columns = (
        sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
        for letters, _ in corners
    )
    return max(int(row) for _, row in corners), max(columns)


def _rows(page: Any) -> Iterator[Row]:
    if page.start is None:
        return
    # Columns to the left of the first filled one still count, for a column given by position.
    margin = [""] * page.start[1]
    for line, cells in enumerate(page.iter_rows(), 1):
        if line <= page.start[0] + HEAD_ROWS:  # a header of 2024 is not to be named "2024.0"
            cells = [int(c) if isinstance(c, float) and c.is_integer() else c for c in cells]
        yield Row(line, margin + cells[-page.width :])


def _column(name: str, cells: list[Any]) -> Column:
    if set(map(type, cells)) <= {float, int}:
        return Column.of_numbers(name, np.array(cells, np.float64))
    return Column.of_objects(name, cells)


def _named_sheet(titles: list[str], sheet: str) -> str:
    for title in sorted(titles, key=lambda title: title != sheet):
        if fold(title) == fold(sheet):
            return title
    raise ValueError(f"There is no sheet {sheet!r}. {suggestion(sheet, titles)}")


def _find_sheet(sheets: dict[str, Any], target: str) -> str:
    heads = {
        title: list(itertools.islice(without_blanks(_rows(page)), HEAD_ROWS))
        for title, page in sheets.items()
    }
    naming = [title for title, head in heads.items() if any(row.mentions(target) for row in head)]
    titles = naming or [title for title, head in heads.items() if head] or list(sheets)[:1]
    if len(titles) > 1:
        holds = f"a column named {target!r}" if naming else "cells, and none names the target"
        raise ValueError(
            f"Each of the sheets {listing(titles)} has {holds}. "
            f'Choose one, as in sheet="{titles[0]}".'
        )
    return titles[0]
