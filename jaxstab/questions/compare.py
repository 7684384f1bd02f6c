"""Several learners on the same draws."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from jaxstab import checks
from jaxstab.core.distribution import Distribution
from jaxstab.core.domain import Range
from jaxstab.core.experiment import Defaults, Experiment
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Loss
from jaxstab.core.measure import Measure, Quantity
from jaxstab.core.random import MOST_TRIALS
from jaxstab.engine.errors import on_ctrl_c
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan
from jaxstab.engine.ranges import with_ranges
from jaxstab.engine.run import execute
from jaxstab.intake import choices, validation
from jaxstab.intake.rows import as_distribution
from jaxstab.measures import Gap
from jaxstab.notes import merged
from jaxstab.results import display
from jaxstab.results.estimates import row_of, summarise, wants_guarantee
from jaxstab.results.report import Report
from jaxstab.results.result import Result
from jaxstab.stats.estimate import Estimate
from jaxstab.stats.summary import PROVISIONAL, UNDEFINED, is_provisional


class Comparison(Report, Mapping[str, Result]):
    """Each learner's result by its name, and their paired differences. `compare` builds it.

    Attributes:
        differences: For each (first, second, quantity), the estimate of first − second. All of
            these intervals hold together with probability `level`, by Bonferroni's inequality.
        level: The confidence level.
    """

    _saved = ("_results", "_compared", "_family", "level", "differences", "_guaranteed")

    def __init__(
        self, results: Mapping[str, Result], compared: Mapping[str, Mapping[str, Quantity]]
    ) -> None:
        self._results, self._compared = dict(results), compared
        self.level = next(iter(results.values())).level
        self._guaranteed = next(iter(results.values()))._guaranteed
        self._family = [
            (first, second, quantity)
            for quantity in next(iter(compared.values()))
            for first, second in itertools.combinations(results, 2)
        ]
        self.differences = {key: self.difference(*key) for key in self._family}
        self.with_notes(merged((name, each.notes) for name, each in results.items()))

    def __getitem__(self, name: str) -> Result:
        if name not in self._results:
            raise KeyError(f"No learner {name!r}. {checks.suggestion(name, self._results)}")
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def difference(self, first: str, second: str, quantity: str) -> Estimate:
        """first − second, for two learners in either order, with its simultaneous interval.

        Args:
            first: The name of a learner.
            second: The name of another.
            quantity: One of those that were compared.

        Returns:
            The mean over trials of the difference, as an `Estimate`.
        """
        for name in (first, second):
            checks.one_of("learner", name, self._results)
        checks.one_of("compared quantity", quantity, self._compared[first])
        one, other = (self._compared[name][quantity] for name in (first, second))
        samples = [self[name]._values[quantity] for name in (first, second)]
        undefined, untried = np.isinf(samples).any(0), is_provisional(np.array(samples)).any(0)
        samples = [np.where(undefined, 0, each) for each in samples]
        failed = int(np.isnan(samples).any(0).sum())
        if one.summary == "probability":  # as in the results, a failure is no success
            samples = [np.nan_to_num(each) for each in samples]
        apart = Quantity(
            quantity,
            range=_differences(one.range, other.range),
            proven=_differences(one.limits, other.limits),
            far_out=max(one.far_out, other.far_out),
        )
        level = 1 - (1 - self.level) / max(1, len(self._family))
        values = np.where(undefined, UNDEFINED, samples[0] - samples[1])
        values[untried] = PROVISIONAL
        found = dataclasses.replace(
            summarise(apart, values, level, self._guaranteed), failed=failed
        )
        return found.with_ends(lambda low, high: (low - one.overstated, high + other.overstated))

    def to_rows(self) -> list[dict[str, Any]]:
        """The rows of each result and then of each difference, with `learner` and `minus`.

        Returns:
            A list of dictionaries. `minus` is None in the rows of one learner.
        """
        rows = [
            {"learner": name, "minus": None} | row
            for name, result in self.items()
            for row in result.to_rows()
        ]
        return rows + [
            {"learner": first, "minus": second} | row_of(quantity, estimate)
            for (first, second, quantity), estimate in self.differences.items()
        ]

    @classmethod
    def _restored(cls, state: dict[str, Any]) -> Self:
        found = super()._restored(state)  # format 1 has notes only in the results
        return found.with_notes(merged((name, each.notes) for name, each in found.items()))

    def _blocks(self) -> list[display.Block]:
        result, level = next(iter(self.values())), f"{100 * self.level:g}%"
        subject = result._subject
        heading = [
            f"{len(self)} learners on {subject.distribution}, n = {subject.n:,}{subject.scoring}",
            f"{result.trials:,} trials on the same draws, seed {result.seed}",
        ]
        estimates = {
            (quantity, name): each[quantity]
            for quantity in dict.fromkeys(itertools.chain(*self.values()))
            for name, each in self.items()
            if quantity in each
        }
        differences = {(q, f"{a} − {b}"): each for (a, b, q), each in self.differences.items()}
        verdicts = [
            _qualified(verdict(a, b, each), each) for (a, b, _), each in self.differences.items()
        ]
        header, rows = display.columns(differences, "interval")
        both = [*estimates.items(), *differences.items()]
        named = [(key[0], each) for key, each in both]
        own_header, own_rows = display.columns(estimates, f"{level} interval")
        return [
            display.TextTable(heading, ["quantity", "learner", *own_header], own_rows),
            display.TextTable(
                [f"Paired differences. Their intervals all hold together, at {level}."],
                ["quantity", "difference", *header, "verdict"],
                [[*row, said] for row, said in zip(rows, verdicts, strict=True)],
                [*display.interval_notes(named), *display.other_intervals(both)],
            ),
        ]


def compare(
    learners: Mapping[str, Learner] | Iterable[Learner],
    distribution: Distribution,
    n: int,
    measures: Measure | Iterable[Measure] | None = None,
    trials: int = 1000,
    seed: int = 0,
    *,
    loss: Loss | None = None,
    quantities: Iterable[str] | None = None,
    level: float = 0.95,
    dtype: str | None = None,
    intervals: str = "approximate",
    **options: Any,
) -> Comparison:
    """Run learners on the same samples, edits and probes, and estimate their differences.

    What the draws do to all the learners alike cancels within each trial, so a paired difference
    is usually far more precise than the two estimates that it is made of.

    Args:
        learners: Two or more, by name. In a list, they are named after their settings.
        distribution: Where the rows come from, as for `Experiment`.
        n: The number of training rows.
        measures: One measure or several; by default `Gap()`.
        trials: How many trials each learner runs.
        seed: From 0 to 2⁶⁴ − 1. It fixes every draw.
        loss: What scores them all. By default the training loss that they all share, or else
            `Absolute()`.
        quantities: Those to take differences of; the fewer, the narrower each interval. By default
            all estimates that every learner has. Maxima and bounds have no difference.
        level: The confidence level of each estimate alone, and of all the differences together.
        dtype: As for `Experiment`. If one learner needs float64, all get it.
        intervals: With "guaranteed", each mean's interval holds for any law on its range.
        **options: `batch_size`, `devices` and `progress`, as for `run`.

    Returns:
        A `Comparison`, which maps each name to its `Result`, and has the paired `differences`.

    Examples:
        >>> learners = {"none": js.learners.Ridge(0), "strong": js.learners.Ridge(10)}
        >>> found = js.compare(learners, js.distributions.LinearGaussian(2), n=20, trials=200)
        >>> found.difference("none", "strong", "gap").low > 0  # the penalty narrows the gap
        True
        >>> found.difference("none", "strong", "risk").high < 0  # but raises the risk
        True
    """
    for option in options:
        checks.one_of("option", option, ("batch_size", "devices", "progress"))
    guaranteed, named = wants_guarantee(intervals), _named(learners)
    distribution, defaults = as_distribution(distribution), Defaults(loss=loss is None)
    loss = loss or choices.shared_loss(named.values(), distribution)
    if measures is None:
        measures = Gap()
    elif isinstance(measures, Iterator):
        measures = list(measures)
    plans = {}
    for name, learner in named.items():
        with _about(name):
            experiment = Experiment(learner, distribution, n, loss, dtype=dtype, _defaults=defaults)
            # A shortcut is chosen for one learner, and would give it other rows than the rest.
            plans[name] = with_ranges(Plan.of(experiment, measures, shortcuts=False))
    validation.require_comparable([plan.experiment for plan in plans.values()])
    compared = comparable(plans, quantities)
    trials = checks.whole_number("trials", trials, most=MOST_TRIALS)

    def run(name: str, plan: Plan) -> Result:
        with _about(name):
            return execute(executor, plan, trials, seed, level, guaranteed=guaranteed)[0]

    with Executor(**options) as executor:
        return Comparison(side_by_side(plans, run, trials, executor), compared)


def side_by_side(
    plans: Mapping[str, Plan], run: Callable[[str, Plan], Result], trials: int, executor: Executor
) -> dict[str, Result]:
    """Each plan's result, all in one precision: a user's own sampler draws otherwise in another."""

    def widened(why: str | None) -> dict[str, Plan]:
        return {
            name: plan.in_float64(why) if why and plan.experiment.may_widen else plan
            for name, plan in plans.items()
        }

    def reason(experiments: Iterable[Experiment]) -> str | None:
        return next(filter(None, (each._defaults.why_float64 for each in experiments)), None)

    plans = widened(reason(plan.experiment for plan in plans.values()))
    with on_ctrl_c(lambda: (None, "")):
        executor.compile_together([plan.task() for plan in plans.values()], trials)
    executor.expect(trials * len(plans))
    results = {name: run(name, plan) for name, plan in plans.items()}
    for name, plan in widened(reason(each.experiment for each in results.values())).items():
        if results[name].experiment.dtype != plan.experiment.dtype:
            results[name] = run(name, plan)
    return results


@contextlib.contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"For {name!r}: {error}") from error


def _differences(one: Range, other: Range) -> Range:
    return Range(one.low - other.high, one.high - other.low)


def comparable(
    plans: Mapping[str, Plan], wanted: Iterable[str] | None
) -> dict[str, dict[str, Quantity]]:
    """For each learner, its description of the quantities to take differences of."""
    estimated = [
        [k for k, q in plan.quantities.items() if q.kind == "estimate" and q.summary != "maximum"]
        for plan in plans.values()
    ]
    names = [name for name in estimated[0] if all(name in each for each in estimated)]
    if wanted is not None:
        listed = [wanted] if isinstance(wanted, str) else wanted
        names = [checks.one_of("quantity to compare", name, names) for name in listed]
    if not names:
        raise ValueError("There is no estimate to compare. Give a measure such as measures.Gap().")
    return {key: {name: plan.quantities[name] for name in names} for key, plan in plans.items()}


def verdict(first: str, second: str, difference: Estimate) -> str:
    if difference.failed:  # the trials that are left are those that suit the one that failed
        return "none, as trials failed"
    if difference.high < 0 or difference.low > 0:
        return f"{first if difference.high < 0 else second} is lower"
    return "undecided"


def _qualified(said: str, difference: Estimate) -> str:
    low, high = difference.guaranteed or (0, 0)
    return f"{said}, but not by guarantee" if said.endswith("lower") and low <= 0 <= high else said


def _named(learners: Any) -> dict[str, Learner]:
    if isinstance(learners, Mapping):
        pairs = [(str(name), learner) for name, learner in learners.items()]
    else:
        listed = list(learners) if isinstance(learners, Iterable) else [learners]
        names = [type(learner).__name__ for learner in listed]
        if len(set(names)) < len(names):
            names = list(map(display.brief, listed))
        pairs = list(zip(names, listed, strict=True))
    for _, learner in pairs:
        checks.instance("Each learner", learner, Learner, "KNN(5) or Sklearn(estimator)")
    if len(pairs) < 2:
        raise ValueError('compare needs two learners or more, as in {"a": KNN(1), "b": KNN(9)}.')
    if len(dict(pairs)) < len(pairs):
        raise ValueError('Two learners have the same name. Name them: {"a": …, "b": …}.')
    return dict(pairs)
