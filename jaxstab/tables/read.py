"""The public entry point."""

import difflib
import numbers
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from jaxstab.checks import flag, listed, one_of
from jaxstab.tables.data import TableData

if TYPE_CHECKING:
    import pandas as pd

_RULES = ("error", "drop", "impute", "keep")


def read_table(
    source: "str | os.PathLike[str] | pd.DataFrame",
    target: str | int,
    *,
    header: bool | None = None,
    names: Iterable[str] | None = None,
    features: Iterable[str | int] | None = None,
    include: Iterable[str | int] = (),
    exclude: Iterable[str | int] = (),
    categorical: Iterable[str | int] = (),
    group: str | int | bool | None = None,
    time: str | int | bool | None = None,
    task: str | None = None,
    missing: str | float | Iterable[Any] = "error",
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> TableData:
    """Read a table as features and a target. The result's `notes` say what was inferred.

    Columns are given by name, in any letter case, or by position (0 is the first, -1 the last).

    Args:
        source: A pandas or polars DataFrame, or a file, which may be compressed: CSV, TSV, columns
            set apart by spaces, ARFF, LIBSVM, JSON Lines, Parquet, Feather, xlsx, Stata, SPSS, SAS,
            .npy or .npz.
        target: The column to predict.
        header: Whether a text file or sheet has a row of column names. By default the rows show it.
            Without one, the columns are x0, x1, ….
        names: A name for each column, in place of those that it has.
        features: Exactly the columns to use, even if they look like identifiers or dates. By
            default, all others that do not.
        include: Columns to use as they are, though they look like identifiers or dates, or seem to
            hold a code for missing values.
        exclude: Columns to leave out.
        categorical: Columns in which each value, exactly as written, is a category.
        group: The column that says whose row each is, such as a patient's identifier. It is no
            feature, and gives the result's `groups`. By default, an identifier that repeats, or
            else many copies of rows stay together. False says that the rows are independent.
        time: The column of dates or numbers that puts the rows in order. It is no feature, and a
            `Table` of the result is `ordered`. False says that their order does not matter. By
            default, rows that depend on their neighbours by a date must be called one or the other.
        task: "classification" or "regression". By default it is inferred from the target.
        missing: What to do about missing cells: "error" refuses them, "drop" drops their rows,
            "impute" fills in the column's median, and "keep" leaves NaN. A list may add the codes
            that stand for a missing value: `["drop", -999, {"age": [98, 99]}]`.
        sheet: The sheet of a workbook. By default, the one that has the target.
        decimal: The decimal mark, "." or ",". By default the numbers show which it is.
        encoding: That of the file's text. By default UTF-8, UTF-16 or Windows-1252, as it shows.

    Returns:
        A `TableData`, with `x`, `y`, `feature_names` and `classes`. `Table` takes it as it is.

    Raises:
        ValueError: The table is unreadable or ambiguous. The message says where, and the fix.

    Examples:
        >>> import pandas as pd
        >>> pets = pd.DataFrame({"mass": [4.1, 30.5, 3.2], "kind": ["cat", "dog", "cat"]})
        >>> pets.to_csv("pets.csv", index=False)
        >>> data = js.read_table("pets.csv", target="kind")
        >>> data.feature_names, data.classes, data.y.tolist()
        (('mass',), ('cat', 'dog'), [0.0, 1.0, 0.0])
    """
    # Imported here so that only those who read a table wait for pandas and pyarrow to load.
    from jaxstab.tables.assemble import assemble
    from jaxstab.tables.sources import load

    rule, codes = _rule_and_codes(missing)
    try:
        "".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, UnicodeError):
        raise ValueError(f'Unknown encoding {encoding!r}. Name one such as "cp1252".') from None
    if task is not None:
        one_of("task", task, ("classification", "regression"))
    if decimal is not None:
        one_of("decimal", decimal, (".", ","))
    name = _column_key("target", target)
    header = None if header is None else flag("header", header)
    # With `names`, the target's name says nothing of the file, where it might be a value.
    sought = name if names is None else ""
    raw = load(source, sought, header, None if sheet is None else str(sheet), encoding)
    if names is not None:
        raw.rename(_column_keys("names", names))
    return assemble(
        raw,
        name,
        features=None if features is None else _column_keys("features", features),
        include=_column_keys("include", include),
        exclude=_column_keys("exclude", exclude),
        categorical=_column_keys("categorical", categorical),
        group=group if group is None or group is False else _column_key("group", group),
        time=time if time is None or time is False else _column_key("time", time),
        task=task,
        missing=rule,
        codes=codes,
        decimal=decimal,
    )


def _rule_and_codes(missing: Any) -> tuple[str, list[tuple[str | None, str]]]:
    """The rule in `missing`, and each code with its column, which is None for all of them."""
    rules, codes = [], []
    for item in _listed("missing", missing):
        if isinstance(item, str) and difflib.get_close_matches(item.lower(), _RULES, cutoff=0.7):
            rules.append(one_of("missing", item, _RULES))
            continue
        for key, values in item.items() if isinstance(item, Mapping) else [(None, item)]:
            for code in _listed("missing", values):
                if isinstance(code, bool) or not isinstance(code, str | numbers.Real):
                    raise ValueError(f"missing takes a rule, numbers and texts, not {code!r}.")
                codes.append((None if key is None else _column_key("missing", key), str(code)))
    if len(set(rules)) > 1:
        raise ValueError(f"missing takes one rule, but has {rules[0]!r} and {rules[-1]!r}.")
    return rules[0] if rules else "error", codes


def _column_key(option: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Integral):
        raise ValueError(f"{option} takes a column's name or position, not {value!r}.")
    return str(value)


def _column_keys(option: str, values: Any) -> list[str]:
    return [_column_key(option, value) for value in _listed(option, values)]


def _listed(option: str, values: Any) -> list[Any]:
    is_one = isinstance(values, str | Mapping) or not isinstance(values, Iterable)
    return [values] if is_one else listed(option, values, 10**6)
