"""Turns whatever a summary returns into dicts and tuples of a few plain kinds. It needs no JAX."""

import dataclasses
import numbers
from collections.abc import Mapping, Set
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Members:
    """Names or indices, whose number may vary from fit to fit."""

    items: tuple[str, ...] | tuple[int, ...]
    ordered: bool = True


@dataclasses.dataclass(frozen=True)
class Labelled:
    """The numbers of a Series or a frame, with the labels along each axis."""

    values: np.ndarray
    axes: tuple[tuple[str, ...], ...]


def plain(value: Any) -> Any:
    """`value` with arrays of numbers, `Members` and `Labelled` as its only leaves."""
    if value is None:
        return None
    if isinstance(value, str):
        return Members((value,))
    if isinstance(value, Set):
        return dataclasses.replace(_members(sorted(value)), ordered=False)
    if isinstance(value, Mapping):
        return {key if isinstance(key, str) else str(key): plain(v) for key, v in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        if type(value).__module__.startswith("jaxstab."):  # a `Fitted`
            return type(value)(*map(plain, value))
        return plain(value._asdict())  # type: ignore[attr-defined]
    if dataclasses.is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, list | tuple) and not _is_flat(value):
        return tuple(map(plain, value))
    return _array(value)


def _is_flat(values: list | tuple) -> bool:
    """Whether it is names, or numbers in lists of any depth, and not parts of several kinds."""
    if all(isinstance(each, str) for each in values):
        return True
    if all(type(each) is list and each and not isinstance(each[0], str) for each in values):
        return len(set(map(len, values))) == 1 and all(map(_is_flat, values))
    return all(isinstance(each, numbers.Real | np.bool_) for each in values)


def _array(value: Any) -> np.ndarray | Members | Labelled:
    array = np.array(value.toarray() if hasattr(value, "toarray") else value)
    is_text = array.dtype.kind in "OUT" and all(isinstance(each, str) for each in array.flat)
    if array.ndim == 1 and (is_text or not len(array)):
        return _members(array.tolist())
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"a {type(value).__name__} cannot be compared. Let summary= return numbers, names, "
            "or a dict of those"
        )
    axes = getattr(value, "axes", ())
    are_ranges = all(type(each).__name__ == "RangeIndex" for each in axes)
    # Sorting or filtering can leave a range too. Integers may be indices, which need no labels.
    are_moved = array.dtype.kind in "bf" and any([*each] != [*range(len(each))] for each in axes)
    if not are_ranges or are_moved:
        return Labelled(array, tuple(tuple(map(str, each)) for each in axes))
    return array


def _members(items: list[Any]) -> Members:
    if all(isinstance(each, numbers.Integral) for each in items):
        return Members(tuple(map(int, items)))
    return Members(tuple(map(str, items)))
