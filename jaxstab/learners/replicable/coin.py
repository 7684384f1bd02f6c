"""The coin problem: tell a bias of ½ + τ from one of ½ − τ."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxstab import checks
from jaxstab.bounds.queries import REPRODUCIBILITY, rstat_disagreement
from jaxstab.bounds.replicable import ReplicabilityBound, checked_bias
from jaxstab.core import items, sizes
from jaxstab.core.data import Edits, Sample, as_matrix, average, divisor, size_of
from jaxstab.core.declarations import Declaration
from jaxstab.core.domain import UNIT, Domain
from jaxstab.core.learner import Pair
from jaxstab.core.trees import as_float
from jaxstab.learners.replicable.algorithm import Algorithm, chance_below, threshold
from jaxstab.learners.replicable.statistical import Queries, query_values


class CoinTest(Algorithm):
    """For each feature, 1 if its mean exceeds a shared threshold uniform on ½ ± τ/2, and else 0.

    With `bounds.coin_sample_size(tau, rho, delta)` rows one test is ρ-replicable for any bias, and
    right on a bias of ½ ± τ or beyond.

    Args:
        tau: The least distance from ½ at which the answer must be right.
        queries: As in `StatisticalQueries`, to test something else than the features.

    Examples:
        >>> js.fit(js.learners.CoinTest(tau=0.1), [1, 1, 0, 1], seed=0).model.tolist()
        [1.0]

    References:
        Impagliazzo, Lei, Pitassi and Sorrell, "Reproducibility in Learning", STOC 2022.
        https://arxiv.org/abs/2201.08430
    """

    tau: float
    queries: Queries | None = eqx.field(default=None, static=True)
    _with_capacities = sizes.of_counts

    def __post_init__(self) -> None:
        self.tau = checked_bias(self.tau)
        if self.queries is not None:
            checks.function("queries", self.queries, "queries(x, y) -> one column per query")

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Float[Array, " d"]:
        return self._verdicts(key, self._means(sample))

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        weighted = any(each and each.weights is not None for each in (sample, edits.replacements))
        if self.queries is not None or weighted or not sample.domain.bits:
            return super().fit_pair(key, sample, edits)
        ones = edits.adjust(sample, lambda rows: rows.feature_sums())  # so no other row is built
        means = as_float(ones) / divisor(edits.size_after(size_of(sample)))
        return Pair(self.fit(key, sample), self._verdicts(key, means))

    def agreement(self, key: PRNGKeyArray, first: Sample, second: Sample) -> Float[Array, ""]:
        one, other = (chance_below(self._means(each), *self._band) for each in (first, second))
        return (1 - jnp.abs(one - other)).prod()

    def accepts(self, model: Float[Array, " d"], population: Sample) -> Bool[Array, ""]:
        against = (self._means(population) - 0.5) * (1 - 2 * model)
        return (against < self.tau * (1 - 1e-5)).all()  # a bias of ½ ± τ counts, however it rounds

    def declare(self) -> Declaration:
        return Declaration(
            reads_weights=True,
            check=self._check,
            dependence=self._promise,
            statistic="feature_sums" if self.queries is None else items.STATISTIC,
            failure_advice="A coin's values must lie in [0, 1].",
        )

    @property
    def _band(self) -> tuple[float, float]:
        return (1 - self.tau) / 2, (1 + self.tau) / 2

    def _verdicts(self, key: PRNGKeyArray, means: Float[Array, " d"]) -> Float[Array, " d"]:
        heads = means > threshold(key, means.shape, *self._band)
        return jnp.where(jnp.isnan(means), means, heads)

    def _means(self, sample: Sample) -> Float[Array, " d"]:
        if self.queries is not None:
            rows = items.condensed(sample)
            return average(as_float(query_values(self.queries, rows)), rows)
        if sample.weights is None and sample.domain.features.within(UNIT):
            return as_float(sample.feature_sums()) / divisor(size_of(sample))
        x = as_matrix(sample.x)
        return average(jnp.where((x >= 0) & (x <= 1), x, jnp.nan), sample)

    def _check(self, domain: Domain, n: int) -> None:
        known = math.isfinite(domain.features.width)
        if self.queries is None and known and not domain.features.within(UNIT):
            raise ValueError(
                f"CoinTest needs features in [0, 1], and these lie in {domain.features}. Say what "
                "counts as heads, as in queries=lambda x, y: x > 0."
            )

    def _promise(self, domain: Domain, n: int) -> Any:
        return ReplicabilityBound(
            "the coin's threshold",
            REPRODUCIBILITY,
            disagreement=lambda d: rstat_disagreement(n, self.tau, d),
            error=lambda d: d * math.exp(-n * self.tau**2 / 2),
        )
