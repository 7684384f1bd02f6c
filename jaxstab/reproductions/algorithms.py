"""Replicable algorithms, each beside the obvious algorithm, which is not replicable."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from scipy import special

from jaxstab import bounds
from jaxstab.core import items, random, trees
from jaxstab.core.data import Dataset, Sample
from jaxstab.core.distribution import Distribution
from jaxstab.core.domain import UNIT
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure, Quantity
from jaxstab.core.model import Model
from jaxstab.core.trial import Trial
from jaxstab.distributions import Categorical, GaussianClasses, RandomBits
from jaxstab.kernels.binomial import Counts, binomial, count_by
from jaxstab.learners import CoinTest, HeavyHitters, LogisticRegression, ReplicableChoice, Rounded
from jaxstab.measures import Accuracy, Replicability, RoundingCost
from jaxstab.reproductions.claims import Claim, at_least, at_most, equals
from jaxstab.reproductions.study import Bench, finish, study, theory_line
from jaxstab.results import plots
from jaxstab.results.result import Result
from jaxstab.results.style import THEORY
from jaxstab.stats.estimate import Estimate

_RHO = "ρ = P[two samples differ]"


class _Control(Measure):
    """`control`: whether another rule gives the trial's two samples the same answer."""

    rule: Callable[[Trial, Sample], Model] = eqx.field(static=True)

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        return {"control": Quantity("chance that the control replicates", "probability", UNIT)}

    def __call__(self, trial: Trial) -> dict[str, Array]:
        answers = [self.rule(trial, each) for each in (trial.sample, trial.replica_sample)]
        return {"control": trees.agree(answers[0], answers[1], 0)}


def _rhos(results: Sequence[Result], name: str = "replicability") -> list[Estimate]:
    turned = [each[name].with_ends(lambda low, high: (1 - high, 1 - low)) for each in results]
    return [dataclasses.replace(each, value=1 - each.value) for each in turned]


def _majority(trial: Trial, sample: Sample) -> Array:
    return sample.feature_sums() > len(sample) // 2


@study(
    "coin",
    "A replicable test of a coin takes 1/τ²ρ² tosses",
    """To tell a bias of ½ + τ from ½ − τ, compare the mean with a shared random threshold within
    τ/2 of ½. On a fair coin, where either answer is allowed, ρ falls as 1/τ√n. The control takes
    the majority: it is as accurate, and tosses a coin of its own at any n.""",
)
def COIN(bench: Bench) -> Iterator[Claim]:
    sizes, measures = [1000, 100_000], [Replicability(), Accuracy(), _Control(_majority)]
    (ax,), dense = bench.axes(1), np.geomspace(300, 300_000, 30).round()
    for tau in 0.1, 0.3:
        results = [
            bench.run(Experiment(CoinTest(tau), RandomBits(1), n), measures, 200_000) for n in sizes
        ]
        for n, rho in zip(sizes, _rhos(results), strict=True):
            exact = 1 - bounds.coin_replicability(n, tau)
            yield equals(f"At τ = {tau} and n = {n:,}, ρ is the exact one", rho, exact, exact / 4)
        law = 1 / (tau * math.sqrt(math.pi * n))
        yield equals("That is 1/τ√(πn), so a given ρ takes 1/πτ²ρ² tosses", rho, law, law / 4)
        plots.estimate_band(ax, sizes, _rhos(results), f"τ = {tau}", linestyle="none")
        theory_line(ax, dense, 1 / (tau * np.sqrt(np.pi * dense)), "1/τ√(πn)" * (tau == 0.1))
    control = _rhos(results, "control")
    for n, rho in zip(sizes, control, strict=True):
        yield at_least(f"The control is not replicable at n = {n:,}", rho, 0.48)
    biased = bench.run(Experiment(CoinTest(0.1), RandomBits(1, 0.6), 1000), measures, 200_000)
    text = "On a bias of ½ + τ, with τ = 0.1 and n = 1,000, it errs at most exp(−nτ²/2) of the time"
    yield at_most(text, _rhos([biased], "acceptable")[0], math.exp(-5))

    plots.estimate_band(ax, sizes, control, "control: the majority")
    finish(ax, "A fair coin", "n", _RHO, "xy", "lower left")


def _at_least_v(trial: Trial, sample: Sample) -> Array:
    return items.item_shares(sample)[1] >= trial.experiment.learner.v  # type: ignore[attr-defined]


@study(
    "heavy-hitters",
    "2,000 rows find heavy hitters replicably, where the theorem asks for 2.4 billion",
    """Items have masses (.4, .2, .1, .1, .1, .1). The answer is those whose share reaches a shared
    threshold uniform on v ± ε = 0.2 ± 0.05. The control cuts at v itself, and so tosses a coin for
    the second item, even with 2·10⁹ rows.""",
)
def HEAVY_HITTERS(bench: Bench) -> Iterator[Claim]:
    learner, masses = HeavyHitters(0.2, 0.05), Categorical(np.array([4, 2, 1, 1, 1, 1]) / 10)
    sizes, measures = [2000, 2 * 10**9], [Replicability(), Accuracy(), _Control(_at_least_v)]
    results = [bench.run(Experiment(learner, masses, n), measures, 200_000) for n in sizes]
    (few, many), control = _rhos(results), _rhos(results, "control")

    def law(n: float | np.ndarray) -> float | np.ndarray:
        return 8 / np.sqrt(np.pi * n)  # E|Δ|/2ε for the share of the second item

    yield equals("With 2,000 rows ρ is 0.10", few, float(law(2000)), 0.005)
    yield at_least("The answer is then acceptable", results[0]["acceptable"], 0.999)
    bound = bounds.heavy_hitters_disagreement(sizes[1], 0.2, 0.05)
    yield at_most("With 2·10⁹ rows ρ is within its bound, a hundredth of that", many, bound)
    for n, rho in zip(sizes, control, strict=True):
        yield at_least(f"The control is not replicable at n = {n:,}", rho, 0.48)

    (ax,), dense = bench.axes(1), np.geomspace(1000, 4e9, 30)
    plots.estimate_band(ax, sizes, [few, many], "random threshold", linestyle="none")
    plots.estimate_band(ax, sizes, control, "control: a threshold of v")
    theory_line(ax, dense, law(dense), "8/√(πn)", "-")
    limits = [min(1, bounds.heavy_hitters_disagreement(round(n), 0.2, 0.05)) for n in dense]
    theory_line(ax, dense, limits, "bound")
    asked = bounds.heavy_hitters_sample_size(0.2, 0.05, 0.1)
    ax.plot(asked, 0.1, "*", color=THEORY, markersize=9, label="the theorem's n for ρ = 0.1")
    finish(ax, "Six items, one of them at v", "n", _RHO, "xy", "lower left")


class _Errors(Distribution):
    """The errors of independent rules on some number of rows, as the features of a single row."""

    laws: tuple[Counts, ...]
    rows: float

    def sample(self, key: PRNGKeyArray, n: int) -> Dataset:
        rules = jnp.arange(len(self.laws), dtype=jnp.int32)
        counts = count_by(self.laws, rules, random.bits(key, rules.shape))
        return Dataset(counts[None] / self.rows, jnp.zeros(1))


class _GivenErrors(ReplicableChoice):
    def _scored(self, key: PRNGKeyArray, sample: Sample) -> tuple[list[Model], Float[Array, " k"]]:
        return [None], sample.x[0]


def _best(trial: Trial, sample: Sample) -> Array:
    return sample.x[0].argmin()


def _is_near_best(model: Model) -> Array:
    return (model.chosen >= 0) & (model.chosen <= 20)


def _exact_choice(n: int, rates: Float[np.ndarray, " k"], low: float, high: float) -> float:
    """ρ for independent errors, with a threshold between two multiples of 1/n.

    The runs agree if none is accepted, or if both accept the first of the U that either does. The
    mean of 1/U is the integral of a generating function.
    """
    counts = np.arange(round(low * n), round(high * n))
    accepted = special.bdtr(counts[:, None], n, rates)
    nodes, weights = np.polynomial.legendre.leggauss(len(rates))
    factors = 1 - (1 - (1 - accepted) ** 2) * (1 - nodes[:, None, None]) / 2
    first = (accepted**2 * factors.prod(-1, keepdims=True) / factors).sum(-1)
    return float(1 - (weights @ first / 2 + ((1 - accepted) ** 2).prod(-1)).mean())


@study(
    "replicable-choice",
    "Choosing a good candidate is replicable, and choosing the best is not",
    """32 rules err independently, at rates 0.2 + 0.005j. A shared threshold is uniform on
    [0.225, 0.275], and the choice is the first rule under it in a shared order. Without knowing
    the least error, the threshold lies as far above the least on the rows. The control picks the
    best.""",
)
def REPLICABLE_CHOICE(bench: Bench) -> Iterator[Claim]:
    sizes, rates = [1000, 10_000], 0.2 + 0.005 * np.arange(32)
    errors = [_Errors(tuple(binomial(n, rate) for rate in rates), float(n)) for n in sizes]
    measures = [Replicability(), Accuracy(_is_near_best), _Control(_best)]
    known, unknown = (
        [bench.run(Experiment(learner, each, 1), measures, 60_000) for each in errors]
        for learner in (_GivenErrors([jnp.sum], 0.1, least=least) for least in (0.2, None))  # type: ignore[list-item, arg-type]
    )
    control = _rhos(known, "control")
    for n, rho, best in zip(sizes, _rhos(known), control, strict=True):
        exact = _exact_choice(n, rates, 0.225, 0.275)
        yield equals(f"At n = {n:,} the choice's ρ is the exact one", rho, exact, 0.02)
        yield at_least(f"At n = {n:,} the control differs over twice as often", best, 2 * exact)
    yield at_most("Without the least error, ρ is a little larger", _rhos(unknown)[-1], 0.13)
    yield at_least("The choice is within α = 0.1 of the best", unknown[-1]["acceptable"], 0.999)

    (ax,) = bench.axes(1)
    plots.estimate_band(ax, sizes, _rhos(known), "least error known")
    plots.estimate_band(ax, sizes, control, "control: the best")
    plots.estimate_band(ax, sizes, _rhos(unknown), "least error from the rows")
    ax.set_ylim(0, 0.75)
    finish(ax, "32 candidates", "n", _RHO, "x")


def _unrounded(trial: Trial, sample: Sample) -> Model:
    return trial.experiment.learner._unrounded(trial.algorithm_key, sample)  # type: ignore[attr-defined]


@study(
    "rounded-logistic",
    "Rounding makes logistic regression replicable, at a cost of about d³/ρ²n",
    """Each of d weights varies by 1/√n, so a grid of width d/ρ√n keeps ρ fixed. Rounding to it adds
    about d·width² to the risk. Here the classes are Gaussian, the width is 16·d/√n, and ρ is near
    0.25. The control is the same fit, unrounded.""",
)
def ROUNDED_LOGISTIC(bench: Bench) -> Iterator[Claim]:
    cells = (250, 1), (1000, 1), (1000, 2)
    results: list[Result] = []
    for n, d in cells:
        learner = Rounded(LogisticRegression(0.001), 16 * d / math.sqrt(n))
        measures = [Replicability(), RoundingCost()]
        if not results:  # two more fits, so only in the smallest cell
            measures.append(_Control(_unrounded))
        results.append(bench.run(Experiment(learner, GaussianClasses(d), n), measures, 2000))
    for (n, d), rho in zip(cells, _rhos(results), strict=True):
        yield at_most(f"At n = {n:,} and d = {d} it is replicable", rho, 0.36)
    yield at_least("The control never is", _rhos(results[:1], "control")[0], 0.99)
    few, many, wide = (result["rounding_cost"] for result in results)
    yield at_most("Four times the rows cost under half as much", many, few.low / 2)
    yield at_least("Twice the features cost over five times as much", wide, 5 * many.high)
    yield at_most("That is still a small part of the 0.33 that it learns", wide, 0.02)

    (ax,) = bench.axes(1)
    plots.estimate_band(ax, [250, 1000], [few, many], "d = 1", linestyle="none")
    plots.estimate_band(ax, [1000], [wide], "d = 2")
    dense = np.array([200, 1250])
    for d in 1, 2:
        theory_line(ax, dense, many.value * d**3 * 1000 / dense, "in proportion to d³/n" * (d == 1))
    finish(ax, "The cost of one ρ", "n", "rise in logistic risk", "xy")
