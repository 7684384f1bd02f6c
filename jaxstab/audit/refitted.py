"""Which predictions another sample would move, and which labels the other rows contradict."""

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxstab.audit.candidates import AuditedLearner
from jaxstab.audit.inputs import Inputs
from jaxstab.designs import Blocks, Bootstrap
from jaxstab.losses import Squared
from jaxstab.questions.refits.refit import overflowed, setup_of, source_of
from jaxstab.questions.refits.refits import Refits, collected
from jaxstab.questions.refits.source import Source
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
_MEMORY = 200e6  # bytes of refits that are kept whole. The rest are computed again
_SHOWN = 5


class SuspectLabel(NamedTuple):
    """A row whose label the refits that lack it contradict.

    Attributes:
        said: The probability that they give its label, or the number that they predict.
        expected: The class that they find likeliest.
        usual: The mean of `said` over rows of the same class, or the mean miss of a number.
    """

    row: int
    said: Estimate
    expected: int | None
    usual: float


@dataclasses.dataclass(frozen=True)
class BootstrapRefits:
    """One learner's bootstrap refits.

    Attributes:
        trained_on: How many rows were resampled.
        instability: As `Refits.instability` gives it, by position in the table.
        unstable: The rows that move most, with the mean distance.
        suspected: How many rows have a doubtful label. The worst are in `suspects`.
        unjudged: How many rows no refit lacked.
        decides: Whether it gives no probabilities. No label is then doubted, since that would be
            nearly every row that it gets wrong.
    """

    name: str
    fits: Refits
    trained_on: int
    instability: "DataFrame"
    unstable: list[tuple[int, Estimate]]
    suspects: list[SuspectLabel]
    suspected: int
    unjudged: int
    decides: bool


def refitted(
    candidate: AuditedLearner, data: TableData, stratify: bool, seed: int
) -> BootstrapRefits:
    inputs = Inputs(data, candidate)
    classes = len(data.classes) if data.classes else None
    order = _in_random_order(data, seed)
    trained, asked = _first(data, order, MOST_ROWS), _first(data, order, _most_points(classes))
    groups = None if data.groups is None else data.groups[trained]
    table = inputs.table(trained, groups=groups, stratify=stratify)
    at = None if len(asked) == len(trained) else inputs.table(asked)
    offset = not classes and abs(data.y.mean()) > 1000 * data.y.std()
    dtype = "float64" if offset else None
    design = Bootstrap() if data.time is None else Blocks(round(len(trained) ** 0.5))
    source, table = source_of(
        inputs.learner, table, design, at, None if classes else Squared(), dtype
    )
    source = dataclasses.replace(source, seed=seed, quiet=True, once=True)
    source.begin(REFITS)

    def refits_of(source: Source) -> Refits:
        setup = setup_of(source, design, table, 0.95)
        setup = dataclasses.replace(setup, labels=data.classes, keeps_logits=False)  # none is read
        return collected(setup, source, REFITS, _MEMORY, None)

    if why := overflowed(fits := refits_of(source), source):
        fits = refits_of(source.in_float64(why))
    frame = fits.instability().set_axis(asked)
    said = _Said.of(fits, np.searchsorted(asked, trained), data.y[asked], classes)
    decides = candidate.learner.declaration.decides
    judges = not (table.ordered or decides)
    suspects = _suspect_labels(said, data.y[asked], classes, asked) if judges else ([], 0)
    unstable, unjudged = _least_stable(frame, said.followed), int((~said.lacking.any(0)).sum())
    return BootstrapRefits(
        candidate.name, fits, len(trained), frame, unstable, *suspects, unjudged, decides
    )


class _Said(NamedTuple):
    """What an audit reads of the refits that did not fail. No part has both refits and classes.

    Attributes:
        lacking: Whether the refit was trained without the point.
        followed: The prediction that `instability` follows.
        own: The probability of the point's label, or the predicted number.
        total: The sum of the predictions of the refits that lack the point.
    """

    lacking: Bool[np.ndarray, "refits points"]
    followed: Float[np.ndarray, "refits points"]
    own: Float[np.ndarray, "refits points"]
    total: Float[np.ndarray, "points *classes"]

    @classmethod
    def of(
        cls,
        fits: Refits,
        trained: Int[np.ndarray, " rows"],
        y: Float[np.ndarray, " points"],
        classes: int | None,
    ) -> "_Said":
        parts, total, every = [], 0.0, np.arange(len(y))
        whole = fits._setup.whole.predictions[0, fits._setup.at_points]  # type: ignore[index]
        for block in fits._read(lambda block: block):
            said = block.predictions[~block.failed][:, fits._setup.at_points]  # type: ignore[index]
            lacking = np.ones(said.shape[:2], bool)
            lacking[:, trained] = block.counts[~block.failed] == 0
            followed = said
            if said.ndim > 2:
                followed = said[:, every, whole.argmax(1)]
            if classes == 2:
                said = np.stack([1 - said, said], 2)
            total += np.einsum("tp,tp...->p...", lacking, said, dtype=float)
            parts.append((lacking, followed, said[:, every, y.astype(int)] if classes else said))
        return cls(*map(np.concatenate, zip(*parts, strict=True)), total)  # type: ignore[call-arg]


def _most_points(classes: int | None) -> int:
    return max(MOST_ROWS, _MOST_OUTPUTS // (classes or 1))


def _in_random_order(data: TableData, seed: int) -> Int[np.ndarray, " rows"]:
    """A group's rows stay side by side. Those of a series come from the latest back."""
    if data.dates is not None and data.time is not None:
        return np.argsort(data.dates.times, kind="stable")[::-1]  # type: ignore[arg-type]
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
    frame: "DataFrame", said: Float[np.ndarray, "refits points"]
) -> list[tuple[int, Estimate]]:
    found = []
    for point in np.argsort(-frame.mape.to_numpy(), kind="stable")[:_SHOWN]:
        row = frame.iloc[point]
        own = said[:, point]
        if row.mape > 1e-6 * abs(row.prediction):
            found.append((frame.index[point], intervals.mean(np.abs(own - row.prediction), 0.95)))
    return found


def _suspect_labels(
    found: _Said,
    y: Float[np.ndarray, " points"],
    classes: int | None,
    rows: Int[np.ndarray, " points"],
) -> tuple[list[SuspectLabel], int]:
    """Each row is judged beside the others of its class, or every row of a rare one would fail."""
    judged = found.lacking.any(0)
    said, lacking, y, rows = found.own[:, judged], found.lacking[:, judged], y[judged], rows[judged]
    mean = (found.total[judged].T / lacking.sum(0)).T
    if classes:
        y, every = y.astype(int), np.arange(len(y))
        given = mean[every, y]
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
        SuspectLabel(
            int(rows[point]),
            intervals.mean(said[lacking[:, point], point].astype(float), 0.95, limits),
            int(mean[point].argmax()) if classes else None,
            float(usual[point]),
        )
        for point in ranked[:_SHOWN]
    ], len(ranked)
