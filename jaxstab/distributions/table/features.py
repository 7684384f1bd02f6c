"""Reads a table's features, in whatever form they are given."""

from typing import Any

import numpy as np
from jaxtyping import PyTree

from jaxstab.distributions.rows import in_own_type, is_tree, leaves_as_arrays, numeric
from jaxstab.distributions.table.legend import Legend
from jaxstab.hosted.contents import Contents, Held, is_sparse

_MOST_DENSE = 2**25  # entries of sparse rows that a JAX learner is given as an array
_ON_HOST = "or use a learner that fits on the host, such as Sklearn"


def read_features(
    x: Any, rows: int | None, keep_dtype: bool, before: Legend | None
) -> tuple[PyTree, Legend]:
    """What JAX holds of `x`, and the rest. `before` is from any table that is being copied."""
    if isinstance(x, Held):
        return x, before or Legend(contents=x.contents)
    if is_sparse(x):
        contents = _sparse(x)
        return Held.of(contents), Legend(contents=contents)
    if is_tree(x, rows):
        return leaves_as_arrays(x), Legend()
    if hasattr(x, "to_pandas") and hasattr(x, "columns"):
        x = x.to_pandas()
    if hasattr(x, "iloc") and x.ndim == 2:
        return _frame(x, keep_dtype)
    legend = Legend(index=x.index if hasattr(x, "iloc") else None)
    if (held := _not_numbers(x)) is not None:
        return Held.of(held), legend.replace(contents=held)
    array = as_array(x, keep_dtype)
    return array, before if before is not None and _describes(before, array) else legend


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


def _frame(frame: Any, keep_dtype: bool) -> tuple[PyTree, Legend]:
    legend = Legend(header=frame.iloc[:0].copy(), index=frame.index)
    if (obstacle := _obstacle_in(frame)) is not None:
        contents = Contents(frame.copy(), obstacle)
        return Held.of(contents), legend.replace(contents=contents)
    array = as_array(frame, keep_dtype)
    rebuilt = all(isinstance(each, np.dtype) and each.kind in "biuf" for each in frame.dtypes)
    if rebuilt and max(-float(array.min()), float(array.max())) < 2**53:
        return array, legend
    return array, legend.replace(contents=Contents(frame.copy()))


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


def _describes(legend: Legend, x: np.ndarray) -> bool:
    if legend.contents is not None:
        own = legend.contents
        is_alike = own.obstacle is None and own.value.shape == x.shape
        return is_alike and np.array_equal(as_array(own.value, False), x)
    if legend.index is None or len(legend.index) != len(x):
        return False
    if legend.header is None:
        return True
    kinds = legend.header.dtypes
    return x.shape[1:] == (len(kinds),) and all(
        np.array_equal(x[:, place].astype(kind), x[:, place]) for place, kind in enumerate(kinds)
    )
