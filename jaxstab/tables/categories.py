"""Code a column's values as categories, in an order that does not depend on the rows' order."""

import unicodedata
from collections import Counter

import numpy as np
from jaxtyping import Int

from jaxstab.tables.raw import Column, listing, tidy


def categorize(column: Column, notes: list[str]) -> tuple[Int[np.ndarray, " rows"], list[str]]:
    """Each row's code, which is -1 for a missing cell, and each code's name."""
    cells = [
        text if np.isnan(number) else np.format_float_positional(number + 0.0, trim="-")
        for number, text in zip(column.numbers, column.text.to_pylist(), strict=True)
    ]
    counts = Counter(cell for cell in cells if cell is not None)
    groups: dict[str, list[str]] = {}
    for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        groups.setdefault(spelling if column.categorical else _fold(spelling), []).append(spelling)
    ordered = [groups[key] for key in sorted(groups, key=_order)]
    if merged := [spellings for spellings in ordered if len(spellings) > 1]:
        notes.append(
            f"In {column.name!r}, counted different spellings as one value: {listing(merged, 3)}. "
            f'To keep them apart, pass categorical=["{column.name}"].'
        )
    codes = {spelling: code for code, spellings in enumerate(ordered) for spelling in spellings}
    names = [each[0] if column.categorical else tidy(each[0]) for each in ordered]
    return np.array([codes.get(cell, -1) for cell in cells]), names


def _fold(spelling: str) -> str:
    return tidy(unicodedata.normalize("NFKC", spelling)).casefold().removesuffix(".")


def _order(value: str) -> tuple[float, str, str]:
    """Numbers by size, then words by the alphabet."""
    try:
        size = float(value)
    except ValueError:
        size = np.inf
    return size if np.isfinite(size) else np.inf, value.casefold(), value
