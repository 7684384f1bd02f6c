"""Replicable answers, and a learner built on them."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxstab import bounds
from jaxstab.core.data import Sample
from jaxstab.core.experiment import Experiment
from jaxstab.distributions import RandomBits
from jaxstab.learners import QueryLearner, ReplicableQueries, ReplicableQueryLearner
from jaxstab.learners.query.learner import FeatureVote
from jaxstab.learners.query.votes import agreements
from jaxstab.measures import Gap, QueryError, Replicability
from jaxstab.reproductions.claims import Claim, at_least, at_most, equals
from jaxstab.reproductions.study import Bench, finish, study, theory_line
from jaxstab.results import plots
from jaxstab.results.style import THEORY
from jaxstab.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TAU, RHO, DELTA = 0.1, 0.2, 0.01


@study(
    "rstat",
    "Randomised rounding makes a query replicable",
    """rSTAT answers the mean of a fair bit on a grid with a shared random offset, here for
    (τ, ρ, δ) = (0.1, 0.2, 0.01). The theorem's n is safe, and far more than this query needs.""",
)
def RSTAT(bench: Bench) -> Iterator[Claim]:
    learner = ReplicableQueries(tau=TAU, rho=RHO, delta=DELTA)
    enough, width = bounds.rstat_sample_size(TAU, RHO, DELTA), learner.width_for(1)
    sizes, measures = [30, 100, 300, 1000, 3000, enough], [Replicability(), QueryError()]
    results = [bench.run(Experiment(learner, RandomBits(1), n), measures, 200_000) for n in sizes]
    misses = [result.tail("query_error", above=TAU) for result in results]
    for n, result in zip(sizes, results, strict=True):
        text, exact = (
            f"Replicability at n = {n:,} is the exact one",
            bounds.rstat_replicability(n, width),
        )
        yield equals(text, result["replicability"], exact, 0.01)
    yield at_least("At the theory's n it is ρ-replicable", results[-1]["replicability"], 1 - RHO)
    yield at_most("At the theory's n the error exceeds τ with chance at most δ", misses[-1], DELTA)

    agree, accurate = bench.axes(2)
    dense = np.geomspace(sizes[0], enough, 40).round()
    plots.curve(
        results, "replicability", ax=agree, label="measured", bounds=False, linestyle="none"
    )
    theory_line(agree, dense, [bounds.rstat_replicability(n, width) for n in dense], "exact", "-")
    plots.estimate_band(accurate, sizes, misses, "measured")
    for ax, target, name in ((agree, 1 - RHO, "1 − ρ"), (accurate, DELTA, "δ")):
        theory_line(ax, [sizes[0], enough], [target] * 2, name)
        ax.axvline(enough, color=THEORY, linestyle=":", label=f"the theory's n = {enough:,}")
    finish(agree, "Replicability", "n", "P[two samples agree]", "x", "lower center")
    finish(accurate, "Accuracy", "n", "P[error > τ]", "x", "upper center")


class _Unrounded(FeatureVote):
    """The control: `ReplicableQueryLearner` with its margin, on the exact sample means."""

    margin: float = 2 * TAU

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Bool[Array, " d"]:
        return agreements(sample) / float(len(sample)) >= 0.5 + self.margin


@study(
    "replicable-learner",
    "Rounding makes the Query learner replicable, and a margin stops its overfitting",
    """The replicable Query learner keeps the features whose rSTAT answer is a margin of 2τ above
    chance, here for (τ, ρ, δ) = (0.1, 0.2, 0.01). Its control has the same margin and no rounding.
    Two effects are the rounding's. On features whose advantage is exactly the margin, the control
    tosses a coin for each at any n, while the rounded learner comes to replicate. And with no
    margin, on 32 noise features and enough rows to be provably ρ-replicable, the rounded learner
    obeys the bound on overfitting that this gives, and the control breaks it; the gaps there are
    small, of the order 1/√n. The large effect is the margin's: on 4,000 noise features and 400
    rows, far too few for rSTAT's guarantee, the control stops overfitting just as well. On 100 rows
    it does better, since rounding lifts some answers over the margin. The price of the guarantee
    grows as d², while a fresh sample for every query would cost d·ln d.""",
)
def REPLICABLE_LEARNER(bench: Bench) -> Iterator[Claim]:
    agree, tail, gap, cost = bench.axes(2, rows=2)
    yield from _at_the_threshold(bench, agree)
    yield from _without_a_margin(bench, tail)
    yield from _on_few_rows(bench, gap)
    yield from _at_its_price(bench, cost)


def _at_the_threshold(bench: Bench, ax: "Axes") -> Iterator[Claim]:
    """The margin cannot help here: a sample mean falls on either side of it."""
    d, learner = 4, ReplicableQueryLearner(TAU, RHO, DELTA)
    enough, borderline = bounds.rstat_sample_size(TAU, RHO, DELTA, d), RandomBits(d, signal=2 * TAU)
    sizes, trials = [500, enough], [4000, 600]

    def exact(n: int) -> float:
        # Any cut that parts two means this near the threshold also parts their decisions.
        return bounds.rstat_replicability(n, learner.width_for(d), 0.5 + 2 * TAU, d)

    rounded, control = list[Estimate](), list[Estimate]()
    for n, count in zip(sizes, trials, strict=True):
        for each, found in ((learner, rounded), (_Unrounded(), control)):
            result = bench.run(Experiment(each, borderline, n), [Replicability()], count)
            found.append(result["replicability"])
        where = f"On {d} features at the threshold, n = {n:,},"
        yield equals(f"{where} its replicability is the exact one", rounded[-1], exact(n), 0.08)
        yield at_most(f"{where} the control seldom replicates", control[-1], 0.15)
    yield at_least("At that n, which is the theory's, it is ρ-replicable", rounded[-1], 1 - RHO)

    ends, dense = [sizes[0], enough], np.geomspace(sizes[0], enough, 40).round()
    for found, label in ((rounded, "rounded"), (control, "control")):
        plots.estimate_band(ax, sizes, found, label, linestyle="none")
    theory_line(ax, dense, list(map(exact, dense)), "exact", "-")
    theory_line(ax, ends, [1 - RHO] * 2, "1 − ρ")
    theory_line(ax, ends, [0.5**d] * 2, "a coin per feature", ":")
    title = f"The rounding: {d} features at the threshold"
    finish(ax, title, "n", "P[two samples agree]", "x", "center right")


def _without_a_margin(bench: Bench, ax: "Axes") -> Iterator[Claim]:
    """The control's gap grows as √(d/n), so with enough features it is beyond the bound."""
    d, n = 32, 360_000
    learner, noise = ReplicableQueryLearner(TAU, RHO, DELTA, margin=0), RandomBits(d)
    assert bounds.rstat_disagreement(n, learner.width_for(d), d) <= RHO  # the theorem's premise
    excess = 1 / math.sqrt(n)
    bound = bounds.replicable_overfitting_probability(n, excess, RHO)
    rounded = bench.run(Experiment(learner, noise, n), [Gap()], 300)
    text = (
        f"With no margin, on {d} noise features and n = {n:,}, training accuracy reaches ½ + 1/√n "
        "with chance at most exp(−2) + ρ"
    )
    yield at_most(text, rounded.tail("gap", at_least=excess), bound, trivial=1)
    control = bench.run(Experiment(_Unrounded(0.0), noise, n), [Gap()], 300)
    text = "The control's reaches it more often than that"
    yield at_least(text, control.tail("gap", at_least=excess), bound)

    steps = np.linspace(0, 2.5, 51)
    for result, label in ((rounded, "rounded"), (control, "control")):
        chances = [result.tail("gap", at_least=t) for t in steps * excess]
        plots.estimate_band(ax, steps, chances, label)
    limits = [min(1, bounds.replicable_overfitting_probability(n, t, RHO)) for t in steps * excess]
    theory_line(ax, steps, limits, "exp(−2t²) + ρ")
    title = f"The rounding: {d} noise features, no margin"
    finish(ax, title, "t", "P[training accuracy ≥ ½ + t/√n]", where="upper right")


def _on_few_rows(bench: Bench, ax: "Axes") -> Iterator[Claim]:
    sizes, noise = [100, 400], RandomBits(4000)
    rounded, control, plain = (
        [bench.run(Experiment(learner, noise, n), [Gap()], 500) for n in sizes]
        for learner in (ReplicableQueryLearner(TAU, RHO, DELTA), _Unrounded(), QueryLearner())
    )
    yield at_least("The plain learner overfits at n = 400, d = 4,000", plain[-1]["gap"], 0.35)
    yield at_most("The replicable one does not, at the same size", rounded[-1]["gap"], 0.01)
    yield at_most("Nor does the control: that is the margin's doing", control[-1]["gap"], 0.01)

    plots.curve(rounded, "gap", ax=ax, label="rounded", bounds=False)
    plots.curve(control, "gap", ax=ax, label="control", bounds=False)
    plots.curve(plain, "gap", ax=ax, label="plain Query learner")
    finish(ax, "The margin: 4,000 noise features", "n", "mean gap", "x", "center right")


def _at_its_price(bench: Bench, ax: "Axes") -> Iterator[Claim]:
    """A learner that keeps nothing would also replicate and generalize."""
    d, learner = 8, ReplicableQueryLearner(TAU, RHO, DELTA)
    n = bounds.rstat_sample_size(TAU, RHO, DELTA, d)
    planted = RandomBits(d, signal=0.35, informative=1)
    result = bench.run(Experiment(learner, planted, n), [Gap()], 150)
    text = f"It still finds a planted feature, of risk 0.15, at d = {d} and the theory's n = {n:,}"
    yield equals(text, result["risk"], 0.15, 0.07)

    dense = [2**power for power in range(1, 11)]
    rounding = [bounds.rstat_sample_size(TAU, RHO, DELTA, each) for each in dense]
    resampling = [bounds.resampling_sample_size(TAU, DELTA, each) for each in dense]
    ax.plot(dense, rounding, label="replicable")
    ax.plot(dense, resampling, color=THEORY, label="a fresh sample per query")
    finish(ax, "Rows that each guarantee asks for", "d", "rows", "xy")
