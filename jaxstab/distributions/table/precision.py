"""What float32 would lose of a table."""

import jax
import numpy as np
from jaxtyping import PyTree

from jaxstab.core.conditioning import some_rows

_FEWEST_STEPS, _FEWEST_IF_ROUNDED = 256, 4096  # of float32, across a column's values


def coarse_column(x: PyTree, y: np.ndarray | None) -> str | None:
    """A sentence on the first column whose values float32 merges or rounds coarsely."""
    named = [(f"x{jax.tree_util.keystr(p)}", a) for p, a in jax.tree.leaves_with_path(x)]
    for name, array in [*named, ("y", y)]:
        if array is None or array.dtype not in (np.float64, np.int32, np.uint32):
            continue
        columns = array.reshape(len(array), -1)
        low, high = columns.min(0).astype(float), columns.max(0).astype(float)
        some = some_rows(columns)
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
