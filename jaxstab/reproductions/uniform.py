"""Uniform stability, and the concentration of the gap that follows from it."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxstab import bounds
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Quantity
from jaxstab.core.trial import Trial
from jaxstab.distributions import GaussianClasses, RandomBits, Table
from jaxstab.learners import KNN
from jaxstab.measures import Gap, Stability
from jaxstab.measures.stability import NeighbourMeasure
from jaxstab.perturbations import Perturbation, ReplaceOne
from jaxstab.reproductions.claims import Claim, at_most, equals
from jaxstab.reproductions.study import Bench, as_observed, finish, study, theory_line
from jaxstab.results import plots


@study(
    "knn-stability",
    "k-NN is exactly 1/k-stable",
    """One replaced row can change one of the k labels that are averaged. With coin-flip labels and
    n = 100 the mean gap is exactly half of that, since a training row is its own neighbour. On
    three bits nearly every distance is tied, and the bound rests on breaking ties in a fixed
    order.""",
)
def KNN_STABILITY(bench: Bench) -> Iterator[Claim]:
    tied = bench.run(Experiment(KNN(5), RandomBits(3), 100), [Stability(8)], 1000)
    text = "With ties, on three bits at k = 5, the largest change seen is 1/k, and no more"
    yield equals(text, as_observed(tied["max_prediction_change"]), bounds.knn_stability(5), 1e-5)

    ks, coins = [1, 5, 30], GaussianClasses(2, separation=0.0)
    results = [
        bench.run(Experiment(KNN(k), coins, 100), [Gap(100), Stability(32)], 4000) for k in ks
    ]
    for k, result in zip(ks, results, strict=True):
        epsilon, largest = bounds.knn_stability(k), as_observed(result["max_prediction_change"])
        yield equals(
            f"At k = {k} the largest change seen is 1/k, and no more", largest, epsilon, 1e-5
        )
        yield at_most(
            f"At k = {k} the mean gap is within ε", result["gap"], bounds.mean_gap(epsilon), 1
        )
        yield equals(f"At k = {k} the mean gap is 1/2k", result["gap"], epsilon / 2, 0.01)

    change, gap = bench.axes(2)
    plots.curve(
        results,
        "max_prediction_change",
        ks,
        ax=change,
        label="largest seen",
        bounds=False,
        linestyle="none",
    )
    plots.curve(
        results, "prediction_change", ks, ax=change, label="mean at a fresh row", bounds=False
    )
    plots.curve(results, "gap", ks, ax=gap, label="measured", bounds=False, linestyle="none")
    for ax in (change, gap):
        theory_line(ax, ks, 1 / np.array(ks), "ε = 1/k")
    theory_line(gap, ks, 0.5 / np.array(ks), "exact: 1/2k", "-")
    finish(change, "The change from one row", "k", "change of the prediction", "xy")
    finish(gap, "The mean gap", "k", "mean gap", "xy")


class _GapChange(NeighbourMeasure):
    """How far the gap moves when a row is replaced. It needs exact risks."""

    perturbation: Perturbation = ReplaceOne()

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        return {"gap_change": Quantity("largest change of the gap", "maximum", kind="lower bound")}

    def __call__(self, trial: Trial) -> dict[str, Array]:
        near, risk = trial.neighbour(self.perturbation), trial.experiment.risk_formula
        assert risk is not None
        before = risk(near.before) - near.before.risk(trial.sample)
        after = risk(near.after) - near.after.risk(near.sample)
        return {"gap_change": jnp.abs(after - before)}


@study(
    "concentration",
    "A stable learner's gap concentrates",
    """k-NN with n = 100, on a population of 100 noisy points so that its risk is exact. One row
    moves the gap by at most 2/k + 1/n, so McDiarmid's inequality bounds its tail. That says
    nothing until k is well above √n, and it is far from tight even then.""",
)
def CONCENTRATION(bench: Bench) -> Iterator[Claim]:
    n, delta, rng = 100, 0.05, np.random.default_rng(0)
    x = np.linspace(0, 1, 100)
    population = Table(x, rng.random(100) < x, replace=True)
    for k, ax in zip((10, 70), bench.axes(2), strict=True):
        result = bench.run(Experiment(KNN(k), population, n), [Gap(), _GapChange()], 4000)
        epsilon = bounds.knn_stability(k)
        sensitivity, limit = (
            bounds.gap_sensitivity(epsilon, n),
            bounds.bousquet_elisseeff(epsilon, n, delta),
        )
        moved = as_observed(result["gap_change"])
        yield at_most(f"At k = {k} no row moved the gap by more than 2ε + 1/n", moved, sensitivity)
        # The mean gap is within ε, so a gap beyond ε + t is at least t from its mean.
        yield at_most(
            f"At k = {k} McDiarmid bounds the chance that |gap| exceeds ε + 0.4",
            result.tail("abs_gap", above=epsilon + 0.4),
            bounds.mcdiarmid(0.4, n, sensitivity),
            trivial=1,
        )
        text = f"At k = {k} the 95th percentile of |gap| is within Bousquet–Elisseeff"
        yield at_most(text, result.quantile("abs_gap", 1 - delta), limit, trivial=1)

        plots.tail(result, "abs_gap", ax=ax)
        t = np.geomspace(0.003, 4, 200)
        tail = [min(1, bounds.mcdiarmid(max(0, each - epsilon), n, sensitivity)) for each in t]
        theory_line(ax, t, tail, "McDiarmid")
        ax.plot(limit, delta, "s", color="black", label=f"Bousquet–Elisseeff: {limit:.2f}")
        ax.axvspan(1, 4, color="0.93", zorder=0, label="no gap exceeds 1")
        finish(ax, f"k = {k}", "t", "P[|gap| > t]", "xy", "lower left")
        ax.set(xlim=(0.003, 4), ylim=(1e-4, 1.5))
