"""Gives further rows a table's columns: matched by name, and encoded as its own were."""

import dataclasses
from typing import Any

from jaxstab.distributions.table import views
from jaxstab.distributions.table.table import Table
from jaxstab.hosted.contents import Contents


def in_columns_of(table: Table, name: str, other: Table) -> Table:
    """Rows that share no name with the table are left to be matched by position."""
    ours, theirs = table._legend, other._legend
    if not ours.columns or not theirs.columns:
        return other
    given = theirs.given(other.x)
    assert given is not None
    frame = (theirs.unencoded or given).value
    plain = None if ours.unencoded is None else ours.unencoded.value
    if plain is not None and not _lacking(frame, plain):
        unencoded = _as_categories(_picked(frame, plain), plain, name)
        other = dataclasses.replace(other, x=_encoded(unencoded, ours.columns, name))
        contents = other._legend.given(other.x)
        legend = other._legend.replace(contents=contents, unencoded=Contents(unencoded))
        return views.changed(other, _legend=legend)
    if ours.columns == theirs.columns:
        return other
    if not _lacking(given.value, ours.header):
        return dataclasses.replace(other, x=_picked(given.value, ours.header))
    wanted = ours.header if plain is None else plain
    if len(lacking := _lacking(frame, wanted)) < wanted.shape[1]:
        raise ValueError(
            f"The {name} lack the table's columns {lacking}. Give both the same columns; for new "
            "rows in a file, pass the frame that pandas reads."
        )
    return other


def _lacking(frame: Any, wanted: Any) -> list[str]:
    held = set(map(str, frame.columns))
    return [each for each in map(str, wanted.columns) if each not in held]


def _picked(frame: Any, wanted: Any) -> Any:
    names = [*map(str, frame.columns)]
    if len(set(names)) < len(names):
        raise ValueError(f"Some of the columns {names} have the same name. Rename them.")
    places = [names.index(each) for each in map(str, wanted.columns)]
    return frame.iloc[:, places].set_axis(wanted.columns, axis=1)


def _as_categories(frame: Any, plain: Any, name: str) -> Any:
    frame = frame.copy()
    for column, kind in plain.dtypes.items():
        if hasattr(kind, "categories"):
            text = frame[column].astype("string")
            if unknown := sorted(set(text.dropna()) - set(kind.categories)):
                raise ValueError(
                    f"The {name} have {unknown[0]!r} in the column {column!r}, where the table has "
                    f"only {list(kind.categories)}."
                )
            frame[column] = text.astype(object).astype(kind)
    return frame


def _encoded(frame: Any, names: tuple[str, ...], name: str) -> Any:
    import pandas as pd

    columns = {}
    for column, cells in frame.items():
        if not hasattr(cells.dtype, "categories"):
            columns[str(column)] = cells.astype(float)
            continue
        values = [*dict.fromkeys([*cells.dtype.categories, "(missing)"])]
        if cells.isna().any() and f"{column}=(missing)" not in names:
            raise ValueError(f"The {name} lack a value in {column!r}, as no row of the table does.")
        text = cells.astype(object).fillna("(missing)")
        columns |= {f"{column}={each}": (text == each).astype(float) for each in values}
    return pd.DataFrame({each: columns[each] for each in names})
