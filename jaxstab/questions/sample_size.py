"""The smallest sample that meets a target, found by experiment."""

import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import Any, Self

from jaxstab import checks
from jaxstab.bounds import applicable, rstat_sample_size
from jaxstab.bounds.theorems import model_size
from jaxstab.core import random
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure
from jaxstab.engine.errors import on_ctrl_c
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan
from jaxstab.engine.ranges import Ranges, with_ranges
from jaxstab.learners import ReplicableQueries
from jaxstab.measures import Agreement, QueryError, Replicability, RoundingCost
from jaxstab.notes import Note
from jaxstab.questions.replicable.make import with_width
from jaxstab.questions.size_search import (
    Tester,
    Unreached,
    confirm,
    finest_width,
    narrowed,
    promised_size,
    search,
    tuned_width,
)
from jaxstab.questions.targets import Target
from jaxstab.results import display
from jaxstab.results.estimates import row_of
from jaxstab.results.report import Report
from jaxstab.stats.estimate import Estimate

_UNCONFIRMED = (
    "It rests on an approximate interval, which a rare jump can mislead. A guaranteed one needs a "
    "known range (ranges=), and enough trials to rule out a jump across it (trials=)."
)


@dataclasses.dataclass(frozen=True, repr=False)
class SampleSize(Report):
    """A sample size that met its target on fresh trials.

    Attributes:
        n: The number of rows.
        theory: The least n at which a theorem promises the same, or None if none does.
        estimates: For each requirement, its left side at n, from the confirming trials.
        experiment: The experiment at n, with the tuned width if there is one. None once loaded.
        width: That width of the grid, or None.
        confirmed: Whether that rests on guaranteed intervals. If not, a note says why.
    """

    n: int
    theory: int | None
    estimates: dict[str, Estimate]
    experiment: Experiment = None  # type: ignore[assignment]
    width: float | None = None
    confirmed: bool = True
    _saved = ("n", "theory", "estimates", "width", "confirmed")

    def to_rows(self) -> list[dict[str, Any]]:
        """A result row per requirement, after `n`, `theory` and `width`.

        Returns:
            A list of dictionaries.
        """
        found = {"n": self.n, "theory": self.theory, "width": self.width}
        return [found | row_of(target, estimate) for target, estimate in self.estimates.items()]

    def _blocks(self) -> list[display.Block]:
        tuned = "" if self.width is None else f" with width {self.width:.4g}"
        theory = f"Theory asks for {self.theory:,}." if self.theory else "No theorem gives an n."
        lines = [f"  {target}: {estimate}" for target, estimate in self.estimates.items()]
        verdict = "is enough" if self.confirmed else "seems to be enough"
        heading = f"n = {self.n:,}{tuned} {verdict}. {theory} On fresh trials:"
        return [display.Sentences([heading, *lines])]

    @classmethod
    def _restored(cls, state: dict[str, Any]) -> Self:
        """Format 1 has no notes."""
        return super()._restored({"notes": [_UNCONFIRMED] * (not state["confirmed"])} | state)


def sample_size(
    experiment: Experiment,
    measures: Measure | Iterable[Measure] | None = None,
    quantity: str | None = None,
    *,
    at_most: float | None = None,
    at_least: float | None = None,
    above: float | None = None,
    largest: int | None = None,
    trials: int | None = None,
    seed: int = 0,
    level: float = 0.95,
    shortcuts: bool = True,
    ranges: Ranges | None = None,
    rho: float | None = None,
    cost: float | None = None,
    **options: Any,
) -> SampleSize:
    """The smallest n at which a target is met, if more rows never make it harder to meet.

    The search starts from `experiment.n` and resolves n to 2%. Then n is confirmed on fresh trials
    by a guaranteed interval, and raised until it is. If no such interval can decide, the answer
    comes with a warning. A signed quantity such as `gap` must be within `at_most` in size.

    A mean with weights or over unequal groups, and a metric such as F1, is biased on few test rows.
    For those, n leaves a quarter of a table, or 1,024 rows if that is fewer. For a calibration
    slope it leaves at least 200.

    For `ReplicableQueries(tau=…, rho=…, delta=…)`, leave out the measures and the limit. The
    targets are then ρ-replicability, and accuracy τ except with probability δ. The width is tuned.

    With `rho` and `cost` in their place, the learner is `Rounded`, and the width is tuned too: the
    answer is the n at which it can be made ρ-replicable for at most that rise in its risk.

    Args:
        experiment: What to run.
        measures: What yields the quantity.
        quantity: Its name, if the measures yield several.
        at_most: The limit, from above. Give this or `at_least`.
        at_least: The limit, from below.
        above: Ask about P[quantity > above] in one trial, and not about the quantity's mean.
        largest: The largest n to try. By default, the search ends where trials grow too costly.
        trials: The trials at each n; more give a smaller n. By default from 2,000 to a million,
            according to their cost.
        seed: From 0 to 2⁶⁴ − 1. It fixes every draw.
        level: The confidence with which n is confirmed.
        shortcuts: Whether a sample may be drawn as a sufficient statistic with the same law.
        ranges: The values that a quantity can take, by its name, as for `run`.
        rho: With `cost`, the chance that two samples may give different rounded models.
        cost: With `rho`, the most that rounding may add to the risk: see `RoundingCost`.
        **options: `batch_size`, `devices` and `progress`, as for `run`.

    Returns:
        A `SampleSize`, with `n`, the `estimates` there, and the n that `theory` asks for.

    Raises:
        ValueError: If no n up to the largest meets the target.
        Interrupted: On Ctrl-C. Its message says which sizes had been tried.

    Examples:
        One row moves the mean of n fair coins by 1/2n on average, which is under 0.07 from n = 8.

        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> measure = js.measures.Stability()
        >>> js.sample_size(experiment, measure, "prediction_change", at_most=0.07, trials=2000).n
        8
    """
    checks.instance("experiment", experiment, Experiment, "Experiment(learner, distribution, n)")
    learner, rounds = experiment.learner, (rho, cost) != (None, None)
    rstat = measures is None and not rounds
    if rounds:
        if (measures, quantity, at_most, at_least, above) != (None,) * 5:
            raise ValueError("Give rho and cost, or a measure and its target, but not both.")
        if rho is None or cost is None:
            raise ValueError(
                "Give both rho and cost. A grid that is coarse enough replicates at any n, so it "
                "is the limit on the cost in risk that sets the n."
            )
        rho = checks.real_number("rho", rho, above=0, below=1)
        cost, experiment = checks.real_number("cost", cost, above=0), with_width(experiment, 1.0)
        plan = with_ranges(Plan.of(experiment, [Agreement(), RoundingCost()]), ranges)
        targets = [
            Target.of(plan, "agreement", None, None, 1 - rho),
            Target.of(plan, "rounding_cost", None, cost, None),
        ]
    elif rstat:
        if not isinstance(learner, ReplicableQueries) or learner.width is not None:
            raise ValueError(
                "Give a measure and a target, as in Replicability(), at_least=0.9. Only "
                "ReplicableQueries(tau=…, rho=…, delta=…) brings its own. To round any learner, "
                "give rho= and cost=."
            )
        if (quantity, at_most, at_least, above) != (None,) * 4:
            raise ValueError("A target needs its measure too, such as Replicability().")
        tau, rho, delta = checks.replicability_guarantee(learner.tau, learner.rho, learner.delta)
        plan = Plan.of(experiment, [Replicability(), QueryError()])
        targets = [
            Target.of(plan, "replicability", None, None, 1 - rho),
            Target.of(plan, "query_error", tau, delta, None),
        ]
    else:
        plan = Plan.of(experiment, measures)  # type: ignore[arg-type]
        targets = [Target.of(with_ranges(plan, ranges), quantity, above, at_most, at_least)]
        if obstacle := targets[0].obstacle("yes"):
            raise ValueError(f"No n can be shown to reach {targets[0]}. {obstacle}")
    tester = Tester(
        plan.recipe.measures,
        targets,
        None if trials is None else checks.whole_number("trials", trials, least=2, most=10**8),
        random.checked_seed(seed),
        1 - checks.real_number("level", level, above=0, below=1),
        shortcuts,
        Executor(**options),
        [],
        ranges,
        # ρ can be guaranteed even where the cost has no range.
        guaranteed=rounds or all(math.isfinite(each.quantity.limits.width) for each in targets),
    )
    largest = None if largest is None else checks.whole_number("largest", largest)

    def find(tester: Tester) -> tuple[Experiment, dict[str, Estimate]]:
        if rounds and rho:
            least = search(experiment, finest_width(tester, rho), tester, largest)
            return confirm(least, tester, largest, narrowed)
        passing = tuned_width(tester, 2 * tau / (1 - delta)) if rstat else tester.passing
        return confirm(search(experiment, passing, tester, largest), tester, largest)

    def attempt() -> tuple[Experiment, dict[str, Estimate]]:
        tester.tried.clear()
        try:
            return find(tester)
        except Unreached:
            if largest or not (tester.guaranteed and any(each.seemed for each in tester.tried)):
                raise
            return find(tester._replace(guaranteed=False))

    with on_ctrl_c(lambda: (None, tester.standing())), tester.executor:
        found, estimates = attempt()
        reason = tester.rounding(found)
        if reason and found.may_widen:
            experiment, reason = experiment.in_float64(reason), None
            found, estimates = attempt()
    reason = reason and f"{reason} Leave dtype out, to compute in float64."
    if not reason and any(estimate.approximate for estimate in estimates.values()):
        reason = _UNCONFIRMED
    if not (confirmed := reason is None):
        message = f"n = {found.n:,} seems to be enough, but is not sure to be. {reason}"
        tester.executor.note([Note(message, RuntimeWarning)])
    if rounds:
        theory = None
    elif rstat and rho:
        theory = _rstat_size(experiment, tau, rho, delta)
    else:
        resized = functools.partial(tester.resized, found)
        theory = promised_size(resized, tester.measures, targets[0], found.n)
    width = found.learner.width if rstat or rounds else None  # type: ignore[attr-defined]
    size = SampleSize(found.n, theory, estimates, found, width, confirmed)
    return size.with_notes(tester.executor.notes)


def _rstat_size(experiment: Experiment, tau: float, rho: float, delta: float) -> int | None:
    """The n of rSTAT's theorem, if its other conditions hold."""
    spoken = {bound.name: bound for bound in applicable(experiment, [Replicability()])}
    applies = "rSTAT's rounding" in spoken and spoken["rSTAT's rounding"].applies
    return rstat_sample_size(tau, rho, delta, model_size(experiment)) if applies else None
