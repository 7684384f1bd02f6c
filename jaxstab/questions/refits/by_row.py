"""What the refits say of each row of the table."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxstab.questions.refits import sums
from jaxstab.questions.refits.blocks import Reader
from jaxstab.questions.refits.record import Setup
from jaxstab.questions.refits.sums import Sides
from jaxstab.questions.refits.task import Refitted
from jaxstab.stats.intervals import Means, means

if TYPE_CHECKING:
    from pandas import DataFrame

_CELLS = 2**22  # of the matrix of influences, held at once


def differences(setup: Setup, sides: Sides) -> "DataFrame":
    return _frame(_difference(setup, sides, setup.level), sides, setup.rows.index)


def left_out(setup: Setup, sides: Sides) -> "DataFrame":
    return _frame(means(sides.lacking, setup.level, setup.limits), sides, setup.rows.index)


def strongest(
    setup: Setup, choosing: Refitted, read_fresh: Callable[[Reader], Iterable[tuple]], top: int
) -> "DataFrame":
    rows, points, screened = _largest(setup, choosing, top)
    places = setup.at_points.start + points
    reader = Reader(sums.scores_in_pairs, rows, places, setup.per_draw == 2)
    sides = sums.over(read_fresh(reader))
    found = _difference(setup, sides, 1 - (1 - setup.level) / max(1, len(rows)))
    frame = _frame(found, sides, None).assign(screened=screened)
    frame.insert(0, "point", [*setup.points.index[points]])
    frame.insert(0, "row", [*setup.rows.index[rows]])
    if setup.rows.groups is not None:
        frame.insert(0, "group", [*setup.rows.group_names(rows)])
    return frame.sort_values("value", key=abs, ascending=False, kind="stable", ignore_index=True)


def halves(refits: Refitted) -> tuple[Refitted, Refitted]:
    if not (middle := len(refits.failed) // 4 * 2):
        raise ValueError("influence needs at least four refits.")
    return jax.tree.map(lambda a: a[:middle], refits), jax.tree.map(lambda a: a[middle:], refits)


def _difference(setup: Setup, sides: Sides, level: float) -> Means:
    held, lacking, correlation = sides.held, sides.lacking, np.zeros(())
    if sides.products is not None:  # a correlation that would narrow the interval is not trusted
        with np.errstate(all="ignore"):
            covariance = sides.products.mean - held.mean * lacking.mean
            found = covariance / np.sqrt(held.variance * lacking.variance)
        correlation = np.clip(np.nan_to_num(found, posinf=0, neginf=0), -1, 0)
    return means(held, level, setup.limits).minus(means(lacking, level, setup.limits), correlation)


def _frame(found: Means, sides: Sides, index: object) -> "DataFrame":
    import pandas as pd

    counts = {
        "held": sides.held.finished.astype(int),
        "left_out": sides.lacking.finished.astype(int),
    }
    return pd.DataFrame(found._asdict() | counts, index=index)


def _largest(
    setup: Setup, refits: Refitted, top: int
) -> tuple[Int[np.ndarray, " top"], Int[np.ndarray, " top"], Float[np.ndarray, " top"]]:
    """The rows, points and values of the largest influences, but for those of a row on itself."""
    usable = ~refits.failed
    scores = refits.scores[:, setup.at_points][usable].astype(np.float32)  # type: ignore[index]
    scores -= scores.sum(0) / max(1, len(scores))
    units = setup.rows.units
    asked = np.sort(np.unique(units, return_index=True)[1])  # a group's rows come and go together
    found, step = [], max(1, _CELLS // max(scores.shape))
    for rows in np.split(asked, range(step, len(asked), step)):
        holds = refits.counts[:, rows][usable] > 0
        held = holds.sum(0)
        # With scores that sum to 0, the difference of the two means is this multiple of one sum.
        scale = np.where(
            held % max(1, len(holds)), len(holds) / np.maximum(held * (len(holds) - held), 1), 0
        )
        values = (holds * scale).astype(np.float32).T @ scores
        if setup.at is None:
            values[units[rows, None] == units] = 0
        sizes, last = -np.abs(values).ravel(), min(top, values.size) - 1
        # Of equal ones the first. Which `argpartition` would take depends on the processor.
        best = np.flatnonzero(sizes <= np.partition(sizes, last)[last])
        best = best[np.argsort(sizes[best], kind="stable")[:top]]
        row, point = np.divmod(best, values.shape[1])
        found.append((rows[row], point, values[row, point]))
    rows, points, values = map(np.concatenate, zip(*found, strict=True))
    best = np.argsort(-np.abs(values), kind="stable")[: min(top, np.count_nonzero(values))]
    return rows[best], points[best], values[best].astype(float)
