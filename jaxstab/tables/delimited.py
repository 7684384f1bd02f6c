"""CSV and its relatives. The `csv` module splits the rows because it tracks their lines."""

import contextlib
import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pyarrow.compute as pc

from jaxstab.notes import background
from jaxstab.tables import limits
from jaxstab.tables.layout import HEAD_ROWS, split_header, without_blanks
from jaxstab.tables.raw import RawTable, Row, text_columns

# Ties go to the earliest: commas also turn up inside numbers and prose.
_SEPARATORS = "\t;|,"
_SPACES = " "  # any run of spaces and tabs
_TWO_NUMBERS = re.compile(r"(^|\s)[-+]?[\d.]+ +[-+]?[\d.]+(\s|$)")

# A cell in double quotes is matched only to pass over it.
_SINGLE_QUOTED = (
    r"""(?<![^{0}]) *+(?:"(?:[^"]|"")*+"?|'((?>\\.|''|{1}){{0,1000}}?)' *?(?=[{0}\r\n]|$))"""
)


def load_delimited(
    content: bytes, path: Path, target: str, header: bool | None, notes: list[str]
) -> RawTable:
    separator = _separator(content, target)
    rows = _rows(content, separator)
    if separator == _SPACES:
        rows = _with_titles_whole(rows, _head(content, separator), target)
    names, body = split_header(rows, target, header, "line", notes)
    if len(names) == 1:
        raise ValueError(
            f"{path} has a single column, {names[0][:60]!r}. A table needs a target and features, "
            "separated by commas, semicolons, tabs, bars or spaces."
        )
    limits.check_shape(content.count(b"\n") or content.count(b"\r"), len(names))
    if separator == _SPACES:
        names[0] = names[0].removeprefix("# ")
    if separator != ",":
        notes.append(
            background(
                f"Cells are separated by {repr(separator).replace(repr(_SPACES), 'spaces')}."
            )
        )
    columns, lines = text_columns(names, body)
    raw = RawTable(columns, lines, "line", notes, comma_separated=separator == ",")
    # A separator at the end of each line makes an empty column, which -1 does not mean.
    if names[-1] == f"unnamed {len(names)}" and pc.all(pc.equal(columns[-1].text, "")).as_py():
        raw.target_aliases["-1"] = len(names) - 2
    return raw


def _separator(content: bytes, target: str) -> str:
    heads = {each: _head(content, each) for each in _SEPARATORS + _SPACES}
    fits = {each: _fit(head, target) for each, head in heads.items()}
    best = max(_SEPARATORS, key=fits.__getitem__)
    (named, alike, _), head, spaced = fits[best], heads[best], heads[_SPACES]
    # Spaces are inside the cells of any table, so they need more than a good fit.
    if fits[_SPACES][:2] < (named, alike) or not spaced:
        return best
    no_other = alike <= 1 or (not named and 2 * alike <= len(spaced))
    crowded = sum(any(map(_TWO_NUMBERS.search, row.cells)) for row in head) > len(head) / 2
    padded = any(cell.endswith(tuple(_SEPARATORS)) for cell in spaced[-1].cells)
    ragged = len({len(row.cells) for row in head[1:]}) > 1 or any(len(r.cells) == 1 for r in head)
    evener = ragged and alike < fits[_SPACES][1] == len(spaced)
    return _SPACES if no_other or (not padded and (crowded or evener)) else best


def _head(content: bytes, separator: str) -> list[Row]:
    head = []
    with contextlib.suppress(ValueError):  # with the wrong separator, quotes look misplaced
        for row in itertools.islice(without_blanks(_rows(content, separator)), HEAD_ROWS):
            head.append(row)
    return head


def _fit(head: list[Row], target: str) -> tuple[bool, int, int]:
    """Whether the target's name is set apart, how many rows are alike, and how many numbers."""
    split = [row for row in head if len(row.cells) > 1]
    alike = max(Counter(len(row.cells) for row in split).values(), default=0)
    numbers = sum(row.count_numbers() for row in split[-10:])
    return any(row.mentions(target) for row in split), alike, numbers


def _with_titles_whole(rows: Iterator[Row], head: list[Row], target: str) -> Iterator[Row]:
    """`rows`, with each line of prose above the table as one cell, not one for each word."""
    widths = Counter(len(row.cells) for row in reversed(head))
    width = widths.most_common(1)[0][0]
    at = next(at for at, row in enumerate(head) if len(row.cells) == width)
    # R leaves the row names without a name, so its header is one cell short.
    if (
        at
        and len(head[at - 1].cells) == width - 1
        and (head[at].quoted or head[at].count_numbers())
    ):
        at -= 1
    elif at and head[at - 1].mentions(target) and not head[at].mentions(target):
        at -= 1  # a header with spaces in its names, to be refused as such
    for row in rows:
        is_prose = row.line < head[at].line and 2 * row.count_numbers() < len(row.cells)
        yield Row(row.line, [" ".join(row.cells)]) if is_prose else row


def _rows(content: bytes, separator: str) -> Iterator[Row]:
    # Strict parsing catches an unclosed quote, but would also refuse spaces after a closed one.
    padding = re.compile(f'" +(?=[{separator}\r\n]|$)')
    single, in_one_cell = (
        re.compile(_SINGLE_QUOTED.format(separator, inside)) for inside in (".", f"[^{separator}]")
    )
    split = functools.partial(csv.reader, delimiter=separator, skipinitialspace=True)
    width = 0  # of the last row
    is_from_r = separator in "\t " and content.startswith(b'"')
    taken: list[str] = []  # the lines of the row being read

    def lines() -> Iterator[str]:
        for text in io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline=""):
            taken.append(text)
            if is_from_r:  # which writes a quote inside a value as \"
                text = re.sub(r'\\"(?![\t\r\n]|$)', '""', text)
            if separator == _SPACES:
                text = text.replace("\t", " ").replace("\xa0", " ").strip() + "\n"
            if "'" in text and len(taken) == 1:  # a later line begins inside a quoted cell
                is_whole = len(next(split([text]))) == width  # as one with 's and later dogs' is
                text = (in_one_cell if is_whole else single).sub(_double_quoted, text)
            yield padding.sub('"', text) if '"' in text else text

    reader = split(lines(), strict=True)
    line = 1
    try:
        for cells in reader:
            if separator == _SPACES and cells[:1] == ["#"]:
                cells[:2] = [" ".join(cells[:2])]
            if separator == "\t" and taken[1:] and _are_whole_rows(taken, len(cells)):
                for at, text in enumerate(taken, line):
                    yield Row(at, text.rstrip("\r\n").split("\t"))
            elif not (line == 1 and cells and cells[0].startswith("sep=")):  # Excel's hint
                yield Row(line, cells, taken[0].startswith('"'))
            taken.clear()
            line, width = reader.line_num + 1, len(cells) or width
    except csv.Error as error:
        raise ValueError(
            f"Line {line} has an unmatched quote or an overlong cell ({error}). "
            'Close the quote, and write a quote inside a value as "".'
        ) from error


def _are_whole_rows(lines: list[str], width: int) -> bool:
    """Then their quotes are text, as where a quotation runs over several sentences."""
    return width > 1 and all(text.count("\t") == width - 1 for text in lines)


def _double_quoted(cell: re.Match[str]) -> str:
    if cell[1] is None:
        return cell[0]
    return '"' + re.sub(r"[\\']'", "'", cell[1]).replace('"', '""') + '"'
