"""Rows that are to stand beside a table's own, as probes or as replacements."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxstab.core import random
from jaxstab.core.data import row_count
from jaxstab.core.distribution import Distribution
from jaxstab.core.domain import Domain, Range
from jaxstab.distributions.table import views
from jaxstab.distributions.table.columns import in_columns_of
from jaxstab.distributions.table.table import Table
from jaxstab.hosted.contents import Contents, Held
from jaxstab.hosted.originals import Originals, as_rows


def coded_like(table: Table, name: str, other: Distribution) -> Distribution:
    """`other`, with its labels under the table's numbers for them, and its features in its form."""
    if not isinstance(other, Table):
        if table._legend.recoded:
            raise ValueError(
                f"The table's labels {list(table._legend.labels or ())} are coded as classes, and "
                f"those of the {name} cannot be. Give them as a Table."
            )
        return other
    other = _labelled_like(table, name, in_columns_of(table, name, other))
    if table.domain.originals is None:
        return other._view("jax", False)
    if not isinstance(table.x, Held) and not isinstance(other.x, Held):
        return other
    if isinstance(table.x, Held) and len(table.x) < len(table.x.contents):
        raise ValueError(
            "A table with text, NaN or sparse rows takes probes or replacements, but not both."
        )
    both = _joined(table, name, other)
    positions = np.arange(row_count(table.x), len(both), dtype=np.int32)
    return views.changed(other, x=Held(positions, both))


def with_room_for(table: Table, name: str, other: Distribution, classes: int | None) -> Table:
    """The table, with types and ranges that also hold the other rows. Refuses rows that differ."""
    if isinstance(other, Table) and isinstance(other.x, Held):
        own = np.arange(row_count(table.x), dtype=np.int32)
        table = views.changed(table, x=Held(own, other.x.contents))
    key = random.trial_key(random.seed_words(0), 0)  # type: ignore[arg-type]
    ours, theirs = (jax.eval_shape(lambda e=e: e.sample(key, 1).dense()) for e in (table, other))
    shapes = [jax.tree.map(lambda a: a.shape[1:], (rows.x, rows.y)) for rows in (theirs, ours)]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"The {name} have features and labels of shapes {shapes[0]}, but the table's have "
            f"{shapes[1]}. Give both the same columns."
        )
    if classes and not (other.domain.whole_labels and other.domain.labels.high < classes):
        raise ValueError(
            f"The table has {classes} classes, but the {name} have labels in "
            f"{other.domain.labels}. Code both alike, as 0, 1, 2, …."
        )
    for own, new in zip(jax.tree.leaves(ours.x), jax.tree.leaves(theirs.x), strict=True):
        if own.dtype.kind != "f" and not np.can_cast(new.dtype, own.dtype):
            raise ValueError(
                f"The {name} have features of type {new.dtype}, where the table keeps "
                f"{own.dtype}. Give both the same type."
            )
    domain = _spanning(table.domain, other.domain)
    if domain.originals is not None and isinstance(other, Table):
        domain = dataclasses.replace(domain, originals=_originals_of_both(table, name, other))
    changes: dict[str, Any] = {"_domain": domain, "_legend": table._legend.replace(implied=False)}
    if table.y is not None and not other.domain.whole_labels:
        changes["y"] = table.y.astype(np.float64)
    return views.changed(table, **changes)


def _labelled_like(table: Table, name: str, other: Table) -> Table:
    other = views.uncoded(other) if other._legend.recoded else other
    ours, theirs, codes = table._legend.labels, other._legend.labels, other.y
    if table._legend.recoded and theirs is None and other.y is not None:
        values, codes = np.unique(other.y, return_inverse=True)
        theirs = tuple(values.tolist())
    if ours is None or theirs is None:
        return other
    if unknown := [each for each in theirs if each not in ours]:
        raise ValueError(
            f"The {name} have the label {unknown[0]!r}, and the table has no such row."
        )
    y = np.array([ours.index(each) for each in theirs], np.int32)[codes]
    return views.with_labels(other, y, table.classes, labels=ours)


def _joined(table: Table, name: str, other: Table) -> Contents:
    """The features of both as they were given, in the table's form."""
    first = table.domain.originals.contents or Contents(table.domain.originals.matrix)
    second = other._legend.given(other.x) or Contents(as_rows(other.x))
    if first.value.shape[1:] != second.value.shape[1:]:
        raise ValueError(
            f"The {name} have features of shape {second.value.shape[1:]}, but the table's have "
            f"{first.value.shape[1:]}. Give both the same columns."
        )
    return first.followed_by(second)


def _originals_of_both(table: Table, name: str, other: Table) -> Originals:
    own, x, unencoded = table.domain.originals, None, None
    if isinstance(other.x, Held):
        contents = other.x.contents
    else:
        x = np.concatenate([own.matrix, as_rows(other.x)], dtype=np.float64)
        contents = own.contents and _joined(table, name, other)
    if own.unencoded is not None and other._legend.unencoded is not None:
        unencoded = own.unencoded.followed_by(other._legend.unencoded)
    y = None if own.y is None else np.concatenate([own.y, other.y])
    return Originals(x, y, own.weights, contents, unencoded, own.labels, place=own.place)


def _spanning(ours: Domain, theirs: Domain) -> Domain:
    def both(one: Range, other: Range) -> Range:
        return Range(min(one.low, other.low), max(one.high, other.high))

    return dataclasses.replace(
        ours,
        features=both(ours.features, theirs.features),
        feature_norm=max(ours.feature_norm, theirs.feature_norm),
        bits=ours.bits and theirs.bits,
        labels=both(ours.labels, theirs.labels),
        whole_labels=ours.whole_labels and theirs.whole_labels,
    )
