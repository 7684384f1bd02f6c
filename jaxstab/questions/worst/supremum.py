"""`worst_distribution`."""

import dataclasses
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from jaxtyping import Array, UInt32

from jaxstab import checks, startup
from jaxstab.bounds.bound import Bound, tightest
from jaxstab.core import random
from jaxstab.core.domain import Domain, Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure, Quantity, as_measures
from jaxstab.core.memo import copied
from jaxstab.core.trial import Trial
from jaxstab.distributions.atoms import Atoms
from jaxstab.engine.errors import on_ctrl_c
from jaxstab.engine.executor import Executor
from jaxstab.engine.hardware import Devices
from jaxstab.engine.plan import Plan
from jaxstab.engine.progress import Progress, reporting
from jaxstab.engine.ranges import with_ranges
from jaxstab.engine.run import execute
from jaxstab.engine.task import Task
from jaxstab.measures.excess import ExcessRisk, solver_for
from jaxstab.notes import FailedTrialsWarning, Note
from jaxstab.perturbations import ReplaceOne
from jaxstab.questions.targets import measure_of, quantity_named
from jaxstab.questions.worst.bracket import bracket
from jaxstab.questions.worst.candidates import Candidates, Rows
from jaxstab.questions.worst.law import FACTS, WorstLaw
from jaxstab.questions.worst.race import LEAST_FITS, Race
from jaxstab.questions.worst.space import Space
from jaxstab.questions.worst.theorems import bounds_on_mean
from jaxstab.results import display
from jaxstab.results.estimates import row_of
from jaxstab.results.report import Report
from jaxstab.results.style import literal
from jaxstab.stats.estimate import Estimate
from jaxstab.stats.intervals import rounding_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Law = TypeVar("Law", bound=Atoms)

_MOST_NUMBERS = 2**25  # in one candidate, of which dozens are held at once
_USUAL_TRIALS = 2**16
_INTERCEPT = (
    "The learner has an intercept here, as on your own rows. Give it intercept=True to use this "
    "distribution in another experiment."
)


@dataclasses.dataclass(frozen=True, repr=False)
class WorstDistribution(Report):
    """A bracket on the supremum, over the laws on a domain, of a quantity's mean.

    Attributes:
        lower: The mean under `distribution`, on trials that the search never saw. For a signed
            quantity, such as "gap", it is the size of that mean.
        upper: The tightest theorem's bound for every law on the domain, or None if none applies.
        distribution: The law that reaches `lower`: `Atoms`, with `save(path)` and `plot()`.
        quantity: Its name.
        bounds: Every theorem that speaks of it, or the reason why it does not apply.
        domain: Where the search ran, in words.
        fits: How many samples the search fitted.
    """

    lower: Estimate
    upper: float | None
    distribution: WorstLaw
    quantity: str
    bounds: list[Bound]
    domain: str
    fits: int
    _saved = ("lower", "upper", "distribution", "quantity", "bounds", "domain", "fits")

    def to_rows(self) -> list[dict[str, Any]]:
        """One result row for the lower end, with the theorem's `upper`.

        Returns:
            A list with that one dictionary.
        """
        return [row_of(f"worst_{self.quantity}", self.lower) | {"upper": self.upper}]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The atoms of `distribution`, under the bracket.

        Args:
            ax: Where to draw. By default in a new figure.

        Returns:
            The axes.
        """
        ax = self.distribution.plot(ax)
        upper = "" if self.upper is None else f"; no law exceeds {self.upper:.3g}"
        title = f"{self.quantity} is {self.lower.value:.3g} here{upper}"
        ax.set_title(literal(title), loc="left", fontsize="medium")
        return ax

    def _blocks(self) -> list[display.Block]:
        heading = f"The largest mean of {self.quantity}, over the laws on {self.domain}:"
        atoms = len(self.distribution.x)
        found = (
            f"The lower end is from {self.lower.trials:,} fresh trials of a law with {atoms:,} "
            f"atom{'s' * (atoms > 1)}, the worst found in {self.fits:,} fits."
        )
        return [bracket(heading, self.lower, self.bounds).followed_by([found])]


def worst_distribution(
    experiment: Experiment,
    measures: Measure | Iterable[Measure],
    quantity: str | None = None,
    seed: int = 0,
    *,
    radius: float | None = None,
    box: tuple[float, float] | None = None,
    label_range: tuple[float, float] | None = None,
    atoms: int | None = None,
    fits: int | None = None,
    trials: int | None = None,
    level: float = 0.95,
    batch_size: int | None = None,
    devices: Devices = None,
    progress: Progress = None,
) -> WorstDistribution:
    """Bracket the supremum, over all distributions on a bounded domain, of a quantity's mean.

    The theory's gₙ, ḡₙ, Sₙ, eₙ and cₙ are those of "abs_gap", "gap", "average_stability",
    "excess_train_risk" and "excess_risk". A search over laws with finitely many atoms, on which
    risk is exact, gives the lower end. A theorem gives the upper.

    Without `radius` or `box`, it keeps to a table's rows, to bits, or to the ball that the
    distribution declares.

    Args:
        experiment: The learner, n and the loss. The distribution gives the shapes, the domain and
            one of the starting points.
        measures: One measure or several, of which one yields the quantity.
        quantity: Its name. It may be left out if there is only one.
        seed: From 0 to 2⁶⁴ − 1. It fixes the search. `run` with it gives the trials of `lower`.
        radius: Search features in the Euclidean ball of this radius.
        box: Search features with every entry between these two numbers.
        label_range: The range of the labels, if they are numbers with no declared range.
        atoms: The most that a law may have. Each probability is a multiple of 1/atoms. By default
            about 16n, so that a sample seldom needs to hold one twice.
        fits: How many samples the search may fit, at least 4,096. By default from 2¹⁵ to 2¹⁸, by
            what a trial costs, and 2¹³ for a learner on the host.
        trials: The fresh trials on which the law is scored. By default `fits`, up to 2¹⁶.
        level: The confidence level of that score.
        batch_size: Trials computed side by side. By default it suits the device.
        devices: JAX devices, or a platform such as "cpu". By default all local ones.
        progress: True, False, or a function of (done, total). By default a long run shows it.

    Returns:
        A `WorstDistribution`, with `lower`, `upper` and the `distribution` that reaches `lower`.

    Raises:
        ValueError: If the domain is unbounded, or trials fail on most of the laws in it.
        Interrupted: On Ctrl-C, with the worst distribution so far.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> worst = js.worst_distribution(experiment, js.measures.Gap(), "gap", fits=20_000)
        >>> 1 / 16 in worst.lower, worst.upper  # 1/2n, at a fair coin
        (True, 0.25)

    References:
        Shalev-Shwartz, Shamir, Srebro and Sridharan, "Learnability, Stability and Uniform
        Convergence", 2010.
    """
    checks.instance("experiment", experiment, Experiment, "Experiment(learner, distribution, n)")
    seed = random.checked_seed(seed)
    level = checks.real_number("level", level, above=0, below=1)
    if fits is not None:
        fits = checks.whole_number("fits", fits, least=LEAST_FITS, most=10**9)
    if trials is not None:
        trials = checks.whole_number("trials", trials, least=2, most=10**9)
    startup.require_jax()
    space = Space.of(experiment, radius, box, label_range)
    executor = Executor(batch_size, devices, progress)
    size = _usual_atoms(experiment.n) if atoms is None else checks.whole_number("atoms", atoms)
    domain, rng, race = _domain(space), np.random.default_rng(seed), None

    def law_of(rows: Rows) -> WorstLaw:
        (x, y), probabilities = rows.merged()
        return _named(WorstLaw(x.reshape(-1, *shape), y, probabilities, within=domain), space)

    with on_ctrl_c(lambda: (race and race.best and law_of(race.best), "")), executor:
        given, shape = _given_rows(experiment, space, size, seed, devices)
        candidates = Candidates(space, given, size, rng)
        x, y = candidates.random()
        within = _on(experiment, _named(Atoms(x.reshape(-1, *shape), y, within=domain), space))
        quantity, measure = _chosen(within, as_measures(measures), quantity)
        bounds = bounds_on_mean(within, measure, quantity)
        plan = Plan.of(within, measure := _solving_for(measure, quantity))
        executor.note([*experiment.notes(), _INTERCEPT if experiment._defaults.learner else None])
        with reporting(progress, lambda: executor.device) as report:
            race = Race(plan, quantity, fits, seed ^ 2**63, rng, executor, report)
            law = law_of(race.run(candidates))
        if race.failed:
            message = (
                f"In the search {race.failed:,} of {race.done:,} trials failed. The laws on which "
                f"any did were passed over, and may be worse. {race.why_failed()}"
            )
            executor.note([Note(message, FailedTrialsWarning)])
        notes, fresh = executor.notes, with_ranges(Plan.of(_on(plan.experiment, law), measure))
        result, _ = execute(executor, fresh, trials or min(race.fits, _USUAL_TRIALS), seed, level)
    upper = getattr(tightest(bounds), "value", None)
    lower = _lower_end(result[quantity], plan.quantities[quantity], upper)
    where = f"{space}" + ("" if domain.classes else f", with labels in {domain.labels}")
    found = WorstDistribution(lower, upper, law, quantity, bounds, where, race.done)
    return found.with_notes([*notes, *executor.notes])


class _Sample(Task):
    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> tuple[Array, Array]:
        rows = Trial(self.experiment, random.trial_key(seed, index), ReplaceOne()).sample
        return rows.x, rows.y


def _usual_atoms(n: int) -> int:
    """A divisor of a block's rows, so that a block is exactly balanced."""
    return n * (2 if n > 4096 else 16 if n >= 32 else 32 if n >= 16 else 64)


def _domain(space: Space) -> Domain:
    """What holds of every law in the space."""
    facts, x = space.facts, getattr(space.table, "x", np.zeros(0))
    is_plain = isinstance(x, np.ndarray) and x.dtype.kind == "f"
    if not is_plain or not facts.labelled or facts.weights is not None:
        raise ValueError(
            "worst_distribution searches laws on one array of float features, with labels and "
            "without weights. Encode text, missing values and sparse rows as numbers, as "
            "read_table does, and leave out any weights."
        )
    labels = Range(0.0, facts.classes - 1.0) if facts.classes else facts.labels
    kept = Domain(**{name: getattr(facts, name) for name in FACTS})
    return dataclasses.replace(kept, labels=labels, whole_labels=bool(facts.classes))


def _named(law: Law, space: Space) -> Law:
    """So that a learner on the host gets the columns and labels that it has on the table."""
    return copied(law, _domain=dataclasses.replace(law.domain, originals=space.facts.originals))


def _given_rows(
    experiment: Experiment, space: Space, size: int, seed: int, devices: Devices
) -> tuple[Rows, tuple[int, ...]]:
    """Rows of the experiment's own distribution, and the shape of one's features."""
    shape = space.shapes[0] if space.table is None else space.table.x.shape[1:]
    if size * math.prod(shape) > _MOST_NUMBERS:
        raise ValueError(
            f"A law of {size:,} atoms with {math.prod(shape):,} features is too large for memory. "
            f"Give atoms={max(1, _MOST_NUMBERS // math.prod(shape))} or fewer."
        )
    if space.table is not None:
        x, y = space.table.x, space.table.y
    else:
        with Executor(None, devices, quiet=True, once=True) as aside:
            samples = -(-size // experiment.n)
            drawn = aside.gather(_Sample(experiment), seed ^ 2**62, 0, samples, few=True)
        x, y = (np.nan_to_num(each.reshape(-1, *each.shape[2:])) for each in drawn)
    is_class = experiment.domain.classes and y.dtype.kind != "f"
    labels = y.astype(np.int32 if is_class else np.float64)
    return Rows(x.reshape(len(x), -1).astype(np.float64), labels), shape


def _on(experiment: Experiment, law: Atoms) -> Experiment:
    return dataclasses.replace(experiment, distribution=law)


def _chosen(
    experiment: Experiment, measures: tuple[Measure, ...], name: str | None
) -> tuple[str, Measure]:
    """The quantity's name, and the one measure that need be computed."""
    for each in measures:
        if isinstance(each, ExcessRisk):
            _require_least_risks(experiment, each)
    plan = Plan.of(experiment, measures)
    name = quantity_named(plan, name)
    measure, quantity = measure_of(plan, name), plan.quantities[name]
    for is_unfit, why in (
        (quantity.summary == "maximum", "is a maximum, and no mean. Use worst_case"),
        (quantity.worst == "smallest", "is worst where it is smallest. Use worst_over"),
        (quantity.kind == "upper bound", "is measured only from above. Use worst_over"),
        (getattr(measure, "on", None) is not None, "is scored on another law. Leave on= out"),
    ):
        if is_unfit:
            raise ValueError(f"The search bounds a largest mean from below, and {name} {why}.")
    return name, measure


def _require_least_risks(experiment: Experiment, measure: ExcessRisk) -> None:
    if any(isinstance(each, float) for each in (measure.best_risk, measure.best_train_risk)):
        raise ValueError(
            "ExcessRisk was given a number for a least risk, and that differs from law to law. "
            "Leave it out, to have it solved for."
        )
    why = solver_for(experiment, measure.tolerance)
    if isinstance(why, str) and measure.best_train_risk is None:
        raise ValueError(
            f"The least risk must be solved for on each law, and {why}. Give best_train_risk as a "
            'function of the rows, or search for the worst "risk" or "gap" of Gap().'
        )


def _solving_for(measure: Measure, quantity: str) -> Measure:
    """Of the two excess risks, the one that is not searched needs no solver."""
    if type(measure) is not ExcessRisk:
        return measure
    if quantity == f"{measure.prefix}excess_risk":
        return dataclasses.replace(measure, best_train_risk=0.0)
    return dataclasses.replace(measure, best_risk=0.0)


def _lower_end(fresh: Estimate, quantity: Quantity, upper: float | None) -> Estimate:
    """Where a theorem is tight, as eₙ = 0 is, rounding alone must not carry the mean beyond it."""
    fresh = fresh.in_size() if quantity.worst == "size" else fresh
    if upper is not None and 0 < fresh.value - upper <= rounding_of(upper) + quantity.overstated:
        fresh = fresh.with_ends(lambda low, high: (min(low, upper), high))
        fresh = dataclasses.replace(fresh, value=upper)
    return dataclasses.replace(fresh, kind="lower bound")
