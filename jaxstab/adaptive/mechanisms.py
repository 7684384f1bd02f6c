"""Ways to answer statistical queries about a holdout."""

import abc
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxstab import checks
from jaxstab.core import random
from jaxstab.learners.replicable.rstat import round_randomly


class Round(NamedTuple):
    """What a mechanism knows when it answers m queries.

    Attributes:
        key: This round's randomness.
        holdout: Each query's mean on the holdout.
        training: Each query's mean on the training rows, if the mechanism reads those.
        in_unit: Whether the queries lie in [0, 1].
        spent: How many of the earlier queries drew on the budget, or would have.
    """

    key: PRNGKeyArray
    holdout: Float[Array, " m"]
    training: Float[Array, " m"] | None
    in_unit: bool
    spent: Int[Array, ""]


class Mechanism(eqx.Module):
    """Turns the means of one round's queries into answers.

    Attributes:
        splits: Whether each round has rows of its own.
        reads_training: Whether it needs training rows beside the holdout.
    """

    splits: ClassVar[bool] = False
    reads_training: ClassVar[bool] = False

    @abc.abstractmethod
    def answer(self, asked: Round) -> tuple[Float[Array, " m"], Int[Array, ""]]:
        """The answers, and what `spent` is after them."""

    @property
    def allowance(self) -> int | None:
        """How large `spent` may grow, if there is a limit."""
        return None


class Plain(Mechanism):
    """Answer with the exact mean on the holdout, however often it has been used.

    Examples:
        >>> rows = js.Dataset(jnp.zeros((4, 1)), jnp.array([1.0, 1.0, 1.0, 0.0]))
        >>> oracle = js.adaptive.Oracle(jax.random.key(0), rows, js.adaptive.Plain(), training=0)
        >>> float(oracle.ask(lambda x, y: y))
        0.75
    """

    def answer(self, asked: Round) -> tuple[Float[Array, " m"], Int[Array, ""]]:
        return asked.holdout, asked.spent


class SampleSplitting(Plain):
    """Cut the holdout into equal parts, one for each round and one for the final report.

    No query then depends on the rows that answer it, but each answer rests on fewer rows.

    Examples:
        >>> rows = js.Dataset(jnp.zeros((4, 1)), jnp.array([1.0, 1.0, 1.0, 0.0]))
        >>> splitting = js.adaptive.SampleSplitting()
        >>> oracle = js.adaptive.Oracle(jax.random.key(0), rows, splitting, training=0, parts=2)
        >>> [float(oracle.ask(lambda x, y: y)) for _ in range(2)]
        [1.0, 0.5]
    """

    splits: ClassVar[bool] = True


class GaussianNoise(Mechanism):
    """Add independent normal noise, of standard deviation `noise`, to each mean.

    Args:
        noise: The standard deviation. Answers are then clipped to the query's range.

    Examples:
        >>> rows = js.Dataset(jnp.zeros((4, 1)), jnp.array([1.0, 1.0, 1.0, 0.0]))
        >>> noisy = js.adaptive.GaussianNoise(0.01)
        >>> oracle = js.adaptive.Oracle(jax.random.key(0), rows, noisy, training=0)
        >>> 0 < abs(float(oracle.ask(lambda x, y: y)) - 0.75) < 0.05
        True
    """

    noise: float

    def __post_init__(self) -> None:
        self.noise = checks.real_number("noise", self.noise, least=0)

    def answer(self, asked: Round) -> tuple[Float[Array, " m"], Int[Array, ""]]:
        noise = self.noise * random.normal(asked.key, asked.holdout.shape)
        return asked.holdout + noise, asked.spent


class RSTAT(Mechanism):
    """Round each mean on a grid of spacing `width`, with a new random offset for each query.

    `bounds.rstat_width` gives the width for a tolerance and a replicability.

    Args:
        width: The spacing. An answer is the midpoint of its cell, and so moves by at most half.

    Examples:
        >>> rows = js.Dataset(jnp.zeros((4, 1)), jnp.array([1.0, 1.0, 1.0, 0.0]))
        >>> oracle = js.adaptive.Oracle(jax.random.key(0), rows, js.adaptive.RSTAT(0.2), training=0)
        >>> 0 < abs(float(oracle.ask(lambda x, y: y)) - 0.75) <= 0.1
        True

    References:
        Impagliazzo, Lei, Pitassi and Sorrell, "Reproducibility in Learning", STOC 2022.
    """

    width: float

    def __post_init__(self) -> None:
        self.width = checks.real_number("width", self.width, above=0)

    def answer(self, asked: Round) -> tuple[Float[Array, " m"], Int[Array, ""]]:
        return round_randomly(asked.key, asked.holdout, self.width, asked.in_unit), asked.spent


class Thresholdout(Mechanism):
    """Answer with the training mean, unless it is far from the holdout's: then with that, noisily.

    This is the form in the experiment of Dwork, Feldman, Hardt, Pitassi, Reingold and Roth (2015).
    Their theorem is for a form with Laplace noise, so no bound is claimed for this one.

    Args:
        threshold: How far the two means may differ.
        noise: The standard deviation of the normal noise on the threshold, and on an answer.
        budget: How many answers may come from the holdout. Later ones are training means, which
            nothing checks; the event `over_budget` says how often that mattered.

    Examples:
        The training mean is 1, and the holdout's is ½. It is revealed only if that is too far.

        >>> rows = js.Dataset(jnp.zeros((4, 1)), jnp.array([1.0, 1.0, 1.0, 0.0]))
        >>> for threshold in 0.6, 0.4:
        ...     mechanism = js.adaptive.Thresholdout(threshold, noise=0)
        ...     oracle = js.adaptive.Oracle(jax.random.key(0), rows, mechanism, training=2)
        ...     print(float(oracle.ask(lambda x, y: y)))
        1.0
        0.5

    References:
        Dwork, Feldman, Hardt, Pitassi, Reingold and Roth, "The Reusable Holdout: Preserving
        Validity in Adaptive Data Analysis", 2015.
    """

    threshold: float
    noise: float
    budget: int | None = None
    reads_training: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.threshold = checks.real_number("threshold", self.threshold, least=0)
        self.noise = checks.real_number("noise", self.noise, least=0)
        if self.budget is not None:
            self.budget = checks.whole_number("budget", self.budget, least=0, most=2**31 - 1)

    def answer(self, asked: Round) -> tuple[Float[Array, " m"], Int[Array, ""]]:
        assert asked.training is not None
        on_threshold, on_answer = self.noise * random.normal(asked.key, (2, len(asked.holdout)))
        far = jnp.abs(asked.holdout - asked.training) > self.threshold + on_threshold
        spent = asked.spent + jnp.cumsum(far, dtype=jnp.int32)
        revealed = far if self.budget is None else far & (spent <= self.budget)
        return jnp.where(revealed, asked.holdout + on_answer, asked.training), spent[-1]

    @property
    def allowance(self) -> int | None:
        return self.budget
