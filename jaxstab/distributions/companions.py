"""Rows that are to stand beside a table's own, as probes or as replacements."""

import copy
import dataclasses

import jax
import numpy as np

from jaxstab.core import random
from jaxstab.core.distribution import Distribution
from jaxstab.core.domain import Domain, Range
from jaxstab.distributions.table import Table


def coded_like(table: Table, name: str, other: Distribution) -> Distribution:
    """`other`, with its text labels under the table's numbers for them."""
    ours, theirs = table._columns, getattr(other, "_columns", None)
    if ours and theirs and ours != theirs and set(ours) & set(theirs):
        raise ValueError(
            f"The {name} have the columns {list(theirs)}, but the table has {list(ours)}. Give "
            "both the same columns, in the same order."
        )
    if not isinstance(other, Table) or other._names is None or table._names in (None, other._names):
        return other
    assert table._names is not None
    if unknown := [each for each in other._names if each not in table._names]:
        raise ValueError(
            f"The {name} have the label {unknown[0]!r}, and the table has no such row."
        )
    codes = np.array([table._names.index(each) for each in other._names])
    return dataclasses.replace(other, y=codes[other.y], classes=table.classes)


def with_room_for(table: Table, name: str, other: Distribution, classes: int | None) -> Table:
    """The table, with types and ranges that also hold the other rows. Refuses rows that differ."""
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
    roomy = copy.copy(table)
    changes = {"_domain": _spanning(table.domain, other.domain)}
    if table.y is not None and not other.domain.whole_labels:
        changes["y"] = table.y.astype(np.float64)
    vars(roomy).update(changes)
    return roomy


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
