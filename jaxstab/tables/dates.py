"""The column that puts rows in time order, and whether rows depend on their neighbours in it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from jaxtyping import Float64, Int

from jaxstab.scaling import standardized
from jaxstab.tables.cells import without_missing
from jaxstab.tables.data import Dates
from jaxstab.tables.frames import load_frame
from jaxstab.tables.raw import Column, RawTable, words
from jaxstab.tables.screening import are_coded_dates, holds_dates

Times = Float64[np.ndarray, " rows"]  # only their order counts. NaN where a row has none
Readings = dict[str, list[Times]]  # by column, each way in which its cells can be read

_CENTURY = 36525.0 * 86400  # seconds
_HEAD = 50  # cells that show whether a column holds dates
_CLOCK = r"^(?P<day>.*?)(?:(?:^|[,t ]+)(?P<clock>\d\d?:\d\d.*))?$"
# With months cut to three letters, and a space between the parts.
_CERTAIN = ("%Y %m %d", "%Y %m", "%m %Y", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y", "%b %Y")
_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y", "%b %y"), ("%m %d %Y", "%m %d %y")
_YEAR_FIRST = ("%y %m %d",)
_PARTS = ("year", "month", "day", "hour")
_MAY_BE_CODED = re.compile(rf"date|time|created|updated| (at|on)$|^({'|'.join(_PARTS)})$")
# Such a date describes a person or a thing, and does not say when its row was recorded.
_ATTRIBUTE = re.compile(r"birth|\b(dob|born|built|founded)\b")

_FALSE_ALARMS, _LEAST_CORRELATION = 1e-3, 0.1
_FEWEST_ROWS, _FEWEST_STEPS, _MOST_COLUMNS = 20, 10, 16


def in_table(raw: RawTable, columns: list[Column]) -> Readings:
    """The dates among these columns, and in a frame's index."""
    found = _in_columns([*columns, *raw.index])
    return found if raw.axes is None else _in_index(raw.axes[0]) | found


def in_frame(frame: pd.DataFrame) -> Readings:
    found, others = _in_index(frame.index), []
    for place, (label, kind) in enumerate(frame.dtypes.items()):
        name = words(str(label))
        if _are_stamps(kind) and not _ATTRIBUTE.search(name):
            found[str(label)] = [_of_stamps(frame.iloc[:, place])]
        elif kind.kind == "O" or (kind.kind in "iuf" and _MAY_BE_CODED.search(name)):
            head = _column(frame.iloc[:, place].dropna().iloc[:_HEAD])
            if kind.kind != "O" or holds_dates(head):
                others.append(replace(_column(frame.iloc[:, place]), name=str(label)))
    return found | _in_columns(others)


def found_in(readings: Readings, x: Any, y: Any, groups: Any) -> Dates | None:
    """The column by which the rows are sorted, or else along which they depend on each other.

    Args:
        readings: Of the columns that hold dates.
        x: The numeric features, as a matrix that may hold NaN.
        y: The labels as numbers, or None.
        groups: Each row's group as a code, or None.
    """
    judged = []
    for name, each in readings.items():
        for times in _likeliest(each):
            correlation = _dependence(times, x, y, groups)
            said = None
            if correlation is not None:
                said = (
                    f"Rows that are next to each other by {name!r} are not independent: their "
                    f"correlation is {correlation:.2f}."
                )
            is_known = _is_sorted(times) or (said and _one_order(each) and np.isfinite(times).all())
            filled = pd.Series(times).ffill().bfill().to_numpy() if is_known else None
            judged.append(Dates(name, filled, said))
    # Of several, one that orders the rows. Dependence along any of them counts.
    best = max(judged, key=lambda e: (e.times is not None, bool(e.dependence)), default=None)
    dependence = next(filter(None, (each.dependence for each in judged)), None)
    return best and best._replace(dependence=best.dependence or dependence)


def given(values: Any) -> Times:
    """A column of dates or numbers that the user has called the time."""
    series = pd.Series(values)
    if _are_stamps(series.dtype):
        return _of_stamps(series)
    column = replace(_column(series), name="times")
    return named(RawTable([column], np.arange(len(series))), column, column)


def named(raw: RawTable, written: Column, interpreted: Column) -> Times:
    """The same of a file's column, as it is written and with its numbers parsed."""
    written = without_missing(replace(written, categorical=False))
    is_monthly = written.text.to_pandas().dropna().str.fullmatch(r"\d\d?\.(19|20)\d\d").all()
    if not interpreted.is_text.any() and not (is_monthly and written.is_text.any()):
        return interpreted.numbers
    each = _readings(written)
    if (unread := np.isnan(each[0]) & ~written.is_missing).any():
        row = unread.argmax()
        cell = written.text[row].as_py()[:60] if written.is_text[row] else written.numbers[row]
        raise ValueError(
            f"{raw.place(row, written)}: {cell!r} is no date, or is not written like the others. "
            "Write all as 2024-01-31, or all as numbers."
        )
    if not _one_order(each := _likeliest(each)):
        row = int(np.argmax((each[0] != each[1]) & written.is_text))
        raise ValueError(
            f"{raw.place(row, written)}: {written.text[row].as_py()!r} could have the day or the "
            "month first, and the rows are in neither order. Write the dates as 2024-01-31, or "
            "sort the rows by them."
        )
    return each[0]


def _in_columns(columns: list[Column]) -> Readings:
    found, parts = Readings(), {}
    for column in columns:
        name = words(column.name)
        head = replace(column, numbers=column.numbers[:_HEAD], text=column.text[:_HEAD])
        if _ATTRIBUTE.search(name):
            continue
        if holds_dates(head := without_missing(head)) or (
            head.is_missing.all() and holds_dates(without_missing(column))
        ):
            found[column.name] = _readings(without_missing(column), clock_alone=False)
        elif _MAY_BE_CODED.search(name):
            numbers = pd.to_numeric(column.text.to_pandas(), errors="coerce").to_numpy(float)
            numbers = np.where(column.is_number, column.numbers, numbers)
            if len(known := numbers[~np.isnan(numbers)]) and are_coded_dates(name, known):
                found[column.name] = [numbers]
            elif name in _PARTS and len(known) == len(numbers):
                parts[name] = column.name, numbers
    if "year" in parts:
        times = np.sum([parts[e][1] / 100**at for at, e in enumerate(_PARTS) if e in parts], 0)
        # A year that many rows share is more often a feature, as that of a car is.
        if "month" in parts or len(np.unique(times)) == len(times):
            found[parts["year"][0]] = [times]
    return {name: each for name, each in found.items() if np.isfinite(each[0]).mean() > 0.5}


def _in_index(index: pd.Index) -> Readings:
    levels = map(index.get_level_values, range(index.nlevels))
    stamps = (each for each in levels if _are_stamps(each.dtype))
    return {str(each.name or "index"): [_of_stamps(each.to_series())] for each in stamps}


def _column(values: pd.Series) -> Column:
    return load_frame(values.reset_index(drop=True).to_frame("values")).columns[0]


def _are_stamps(kind: Any) -> bool:
    return kind.kind == "M" or isinstance(kind, pd.PeriodDtype)


def _of_stamps(values: pd.Series) -> Times:
    return values.rank(method="dense").to_numpy(float)


def _readings(column: Column, clock_alone: bool = True) -> list[Times]:
    """In seconds, by each order of day, month and year that leaves the fewest cells unread."""
    text = column.text.to_pandas()
    is_plain = not np.isnan(_seconds(text.dropna()[:_HEAD], "ISO8601")).any()
    if is_plain and not np.isnan(plain := _seconds(text, "ISO8601"))[column.is_text].any():
        return [plain]
    parts = pc.extract_regex(pc.utf8_lower(column.text), _CLOCK)
    day, hour = (pc.struct_field(parts, each).to_pandas() for each in ("day", "clock"))
    clock = np.where(hour == "", 0, _seconds("1970-01-01 " + hour, "mixed"))
    if clock_alone and (day.dropna() == "").all():
        return [clock]
    codes, days = pd.factorize(day)
    days = pd.Series(days, dtype=str)
    for pattern, usual in (
        (r"^(\d{4})\W?q([1-4])$", r"\1 \2"),  # a quarter sorts as a month does
        (r"^(mon|tue|wed|thu|fri|sat|sun)\w*|(?<=\d)(st|nd|rd|th)\b|(?<=[a-z]{3})[a-z]+", ""),
        (r"\W+", " "),
    ):
        days = days.str.replace(pattern, usual, regex=True).str.strip()
    with_year = days.str.replace(r"^([a-z]+ \d\d?)$", r"\1 2000", regex=True)  # Jan 24 may be a day
    day_first, month_first, year_first = (
        np.append(np.fmin.reduce([_seconds(each, f) for f in (*_CERTAIN, *forms)]), np.nan)[codes]
        + clock
        for each, forms in ((days, _DAY_FIRST), (with_year, _MONTH_FIRST), (days, _YEAR_FIRST))
    )
    fewest = min(np.isnan(each).sum() for each in (day_first, month_first, year_first))
    found = [each for each in (day_first, month_first) if np.isnan(each).sum() == fewest]
    # Days that are read as years would spread over three decades.
    is_likely = all(_span(year_first) < _span(each) for each in found)
    return found + [year_first] * bool(np.isnan(year_first).sum() == fewest and is_likely)


def _seconds(text: pd.Series, form: str) -> Times:
    codes, cells = pd.factorize(text)
    stamps = pd.to_datetime(cells, format=form, utc=True, errors="coerce")
    seconds = (stamps - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta("1s")
    if "%y" in form and len(years := np.unique(stamps.year.dropna())):
        # 59 is read as 2059 and 69 as 1969. The series ends before the longest gap in a century.
        last = years[np.diff(years, append=years[0] + 100).argmax()]
        seconds = seconds - (stamps.year > last) * _CENTURY
    return np.append(seconds, np.nan)[codes]


def _span(times: Times) -> float:
    return np.fmax.reduce(times) - np.fmin.reduce(times)


def _is_sorted(times: Times) -> bool:
    """Either way round."""
    steps = np.diff(times[~np.isnan(times)])
    return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))


def _likeliest(readings: list[Times]) -> list[Times]:
    return [*filter(_is_sorted, readings)] or readings


def _one_order(readings: list[Times]) -> bool:
    first, *others = (np.argsort(each, kind="stable") for each in readings)
    return all((each == first).all() for each in others)


def _dependence(times: Times, x: Any, y: Any, groups: Any) -> float | None:
    """The strongest correlation between neighbours in time, if chance cannot explain it."""
    # Rows of one time are taken in a random order, since a file is often sorted by its labels.
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(times)))
    if groups is not None:  # whose rows are alike, and stay together anyway
        rows = rows[np.unique(groups[rows], return_index=True)[1]]
    if len(rows) < _FEWEST_ROWS:
        return None
    signals, found = _signals(x[rows], None if y is None else y[rows]), []
    for order in _series(times[rows], rows):
        series = signals[order] - signals[order].mean(0)
        products = (series[1:] * series[:-1]).reshape(order[1:].size, signals.shape[1])
        variance, total = np.square(series).mean((0, 1)), products.sum(0)
        # The first is right for noise that comes in bursts, and the second for a rare class.
        noise = np.sqrt(np.maximum(np.square(products).sum(0), len(products) * variance**2))
        limit = NormalDist().inv_cdf(1 - _FALSE_ALARMS / 4 / max(1, len(total)))
        # Taking a short series' own mean out of it makes the correlation negative.
        evidence = np.abs(total) if order.shape[1] == 1 else total
        found += [*(total / len(products) / np.maximum(variance, 1e-12))[evidence > limit * noise]]
    strongest = float(max(found, key=abs, default=0))
    return max(-1.0, min(strongest, 1.0)) if abs(strongest) >= _LEAST_CORRELATION else None


def _series(times: Times, rows: Int[np.ndarray, " rows"]) -> Iterator[Int[np.ndarray, "steps k"]]:
    """All rows as one series. If each time has k rows, as k shops would give, also as k series."""
    yield np.argsort(times, kind="stable")[:, None]
    counts = np.unique(times, return_counts=True)[1]
    if len(counts) >= _FEWEST_STEPS and counts.min() == counts.max() > 1:
        yield np.lexsort((rows, times)).reshape(len(counts), -1)


def _signals(x: Any, y: Any) -> Float64[np.ndarray, "rows signals"]:
    """The labels, what a linear fit leaves of them, and that times each feature.

    The last shows a slope that drifts. The features count by themselves only where there are no
    labels, since a month or an age follows the date in any table.
    """
    most = min(_MOST_COLUMNS, len(x) // 10)
    x = _tamed(x[:, :: max(1, -(-x.shape[1] // most))])
    if y is None:
        return x
    y, design = y.reshape(len(y), -1)[:, :most].astype(float), np.c_[x, np.ones(len(x))]
    left = y - design @ np.linalg.lstsq(design, y, rcond=None)[0]
    left = _tamed(left * (left.std(0) > 1e-6 * y.std(0)))
    return np.hstack([_tamed(y), left, _tamed(x * left[:, :1] if left.size else left)])


def _tamed(values: Any) -> Float64[np.ndarray, "rows columns"]:
    """Standardized, with gaps filled and far-out cells drawn in, and without constant columns."""
    if not (known := np.isfinite(values)).any():
        return values[:, :0]
    values = np.where(known, values, np.nan)[:, known.any(0)]
    low, middle, high = np.nanquantile(values, [0.005, 0.5, 0.995], axis=0)
    return standardized(np.where(np.isnan(values), middle, values).clip(low, high)[:, low < high])
