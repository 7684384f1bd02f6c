"""From a raw table to features and a target."""

from dataclasses import replace

import numpy as np

from jaxstab.tables.cells import interpret, without_missing
from jaxstab.tables.data import TableData
from jaxstab.tables.encoding import dates_as_days, encode_features, encode_target
from jaxstab.tables.groups import group_codes, is_repeating_identifier
from jaxstab.tables.missing import fill, rows_to_keep
from jaxstab.tables.raw import Column, RawTable, listing
from jaxstab.tables.screening import (
    holds_dates,
    is_scale_with_words,
    may_be_identifier,
    reason_to_leave_out,
)


def assemble(
    raw: RawTable,
    target: str,
    *,
    features: list[str] | None,
    exclude: list[str],
    categorical: list[str],
    group: str | None,
    task: str | None,
    missing: str,
    decimal: str | None,
) -> TableData:
    """The table that the options of `read_table` describe."""
    if not len(raw.lines):
        raise ValueError("The table has no rows of data. Add some below the header.")
    declared = {raw.find(key, "categorical") for key in categorical}
    columns = [
        replace(column, categorical=True, nominal=False) if at in declared else column
        for at, column in enumerate(raw.columns)
    ]
    group_at = None if group is None else raw.find(group, "group")
    positions = _positions(raw, target, group_at, features, exclude)
    if task == "regression" and columns[positions[0]].nominal:
        columns[positions[0]] = replace(columns[positions[0]], categorical=False)
    outcome, *inputs = interpret(raw, [columns[at] for at in positions], decimal)
    _check_target(outcome, is_last=positions[0] == len(columns) - 1)
    if features is None:
        inputs = _screen(inputs, raw.notes)
    else:
        inputs = [dates_as_days(raw, each) if holds_dates(each) else each for each in inputs]
    if not inputs:
        reasons = [note for note in raw.notes if note.startswith("Left out")]
        raise ValueError(" ".join(["No column besides the target is left as a feature.", *reasons]))
    for column in (outcome, *inputs):
        _check_numbers(raw, column, can_exclude=column is not outcome)

    grouping = [] if group_at is None else [without_missing(columns[group_at])]
    kept = rows_to_keep(raw, outcome, inputs + (grouping if missing == "drop" else []), missing)
    groups = group_codes(raw, grouping[0], kept) if grouping else None
    y, classes = encode_target(outcome.select(kept), task, raw.notes)
    inputs = [fill(column.select(kept), missing, raw.notes) for column in inputs]
    x, feature_names, frame = encode_features(inputs, missing, raw.notes)
    frame.index = raw.lines[kept] if raw.axes is None else raw.axes[0][kept]
    if raw.axes is not None:
        labels = dict(zip((column.name for column in columns), raw.axes[1], strict=True))
        frame.columns = [labels[name] for name in frame.columns]
    return TableData(
        x=x,
        y=y,
        feature_names=feature_names,
        target=outcome.name,
        task="regression" if classes is None else "classification",
        classes=classes,
        lines=raw.lines[kept],
        notes=tuple(raw.notes),
        frame=frame,
        groups=groups,
        group=grouping[0].name if grouping else None,
        repeating_identifiers=tuple(
            column.name
            for at, column in enumerate(columns)
            if at not in (positions[0], group_at) and is_repeating_identifier(column, kept)
        ),
    )


def _positions(
    raw: RawTable, target: str, group_at: int | None, features: list[str] | None, exclude: list[str]
) -> list[int]:
    """The target's position, then those of the candidate features."""
    target_at = raw.find(target, "target")
    excluded = {raw.find(key, "exclude") for key in exclude}
    named = [raw.find(key, "features") for key in features or ()]
    if target_at in (*named, *excluded):
        option = "features" if target_at in named else "exclude"
        raise ValueError(f"{raw.columns[target_at].name!r} is the target. Take it out of {option}.")
    if group_at == target_at:
        raise ValueError(f"{raw.columns[target_at].name!r} is the target. Choose another group.")
    if group_at in named:
        raise ValueError(f"{raw.columns[group_at].name!r} is the group. Take it out of features.")
    candidates = range(len(raw.columns)) if features is None else named
    barred = {*excluded, group_at}
    positions = dict.fromkeys([target_at, *(at for at in candidates if at not in barred)])
    used = {*positions, group_at}
    if unused := [column.name for at, column in enumerate(raw.columns) if at not in used]:
        raw.notes.append(f"Left out as asked: {listing(unused)}.")
    return list(positions)


def _screen(columns: list[Column], notes: list[str]) -> list[Column]:
    kept = []
    for column in columns:
        if reason := reason_to_leave_out(column):
            fix = "" if column.is_missing.all() else " To use it, list it in features."
            if column.is_number.any() and column.is_text.any():
                fix = f' To use it, pass categorical=["{column.name}"].'
            notes.append(f"Left out {column.name!r}, which {reason}.{fix}")
        else:
            kept.append(column)
    if suspects := [column.name for column in kept if may_be_identifier(column)]:
        notes.append(
            f"Used as numbers, though they are whole and never repeat: {listing(suspects)}. "
            "List any identifier in exclude."
        )
    return kept


def _check_target(column: Column, *, is_last: bool) -> None:
    if column.is_missing.all():
        hint = " If each line ends in a separator, the last column is at -2." if is_last else ""
        raise ValueError(
            f"The target {column.name!r} is empty. Choose another, or fill it in.{hint}"
        )
    if holds_dates(column):
        raise ValueError(
            f"The target {column.name!r} holds dates or times. Choose another, convert it to "
            f'numbers, or pass categorical=["{column.name}"] if they are classes.'
        )


def _check_numbers(raw: RawTable, column: Column, *, can_exclude: bool) -> None:
    """Refuse words among numbers, and infinities."""
    if column.categorical:
        return
    if column.is_text.any() and column.is_number.sum() >= column.is_text.sum():
        row = column.is_text.argmax()
        if can_exclude and is_scale_with_words(column):
            raw.notes.append(
                f"Read {column.name!r} as categories, since it has few numbers and "
                f"{column.text[row].as_py()[:60]!r} is common."
            )
            return
        exclude = f', or exclude=["{column.name}"] to leave it out' if can_exclude else ""
        raise ValueError(
            f"{raw.place(row, column)}: {column.text[row].as_py()[:60]!r} is not a number like "
            f"the column's other values. Correct it or delete the {raw.line_word}, or pass "
            f'categorical=["{column.name}"] to read the column as categories{exclude}.'
        )
    if (infinite := np.isinf(column.numbers)).any():
        raise ValueError(
            f"{raw.place(infinite.argmax(), column)}: the value is infinite. "
            "Replace it with a finite number, or leave the cell empty."
        )
