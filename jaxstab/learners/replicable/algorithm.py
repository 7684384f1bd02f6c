"""Algorithms whose result is an answer, and no predictor."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxstab.core import random
from jaxstab.core.data import Features
from jaxstab.core.declarations import Declaration
from jaxstab.core.items import item_shares as item_shares
from jaxstab.core.learner import Learner
from jaxstab.core.model import Model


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
