"""The search for the smallest sample that meets some targets, and the size that a theorem asks."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxstab.bounds import Bound, applicable
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan, Recipe
from jaxstab.engine.ranges import Ranges, with_ranges
from jaxstab.engine.resolution import unresolved
from jaxstab.learners import ReplicableQueries
from jaxstab.measures.score import ROWS_FOR_SLOPE, Score
from jaxstab.questions.replicable.make import shortened, with_width
from jaxstab.questions.targets import Answer, Target
from jaxstab.results.estimates import BETTING, summarise
from jaxstab.stats.estimate import Estimate
from jaxstab.stats.summary import is_provisional

_RESOLUTION = 0.02  # of n
_USUAL_LARGEST = 10**9
_WORK_PER_STEP = 2 * 10**10  # array elements: a few seconds on two cores
_MOST_WORK_PER_TRIAL = 5 * 10**8
_CONFIRMATIONS = 8
_SHARE = 1 / 16  # of the trials, with which to come near
_USUAL_SHARE = 1 / 8  # of the trials, which decides at most sizes
_MOST_STEPS = 40
_MARGIN = 1.02
_ENOUGH_TEST_ROWS = 1024
_UNBIASED = ("accuracy", "auc", "brier")  # the metrics whose mean is the same on any number of rows


class Unreached(ValueError):
    """No n that may be tried meets the target."""


class _Attempt(NamedTuple):
    """An n, whether it met the targets, and whether approximate intervals would have said so."""

    n: int
    met: bool
    seemed: bool


class Tester(NamedTuple):
    measures: Sequence[Measure]
    targets: Sequence[Target]
    trials: int | None
    seed: int
    alpha: float
    shortcuts: bool
    executor: Executor
    tried: list[_Attempt]
    ranges: Ranges | None
    guaranteed: bool

    def standing(self) -> str:
        enough = [each.n for each in self.tried if each.met]
        if enough:
            return f"n = {min(enough):,} seemed to be enough, but was not confirmed."
        return f"No n up to {max(self.tried)[0]:,} was enough." if self.tried else ""

    def plan(self, experiment: Experiment) -> Plan:
        return Plan.of(experiment, self.measures, self.shortcuts)

    def resized(self, experiment: Experiment, n: int) -> Experiment | None:
        """The experiment at n, unless n is too few for the learner or too many for the table."""
        # Windows that leave ever fewer rows to test on would meet a target by the luck of those.
        horizon = experiment.distribution._horizon
        if (horizon(n) or 0) < (horizon(n - 1) or 0) or self.leaves_too_few(experiment, n):
            return None
        try:
            resized = dataclasses.replace(experiment, n=n)
            return Plan.of(resized, self.measures, shortcuts=False).experiment  # builds no table
        except ValueError:
            return None

    def leaves_too_few(self, experiment: Experiment, n: int) -> bool:
        """Whether a ratio on the rows that a table has left might meet a target by its bias."""
        capacity, domain = experiment.distribution.capacity, experiment.domain
        if capacity is None:
            return False
        usual, uneven = min(capacity // 4, _ENOUGH_TEST_ROWS), domain.weight_spread > 1
        return any(
            capacity - n < max(usual, isinstance(each, Score) and each._least_test_size(experiment))
            for each in self.measures
            if hasattr(each, "test_size") or hasattr(each, "probes")
            if getattr(each, "on", None) is None
            if uneven or domain.padded or getattr(each, "metric", "auc") not in _UNBIASED
        )

    def task(self, plan: Plan) -> tuple[Recipe, int]:
        """What to run at a plan's n, in a program that nearby sizes share, and its trials."""
        trials = self.trials or min(max(_WORK_PER_STEP // self._work(plan.recipe), 2000), 10**6)
        return plan.task(trials * _USUAL_SHARE), trials

    def is_too_costly(self, experiment: Experiment) -> bool:
        return self._work(self.task(self.plan(experiment))[0]) > _MOST_WORK_PER_TRIAL

    def _work(self, task: Recipe) -> int:
        return self.executor.program(task).cost.work

    def estimates(
        self, experiment: Experiment, batch: int, share: float, alpha: float
    ) -> list[Estimate]:
        """From a share of the trials of one batch. Different batches have different trials."""
        plan = with_ranges(self.plan(experiment), self.ranges)
        (task, trials), start = self.task(plan), batch * 10**8
        self.executor.note(plan.recipe.notes())
        stream = self.executor.stream(task, self.seed, start, start + max(2, int(trials * share)))
        columns = [plan.columns.index(target.name) for target in self.targets]
        values = np.concatenate([chunk[:, columns] for chunk in stream]).T.astype(float)
        if is_provisional(values).any():
            raise ValueError(
                f"At n = {experiment.n:,}, trials ran out of time or memory, and the others need "
                "not be like them. Raise time_limit, or give a smaller largest=."
            )
        # A theorem's range narrows as n grows.
        quantities = [t.quantity if t.event else plan.quantities[t.name] for t in self.targets]
        return [
            dataclasses.replace(
                summarise(quantity, target.values(each), 1 - alpha),
                failed=int(np.isnan(each).sum()),
            )
            for target, quantity, each in zip(self.targets, quantities, values, strict=True)
        ]

    def rounding(self, experiment: Experiment) -> str | None:
        """A sentence, if float32 does not resolve what is measured at this n."""
        plan = self.plan(experiment)

        def first_values(name: str, most: int) -> np.ndarray:
            values = self.executor.gather(
                self.task(plan)[0], self.seed, 0, min(most, self.trials or 256)
            )
            return values[:, plan.columns.index(name)]

        return unresolved(plan, self.seed, self.executor, first_values)

    def decisive(self, estimates: list[Estimate]) -> list[Estimate]:
        """With the intervals that decide."""
        return [
            e.guaranteeing(*e.guaranteed, BETTING)
            if self.guaranteed and e.guaranteed and e.approximate
            else e
            for e in estimates
        ]

    def answers(self, estimates: list[Estimate]) -> list[Answer]:
        pairs = zip(self.targets, estimates, strict=True)
        sized = [
            (t, e.in_size() if t.quantity.worst == "size" and t.at_most else e) for t, e in pairs
        ]
        return ["no" if t.as_measured(e) == "no" else t.answer(e) for t, e in sized]

    def met(self, experiment: Experiment) -> list[bool]:
        """Whether each target would be confirmed. Far from the limit, a few trials tell."""
        for share, alpha in ((1 / 64, 1e-3), (1 / 8, 1e-3), (1, self.alpha)):
            estimates = self.estimates(experiment, 0, share, alpha)
            seeming, answers = self.answers(estimates), self.answers(self.decisive(estimates))
            # A wrong no costs only rows, so the quicker interval may give it.
            answers = ["no" if a == "no" else b for a, b in zip(seeming, answers, strict=True)]
            if "undecided" not in answers:
                break
        self.tried.append(_Attempt(experiment.n, set(answers) == {"yes"}, set(seeming) == {"yes"}))
        return [answer == "yes" for answer in answers]

    def passing(self, experiment: Experiment) -> Experiment | None:
        return experiment if all(self.met(experiment)) else None


Passing = Callable[[Experiment], Experiment | None]


def tuned_width(tester: Tester, widest: float) -> Passing:
    """A wider grid is more replicable and less accurate, so bisect on which target is missed."""

    def passing(experiment: Experiment) -> Experiment | None:
        assert isinstance(experiment.learner, ReplicableQueries)
        low, high = 0.0, widest
        for _ in range(10):
            width = (low + high) / 2
            learner = ReplicableQueries(width=width, queries=experiment.learner.queries)
            tried = dataclasses.replace(experiment, learner=learner)
            replicable, accurate = tester.met(tried)
            if replicable == accurate:
                return tried if accurate else None
            low, high = (width, high) if accurate else (low, width)
        return None

    return passing


def search(start: Experiment, passing: Passing, tester: Tester, largest: int | None) -> Experiment:
    def attempt(n: int) -> Experiment | None:
        experiment = tester.resized(start, n)
        return None if experiment is None else passing(experiment)

    if tester.leaves_too_few(start, 2):
        raise Unreached(
            "At any n this table leaves too few rows to test on, and a calibration slope on fewer "
            f"than {ROWS_FOR_SLOPE} comes out too steep. Give more rows, or a distribution."
        )
    least = start.n if tester.resized(start, start.n) else 1
    ceiling = last_true(lambda n: bool(tester.resized(start, n)), least, largest or _USUAL_LARGEST)
    failing, n = 0, min(start.n, ceiling)
    while (best := attempt(n)) is None:
        at_n = tester.resized(start, n)
        if n == ceiling or at_n is None or (not largest and tester.is_too_costly(at_n)):
            raise _unreached(tester, at_n or start)
        # A table's last sizes leave few rows to test on, and so may fail where smaller ones pass.
        halfway = (n + capacity) // 2 if (capacity := start.distribution.capacity) else ceiling
        failing, n = n, min(4 * n, ceiling, max(halfway, math.ceil(n * (1 + _RESOLUTION))))
    while best.n - failing > max(1, _RESOLUTION * best.n):
        n = max(failing + 1, round(math.sqrt(failing * best.n)) if failing else best.n // 4)
        smaller = attempt(n)
        failing, best = (n, best) if smaller is None else (failing, smaller)
    return best


def confirm(
    experiment: Experiment,
    tester: Tester,
    largest: int | None,
    adjusted: Callable[[Experiment, float], Experiment] = lambda larger, growth: larger,
) -> tuple[Experiment, dict[str, Estimate]]:
    """Raise n until fresh trials meet the targets. `adjusted` changes what must follow n."""
    for attempt in range(1, _CONFIRMATIONS + 1):
        # One end of each interval decides, and these tails sum to less than α over all attempts.
        alpha = 2 * tester.alpha / (attempt * (attempt + 1))
        estimates = tester.decisive(tester.estimates(experiment, attempt, 1, alpha))
        if set(tester.answers(estimates)) == {"yes"}:
            return experiment, dict(zip(map(str, tester.targets), estimates, strict=True))
        n = math.ceil(experiment.n * (1 + _RESOLUTION * 2 ** (attempt - 1)))
        larger = tester.resized(experiment, min(n, largest or n))
        if larger is None or larger.n == experiment.n:
            break
        experiment = adjusted(larger, larger.n / experiment.n)
    raise _unreached(tester, experiment)


def _unreached(tester: Tester, experiment: Experiment) -> ValueError:
    estimates = tester.decisive(tester.estimates(experiment, 0, 1 / 64, tester.alpha))
    found = " and ".join(f"{t} ({e} there)" for t, e in zip(tester.targets, estimates, strict=True))
    advice = "Loosen the target, or raise largest= or trials=."
    if tester.leaves_too_few(experiment, experiment.n + 1):
        advice = (
            "A larger n leaves too few of the table's rows to test on. Loosen the target, raise "
            "trials=, or give more rows."
        )
    return Unreached(
        f"No n up to {experiment.n:,} was shown to reach {found}. {advice} Some targets are out of "
        "a learner's reach at any n."
    )


def promised_size(
    resized: Callable[[int], Experiment | None], measures: Sequence[Measure], target: Target, n: int
) -> int | None:
    """`resized(n)` is the experiment with n rows, or None if it cannot have that many. `n` can."""
    delta = min(max(target.limit, 1e-300), 0.5) if target.event else 0.05

    def falls_short(n: int) -> bool:
        experiment = resized(n)
        bounds = [] if experiment is None else applicable(experiment, measures, delta=delta)
        return not any(_promises(bound, target) for bound in bounds)

    most = last_true(lambda size: bool(resized(size)), n, 2**30)
    sizes = dict.fromkeys(min(2**power, most) for power in range(31))
    enough = next((size for size in sizes if not falls_short(size)), None)
    return enough and last_true(falls_short, enough // 2, enough) + 1


def _promises(bound: Bound, target: Target) -> bool:
    if bound.quantity != target.name or bound.value is None:
        return False
    if not target.at_most:
        return bound.side == "lower" and target.event is None and bound.value >= target.limit
    if bound.side != "upper":
        return False
    if target.event is None:
        return bound.failure is None and bound.value <= target.limit
    if bound.failure is not None:
        return bound.failure <= target.limit and bound.value <= target.event.threshold
    if bound.always:
        return bound.value <= target.event.threshold
    never_negative = bound.quantity.endswith("_change")  # so Markov's inequality holds
    return never_negative and bound.value <= target.limit * target.event.threshold


def last_true(holds: Callable[[int], bool], low: int, high: int) -> int:
    """The largest n up to `high` for which `holds`, which is taken to be true up to `low`."""
    if holds(high) or high <= low:
        return high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def finest_width(tester: Tester, rho: float) -> Passing:
    """For a tester whose targets are the agreement and the cost, in that order.

    −ln(agreement) is nearly in proportion to 1/width, so a few steps find the width. It shrinks
    about as 1/√n, which gives the next n its start.
    """
    scale = 1.0

    def passing(experiment: Experiment) -> Experiment | None:
        nonlocal scale
        width, share = scale / math.sqrt(experiment.n), _SHARE
        for _ in range(_MOST_STEPS):
            tried = with_width(experiment, shortened(width))
            agreement, cost = tester.decisive(tester.estimates(tried, 0, share, tester.alpha))
            # At the last step, leave room for the interval and for the luck of fresh trials.
            reached = agreement.low - agreement.stderr if share == 1 else agreement.value
            factor = math.log(reached) / math.log1p(-rho) if reached > 0 else 16
            factor = min(max(factor, 1 / 16), 16)
            if not 1e-12 < width * factor < 1e12:  # rounding is not needed, or cannot help
                break
            if (
                factor > 1 and cost.low > tester.targets[1].limit
            ):  # too fine, and too costly already
                break
            width = tried.learner.width * factor  # type: ignore[attr-defined]
            if share == 1:
                tried = with_width(experiment, shortened(width * _MARGIN))
                break
            share = 1 if 0.8 < factor < 1.25 else share
        scale = width * math.sqrt(experiment.n)
        return tester.passing(tried)

    return passing


def narrowed(experiment: Experiment, growth: float) -> Experiment:
    """The width for an n that has grown by this factor, with the gain shared by ρ and the cost."""
    width = experiment.learner.width / growth**0.25  # type: ignore[attr-defined]
    return with_width(experiment, shortened(width))
