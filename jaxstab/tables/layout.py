"""Find the table among the rows of a text file or sheet, past titles, rules and totals.

The first row holds names or data, which is told by how it compares with the rows below.
"""

import itertools
import re
import statistics
import unicodedata
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from jaxstab.tables.cells import MISSING, MISSING_AMONG_NUMBERS
from jaxstab.tables.raw import Row, column_names, fold, line_listing, listing, plain_names, words

HEAD_ROWS = 200
_FOOT_ROWS = 20
_CELLS_TO_COMPARE = 20_000

_BLANK = re.compile(r"\s*([-=_*]{3,}\s*)?")
_TOTAL = re.compile(r"(grand)?(totals?|sum|mean|average|avg|median)")
# These are also names and codes, so they count only beside a total, and a spread only below one.
_EXTENT = re.compile(r"count|n|min(imum)?|max(imum)?")
_SPREAD = re.compile(r"sd|std|std?dev|standard(deviation|error)|sem?|var(iance)?|iqr|range|\d+%")
_NUMBER = re.compile(r"[-+−]?(?:[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?|\b[iI]nf\b)")
_QUANTITY = re.compile(r"\W*0")
_GAPS = {cell.casefold() for cell in (*MISSING, *MISSING_AMONG_NUMBERS)}


def without_blanks(rows: Iterable[Row]) -> Iterator[Row]:
    """The rows that hold more than spaces and ruled lines."""
    return (row for row in rows if not all(_BLANK.fullmatch(str(cell)) for cell in row.cells))


def split_header(
    rows: Iterable[Row], target: str, header: bool | None, line_word: str, notes: list[str]
) -> tuple[list[str], Iterator[Row]]:
    """The column names and the data rows, which all have one cell for each name."""
    rows = without_blanks(rows)
    head = list(itertools.islice(rows, HEAD_ROWS))
    if not head:
        raise ValueError("The table is empty. It needs rows of data.")
    at = _header_position(head, "" if header is False else target)
    first, below = head[at], head[at + 1 :]
    row_names = header is not False and _has_row_names(first, below)
    named = _is_header(first, below, row_names, target, line_word) if header is None else header
    if not named:
        # A row with gaps is as short as a title.
        at = next((n for n, row in enumerate(head[:at]) if _may_be_data(row, head[at:])), at)
        first = head[at]
    place = f"{line_word} {first.line}"
    skipped = line_listing(line_word, [row.line for row in head[:at]])
    body = _without_summary(itertools.chain(head[at + named :], rows), line_word, notes)
    if not named:
        if header is None:
            notes.append(
                f"Assumed that there is no header, as {place} looks like data. "
                "If it holds names, pass header=True."
            )
        if at:
            notes.append(f"Skipped {skipped}, above the table.")
        return plain_names(len(first.cells)), _aligned(body, first, "first row", line_word, notes)
    if at:
        notes.append(f"Took {place} as the header and skipped {skipped}.")
    elif header is None and (first.count_numbers() or not first.mentions(target)):
        notes.append(f"Took {place} as the header. If it is data, pass header=False.")
    if row_names:
        notes.append("Left out the row names: the first cell of each row, which the header lacks.")
        body = _without_row_names(body, first, line_word)
    return column_names(first.cells), _aligned(body, first, "header", line_word, notes)


def _is_header(first: Row, below: list[Row], row_names: bool, target: str, line_word: str) -> bool:
    if row_names and first.quoted:
        return True
    below = below[: max(20, _CELLS_TO_COMPARE // len(first.cells))]
    cells, *rest = ([str(cell).strip() for cell in row.cells] for row in (first, *below))
    # A number that is no position, such as a year, can only be a name.
    is_name = first.mentions(target) or (
        target in cells and target.isdecimal() and int(target) >= len(cells)
    )
    target_at = list(map(fold, cells)).index(fold(target)) if is_name else None
    found = _compare_first_row(cells, [row[1:] for row in rest] if row_names else rest, target_at)
    if found is not None:
        return found
    fix = "header=False"
    if target_at is not None:
        fix += f" and give the target by its position, {target_at}, as {target!r} is then a value"
    raise ValueError(
        f"{line_word.capitalize()} {first.line} could be the header or a row of data: "
        f"{listing(cell[:30] for cell in cells)}. If it names the columns, pass header=True. "
        f"If it is data, pass {fix}."
    )


def _compare_first_row(
    first: list[str], below: list[list[str]], target_at: int | None
) -> bool | None:
    """True for names, False for data, and None if it could be either.

    `target_at` is the position of the cell that spells the target's name, if one does.
    """
    columns = [
        [row[at] for row in below if at < len(row) and row[at].casefold() not in _GAPS]
        for at in range(len(first))
    ]
    signs = list(map(_sign, first, columns))
    count = Counter(signs)
    names, new, values = count["name"], count["new"], count["number"] + count["value"]
    numbers = [(first[at], columns[at]) for at, sign in enumerate(signs) if sign == "number"]

    if target_at is not None:
        if signs[target_at] == "value":
            return True if names + new >= values else None
        if names or not values or (count["value"] < new and not numbers):
            return True
        return True if not count["value"] and _may_be_names(numbers, 1, 3) else None
    if _counts_from_zero(first):
        # pandas saves a frame without names this way, and never writes a float as a bare 1.
        unlike = any(cells and not any(map(str.isdigit, cells)) for cells in columns)
        return True if unlike or len(first) > 4 else None
    if names:
        return True if names + new > values else None
    if not values:
        return True if new or not below else None
    if new >= values or _may_be_names(numbers, 5, 3 if new else 4):
        return None
    return False


def _sign(cell: str, column: list[str]) -> str:
    """What `cell` is to the column below it.

    A "number" or a "value" is like the column's cells. A "name" is a word above numbers, and a
    "new" one is absent from a column whose values repeat. "" tells nothing.
    """
    if not cell or not column:
        return ""
    shape, shapes = _shape(cell), list(map(_shape, column))
    quantities = sum(bool(_QUANTITY.match(each)) for each in shapes)
    if shape == "0" and quantities:
        return "number"
    if shape in shapes or cell.casefold() in _GAPS:
        return "value"
    if quantities == len(column) or (2 * quantities >= len(column) and "0" not in shape):
        return "name"
    return "new" if 3 * len(set(column)) <= 2 * len(column) else ""


def _shape(cell: str) -> str:
    """What cells of one kind share: "12.5 kg" and "3 kg" both give "0kg"."""
    return _NUMBER.sub("0", "".join(unicodedata.normalize("NFKC", cell).split())).removesuffix(".")


def _counts_from_zero(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return bool(filled) and filled == [str(position) for position in range(len(filled))]


def _may_be_names(numbers: list[tuple[str, list[str]]], min_rows: int, min_steps: int) -> bool:
    """Whether numbers go up in steps or lie far from their columns, as years and wavelengths do."""
    cells = _floats([cell for cell, _ in numbers])
    steps = np.diff(cells)
    if len(cells) >= min_steps and steps[0] and np.allclose(steps, steps[0]):
        return True
    if len(cells) >= 2 and (steps == 1).all() and 1900 <= cells[0] <= 2100:
        return True
    if len(cells) >= 7 and (steps > 0).all():  # by chance, once in 5,040 rows
        return True
    far = 0
    for cell, column in numbers:
        value, values = _floats([cell]), _floats(column)
        if len(value) and len(values) >= min_rows:
            far += abs(value[0] - np.median(values)) > 3 * np.ptp(values) > 0
    return 2 * far > len(numbers) and len(set(cells)) == len(cells)


def _floats(cells: Sequence[str]) -> np.ndarray:
    plain = (cell for cell in cells if re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d\d?)?", cell))
    return np.array([cell.replace(",", ".") for cell in plain], np.float64)


def _may_be_data(row: Row, table: list[Row]) -> bool:
    numbers = row.count_numbers()
    if len(row.cells) != len(table[0].cells):
        return 2 * numbers > len(row.filled())
    pairs = (pair for other in table for pair in zip(row.cells, other.cells, strict=False))
    return numbers > 0 or any(cell == other != "" for cell, other in pairs)


def _has_row_names(header: Row, below: list[Row]) -> bool:
    """Whether each row starts with a name of its own that has no column, as R writes them."""
    longer = [row for row in below if len(row.cells) == len(header.cells) + 1]
    names = [row.cells[0] for row in longer]
    if 2 * len(longer) <= len(below) or len(set(names)) < len(names):
        return False
    quoted = all(row.quoted for row in longer)
    counting = names in ([str(n + start) for n in range(len(names))] for start in (0, 1))
    # They may as well be data, under a header that lacks its last name or a final separator.
    is_data = bool({"id", "name"} & set(words(header.cells[0]).split()))
    likely = not is_data and (counting or all(name[:1].isalpha() for name in names))
    if any(len(row.filled()) > len(header.filled()) or row.cells[-1] for row in longer):
        return quoted or likely
    if quoted and counting and not is_data:
        return True
    if likely:
        raise ValueError(
            f"The rows have one cell more than the header, so {listing(map(str, names[:3]))} could "
            f"be row names, or values of {str(header.cells[0])!r}. If they are row names, start "
            "the header with a name for them. If not, end it with a separator, as the rows end."
        )
    return False


def _without_row_names(rows: Iterator[Row], header: Row, line_word: str) -> Iterator[Row]:
    for row in rows:
        if len(row.cells) != len(header.cells) + 1:
            raise ValueError(
                f"{line_word.capitalize()} {row.line} has {len(row.cells)} cell(s), but the others "
                f"have a row name and {len(header.cells)} more. Complete or delete the {line_word}."
            )
        yield Row(row.line, row.cells[1:])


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


def _without_summary(rows: Iterator[Row], line_word: str, notes: list[str]) -> Iterator[Row]:
    """`rows`, less the totals and other statistics at their end, and any remarks below those."""
    foot: deque[Row] = deque()
    labels: Counter[str] = Counter()
    for row in rows:
        label = next(text for cell in row.cells if (text := str(cell).strip()))
        if label[0].isalpha():
            labels[label] += 1
        foot.append(row)
        if len(foot) > _FOOT_ROWS:
            yield foot.popleft()
    start, has_total = len(foot), False
    for at, row in reversed([*enumerate(foot)]):
        if labels[row.filled()[0]] > 1:  # it is a value
            break
        label = re.sub(r"\(.*\)|[.:]", "", fold(row.filled()[0]))
        if _TOTAL.fullmatch(label) or _EXTENT.fullmatch(label):
            start, has_total = at, has_total or bool(_TOTAL.fullmatch(label))
        elif not _SPREAD.fullmatch(label) and (row.filled()[1:] or row.count_numbers()):
            break
    if has_total:
        summary = [foot.pop() for _ in range(start, len(foot))][::-1]
        notes.append(
            f"Skipped {line_listing(line_word, [row.line for row in summary])}, a summary "
            f"labelled {listing(row.filled()[0][:30] for row in summary)}."
        )
    yield from foot


def _aligned(
    rows: Iterator[Row], header: Row, role: str, line_word: str, notes: list[str]
) -> Iterator[Row]:
    width = len(header.cells)
    named = max(at for at, cell in enumerate(header.cells, 1) if str(cell).strip())
    comments = []
    for row in rows:
        line, cells, _ = row
        if len(cells) == width:
            yield row
        elif str(cells[0]).startswith("# "):
            comments.append(line)
        elif len(cells) < named or Row(line, cells[width:]).filled():
            raise ValueError(
                f"{line_word.capitalize()} {line} has {len(cells)} cell(s), but the {role} on "
                f"{line_word} {header.line} has {width}. Complete or delete the {line_word}, "
                "and put quotes around any value that contains the separator."
            )
        else:
            yield Row(line, cells[:width] + [""] * (width - len(cells)))
    if comments:
        notes.append(f"Skipped the comment on {line_listing(line_word, comments)}.")
