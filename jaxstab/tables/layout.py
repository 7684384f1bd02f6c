"""Find the table among the rows of a text file or sheet, past titles, rules and totals."""

import itertools
import re
import statistics
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from jaxstab.tables.raw import column_names, fold, line_listing

HEAD_ROWS = 200

_BLANK = re.compile(r"\s*([-=_*]{3,}\s*)?")
_NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*")
_TOTAL = re.compile(r"(grand)?(totals?|sum|mean|average):?")


class Row(NamedTuple):
    """A line's cells, in which "" is an empty one."""

    line: int
    cells: list[Any]

    def filled(self) -> list[str]:
        return [text for cell in self.cells if (text := str(cell).strip())]

    def mentions(self, name: str) -> bool:
        return not _NUMBER.fullmatch(name) and fold(name) in map(fold, self.filled())

    def count_numbers(self) -> int:
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in self.filled())


def without_blanks(rows: Iterable[Row]) -> Iterator[Row]:
    """The rows that hold more than spaces and ruled lines."""
    return (row for row in rows if not all(_BLANK.fullmatch(str(cell)) for cell in row.cells))


def split_header(
    rows: Iterable[Row], target: str, line_word: str, notes: list[str]
) -> tuple[list[str], Iterator[Row]]:
    """The column names and the data rows, which all have one cell for each name."""
    rows = without_blanks(rows)
    head = list(itertools.islice(rows, HEAD_ROWS))
    if not head:
        raise ValueError("The table is empty. It needs a header and rows of data.")
    at = _header_position(head, target)
    header = head[at]
    if not header.mentions(target) and 2 * header.count_numbers() >= len(header.filled()):
        # A frame without names is saved with the header 0, 1, 2, ….
        counting = [str(position) for position in range(len(header.filled()))]
        if header.filled() != counting:
            raise ValueError(
                f"{line_word.capitalize()} {header.line} holds numbers where the header should "
                f"be. Add a {line_word} of column names that includes the target."
            )
    if at:
        above = line_listing(line_word, [row.line for row in head[:at]])
        notes.append(f"Took {line_word} {header.line} as the header and skipped {above}.")
    body = _without_total(itertools.chain(head[at + 1 :], rows), line_word, notes)
    return column_names(header.cells), _aligned(body, header, line_word, notes)


def _header_position(head: list[Row], target: str) -> int:
    """The fullest row that names the target, or else the first that is as full as the data."""
    sizes = [len(row.filled()) for row in head]
    usual = statistics.median_high(sizes)
    wide = [at for at, size in enumerate(sizes) if 2 * size > usual]
    first = next(at for at in wide if sizes[at] >= usual - 1)
    naming = [at for at in wide if head[at].mentions(target)]
    # Further down, a row with numbers in it is data that happens to hold the target's name.
    headers = [
        at for at in naming if at <= first or (at == naming[-1] and not head[at].count_numbers())
    ]
    if len(naming) > 2:
        headers = [at for at in headers if at <= first]
    return max(headers, key=sizes.__getitem__, default=first)


def _without_total(rows: Iterator[Row], line_word: str, notes: list[str]) -> Iterator[Row]:
    """`rows`, less a last one that is labelled as a total, unless that label is a value."""
    last = next(rows, None)
    if last is None:
        return
    first_cells = set()
    for row in rows:
        if str(last.cells[0])[:1].isalpha():
            first_cells.add(last.cells[0])
        yield last
        last = row
    label = last.filled()[0]
    if _TOTAL.fullmatch(fold(label)) and last.cells[0] not in first_cells:
        notes.append(f"Skipped {line_word} {last.line}, a summary labelled {label!r}.")
    else:
        yield last


def _aligned(rows: Iterator[Row], header: Row, line_word: str, notes: list[str]) -> Iterator[Row]:
    width = len(header.cells)
    named = max(at for at, cell in enumerate(header.cells, 1) if str(cell).strip())
    comments = []
    for row in rows:
        line, cells = row
        if len(cells) == width:
            yield row
        elif str(cells[0]).startswith("# "):
            comments.append(line)
        elif len(cells) < named or Row(line, cells[width:]).filled():
            raise ValueError(
                f"{line_word.capitalize()} {line} has {len(cells)} cell(s), but the header on "
                f"{line_word} {header.line} has {width}. Complete or delete the {line_word}, "
                "and put quotes around any value that contains the separator."
            )
        else:
            yield Row(line, cells[:width] + [""] * (width - len(cells)))
    if comments:
        notes.append(f"Skipped the comment on {line_listing(line_word, comments)}.")
