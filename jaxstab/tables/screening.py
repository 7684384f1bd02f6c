"""Recognise what is no data: columns of dates, free text or row names, and a row of sums."""

import re
from collections import Counter

import numpy as np
import pyarrow.compute as pc

from jaxstab.tables.raw import Column, RawTable, listing, words

MAX_CATEGORIES = 100
_MAX_LEVELS = 7
_FEWEST_TERMS = 8  # fewer can add up to another cell by chance

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|(19|20)\d\d-(0\d|1[012])"
    rf"|(\w+, )?(\d\d?\.?[- ]{_MONTH}|{_MONTH}( \d\d?)?),?[- ](\d\d|\d{{4}})"
    r"|\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?)(,?[T ]\d.*)?$"
)
# Spreadsheet days and yyyymmdd up to 2100, then Unix seconds and milliseconds.
_DAY_RANGES = ((18e3, 73e3), (1950e4, 2100e4))
_UNIX_RANGES = ((1e8, 41e8), (1e11, 41e11))
_DATE_NAME = re.compile(r"(?<!\bto )\b(date|datetime|timestamp|dob)\b")
_TIME_NAME = re.compile(r"\b(time|created|updated)\b| (at|on)$")
_ROW_NAMES = re.compile(r"unnamed 1|unnamed: 0|row ?names")
# Such as PC 17599, v57, 85123A or B, but not "about 30", "12kg" or "unknown".
_CODE = r"^([A-Z][^a-z]*\d|[A-Z]+/|[a-z]{1,2}\d\d|\d{4,}[A-JN-Z]$|[A-Z]$)"


def reason_to_leave_out(column: Column) -> str | None:
    """Why `column` is no feature, as the end of a sentence about it; None if it is one."""
    if column.is_missing.all():
        return "is empty"
    if column.categorical and not column.nominal:
        return None
    if holds_dates(column):
        return "holds dates or times"
    name = words(column.name)
    values = column.numbers[column.is_number]
    if _ROW_NAMES.fullmatch(name) and _may_be_row_names(column):
        return "names the rows"
    if len(values) and (code := _code_among_numbers(column)):
        return f"mixes numbers with codes such as {code!r}"
    if not column.holds_numbers:  # a sheet or a frame may store some texts as numbers
        distinct = pc.count_distinct(column.text).as_py() + len(np.unique(values))
        if constant_text(column) is not None:
            return "holds the same text in every row"
        if distinct > min(MAX_CATEGORIES, max(5, (~column.is_missing).sum() / 2)):
            return f"has {distinct:,} different texts, like an identifier or free text"
        return None
    return "holds dates written as numbers" if are_coded_dates(name, values) else None


def constant_text(column: Column) -> str | None:
    """The text that every row holds, if there is one."""
    is_constant = column.is_text.all() and pc.count_distinct(column.text).as_py() == 1
    return column.text[0].as_py() if is_constant else None


def is_scale_with_words(column: Column) -> bool:
    """A few whole numbers, and words too common to be slips: 2, 4 or "more" seats."""
    values = column.numbers[column.is_number]
    counts = pc.value_counts(column.text.drop_null()).field("counts").to_pylist()
    few = len(np.unique(values)) + len(counts) <= _MAX_LEVELS
    return few and _are_whole(values) and min(counts) >= max(10, len(column.numbers) / 20)


def holds_dates(column: Column) -> bool:
    """Whether most of the cells are dates or times of day."""
    if not column.is_text.any() or (column.categorical and not column.nominal):
        return False
    dates = pc.sum(pc.match_substring_regex(column.text, _DATE)).as_py()
    return 2 * dates > int((~column.is_missing).sum())


def refuse_row_of_sums(raw: RawTable, columns: list[Column]) -> None:
    """Refuse a row in which most numbers are the sums of their columns, whatever its label."""
    sums = {column.name: row for column in columns if (row := _row_of_sum(column)) is not None}
    for row, count in Counter(sums.values()).most_common(1):
        if 2 * count > sum(not np.isnan(column.numbers[row]) for column in columns):
            names = [name for name in sums if sums[name] == row]
            raise ValueError(
                f"{raw.line_word.capitalize()} {raw.lines[row]} holds the sum of the other rows, "
                f"in {listing(names)}. Delete it. If it is data, list those columns in include."
            )


def _row_of_sum(column: Column) -> int | None:
    """Where the column holds the sum of its other cells, which may have been rounded since."""
    values = np.nan_to_num(column.numbers)
    row = int(np.abs(values).argmax())
    others = np.delete(values, row)
    # In a series that doubles, too, the last term is nearly the sum of the others.
    if np.count_nonzero(others) < _FEWEST_TERMS or abs(values[row]) / 2.5 < np.abs(others).max():
        return None
    return row if abs((others / values[row]).sum() - 1) < 1e-3 else None


def _code_among_numbers(column: Column) -> str | None:
    """One of the codes, if there are too many to be slips in a column of numbers."""
    text = column.text.drop_null()
    if not len(text):
        return None
    codes = text.filter(pc.match_substring_regex(text, _CODE))
    distinct = len(pc.unique(codes))
    if distinct < 2 or 2 * len(codes) < len(text):
        return None
    values = column.numbers[column.is_number]
    common = 10 * len(codes) >= len(values) and _are_whole(values)
    return codes[0].as_py() if common or distinct >= 10 else None


def _may_be_row_names(column: Column) -> bool:
    """All different, and mostly words or whole numbers: R calls a second copy of row 7 "7.1"."""
    values = column.numbers[column.is_number]
    differ = pc.count_distinct(column.text).as_py() == column.is_text.sum()
    differ = differ and len(np.unique(values)) == len(values)
    return bool(differ and 2 * (values != np.floor(values)).sum() <= len(values))


def are_coded_dates(name: str, values: np.ndarray) -> bool:
    ranges: tuple[tuple[float, float], ...] = ()
    if _DATE_NAME.search(name):
        ranges = _DAY_RANGES + _UNIX_RANGES
    elif _TIME_NAME.search(name):  # a "time" of 40,000 is more likely a duration than a day
        ranges = _UNIX_RANGES
    return any(low <= values.min() and values.max() <= high for low, high in ranges)


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.floor(values)).all())
