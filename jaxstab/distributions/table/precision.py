"""What float32 would lose of a table."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PyTree

_ROWS_READ, _MOST_COLUMNS = 2000, 500
_FEWEST_STEPS, _FEWEST_IF_ROUNDED = 256, 4096  # of float32, across a column's values


class Spectrum(NamedTuple):
    """How well the columns of a table are told apart.

    Attributes:
        faint: The size of the strongest direction that is real, yet too faint for float32.
        smallest: The size of the smallest column.
        uneven: Whether the columns' sizes lie far apart.
        least: The size of the weakest real direction, if each column has size 1, or 0 if unknown.
    """

    faint: float | None
    smallest: float
    uneven: bool
    columns: int
    least: float


def coarse_column(x: PyTree, y: np.ndarray | None) -> str | None:
    """A sentence on the first column whose values float32 merges or rounds coarsely."""
    named = [(f"x{jax.tree_util.keystr(p)}", a) for p, a in jax.tree.leaves_with_path(x)]
    for name, array in [*named, ("y", y)]:
        if array is None or array.dtype not in (np.float64, np.int32, np.uint32):
            continue
        columns = array.reshape(len(array), -1)
        low, high = columns.min(0).astype(float), columns.max(0).astype(float)
        some = _some(columns)
        lower, middle, upper = np.quantile(some, [0.25, 0.5, 0.75], axis=0)
        fewest = np.where(
            (some.astype(np.float32) != some).any(0), _FEWEST_IF_ROUNDED, _FEWEST_STEPS
        )
        # The middle half too, since one stray value would make the whole range look wide.
        for spread, centre in ((high - low, np.maximum(-low, high)), (2 * (upper - lower), middle)):
            steps = spread / np.spacing(np.abs(centre).astype(np.float32))
            # Less than a step of float64's own rounding is one value, computed in two ways.
            for column in np.flatnonzero((steps > 1e-6) & (steps < fewest)):
                return (
                    f"Column {column} of {name} varies by only {spread[column]:g} around "
                    f"{middle[column]:g}, which float32 rounds coarsely."
                )
        for column in np.flatnonzero((np.maximum(-low, high) > 2**24) & (some % 1 == 0).all(0)):
            distinct = np.unique(columns[:, column])
            if merged := len(distinct) - len(np.unique(distinct.astype(np.float32))):
                return (
                    f"Column {column} of {name} holds integers beyond 2²⁴, and float32 merges "
                    f"{merged:,} of them with others."
                )
    return None


def spectrum(x: PyTree, centred: bool) -> Spectrum | None:
    """From some of the rows. None if no column varies."""
    rows = np.hstack([_some(a).reshape(len(_some(a)), -1) for a in jax.tree.leaves(x)], dtype=float)
    rounding = rows.astype(np.float32) - rows
    rows = rows - rows[0] if centred else rows  # so that a constant column becomes exactly 0
    used = np.abs(rows).max(0) > 0
    rows, rounding = (rows - rows.mean(0) if centred else rows)[:, used], rounding[:, used]
    if not rows.size:
        return None
    sizes, faint, least = np.sqrt(np.square(rows).mean(0)), None, 0.0
    if rows.shape[1] <= _MOST_COLUMNS:
        _, strengths, directions = np.linalg.svd(rows / sizes, full_matrices=False)
        noise = np.linalg.norm(rounding / sizes @ directions.T, axis=0)
        weak = strengths < np.maximum(1e-4 * strengths[0], 1000 * noise)
        doubtful = weak & (strengths > 1e-12 * strengths[0])
        lengths = np.linalg.norm(directions / sizes, axis=1) * np.sqrt(len(rows))
        faint = float((strengths / lengths)[doubtful].max()) if doubtful.any() else None
        least = float(strengths[strengths > 1e-12 * strengths[0]][-1] / np.sqrt(len(rows)))
    uneven = bool(sizes.max() > 1e3 * sizes.min())
    return Spectrum(faint, float(sizes.min()), uneven, len(sizes), least)


def _some(array: Float[np.ndarray, "rows ..."]) -> Float[np.ndarray, "some ..."]:
    return array[:: -(-len(array) // _ROWS_READ)]
