"""The true tails beside the theorems, at the δ of which the theorems speak."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array

from jaxstab import bounds
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure, Quantity
from jaxstab.core.trial import Trial
from jaxstab.distributions import RandomBits, Table
from jaxstab.learners import KNN, Mean, QueryLearner, Ridge
from jaxstab.learners.query.votes import votes
from jaxstab.measures import Gap
from jaxstab.questions.tail.report import Tail
from jaxstab.questions.tail.tail import tail
from jaxstab.reproductions.claims import Claim, at_most, equals
from jaxstab.reproductions.study import LEVEL, Bench, finish, study, theory_line
from jaxstab.results import plots

_DELTA = 1e-9


class _WorstMargin(Measure):
    """It is above 0 just if a training row is misvoted, and unlike the gap it shows how near."""

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        return {"margin": Quantity("the largest lead of wrong votes at a row, in deviations")}

    def __call__(self, trial: Trial) -> dict[str, Array]:
        rows, voters = trial.sample, trial.model.sum()
        for_one = 2 * votes(rows, trial.model) - voters + 0.5  # a tie goes to 1
        return {"margin": ((1 - 2 * rows.y) * for_one).max() / jnp.sqrt(voters + 1)}


@study(
    "true-tails",
    "The true tails lie far inside the theorems",
    """The value that |gap| reaches once in 10⁹ samples, by splitting, for the mean, k-NN and ridge
    regression with n = 200, on a population of 16 noisy points so that risk is exact. And the
    chance that the Query learner, on 16 rows of noise, has a gap below 0.49: it falls exponentially
    as features are added.""",
)
def TRUE_TAILS(bench: Bench) -> Iterator[Claim]:
    n, x = 200, np.linspace(0, 1, 16)
    y = np.random.default_rng(0).random(16) < x
    population = Table(x, y, replace=True)
    *panels, last = bench.axes(2, 2)
    learners = {"the mean": Mean(), "150-NN": KNN(150), "ridge": Ridge(8, intercept=False)}
    for (name, learner), ax in zip(learners.items(), panels, strict=True):
        experiment = Experiment(learner, population, n)
        found = _tail(bench, experiment, Gap(), "abs_gap", 150_000, probability=_DELTA)
        if isinstance(learner, Mean):
            exact = _mean_threshold(n, y.mean())
            yield equals("The mean's threshold is the exact one", found.estimate, exact, exact / 4)
        theorem, about_mean = found.bounds
        assert theorem.value is not None
        assert about_mean.value is not None
        text = f"For {name} the threshold is within Bousquet–Elisseeff"
        yield at_most(text, found.estimate, theorem.value, theorem.trivial)
        text = f"For {name} it is under a third of McDiarmid's"
        yield at_most(text, found.estimate, about_mean.value / 3)
        found.plot(ax)
        title = f"{name[0].upper()}{name[1:]}: {found.threshold:.2g}, against {theorem.value:.2g}"
        finish(ax, title, "t", "P[|gap| ≥ t]", where="lower left")

    def misvoted(d: int) -> float:
        """The mean number of such rows. Where it is small, it is the chance that there is one."""
        return 16 * (0.5 - bounds.query_learner_gap(16, d))

    widths, misses = [700, 1700, 2200], []
    for d in widths:
        experiment = Experiment(QueryLearner(), RandomBits(d), 16)
        misses.append(_tail(bench, experiment, _WorstMargin(), "margin", 200_000, above=0).estimate)
        orders = misses[-1].with_ends(lambda *ends: tuple(np.log10(ends).tolist()))
        orders = dataclasses.replace(orders, value=float(np.log10(orders.value)))
        text = f"At d = {d:,}, log₁₀ P[the Query learner's gap < 0.49] is that of a misvoted row"
        if d > widths[0]:
            yield equals(text, orders, float(np.log10(misvoted(d))), 2)
    plots.estimate_band(last, widths, misses, "measured", linestyle="none")
    every = range(400, 2500, 100)
    theory_line(last, every, [*map(misvoted, every)], "exact mean number of misvoted rows")
    finish(last, "The Query learner, n = 16", "d", "P[gap < 0.49]", "y")


def _tail(
    bench: Bench, experiment: Experiment, measure: Measure, quantity: str, fits: int, **event: Any
) -> Tail:
    """A smaller scale takes no fewer fits, since it would then be refused."""
    options: dict[str, Any] = {"seed": bench.seed, "level": LEVEL, "progress": bench.progress}
    fits = max(fits, bench.trials(fits))
    return tail(experiment, measure, quantity, fits=fits, **event, **options)


def _mean_threshold(n: int, p: float) -> float:
    """With a share m of ones, the squared loss has the gap (p − m)(1 − 2m)."""
    shares = np.arange(n + 1) / n
    sizes = np.abs((p - shares) * (1 - 2 * shares))
    order = np.argsort(-sizes)
    chances = scipy.stats.binom.pmf(order, n, p).cumsum()
    return float(sizes[order][np.searchsorted(chances, _DELTA)])
