"""The axes of a sweep, and the points that they span."""

import collections
import dataclasses
import itertools
import math
import numbers
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxstab import checks
from jaxstab.engine import hardware
from jaxstab.results.display import brief, within
from jaxstab.results.estimates import COLUMNS

Axes = Mapping[Any, Iterable[Any]]
Label = str | int | float | bool | None

SCORED_BY = "scored_by"  # the column beside the axes that names a cell's loss

_MOST_CELLS = 10**6
_LEAST_BYTES_PER_CELL = 5000


def log_range(first: float, last: float, count: int) -> list[Any]:
    """`count` values from `first` to `last`, evenly spaced on a logarithmic scale.

    If both ends are integers, the values are rounded to integers, as `n` and `steps` need.

    Args:
        first: The first value, above 0.
        last: The last value, above 0.
        count: How many values, at least 2.

    Returns:
        The values in a list, to use as an axis of `sweep`.

    Examples:
        >>> js.log_range(0.01, 1.0, 3), js.log_range(100, 1000, 3)
        ([0.01, 0.1, 1.0], [100, 316, 1000])
    """
    ends = [checks.real_number("Each end of log_range", end, above=0) for end in (first, last)]
    count = checks.whole_number("The count of log_range", count, least=2, most=_MOST_CELLS)
    spaced = np.geomspace(ends[0], ends[1], count).tolist()
    if not all(isinstance(end, numbers.Integral) for end in (first, last)):
        # Rounded so that every machine, and a finer range that holds them, gives the same values.
        return [float(f"{value:.12g}") for value in spaced]
    whole = [round(value) for value in spaced]
    if len(set(whole)) < count:
        raise ValueError(
            f"log_range({first}, {last}, {count}) rounds to only {len(set(whole))} different "
            f"integers. Lower the count, or write {float(first)} for values that need not be whole."
        )
    return whole


@dataclasses.dataclass(frozen=True)
class Labelled:
    """A value of an axis, under a label of the user's choice."""

    label: Any
    value: Any


class Point(NamedTuple):
    """One cell's value on each axis: as it was given, and as it stands in a result row."""

    values: dict[str, Any]
    labels: dict[str, Label]


@dataclasses.dataclass(frozen=True)
class Grid:
    """Every combination of one step from each dimension. A dimension has one or more axes."""

    dimensions: tuple[tuple[Point, ...], ...] = ()

    @classmethod
    def of(cls, axes: Axes) -> "Grid":
        """From {name: values}, where a tuple of names takes tuples of values."""
        if not isinstance(axes, Mapping):
            raise ValueError(
                f'axes must be a dict, such as {{"n": [100, 200]}}; got {type(axes).__name__}.'
            )
        listed = {names: _listed(names, values) for names, values in axes.items()}
        if (cells := math.prod(map(len, listed.values()))) > _MOST_CELLS:
            raise _too_many(f"This grid has {cells:,} cells")
        if (needed := cells * _LEAST_BYTES_PER_CELL) > (free := hardware.free_host_memory()):
            raise ValueError(
                f"The {cells:,} cells of this grid need over {needed / 1e9:,.1f} GB of memory, and "
                f"{free / 1e9:,.1f} GB is free. Use fewer values, or let some axes move together."
            )
        every = [name for key in listed for name in (key if isinstance(key, tuple) else (key,))]
        grid = cls(tuple(_dimension(names, values, every) for names, values in listed.items()))
        for name, count in collections.Counter(itertools.chain(*grid.names)).items():
            if count > 1:
                raise ValueError(f"The axis {name!r} is given twice.")
            if name in (*COLUMNS, "error", "trial", SCORED_BY):
                raise ValueError(f"{name!r} cannot be an axis: it is a column of the results.")
        return grid

    @property
    def names(self) -> list[list[str]]:
        """The axes of each dimension."""
        return [list(steps[0].values) for steps in self.dimensions]

    def __iter__(self) -> Iterator[Point]:
        for steps in itertools.product(*self.dimensions):
            yield Point(
                {name: value for step in steps for name, value in step.values.items()},
                {name: label for step in steps for name, label in step.labels.items()},
            )


def place(labels: Mapping[str, Label]) -> str:
    """A point, as a message names it."""
    return ", ".join(f"{name} = {label}" for name, label in labels.items())


def _listed(key: Any, values: Any) -> Collection[Any]:
    """No more values are read than a sweep can hold: they may have no end."""
    names = key if isinstance(key, tuple) else (key,)
    if not names or not all(isinstance(name, str) and all(name.split(".")) for name in names):
        raise ValueError(f'An axis needs a name such as "n" or "learner.k"; got {key!r}.')
    title = " and ".join(names)
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ValueError(f"The axis {title} needs a list of values; got {brief(values)}.")
    if any(name.count(".") >= checks.MOST_LEVELS for name in names):
        raise ValueError(f"The axis {title[:40]}… is nested too deeply to name a setting.")
    is_sized = isinstance(values, Collection) and not isinstance(values, range)
    listed: Any = values if is_sized else [*itertools.islice(values, _MOST_CELLS + 1)]
    if len(listed) > _MOST_CELLS:
        raise _too_many(f"The axis {title} has over {_MOST_CELLS:,} values")
    if isinstance(listed, Mapping | list | tuple) and checks.is_too_deep(listed):
        raise ValueError(f"A value of the axis {title} is nested too deeply, or holds itself.")
    return listed


def _too_many(count: str) -> ValueError:
    return ValueError(
        f"{count}, and a sweep holds at most {_MOST_CELLS:,} cells. Use fewer values, as "
        "log_range gives, or let some axes move together."
    )


def _dimension(key: Any, values: Any, axes: Sequence[str]) -> tuple[Point, ...]:
    """A label leaves out the fields that others of the `axes` set, which it would contradict."""
    names = key if isinstance(key, tuple) else (key,)
    title = " and ".join(names)
    if isinstance(values, Mapping) and len(names) == 1:
        rows: list[tuple] = [(Labelled(*each),) for each in values.items()]
    else:
        rows = [_row(names, value) if isinstance(key, tuple) else (value,) for value in values]
    if not rows:
        raise ValueError(f"The axis {title} has no values.")
    columns = zip(names, zip(*rows, strict=True), strict=True)
    labels = [_labels(column, within(name, axes)) for name, column in columns]
    steps = list(zip(*labels, strict=True))
    if len({*steps}) < len(steps):
        steps = list(zip(*map(_with_types, labels), strict=True))
    for step, count in collections.Counter(steps).items():
        if count > 1:
            repeated = place(dict(zip(names, step, strict=True)))
            raise ValueError(f"{repeated} is listed {count} times. List each value once.")
    return tuple(
        Point(dict(zip(names, map(_plain, row), strict=True)), dict(zip(names, step, strict=True)))
        for row, step in zip(rows, steps, strict=True)
    )


def _row(names: tuple[str, ...], values: Any) -> tuple[Any, ...]:
    row = tuple(values) if isinstance(values, tuple | list | np.ndarray) else ()
    if len(row) != len(names):
        raise ValueError(
            f"{' and '.join(names)} move together, so each step needs {len(names)} values, as "
            f"zip gives them; got {brief(values)}."
        )
    return row


def _labels(values: Iterable[Any], without: Sequence[str]) -> list[Label]:
    """A label for each value. Different objects that print alike are numbered."""
    alike: dict[Label, list[Any]] = collections.defaultdict(list)
    labels: list[Label] = []
    for value in values:
        label = label_of(value, without)
        if isinstance(label, str) and not isinstance(value, str | float | Labelled):
            if not any(_is_same(value, other) for other in alike[label]):
                alike[label].append(value)
            rank = [_is_same(value, other) for other in alike[label]].index(True)
            label = f"{label} #{rank + 1}" if rank else label
        labels.append(label)
    return labels


def _with_types(labels: list[Label]) -> list[Label]:
    """1 and 1.0 can be different settings, which no column of numbers tells apart."""
    types = collections.Counter(label for label, _ in {(each, type(each)) for each in labels})
    return [f"{each} ({type(each).__name__})" if types[each] > 1 else each for each in labels]


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (
        isinstance(first, dict | list) and label_of(first) == label_of(second)
    )


def label_of(value: Any, without: Sequence[str] = ()) -> Label:
    value = _plain(value.label if isinstance(value, Labelled) else value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no such number
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        kept = (key for key in value if key not in ("type", *without))
        fields = ", ".join(f"{key}={label_of(value[key], within(key, without))}" for key in kept)
        kind = "" if "type" in without else value.get("type", "")
        return f"{kind}({fields})" if fields else str(kind or "{}")
    if isinstance(value, list):
        return f"[{', '.join(str(label_of(each, without)) for each in value)}]"
    return brief(value, without)


def _plain(value: Any) -> Any:
    """A NumPy or JAX scalar as Python's, so that it compiles and is stored like any other."""
    value = value.value if isinstance(value, Labelled) else value
    return value.item() if getattr(value, "shape", None) == () else value
