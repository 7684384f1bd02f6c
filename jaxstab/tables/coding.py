"""Turn interpreted columns into the numbers that a learner takes."""

import re
import unicodedata
from collections import Counter

import numpy as np
import pandas as pd
from jaxtyping import Float64, Int

from jaxstab.notes import background
from jaxstab.tables import limits
from jaxstab.tables.raw import Column, RawTable, listing, number_text, tidy, words

_MAX_INFERRED_CLASSES = 20
_CLASS_NAME = re.compile(r"\b(class|label|category|type|species)$")
# Three letters in a row, or a short answer. Pairs of letters, as in AaBb, are genotypes.
_WORD = re.compile(r"(?!(?:(\w)\1\W?)+$)(?:.*[^\W\d_]{3}|(?:no|ja|s[ií]|ok)$)")
_INITIALS = ({"y", "n"}, {"t", "f"}, {"m", "f"})


def encode_features(
    columns: list[Column], missing: str, notes: list[str]
) -> tuple[Float64[np.ndarray, "rows features"], tuple[str, ...], pd.DataFrame]:
    """The feature matrix, its columns' names, and the features before text is encoded."""
    plain: dict[str, np.ndarray | pd.Categorical] = {}
    names: list[str] = []
    vectors: list[np.ndarray] = []
    for column in columns:
        if not is_categorical(column):
            names.append(column.name)
            vectors.append(column.numbers)
            plain[column.name] = column.numbers
            continue
        codes, values = _categorize(column, notes)
        plain[column.name] = pd.Categorical.from_codes(codes, list(values))
        if (codes < 0).any():
            if "(missing)" not in values:
                values.append("(missing)")
            codes = np.where(codes < 0, values.index("(missing)"), codes)
            if missing == "impute":
                plain[column.name] = pd.Categorical.from_codes(codes, values)
        limits.check_shape(len(codes), len(names) + len(values))
        kept = [1] if len(values) == 2 else range(len(values))
        names += [f"{column.name}={values[code]}" for code in kept]
        vectors += [codes == code for code in kept]
        how = f"1 for {values[1]!r}, 0 for {values[0]!r}" if len(values) == 2 else None
        how = how or f"one 0/1 column for each of {listing(values)}"
        notes.append(background(f"Encoded {column.name!r} as {how}."))
    return np.ascontiguousarray(np.array(vectors, np.float64).T), tuple(names), pd.DataFrame(plain)


def encode_target(
    column: Column, task: str | None, notes: list[str]
) -> tuple[Float64[np.ndarray, " rows"], tuple[str, ...] | None]:
    """The target's values and, for classification, the names of its classes."""
    if task is None:
        task, reason = _infer_task(column)
        other = "regression" if task == "classification" else "classification"
        fix = "" if is_categorical(column) else f' To change that, pass task="{other}".'
        notes.append(background(f"The task is {task}, because {column.name!r} {reason}.{fix}"))
    if task == "regression":
        if is_categorical(column):
            raise ValueError(
                f'task="regression" needs numbers, but the target {column.name!r} holds '
                'categories. Pass task="classification", or choose another target.'
            )
        return column.numbers.copy(), None
    codes, classes = _categorize(column, notes, column.order)
    most = min(max(_MAX_INFERRED_CLASSES, len(codes) // 2), limits.MAX_CLASSES)
    if len(classes) > most:
        fix = "Choose another target" if is_categorical(column) else 'Pass task="regression"'
        raise ValueError(
            f"The target {column.name!r} has {len(classes):,} different values in {len(codes):,} "
            f"rows ({listing(classes, 3)}), too many to be classes: the limit is {most:,}. {fix}."
        )
    notes.append(background(f"The classes are coded from 0, in the order {listing(classes)}."))
    if lone := [name for name, rows in zip(classes, np.bincount(codes), strict=True) if rows == 1]:
        notes.append(f"These classes have a single row, so check their spelling: {listing(lone)}.")
    return codes.astype(np.float64), tuple(classes)


def dates_as_days(raw: RawTable, column: Column) -> Column:
    """Days since 1970. Only year-first dates are taken: 01/02/2024 has two readings."""
    text = column.text.to_pandas()
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    days = ((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy()
    unread = np.isnan(days) & ~column.is_missing
    if unread.any():
        row = unread.argmax()
        cell = text[row] if column.is_text[row] else float(column.numbers[row])
        raise ValueError(
            f"{raw.place(row, column)}: {cell!r} is not a date of the form 2024-01-31. "
            "Write the dates that way, or take the column out of features."
        )
    raw.notes.append(background(f"Encoded the dates in {column.name!r} as days since 1970-01-01."))
    return Column.of_numbers(column.name, days)


def is_categorical(column: Column) -> bool:
    return column.categorical or bool(column.is_text.any())


def _categorize(
    column: Column, notes: list[str], order: tuple[str, ...] = ()
) -> tuple[Int[np.ndarray, " rows"], list[str]]:
    """Each row's code, or -1 if it is missing, and each code's name, whatever the rows' order."""
    cells = [
        text if np.isnan(number) else number_text(number)
        for number, text in zip(column.numbers, column.text.to_pylist(), strict=True)
    ]
    counts = Counter(cell for cell in cells if cell is not None)
    spellings = sorted(counts, key=lambda spelling: (-counts[spelling], spelling))
    exact = column.categorical or bool(order)
    values = {each: [each] for each in spellings} if exact else same_values(spellings)
    place = {name: at for at, name in enumerate(order)}
    ordered = [values[key] for key in sorted(values, key=lambda k: (place.get(k, 0), _sorting(k)))]
    if merged := [each for each in ordered if len(each) > 1]:
        notes.append(
            f"In {column.name!r}, counted different spellings as one value: {listing(merged, 3)}. "
            f'To keep them apart, pass categorical=["{column.name}"].'
        )
    codes = {spelling: code for code, each in enumerate(ordered) for spelling in each}
    names = [each[0] if exact else tidy(each[0]) for each in ordered]
    return np.array([codes.get(cell, -1) for cell in cells]), names


def same_values(spellings: list[str]) -> dict[str, list[str]]:
    """The spellings of each value. Letter case is ignored in words, and counts in codes."""
    plain = {
        each: tidy(unicodedata.normalize("NFKC", each)).removesuffix(".") for each in spellings
    }
    initials = {each.lower() for each in plain.values()} in _INITIALS
    irregular = {
        each.lower()
        for each in plain.values()
        if each not in (each.lower(), each.upper(), each.title(), each.capitalize())
    }
    values: dict[str, list[str]] = {}
    for spelling, text in plain.items():
        is_word = initials or (_WORD.match(text.lower()) and text.lower() not in irregular)
        values.setdefault(text.lower() if is_word else text, []).append(spelling)
    return values


def _sorting(value: str) -> tuple[float, str, str]:
    """Numbers by size, then words by the alphabet."""
    try:
        size = float(value)
    except ValueError:
        size = np.inf
    return size if np.isfinite(size) else np.inf, value.casefold(), value


def _infer_task(column: Column) -> tuple[str, str]:
    if is_categorical(column):
        return "classification", "holds categories"
    values = np.unique(column.numbers)
    if len(values) == 1:  # as a class, it would be coded 0 whatever it is
        return "regression", "has one value"
    if len(values) == 2:
        return "classification", "has two values"
    are_codes = values[0] in (0, 1) and (np.diff(values) == 1).all()
    are_codes |= bool(_CLASS_NAME.search(words(column.name))) and not (values % 1).any()
    if are_codes and len(values) <= min(_MAX_INFERRED_CLASSES, len(column.numbers) / 2):
        return "classification", f"holds the codes {values[0]:g} to {values[-1]:g}"
    return "regression", f"holds {len(values):,} different numbers, {values[0]:g} to {values[-1]:g}"
