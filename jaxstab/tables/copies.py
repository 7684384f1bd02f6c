"""Copies of rows, where there are too many for chance. A split must not part them."""

import numpy as np
from jaxtyping import Int, Shaped

_FEWEST_COPIED, _LEAST_SHARE = 10, 0.02  # of the distinct rows. Fewer hardly move a risk


def groups_of_copies(
    x: Shaped[np.ndarray, "rows columns"], y: Shaped[np.ndarray, "rows ..."]
) -> tuple[Int[np.ndarray, " rows"], str] | None:
    """Each row's group, from 0 in order of appearance, and a sentence on them.

    Where rows coincide by chance, many more agree in just half of their features.
    """
    sums = len(np.unique(x.sum(1, dtype=float)))  # a quick look, which spares sorting the rows
    if x.shape[1] < 2 or len(x) - sums < max(_FEWEST_COPIED, _LEAST_SHARE * sums):
        return None
    first = first_alike(np.column_stack([first_alike(x), y.reshape(len(y), -1)]))
    distinct, groups, sizes = np.unique(first, return_inverse=True, return_counts=True)
    copied = np.nan_to_num(x[distinct[sizes > 1]].astype(float), nan=np.inf)
    if len(copied) < _FEWEST_COPIED:
        return None
    # An oversampled class has few rows with many copies each. One common row does not count so.
    if len(copied) * np.median(sizes[sizes > 1] - 1) < _LEAST_SHARE * len(sizes):
        return None
    varying = np.flatnonzero((copied != copied[0]).any(0))  # the others may be 0 together
    if len(varying) < 2 or _is_one_variable(copied[:, varying]):
        return None
    halves = [first_alike(x[np.ix_(distinct, varying[at::2])]) for at in range(2)]
    if len(copied) < 5 * (len(sizes) - max(len(np.unique(each)) for each in halves)):
        return None
    return groups, (
        f"Copies of a row stay together, since chance cannot explain so many: {len(x):,} rows in "
        f"{len(sizes):,} groups, and a sample's size counts groups."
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
