"""Interpret text cells: which are missing, and which are numbers in one spelling or another."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float64

from jaxstab.notes import background
from jaxstab.tables.raw import Column, RawTable, listing

MISSING = [
    *("", "?", "NA", "na", "N/A", "n/a", "NaN", "nan", "NAN", "NULL", "Null", "null", "<NA>"),
    *("NaT", "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
]
# Among words, each of these may well be a category.
MISSING_AMONG_NUMBERS = ["None", "none", "NONE", "-", "--", "–", "—", "."]

_OTHER_MARK = {".": ",", ",": "."}
_NUMBER = {
    mark: rf"(?i)^[-+]?(inf|infinity|((\d+|[1-9]\d{{0,2}}([{other} '’]\d{{3}})+)([{mark}]\d*)?"
    rf"|[{mark}]\d+)(e[-+]?\d+)?)$"
    for mark, other in _OTHER_MARK.items()
}
_AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_WITH_UNIT = (
    r"^(?P<sign>[-+]?)(?P<before>\p{Sc}?) ?(?P<number>[-+]?[.,]?\d(?:[\d.,'’ ]*\d)?)"
    r" ?(?P<after>[\p{Sc}%]|°?\pL[\pL/]*[23]?|°|)$"
)
_ORDINALS = ("st", "nd", "rd", "th")
_SAMPLE = 100


def interpret(raw: RawTable, columns: list[Column], decimal: str | None) -> list[Column]:
    """`columns` with missing cells emptied and, where numbers prevail, their text parsed."""
    columns = [without_missing(column) for column in columns]
    spelled = [_plain_spelling(column) for column in columns]
    marks = [decimal or _mark_shown(text) for text, _ in spelled]
    shown = set(marks) - {None}
    shared = next(iter(shown)) if len(shown) == 1 else None
    if shared == "," and not decimal:
        raw.notes.append(background("Numbers are written with a decimal comma."))
    elif len(shown) > 1:
        names = listing(c.name for c, mark in zip(columns, marks, strict=True) if mark == ",")
        raise ValueError(
            f"The numbers in {names} have commas, and other columns have decimal points. If the "
            "commas separate several answers, list the column in categorical. If they are decimal "
            "marks, write them as points."
        )
    return [
        _parse(raw, column, text, unit, mark or shared)
        for column, (text, unit), mark in zip(columns, spelled, marks, strict=True)
    ]


def without_missing(column: Column) -> Column:
    text = pc.utf8_trim_whitespace(column.text)
    return replace(column, text=_blank(text, [""] if column.categorical else MISSING))


def _plain_spelling(column: Column) -> tuple[pa.Array, str]:
    """The cells that may be numbers, with ordinary digits and signs, and the unit taken off."""
    text = column.text
    if column.categorical:
        return pa.nulls(len(text), text.type), ""
    if _cast(text, ".") is not None or _cast(text, ",") is not None:
        return text, ""
    text = pc.replace_substring_regex(text, r"(\d)([⁰¹²³⁴-⁹])", r"\1^\2")  # or 10³ would be 103
    gaps = [each for each in MISSING_AMONG_NUMBERS if each not in column.order]  # or it is a level
    text = pc.utf8_normalize(_blank(text, gaps), "NFKC")
    for pattern, plain in ((r"[−–]", "-"), (r"^\((.*\d.*)\)$|^(.*\d)-$", r"-\1\2")):
        text = pc.replace_substring_regex(text, pattern, plain)
    parts = pc.extract_regex(text, _WITH_UNIT)
    units = _joined(parts, "before", "after")
    found = set(pc.unique(units).drop_null().to_pylist())
    # A cell that is stored as a number has no unit: "6 months" among ages is not 6.
    if len(found) != 1 or column.is_number.any() or (unit := found.pop()) in ("", *_ORDINALS):
        return text, ""
    return pc.coalesce(_joined(parts, "sign", "number"), text), unit


def _mark_shown(text: pa.Array) -> str | None:
    """The decimal mark under which more of the cells are numbers, if there is one."""
    for cells in (text[:_SAMPLE], text):
        marked = cells.filter(pc.match_substring_regex(cells, "[.,]"))
        point, comma = (_matches(marked, _NUMBER[mark]).sum() for mark in ".,")
        if point != comma:
            # A number that strays into a column of words says nothing about the table.
            numeric = _matches(cells[:_SAMPLE].drop_null(), r"^[-+]?[.,]?\d")
            return None if 2 * numeric.sum() < len(numeric) else "." if point > comma else ","
    return None


def _parse(raw: RawTable, column: Column, text: pa.Array, unit: str, mark: str | None) -> Column:
    if text.null_count == len(text):
        return column
    parsed = _cast(text, mark or ".")
    grouped = False
    if parsed is None:
        valid = pc.if_else(_matches(text, _NUMBER[mark or "."]), text, None)
        digits = pc.replace_substring_regex(valid, f"[{_OTHER_MARK[mark or '.']} '’]", "")
        plain = pc.replace_substring(digits, ",", ".").to_numpy(zero_copy_only=False)
        parsed = pa.array(plain.astype(float), from_pandas=True)  # Arrow 23 cannot cast 1e999
        grouped = not digits.equals(valid)
    values = parsed.to_numpy(zero_copy_only=False)
    numbers = np.where(column.is_number, column.numbers, values)
    words = pc.if_else(pc.and_(parsed.is_null(), text.is_valid()), column.text, None)
    if text.null_count > column.text.null_count and _has_no_zero(numbers):
        is_none = _matches(column.text, "(?i)^none$")
        if is_none.sum() >= max(10, len(numbers) / 20):  # too common for a slip of Python's
            words = pc.if_else(is_none, column.text, words)
    if not replace(column, numbers=numbers, text=words).holds_numbers:
        return column
    if mark is None:
        _refuse_ambiguous(raw, column, text)
    if grouped:
        raw.notes.append(background(f"Removed thousands separators from {column.name!r}."))
    if unit:
        raw.notes.append(background(f"Removed the unit {unit!r} from {column.name!r}."))
        column = replace(column, treated=column.treated | {"unit": unit})
    return replace(column, numbers=numbers, text=words)


def _has_no_zero(numbers: Float64[np.ndarray, " rows"]) -> bool:
    """Whether they are counts or doses that start a step above 0, which "none" may then mean."""
    values = numbers[np.isfinite(numbers)]
    if not len(values) or (least := values.min()) <= 0 or (values % 1).any():
        return False
    return not ((least < values) & (values < 2 * least)).any()


def _refuse_ambiguous(raw: RawTable, column: Column, text: pa.Array) -> None:
    ambiguous = _matches(text, _AMBIGUOUS)
    if raw.comma_separated:
        ambiguous = ambiguous & _matches(text, ",")
    if ambiguous.any():
        row = ambiguous.argmax()
        cell = text[row].as_py()
        raise ValueError(
            f"{raw.place(row, column)}: {cell!r} could be {cell.replace(',', '.')} or "
            f"{cell[:-4] + cell[-3:]}. Say which is the decimal mark: "
            'decimal="." or decimal=",".'
        )


def _cast(text: pa.Array, mark: str) -> pa.Array | None:
    """The fast path: the numbers, if every cell is a bare one."""
    if len(text) > _SAMPLE and _cast(text[:_SAMPLE], mark) is None:
        return None  # a cast is slow to fail, so a few cells go first
    if mark == ",":
        if pc.any(pc.match_substring(text, ".")).as_py():
            return None
        text = pc.replace_substring(text, ",", ".")
    try:
        return pc.cast(text, pa.float64())
    except pa.ArrowInvalid:
        return None


def _blank(text: pa.Array, spellings: list[str]) -> pa.Array:
    return pc.if_else(pc.is_in(text, pa.array(spellings, text.type)), None, text)


def _joined(parts: pa.Array, *fields: str) -> pa.Array:
    pieces = [pc.struct_field(parts, field) for field in fields]
    return pc.binary_join_element_wise(*pieces, pa.scalar("", pieces[0].type))


def _matches(text: pa.Array, pattern: str) -> Bool[np.ndarray, " rows"]:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)
