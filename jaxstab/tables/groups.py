"""Rows that belong to one person or other unit: the `group` column, and columns like it."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from jaxtyping import Bool, Int

from jaxstab.tables.cells import without_missing
from jaxstab.tables.raw import Column, RawTable, words

_UNITS = (
    "patient|subject|subj|participant|person|individual|respondent|user|customer|client|member"
    "|student|employee|household|donor|speaker|writer|animal|account"
)
_UNIT_NAME = re.compile(
    r"^id\b|\b(id|uuid|guid|identifier)( code)?$|^(mrn|pid|uid|qid|usubjid)$"
    rf"|^({_UNITS}) ?(id|#|no|nr|nbr|num|number|code|key|name)?$"
)
# These name a kind or a place, which unrelated rows share.
_KIND_NAME = re.compile(
    r"\b(zip|zipcode|postcode|postal|type|category|class|status|source|disposition|gender|sex"
    r"|country|state|region|label) id$"
)
_SERIAL = r"^(?P<prefix>[A-Za-z]+[-_ ]?)(?P<digits>\d{2,})$"
_MANY = 20


def as_written(column: Column) -> Int[np.ndarray, " rows"]:
    """A code for each different cell, so that 007 is not 7, and -1 for a missing one."""
    column = without_missing(column)
    text = pc.dictionary_encode(column.text)
    numbers, _ = pd.factorize(column.numbers)
    codes = text.indices.fill_null(-1).to_numpy()
    return np.where(numbers < 0, codes, numbers + len(text.dictionary))


def group_codes(
    raw: RawTable, column: Column, kept: Bool[np.ndarray, " rows"]
) -> Int[np.ndarray, " kept"]:
    """Each kept row's group, counted from 0 in order of first appearance."""
    codes = as_written(column)
    if (gaps := kept & (codes < 0)).any():
        raise ValueError(
            f"{raw.place(gaps.argmax(), column)}: the group is missing. Fill it in, or pass "
            'missing="drop" to drop such rows.'
        )
    codes, found = pd.factorize(codes[kept])
    raw.notes.append(f"{column.name!r} puts the {len(codes):,} rows in {len(found):,} groups.")
    return codes.astype(np.int64)


def is_repeating_identifier(column: Column, kept: Bool[np.ndarray, " rows"]) -> bool:
    """Whether `column` says whose row each is, and some of the kept rows share a value."""
    name = words(column.name)
    named = bool(_UNIT_NAME.search(name))
    if _KIND_NAME.search(name) or not (named or _matches_first(column, _SERIAL)):
        return False
    column = without_missing(replace(column.select(kept), categorical=False))
    codes = as_written(column)
    distinct = len(np.unique(codes[codes >= 0]))
    if not 2 < distinct < (codes >= 0).sum():
        return False
    if not named:
        return _are_serials(column, distinct)
    if (column.numbers[column.is_number] % 1).any() or _matches_first(column, r"^-?\d*\.\d*[1-9]$"):
        return False
    # A few words under "subject" are more likely topics than people.
    return name != "subject" or distinct >= _MANY or not _matches_first(column, r"^\D{3,}$")


def _are_serials(column: Column, distinct: int) -> bool:
    """Such as P0012: one prefix, then numbers that are many or padded with zeros."""
    parts = pc.extract_regex(pc.unique(column.text).drop_null(), _SERIAL)
    if parts.null_count or len(pc.unique(parts.field("prefix"))) != 1:
        return False
    return distinct >= _MANY or bool(pc.any(pc.starts_with(parts.field("digits"), "00")).as_py())


def _matches_first(column: Column, pattern: str) -> bool:
    return any(re.search(pattern, cell.strip()) for cell in column.text[:_MANY].to_pylist() if cell)
