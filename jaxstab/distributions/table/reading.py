"""Reads the parts of a table, in whatever form they are given: features, labels and groups."""

import dataclasses
import functools
import itertools
from typing import Any

import numpy as np
from jaxtyping import Float, Int, PyTree

from jaxstab.distributions.rows import in_own_type, is_tree, leaves_as_arrays, numeric, unmasked
from jaxstab.hosted.contents import Contents, Held, is_sparse
from jaxstab.identity.digests import Digested, digest
from jaxstab.scaling import Scaling
from jaxstab.tables.data import Dates, TableData

Names = tuple[Any, ...]

_MOST_DENSE = 2**25  # entries of sparse rows that a JAX learner is given as an array
_FLOATS = np.dtype(np.float32), np.dtype(np.float64)
_ON_HOST = "or use a learner that fits on the host, such as Sklearn"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Metadata(Digested):
    """How a table's rows were given. What the host needs of it is in the table's `Originals`.

    Attributes:
        header: A frame with the features' names and dtypes, and no rows.
        index: What each row is known by: a frame's index, or its line in a file.
        contents: The features as they were given, unless `x` and `header` can rebuild them.
        unencoded: What `read_table` gave as its `frame`.
        labels: The user's own label for each class, if those are not 0, 1, 2, ….
        recoded: Whether `y` was given as numbers, and those are now in `labels`.
        implied: Whether `y` was converted for one experiment, and is put back for another.
        regression: Whether `read_table` took the labels for regression targets.
        categorical: Whether `y` was given as a pandas categorical.
        identifier: The name of the column by which the rows were found to be grouped.
        copies: Whether the groups are copies of a row, on which the first note is.
        group_labels: The user's own label for each group, as an array that a file can hold.
        independent: Whether the user has said that no column is an identifier.
        repeats: Whether an identifier repeats, also if rows in time order are not grouped by it.
        narrowed: Whether identifiers or dates were taken out of the frame that was given.
        unscreened: Whether a frame was given that nobody has searched for missing-value codes.
        target: The name of the labels' column.
        dates: Those that came with the rows. They have no `dependence` if the user has denied it.
        source: If `x` is the plain array of what `read_table` gave, that, and any scaling since.
        notes: What was inferred, encoded or left out as the rows were read.
        first_id: The id of the first row. New rows for a learner on the host follow the table's.
    """

    header: Any = None
    index: Any = None
    contents: Contents | None = None
    unencoded: Contents | None = None
    labels: tuple[Any, ...] | None = None
    recoded: bool = False
    implied: bool = False
    regression: bool = False
    categorical: bool = False
    identifier: str | None = None
    copies: bool = False
    group_labels: Any = None
    independent: bool = False
    repeats: bool = False
    narrowed: bool = False
    unscreened: bool = False
    target: str | None = None
    dates: Dates | None = None
    source: tuple[TableData, Scaling | None] | None = None
    notes: tuple[str, ...] = ()
    first_id: int = 0

    @functools.cached_property
    def digest(self) -> str:
        return digest([self.columns, repr(self.labels), self.recoded, self.implied, self.first_id])

    @property
    def columns(self) -> tuple[str, ...] | None:
        return None if self.header is None else tuple(map(str, self.header.columns))

    @property
    def as_read(self) -> Any:
        """The `frame` of `read_table`, if the rows came from that."""
        return self.source[0].frame if self.source else self.unencoded and self.unencoded.value

    def replace(self, **changes: Any) -> "Metadata":
        return dataclasses.replace(self, **changes)

    def given(self, x: PyTree) -> Contents | None:
        """The table's features as they were given, unless they were plain arrays."""
        if isinstance(x, Held):
            return x.contents
        if self.contents is not None or self.header is None:
            return self.contents
        import pandas as pd

        frame = pd.DataFrame(np.array(x), self.index).astype(dict(enumerate(self.header.dtypes)))
        return Contents(frame.set_axis(self.header.columns, axis=1))


def read_features(
    x: Any, rows: int | None, keep_dtype: bool, before: Metadata | None
) -> tuple[PyTree, Metadata]:
    """What JAX holds of `x`, and the rest. `before` is from any table that is being copied."""
    if isinstance(x, Held):
        return x, before or Metadata(contents=x.contents)
    if is_sparse(x):
        contents = _sparse(x)
        return Held.of(contents), Metadata(contents=contents)
    if is_tree(x, rows):
        return leaves_as_arrays(x), Metadata()
    if hasattr(x, "iloc") and x.ndim == 2:
        return _frame(x, keep_dtype)
    metadata = Metadata(index=x.index if hasattr(x, "iloc") else None)
    if (held := _not_numbers(unmasked(x))) is not None:
        return Held.of(held), metadata.replace(contents=held)
    array = as_array(x, keep_dtype)
    return array, before if before is not None and _describes(before, array) else metadata


def as_array(x: Any, keep_dtype: bool) -> np.ndarray:
    array = numeric("x", x.toarray() if is_sparse(x) else x)
    array = array[:, None] if array.ndim == 1 else array
    if keep_dtype:
        return in_own_type("x", array)
    is_large = array.dtype.kind in "iu" and np.abs(array, dtype=float).max() > 2**24
    return array.astype(
        np.float64 if is_large or array.dtype == np.float64 else np.float32, copy=False
    )


def _sparse(x: Any) -> Contents:
    if x.ndim != 2 or 0 in x.shape:
        raise ValueError(f"Sparse x must have rows and columns, but its shape is {x.shape}.")
    matrix, obstacle = x.tocsr(copy=True), None
    matrix.sum_duplicates()
    if np.isinf(matrix.data).any():
        raise ValueError("x holds an infinite value. Drop that row or fill the value in.")
    if np.isnan(matrix.data).any():
        obstacle = f"x holds NaN. Fill those values in, {_ON_HOST} with an imputer."
    elif x.shape[0] * x.shape[1] > _MOST_DENSE:
        obstacle = _too_large(x.shape)
    return Contents(matrix, obstacle)


def _too_large(shape: tuple[int, int]) -> str:
    return (
        f"x is sparse, and as an array its {shape[0]:,} × {shape[1]:,} entries would take "
        f"{4 * shape[0] * shape[1] / 1e9:,.1f} GB. Give x.toarray() or fewer columns, {_ON_HOST}."
    )


def _frame(frame: Any, keep_dtype: bool) -> tuple[PyTree, Metadata]:
    metadata = Metadata(header=frame.iloc[:0].copy(), index=frame.index)
    if (obstacle := _obstacle_in(frame)) is not None:
        contents = Contents(frame.copy(), obstacle)
        return Held.of(contents), metadata.replace(contents=contents)
    array = as_array(frame, keep_dtype)
    rebuilt = all(isinstance(each, np.dtype) and each.kind in "biuf" for each in frame.dtypes)
    if rebuilt and max(-float(array.min()), float(array.max())) < 2**53:
        return array, metadata
    return array, metadata.replace(contents=Contents(frame.copy()))


def _obstacle_in(frame: Any) -> str | None:
    if frame.size > _MOST_DENSE and any(hasattr(each, "fill_value") for each in frame.dtypes):
        return _too_large(frame.shape)
    for place, kind in enumerate(frame.dtypes):
        if kind.kind not in "biuf" and not _converts(frame.iloc[:, place].dropna().astype(object)):
            what = "dates" if kind.kind in "mM" else "text"
            return (
                f"The column {frame.columns[place]!r} holds {what}. Encode it, as "
                f"jaxstab.read_table does, {_ON_HOST} with an encoder."
            )
    if (missing := frame.isna().to_numpy()).any():
        row, column = np.argwhere(missing)[0].tolist()
        return _missing(f"row {row}, column {column} ({frame.columns[column]!r})")
    return None


def _not_numbers(x: Any) -> Contents | None:
    """An array that holds text or NaN. None for plain numbers, and for what is no table at all."""
    try:
        is_text = type(x) in (list, tuple) and len(x) > 0 and isinstance(x[0], str)
        array = np.asarray(x, object if is_text else None)  # NumPy pads text to the longest
    except ValueError:
        return None
    if array.ndim == 0 or array.size == 0 or array.dtype.kind not in "fOUST":
        return None
    if array.dtype.kind != "f" and not _converts(array):
        if not any(isinstance(each, str | bytes) for each in array.flat):
            return None
        obstacle = f"x holds text. Encode it, as jaxstab.read_table does, {_ON_HOST}."
        return Contents(np.array(x, object), obstacle)
    array = array if array.dtype.kind == "f" else array.astype(object).astype(np.float64)
    if not np.isnan(array.min()):
        return None
    row, *column = np.argwhere(np.isnan(array))[0].tolist()
    numeric("x", np.where(np.isnan(array), 0, array))  # which refuses infinity
    where = f"row {row}" + (f", column {', '.join(map(str, column))}" if column else "")
    return Contents(array.reshape(len(array), -1).astype(np.float64), _missing(where))


def _missing(where: str) -> str:
    return (
        f"x holds NaN at {where}, counting from 0. Drop that row or fill the value in, {_ON_HOST} "
        "with an imputer."
    )


def _converts(values: Any) -> bool:
    try:
        np.asarray(values).astype(object).astype(np.float64)
    except (TypeError, ValueError):
        return False
    return True


def _describes(metadata: Metadata, x: np.ndarray) -> bool:
    if metadata.contents is not None:
        own = metadata.contents
        is_alike = own.obstacle is None and own.value.shape == x.shape
        return is_alike and np.array_equal(as_array(own.value, False), x)
    if metadata.index is None or len(metadata.index) != len(x):
        return False
    if metadata.header is None:
        return True
    kinds = metadata.header.dtypes
    return x.shape[1:] == (len(kinds),) and all(
        np.array_equal(x[:, place].astype(kind), x[:, place]) for place, kind in enumerate(kinds)
    )


def read_labels(given: Any) -> tuple[np.ndarray, Names | None]:
    """Labels as numbers, and the classes' names if they were text or have an order of their own."""
    coded, names = _code_text(given)
    y = numeric("y", coded)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    small_integers = y.dtype.kind in "biu" and np.abs(y, dtype=float).max() < 2**24
    y = y.astype(np.int32 if small_integers else np.float64)
    given = given.to_pandas() if hasattr(given, "to_pandas") and y.ndim == 1 else given
    given = given.iloc[:, 0] if hasattr(given, "iloc") and given.shape[1:] == (1,) else given
    if getattr(getattr(given, "dtype", None), "ordered", False):
        places = np.asarray(getattr(given, "array", given).codes)
        _, first, codes = np.unique(places, return_index=True, return_inverse=True)
        if (np.diff(values := y[first]) < 0).any():
            held = values if names is None else np.array(names, object)[values]
            return codes.astype(np.int32), tuple(held.tolist())
    return y, names


def is_categorical(y: Any) -> bool:
    """Of a series, or of the first column of a frame."""
    is_frame = hasattr(y, "iloc") and y.ndim == 2 and y.shape[1] > 0
    return hasattr(getattr(y.iloc[:, 0] if is_frame else y, "dtype", None), "categories")


def as_codes(y: np.ndarray, most: int) -> tuple[np.ndarray, Names] | None:
    """Numbers as classes, if they are any two values, or up to `most` whole ones."""
    if y.ndim > 1:
        return None
    values, codes = np.unique(y, return_inverse=True)
    if len(values) != 2 and not (2 < len(values) <= most and (values % 1 == 0).all()):
        return None
    return codes.astype(np.int32), tuple(values.tolist())


def as_written(names: Names) -> Names:
    """The names of a file's classes, as numbers if they all are whole ones."""
    try:
        numbers = tuple(map(int, names))
    except ValueError:
        return names
    return numbers if len(set(numbers)) == len(names) else names


def _code_text(y: Any) -> tuple[Any, Names | None]:
    """Text, or the bins of `pandas.cut`, as class numbers and names. Other labels pass through."""
    labels = np.asarray(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)
    if labels.dtype.kind not in "OUS":
        return y, None
    if bins := tuple(kind for kind in {*map(type, labels.flat)} if kind.__name__ == "Interval"):
        labels = np.frompyfunc(lambda e: str(e) if isinstance(e, bins) else e, 1, 1)(labels)
    is_text = np.array([isinstance(each, str | bytes) for each in labels.flat])
    if is_text.all():
        names, codes = np.unique(labels, return_inverse=True)
        return codes.reshape(labels.shape), tuple(names.tolist())
    others = labels.ravel()[~is_text]
    if is_text.any() and str(others[0]) in ("None", "nan", "<NA>"):
        row = np.unravel_index(is_text.argmin(), labels.shape)[0]
        raise ValueError(f"y has no label at row {row}, counting from 0. Drop that row.")
    return y, None


def group_codes(given: Any, rows: int) -> tuple[Int[np.ndarray, " rows"], np.ndarray]:
    """Each row's group as 0, 1, 2, …, in sorted order, and what each was given as."""
    import pandas as pd

    values = np.asarray(given, dtype=object if isinstance(given, list | tuple) else None)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != (rows,):
        named = " Give the column itself, not its name." if isinstance(given, str) else ""
        raise ValueError(
            f"groups has shape {values.shape}. Give one for each of the {rows:,} rows.{named}"
        )
    codes, labels = pd.factorize(values, sort=True)
    if codes.min() < 0:
        raise ValueError(
            f"groups has no value at row {codes.argmin()}, counting from 0. Drop that row, or give "
            "it a group of its own."
        )
    if values.dtype.kind in "OUT":
        from jaxstab.tables.identifiers import one_spelling

        codes, labels = one_spelling(codes, pd.Series(labels, dtype=object))
    return codes.astype(np.int32), np.asarray(labels)


def storable(labels: np.ndarray) -> np.ndarray:
    """Without Python objects: those that are no numbers become text."""
    import pandas as pd

    labels = np.asarray(pd.Index(labels, tupleize_cols=False).infer_objects())
    return np.array([*map(str, labels)]) if labels.dtype == object else labels


def find_identifiers(
    frame: Any, y: np.ndarray | None, grouped: bool = False
) -> tuple[Any, Any, tuple[str, ...], bool]:
    """The frame without its identifiers, the one that groups it, notes, and whether any repeats.

    With `grouped` the user has given the groups, so no identifier is taken for those.
    """
    from jaxstab.tables import frames, identifiers
    from jaxstab.tables.raw import Column

    places = [
        at
        for at, name in enumerate(frame.columns)
        if identifiers.names_unit(str(name)) or _may_identify(frame, at)
    ]
    levels = frames.index_levels(frame)
    named_index = any(each.name is not None for each in levels)
    if not places and not named_index:
        return frame, None, (), False
    raw = frames.load_frame(frame.iloc[:, places])
    target = None if y is None or y.ndim > 1 else Column.of_numbers("", y.astype(float))
    candidates = list(raw.columns)
    # Measurements name nobody, but show whether rows are alike, and whether they are mere copies.
    floats = np.setdiff1d(np.flatnonzero(frame.dtypes.isin(_FLOATS)), places)
    floats = floats[: identifiers.MOST_COMPARED]
    raw.columns += [Column.of_numbers("measured", frame.iloc[:, at]) for at in floats]
    found = identifiers.find(raw, candidates, set(), None if grouped else target)
    column, doubt = (None, None) if grouped else identifiers.choose_group(found)
    if doubt is not None:
        raise ValueError(
            f"The column {doubt.reason} If several rows are of one person or unit, take it out of "
            "x and give it, filled in, as groups= to Table. If the rows are independent, take it "
            "out of x, or give Table groups=False."
        )
    groups, notes, dropped = None, [], []
    if column is not None:
        if column in raw.index:
            groups = next(each for each in levels if str(each.name) == column.name)
        else:
            dropped.append(places[raw.columns.index(column)])
            groups = frame.iloc[:, dropped[0]]
        notes.append(
            f"Rows that share a {column.name!r} stay together: {len(groups):,} rows in "
            f"{len(group_codes(groups, len(groups))[1]):,} groups, and a sample's size counts "
            "groups. It is no feature. If the rows are independent, give Table groups=False."
        )
    others = [each for each in found if each.column is not column and each.column in raw.columns]
    # The code of a kind or a place, which repeats, is left for the user's own encoder.
    others = [each for each in others if each.unit != "no" or each.is_distinct]
    if len(dropped) + len(others) < frame.shape[1]:
        dropped += [places[raw.columns.index(each.column)] for each in others]
        fix = "read the frame with read_table's include=" if grouped else "give Table groups=False"
        notes += [
            f"Left out {each.column.name!r}, which {each.reason}. To use it, {fix}."
            for each in others
        ]
    if dropped:
        frame = frame.iloc[:, [at for at in range(frame.shape[1]) if at not in dropped]]
    return frame, groups, tuple(notes), any(each.repeats() for each in found)


def find_dates(given: Any, is_frame: bool, y: np.ndarray | None, groups: Any) -> Dates | None:
    """In the index of a pandas object, or in its columns if it is the frame of features."""
    import pandas as pd

    from jaxstab.tables import dates

    frame = given if is_frame else pd.DataFrame(index=given.index)
    if not (found := dates.in_frame(frame)):
        return None
    numeric = [kind.kind in "biuf" and not hasattr(kind, "fill_value") for kind in frame.dtypes]
    x = frame.iloc[:, np.flatnonzero(numeric)].to_numpy(float, na_value=np.nan)
    return dates.found_in(found, x, y, None if groups is None else group_codes(groups, len(x))[0])


def time_ranks(given: Any, dates: Dates | None, rows: int) -> Int[np.ndarray, " rows"] | None:
    """Each row's time as 0, 1, 2, …, from those given or else found. None if it is its position."""
    if given is None and dates is not None and (given := dates.times) is None:
        raise ValueError(
            f"The rows are not sorted by their dates in {dates.column!r}. If those are their time, "
            f'say so with read_table\'s time="{dates.column}", or give Table the column as times=. '
            f"If the rows are in order as they stand, give Table times=range({rows})."
        )
    if given is None:
        return None
    if np.shape(given) != (rows,):
        named = " Give the column itself, not its name." if isinstance(given, str) else ""
        raise ValueError(
            f"times has shape {np.shape(given)}. Give one for each of the {rows:,} rows.{named}"
        )
    if (times := np.asarray(given)).dtype.kind not in "iuf":
        from jaxstab.tables.dates import given as read

        times = read(given)
    if np.isnan(times).any():
        row = np.isnan(times).argmax()
        raise ValueError(f"times has no value at row {row}, counting from 0. Drop that row.")
    ranks = np.unique(times, return_inverse=True)[1].astype(np.int32)
    return None if (ranks == np.arange(rows)).all() else ranks


def _may_identify(frame: Any, place: int) -> bool:
    """A cheap look at a column, since a frame of measurements can be wide."""
    first = frame.iat[0, place] if len(frame) else None
    if isinstance(first, float | np.floating) and first % 1 > 0:
        return False
    column = frame.iloc[:, place]
    if hasattr(column.dtype, "fill_value") or column.dtype.kind in "bmMc":
        return False
    if column.dtype.kind == "O" and not hasattr(column.dtype, "categories"):
        column = column.astype(str)  # a cell may hold a list
    return column.nunique() > 1


def require_same_order(**parts: Any) -> None:
    """pandas pairs rows by their index, and arrays by position. Here the two would differ."""
    if isinstance(x := parts["x"], dict):
        parts = {f"x[{key!r}]": each for key, each in x.items()} | parts
    indexed = [(name, part.index) for name, part in parts.items() if hasattr(part, "iloc")]
    for (first, ours), (name, theirs) in itertools.combinations(indexed, 2):
        if not ours.equals(theirs) and len(ours) == len(theirs) and set(ours) == set(theirs):
            raise ValueError(
                f"{first} and {name} have the same index in another order. To pair them by index, "
                f"give {name}.loc[{first}.index]; to pair them by position, give {name}.to_numpy()."
            )


def read_weights(given: Any, rows: int) -> Float[np.ndarray, " rows"]:
    weights = numeric("weights", given).astype(np.float64)
    if weights.shape != (rows,):
        raise ValueError(
            f"weights has shape {weights.shape}. Give one for each of the {rows:,} rows."
        )
    if weights.min() < 0 or not weights.any():
        raise ValueError(
            f"weights must be at least 0, and not all 0, but they lie in "
            f"[{weights.min():g}, {weights.max():g}]."
        )
    return weights
