"""The likelihood-ratio attack on each row, and the counts from which its error rates are read.

One normal law is fitted to what the refits that hold a row say of it, and one to what the others
say. The attack scores a refit by the logarithm of the ratio of the two densities, summed over a
group's rows, and rounded into one of `LEVELS`. So any number of refits takes the same memory.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxstab.questions.refits import sums
from jaxstab.questions.refits.blocks import Reader
from jaxstab.questions.refits.record import Setup, blocks_of, has_one_prediction
from jaxstab.questions.refits.task import Refitted
from jaxstab.stats.summary import Summary

LEVELS = 256
_FINEST = np.float32(2**-7)  # levels are an eighth of this apart near 0, and of a large score
_SURE = 40.0  # stands for the logit of a probability of exactly 1

Read = Callable[[Reader], Iterable[Any]]  # gives a reader's result for each block of some refits


class Statistic(eqx.Module):
    """What the attack reads of a refit at each row of the table.

    For classes that is the logit of the row's own label, and for a number its prediction, which is
    the residual but for a constant. Otherwise it is the score. Its sign makes no difference.

    Attributes:
        field: Which of `Refitted` it comes from.
        labels: Which class is each row's own, if there are more than two.
        floor: If the field holds probabilities, what is added so that 0 has a logarithm.
    """

    field: str = eqx.field(static=True)
    labels: Bool[np.ndarray, "rows classes"] | None = None
    floor: float | None = None

    @classmethod
    def of(cls, setup: Setup, has_logits: bool) -> "Statistic":
        y, whole = setup.rows.y, setup.whole
        if y is None or y.ndim > 1 or not has_one_prediction(setup):
            return cls("scores")
        classes = setup.classes or 0
        labels = y[:, None] == np.arange(classes) if classes > 2 else None
        has_logits &= classes <= 2 or setup.decides  # with many, the others' chances hold as much
        if has_logits and np.isfinite(whole.logits).all():  # type: ignore[arg-type]
            return cls("logits", labels)
        said = whole.predictions[0, : len(y)]  # type: ignore[index]
        if not classes or not ((said >= 0) & (said <= 1)).all():
            return cls("predictions", labels)
        chances = said if classes > 2 else np.stack([said, 1 - said])
        return cls("predictions", labels, max(float(chances[chances > 0].min()) / 16, 1e-37))

    def __call__(self, block: Refitted) -> Float[Any, "refits rows"]:
        said = getattr(block, self.field)[:, : block.counts.shape[1]]
        xp = said.__array_namespace__()
        if self.field == "scores":
            return said.astype(xp.result_type(said.dtype, xp.float32))
        if self.field == "logits" and (xp is not np or np.isinf(said).any()):
            said = xp.where(xp.isinf(said), xp.sign(said) * _SURE, said)
        if self.labels is None and self.floor is None:
            return said
        if self.labels is None:
            own, others = said, 1 - said
        elif self.floor is None:
            return xp.where(self.labels, said, 0).sum(2) - xp.where(self.labels, -xp.inf, said).max(
                2
            )
        else:  # the others' sum has all its digits where 1 − own has none
            own, others = (xp.where(each, said, 0).sum(2) for each in (self.labels, ~self.labels))
        return xp.log(xp.fmax(own, 0) + self.floor) - xp.log(xp.fmax(others, 0) + self.floor)


class Counts(NamedTuple):
    """For each unit, how many refits scored at each level or above. The highest level is first.

    A unit is a row, or a group if the table has any.
    """

    lacking: Int[np.ndarray, "units levels"]
    held: Int[np.ndarray, "units levels"]


class Attack(eqx.Module):
    """On some of the table's units.

    Attributes:
        rows: Their rows, unit after unit.
        starts: Where each unit begins among those.
        means: For each of `rows`, in the refits that lack it and in those that hold it.
        inverses: Likewise, 1 over the standard deviation.
        known: Whether the refits that it was fitted on had each unit on both sides.
    """

    statistic: Statistic
    rows: Int[np.ndarray, " rows"]
    starts: Int[np.ndarray, " units"]
    means: Float[np.ndarray, "2 rows"]
    inverses: Float[np.ndarray, "2 rows"]
    known: Bool[np.ndarray, " units"]

    @classmethod
    def fitted(cls, setup: Setup, statistic: Statistic, read: Read) -> "Attack":
        sides, (rows, starts) = sums.over(read(Reader(_sides, statistic))), setup.rows.by_unit()
        known = np.minimum(sides.lacking.finished, sides.held.finished) > 0
        dtype = np.result_type(setup.whole.predictions, np.float32)
        means, deviations = (each[:, rows] for each in _normals(sides.lacking, sides.held))
        normals = means.astype(dtype), (1 / deviations).astype(dtype)
        return cls(statistic, rows, starts, *normals, known[rows[starts]])

    @property
    def sizes(self) -> Int[np.ndarray, " units"]:
        return np.diff(self.starts, append=len(self.rows))

    def on(self, units: Int[np.ndarray, " chosen"]) -> "Attack":
        """The same attack on these units alone."""
        sizes = self.sizes[units]
        starts = (sizes.cumsum() - sizes).astype(np.int32)
        kept = np.repeat(self.starts[units] - starts, sizes) + np.arange(sizes.sum())
        normals = self.means[:, kept], self.inverses[:, kept]
        return Attack(self.statistic, self.rows[kept], starts, *normals, self.known[units])

    def counts(self, read: Read) -> Counts:
        width = 2 * LEVELS + 1
        tally = np.zeros((len(self.starts), width), np.int32)
        offsets = np.arange(0, tally.size, width)
        for cells in read(Reader(levels, self)):
            # Unit by unit, so that the counts stay in the cache.
            np.add.at(
                tally.ravel(), np.add(cells.T, offsets[:, None], order="C").ravel(), np.int32(1)
            )
        sides = tally[:, :LEVELS], tally[:, LEVELS:-1]
        return Counts(*(each.cumsum(1, out=each) for each in sides))


def levels(block: Refitted, attack: Attack) -> Int[Any, "refits units"]:
    """The level of each score. `LEVELS` is added if the unit was held; a failed refit has twice."""
    if not isinstance(block.failed, np.ndarray):
        return _levels(block, attack)
    step = max(1, sums.IN_CACHE // block.counts.shape[1])
    return np.concatenate([_levels(part, attack) for part in blocks_of(block, step)])


def _levels(block: Refitted, attack: Attack) -> Int[Any, "refits units"]:
    said = attack.statistic(block).take(attack.rows, axis=1)
    xp = said.__array_namespace__()
    with np.errstate(all="ignore"):
        lacking, held = ((said - attack.means[side]) * attack.inverses[side] for side in (0, 1))
        odds = xp.log(attack.inverses[1] / attack.inverses[0])
        ratios = (0.5 * (lacking - held) * (lacking + held) + odds).astype(xp.float32)
        if len(attack.starts) < len(attack.rows):
            # Scaling keeps the order of a unit's scores, and a large unit's within the levels.
            sizes = xp.diff(attack.starts, append=len(attack.rows)).astype(xp.float32)
            ratios = _sums_by_unit(ratios, attack.starts) / xp.sqrt(sizes)
    # The bits of a float rise with it, by 2²³ for each doubling.
    size = (xp.abs(ratios) + _FINEST).view(xp.int32) - _FINEST.view(np.int32)
    size = xp.minimum(size >> 20, LEVELS // 2 - 1).astype(xp.int16)
    level = LEVELS // 2 + (size ^ -(ratios > 0).astype(xp.int16))
    failed = 2 * LEVELS * block.failed.astype(xp.int16)
    holds = block.counts.take(attack.rows[attack.starts], axis=1) > 0
    return xp.maximum(level + LEVELS * holds.astype(xp.int16), failed[:, None])


def _sides(block: Refitted, statistic: Statistic) -> tuple:
    return sums.sides(statistic(block), block.counts, ~block.failed, paired=False)


def _normals(
    lacking: Summary, held: Summary
) -> tuple[Float[np.ndarray, "2 rows"], Float[np.ndarray, "2 rows"]]:
    """Means and deviations. The sides share a variance unless theirs differ by more than chance,
    since the noise in two would make a one-sided test two-sided."""
    counts, means, variances = (
        np.nan_to_num([getattr(lacking, name), getattr(held, name)])
        for name in ("finished", "mean", "variance")
    )
    freedom = np.maximum(counts - 1, 1)
    variances = variances * counts / freedom
    with np.errstate(all="ignore"):
        alike = np.abs(np.log(variances[1] / variances[0])) < 3 * np.sqrt((2 / freedom).sum(0))
    pooled = (variances * freedom).sum(0) / freedom.sum(0)
    deviations = np.sqrt(np.where(alike | (counts.min(0) < 2), pooled, variances))
    # A side that never varies, as for 1-NN's own rows, is a narrow law.
    scale = deviations.max(0) + np.abs(means[1] - means[0])
    return means, np.maximum(deviations, np.where(scale > 1e-30, scale / 1000, 1))


def _sums_by_unit(ratios: Float[Any, "refits rows"], starts: Any) -> Float[Any, "refits units"]:
    if isinstance(ratios, np.ndarray):
        return np.add.reduceat(ratios, starts, axis=1)
    owners = jax.numpy.zeros(ratios.shape[1], np.int32).at[starts[1:]].set(1).cumsum()
    return jax.ops.segment_sum(ratios.T, owners, len(starts), indices_are_sorted=True).T
