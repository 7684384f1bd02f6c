"""`make_replicable`, and what it gives."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Float

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.domain import UNIT, Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Quantity
from jaxstab.engine.errors import on_ctrl_c
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan
from jaxstab.learners.replicable.rounded import Rounded
from jaxstab.measures.rounding import RoundingCost, is_scored
from jaxstab.notes import FailedTrialsWarning, Note
from jaxstab.questions.replicable.paired import PairedFits, Pairs
from jaxstab.results import display, plots
from jaxstab.results.display import brief
from jaxstab.results.estimates import row_of, summarise
from jaxstab.results.report import Report
from jaxstab.results.style import COLOURS, THEORY, styled
from jaxstab.stats.estimate import Estimate
from jaxstab.tracing import in_float32

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AROUND = 2 ** np.array([-6, -4.5, -3, -2, -1, 0, 1, 2, 3])  # the widths of the plot
_CHOSEN = 5
_CONFIRMATIONS = 6
_WORK = 5 * 10**9  # array elements in one set of trials: a second or two on two cores
_STRIDE = 10**8  # trials, from one set to the next
_FINEST_32, _FINEST_64 = 2.0**-16, 2.0**-36  # of the model's norm, below which floats blur the grid


@dataclasses.dataclass(frozen=True, repr=False)
class Replicated(Report):
    """A rounded learner that is ρ-replicable, and its price. All estimates are from fresh trials.

    Attributes:
        width: The side of the grid's cells.
        rho: The chance of differing that was asked for.
        replicability: With a guaranteed interval, which lies above 1 − ρ.
        cost: `risk` less `unrounded_risk`, from the same fits. If there is no loss, the distance by
            which rounding moves the model.
        risk: The rounded learner's. Like the next two, it is None if there is no loss.
        unrounded_risk: The plain learner's.
        naive_risk: The least risk of a constant prediction or a model of zeros.
        curve: For each of some widths around this one, the replicability and the risk or distance.
        learner: `Rounded(learner, width)`. None once loaded.
        experiment: The experiment with that learner. None once loaded.
        level: The confidence level of each interval.
        heading: The line above the printed table.
    """

    width: float
    rho: float
    replicability: Estimate
    cost: Estimate
    risk: Estimate | None
    unrounded_risk: Estimate | None
    naive_risk: Estimate | None
    curve: dict[float, tuple[Estimate, Estimate]]
    level: float
    heading: str
    learner: Rounded = None  # type: ignore[assignment]
    experiment: Experiment = None  # type: ignore[assignment]
    _saved = (
        *("width", "rho", "replicability", "cost", "risk", "unrounded_risk", "naive_risk"),
        *("curve", "level", "heading"),
    )

    def to_rows(self) -> list[dict[str, Any]]:
        """A result row per estimate, after `width` and `rho`.

        Returns:
            A list of dictionaries.
        """
        found = {"width": self.width, "rho": self.rho}
        return [found | row_of(name, each) for name, each in self._estimates().items()]

    def plot(self, axes: "tuple[Axes, Axes] | None" = None) -> "tuple[Axes, Axes]":
        """ρ and the risk against the width, on two axes. By default pyplot makes them.

        Args:
            axes: The two axes to draw on.

        Returns:
            Those axes.
        """
        if axes is None:
            from matplotlib import pyplot

            first, second = pyplot.subplots(1, 2, figsize=(10.4, 3.6), layout="constrained")[1]
            axes = styled(first), styled(second)
        (differ, risk), widths = axes, list(self.curve)
        agreements, risks = zip(*self.curve.values(), strict=True)
        rhos = [[1 - getattr(each, end) for each in agreements] for end in ("value", "high", "low")]
        plots.band(differ, widths, rhos[0], rhos[1], rhos[2], "rounded")
        differ.axhline(self.rho, color=THEORY, linestyle="--", label=f"ρ = {self.rho:g}")
        plots.estimate_band(risk, widths, risks, "rounded")
        if self.unrounded_risk is not None and self.naive_risk is not None:
            low, high = self.unrounded_risk.value, self.naive_risk.value
            risk.axhline(low, color=COLOURS[2], linestyle="--", label="unrounded")
            risk.axhline(high, color=COLOURS[1], linestyle="--", label="having learnt nothing")
            if high > low:  # a coarse grid's risk can be without limit
                risk.set_ylim(low - (high - low) / 12, high + (high - low) / 4)
        names = "ρ, the chance that two fits differ", "distance" if self.risk is None else "risk"
        for ax, name in zip(axes, names, strict=True):
            ax.axvline(self.width, color=THEORY, linestyle=":", label=f"width {self.width:g}")
            ax.set(xscale="log", xlabel="width", ylabel=name)
            ax.legend(frameon=False, fontsize="small")
        differ.set_ylim(0, None)
        return axes

    def _estimates(self) -> dict[str, Estimate]:
        names = "replicability", "cost", "risk", "unrounded_risk", "naive_risk"
        return {name: each for name in names if (each := getattr(self, name)) is not None}

    def _blocks(self) -> list[display.Block]:
        moved = "distance by which rounding moves the model"
        meanings = {
            "replicability": "chance that two independent samples give the same model, bit for bit",
            "cost": moved if self.risk is None else "risk − unrounded_risk",
            "risk": "mean loss of the rounded model on new rows",
            "unrounded_risk": "the same without rounding",
            "naive_risk": "the same for a model that has learnt nothing",
        }
        verdict = (
            f"Rounded to a width of {self.width:g}, it is {self.rho:g}-replicable, at "
            f"{100 * self.level:g}% confidence. On {self.replicability.trials:,} fresh trials:"
        )
        heading, estimates = [self.heading, verdict], self._estimates()
        notes = ["The interval of replicability is guaranteed."]
        return [display.TextTable.of_estimates(heading, estimates, meanings, self.level, notes)]


def make_replicable(
    experiment: Experiment,
    rho: float = 0.1,
    seed: int = 0,
    *,
    trials: int | None = None,
    level: float = 0.95,
    test_size: int | None = None,
    shortcuts: bool = True,
    **options: Any,
) -> Replicated:
    """The finest grid on which the rounded learner is ρ-replicable, and what that costs in risk.

    Two fits that differ by Δ round alike with chance Πⱼ max(0, 1 − |Δⱼ|/width), so one set of
    paired fits gives ρ at every width. The width that is found is confirmed on fresh trials by a
    guaranteed interval, and widened until it is. So it misses ρ with probability at most 1 − level.

    Args:
        experiment: The learner, the distribution and the n of each lab. If the learner is `Rounded`
            already, its width is found anew.
        rho: The chance that two independent samples may give different models.
        seed: From 0 to 2⁶⁴ − 1. It fixes every draw.
        trials: The pairs of fits in each set; more give a finer grid. By default from 60/ρ to
            2,000/ρ, according to their cost.
        level: The least chance that the width meets ρ, and the confidence level of each interval.
        test_size: The number of test rows where risk is not exact. By default max(1024, 4n), and
            more if weights are uneven. A table drawn without replacement gives the rows left, if
            fewer.
        shortcuts: Whether a sample may be drawn as a sufficient statistic with the same law.
        **options: `batch_size`, `devices` and `progress`, as for `run`.

    Returns:
        The rounded `learner`, its `width`, its `replicability` and the `cost` in risk.
        `plot()` shows ρ and the risk against the width.

    Raises:
        ValueError: If no width reaches ρ, or the model at that width is no better than a constant.

    Examples:
        >>> experiment = js.Experiment(js.learners.Ridge(), js.distributions.LinearGaussian(1), 400)
        >>> found = js.make_replicable(experiment, rho=0.1, trials=500)
        >>> found.replicability.low >= 0.9 and found.cost.value < 0.1
        True

    References:
        Impagliazzo, Lei, Pitassi and Sorrell, "Reproducibility in Learning", STOC 2022.
        https://arxiv.org/abs/2201.08430
    """
    checks.instance("experiment", experiment, Experiment, "Experiment(learner, distribution, n)")
    rho = checks.real_number("rho", rho, above=0, below=1)
    alpha = 1 - checks.real_number("level", level, above=0, below=1)
    seed, rounded = random.checked_seed(seed), with_width(experiment, 1.0)
    experiment.require_rows(2 * experiment.n, "make_replicable, with its two disjoint samples,")
    plan = Plan.of(rounded, cost := RoundingCost(test_size), shortcuts)
    task = PairedFits(plan.recipe.experiment, _AROUND, cost)
    executor, progress = Executor(**options), ["No width had been found."]

    def pairs(width: float, batch: int) -> Pairs:
        at_width, start = dataclasses.replace(task, widths=width * _AROUND), batch * _STRIDE
        found = executor.gather(at_width, seed, start, start + count)
        executor.failures.require_all_tried()
        return jax.tree.map(lambda each: each.astype(float), found)

    with on_ctrl_c(lambda: (None, progress[-1])), executor:
        count = _trials(trials, rho, alpha, executor.program(task).cost.work)
        executor.expect(2 * count)
        seen, width = pairs(1.0, 0), 0.0
        for attempt in range(1, _CONFIRMATIONS + 1):
            # Only the lower end decides, and these tails sum to less than α over all attempts.
            sure = 1 - 2 * alpha / (attempt * (attempt + 1))
            width = shortened(
                max(_finest(seen, rho, sure, rounded, executor.failures.text()), 1.05 * width)
            )
            progress.append(f"A width of {width:g} seemed to be enough, but was not confirmed.")
            seen = pairs(width, attempt)
            if (reached := _agreement(_chances(seen)[:, _CHOSEN], sure)).low >= 1 - rho:
                break
        else:
            raise ValueError(_unconfirmed(seen, width, reached, rho))
    found = _judged(with_width(experiment, width), seen, reached, rho, level, seed)
    executor.note([*found.notes, *experiment.distribution.notes])
    return found.with_notes(executor.notes)


def with_width(experiment: Experiment, width: float) -> Experiment:
    """The experiment with its learner rounded to this width, and scored by the same loss."""
    learner = experiment.learner
    plain = learner.learner if type(learner) is Rounded else learner
    return dataclasses.replace(experiment, learner=Rounded(plain, width))


def _trials(given: int | None, rho: float, alpha: float, work: int) -> int:
    if given is None:
        fewest = 20 * max(3, -math.log(alpha)) / rho
        given = math.ceil(min(max(_WORK / max(work, 1), fewest), max(2000 / rho, fewest)))
        given = min(given, max(10**6, math.ceil(fewest)))
    count = checks.whole_number("trials", given, least=2, most=_STRIDE)
    if _agreement(np.ones(count), 1 - alpha).low < 1 - rho / 2:
        raise ValueError(
            f"{count:,} trials are too few to confirm rho = {rho:g}. Give trials="
            f"{math.ceil(20 * max(3, -math.log(alpha)) / rho):,} or more, or leave it out."
        )
    return count


def _agreement(chances: Float[np.ndarray, " trials"], level: float) -> Estimate:
    return summarise(Quantity("", range=UNIT), chances, level, guaranteed=True)


def _chances(seen: Pairs) -> Float[np.ndarray, "trials widths"]:
    """A trial in which a fit failed, rounded or not, counts as a disagreement."""
    return np.where(np.isnan(seen.risks), 0, np.nan_to_num(seen.chances))


def _finest(seen: Pairs, rho: float, level: float, experiment: Experiment, reported: str) -> float:
    """The least width that as many fresh trials would be likely to confirm."""

    def is_enough(width: float) -> bool:
        found = _agreement(seen.chance_at(width), level)
        return found.low - 2 * found.stderr >= 1 - rho

    if not is_enough(math.inf):
        raise ValueError(_out_of_reach(seen, rho, experiment, reported))
    sound = np.isfinite(seen.alike)
    finest = _FINEST_32 if in_float32(experiment.dtype) else _FINEST_64
    low = max(finest * float(np.median(seen.size[sound])), 1e-20)
    if is_enough(low):
        return low
    high = 2 * low
    while not is_enough(high):
        low, high = high, 4 * high
    for _ in range(12):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high


def shortened(width: float) -> float:
    """Rounded up to three digits, so that the width which is printed is the one to publish."""
    unit = 10.0 ** (math.floor(math.log10(width)) - 2)
    return float(f"{math.ceil(width / unit) * unit:.3g}")


def _out_of_reach(seen: Pairs, rho: float, experiment: Experiment, reported: str) -> str:
    failed, unlike = np.isnan(seen.alike).mean(), (seen.alike == 0).mean()
    start, declared = f"No width reaches rho = {rho:g}:", experiment.learner.declaration
    if failed >= unlike:
        advice = reported or declared.failure_advice
        advice = advice or "js.run on the same experiment says why."
        return f"{start} a fit failed in {failed:.1%} of the trials. {advice}"
    return (
        f"{start} the integers or truth values in the model, which are not rounded, differ in "
        f"{unlike:.1%} of the trials. Raise n, or return real numbers as floats. For a choice "
        "among several models, use ReplicableChoice."
    )


def _unconfirmed(seen: Pairs, width: float, reached: Estimate, rho: float) -> str:
    failed = np.isnan(seen.risks[:, _CHOSEN]).mean()
    cause = "Raise trials, n or rho."
    if failed > rho / 10:
        cause = (
            f"The rounded model failed in {failed:.1%} of the trials: rounding can make a variance "
            "negative, or a prediction leave its declared range. Raise n, or let the model hold "
            "such numbers on a scale without limits, such as their logarithm."
        )
    return f"No width was confirmed for rho = {rho:g}: at {width:g}, it reached {reached}. {cause}"


def _judged(
    experiment: Experiment, seen: Pairs, reached: Estimate, rho: float, level: float, seed: int
) -> Replicated:
    learner, scored = experiment.learner, is_scored(experiment)
    assert isinstance(learner, Rounded)
    declared = learner.declaration.prediction_range(experiment.domain)
    losses = experiment.loss.range(declared, experiment.domain) if scored else Range(0, math.inf)

    def mean(values: np.ndarray, limits: Range = losses) -> Estimate:
        return summarise(Quantity("", range=limits), values, level)

    risks, changes = seen.risks[:, _CHOSEN], Range(-losses.width, losses.width)
    # A learner of one constant, such as the mean, is not asked to beat the best constant.
    baselines = seen.naive if seen.varies.any() else seen.naive[:, :1]
    naive = baselines[:, np.nan_to_num(_means(baselines), nan=np.inf).argmin()]
    # The exact risk of a model of zeros is one number, and needs no room for unseen jumps.
    naive_limits = Range(naive[0], naive[0]) if (naive == naive[0]).all() else losses
    widths, chances = learner.width * _AROUND, _chances(seen)
    found = Replicated(
        width=learner.width,
        rho=rho,
        replicability=reached,
        cost=mean(risks - seen.risk, changes if scored else losses),
        risk=mean(risks) if scored else None,
        unrounded_risk=mean(seen.risk) if scored else None,
        naive_risk=mean(naive, naive_limits) if scored else None,
        curve={
            float(width): (_agreement(chances[:, place], level), mean(seen.risks[:, place]))
            for place, width in enumerate(widths)
        },
        level=level,
        heading=f"{brief(learner.learner)} on {brief(experiment.distribution)}, "
        f"n = {experiment.n:,}, seed {seed}",
        learner=learner,
        experiment=experiment,
    )
    kept, learnt = (mean(naive - each, changes) for each in (risks, seen.risk))
    notes = []
    if scored and (seen.varies.any() or learnt.low > 0):
        _require_learning(found, kept, learnt)
    elif scored:
        notes.append("Even unrounded, it predicts no better than a model of zeros.")
    elif found.cost.value > _means(seen.size[:, None])[0]:
        text = "Rounding moves the model by more than its own norm. Raise n or rho."
        notes.append(Note(text, RuntimeWarning))
    if failed := int((np.isnan(seen.alike) | np.isnan(risks)).sum()):
        text = f"A fit failed in {failed:,} trials, which count as disagreements and have no risk."
        notes.append(Note(text, FailedTrialsWarning))
    if reached.value > 1 - rho / 100:
        notes.append("The learner replicates with next to no rounding.")
    return found.with_notes(notes)


def _means(values: Float[np.ndarray, "trials columns"]) -> Float[np.ndarray, " columns"]:
    sound = np.isfinite(values)
    return np.where(sound, values, 0).sum(0) / np.where(sound.any(0), sound.sum(0), np.nan)


def _require_learning(found: Replicated, kept: Estimate, learnt: Estimate) -> None:
    """`kept` and `learnt` are by how much the rounded and the plain model beat a naive one."""
    if math.isnan(kept.value) or kept.low > max(0, learnt.value / 20):
        return
    start = f"Only a model that has learnt nothing is {found.rho:g}-replicable here."
    if not learnt.low > 0:
        raise ValueError(
            f"{start} Even unrounded, its risk of {found.unrounded_risk} does not beat the "
            f"{found.naive_risk} of a constant or a model of zeros. Raise n, or change the learner."
        )
    raise ValueError(
        f"{start} That takes a width of {found.width:g}, at which the risk is {found.risk}: "
        f"against {found.unrounded_risk} unrounded, and {found.naive_risk} for a constant or a "
        "model of zeros. Raise n or rho, or use fewer parameters. sample_size(experiment, "
        f"rho={found.rho:g}, cost=…) finds the n."
    )
