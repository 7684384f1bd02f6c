"""How well float32 tells the features' columns apart."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PyTree

_ROWS_READ, _MOST_COLUMNS = 2000, 500


class Spectrum(NamedTuple):
    """How well the columns are told apart.

    Attributes:
        faint: The size of the strongest direction that is real, yet too faint for float32.
        smallest: The size of the smallest column.
        uneven: Whether the columns' sizes lie far apart.
        least: The size of the weakest real direction, if each column has size 1, or 0 if unknown.
        repeated: The size of the largest columns that exactly repeat one another, or else 0.
    """

    faint: float | None
    smallest: float
    uneven: bool
    columns: int
    least: float
    repeated: float


def spectrum(x: PyTree, centred: bool) -> Spectrum | None:
    """From some of the rows. None if no column varies."""
    parts = map(some_rows, jax.tree.leaves(x))
    rows = np.hstack([each.reshape(len(each), -1) for each in parts], dtype=float)
    rounding = rows.astype(np.float32) - rows
    rows = rows - rows[0] if centred else rows  # so that a constant column becomes exactly 0
    used = np.abs(rows).max(0) > 0
    rows, rounding = (rows - rows.mean(0) if centred else rows)[:, used], rounding[:, used]
    if not rows.size:
        return None
    sizes, faint, least, repeated = np.sqrt(np.square(rows).mean(0)), None, 0.0, 0.0
    if rows.shape[1] <= _MOST_COLUMNS:
        _, strengths, directions = np.linalg.svd(rows / sizes, full_matrices=False)
        noise = np.linalg.norm(rounding / sizes @ directions.T, axis=0)
        weak = strengths < np.maximum(1e-4 * strengths[0], 1000 * noise)
        real = strengths > 1e-12 * strengths[0]
        doubtful = weak & real
        lengths = np.linalg.norm(directions / sizes, axis=1) * np.sqrt(len(rows))
        faint = float((strengths / lengths)[doubtful].max()) if doubtful.any() else None
        least = float(strengths[real][-1] / np.sqrt(len(rows)))
        if len(rows) > len(sizes) and not real.all():
            repeated = float(1 / np.linalg.norm(directions[~real] / sizes, -2))
    uneven = bool(sizes.max() > 1e3 * sizes.min())
    return Spectrum(faint, float(sizes.min()), uneven, len(sizes), least, repeated)


def some_rows(array: Float[np.ndarray, "rows ..."]) -> Float[np.ndarray, "some ..."]:
    return array[:: -(-len(array) // _ROWS_READ)]
