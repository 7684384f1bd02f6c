"""rSTAT: answers to statistical queries, rounded so that two samples are likely to agree.

From Impagliazzo, Lei, Pitassi and Sorrell, "Reproducibility in Learning" (2022).
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxstab import checks
from jaxstab.bounds.queries import rounding_width
from jaxstab.core import random, sizes
from jaxstab.core.data import Edits, Sample
from jaxstab.core.declarations import Declaration, QueryAnswers
from jaxstab.core.domain import Domain
from jaxstab.core.learner import Pair
from jaxstab.learners.query.learner import FeatureVote
from jaxstab.learners.query.votes import agreements
from jaxstab.learners.replicable.statistical import MeanAnswerer, Queries


class ReplicableQueries(MeanAnswerer):
    """Each query's sample mean, rounded on a grid with a random offset.

    Two sample means v₁ and v₂ get different answers with probability min(1, |v₁ − v₂|/width).
    Give either `width`, or all of `tau`, `rho` and `delta`.

    Args:
        width: The spacing of the grid.
        queries: As in `StatisticalQueries`; by default the features.
        tau: τ, the error that every answer should stay within.
        rho: ρ, the chance that two samples may disagree on any answer.
        delta: δ, the chance that some error may exceed `tau`. The width is then the theorem's, with
            ρ/m and δ/m for each of m queries. `bounds.rstat_sample_size` gives its n.

    Examples:
        >>> rstat = js.learners.ReplicableQueries(width=0.1)
        >>> experiment = js.Experiment(rstat, js.distributions.RandomBits(1), n=1000)
        >>> result = js.run(experiment, js.measures.Replicability(), trials=200)
        >>> js.bounds.rstat_replicability(n=1000, width=0.1) in result["replicability"]
        True

    References:
        Impagliazzo, Lei, Pitassi and Sorrell, "Reproducibility in Learning", STOC 2022.
    """

    width: float | None = None
    queries: Queries | None = eqx.field(default=None, static=True)
    tau: float | None = eqx.field(default=None, kw_only=True)
    rho: float | None = eqx.field(default=None, kw_only=True)
    delta: float | None = eqx.field(default=None, kw_only=True)
    _with_capacities = sizes.of_counts

    def __post_init__(self) -> None:
        guarantee = self.tau, self.rho, self.delta
        if any((part is None) == (self.width is None) for part in guarantee):
            raise ValueError("ReplicableQueries takes either width, or all of tau, rho and delta.")
        if self.width is None:
            self.tau, self.rho, self.delta = checks.replicability_guarantee(*guarantee)
        else:
            self.width = checks.real_number("width", self.width, above=0)

    def width_for(self, queries: int = 1) -> float:
        """The spacing of the grid, when this many queries are answered."""
        return rounding_width(*self._guarantee, queries) if self.width is None else self.width

    def agreement(self, key: PRNGKeyArray, first: Sample, second: Sample) -> Float[Array, ""]:
        """The chance, over the offsets, that two samples get the same answers."""
        apart = jnp.abs(self.query_means(first) - self.query_means(second))
        return jnp.maximum(1 - apart / self.width_for(len(apart)), 0).prod()

    def _dependence(self, domain: Domain, n: int) -> QueryAnswers:
        guarantee = self._guarantee if self.width is None else None
        return QueryAnswers(self.width_for, guarantee, self._in_unit(domain))

    @property
    def _guarantee(self) -> tuple[Any, Any, Any]:
        return self.tau, self.rho, self.delta

    def _answer(
        self, key: PRNGKeyArray, means: Float[Array, " m"], domain: Domain
    ) -> Float[Array, " m"]:
        return round_randomly(key, means, self.width_for(len(means)), self._in_unit(domain))


class ReplicableQueryLearner(FeatureVote):
    """The Query learner on rSTAT's answers, with ρ/d and δ/d for each of its d queries.

    It keeps the features whose answer is at least ½ + margin: no affordable τ resolves 1/√n. Given
    `bounds.rstat_sample_size(tau, rho, delta, d)` rows it is ρ-replicable, and except with
    probability δ it keeps every feature whose advantage is margin + τ, and none below margin − τ.

    Args:
        tau: The tolerance of each answer.
        rho: The chance that two samples may give different models.
        delta: The chance that some answer may miss its tolerance.
        margin: How far above ½ an answer must lie. By default 2τ.
        vote: "majority" or "floor", as for `QueryLearner`.

    Examples:
        >>> learner = js.learners.ReplicableQueryLearner(tau=0.1, rho=0.2, delta=0.01)
        >>> rows = [[0, 1], [1, 1], [0, 0], [1, 0]], [1, 1, 0, 0]  # the second feature is the label
        >>> js.fit(learner, rows, seed=0).model.tolist()
        [False, True]

    References:
        Impagliazzo, Lei, Pitassi and Sorrell, "Reproducibility in Learning", STOC 2022.
    """

    tau: float
    rho: float
    delta: float
    margin: float | None = None

    def __post_init__(self) -> None:
        guarantee = checks.replicability_guarantee(self.tau, self.rho, self.delta)
        self.tau, self.rho, self.delta = guarantee
        if self.margin is not None:
            self.margin = checks.real_number("margin", self.margin, least=0, most=0.5)

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Bool[Array, " d"]:
        return self._keep(key, agreements(sample) / float(len(sample)))

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        counts = edits.adjust(sample, agreements)
        after = self._keep(key, counts / float(edits.size_after(len(sample))))
        return self._pair(self.fit(key, sample), after, edits)

    def width_for(self, queries: int) -> float:
        """The spacing of the grid, with this many features."""
        return rounding_width(self.tau, self.rho, self.delta, queries)

    def declare(self) -> Declaration:
        answers = QueryAnswers(self.width_for, (self.tau, self.rho, self.delta), in_unit=True)
        return super().declare().replace(dependence=lambda domain, n: answers)

    def _keep(self, key: PRNGKeyArray, shares: Float[Array, " d"]) -> Bool[Array, " d"]:
        answers = round_randomly(key, shares, self.width_for(len(shares)), in_unit=True)
        return answers >= 0.5 + (2 * self.tau if self.margin is None else self.margin)


def round_randomly(
    key: PRNGKeyArray, means: Float[Array, " m"], width: float, in_unit: bool
) -> Float[Array, " m"]:
    """The midpoint of each mean's cell. If the means lie in [0, 1], the end cells stop there."""
    offset = random.uniform(key, means.shape)
    cell = jnp.floor(means / width - offset)
    low, high = (cell + offset) * width, (cell + 1 + offset) * width
    if in_unit:
        low, high = jnp.maximum(low, 0), jnp.minimum(high, 1)
    return (low + high) / 2
