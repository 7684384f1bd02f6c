"""Tell whether a table's first row holds names or data, by how it compares with the rows below."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from jaxstab.tables.cells import MISSING, MISSING_AMONG_NUMBERS

_NUMBER = re.compile(r"[-+−]?(?:[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?|\b[iI]nf\b)")
_QUANTITY = re.compile(r"\W*0")
_GAPS = {cell.casefold() for cell in (*MISSING, *MISSING_AMONG_NUMBERS)}


def is_header(first: list[str], below: list[list[str]], target_at: int | None) -> bool | None:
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
