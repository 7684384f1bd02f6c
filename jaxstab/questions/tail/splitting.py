"""Multilevel splitting: a pilot chooses the levels and the moves, and then repeats estimate.

P[score ≥ t] is a product of conditional chances over rising levels. At each level some Markov
chains move among the samples that reach it, and the share of all their states that reach the next
one is a factor. The next chains start from those states. With levels and moves that are fixed
beforehand each repeat is unbiased, with ties too, however slowly the chains mix. But where they mix
slowly its mean is carried by outcomes too rare to see, and `Splitting.estimate` looks for that.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstab.engine.plan import Recipe
from jaxstab.engine.task import Task, Values
from jaxstab.questions.tail.chains import MOST_RECORDS, Start, Walk, Walked
from jaxstab.questions.tail.curves import Scores, Split, Stage
from jaxstab.questions.tail.draws import Draws

_REPEATS = 16
_KEPT = 0.25  # the conditional chance that a level aims at
_ACCEPTED = 0.35  # and the share of moves that their size does
_ALL = 2.0  # a share at which a move draws everything again
_USUAL_MOVES, _FEWEST_CHAINS = 64, 8  # of a chain at one level; of a repeat
_PILOT_SHARE = 0.3  # the most of the fits that it may take
_MOST_DEVIATIONS = 6  # by which the chains' law may differ from the plain trials'
_CHECKED_SHARES = (0.02, 0.05, 0.12, 0.27, 0.5, 0.73, 0.88, 0.95, 0.98)
# These limits come from sums with exact tails, of rows from the normal to Pareto's.
_MOST_ERROR = 0.5  # relative. Three repeats or so then carry the mean
_HARMLESS_FALL, _MOST_FALL = 0.5, 3.0  # see `_fall`
_FEW_VALUES = 8  # above one level, for a quantity to be taken for a count
_ORDINARY = 1.25  # the mean of −log P[score ≥ what a sample gave] is 1, if the sample is ordinary
_MASKS, _WORST_MASKS, _COUNTED_MASK = 1024, 32, 8

NO_LEVELS = (
    "A quantity that is 0 or 1 has no levels on the way to its event. Ask about one that shows how "
    "near a sample comes, such as a margin or a distance."
)
_SEED = (
    "The tail comes from the learner's seed, which can only be drawn again whole, so the moves do "
    "not mix. Ask about a commoner event, or average the quantity over seeds."
)

Run = Callable[[Task, int, int], Values]  # of a task, its number of trials, and the fits in each
States = tuple[Draws, Scores]  # of some chains


class Unsupported(Exception):
    """Splitting gives no number. The message says why, and what may help."""


class Goal(NamedTuple):
    """The levels end at the score `cut`, or where the chance is `probability`, if that is sooner.

    Attributes:
        sign: What turns the quantity into a score.
        rounding: How far a score may lie from a given one, and count as equal to it.
    """

    cut: float
    probability: float
    sign: float
    rounding: Callable[[float], float]


class Step(NamedTuple):
    """The pilot's advice for one level: the next, the share to draw again, and a fit's variance."""

    following: float
    share: float
    variance: float


def capacity_for(fits: int) -> int:
    """The chains that a program holds. It grows in large steps, since each is a compilation."""
    return _MASKS * 4 ** max(0, math.ceil(math.log(fits / 8e6, 8)))


class Splitting:
    """One estimate, within a budget of fits.

    Args:
        recipe: What a trial computes.
        column: Which of its values is the quantity.
        goal: Where the levels end.
        plain: The scores of some plain trials.
        seed: That of `run`.
        run: Computes a task.
        fits: The budget.

    Attributes:
        stages: Those of the repeats, as far as they have come.
        ends: For each chain of the last stage, a state that reached its following level if any did.
    """

    def __init__(
        self, recipe: Recipe, column: int, goal: Goal, plain: Scores, seed: int, run: Run, fits: int
    ) -> None:
        self._recipe, self._column, self._goal, self._plain = recipe, column, goal, plain
        self._run, self._fits, self._left, self._capacity = run, fits, fits, capacity_for(fits)
        self._generator, self._tasks = np.random.default_rng(seed), 0
        self.stages = list[Stage]()
        self.ends: States

    def pilot(self) -> tuple[list[Step], float]:
        """The steps to the goal, and roughly the chance of the last level.

        Each level is chosen from the states that reached the one before.
        """
        each, goal = self._fits // 250, self._goal
        chains = min(self._capacity // 4, max(32, 2 ** (each // 24).bit_length() // 2))
        usual = moves = max(8, each // chains)
        steps, share, level, chance = list[Step](), _ALL, -math.inf, np.ones(1)
        states, following, stage = self._started(chains), self._level_among(self._plain), None
        while self._left - chains * moves >= (1 - _PILOT_SHARE) * self._fits:
            stage, ends = self._stage(states, chance, (level, following), share, moves)
            # A new seed then reaches the level about as often as a whole new trial does.
            if chance[0] > 1e-3 and _rests_on_seed(stage) and stage.reseeded[0] < 3 * chance[0]:
                raise Unsupported(_SEED)
            share, weights = self._retuned(share, stage), stage.weights
            if np.count_nonzero(weights) < 4:
                moves, following = 2 * moves, min(following, self._level_among(stage.records))
                continue
            steps.append(Step(following, share, moves * weights.var() / weights.mean() ** 2))
            level, chance = following, stage.following_chances
            if level >= goal.cut or chance[0] <= max(goal.probability / 8, 1e-150):
                return steps, float(chance[0])
            states, share = self._resampled(stage, ends), min(share, 1.0)
            following = self._level_among(stage.records[stage.records >= level])
            moves = round(usual * np.clip(_ACCEPTED / max(stage.accepted, 1e-9), 1, 4))
        raise self._unreached(stage)

    def estimate(self, steps: Sequence[Step], level: float, all_rows_seen: bool) -> Split:
        """Spend the fits that are left, with more of them where a fit says less.

        With `all_rows_seen`, the rows are a table's, and so few that each is drawn often.
        """
        tries = int(np.clip(self._fits // 40_000, 2, 8)), max(32, self._fits // 800)
        left = self._left - np.dot((_MASKS, _WORST_MASKS), tries) - _MASKS // 2
        wanted = left // (len(steps) * _REPEATS * _USUAL_MOVES) // 4 * 4
        chains = _REPEATS * int(np.clip(wanted, _FEWEST_CHAINS, self._capacity // _REPEATS))
        shares = np.sqrt([max(step.variance, 1) for step in steps])
        lengths = (left / chains * shares / shares.sum()).astype(int)
        if lengths.min() < 1:
            raise Unsupported(f"Its {len(steps)} levels need more fits. Raise fits.")
        states, chances, at = self._started(chains), np.ones(_REPEATS), -math.inf
        for step, moves in zip(steps, lengths.tolist(), strict=True):
            stage, ends = self._stage(states, chances, (at, step.following), step.share, moves)
            at, chances = step.following, stage.following_chances
            if not chances.any():
                raise self._unreached(stage)
            self.stages, self.ends = [*self.stages, stage], ends
            states = self._resampled(stage, ends)
            if chances.mean() < self._goal.probability / 3:
                break
        if (chances / chances.mean()).std(ddof=1) > _MOST_ERROR * math.sqrt(_REPEATS):
            raise _unmixed(stage, "independent repeats differ too widely")
        # A count of rare rows falls far with each, though no rarer row counts for more.
        steps_up = np.diff(np.unique(stage.records)) > self._goal.rounding(at)
        if (all_rows_seen or 0 < steps_up.sum() < _FEW_VALUES) and not _rare_seeds(stage).any():
            return Split(self.stages, level)
        if (fall := self._fall(states, Split(self.stages, level), tries)) > _MOST_FALL:
            raise _unmixed(stage, "the event rests on a draw so rare that it seldom comes again")
        return Split(self.stages, level, allowance=math.exp(0.6 * max(0, fall - _HARMLESS_FALL)))

    def _fall(self, states: States, curve: Split, tries: tuple[int, int]) -> float:
        """How much of the event's rarity, in logarithms, one row or seed holds beyond all tries.

        A row can only be drawn again whole. If the event rests on rows that are nearly too rare to
        be drawn, then it rests on rarer ones too, and all repeats miss those alike. So a few rows
        of each state are drawn again many times, and the best score is kept. This is the fall for
        the row that is hardest to replace, in the worst quarter of the states. It counts as none
        if those rows make nothing of a new sample, since they are then not rare by themselves.
        """
        n = self._recipe.experiment.n
        share = 4 * _COUNTED_MASK / _MASKS

        def best(masks: np.ndarray, moves: int) -> Scores:
            draws, scores = _taken(states, abs(masks) * 61 % len(states[1]))  # of all the repeats
            start, levels = (draws, np.full_like(scores, -np.inf)), (-math.inf, -math.inf)
            return self._walked(start, levels, max(0, share - 1 / n), moves, masks).records[:, -1]

        masks = 1 + np.arange(int(_MASKS * min(1, share * n)))
        masks = masks[best(masks, tries[0]).argsort(kind="stable")[:_WORST_MASKS]]
        found = best(masks, tries[1])
        worst = found.argsort(kind="stable")[:_COUNTED_MASK]
        alone = np.sort(best(-np.resize(masks[worst], _MASKS // 2), 1))
        # Halfway through any ties, which would otherwise make every sample seem ordinary.
        chances = sum(curve.at(each).value for each in (alone, np.nextafter(alone, np.inf))) / 2
        if -np.log(np.maximum(chances, 1e-300)).mean() < _ORDINARY:
            return 0.0
        reached = self.stages[-1].following_chances.mean()
        return math.log(max(curve.at(found[worst[-1:]]).value[0] / reached, 1))

    def _stage(
        self,
        states: States,
        chances: np.ndarray,
        levels: tuple[float, float],
        share: float,
        moves: int,
    ) -> tuple[Stage, States]:
        walked = self._walked(states, levels, share, moves)
        records = walked.records.reshape(len(chances), -1, walked.records.shape[-1])
        made, accepted = walked.counts.sum(0, dtype=float)
        shares = accepted / np.maximum(made, 1)
        if self._recipe.changes_rows:  # the last seed then picks a row, and each is picked often
            shares[-1] = 1
        if levels[0] == -math.inf:  # chances are among the samples that have a value
            chances = chances * records.size / max(1, np.count_nonzero(records > -np.inf))
        stage = Stage(*levels, chances, records, shares[0], shares[1:])
        if stage.level == -math.inf:
            self._require_same_law(walked.records)
        return stage, (walked.draws, walked.score)

    def _resampled(self, stage: Stage, ends: States) -> States:
        """Systematically, within each repeat. One that has died out follows another, idly."""
        weights = stage.weights
        repeats, chains = weights.shape
        owners = np.where(weights.any(1), np.arange(repeats), weights.sum(1).argmax())
        spots = (self._generator.random((repeats, 1)) + np.arange(chains)) / chains
        totals = zip(weights[owners].cumsum(1), spots, strict=True)
        parents = [np.searchsorted(total, total[-1] * each, "right") for total, each in totals]
        return _taken(ends, (owners[:, None] * chains + parents).ravel())

    def _started(self, chains: int) -> States:
        """A first move is always accepted, so no score is needed."""
        draws = self._run(Start(**self._next_task()), chains, 0)
        return draws, np.full(chains, -np.inf, self._plain.dtype)

    def _walked(
        self, states: States, levels: tuple[float, float], share: float, moves: int, masks: Any = 0
    ) -> Walked:
        chains, stride = len(states[1]), -(-moves // MOST_RECORDS)
        floats, moves = self._plain.dtype, moves - moves % stride
        draws, scores = _taken(states, np.arange(self._capacity) % chains)
        task = Walk(
            **self._next_task(),
            column=self._column,
            sign=self._goal.sign,
            draws=draws,
            scores=scores,
            masks=np.resize(masks, self._capacity).astype(np.int32),
            levels=np.array(levels, floats),
            share=np.array(share, floats),
            lengths=np.array([moves, stride], np.int32),
        )
        self._left -= chains * moves
        walked = self._run(task, chains, moves)
        return walked._replace(records=walked.records[:, : moves // stride])

    def _next_task(self) -> dict[str, Any]:
        self._tasks += 1
        return vars(self._recipe) | {"number": np.uint32(self._tasks)}

    def _level_among(self, scores: np.ndarray) -> float:
        """The one just above some score that leaves nearest to `_KEPT` of them. Ties stay whole."""
        values, counts = np.unique(scores, return_counts=True)
        above = 1 - counts.cumsum()[:-1] / scores.size
        score = values[np.abs(np.log(above / _KEPT)).argmin() if len(above) else 0]
        score = float(max(score, np.finfo(scores.dtype).min))
        return min(float(scores.dtype.type(score + self._goal.rounding(score))), self._goal.cut)

    def _retuned(self, share: float, stage: Stage) -> float:
        """The logarithm of the accepted share falls about in proportion to the size of a move."""
        factor = math.log(_ACCEPTED) / math.log(np.clip(stage.accepted, 1e-3, 0.999))
        least = 0.1 / self._recipe.experiment.n
        return float(np.clip(share * np.clip(factor, 0.25, 4), least, _ALL))

    def _require_same_law(self, records: np.ndarray) -> None:
        """Before the first level the chains must give what the plain trials gave."""
        marks = np.quantile(self._plain, _CHECKED_SHARES, method="lower")
        marks = marks[np.isfinite(marks)].tolist()
        slacks = [(marks[-1] - marks[0]) / 1000 + self._goal.rounding(each) for each in marks]
        for cut in [*np.subtract(marks, slacks), *np.add(marks, slacks)]:
            theirs, ours = (self._plain >= cut).mean(), (records >= cut).mean(1)
            spread = (both := (theirs + ours.mean()) / 2) * (1 - both)
            variance = max(ours.var() / len(ours), spread / records.size)
            variance += spread / len(self._plain)
            if (theirs - ours.mean()) ** 2 > _MOST_DEVIATIONS**2 * variance:
                raise Unsupported(
                    "Rows that are drawn one by one give the quantity another law than whole "
                    "samples do. The moves need rows that are independent and have one law."
                )

    def _unreached(self, stage: Stage | None) -> Unsupported:
        if stage is None:
            return Unsupported("There are too few fits to choose levels. Raise fits.")
        furthest = f"{self._goal.sign * stage.records.max():z.6g}"
        if stage.level == -math.inf and stage.records.min() == stage.records.max():
            return Unsupported(f"The quantity was {furthest} in every sample. {NO_LEVELS}")
        if _rests_on_seed(stage) or stage.accepted < 0.02:
            return _unmixed(stage, f"they were stuck at {furthest}")
        return Unsupported(
            f"The event was not reached: no sample went beyond {furthest}. It may be impossible, "
            "rest on one very rare row, or need more fits."
        )


def _rare_seeds(stage: Stage) -> np.ndarray:
    """Which are hard to replace. The last one draws all that has no units, such as rows of on=."""
    return stage.reseeded < stage.accepted / 10


def _rests_on_seed(stage: Stage) -> bool:
    return bool(_rare_seeds(stage)[0])


def _unmixed(stage: Stage, evidence: str) -> Unsupported:
    if _rests_on_seed(stage):
        return Unsupported(_SEED)
    advice = "Raise fits, or ask about a commoner event."
    if _rare_seeds(stage)[-1]:
        advice += " Test rows of on= can only be drawn again all at once: if any, raise test_size."
    return Unsupported(f"The moves do not mix: {evidence}. {advice}")


def _taken(states: States, chains: np.ndarray) -> States:
    return jax.tree.map(lambda each: each[chains], states)
