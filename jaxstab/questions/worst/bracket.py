"""`worst_case`."""

import dataclasses
import math
from typing import Any

import jax

from jaxstab import checks, startup
from jaxstab.bounds.bound import Bound, tightest
from jaxstab.bounds.finder import applicable
from jaxstab.core import random
from jaxstab.core.experiment import Experiment
from jaxstab.engine.errors import on_ctrl_c
from jaxstab.engine.executor import Executor
from jaxstab.engine.hardware import Devices
from jaxstab.engine.progress import Progress
from jaxstab.notes import FailedTrialsWarning, Note
from jaxstab.questions.worst.search import Search
from jaxstab.questions.worst.space import Space
from jaxstab.questions.worst.witness import (
    SEEDS_AT_ONCE,
    SUBJECTS,
    Witness,
    may_be_random,
    replayed,
)
from jaxstab.results import display
from jaxstab.results.diagnostics import broken_bound_note
from jaxstab.results.estimates import row_of
from jaxstab.results.report import Report
from jaxstab.stats.estimate import Estimate
from jaxstab.stats.intervals import rounding_of


@dataclasses.dataclass(frozen=True, repr=False)
class WorstCase(Report):
    """A bracket on uniform stability.

    Attributes:
        lower: The change at the witness, on seeds that the search never saw.
        upper: The tightest theorem's bound over the same domain, or None if none applies.
        witness: The samples and the test row that reach `lower`.
        bounds: Every theorem that speaks of it, or the reason why it does not apply.
        method: Where and how the search ran.
    """

    lower: Estimate
    upper: float | None
    witness: Witness
    bounds: list[Bound]
    method: str
    _saved = ("lower", "upper", "witness", "bounds", "method")

    def to_rows(self) -> list[dict[str, Any]]:
        """One result row for the lower end, with the theorem's `upper`.

        Returns:
            A list with that one dictionary.
        """
        return [row_of(f"worst_{self.witness.on}_change", self.lower) | {"upper": self.upper}]

    def _blocks(self) -> list[display.Block]:
        heading = f"The most by which one row moves the {self.witness.on}, {self.method}:"
        return [bracket(heading, self.lower, self.bounds)]


def bracket(heading: str, lower: Estimate, bounds: list[Bound]) -> display.Sentences:
    """A search's lower end and the tightest theorem, in words."""
    best = tightest(bounds)
    reasons = "; ".join(bound.reason for bound in bounds if bound.reason)
    upper = f"no theorem applies{': ' * bool(reasons)}{reasons}"
    if best is not None:
        upper = f"at most  {best.value:.4g} ({best.name}{'; vacuous' * best.vacuous})"
    value, low, high = lower.rounded()
    interval = "" if math.isnan(lower.stderr) else f" [{low}, {high}]"
    return display.Sentences([heading, f"  at least {value}{interval}", f"  {upper}"])


def worst_case(
    experiment: Experiment,
    radius: float | None = None,
    seed: int = 0,
    *,
    on: str = "loss",
    box: tuple[float, float] | None = None,
    label_range: tuple[float, float] | None = None,
    rounds: int = 300,
    trials: int = 20_000,
    level: float = 0.95,
    batch_size: int | None = None,
    devices: Devices = None,
    progress: Progress = None,
) -> WorstCase:
    """Bracket the largest change that replacing one row can cause, averaged over the seed.

    The search covers the whole sample, both swapped rows and the test row. Without `radius` or
    `box`, it keeps to a table's rows, to bits, or to the ball that the distribution declares.

    That change is sup over S, S′ and z of E|ℓ(A(S; r), z) − ℓ(A(S′; r), z)|: the learner's uniform
    stability. A search gives the lower end, and a theorem the upper.

    Args:
        experiment: The learner, n and the loss. The distribution gives only shapes and domain.
        radius: Search features in the Euclidean ball of this radius.
        seed: Fixes the search.
        on: Whether the change of the "loss" or of the "prediction" is bracketed.
        box: Search features with every entry between these two numbers.
        label_range: The range of the labels, if they are numbers with no declared range.
        rounds: The steps of the random search, and again of the gradient search.
        trials: The fresh seeds on which a randomised learner's witness is scored.
        level: The confidence level of that score.
        batch_size: Trials computed side by side. By default it suits the device.
        devices: JAX devices, or a platform such as "cpu". By default all local ones.
        progress: True, False, or a function of (done, total). By default a long run shows it.

    Returns:
        A `WorstCase`, with `lower`, `upper` and the `witness` that reaches the lower end.

    Raises:
        Interrupted: On Ctrl-C, with the best `Witness` so far.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> found = js.worst_case(experiment, on="prediction", rounds=10, trials=10)
        >>> found.lower.value, found.upper  # both are 1/n
        (0.125, 0.125)

    References:
        Bousquet and Elisseeff, "Stability and Generalization", 2002.

        Hardt, Recht and Singer, "Train Faster, Generalize Better: Stability of Stochastic Gradient
        Descent", 2016.
    """
    checks.instance("experiment", experiment, Experiment, "Experiment(learner, distribution, n)")
    experiment.require_predictions("worst_case")
    on = checks.one_of("subject", on.removesuffix("s") if on == "predictions" else on, SUBJECTS)
    if on == "loss":
        experiment.require_loss('worst_case, unless on="prediction",')
    rounds, trials = (
        checks.whole_number("rounds", rounds, most=10**6),
        checks.whole_number("trials", trials, least=2, most=10**8),
    )
    level = checks.real_number("level", level, above=0, below=1)
    options: dict[str, Any] = {"on": on, "box": box, "label_range": label_range, "level": level}
    options |= {"rounds": rounds, "trials": trials, "batch_size": batch_size}
    options |= {"devices": devices, "progress": progress}
    startup.require_jax()
    space = Space.of(experiment, radius, box, label_range)
    within = dataclasses.replace(experiment, distribution=space)
    # That of trial 0. Outside a trace, `random.trial_key` would compile each of its operations.
    key = jax.random.wrap_key_data(jax.device_put(random.seed_words(seed)), impl="threefry2x32")
    key = jax.random.fold_in(key, 0)
    executor = Executor(batch_size, devices, progress)
    outcome = Search(within, space, on, executor)
    with on_ctrl_c(lambda: (outcome.best, "")), executor:
        witness = outcome.run(jax.random.fold_in(key, random.Role.ANALYSIS.value), rounds)
        lower = replayed(witness, within, 4 * SEEDS_AT_ONCE, seed, level, executor)
        if (
            outcome.randomised
            or lower.low < lower.value
            or may_be_random(witness, within, executor)
        ):
            lower = replayed(witness, within, trials, seed, level, executor)
    if outcome.failed or lower.failed:
        message = (
            f"The learner gave NaN or blew up on {outcome.failed:,} of the samples tried, and in "
            f"{lower.failed:,} runs on the witness. The bracket covers only runs that did not."
        )
        executor.note([Note(message, FailedTrialsWarning)])
    bounds = [bound for bound in applicable(within) if bound.quantity == f"{on}_change"]
    upper = getattr(tightest(bounds), "value", None)
    if upper is not None and lower.low > upper + rounding_of(upper):
        breach = f"the change at the witness, {lower.value:.4g}, exceeds its bound of {upper:.4g}"
        executor.note([broken_bound_note([breach])])
    elif upper is not None and upper < lower.low <= upper * (1 + 1e-3):  # by rounding alone
        lower = lower.with_ends(lambda _, high: (upper, high))
        lower = dataclasses.replace(lower, value=min(lower.value, upper))
    elif upper is not None and upper < lower.low:
        why = (
            f"In float32 the change at the witness, {lower.value:.2g}, is largely rounding: it "
            f"exceeds the bound of {upper:.2g}."
        )
        if experiment.may_widen:
            again = worst_case(experiment.in_float64(why), radius, seed, **options)
            return again.with_notes(executor.notes)
        executor.note([Note(f"{why} Leave dtype out, to compute in float64.", RuntimeWarning)])
    how = "gradient and random search" if outcome.by_gradient else "random search"
    found = WorstCase(lower, upper, witness, bounds, f"by {how} over {space}")
    return found.with_notes(executor.notes)
