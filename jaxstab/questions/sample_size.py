"""The smallest sample that meets a target, found by experiment."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxstab import checks
from jaxstab.bounds import rstat_sample_size
from jaxstab.bounds.theorems import model_size
from jaxstab.core import random
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure
from jaxstab.engine.entry import Engine, on_ctrl_c
from jaxstab.engine.plan import Plan
from jaxstab.learners import ReplicableQueries
from jaxstab.measures import QueryError, Replicability
from jaxstab.questions.promised_size import last_true, promised_size
from jaxstab.questions.targets import Answer, Target
from jaxstab.results import display
from jaxstab.results.estimates import row_of, summarise
from jaxstab.results.report import Report
from jaxstab.stats.estimate import Estimate

_RESOLUTION = 0.02  # of n
_USUAL_LARGEST = 10**9
_WORK_PER_STEP = 2 * 10**10  # array elements: a few seconds on two cores
_MOST_WORK_PER_TRIAL = 5 * 10**8
_CONFIRMATIONS = 8


@dataclasses.dataclass(frozen=True, repr=False)
class SampleSize(Report):
    """A sample size that was confirmed on fresh trials.

    Attributes:
        n: The number of rows.
        theory: The least n at which a theorem promises the same, or None if none does.
        estimates: For each requirement, its left side at n, from the confirming trials.
        experiment: The experiment at n, with the tuned width if there is one. None once loaded.
        width: That width of rSTAT's grid, or None.
    """

    n: int
    theory: int | None
    estimates: dict[str, Estimate]
    experiment: Experiment = None  # type: ignore[assignment]
    width: float | None = None
    _saved = ("n", "theory", "estimates", "width")

    def to_rows(self) -> list[dict[str, Any]]:
        """A result row per requirement, after `n`, `theory` and `width`."""
        found = {"n": self.n, "theory": self.theory, "width": self.width}
        return [found | row_of(target, estimate) for target, estimate in self.estimates.items()]

    def _blocks(self) -> list[display.Block]:
        tuned = "" if self.width is None else f" with width {self.width:.4g}"
        theory = f"Theory asks for {self.theory:,}." if self.theory else "No theorem gives an n."
        lines = [f"  {target}: {estimate}" for target, estimate in self.estimates.items()]
        heading = f"n = {self.n:,}{tuned} is enough. {theory} On fresh trials:"
        return [display.Sentences([heading, *lines])]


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
    **options: Any,
) -> SampleSize:
    """The smallest n at which a target is met, if more rows never make it harder to meet.

    The search starts from `experiment.n` and resolves n to 2%. Then n is confirmed on fresh trials,
    and raised until it is. A signed quantity such as `gap` must be within `at_most` in size.

    For `ReplicableQueries(tau=…, rho=…, delta=…)`, leave out the measures and the limit. The
    targets are then ρ-replicability, and accuracy τ except with probability δ. The width is tuned.

    Args:
        experiment: What to run.
        measures: With `quantity`, `at_most`, `at_least` and `above`, the target, as in `certify`.
        largest: The largest n to try. By default, the search ends where trials grow too costly.
        trials: The trials at each n; more give a smaller n. By default from 2,000 to a million,
            according to their cost.
        seed: As in `run`, like `level`, `shortcuts`, `batch_size`, `devices` and `progress`.

    Raises:
        ValueError: If no n up to the largest meets the target.
        Interrupted: On Ctrl-C. Its message says which sizes had been tried.
    """
    checks.instance("experiment", experiment, Experiment, "Experiment(learner, distribution, n)")
    learner, rstat = experiment.learner, measures is None
    if rstat:
        if not isinstance(learner, ReplicableQueries) or learner.width is not None:
            raise ValueError(
                "Give a measure and a target, as in Replicability(), at_least=0.9. Only "
                "ReplicableQueries(tau=…, rho=…, delta=…) brings its own."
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
        targets = [Target.of(plan, quantity, above, at_most, at_least)]
    tester = _Tester(
        plan.recipe.measures,
        targets,
        None if trials is None else checks.whole_number("trials", trials, least=2, most=10**8),
        random.checked_seed(seed),
        1 - checks.real_number("level", level, above=0, below=1),
        shortcuts,
        Engine(**{"progress": None} | options),
        [],
    )
    largest = None if largest is None else checks.whole_number("largest", largest)
    passing = _tuned(tester, 2 * tau / (1 - delta)) if rstat else tester.passing
    with on_ctrl_c(lambda: (None, tester.standing())), tester.engine:
        found = _search(experiment, passing, tester, largest)
        found, estimates = _confirm(found, tester, largest)
    if rstat:
        theory = rstat_sample_size(tau, rho, delta, model_size(found))
        return SampleSize(found.n, theory, estimates, found, found.learner.width)  # type: ignore[attr-defined]
    return SampleSize(
        found.n,
        promised_size(functools.partial(tester.resized, found), tester.measures, *targets),
        estimates,
        found,
    )


class _Tester(NamedTuple):
    measures: Sequence[Measure]
    targets: Sequence[Target]
    trials: int | None
    seed: int
    alpha: float
    shortcuts: bool
    engine: Engine
    tried: list[tuple[int, bool]]  # each n, and whether it seemed to be enough

    def standing(self) -> str:
        enough = [n for n, met in self.tried if met]
        if enough:
            return f"n = {min(enough):,} seemed to be enough, but was not confirmed."
        return f"No n up to {max(self.tried)[0]:,} was enough." if self.tried else ""

    def plan(self, experiment: Experiment) -> Plan:
        return Plan.of(experiment, self.measures, self.shortcuts)

    def resized(self, experiment: Experiment, n: int) -> Experiment | None:
        """The experiment at n, unless n is too few for the learner or too many for the table."""
        try:
            return self.plan(dataclasses.replace(experiment, n=n)).experiment
        except ValueError:
            return None

    def work(self, experiment: Experiment) -> int:
        return self.engine.programs(self.plan(experiment).recipe).cost.work

    def estimates(
        self, experiment: Experiment, batch: int, share: float, alpha: float
    ) -> list[Estimate]:
        """From a share of the trials of one batch. Different batches have different trials."""
        plan = self.plan(experiment)
        trials = self.trials or min(max(_WORK_PER_STEP // self.work(experiment), 2000), 10**6)
        start = batch * 10**8
        stream = self.engine.stream(
            plan.recipe, self.seed, start, start + max(2, int(trials * share))
        )
        columns = [plan.columns.index(target.name) for target in self.targets]
        values = np.concatenate([chunk[:, columns] for chunk in stream]).T.astype(float)
        pairs = zip(self.targets, values, strict=True)
        return [
            summarise(target.quantity, target.values(each), 1 - alpha) for target, each in pairs
        ]

    def answers(self, estimates: list[Estimate]) -> list[Answer]:
        pairs = zip(self.targets, estimates, strict=True)
        return [
            t.answer(e.in_size() if t.quantity.worst == "size" and t.at_most else e)
            for t, e in pairs
        ]

    def met(self, experiment: Experiment) -> list[bool]:
        """Whether each target would be confirmed. Far from the limit, a few trials tell."""
        for share, alpha in ((1 / 64, 1e-3), (1 / 8, 1e-3), (1, self.alpha)):
            answers = self.answers(self.estimates(experiment, 0, share, alpha))
            if "undecided" not in answers:
                break
        self.tried.append((experiment.n, set(answers) == {"yes"}))
        return [answer == "yes" for answer in answers]

    def passing(self, experiment: Experiment) -> Experiment | None:
        return experiment if all(self.met(experiment)) else None


Passing = Callable[[Experiment], Experiment | None]


def _tuned(tester: _Tester, widest: float) -> Passing:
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


def _search(
    start: Experiment, passing: Passing, tester: _Tester, largest: int | None
) -> Experiment:
    def attempt(n: int) -> Experiment | None:
        experiment = tester.resized(start, n)
        return None if experiment is None else passing(experiment)

    ceiling = last_true(
        lambda n: bool(tester.resized(start, n)), start.n, largest or _USUAL_LARGEST
    )
    failing, n = 0, min(start.n, ceiling)
    while (best := attempt(n)) is None:
        at_n = tester.resized(start, n)
        if (
            n == ceiling
            or at_n is None
            or (not largest and tester.work(at_n) > _MOST_WORK_PER_TRIAL)
        ):
            raise _unreached(tester, at_n or start)
        failing, n = n, min(4 * n, ceiling)
    while best.n - failing > max(1, _RESOLUTION * best.n):
        n = max(failing + 1, round(math.sqrt(failing * best.n)) if failing else best.n // 4)
        smaller = attempt(n)
        failing, best = (n, best) if smaller is None else (failing, smaller)
    return best


def _confirm(
    experiment: Experiment, tester: _Tester, largest: int | None
) -> tuple[Experiment, dict[str, Estimate]]:
    for attempt in range(1, _CONFIRMATIONS + 1):
        # One end of each interval decides, and these tails sum to less than α over all attempts.
        estimates = tester.estimates(
            experiment, attempt, 1, 2 * tester.alpha / (attempt * (attempt + 1))
        )
        if set(tester.answers(estimates)) == {"yes"}:
            return experiment, dict(zip(map(str, tester.targets), estimates, strict=True))
        n = math.ceil(experiment.n * (1 + _RESOLUTION * 2 ** (attempt - 1)))
        larger = tester.resized(experiment, min(n, largest or n))
        if larger is None or larger.n == experiment.n:
            break
        experiment = larger
    raise _unreached(tester, experiment)


def _unreached(tester: _Tester, experiment: Experiment) -> ValueError:
    estimates = tester.estimates(experiment, 0, 1 / 64, tester.alpha)
    found = " and ".join(f"{t} ({e} there)" for t, e in zip(tester.targets, estimates, strict=True))
    return ValueError(
        f"No n up to {experiment.n:,} was shown to reach {found}. Loosen the target, or raise "
        "largest= or trials=. Some targets are out of a learner's reach at any n."
    )
