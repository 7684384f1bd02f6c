"""A replicable quantile, by bisection."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxstab import checks
from jaxstab.bounds.replicable import ReplicabilityBound, quantile_disagreement
from jaxstab.core import items, sizes
from jaxstab.core.data import Sample, as_matrix, average
from jaxstab.core.declarations import Declaration
from jaxstab.core.domain import Domain, Range
from jaxstab.core.trees import as_float
from jaxstab.learners.replicable.algorithm import Algorithm, at_most, chance_below, threshold


class ReplicableQuantile(Algorithm):
    """For each feature, a point with a share q ± τ of the population below it.

    It bisects [low, high], and stops at the first midpoint whose rank in the sample is within u of
    q, for a shared u uniform on [τ/4, 3τ/4]. Except with probability 2·exp(−nτ²/8) that point's
    true rank is within τ of q, or it is within (high − low)/2^steps of such a point. See
    `bounds.quantile_disagreement`. It follows the median of Impagliazzo et al., with a plain
    bisection in place of their recursion.

    Args:
        q: The share, such as 0.5 for the median.
        tau: The tolerance on that share.
        low: The lower end of the search. A fit fails if the quantile lies outside the ends.
        high: The upper end. Neither end may come from the rows.
        steps: The most midpoints to try.

    Examples:
        >>> median = js.learners.ReplicableQuantile(0.5, tau=0.1, low=0, high=16)
        >>> js.fit(median, [1, 2, 3, 5, 7, 9, 11, 15], seed=0).model.tolist()
        [6.0]

    References:
        Impagliazzo, Lei, Pitassi and Sorrell, "Reproducibility in Learning", STOC 2022.
        https://arxiv.org/abs/2201.08430
    """

    q: float
    tau: float
    low: float = 0.0
    high: float = 1.0
    steps: int = eqx.field(default=20, static=True)
    _with_capacities = sizes.of_counts

    def __post_init__(self) -> None:
        self.q = checks.real_number("q", self.q, above=0, below=1)
        self.tau = checks.real_number("tau", self.tau, above=0, below=1)
        self.low = checks.real_number("low", self.low)
        self.high = checks.real_number("high", self.high, above=self.low)
        self.steps = checks.whole_number("steps", self.steps, most=64)

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Float[Array, " d"]:
        points, misses = self._path(sample)
        first = (misses <= threshold(key, misses.shape[1:], *self._band)).argmax(0)
        return jnp.take_along_axis(points, first[None], 0)[0]

    def agreement(self, key: PRNGKeyArray, first: Sample, second: Sample) -> Float[Array, ""]:
        (points, start, stop), (others, begin, end) = map(self._stops, (first, second))
        # Once floats can halve no further, a point repeats. It is then the path's last.
        same = points[:, None] == others
        shared = jnp.minimum(stop[:, None], end) - jnp.maximum(start[:, None], begin)
        return jnp.where(same, jnp.maximum(shared, 0), 0).sum((0, 1)).prod()

    def accepts(self, model: Float[Array, " d"], population: Sample) -> Bool[Array, ""]:
        reach = (self.high - self.low) * 2.0**-self.steps + 2 * jnp.abs(jnp.spacing(model))
        miss = self._miss(population, model - reach, model + reach)
        return at_most(jnp.abs(miss), self.tau).all()

    def declare(self) -> Declaration:
        return Declaration(
            reads_weights=True,
            dependence=self._promise,
            statistic=items.STATISTIC,
            revision=1,
            failure_advice="The quantile lies outside [low, high]: widen them.",
        )

    @property
    def _band(self) -> tuple[float, float]:
        return self.tau / 4, 3 * self.tau / 4

    def _miss(self, rows: Sample, start: Array, stop: Array) -> Float[Array, " d"]:
        """How far the ranks of [start, stop] lie above q, or if negative below it."""
        x = as_matrix(rows.x)
        below, up_to = (average(as_float(each), rows) for each in (x < start, x <= stop))
        return jnp.maximum(below - self.q, 0) - jnp.maximum(self.q - up_to, 0)

    def _path(self, sample: Sample) -> tuple[Float[Array, "steps d"], Float[Array, "steps d"]]:
        """The midpoints on the way to the sample's quantile, and by how much each misses it."""
        rows = items.condensed(sample)

        def halve(ends: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Any]:
            middle = (ends[0] + ends[1]) / 2  # which every machine rounds alike
            miss = self._miss(rows, middle, middle)
            ends = jnp.where(miss < 0, middle, ends[0]), jnp.where(miss < 0, ends[1], middle)
            return ends, (middle, jnp.abs(miss))

        features = as_matrix(rows.x)[0]
        ends = jnp.full_like(features, self.low), jnp.full_like(features, self.high)
        points, misses = lax.scan(halve, ends, length=self.steps)[1]
        inside = jnp.abs(self._miss(rows, *ends)) <= self._band[1]
        return jnp.where(inside, points, jnp.nan), misses.at[-1].set(0)

    def _stops(self, sample: Sample) -> tuple[Array, Array, Array]:
        """The midpoints, and the range of u in which each is the answer, scaled to [0, 1]."""
        points, misses = self._path(sample)
        starts = chance_below(lax.cummin(misses), *self._band)
        return points, starts, jnp.concatenate([jnp.ones_like(starts[:1]), starts[:-1]])

    def _promise(self, domain: Domain, n: int) -> Any:
        def obstacle() -> str | None:
            known = domain.features.within(Range(self.low, self.high))
            return None if known else "the features are not known to lie in [low, high]"

        return ReplicabilityBound(
            "the quantile's bisection",
            "a union bound over its steps, and Dvoretzky, Kiefer and Wolfowitz",
            disagreement=lambda d: quantile_disagreement(n, self.tau, self.steps, d),
            error=lambda d: 2 * d * math.exp(-n * self.tau**2 / 8),
            obstacle=obstacle,
        )
