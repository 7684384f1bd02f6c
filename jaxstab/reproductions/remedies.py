"""Remedies: bagging for an unstable learner, and Thresholdout for a holdout that is reused."""

import math
from collections.abc import Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy import stats

from jaxstab import bounds
from jaxstab.adaptive import Analysis, Overstatement, Plain, Thresholdout, TopFeatures
from jaxstab.core import random
from jaxstab.core.data import Dataset, Sample
from jaxstab.core.distribution import Distribution
from jaxstab.core.domain import BINARY_LABELS, UNIT, Domain
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Quantity
from jaxstab.core.trial import Trial
from jaxstab.distributions import RandomBits
from jaxstab.learners import Bagged, QueryLearner
from jaxstab.measures.stability import ProbedMeasure
from jaxstab.perturbations import RemoveOne
from jaxstab.reproductions.claims import Claim, at_least, at_most, equals
from jaxstab.reproductions.study import Bench, finish, study, theory_line
from jaxstab.results import plots

_FULL_SCALE = 10


class _SquaredChange(ProbedMeasure):
    """What the theorem bounds. Its root bounds the mean change, too loosely to show a fault."""

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        meaning, caveat = "mean squared change of the prediction", self._check_probes(experiment)
        return {"squared_change": Quantity(meaning, range=UNIT, caveat=caveat)}

    def __call__(self, trial: Trial) -> dict[str, Array]:
        changes, probes = self._changes(trial)
        return {"squared_change": jnp.square(changes.prediction[: len(probes)]).mean()}


@study(
    "bagging",
    "Bagging makes an unstable learner stable",
    """Removing one of n = 100 rows changes which of 300 features the Query learner keeps, and so
    many of its predictions. The mean of its fits on random halves of the rows obeys a bound that
    assumes nothing about the learner. Finitely many bags add a term to that bound.""",
)
def BAGGING(bench: Bench) -> Iterator[Claim]:
    n, share, counts = 100, 0.5, [8, 256]
    bits, measures = RandomBits(300), [_SquaredChange(16, RemoveOne())]
    alone = bench.run(Experiment(QueryLearner(), bits, n), measures, 2000)["squared_change"]
    results = [
        bench.run(Experiment(Bagged(QueryLearner(), bags, share), bits, n), measures, 150)
        for bags in counts
    ]
    limits = [bounds.bagging(n, share, bags) for bags in counts]
    text = f"Alone, the learner moves by more than the bound for {counts[-1]} bags"
    yield at_least(text, alone, limits[-1])
    for bags, result, limit in zip(counts, results, limits, strict=True):
        text = f"With {bags} bags the mean squared change is within the bound"
        yield at_most(text, result["squared_change"], limit, trivial=1)

    (ax,) = bench.axes(1)
    ends, dense = [counts[0], counts[-1]], np.geomspace(counts[0], counts[-1], 40).round()
    plots.estimate_band(ax, ends, [alone] * 2, "not bagged", marker="")
    plots.curve(results, "squared_change", counts, ax=ax, label="bagged", bounds=False)
    theory_line(ax, dense, [bounds.bagging(n, share, b) for b in dense], "bound")
    theory_line(ax, ends, [bounds.bagging(n, share)] * 2, "bound, endless bags", ":")
    finish(ax, "The change from removing a row", "bags", "mean squared change", "xy", "lower left")
    ax.set_ylim(bottom=1e-4)  # room for the legend


class _NoiseRows(Sample):
    """Rows that are drawn again whenever they are read: 30,000 of 10,000 features take 1.2 GB."""

    key: PRNGKeyArray
    y: Float[Array, " n"]
    d: int = eqx.field(static=True)

    @property
    def x(self) -> Float[Array, "n d"]:
        return self.take(jnp.arange(len(self))).x

    def take(self, rows: Int[Array, " m"]) -> Dataset:
        x = jax.vmap(lambda row: random.normal(jax.random.fold_in(self.key, row), (self.d,)))(rows)
        return Dataset(x, self.y[rows], domain=self.domain)

    def magnitude(self) -> Float[Array, ""]:
        return jnp.float32(6)  # `random.normal` stays below it


class _Noise(Distribution):
    """The law of `GaussianClasses(d, separation=0)`."""

    d: int = eqx.field(static=True)

    def sample(self, key: PRNGKeyArray, n: int) -> _NoiseRows:
        return _NoiseRows(key=key, y=random.coins(key, (n,)), d=self.d)

    @property
    def domain(self) -> Domain:
        return BINARY_LABELS


def _reused_accuracy(n: int, d: int, k: int) -> float:
    """The normal approximation to the accuracy that a plainly reused holdout reports.

    A kept feature's holdout correlation is Z/√n given Z > 1, and fewer than k may be kept.
    """
    kept, lift = np.arange(d + 1), stats.norm.pdf(1) / stats.norm.sf(1)
    chances = stats.binom.pmf(kept, d, 2 * stats.norm.sf(1) ** 2)
    return float(chances @ stats.norm.cdf(lift * np.sqrt(np.minimum(kept, k) / n)))


@study(
    "reusable-holdout",
    "A reused holdout misleads, and Thresholdout does not",
    """The experiment of Dwork et al. (2015). Labels are coins, so every rule has accuracy ½. An
    analyst keeps the features that look good on both the training rows and the holdout, lets the
    top k vote, and asks the holdout for the accuracy. Thresholdout has threshold 4/√n and noise
    1/√n. Training, holdout and fresh data each have n = d = 1,000, or from scale 10 up the paper's
    10,000.""",
)
def REUSABLE_HOLDOUT(bench: Bench) -> Iterator[Claim]:
    full = bench.scale >= _FULL_SCALE
    n, trials = (10_000, 2) if full else (1000, 200)
    ks = tuple(n * step // 1000 for step in (1, 2, 5, 10, 20, 30, 40, 50))
    threshold, k = 4 / math.sqrt(n), ks[-1]
    mechanisms = {"Plain reuse": Plain(), "Thresholdout": Thresholdout(threshold, threshold / 4)}
    found = {}
    for (title, mechanism), ax in zip(mechanisms.items(), bench.axes(2), strict=True):
        experiment = Experiment(Analysis(TopFeatures(ks), mechanism), _Noise(n), 2 * n)
        result = found[title] = bench.run(experiment, [Overstatement(n)], trials)
        for name, label in (("reported", "reported by the holdout"), ("truth", "on fresh rows")):
            plots.estimate_band(ax, ks, list(result.series(name).values()), label)
        if title == "Plain reuse":
            theory_line(ax, ks, [_reused_accuracy(n, n, each) for each in ks], "predicted")
        else:
            theory_line(ax, [ks[0], k], [0.5 + threshold] * 2, "½ + threshold", ":")
        finish(ax, f"{title}, n = d = {n:,}", "k", "accuracy", where="upper left")
        ax.set(ylim=(0.46, 0.68))

    plain, guarded = found.values()
    predicted = _reused_accuracy(n, n, k)
    text = f"At n = d = {n:,} and k = {k} a reused holdout reports {predicted:.0%}"
    yield equals(text, plain[f"reported[{k}]"], predicted, 0.025)
    yield equals("On fresh rows the same vote scores 50%", plain[f"truth[{k}]"], 0.5, 0.025)
    text, excess = f"At k = {k} Thresholdout", guarded[f"overstatement[{k}]"]
    yield at_most(f"{text} overstates by less than half as much", excess, (predicted - 0.5) / 2)
    yield at_least(f"{text} understates by less than its threshold", excess, -threshold)
