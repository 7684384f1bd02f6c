"""Reads a table's labels, and codes its classes as 0, 1, 2, …."""

from typing import Any

import numpy as np

from jaxstab.distributions.rows import numeric

Names = tuple[Any, ...]


def read_labels(given: Any) -> tuple[np.ndarray, Names | None]:
    """Labels as numbers, and the classes' names if they were text."""
    coded, names = _code_text(given)
    y = numeric("y", coded)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    small_integers = y.dtype.kind in "biu" and np.abs(y, dtype=float).max() < 2**24
    return y.astype(np.int32 if small_integers else np.float64), names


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
    """Text labels as class numbers, and the classes' names. Others pass through."""
    labels = np.asarray(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)
    if labels.dtype.kind not in "OUS":
        return y, None
    is_text = np.array([isinstance(each, str | bytes) for each in labels.flat])
    if is_text.all():
        names, codes = np.unique(labels, return_inverse=True)
        return codes.reshape(labels.shape), tuple(names.tolist())
    others = labels.ravel()[~is_text]
    if is_text.any() and str(others[0]) in ("None", "nan", "<NA>"):
        row = np.unravel_index(is_text.argmin(), labels.shape)[0]
        raise ValueError(f"y has no label at row {row}, counting from 0. Drop that row.")
    return y, None
