"""P[score ≥ t] at any t, with its interval: from plain trials, or from the stages of splitting."""

import abc
import bisect
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

Scores = Float[np.ndarray, " scores"]

_LEAST_RATIO = 0.1  # of a repeat to the mean, in logarithms, since one that died out gives 0


class Chances(NamedTuple):
    value: Float[np.ndarray, " cuts"]
    low: Float[np.ndarray, " cuts"]
    high: Float[np.ndarray, " cuts"]
    stderr: Float[np.ndarray, " cuts"]


class Stage(NamedTuple):
    """What the chains saw while they were kept at or above one level.

    Attributes:
        following: The next level.
        chances: Each repeat's estimate of P[score ≥ level].
        records: The scores.
        accepted: The share of the moves that was accepted.
        reseeded: The same, among those that drew each seed again. The learner's comes first.
    """

    level: float
    following: float
    chances: Float[np.ndarray, " repeats"]
    records: Float[np.ndarray, "repeats chains records"]
    accepted: float
    reseeded: Float[np.ndarray, " seeds"]

    @property
    def weights(self) -> Float[np.ndarray, "repeats chains"]:
        """The share of each chain's states that reach the following level."""
        return (self.records >= self.following).mean(-1)

    @property
    def following_chances(self) -> Float[np.ndarray, " repeats"]:
        return self.chances * self.weights.mean(-1)


class Curve(abc.ABC):
    """An estimate of the whole tail.

    Attributes:
        seen: The scores that it rests on, ascending. It steps down after each.
        method: How it was made.
    """

    seen: Scores
    method: str

    @abc.abstractmethod
    def at(self, cuts: Scores) -> Chances:
        """P[score ≥ cut], for cuts that ascend."""

    def spaced(self, end: float, most: int) -> Scores:
        """Some scores below `end`, about evenly spaced in the logarithm of their chance."""
        below = self.seen[np.isfinite(self.seen) & (self.seen < end)]
        return np.unique(below[self._places(len(below), most)] if len(below) else below)

    def _places(self, count: int, most: int) -> np.ndarray:
        return np.linspace(0, count - 1, most).astype(int)

    def crossings(self, probability: float) -> list[float]:
        """The largest score that has this probability, by the estimate and by each end of it."""

        def last(side: int) -> float:
            def is_rarer(score: float) -> bool:
                return not self.at(np.array([score]))[side][0] >= probability

            return float(self.seen[max(0, bisect.bisect_left(self.seen, True, key=is_rarer) - 1)])

        return [last(side) for side in range(3)]


class Counted(Curve):
    """The share of the independent trials that have a value, with Clopper–Pearson intervals."""

    method = "plain trials"

    def __init__(self, scores: Scores, level: float) -> None:
        self.seen, self._tail = np.sort(scores[scores > -np.inf]), (1 - level) / 2

    def _places(self, count: int, most: int) -> np.ndarray:
        hits = np.geomspace(len(self.seen), len(self.seen) - count + 1, most)
        return np.clip(len(self.seen) - hits.astype(int), 0, count - 1)

    def at(self, cuts: Scores) -> Chances:
        trials, quantile = len(self.seen), scipy.special.betaincinv
        misses = np.searchsorted(self.seen, cuts.astype(self.seen.dtype))
        hits = trials - misses
        low = np.where(hits > 0, quantile(hits, misses + 1, self._tail), 0.0)
        high = np.where(misses > 0, quantile(hits + 1, misses, 1 - self._tail), 1.0)
        return Chances(hits / trials, low, high, np.sqrt(hits / trials * misses) / trials)


class Split(Curve):
    """The mean of independent repeats, each of which is unbiased at every cut.

    Attributes:
        allowance: What multiplies the interval's upper end at the last level, for rows too rare to
            have been drawn. Less does on the way there.
    """

    def __init__(self, stages: Sequence[Stage], level: float, allowance: float = 1.0) -> None:
        self.stages, self._tail, self.allowance = stages, (1 - level) / 2, allowance
        self.method = f"splitting over {len(stages)} levels"
        self._sorted = [np.sort(each.records.reshape(len(each.chances), -1)) for each in stages]

    @functools.cached_property
    def seen(self) -> Scores:  # type: ignore[override]
        ends = [*(each.level for each in self.stages[1:]), math.inf]
        alive = [each.records[each.chances > 0] for each in self.stages]
        below = [each[each < end] for each, end in zip(alive[:-1], ends, strict=False)]
        return np.concatenate([np.unique(each) for each in (*below, alive[-1])])

    def _by_repeat(self, cuts: Scores) -> Float[np.ndarray, "repeats cuts"]:
        """A cut is read from the last stage whose level lies below it."""
        cuts = cuts.astype(self._sorted[0].dtype)
        owners = np.searchsorted([each.level for each in self.stages[1:]], cuts)
        found = []
        for owner in np.unique(owners):
            rows, own = self._sorted[owner], cuts[owners == owner]
            below = np.array([np.searchsorted(row, own) for row in rows])
            found.append(self.stages[owner].chances[:, None] * (1 - below / rows.shape[1]))
        return np.hstack(found)

    def at(self, cuts: Scores) -> Chances:
        """Student's interval on the scale of logarithms, with more room above.

        A repeat is a product of many factors, and so is near lognormal. Repeats that happen to lie
        low also lie close together. So the upper end takes Cox's error for such a law where that is
        larger, and Cornish and Fisher's term for the skew. The standard error follows the width.
        """
        each = self._by_repeat(cuts)
        value, repeats = each.mean(0), len(each)
        ratios = each / np.where(value > 0, value, 1)
        error = ratios.std(0, ddof=1) / math.sqrt(repeats)
        logs = np.log(np.maximum(ratios, _LEAST_RATIO)).var(0, ddof=1)
        wider = np.maximum(error, np.sqrt(logs / repeats + logs**2 / (2 * repeats - 2)))
        t = scipy.special.stdtrit(repeats - 1, 1 - self._tail)
        last = min(self.stages[-1].following_chances.mean(), 0.5)
        below, above = t * error, t * wider + (t**2 + 1) / 2 * wider**2
        above += math.log(self.allowance) * np.log(np.maximum(value, last)) / math.log(last)
        low, high = value * np.exp(-below), np.minimum(value * np.exp(above), 1)
        return Chances(value, low, high, value * (below + above) / (2 * t))
