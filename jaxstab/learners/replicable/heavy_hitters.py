"""The items that make up a large share of the rows."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from jaxstab.bounds.queries import REPRODUCIBILITY
from jaxstab.bounds.replicable import ReplicabilityBound, checked_band, heavy_hitters_disagreement
from jaxstab.core import items, sizes
from jaxstab.core.data import Sample
from jaxstab.core.declarations import Declaration
from jaxstab.core.domain import Domain
from jaxstab.core.trees import as_float
from jaxstab.kernels.fusion import lookup
from jaxstab.learners.replicable.algorithm import Algorithm, chance_below, threshold

_MOST_PLACES = 10**6
_FEW_PAIRS = 4096  # which are quicker to compare than to search
_SLACK = 1e-5  # so that a mass of exactly v ± ε counts as that, however it rounds


class HeavyHitters(Algorithm):
    """The items whose share of the rows reaches a shared threshold, uniform on v ± ε.

    An acceptable answer holds every item of mass v + ε or more, and none below v − ε. A row is one
    number that is not negative. The model lists the items in ascending order, and fills the rest of
    its ⌊1/(v − ε)⌋ places with −1. See `bounds.heavy_hitters_disagreement`.

    Args:
        v: The share at which an item is heavy.
        epsilon: How far from `v` the line may be drawn. It must be less than `v`.

    Examples:
        >>> js.fit(js.learners.HeavyHitters(0.35, 0.05), [7, 2, 7, 5, 2], seed=0).model.tolist()
        [2.0, 7.0, -1.0]

    References:
        Impagliazzo, Lei, Pitassi and Sorrell, "Reproducibility in Learning", STOC 2022.
        https://arxiv.org/abs/2201.08430
    """

    v: float
    epsilon: float
    _places: int = eqx.field(init=False, static=True, repr=False)
    _with_capacities = sizes.of_counts

    def __post_init__(self) -> None:
        self.v, self.epsilon = checked_band(self.v, self.epsilon)
        self._places = math.floor((1 + _SLACK) / (self.v - self.epsilon))
        if self._places > _MOST_PLACES:
            raise ValueError(
                f"v − epsilon = {self.v - self.epsilon:.3g} allows {self._places:,} heavy items, "
                f"and a model holds at most {_MOST_PLACES:,}. Raise v or lower epsilon."
            )

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Shaped[Array, " places"]:
        seen, shares = items.item_shares(sample)
        model = self._listed(seen, shares >= threshold(key, (), *self._band))
        if jnp.issubdtype(seen.dtype, jnp.integer) and sample.domain.features.low >= 0:
            return model
        # Only a float can say that items are wrong. Large ones may have been merged by rounding.
        names = as_float(seen)
        sound = (names >= 0) & (names < 2 / jnp.finfo(names.dtype).eps)
        return jnp.where(sound.all(), as_float(model), jnp.nan)

    def agreement(self, key: PRNGKeyArray, first: Sample, second: Sample) -> Float[Array, ""]:
        (seen, one), (others, other) = self._contenders(first), self._contenders(second)
        if seen is not None:
            same = seen[:, None] == others
            one, other = (
                jnp.append(one, (same * one[:, None]).max(0)),
                jnp.append((same * other).max(1), other),
            )
        # Each item parts the answers on an interval of thresholds. This is the size of their union.
        ends = jnp.minimum(one, other), jnp.maximum(one, other)
        starts, stops = lax.sort(ends, num_keys=1)
        covered = jnp.append(0, lax.cummax(stops)[:-1])
        return 1 - jnp.maximum(stops - jnp.maximum(starts, covered), 0).sum()

    def accepts(self, model: Shaped[Array, " places"], population: Sample) -> Bool[Array, ""]:
        (seen, masses), (low, high) = items.item_shares(population), self._band
        listed = seen[:, None] == model
        missed = (masses >= high * (1 - _SLACK)) & ~listed.any(1)
        allowed = (listed & (masses >= low * (1 - _SLACK))[:, None]).any(0) | (model < 0)
        return allowed.all() & ~missed.any()

    def declare(self) -> Declaration:
        return Declaration(
            reads_weights=True,
            check=self._check,
            dependence=self._promise,
            statistic=items.STATISTIC,
            failure_advice='Items must lie in [0, 2²⁴), or with dtype="float64" in [0, 2⁵³).',
        )

    @property
    def _band(self) -> tuple[float, float]:
        return self.v - self.epsilon, self.v + self.epsilon

    def _listed(
        self, values: Shaped[Array, " m"], kept: Bool[Array, " m"], filler: int = -1
    ) -> Shaped[Array, " places"]:
        ranks, places = jnp.cumsum(kept, dtype=jnp.int32), lax.iota(jnp.int32, self._places)
        method = "compare_all" if len(values) * self._places <= _FEW_PAIRS else "scan"
        at = jnp.searchsorted(ranks, places, side="right", method=method)
        found = lookup(values, jnp.minimum(at, len(values) - 1))
        found = found.astype(jnp.int32) if jnp.issubdtype(found.dtype, jnp.integer) else found
        return jnp.where(at < len(values), found, filler)

    def _contenders(self, sample: Sample) -> tuple[Array | None, Float[Array, " m"]]:
        """Items, or None if they are 0, 1, 2, …, and the chance that each is listed."""
        seen, shares = items.item_shares(sample)
        chances = chance_below(shares, *self._band)
        if isinstance(sample, items.CountedItems) and len(seen) <= 2 * self._places:
            return None, chances
        return self._listed(seen, chances > 0), self._listed(chances, chances > 0, filler=0)

    def _check(self, domain: Domain, n: int) -> None:
        if -math.inf < domain.features.low < 0:
            raise ValueError(
                f"HeavyHitters needs items that are not negative, and these lie in "
                f"{domain.features}. Number them 0, 1, 2, …."
            )

    def _promise(self, domain: Domain, n: int) -> Any:
        def bound(size: int) -> float:
            return heavy_hitters_disagreement(n, self.v, self.epsilon)

        return ReplicabilityBound(
            "the heavy hitters' threshold", f"after {REPRODUCIBILITY}", bound, bound
        )
