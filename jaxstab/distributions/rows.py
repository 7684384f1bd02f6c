"""Checks on rows that a user supplies, and what can be read off them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree, Shaped

from jaxstab.core.domain import BINARY_LABELS, Domain, Range

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def numeric(name: str, values: Any) -> Shaped[np.ndarray, "rows *rest"]:
    """A copy of `values` as an array of finite numbers, with at least one row."""
    try:
        array = np.array(unmasked(values), order="C")
        if array.dtype.kind not in "biuf":
            array = array.astype(object).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a rectangular array of real numbers ({error}). "
            "jaxstab.read_table encodes text columns and handles missing cells."
        ) from None
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} must hold at least one row, but its shape is {array.shape}.")
    if not -_LARGEST_FLOAT32 <= float(array.min()) <= float(array.max()) <= _LARGEST_FLOAT32:
        row, *column = np.argwhere(~(np.abs(array, dtype=float) <= _LARGEST_FLOAT32))[0].tolist()
        value = float(array[(row, *column)])
        what = "NaN" if np.isnan(value) else f"a value that is infinite in float32 ({value:g})"
        where = f"row {row}" + (f", column {', '.join(map(str, column))}" if column else "")
        raise ValueError(
            f"{name} holds {what} at {where}, counting from 0. Drop that row or fill the value in."
        )
    return array


def unmasked(values: Any) -> Any:
    """With NaN in a masked array's gaps, where NumPy would read the fill values."""
    has_gaps = isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)
    return values.astype(float).filled(np.nan) if has_gaps else values


def is_tree(x: Any, rows: int | None) -> bool:
    """Whether features are a pytree of arrays, and not one array or a plain list of its rows."""
    if type(x) in (list, tuple):
        columns = all(len(getattr(each, "shape", ())) > 0 for each in x)
        if rows is None:
            return columns and type(x) is tuple
        return any(isinstance(each, Mapping) for each in x) or (columns and len(x) != rows)
    return x is not None and not jax.tree_util.all_leaves([x])


def leaves_as_arrays(x: PyTree) -> PyTree:
    """A copy of a pytree of features, checked. A list of numbers in it is one array."""

    def is_array(part: Any) -> bool:
        return type(part) is list and not any(
            hasattr(each, "shape") or type(each) is dict for each in part
        )

    def checked(path: Any, leaf: Any) -> np.ndarray:
        name = f"x{jax.tree_util.keystr(path)}"
        return in_own_type(name, numeric(name, leaf))

    arrays = jax.tree.map_with_path(checked, x, is_leaf=is_array)
    sizes = {f"x{jax.tree_util.keystr(p)}": len(a) for p, a in jax.tree.leaves_with_path(arrays)}
    if len(set(sizes.values())) != 1:
        listed = ", ".join(f"{name} has {size:,}" for name, size in sizes.items()) or "it has none"
        raise ValueError(f"The arrays in x must all have one entry per row, but {listed}.")
    return arrays


def in_own_type(name: str, array: np.ndarray) -> np.ndarray:
    """`array`, with 64-bit integers as 32-bit ones. JAX would wrap them around in silence."""
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 8:
        return array
    narrow = array.astype(f"{array.dtype.kind}4")
    if (narrow != array).any():
        raise ValueError(
            f"{name} holds the integer {array[narrow != array].flat[0]:,}, which does not fit in "
            "32 bits. Code it as 0, 1, 2, …, or give it as floats and subtract its mean."
        )
    return narrow


def feature_domain(x: PyTree, labels: Domain) -> Domain:
    """The labels' domain, with what these features show."""
    arrays = [array.reshape(len(array), -1) for array in jax.tree.leaves(x)]
    squares = sum(np.einsum("ij,ij->i", array, array, dtype=float) for array in arrays)
    return dataclasses.replace(
        labels,
        features=Range(min(float(a.min()) for a in arrays), max(float(a.max()) for a in arrays)),
        feature_norm=float(np.sqrt(np.max(squares))),
        bits=all_bits(x),
    )


def label_domain(y: Shaped[np.ndarray, "rows *label"] | None) -> Domain:
    """What these labels show. One zero or one per row is two classes."""
    if y is None:
        return Domain(labelled=False)
    labels = Range(float(y.min()), float(y.max()))
    whole = labels.low >= 0 and bool((y % 1 == 0).all())
    is_binary = whole and y.ndim == 1 and labels.high <= 1
    return BINARY_LABELS if is_binary else Domain(labels=labels, whole_labels=whole)


def frozen(array: np.ndarray) -> np.ndarray:
    """The domain rests on a table's numbers, and so does its name in a sweep."""
    array = np.require(array, requirements="O")
    array.flags.writeable = False
    return array


def all_bits(x: PyTree) -> bool:
    return all(((array == 0) | (array == 1)).all() for array in jax.tree.leaves(x))
