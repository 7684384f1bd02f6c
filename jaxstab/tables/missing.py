"""Missing cells: the codes that stand for them, and the rules for their rows."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

from jaxstab.tables.coding import is_categorical
from jaxstab.tables.raw import TEXT, Column, RawTable, line_listing, listing, number_text

# Such as 9, 99, -999, 99.9, 998, -88 and 777, the -999.25 of well logs, and the ends of 16 bits.
_USUAL_CODE = re.compile(
    r"-?(9|9+[6789]|88+(\.8+)?|77+(\.7+)?|66+|99+\.9+)|-[78]|-9\.9+|-999\.25|-32768|-?32767|65535"
)
_COMMON = 10  # rows at the top of a scale. A count that tails off has fewer before a gap
_FAR_OUT = 99  # smaller codes are those of surveys
_FILL = 9e19  # grids fill their gaps with 1e20 or more, such as netCDF's 9.96921e36


def without_codes(column: Column, codes: list[str]) -> Column:
    """`column`, with the cells that hold one of `codes` emptied."""
    if not codes:
        return column
    numbers = pd.to_numeric(codes, errors="coerce").astype(np.float64)
    numbers = np.append(numbers, numbers[numbers % 1 > 0].astype(np.float32))  # as files round it
    is_code = pc.is_in(pc.utf8_trim_whitespace(column.text), pa.array(codes, TEXT))
    is_gap = np.isin(column.numbers, numbers)
    for fill_value in numbers[abs(numbers) > _FILL]:  # which is quoted to 6 digits
        is_gap |= abs(column.numbers / fill_value - 1) < 1e-5
    return replace(
        column,
        numbers=np.where(is_gap, np.nan, column.numbers),
        text=pc.if_else(is_code, None, column.text),
        treated=column.treated | {"missing": codes},
    )


def refuse_likely_codes(raw: RawTable, columns: list[Column], target: Column) -> None:
    """Ask about a number such as -999 that lies far from the rest of its column."""
    if target in columns:
        _refuse_code_among_words(raw, target)
    found = [(each, codes) for each in columns if (codes := _likely_codes(each, each is target))]
    if not found:
        return
    column, codes = found[0]
    alike = listing(other.name for other, _ in found[1:])
    raise ValueError(
        f"{raw.place(np.isin(column.numbers, codes).argmax(), column)}: {_doubt(column, codes)} "
        f'If it is one, pass missing=["drop", {{"{column.name}": [{_spelt(codes)}]}}] or the like. '
        f'If it is a real value, pass include=["{column.name}"].'
        + (f" The same goes for {alike}." if alike else "")
    )


def refuse_far_out_codes(
    names: Sequence[str],
    cells: Float[np.ndarray, "rows columns"],
    known: Float[np.ndarray, "known columns"] | None = None,
) -> None:
    """The same question, of columns that `read_table` has not read, beyond any `known` values."""
    known = np.zeros((1, len(names))) if known is None else known
    low, high = known.min(0), known.max(0)

    def is_far(values: np.ndarray, at: int | slice) -> np.ndarray:
        return (abs(values) >= _FAR_OUT) & ((values < low[at]) | (values > high[at]))

    ends = np.array([cells.min(0), cells.max(0)], float)
    for at in np.flatnonzero(is_far(ends, slice(None)).any(0)).tolist():
        column = Column.of_numbers(names[at], cells[:, at])
        likely = np.array(_likely_codes(column, False))
        if codes := likely[is_far(likely, at)].tolist():
            raise ValueError(
                f"In the column {column.name!r}, {_doubt(column, codes)} If it is one, drop those "
                "rows or fill them in. If it is a real value, give the rows as "
                f'read_table(frame, target, include=["{column.name}"]).'
            )


def _doubt(column: Column, codes: list[float]) -> str:
    is_code = np.isin(column.numbers, codes)
    rest = column.numbers[column.is_number & ~is_code]
    return (
        f"{_spelt(codes)} looks like a code for a missing value. It fills {is_code.sum():,} of "
        f"{len(is_code):,} rows, and the others run from {rest.min():g} to {rest.max():g}."
    )


def _spelt(codes: list[float]) -> str:
    return ", ".join(f"{c:.15g}" if c % 1 == 0 and abs(c) < _FILL else f"{c:g}" for c in codes)


def _refuse_code_among_words(raw: RawTable, target: Column) -> None:
    """Among features it is a category, as any gap is. In the target it would be a class."""
    if target.categorical or not target.is_text.any():
        return
    cells = target.text.drop_null().unique().to_pylist()
    cells += map(number_text, np.unique(target.numbers[target.is_number]))
    for cell in filter(re.compile(r"\.|-9+").fullmatch, cells):
        raise ValueError(
            f"In the target {target.name!r}, {cell!r} looks like a code for a missing value. If it "
            f'is one, pass missing=["drop", {{"{target.name}": ["{cell}"]}}] or the like to drop '
            f'its rows. If it is a class, pass include=["{target.name}"].'
        )


def _likely_codes(column: Column, is_target: bool) -> list[float]:
    if is_categorical(column):
        return []
    values, counts = np.unique(column.numbers[column.is_number], return_counts=True)
    if len(values) < 3:
        return []
    is_huge = abs(values) > _FILL
    if 0 < is_huge.sum() <= 2 and 0 < abs(values[~is_huge]).max() < _FILL / 1e6:
        return values[is_huge].tolist()
    if codes := _codes_of_scale(values, counts, is_target):
        return codes
    # Codes lie at either end. The lowest number may be any whole one, such as -200, if it recurs.
    suspect = np.zeros(len(values), bool)
    for end in (range(len(values)), reversed(range(len(values)))):
        for at in end:
            usual = _USUAL_CODE.fullmatch(number_text(round(values[at], 3)))
            recurs = counts[at] >= 3
            lowest = at == 0 and values[0] < 0 and values[0] % 1 == 0
            if not ((usual and (recurs or abs(values[at]) > 9)) or (lowest and recurs)):
                break
            suspect[at] = True
    # The reasons for a gap may count down from -1, as in -1, -2 and -9. If one is a code, all are.
    negative = values[values < 0]
    are_reasons = 0 < len(negative) <= 5 and np.isin(negative, range(-9, 0)).all()
    apart = are_reasons and _lie_apart(values, counts)
    together = are_reasons and -1 in negative and counts[0] >= 3 and len(values[values >= 0]) >= 5
    suspect[: len(negative)] |= together or apart
    rest = values[~suspect]
    if not suspect.any() or len(rest) < 2 or counts[~suspect].sum() < 5:
        return []
    values, counts = values[suspect], counts[suspect]
    distance = np.maximum(rest[0] - values, values - rest[-1])
    far = distance > np.ptp(rest) * np.where((counts >= 3) & (abs(values) > 9), 1, 3)
    if rest[0] >= 0 and len(rest) >= 5:  # however wide its range, it has no other negative number
        far |= (values < 0) & ((values <= -9) | (distance > 10 * np.median(np.diff(rest))))
    if apart or (together and far[0]):
        far |= values < 0
    return values[far].tolist()


def _lie_apart(values: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the negative numbers are too common for the steps that are empty above them."""
    negative, rest = values[values < 0], values[values >= 0]
    counts, mirrored = counts[values < 0], counts[np.isin(values, -negative)][::-1]
    if len(rest) < (5 if (rest % 1).any() else 2) or counts.max() < 3:
        return False
    if set(-negative) == set(rest):  # a scale without a 0
        return False
    empty = (rest[0] - negative[-1]) / np.median(np.diff(rest)) - 1
    # A longer one may be lopsided, as days from −3 to 5 are. But −1 alone is the usual code.
    is_mirrored = empty == 1 and negative[0] < -1 and set(-negative) == set(rest[: len(negative)])
    if is_mirrored and (abs(np.log2(counts / mirrored)) < 1).all():
        return False
    return bool(empty >= 1 and empty * counts.mean() >= _COMMON)


def _codes_of_scale(values: np.ndarray, counts: np.ndarray, is_target: bool) -> list[float]:
    """Surveys put 7, 8 and 9 beside the answers 1 to 5 or fewer, where they are not far out.

    In the target one such row is enough, since it would make numbers of the classes.
    """
    is_code = np.isin(values, (7, 8, 9))
    if is_target:
        is_code |= np.isin(values, (-9, -8, -7)) | ((values == -1) & (counts < 3))
    scale = values[~is_code]
    if len(scale) < 2 or scale[0] not in (0, 1) or scale[-1] > 5 or (np.diff(scale) != 1).any():
        return []
    is_gap = counts[~is_code][-1] >= _COMMON and (is_target or counts[is_code].sum() >= 3)
    return values[is_code].tolist() if is_gap else []


def rows_to_keep(
    raw: RawTable, target: Column, others: list[Column], rule: str
) -> Bool[np.ndarray, " rows"]:
    """The rows that `rule` lets through. Under "error", a missing cell is refused."""
    needed = [target, *others] if rule in ("error", "drop") else [target]
    gaps = np.array([column.is_missing for column in needed])
    dropped = np.logical_or.reduce(gaps)
    if not dropped.any():
        return ~dropped
    if rule == "error":
        row = dropped.argmax()
        raise ValueError(
            f"{raw.place(row, needed[gaps[:, row].argmax()])}: the value is missing "
            f"({dropped.sum():,} of {len(dropped):,} rows have a missing value). Fill it in, or "
            'pass missing="drop" to drop such rows, missing="impute" to use the column\'s median, '
            'or missing="keep" to leave NaN. A row without its target is always dropped.'
        )
    names = listing(column.name for column, gap in zip(needed, gaps, strict=True) if gap.any())
    if dropped.all():
        raise ValueError(
            f"Every row has a missing value, in {names}. Leave out the emptiest columns with "
            'exclude, or pass missing="impute".'
        )
    lines = line_listing(raw.line_word, raw.lines[dropped].tolist())
    raw.notes.append(
        f"Dropped {dropped.sum():,} of {len(dropped):,} rows for a missing value in {names}: "
        f"{lines}."
    )
    return ~dropped


def fill(column: Column, rule: str, notes: list[str]) -> Column:
    """`column` after `rule` has dealt with the missing cells in the rows that were kept."""
    gaps = column.is_missing
    if not gaps.any():
        return column
    if gaps.all():
        raise ValueError(
            f"Column {column.name!r} has no value in any row that has a target. "
            f'Leave it out with exclude=["{column.name}"].'
        )
    count = f"{column.name!r} is missing in {gaps.sum():,} of {len(gaps):,} rows"
    if is_categorical(column):
        notes.append(f"{count}, which form a category of their own.")
    elif rule == "keep":
        notes.append(f"{count}, which are left as NaN.")
    else:
        median = np.median(column.numbers[~gaps])
        notes.append(
            f"{count}, which were given its median, {median:g}. The median is of the whole table "
            "and is not refitted in each trial."
        )
        treated = column.treated | {"imputed": float(median)}
        return replace(column, numbers=np.where(gaps, median, column.numbers), treated=treated)
    return column
