"""From a raw table to features and a target."""

from dataclasses import replace
from typing import Literal

import numpy as np

from jaxstab.notes import background
from jaxstab.tables import dates, identifiers
from jaxstab.tables.cells import interpret, without_missing
from jaxstab.tables.coding import dates_as_days, encode_features, encode_target
from jaxstab.tables.copies import groups_of_copies
from jaxstab.tables.data import Dates, TableData
from jaxstab.tables.missing import fill, refuse_likely_codes, rows_to_keep, without_codes
from jaxstab.tables.raw import Column, RawTable, listing, number_text
from jaxstab.tables.screening import (
    constant_text,
    holds_dates,
    is_scale_with_words,
    reason_to_leave_out,
    refuse_row_of_sums,
)


def assemble(
    raw: RawTable,
    target: str,
    *,
    features: list[str] | None,
    include: list[str],
    exclude: list[str],
    categorical: list[str],
    group: str | Literal[False] | None,
    time: str | Literal[False] | None,
    task: str | None,
    missing: str,
    codes: list[tuple[str | None, str]],
    decimal: str | None,
) -> TableData:
    """The table that the options of `read_table` describe."""
    if not len(raw.lines):
        raise ValueError("The table has no rows of data. Add some below the header.")
    declared = {raw.find(key, "categorical") for key in categorical}
    included = {raw.find(key, "include") for key in include}
    placed = [(key and raw.find(key, "missing"), code) for key, code in codes]
    codes_of = [[code for to, code in placed if to in (None, at)] for at in range(len(raw.columns))]
    columns = [
        without_codes(
            replace(c, categorical=True, nominal=False) if at in declared else c, codes_of[at]
        )
        for at, c in enumerate(raw.columns)
    ]
    unit, group_at = next((each for each in raw.index if each.name == group), None), None
    if unit is None and isinstance(group, str):
        unit = columns[group_at := raw.find(group, "group")]
    time_at = None if time is None or time is False else raw.find(time, "time")
    if time_at is not None and unit is not None:
        raise ValueError(
            "Rows are split either by time or by group. Give one of the two, and list the other "
            "column in exclude."
        )
    is_independent, group = group is False, group if time_at is None else False
    positions = _positions(raw, target, group_at, time_at, features, included, exclude)
    target_at = positions[0]
    if task == "regression" and columns[target_at].nominal:
        columns[target_at] = replace(columns[target_at], categorical=False)
    # The user's word makes these features, whatever they look like.
    vouched = {*positions} if features is not None else {*positions} & (included | declared)

    outcome, *inputs = (
        without_codes(column, codes_of[at])  # again, as -999,0 has only now become a number
        for at, column in zip(
            positions, interpret(raw, [columns[at] for at in positions], decimal), strict=True
        )
    )
    _check_target(outcome, is_last=target_at == len(columns) - 1)
    settled = {target_at, group_at, time_at, *included}
    raw.index = [each for each in raw.index if each is not unit]
    candidates = [column for at, column in enumerate(columns) if at not in settled]
    chosen = {columns[at].name for at in vouched}
    is_open = unit is None and time_at is None
    found = identifiers.find(raw, candidates, chosen, outcome if is_open else None)
    constant = {c.name: text for c in inputs if (text := constant_text(c)) is not None}
    inputs = _screen(raw, inputs, chosen, found)
    for column in (outcome, *inputs):
        _check_numbers(raw, column, can_exclude=column is not outcome)
    as_they_are = {columns[at].name for at in included}
    doubted = [each for each in (outcome, *inputs) if each.name not in as_they_are]
    refuse_row_of_sums(raw, doubted)
    refuse_likely_codes(raw, doubted, outcome)

    unit = _group_among(raw, found) if group is None else unit
    needed = [without_missing(unit)] if unit is not None and missing == "drop" else []
    when = None if time_at is None else _time(raw, columns[time_at], decimal, missing)
    kept = rows_to_keep(raw, outcome, inputs + needed + [*filter(None, [when])], missing)
    groups, group_labels = None, None
    if unit is not None:
        groups, group_labels = identifiers.groups(raw, unit, kept, asked=group is not None)
    y, classes = encode_target(outcome.select(kept), task, raw.notes)
    inputs = [fill(column.select(kept), missing, raw.notes) for column in inputs]
    x, feature_names, frame = encode_features(inputs, missing, raw.notes)
    dated = None if when is None else Dates(when.name, when.numbers[kept], asked=True)
    if time is None:
        read = dates.in_table(raw, [each for at, each in enumerate(columns) if at != target_at])
        read = {name: [times[kept] for times in each] for name, each in read.items()}
        dated = dates.found_in(read, x, y, groups)
        raw.notes += [dated.dependence] if dated and dated.dependence else []
    unit = None if groups is None else unit
    if group is None and groups is None and (copies := groups_of_copies(x, y)):
        groups = copies[0]
        raw.notes.insert(0, f"{copies[1]} If the rows are independent, pass group=False.")
    elif groups is not None and (copies := groups_of_copies(x, y, groups)):
        held, groups = np.unique(copies[0], return_inverse=True)
        group_labels = group_labels[held]  # type: ignore[index]
        raw.notes[0] += f" {copies[1]}"
    frame.index = raw.lines[kept] if raw.axes is None else raw.axes[0][kept]
    if raw.axes is not None:
        labels = dict(zip((column.name for column in columns), raw.axes[1], strict=True))
        frame.columns = [labels[name] for name in frame.columns]
    names = outcome.name, *map(str, frame.columns)
    if treated := {
        n: c.treated for n, c in zip(names, (outcome, *inputs), strict=True) if c.treated
    }:
        frame.attrs["treated"] = treated  # so that new rows can be checked against it
    if task != "regression" and np.ptp(y) == 0:
        constant[outcome.name] = classes[0] if classes else number_text(y[0])
    if constant:
        frame.attrs["constant"] = constant  # as test rows may be of one sex, or of one class
    if include:
        frame.attrs["include"] = sorted(as_they_are)  # lest their values be asked about again
    if split := when or unit:
        frame.attrs["split_by"] = split.name  # lest `Table` take the rows as independent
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
        group=None if unit is None else unit.name,
        repeating_identifiers=tuple(
            each.column.name for each in found if not is_independent and each.repeats(kept)
        ),
        group_labels=group_labels,
        dates=dated,
    )


def _group_among(raw: RawTable, found: list[identifiers.Identifier]) -> Column | None:
    column, doubt = identifiers.choose_group(found)
    if column is None or doubt is None:
        return column
    if doubt.is_empty:
        raise ValueError(
            f"{doubt.reason} If such a row belongs to the one above, fill it in. If the rows are "
            "independent, pass group=False."
        )
    otherwise = f' to leave it out, or include=["{column.name}"] if it is a feature'
    raise ValueError(
        f'{doubt.reason} If rows that share one are of the same person or unit, pass group="'
        f'{column.name}" to keep them together. If the rows are independent, pass group=False'
        f"{otherwise * (column not in raw.index)}."
    )


def _time(raw: RawTable, column: Column, decimal: str | None, missing: str) -> Column:
    """As numbers in the order of its dates."""
    (interpreted,) = interpret(raw, [replace(column, categorical=False)], decimal)
    times = Column.of_numbers(column.name, dates.named(raw, column, interpreted))
    if missing != "drop" and times.is_missing.any():
        raise ValueError(
            f"{raw.place(times.is_missing.argmax(), column)}: the time is missing. Fill it in, or "
            'pass missing="drop" to drop such rows.'
        )
    return times


def _positions(
    raw: RawTable,
    target: str,
    group_at: int | None,
    time_at: int | None,
    features: list[str] | None,
    included: set[int],
    exclude: list[str],
) -> list[int]:
    """The target's position, then those of the candidate features."""
    target_at = raw.find(target, "target")
    excluded = {raw.find(key, "exclude") for key in exclude}
    named = [raw.find(key, "features") for key in features or ()]
    if target_at in (*named, *excluded):
        option = "features" if target_at in named else "exclude"
        raise ValueError(f"{raw.columns[target_at].name!r} is the target. Take it out of {option}.")
    if target_at in (group_at, time_at):
        option = "group" if group_at == target_at else "time"
        raise ValueError(f"{raw.columns[target_at].name!r} is the target. Choose another {option}.")
    if group_at is not None and group_at in (*named, *included):
        option = "features" if group_at in named else "include"
        raise ValueError(f"{raw.columns[group_at].name!r} is the group. Take it out of {option}.")
    candidates = range(len(raw.columns)) if features is None else [*named, *sorted(included)]
    barred = {*excluded, group_at, *{time_at} - {*named, *included}}
    positions = dict.fromkeys([target_at, *(at for at in candidates if at not in barred)])
    used = {*positions, group_at, time_at}
    if unused := [column.name for at, column in enumerate(raw.columns) if at not in used]:
        raw.notes.append(background(f"Left out as asked: {listing(unused)}."))
    return list(positions)


def _screen(
    raw: RawTable, columns: list[Column], vouched: set[str], found: list[identifiers.Identifier]
) -> list[Column]:
    """The features among `columns`."""
    reasons = {each.column.name: each.reason for each in found}
    kept = []
    for column in columns:
        if column.name in vouched:
            kept.append(dates_as_days(raw, column) if holds_dates(column) else column)
        elif reason := reason_to_leave_out(column) or reasons.get(column.name):
            fix = "" if column.is_missing.all() else " To use it, list it in include."
            if column.is_number.any() and column.is_text.any():
                fix = f' To use it, pass categorical=["{column.name}"].'
            raw.notes.append(f"Left out {column.name!r}, which {reason}.{fix}")
        else:
            kept.append(column)
    if not kept:
        left_out = [note for note in raw.notes if note.startswith("Left out")]
        raise ValueError(
            " ".join(["No column besides the target is left as a feature.", *left_out])
        )
    if distinct := [c.name for c in kept if c.name not in vouched and identifiers.never_repeats(c)]:
        raw.notes.append(
            f"Used as numbers, though they are whole and never repeat: {listing(distinct)}. "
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
    if column.is_text.any() and column.holds_numbers:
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
            f'categorical=["{column.name}"] to read the column as categories{exclude}. '
            "If it stands for a missing value, list it in missing."
        )
    if (infinite := np.isinf(column.numbers)).any():
        raise ValueError(
            f"{raw.place(infinite.argmax(), column)}: the value is infinite. "
            "Replace it with a finite number, or leave the cell empty."
        )
