"""An attack is chosen on pilot fits, and its errors on fresh ones bound how far two laws differ.

Scores are only ever counted, in bins. A failed fit is an outcome like any other, with a bin of its
own: an observer would see it, and to drop it would change one law more than the other.
"""

import contextlib
import math
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy
from jaxtyping import Float, Int

from jaxstab.questions.privacy.scores import ROUNDINGS, LikelihoodRatio, Score, candidates
from jaxstab.stats.estimate import Estimate

Counts = Int[np.ndarray, "2 bins"]  # of the fits on each table
Parts = dict[str, Float[np.ndarray, "fits _"]]  # what is seen of some models, by its name

# A float32 draw has 2²³ values, and so a short tail. No rate is trusted beyond one of those steps.
_RESOLUTION = 2.0**-23
# The pilot's best thresholds, if its rates are off by so many standard errors. The boldest is
# the best for a normal tail, and the most cautious for Laplace's, which gains nothing further out.
_CAUTIONS = (4.0, 2.0, 1.0, 0.5)
# What an attack counts for if its score is not linear, and if its bins are reordered. Either may
# look better by chance, and then do worse in the tails that the pilot has not seen.
_NONLINEAR, _REORDERED = 0.97, 0.9


class Fits(Protocol):
    """The fits on table 0 or 1 with the seeds start, …, stop − 1, in consecutive chunks."""

    def seen(self, side: int, start: int, stop: int) -> Generator[Parts, None, None]: ...
    def scores(self, side: int, start: int, stop: int, score: Score) -> Generator: ...


class Attack(NamedTuple):
    """It says "second" where the rank of a score's bin reaches a threshold.

    Attributes:
        name: The score, in words.
        edges: The upper end of each bin but the last, which holds the failed fits.
        thresholds: For "tv" and for "epsilon", those to be tried. They share the allowed error.
    """

    name: str
    score: Score
    edges: Float[np.ndarray, " edges"]
    ranks: Int[np.ndarray, " bins"]
    thresholds: dict[str, Int[np.ndarray, " tests"]]

    def tally(self, fits: Fits, side: int, start: int, stop: int, counts: Counts) -> None:
        """Add these fits to `counts`, as they come."""
        with contextlib.closing(fits.scores(side, start, stop, self.score)) as chunks:
            for scores in chunks:
                counts[side] += _binned(scores, self.edges)

    def ranked(self, counts: Counts) -> Counts:
        return np.stack([np.bincount(self.ranks, each) for each in counts]).astype(np.int64)


def first_fits(fits: Fits, pilot: int) -> list[Parts]:
    """As many of the pilot's fits on each table as may be kept in memory."""
    found = []
    for side in range(2):
        parts, held = list[Parts](), 0
        with contextlib.closing(fits.seen(side, 0, pilot)) as chunks:
            for chunk in chunks:
                parts.append({name: each.copy() for name, each in chunk.items()})
                count, k = side_by_side(chunk).shape
                if (held := held + count) >= (most := _most_held(k)):
                    break
        found.append({name: np.concatenate([p[name] for p in parts])[:most] for name in parts[0]})
    return found


def _most_held(k: int) -> int:
    """Fits of k numbers. A large model may take more memory, since a few fits choose badly."""
    return min(2**16, max(2**22 // k, min(256, 2**25 // k), 32))


def side_by_side(parts: dict[str, Any]) -> Any:
    first, *others = arrays = [*parts.values()]
    return first.__array_namespace__().concatenate(arrays, axis=-1) if others else first


def chosen(fits: Fits, held: list[Parts], pilot: int, trials: int, delta: float) -> Attack:
    """The strongest attack for so many fresh trials. It uses no seed from 2·`pilot` on."""
    first, second = map(side_by_side, held)
    size = min(len(first), len(second))
    half, parts = size // 2, {name: each.shape[1] for name, each in held[0].items()}
    tried = []
    for name, score in candidates(first[:half], second[:half], parts):
        scores = np.stack([score(each[:size]) for each in (first, second)])
        edges = _edges(scores[:, half:], np.finfo(first.dtype).eps)
        seen, unseen = (
            np.stack([_binned(each, edges) for each in part]) for part in np.hsplit(scores, [half])
        )
        usual = _NONLINEAR if isinstance(score, LikelihoodRatio) else 1
        for ranks, worth in (_in_order(seen), usual), (_by_likelihood(seen), usual * _REORDERED):
            tried.append((Attack(name, score, edges, ranks, {}), worth, unseen))
    attack, _, counts = best = _strongest(tried, delta)
    if size < pilot:  # a threshold far out in a tail takes more fits than were kept
        for side in range(2):
            attack.tally(fits, side, pilot, 2 * pilot, counts)
        attack = _strongest([each for each in tried if each[2] is best[2]], delta)[0]
    if (counts[0] == counts[1]).all():  # as when the two tables are the same
        attack = attack._replace(ranks=np.zeros_like(attack.ranks))
    return attack._replace(thresholds=_thresholds(attack.ranked(counts), trials, delta))


def estimates(attack: Attack, counts: Counts, delta: float, level: float) -> dict[str, Estimate]:
    """From fresh fits, with seeds of their own on each side."""
    ranked, sizes, found = attack.ranked(counts), counts.sum(1, keepdims=True), {}
    trials = int(sizes.min()), int(counts[:, -1].max())
    for name, bound in _bounds(delta).items():
        errors = errors_of(ranked)[:, attack.thresholds[name]]
        tail = (1 - level) / errors.size
        upper = scipy.special.betaincinv(errors + 1, np.maximum(sizes - errors, 1), 1 - tail)
        lows = bound(*np.where(errors < sizes, upper, 1) + _RESOLUTION)
        rates = errors[:, lows.argmax()] / sizes[:, 0]
        value, low = max(float(bound(*rates)), 0.0), max(float(lows.max()), 0.0)
        steps = np.diag(np.sqrt(rates * (1 - rates) / sizes[:, 0]))
        moved = [float(bound(*rates + step)) - float(bound(*rates)) for step in steps]
        stderr = math.hypot(*moved) if all(map(math.isfinite, moved)) else math.nan
        ends = low, 1.0 if name == "tv" else math.inf
        method = "Clopper–Pearson limits on an attack's errors"
        found[name] = Estimate(value, *ends, stderr, *trials, "lower bound", method, 0, ends)
    # A mean over all pairs obeys Hoeffding's bound for the disjoint ones (Hoeffding 1963).
    (value, stderr), reach = _auc(ranked), math.sqrt(math.log(2 / (1 - level)) / (2 * trials[0]))
    ends, method = (max(value - reach, 0.0), min(value + reach, 1.0)), "Hoeffding's bound"
    return found | {"auc": Estimate(value, *ends, stderr, *trials, "estimate", method, 0, ends)}


def errors_of(ranked: Counts) -> Int[np.ndarray, "2 thresholds"]:
    """The false positives and the false negatives at each threshold, from 0 to above all ranks."""
    below = np.pad(ranked.cumsum(1), ((0, 0), (1, 0)))
    return np.stack([below[0, -1] - below[0], below[1]])


def _bounds(delta: float) -> dict[str, Callable[[Any, Any], Any]]:
    """What a test with these two error rates shows, either way round."""

    def epsilon(a: Any, b: Any) -> Any:
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.fmax((1 - b - delta) / a, (1 - a - delta) / b)
            return np.log(np.fmax(ratio, 0))

    return {"tv": lambda a, b: 1 - a - b, "epsilon": epsilon}


def _auc(ranked: Counts) -> tuple[float, float]:
    """With DeLong's standard error. A tie counts ½."""
    sizes = ranked.sum(1)
    shares = ranked / sizes[:, None]
    below = shares.cumsum(1) - shares / 2
    value, wins = float(shares[1] @ below[0]), np.stack([1 - below[1], below[0]])
    return value, math.sqrt(((shares * np.square(wins - value)).sum(1) / sizes).sum())


def _binned(scores: Float[np.ndarray, " fits"], edges: Float[np.ndarray, " edges"]) -> np.ndarray:
    # NumPy's sort is vectorised, and several times quicker than a search for each score's bin.
    return np.diff(np.sort(scores).searchsorted(edges, "right"), prepend=0, append=len(scores))


def _edges(scores: Float[np.ndarray, "2 fits"], rounding: float) -> Float[np.ndarray, " edges"]:
    """Quantiles, which part the values of a discrete score, and a grid that reaches beyond them."""
    finite = scores[np.isfinite(scores)]
    finite = np.sort(finite) if finite.size else np.zeros(1, scores.dtype)
    tails = 2.0 ** -np.arange(7, 16, 0.5)
    shares = np.concatenate([[0.001, 0.999], np.linspace(0, 1, 129), tails, 1 - tails])
    low, high, *_ = quantiles = finite[(shares * (len(finite) - 1)).astype(int)].astype(float)
    edges = np.append(quantiles, np.linspace(2 * low - high, 2 * high - low, 256))
    # Values that differ by rounding alone share a bin: the two tables may be compiled apart.
    slack = ROUNDINGS * rounding * np.maximum(np.abs(edges), np.median(np.abs(finite)))
    below = finite[0] - slack[2] - np.finfo(scores.dtype).tiny
    return np.unique(np.array([below, *edges + slack, np.inf], scores.dtype))


def _in_order(counts: Counts) -> Int[np.ndarray, " bins"]:
    """Rising toward the second table. Failed fits stand where the two are equally likely."""
    lead = (counts[0, :-1] - counts[1, :-1]).cumsum()
    lead = lead - lead[-1] * counts[:, :-1].sum(0).cumsum() / max(1, counts[:, :-1].sum())
    middle, ranks = np.abs(lead).argmax() + 1, np.arange(len(lead))
    ranks = np.append(ranks + (ranks >= middle), middle)
    return ranks if lead[middle - 1] >= 0 else ranks.max() - ranks


def _by_likelihood(counts: Counts) -> Int[np.ndarray, " bins"]:
    """For a score that names a category, or whose law differs in more than its place."""
    return np.unique((counts[1] + 1) / (counts[0] + 1), return_inverse=True)[1]


def _strongest(
    tried: list[tuple[Attack, float, Counts]], delta: float
) -> tuple[Attack, float, Counts]:
    """By its AUC, TV and ε, each as a share of the best."""

    def strengths(ranked: Counts) -> list[float]:
        rates = _wilson(errors_of(ranked) / ranked[0].sum(), ranked[0].sum(), 2.0)
        return [_auc(ranked)[0] - 0.5, *(bound(*rates).max() for bound in _bounds(delta).values())]

    found = np.maximum([strengths(attack.ranked(counts)) for attack, _, counts in tried], 1e-9)
    return tried[((found / found.max(0)).sum(1) * [worth for _, worth, _ in tried]).argmax()]


def _thresholds(ranked: Counts, trials: int, delta: float) -> dict[str, Int[np.ndarray, " tests"]]:
    pilot, bounds = ranked[0].sum(), _bounds(delta)
    rates = errors_of(ranked) / pilot
    usual = _best(bounds["tv"](*rates))
    expected = [_wilson(_wilson(rates, pilot, z), trials, 2.5) + _RESOLUTION for z in _CAUTIONS]
    shown = [bounds["epsilon"](*each) for each in expected]
    best = [_best(each) if each.max() > 0 else usual for each in shown]
    return {"tv": np.array([usual]), "epsilon": np.unique(best)}


def _best(values: Float[np.ndarray, " thresholds"]) -> int:
    """The middle one of any that tie, as all do in a gap between the two laws."""
    tied = np.flatnonzero(values == values.max())
    return int(tied[len(tied) // 2])


def _wilson(rates: np.ndarray, trials: int, z: float) -> np.ndarray:
    """The upper end of Wilson's interval, which is quick to compute and only guides a choice."""
    pull = z * z / trials
    reach = np.sqrt(pull * np.maximum(rates * (1 - rates), 0) + pull**2 / 4)
    return (rates + pull / 2 + reach) / (1 + pull)
