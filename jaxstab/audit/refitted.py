"""Which predictions another sample would move, and which labels the other rows contradict."""

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxstab.audit.candidates import Candidate
from jaxstab.audit.inputs import Inputs
from jaxstab.questions.refits.refit import refit
from jaxstab.questions.refits.refits import Refits
from jaxstab.stats import intervals
from jaxstab.stats.estimate import Estimate
from jaxstab.tables import TableData

if TYPE_CHECKING:
    from pandas import DataFrame

MOST_ROWS = 5000  # to train on
REFITS = 200
_SURPRISE = 0.25  # of the probability that rows with the same label are given on average
MISSES = 5  # in mean misses, which is four standard deviations of a normal error
_MOST_OUTPUTS = 400_000  # of one refit
_SHOWN = 5


class Doubt(NamedTuple):
    """A row whose label the refits that lack it contradict.

    Attributes:
        said: The probability that they give its label, or the amount that they predict.
        expected: The class that they find likeliest.
        usual: The mean of `said` over rows of the same class, or the mean miss of an amount.
    """

    row: int
    said: Estimate
    expected: int | None
    usual: float


@dataclasses.dataclass(frozen=True)
class Refitted:
    """One learner's bootstrap refits.

    Attributes:
        trained_on: How many rows were resampled.
        instability: As `Refits.instability` gives it, by position in the table.
        unstable: The rows that move most, with the mean distance.
        doubted: How many rows have a doubtful label. The worst are in `doubts`.
        unjudged: How many rows no refit lacked.
    """

    name: str
    fits: Refits
    trained_on: int
    instability: "DataFrame"
    unstable: list[tuple[int, Estimate]]
    doubts: list[Doubt]
    doubted: int
    unjudged: int


def refitted(candidate: Candidate, data: TableData, stratify: bool, seed: int) -> Refitted:
    inputs = Inputs(data, candidate)
    classes = len(data.classes) if data.classes else None
    order = _in_random_order(data, seed)
    trained, asked = _first(data, order, MOST_ROWS), _first(data, order, _most_points(classes))
    groups = None if data.groups is None else data.groups[trained]
    table = inputs.table(trained, groups=groups, stratify=stratify)
    at = None if len(asked) == len(trained) else inputs.table(asked)
    offset = not classes and abs(data.y.mean()) > 1000 * data.y.std()
    options = {"memory": np.inf, "dtype": "float64" if offset else "float32", "progress": False}
    fits = refit(inputs.learner, table, None, REFITS, seed, at=at, **options)  # type: ignore[arg-type]
    frame, said = fits.instability().set_axis(asked), fits.predictions[~fits.failed]
    lacking = np.ones(said.shape[:2], bool)
    lacking[:, np.searchsorted(asked, trained)] = fits.counts[~fits.failed] == 0
    doubts = _doubts(said, lacking, data.y[asked], classes, asked)
    unstable, unjudged = _least_stable(frame, said), int((~lacking.any(0)).sum())
    return Refitted(candidate.name, fits, len(trained), frame, unstable, *doubts, unjudged)


def _most_points(classes: int | None) -> int:
    return max(MOST_ROWS, _MOST_OUTPUTS // (classes or 1))


def _in_random_order(data: TableData, seed: int) -> Int[np.ndarray, " rows"]:
    """A group's rows stay side by side."""
    units = np.arange(len(data.y))
    if data.groups is not None:
        units = np.unique(data.groups, return_inverse=True)[1]
    return np.argsort(np.random.default_rng(seed).permutation(units.max() + 1)[units])


def _first(data: TableData, order: Int[np.ndarray, " rows"], most: int) -> Int[np.ndarray, " some"]:
    """About `most` rows, in whole groups."""
    if data.groups is None:
        return np.sort(order[:most])
    units = data.groups[order]
    fewest = units[np.sort(np.unique(units, return_index=True)[1])[:10]]
    return np.flatnonzero(np.isin(data.groups, np.concatenate([units[:most], fewest])))


def _least_stable(
    frame: "DataFrame", said: Float[np.ndarray, "refits points *output"]
) -> list[tuple[int, Estimate]]:
    found = []
    for point in np.argsort(-frame.mape.to_numpy(), kind="stable")[:_SHOWN]:
        row = frame.iloc[point]
        own = said[:, point, int(row["class"])] if "class" in frame else said[:, point]
        if row.mape > 1e-6 * abs(row.prediction):
            found.append((frame.index[point], intervals.mean(np.abs(own - row.prediction), 0.95)))
    return found


def _doubts(
    said: Float[np.ndarray, "refits points *output"],
    lacking: Bool[np.ndarray, "refits points"],
    y: Float[np.ndarray, " points"],
    classes: int | None,
    rows: Int[np.ndarray, " points"],
) -> tuple[list[Doubt], int]:
    """Each row is judged beside the others of its class, or every row of a rare one would fail."""
    judged = lacking.any(0)
    said, lacking, y, rows = said[:, judged], lacking[:, judged], y[judged], rows[judged]
    if classes == 2:
        said = np.stack([1 - said, said], 2)
    mean = np.einsum("tp,tp...->p...", lacking / lacking.sum(0), said)
    if classes:
        y, every = y.astype(int), np.arange(len(y))
        said, given = said[:, every, y], mean[every, y]
        usual = (np.bincount(y, given) / np.maximum(np.bincount(y), 1))[y]
        doubtful = np.flatnonzero((given < _SURPRISE * usual) & (mean.argmax(1) != y))
        ranked = doubtful[np.argsort(given[doubtful] / usual[doubtful], kind="stable")]
    else:
        misses = np.abs(mean - y)
        usual = np.full(len(y), misses.mean())
        doubtful = np.flatnonzero(misses > MISSES * usual)
        ranked = doubtful[np.argsort(-misses[doubtful], kind="stable")]
    limits = (0.0, 1.0) if classes else intervals.UNLIMITED
    return [
        Doubt(
            int(rows[point]),
            intervals.mean(said[lacking[:, point], point].astype(float), 0.95, limits),
            int(mean[point].argmax()) if classes else None,
            float(usual[point]),
        )
        for point in ranked[:_SHOWN]
    ], len(ranked)
