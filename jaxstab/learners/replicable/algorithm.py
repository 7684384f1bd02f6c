"""Algorithms whose result is an answer, and no predictor."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxstab.core import random
from jaxstab.core.data import Edits, Features, Sample, flatten_rows
from jaxstab.core.declarations import Declaration
from jaxstab.core.items import CountedItems
from jaxstab.core.items import item_shares as item_shares
from jaxstab.core.learner import Learner, Pair
from jaxstab.core.model import Model
from jaxstab.kernels import passes


class Algorithm(Learner):
    """A learner that makes no predictions. Subclasses implement `fit` alone.

    Any learner may have two further methods. `agreement(key, first, second)` is the chance that two
    samples give one model, over some or all of the shared randomness, and `Agreement()` reads it.
    `accepts(model, population)` says whether an answer is good enough for the weighted rows of a
    population, and `Accuracy()` reads it.

    Examples:
        >>> class Majority(js.learners.Algorithm):
        ...     def fit(self, key, sample):
        ...         return sample.x.mean() > 0.5
        >>> bool(js.fit(Majority(), [1, 0, 1], seed=0).model)
        True
    """

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        weighted = edits.replacements is not None and edits.replacements.weights is not None
        if not isinstance(sample, CountedItems) or weighted or not passes.in_first_pass():
            return super().fit_pair(key, sample, edits)
        # Only counts are read of such a sample, so no row is built but those that are edited.
        items = jnp.arange(len(sample.counts))

        def counts(rows: Sample) -> Int[Array, " items"]:
            if isinstance(rows, CountedItems):
                return rows.counts
            return (flatten_rows(rows.x) == items).sum(0, dtype=jnp.int32)

        edited, n = edits.adjust(sample, counts), edits.size_after(len(sample))
        passes.require(edited.sum() == n)  # or a new kind of item came in
        after = dataclasses.replace(sample, counts=edited, n=n)
        return Pair(self.fit(key, sample), self.fit(key, after))

    def predict(self, model: Model, x: Features) -> Float[Array, " n"]:
        raise ValueError(f"{type(self).__name__} makes no predictions: its model is its answer.")

    @property
    def declaration(self) -> Declaration:
        return super().declaration.replace(predicts=False)


def threshold(
    key: PRNGKeyArray, shape: tuple[int, ...], low: float, high: float
) -> Float[Array, "*shape"]:
    """Uniform on [low, high)."""
    return low + (high - low) * random.uniform(key, shape)


def at_most(shares: Float[Array, "*shape"], limit: float | Array) -> Bool[Array, "*shape"]:
    """A share that equals the limit counts, however a device rounds it."""
    return shares <= limit + 8 * jnp.finfo(shares.dtype).eps


def chance_below(values: Float[Array, "*shape"], low: float, high: float) -> Float[Array, "*shape"]:
    """The chance that such a threshold lies below each value."""
    return jnp.clip((values - low) / (high - low), 0, 1)
