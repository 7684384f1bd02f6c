"""How well float32 tells the features' columns apart."""

import math
from typing import NamedTuple

import jax
import numpy as np
import scipy
from jaxtyping import Float, PyTree

_ROWS_READ, _MOST_COLUMNS = 2000, 500
_WEAK, _NOISY = 1e-4, 1000  # times the strongest direction, and times a direction's own rounding


class Spectrum(NamedTuple):
    """How well the columns are told apart.

    Attributes:
        faint: The size of the strongest direction that is real, yet too faint for float32.
        sizes: Those of the columns that vary, from the largest to the smallest.
        uneven: Whether the columns' sizes lie far apart.
        least: The size of the weakest real direction, if each column has size 1, or 0 if unknown.
        repeated: The size of the largest columns that exactly repeat one another, or else 0.
    """

    faint: float | None
    sizes: Float[np.ndarray, " columns"]
    uneven: bool
    least: float
    repeated: float


def spectrum(x: PyTree, centred: bool) -> Spectrum | None:
    """From some of the rows. None if no column varies."""
    leaves = jax.tree.leaves(x)
    columns = sum(math.prod(each.shape[1:]) for each in leaves)
    most = max(_ROWS_READ, 3 * columns * (len(leaves[0]) > columns))  # a tall table stays tall
    parts = (some_rows(each, most) for each in leaves)
    rows = np.hstack([each.reshape(len(each), -1) for each in parts], dtype=float)
    rounding = rows.astype(np.float32) - rows
    rows = rows - rows[0] if centred else rows  # so that a constant column becomes exactly 0
    used = np.abs(rows).max(0) > 0
    rows, rounding = (rows - rows.mean(0) if centred else rows)[:, used], rounding[:, used]
    if not rows.size:
        return None
    sizes, is_narrow = np.sqrt(np.square(rows).mean(0)), rows.shape[1] <= _MOST_COLUMNS
    rows, rounding = rows / sizes, rounding / sizes
    if is_narrow:
        _, strengths, directions = np.linalg.svd(rows, full_matrices=False)
        strongest = strengths[0]
    else:
        strongest, strengths, directions = _weakest(rows, np.linalg.norm(rounding, axis=0).max())
    noise = np.linalg.norm(rounding @ directions.T, axis=0)
    real = strengths > 1e-12 * strongest
    doubtful = real & (strengths < np.maximum(_WEAK * strongest, _NOISY * noise))
    lengths = np.linalg.norm(directions / sizes, axis=1) * np.sqrt(len(rows))
    faint = float((strengths / lengths)[doubtful].max()) if doubtful.any() else None
    least = float(strengths[real][-1] / np.sqrt(len(rows))) if is_narrow else 0.0
    repeats = len(rows) > len(sizes) and not real.all()
    repeated = float(1 / np.linalg.norm(directions[~real] / sizes, -2)) if repeats else 0.0
    uneven = bool(sizes.max() > 1e3 * sizes.min())
    return Spectrum(faint, np.sort(sizes)[::-1], uneven, least, repeated)


def _weakest(
    rows: Float[np.ndarray, "n d"], noise: float
) -> tuple[float, Float[np.ndarray, " k"], Float[np.ndarray, "k d"]]:
    """The largest singular value, and about the weak ones with their directions.

    Cholesky's method with pivots finds what nearly repeats, in a tenth of the time of a whole SVD.
    """
    is_tall = len(rows) > rows.shape[1]
    tall = rows if is_tall else rows.T
    gram = tall.T @ tall
    top = gram[gram.diagonal().argmax()]
    for _ in range(8):
        top = gram @ (top / np.linalg.norm(top))
    strongest = math.sqrt(np.linalg.norm(top))
    smallest_pivot = (30 * max(_WEAK * strongest, _NOISY * noise)) ** 2
    factor, order, rank, _ = scipy.linalg.lapack.dpstrf(gram, smallest_pivot)
    shares = scipy.linalg.solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
    basis = np.linalg.qr(np.vstack([-shares, np.eye(len(gram) - rank)])[order.argsort()])[0]
    left, strengths, right = np.linalg.svd(tall @ basis, full_matrices=False)
    return strongest, strengths, right @ basis.T if is_tall else left.T


def some_rows(
    array: Float[np.ndarray, "rows ..."], most: int = _ROWS_READ
) -> Float[np.ndarray, "some ..."]:
    return array[:: -(-len(array) // most)]
