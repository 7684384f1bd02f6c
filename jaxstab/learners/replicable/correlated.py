"""Correlated sampling: draws from two nearby laws that are likely to be the same."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped, UInt32

from jaxstab.core import items, random, sizes
from jaxstab.core.data import Sample
from jaxstab.core.declarations import Declaration
from jaxstab.core.trees import as_float
from jaxstab.learners.replicable.algorithm import Algorithm


def correlated_sample(key: PRNGKeyArray, probabilities: ArrayLike) -> Int[Array, ""]:
    """argmax(log p + Gumbel noise): an item with law p, whose noise depends on `key` alone.

    With one key, the draws from p and q differ with chance `bounds.correlated_disagreement(p, q)`,
    which is at most twice their total variation distance.

    Args:
        key: The shared randomness.
        probabilities: A weight for each of the items 0, 1, 2, …. They need not sum to 1. If one is
            negative or not finite, or all are 0, the result is −1.

    Returns:
        The position of the item that was drawn.

    Examples:
        >>> key, draw = jax.random.key(0), js.learners.correlated_sample
        >>> bool(draw(key, [0.5, 0.3, 0.2]) == draw(key, [0.49, 0.31, 0.2]))
        True
    """
    weights = as_float(probabilities)
    if weights.ndim != 1 or not len(weights):
        raise ValueError(
            f"probabilities must have a number for each item, not the shape {weights.shape}."
        )
    sound = (jnp.isfinite(weights) & (weights >= 0)).all() & weights.any()
    return jnp.where(sound, _first_to_ring(key, random.counters(weights.shape), weights), -1)


class CorrelatedSampling(Algorithm):
    """One of the sample's items, each with its share of the rows as its chance.

    It is `correlated_sample` on those shares, with each item's noise drawn from its value. So the
    answer has the population's law, and two samples agree more often as their shares converge.

    Examples:
        >>> float(js.fit(js.learners.CorrelatedSampling(), [4, 4, 4], seed=0).model)
        4.0
    """

    _with_capacities = sizes.of_counts

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Shaped[Array, ""]:
        seen, shares = items.item_shares(sample)
        return seen[_first_to_ring(key, _names(seen), shares)]

    def declare(self) -> Declaration:
        return Declaration(reads_weights=True, statistic=items.STATISTIC)


def _first_to_ring(
    key: PRNGKeyArray, names: UInt32[Array, " m"], rates: Float[Array, " m"]
) -> Int[Array, ""]:
    """The same draw as a race of exponential clocks, in which floats are fine near the winner."""
    bits, _ = random.threefry(key, names)
    uniform = jnp.minimum((as_float(bits) + 0.5) * 2.0**-32, 1 - 2.0**-24)
    return (rates / -jnp.log1p(-uniform)).argmax().astype(jnp.int32)


def _names(seen: Shaped[Array, " m"]) -> UInt32[Array, " m"]:
    """A whole number is its own name, whether it is held as an integer or as a float."""
    whole = seen.astype(jnp.int32)
    if jnp.issubdtype(seen.dtype, jnp.integer):
        return whole.astype(jnp.uint32)
    words = lax.bitcast_convert_type(seen, jnp.uint32).reshape(len(seen), -1)
    digits = words[:, 0] if words.shape[1] == 1 else random.scramble(words[:, 0]) ^ words[:, 1]
    return jnp.where(whole == seen, whole.astype(jnp.uint32), digits)
