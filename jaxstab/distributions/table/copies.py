"""Finds the copies among a table's rows, whether those are arrays, sparse rows or text."""

import functools
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Int

from jaxstab.hosted.contents import Held, is_sparse
from jaxstab.tables.copies import as_counts, groups_of_copies, hashed, may_be_copied_text

if TYPE_CHECKING:
    from jaxstab.distributions.table.table import Table

Found = tuple[Int[np.ndarray, " rows"], str]  # each row's group, and a sentence on them


def grouped_by_copies(table: "Table") -> Found | None:
    """For a table without groups."""
    found = find_copies(table)
    return found and (found[0], f"{found[1]} If the rows are independent, give Table groups=False.")


def find_copies(table: "Table", groups: Int[np.ndarray, " rows"] | None = None) -> Found | None:
    """Any `groups` are joined where they hold copies of one row."""
    if table.y is None:
        return None
    find = functools.partial(groups_of_copies, y=table.y, given=groups)
    numbers = table._numeric_features()
    if numbers and is_sparse(numbers[0]):
        return find(hashed(numbers[0]))
    dense = [each.reshape(len(each), -1) for each in numbers]
    found = find(np.hstack(dense) if dense[1:] else dense[0]) if dense else None
    if not isinstance(table.x, Held):
        return found
    import pandas as pd

    rows = table.x.contents.take(np.asarray(table.x.positions))
    frame = rows if hasattr(rows, "iloc") else pd.DataFrame(rows.reshape(len(rows), -1))
    if found:  # rows that differ in their text are no copies
        codes = [pd.factorize(column.astype(str))[0] for _, column in frame.items()]
        return find(np.column_stack(codes))
    if all(isinstance(each, pd.SparseDtype) and each.fill_value == 0 for each in frame.dtypes):
        return find(hashed(frame.sparse.to_coo().tocsr()))
    is_text = not dense and all(each.kind in "Ob" for each in frame.dtypes)
    if may_be_copied_text(frame, is_text):
        return find(hashed(as_counts(frame)))
    return None
