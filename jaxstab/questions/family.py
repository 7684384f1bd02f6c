"""The worst case over a listed family of distributions."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.distribution import Distribution
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure, Quantity
from jaxstab.engine.plan import Plan
from jaxstab.engine.run import run
from jaxstab.notes import merged
from jaxstab.results import display
from jaxstab.results.estimates import row_of
from jaxstab.results.report import Report
from jaxstab.results.result import Result
from jaxstab.stats.estimate import Estimate


@dataclasses.dataclass(frozen=True, repr=False)
class FamilyResult(Report, Mapping[str, Estimate]):
    """Each quantity's worst value over the family.

    Attributes:
        worst: For each quantity, the position of the distribution that looked worst.
        members: Each distribution's own result. Their intervals for a quantity hold together.
        level: The confidence with which they do.
    """

    _estimates: dict[str, Estimate]
    worst: dict[str, int]
    members: list[Result]
    level: float
    _saved = ("_estimates", "worst", "members", "level")

    def __getitem__(self, name: str) -> Estimate:
        return self._estimates[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._estimates)

    def __len__(self) -> int:
        return len(self._estimates)

    def to_rows(self) -> list[dict[str, Any]]:
        """One result row per quantity, with the position of the `worst` distribution.

        Returns:
            A list of dictionaries.
        """
        return [row_of(name, self[name]) | {"worst": self.worst[name]} for name in self]

    def _blocks(self) -> list[display.Block]:
        where = {
            name: f"worst on {self.members[index]._subject.distribution}"
            for name, index in self.worst.items()
        }
        heading = [f"The worst of {len(self.members)} distributions; signed quantities by size"]
        notes = ["A wider class of distributions can only be worse."]
        return [display.TextTable.of_estimates(heading, self, where, self.level, notes, "where")]


def worst_over(
    experiment: Experiment,
    distributions: Iterable[Distribution],
    measures: Measure | Sequence[Measure],
    trials: int = 1000,
    seed: int = 0,
    *,
    level: float = 0.95,
    **options: Any,
) -> FamilyResult:
    """Run the experiment on each distribution, and give each quantity's worst value among them.

    The worst is the maximum; for `gap` and `average_stability` it is that of their size, and where
    higher is better, as for `replicability` or an accuracy, the minimum. It bounds the worst over
    any class that holds the family.

    The interval comes from the members' intervals, made simultaneous by Bonferroni's correction.
    The largest of several noisy means is too high, so the value comes from a second run of the
    member that looked worst, on fresh trials.

    Args:
        experiment: The learner, n and the loss. Its distribution is replaced by each in turn.
        distributions: The family.
        measures: One measure or several.
        trials: How many trials each run has.
        seed: From 0 to 2⁶⁴ − 1. It fixes every draw.
        level: The chance that the members' intervals for a quantity all hold.
        **options: Others of `run`, such as `progress`.

    Returns:
        A mapping from each quantity to its worst `Estimate`. Its `worst` gives the position of that
        distribution, and `members` has each one's `Result`.

    Examples:
        >>> family = [js.distributions.LinearGaussian(2, noise) for noise in (0.5, 2.0, 1.0)]
        >>> experiment = js.Experiment(js.learners.Ridge(), family[0], n=20)
        >>> found = js.worst_over(experiment, family, js.measures.Gap(), trials=200)
        >>> found.worst["gap"], found["gap"].kind
        (1, 'lower bound')
    """
    seed, level = random.checked_seed(seed), checks.real_number("level", level, above=0, below=1)
    distributions = checks.listed("distributions", distributions, 10_000)
    checks.instance("experiment", experiment, Experiment, "Experiment(learner, distribution, n)")
    given = experiment.as_given()
    experiments = [type(experiment)(**given | {"distribution": each}) for each in distributions]
    if not experiments:
        raise ValueError("The family is empty. List at least one distribution.")
    plans = [Plan.of(each, measures) for each in experiments]
    each_level = 1 - (1 - level) / len(experiments)
    members = [
        run(each, measures, trials, seed, level=each_level, **options) for each in experiments
    ]
    estimates, worst, fresh = {}, {}, {}
    for name, quantity in plans[0].quantities.items():
        if not all(name in member for member in members):
            continue
        badness = [_badness(member[name], quantity) for member in members]
        index = worst[name] = max(range(len(members)), key=lambda i: badness[i].value)
        if index not in fresh:
            fresh[index] = run(experiments[index], measures, trials, seed ^ 2**63, **options)
        estimates[name] = _combined(badness, _badness(fresh[index][name], quantity), quantity)
    runs = [*members, *fresh.values()]
    notes = merged((f"On {each._subject.distribution}", each.notes) for each in runs)
    return FamilyResult(estimates, worst, members, level).with_notes(notes)


def _badness(estimate: Estimate, quantity: Quantity) -> Estimate:
    """The estimate, turned so that larger is worse. One without a number could be anything."""
    if math.isnan(estimate.value):
        return dataclasses.replace(estimate, value=math.inf, low=-math.inf, high=math.inf)
    if quantity.worst == "size":
        return estimate.in_size()
    return _negated(estimate) if quantity.worst == "smallest" else estimate


def _negated(estimate: Estimate) -> Estimate:
    turned = estimate.with_ends(lambda low, high: (-high, -low))
    return dataclasses.replace(turned, value=-estimate.value)


def _combined(members: list[Estimate], fresh: Estimate, quantity: Quantity) -> Estimate:
    low, high = max(each.low for each in members), max(each.high for each in members)
    value = min(max(fresh.value, low), high) if math.isfinite(fresh.value) else math.nan
    sure = [each.guaranteed for each in members if each.guaranteed]
    lows, highs = zip(*sure, strict=True) if len(sure) == len(members) else ((), ())
    trials, failed = (sum(getattr(e, f) for e in (*members, fresh)) for f in ("trials", "failed"))
    method = "simultaneous over the family; value from fresh trials"
    found = Estimate(value, low, high, fresh.stderr, trials, failed, "lower bound", method)
    found = dataclasses.replace(found, guaranteed=(max(lows), max(highs)) if lows else None)
    # Members that overstate how bad they are say nothing of how bad the worst is at least.
    kinds, (floor, ceiling) = {each.kind for each in members}, quantity.range
    if quantity.worst == "smallest":
        found = dataclasses.replace(_negated(found), kind="upper bound")
        if "lower bound" in kinds:
            return dataclasses.replace(
                found.with_ends(lambda low, _: (low, ceiling)), kind="estimate"
            )
    elif "upper bound" in kinds:
        return dataclasses.replace(found.with_ends(lambda _, high: (floor, high)), kind="estimate")
    return found
