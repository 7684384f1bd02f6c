"""Turn interpreted columns into the numbers that a learner takes."""

import numpy as np
import pandas as pd
from jaxtyping import Float64

from jaxstab.tables import limits
from jaxstab.tables.categories import categorize
from jaxstab.tables.raw import Column, RawTable, listing

_MAX_INFERRED_CLASSES = 20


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
        codes, values = categorize(column, notes)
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
        notes.append(f"Encoded {column.name!r} as {how}.")
    return np.ascontiguousarray(np.array(vectors, np.float64).T), tuple(names), pd.DataFrame(plain)


def encode_target(
    column: Column, task: str | None, notes: list[str]
) -> tuple[Float64[np.ndarray, " rows"], tuple[str, ...] | None]:
    """The target's values and, for classification, the names of its classes."""
    if task is None:
        task, reason = _infer_task(column)
        other = "regression" if task == "classification" else "classification"
        fix = "" if is_categorical(column) else f' To change that, pass task="{other}".'
        notes.append(f"The task is {task}, because {column.name!r} {reason}.{fix}")
    if task == "regression":
        if is_categorical(column):
            raise ValueError(
                f'task="regression" needs numbers, but the target {column.name!r} holds '
                'categories. Pass task="classification", or choose another target.'
            )
        return column.numbers.copy(), None
    codes, classes = categorize(column, notes)
    if len(classes) == 1:
        raise ValueError(
            f"The target {column.name!r} is {classes[0]!r} in every row used, so there is nothing "
            "to learn. Choose another target, or add rows of another class."
        )
    if len(classes) > max(_MAX_INFERRED_CLASSES, len(codes) / 2):
        fix = "Choose another target" if is_categorical(column) else 'Pass task="regression"'
        raise ValueError(
            f"The target {column.name!r} has {len(classes):,} different values in {len(codes):,} "
            f"rows ({listing(classes, 3)}), too many to be classes. {fix}."
        )
    notes.append(f"The classes are coded from 0, in the order {listing(classes)}.")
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
    raw.notes.append(f"Encoded the dates in {column.name!r} as days since 1970-01-01.")
    return Column.of_numbers(column.name, days)


def is_categorical(column: Column) -> bool:
    return column.categorical or bool(column.is_text.any())


def _infer_task(column: Column) -> tuple[str, str]:
    if is_categorical(column):
        return "classification", "holds categories"
    values = np.unique(column.numbers)
    if len(values) <= 2:
        return "classification", "has two values"
    are_codes = values[0] in (0, 1) and (np.diff(values) == 1).all()
    if are_codes and len(values) <= min(_MAX_INFERRED_CLASSES, len(column.numbers) / 2):
        return "classification", f"holds the codes {values[0]:g} to {values[-1]:g}"
    return "regression", f"holds {len(values):,} different numbers, {values[0]:g} to {values[-1]:g}"
