"""Copies of rows, where there are too many for chance. A split must not part them."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped

_FEWEST_COPIED, _LEAST_SHARE = 10, 0.02  # of the distinct rows. Fewer hardly move a risk
_MOST_CATEGORIES, _FEWEST_WORDS = 100, 5  # beyond which a column is free text


def groups_of_copies(
    x: Shaped[np.ndarray, "rows columns"],
    y: Shaped[np.ndarray, "rows ..."],
    given: Int[np.ndarray, " rows"] | None = None,
) -> tuple[Int[np.ndarray, " rows"], str] | None:
    """Each row's group, from 0 in order of appearance, and a sentence on them.

    Where rows coincide by chance, many more agree in just half of their features. Groups that
    are `given` are joined where they hold copies of one row, and keep the least of their numbers.
    """
    sums = len(np.unique(x.sum(1, dtype=float)))  # a quick look, which spares sorting the rows
    if x.shape[1] < 2 or len(x) - sums < max(_FEWEST_COPIED, _LEAST_SHARE * sums):
        return None
    first = first_alike(np.column_stack([first_alike(x), y.reshape(len(y), -1)]))
    distinct, groups, sizes = np.unique(first, return_inverse=True, return_counts=True)
    if given is not None:  # the copies within one group count once
        sizes = np.bincount(groups[np.unique(first_alike(np.column_stack([groups, given])))])
    copied = np.nan_to_num(x[distinct[sizes > 1]].astype(float), nan=np.inf)
    if len(copied) < _FEWEST_COPIED:
        return None
    # An oversampled class has few rows with many copies each. One common row does not count so.
    if len(copied) * np.median(sizes[sizes > 1] - 1) < _LEAST_SHARE * len(sizes):
        return None
    varying = np.flatnonzero((copied != copied[0]).any(0))  # the others may be 0 together
    if len(varying) < 2 or _is_one_variable(copied[:, varying]):
        return None
    # In two ways, since a half may decide the other: the indicators of one answer are neighbours.
    for halves in (varying[::2], varying[1::2]), np.array_split(varying, 2):
        kinds = max(len(np.unique(first_alike(x[np.ix_(distinct, each)]))) for each in halves)
        if len(copied) < 5 * (len(sizes) - kinds):
            return None
    if given is not None:
        return _joined(given, given[first])
    return groups, (
        f"Copies of a row stay together, since chance cannot explain so many: {len(x):,} rows in "
        f"{len(sizes):,} groups, and a sample's size counts groups."
    )


def hashed(rows: Any) -> Float[np.ndarray, "rows 4"]:
    """Sparse rows as four dense columns, whose halves agree where those of the rows do."""
    rows, columns = rows.astype(float), np.arange(rows.shape[1])
    rows.data = np.nan_to_num(rows.data, nan=np.pi)
    quarters = np.eye(4)[columns % 2 + 2 * (columns >= len(columns) / 2)]
    return np.asarray(rows @ (quarters * np.random.default_rng(0).normal(size=(len(columns), 1))))


def may_be_copied_text(frame: Any, only_text: bool) -> bool:
    """Whether its text is worth comparing: free text that repeats, or else all its features."""
    if any(getattr(cell, "ndim", 0) for cell in frame.iloc[0]):  # slow to print, and cut short
        return False
    free = [column.astype(str) for _, column in frame.items() if _is_free_text(column)]
    return all(each.duplicated().mean() > _LEAST_SHARE / 2 for each in free) if free else only_text


def as_counts(frame: Any) -> Any:
    """A frame as sparse rows, with a column for each value, or for each word of free text."""
    import pandas as pd
    from scipy import sparse

    blocks = []
    for _, column in frame.reset_index(drop=True).items():
        cells = column.astype(str).str.split().explode() if _is_free_text(column) else column
        codes = pd.factorize(cells.astype(str), use_na_sentinel=False)[0]
        blocks.append(sparse.csr_array((np.ones(len(codes)), (cells.index, codes))))
    return sparse.hstack(blocks, "csr")


def _is_free_text(column: Any) -> bool:
    if column.dtype.kind != "O":
        return False
    texts = column[:2000].astype(str).dropna().drop_duplicates()
    return len(texts) > _MOST_CATEGORIES and texts.str.split().str.len().median() >= _FEWEST_WORDS


def _joined(
    groups: Int[np.ndarray, " rows"], others: Int[np.ndarray, " rows"]
) -> tuple[Int[np.ndarray, " rows"], str] | None:
    """None if many would become one, as raters of the same items do. Those share rows by design."""
    from scipy import sparse

    links = sparse.coo_array((np.ones(len(groups)), (groups, others)), (groups.max() + 1,) * 2)
    count, parts = sparse.csgraph.connected_components(links, directed=False)
    if np.bincount(parts).max() > max(len(parts) / 10, min(2, count)):
        return None
    return np.unique(parts, return_index=True)[1][parts[groups]], (
        f"Groups that hold copies of one row stay together, since chance cannot explain so many: "
        f"the {len(parts):,} are joined into {count:,}."
    )


def _is_one_variable(x: Shaped[np.ndarray, "rows columns"]) -> bool:
    """Whether each column is a function of one, such as a power, that turns once at most."""

    def turns(column: Shaped[np.ndarray, " rows"]) -> int:
        rises = (column[1:] > column[:-1])[column[1:] != column[:-1]]
        return int((rises[1:] != rises[:-1]).sum())

    return any(all(turns(each[order]) <= 1 for each in x.T) for order in map(np.argsort, x.T))


def first_alike(x: Shaped[np.ndarray, "rows columns"]) -> Int[np.ndarray, " rows"]:
    """For each row, the first that equals it."""
    x = np.ascontiguousarray(np.where(x == x, x + 0, np.nan))  # −0.0 and NaN have other bits
    rows = x.view(f"V{x.shape[1] * x.itemsize}").ravel()
    _, first, places = np.unique(rows, return_index=True, return_inverse=True)
    return first[places]
