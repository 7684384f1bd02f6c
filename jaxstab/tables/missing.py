"""The rules for missing cells."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from jaxstab.tables.encoding import is_categorical
from jaxstab.tables.raw import Column, RawTable, line_listing, listing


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
        return replace(column, numbers=np.where(gaps, median, column.numbers))
    return column
