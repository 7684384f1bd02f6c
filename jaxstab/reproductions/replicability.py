"""Replicable answers, and a learner built on them."""

from collections.abc import Iterator

import numpy as np

from jaxstab import bounds
from jaxstab.core.experiment import Experiment
from jaxstab.distributions import RandomBits
from jaxstab.learners import QueryLearner, ReplicableQueries, ReplicableQueryLearner
from jaxstab.measures import Gap, QueryError, Replicability
from jaxstab.reproductions.claims import Claim, at_least, at_most, equals
from jaxstab.reproductions.study import Bench, finish, study, theory_line
from jaxstab.results import plots
from jaxstab.results.style import THEORY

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


@study(
    "replicable-learner",
    "The replicable Query learner stops overfitting",
    """The same learner on rSTAT's answers, with (τ, ρ, δ) = (0.1, 0.2, 0.01), keeps only features
    whose answer is 2τ above chance. On noise it stops overfitting, and it still finds a planted
    feature that agrees with the label 85% of the time. The price of its guarantee grows as d²,
    while a fresh sample for every query would cost d·ln d.""",
)
def REPLICABLE_LEARNER(bench: Bench) -> Iterator[Claim]:
    learner, sizes, noise = (
        ReplicableQueryLearner(TAU, RHO, DELTA),
        [100, 200, 400],
        RandomBits(4000),
    )
    plain = [bench.run(Experiment(QueryLearner(), noise, n), [Gap()], 1500) for n in sizes]
    rounded = [bench.run(Experiment(learner, noise, n), [Gap()], 1500) for n in sizes]
    yield at_least("The plain learner overfits at n = 400, d = 4,000", plain[2]["gap"], 0.35)
    yield at_most("The replicable one does not, at the same size", rounded[2]["gap"], 0.01)

    widths, measures = [2, 4, 8], [Gap(), Replicability()]
    for d in widths:
        n = bounds.rstat_sample_size(TAU, RHO, DELTA, d)
        planted = RandomBits(d, signal=0.35, informative=1)
        result, where = (
            bench.run(Experiment(learner, planted, n), measures, 150),
            f"d = {d}, n = {n:,}",
        )
        yield at_least(f"It is ρ-replicable at {where}", result["replicability"], 1 - RHO)
        yield equals(
            f"and it finds the planted feature, of risk 0.15, at {where}",
            result["risk"],
            0.15,
            0.07,
        )
    n = bounds.rstat_sample_size(TAU, RHO, DELTA, widths[1])
    result = bench.run(Experiment(learner, RandomBits(widths[1]), n), [Gap()], 150)
    yield at_most(
        "On noise, training accuracy reaches ½ + τ with chance at most exp(−2τ²n) + ρ",
        result.tail("gap", at_least=TAU),
        bounds.replicable_overfitting_probability(n, TAU, RHO),
        trivial=1,
    )

    gap, cost = bench.axes(2)
    plots.curve(plain, "gap", ax=gap, label="Query learner")
    plots.curve(rounded, "gap", ax=gap, label="replicable Query learner", bounds=False)
    finish(gap, "Overfitting on 4,000 noise features", "n", "mean gap", "x")
    dense = [2**power for power in range(1, 11)]
    cost.plot(
        dense, [bounds.rstat_sample_size(TAU, RHO, DELTA, d) for d in dense], label="replicable"
    )
    resampling = [bounds.resampling_sample_size(TAU, DELTA, d) for d in dense]
    cost.plot(dense, resampling, label="a fresh sample per query")
    run_at = [bounds.rstat_sample_size(TAU, RHO, DELTA, d) for d in widths]
    cost.plot(widths, run_at, "o", color=THEORY, markersize=4, label="checked above")
    finish(cost, "Rows that each guarantee asks for", "d", "rows", "xy")
