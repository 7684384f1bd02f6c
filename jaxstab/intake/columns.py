"""Gives a frame of new rows the training columns: matched by name, and encoded as those were."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxstab.tables.data import Treatment

_READ_ALIKE = "Read them with read_table and the same options."


def matched(frame: Any, header: Any, unencoded: Any, name: str) -> tuple[Any, Any]:
    """The frame with the columns of `header`, and the same before its text is encoded, if known.

    If either has columns that are only numbered, in their order, and they share none, they match by
    position.

    Args:
        frame: The new rows, with their text encoded or not.
        header: A frame with the training features' names.
        unencoded: If `read_table` gave those, its `frame`.
        name: What to call the new rows in a message.
    """
    if unencoded is not None:
        constant = frame.attrs.get("constant", {})  # which the reader of these rows left out
        if back := {c: constant[c] for c in _lacking(frame, unencoded) if c in constant}:
            frame = frame.assign(**back)
    if unencoded is not None and not _lacking(frame, unencoded):
        plain = _as_read(_picked(frame, unencoded), unencoded, name)
        encoded = _encoded(plain, tuple(map(str, header.columns)), name)
        for column, cells in plain.select_dtypes(exclude="category").items():
            require_treated_alike(str(column), cells, unencoded, frame, name)
        return encoded, plain
    if [*map(str, frame.columns)] == [*map(str, header.columns)]:
        return frame, None
    if not _lacking(frame, header):
        return _picked(frame, header), None
    wanted = header if unencoded is None else unencoded
    by_position = any(map(_is_numbered, (frame, wanted))) and not _is_shuffled(frame)
    if len(lacking := _lacking(frame, wanted)) < wanted.shape[1] or not by_position:
        raise ValueError(
            f"The {name} lack the table's columns {lacking}. Give both the same columns, or give "
            "an array to match them by position. If read_table left those out, list them in its "
            "include."
        )
    if frame.shape[1] == wanted.shape[1]:  # so that its text is encoded too
        return matched(frame.set_axis(wanted.columns, axis=1), header, unencoded, name)
    return frame, None


def as_fitted(frame: Any, originals: Any, given: Any) -> Any:
    """A frame for a model on the host, in the form `given` of the table with these `Originals`."""
    if originals is None or originals.contents is None or not originals.contents.is_frame:
        return frame
    plain = originals.unencoded and originals.unencoded.value
    encoded, unencoded = matched(frame, originals.contents.value, plain, "new rows")
    return unencoded if unencoded is not None and given is originals.unencoded else encoded


def require_treated_alike(column: str, cells: Any, table: Any, frame: Any, name: str) -> None:
    """Each file that is read by itself loses its own units and codes, and has its own medians.

    Args:
        column: The name of a feature or of the target.
        cells: Its numbers in the new rows.
        table: The `frame` that `read_table` gave for the training rows.
        frame: That of the new rows, or whatever they were given as.
        name: What to call the new rows in a message.
    """
    import pandas as pd

    ours: Treatment
    theirs: Treatment
    ours, theirs = (
        getattr(e, "attrs", {}).get("treated", {}).get(column, {}) for e in (table, frame)
    )
    if "unit" in ours and theirs.get("unit", ours["unit"]).casefold() != ours["unit"].casefold():
        raise ValueError(
            f"The {name} give {column!r} in {theirs['unit']!r}, and the table in "
            f"{ours['unit']!r}. Convert them, and write the unit alike."
        )
    for code in ours.get("missing", ()):
        value = float(pd.to_numeric(code, errors="coerce"))
        if np.isin(np.asarray(cells, float), [value, float(np.float32(value))]).any():
            raise ValueError(
                f"The {name} have {code} in the column {column!r}, which the table declared "
                f"missing. {_READ_ALIKE}"
            )
    if "imputed" in theirs:
        median = ours.get("imputed", table.rename(columns=str)[column].median())
        if theirs["imputed"] != median:
            raise ValueError(
                f"The {name} have gaps in {column!r} that were filled with their own median, "
                f"{theirs['imputed']:g}, where the table's is {median:g}. Fill that in, or read "
                "both as one table and part them with its select."
            )


def spelt_as(values: Sequence[Any], names: Sequence[str]) -> tuple[str, ...]:
    """Each as the category among `names` that the reader would count it for, if there is one."""
    from jaxstab.tables.coding import same_values
    from jaxstab.tables.raw import number_text

    texts = [number_text(each) if isinstance(each, float) else str(each) for each in values]
    known = set(names)
    spelt: dict[str, str] = {}
    for alike in same_values([*dict.fromkeys([*names, *texts])]).values():
        if len(own := known.intersection(alike)) == 1:
            spelt |= dict.fromkeys(alike, *own)
    return tuple(spelt.get(each, each if each in known else each.strip()) for each in texts)


def _is_numbered(frame: Any) -> bool:
    return not any(isinstance(each, str) for each in frame.columns)


def _is_shuffled(frame: Any) -> bool:
    return _is_numbered(frame) and not frame.columns.is_monotonic_increasing


def _lacking(frame: Any, wanted: Any) -> list[str]:
    held = set(map(str, frame.columns))
    return [each for each in map(str, wanted.columns) if each not in held]


def _picked(frame: Any, wanted: Any) -> Any:
    names = [*map(str, frame.columns)]
    if len(set(names)) < len(names):
        raise ValueError(f"Some of the columns {names} have the same name. Rename them.")
    places = [names.index(each) for each in map(str, wanted.columns)]
    return frame.iloc[:, places].set_axis(wanted.columns, axis=1)


def _as_read(frame: Any, plain: Any, name: str) -> Any:
    """With floats and categories where `plain` has them."""
    frame = frame.copy()
    for column, kind in plain.dtypes.items():
        if not hasattr(kind, "categories"):
            frame[column] = _as_numbers(frame[column], name)
            continue
        if "imputed" in frame.attrs.get("treated", {}).get(str(column), {}):
            raise ValueError(
                f"The {name} have gaps in {column!r} that were filled with a median, where the "
                f'table has categories. Read them with categorical=["{column}"].'
            )
        cells = frame[column].astype("category")
        held = [*cells.cat.categories]
        spelt = dict(zip(held, spelt_as(held, kind.categories), strict=True))
        text = cells.astype(object).map(spelt).astype(object)
        if unknown := sorted(set(text.dropna()) - set(kind.categories)):
            raise ValueError(
                f"The {name} have {unknown[0]!r} in the column {column!r}, where the table has "
                f"only {list(kind.categories)}."
            )
        text = text.fillna("(missing)") if "(missing)" in kind.categories else text
        frame[column] = text.astype(kind)
    return frame


def _as_numbers(cells: Any, name: str) -> Any:
    try:
        return cells.astype(float)
    except (TypeError, ValueError):
        raise ValueError(
            f"The {name} have more than plain numbers in the column {cells.name!r}. {_READ_ALIKE}"
        ) from None


def _encoded(frame: Any, names: tuple[str, ...], name: str) -> Any:
    import pandas as pd

    columns = {}
    for column, cells in frame.items():
        if not hasattr(cells.dtype, "categories"):
            columns[str(column)] = cells
            continue
        values = [*dict.fromkeys([*cells.dtype.categories, "(missing)"])]
        if cells.isna().any() and f"{column}=(missing)" not in names:
            raise ValueError(f"The {name} lack a value in {column!r}, as no row of the table does.")
        text = cells.astype(object).fillna("(missing)")
        columns |= {f"{column}={each}": (text == each).astype(float) for each in values}
    return pd.DataFrame({each: columns[each] for each in names})
