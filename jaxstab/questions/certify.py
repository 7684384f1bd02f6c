"""Yes-or-no questions, answered as soon as the answer is known."""

import bisect
import dataclasses
import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure
from jaxstab.engine import stopping
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan
from jaxstab.engine.ranges import Ranges, with_ranges
from jaxstab.engine.run import execute
from jaxstab.questions.targets import Answer, Target
from jaxstab.results import display
from jaxstab.results.estimates import ASSUMED, WITHHELD, at_any_time, row_of, wants_guarantee
from jaxstab.results.report import Report
from jaxstab.results.result import Result
from jaxstab.stats.estimate import Estimate
from jaxstab.stats.summary import Accumulator, Summary

# Beyond them, float64 does not resolve a confidence sequence.
_ROUND_NUMBERS = [digits * 10**power for power in range(13) for digits in range(10, 100)]


@dataclasses.dataclass(frozen=True, repr=False)
class Certificate(Report):
    """The answer to a question. It is true, as a bool, only if the answer is "yes".

    Attributes:
        answer: "yes", "no", or "undecided" if the trials ran out first or cannot tell.
        question: The statement that was tested.
        estimate: Its left side, with the confidence sequence that decided it.
        result: All quantities of the trials that ran.
        caveat: Why more trials would not decide. It is the first of `notes`.
        needed: If the trials ran out, about how many would decide, should the estimate stay where
            it is. Otherwise None, as it is if no number would.
    """

    answer: Answer
    question: str
    estimate: Estimate
    result: Result
    caveat: str | None = None
    needed: int | None = None
    _saved = ("answer", "question", "estimate", "result", "caveat", "needed")

    def to_rows(self) -> list[dict[str, Any]]:
        """One result row, whose `quantity` is the question, with a further column `answer`.

        Returns:
            A list with that one dictionary.
        """
        return [row_of(self.question, self.estimate) | {"answer": self.answer}]

    def __bool__(self) -> bool:
        return self.answer == "yes"

    @classmethod
    def _restored(cls, state: dict[str, Any]) -> Self:
        return super()._restored({"needed": None} | state)  # which earlier files lack

    def _blocks(self) -> list[display.Block]:
        verdict = (
            f"Is {self.question}? {self.answer.capitalize()}, at {100 * self.result.level:g}% "
            f"confidence: {self.estimate} after {self.estimate.trials:,} trials."
        )
        return [display.Sentences([verdict])]


def certify(
    experiment: Experiment,
    measures: Measure | Iterable[Measure],
    quantity: str | None = None,
    *,
    at_most: float | None = None,
    at_least: float | None = None,
    above: float | None = None,
    trials: int = stopping.USUAL_CAP,
    seed: int = 0,
    level: float = 0.95,
    ranges: Ranges | None = None,
    shortcuts: bool = True,
    **options: Any,
) -> Certificate:
    """Run until it is known whether a mean or a probability is at most, or at least, a limit.

    The answer is wrong with probability at most 1 − level, however soon the run stops. A failed
    trial counts against "yes". A quantity that is only an upper bound can be shown to be small but
    never to be large, and a lower bound the reverse.

    Args:
        experiment: What to run.
        measures: What yields the quantity.
        quantity: Its name, if the measures yield several.
        at_most: The limit, from above. Give this or `at_least`.
        at_least: The limit, from below.
        above: Ask about P[quantity > above] in one trial, and not about the quantity's mean.
        trials: The most trials to run. Near the limit, the answer is then "undecided", and says
            how many would decide.
        seed: From 0 to 2⁶⁴ − 1. It fixes every draw.
        level: The least chance that the answer is not wrong.
        ranges: The values that a quantity can take, by its name, as for `run`.
        shortcuts: Whether a sample may be drawn as a sufficient statistic with the same law.
        **options: `batch_size`, `devices` and `progress`, as for `run`.

    Returns:
        A `Certificate`, whose `answer` is "yes", "no" or "undecided". Only "yes" is true as a bool.

    Examples:
        One row moves the mean of 8 fair coins by 0.0625 on average.

        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> measure = js.measures.Stability()
        >>> js.certify(experiment, measure, "prediction_change", at_most=0.1).answer
        'yes'
        >>> js.certify(experiment, measure, "prediction_change", at_most=0.05).answer
        'no'
    """
    wants_guarantee(options.pop("intervals", "guaranteed"))  # a confidence sequence always is
    for option in options:
        checks.one_of("option", option, ("batch_size", "devices", "progress"))
    plan = with_ranges(Plan.of(experiment, measures, shortcuts), ranges)
    target = Target.of(plan, quantity, above, at_most, at_least)
    stopping.require_bounded(target.name, target.quantity)

    def samples(collected: Accumulator) -> np.ndarray:
        raw = collected.samples(target.name)
        assert raw is not None
        return raw

    def estimate(collected: Accumulator) -> Estimate:
        raw = samples(collected)
        found = at_any_time(target.name, target.quantity, target.values(raw), level)
        return dataclasses.replace(found, failed=int(np.isnan(raw).sum()))

    def decided(collected: Accumulator) -> bool:
        found = estimate(collected)
        return found.method == WITHHELD or target.as_measured(found) != "undecided"

    with Executor(**options) as executor:
        result, collected = execute(
            executor, plan, trials, seed, level, decided, watched=[target.name]
        )
    final = estimate(collected)
    answer, measured = target.answer(final), target.as_measured(final)
    reason = target.obstacle(measured)
    if reason is None and answer != measured:
        reason = "A mean leaves out its failed trials, so it cannot vouch for them."
    elif reason is None and answer != "undecided" and ASSUMED in final.method:
        reason = (
            f'The trials say "{answer}", but that holds only {ASSUMED}, which the learner does not '
            "declare. Give it a prediction_range, or give ranges=."
        )
        answer = "undecided"
    needed = forecast = None
    if measured == "undecided" and final.method != WITHHELD and not math.isnan(final.value):
        needed, forecast = _forecast(target, Summary(target.values(samples(collected))), level)
    found = Certificate(answer, str(target), final, result, reason, needed)
    return found.with_notes([reason, forecast, *result.notes])


def _forecast(target: Target, seen: Summary, level: float) -> tuple[int | None, str]:
    """How many trials like these would decide, to two digits, and a sentence that says so."""

    def answer(trials: int) -> Answer:
        counts = {"finished": trials, "ones": seen.ones * trials / seen.finished}
        more = Summary.known(**seen._asdict() | counts | {"zeros": None, "failed": 0})
        return target.as_measured(at_any_time(target.name, target.quantity, more, level))

    counts = [each for each in _ROUND_NUMBERS if each > seen.trials]
    place = bisect.bisect(counts, False, key=lambda each: answer(each) != "undecided")
    if place == len(counts):
        return None, "If the estimate stays where it is, no number of trials would decide."
    needed = counts[place]
    if why := target.obstacle(answer(needed)):
        return None, f"More trials are unlikely to decide. {why}"
    text = f"If the estimate stays where it is, about {needed:,} trials would decide."
    if needed > random.MOST_TRIALS and target.event is not None:
        text += " No run has so many. `tail` estimates such a probability, but certifies nothing."
    return needed, text
