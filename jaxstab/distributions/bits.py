"""Binary features and a fair label."""

import dataclasses
import math
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.data import Dataset, Sample
from jaxstab.core.declarations import LinearModels
from jaxstab.core.distribution import Distribution, Part, Population, RiskFormula, Shortcut
from jaxstab.core.domain import BINARY_LABELS, UNIT, Domain
from jaxstab.core.learner import Learner, QueryAnswerer
from jaxstab.core.loss import Loss
from jaxstab.core.overrides import outdated
from jaxstab.core.random import Role
from jaxstab.core.trees import as_float
from jaxstab.distributions.counted import CountsFirst
from jaxstab.distributions.quadrature import binomial_masses
from jaxstab.kernels.binomial import binomial
from jaxstab.learners.query.bits import bernoulli_bits
from jaxstab.learners.query.promising import FeatureGroup, PromisingFirst
from jaxstab.learners.query.samples import BitColumns, Buffers, PackedBits, ScoredBits
from jaxstab.learners.query.votes import Votes
from jaxstab.losses import Absolute, ZeroOne

_WIDE = 1024  # features


class RandomBits(Distribution):
    """d independent Bernoulli(p) features, and a fair coin for the label.

    With no signal the label is pure noise: every classifier has an error rate of ½, so any better
    training error is overfitting.

    Args:
        d: The number of features.
        p: The chance that a feature is 1.
        signal: How strongly the informative features follow the label: each is 1 with chance p +
            signal if the label is 1, and p − signal if it is 0.
        informative: How many features, counted from the first, carry the signal. By default all of
            them if there is a signal.

    Examples:
        >>> bits = js.distributions.RandomBits(2, signal=0.5, informative=1)
        >>> rows = jax.jit(lambda key: bits.sample(key, 100).dense())(jax.random.key(0))
        >>> (np.asarray(rows.x).T == np.asarray(rows.y)).all(1).tolist()  # which equal the label
        [True, False]
    """

    d: int = eqx.field(static=True)
    p: float = 0.5
    signal: float = eqx.field(default=0.0, kw_only=True)
    informative: int | None = eqx.field(default=None, static=True, kw_only=True)
    _planted: int = eqx.field(init=False, static=True, repr=False)
    _takes_padding: ClassVar = True

    def __post_init__(self) -> None:
        self.d = checks.whole_number("d", self.d)
        self.p = checks.real_number("p", self.p, least=0, most=1)
        self.signal = checks.real_number("signal", self.signal, least=0)
        if self.signal > min(self.p, 1 - self.p) + 1e-12:
            raise ValueError(
                f"p ± signal must lie in [0, 1]: with p = {self.p:g}, signal can be at most "
                f"{min(self.p, 1 - self.p):g}, not {self.signal:g}."
            )
        if self.informative is None:
            self._planted = self.d if self.signal else 0
        else:
            self.informative = self._planted = checks.whole_number(
                "informative", self.informative, least=0, most=self.d
            )

    def sample(self, key: PRNGKeyArray, n: int) -> PackedBits:
        columns = self._columns(key, n)
        return PackedBits(columns.whole(), columns.labels, n)

    def deal(self, key: PRNGKeyArray, part: Part) -> Sample:
        if part.role in (Role.SAMPLE, Role.REPLICA) or outdated(type(self), "deal", ["sample"]):
            return super().deal(key, part)
        columns = self._columns(random.role_key(key, part.role), part.size)
        return ScoredBits(columns.whole(), columns.labels, part.size, columns)

    @property
    def domain(self) -> Domain:
        norm = math.sqrt(self.d)
        return dataclasses.replace(BINARY_LABELS, features=UNIT, feature_norm=norm, bits=True)

    @property
    def _shape(self) -> tuple[None, int]:
        return None, self.d

    def risk_formula(self, learner: Learner, loss: Loss) -> RiskFormula | None:
        in_unit = learner.declaration.prediction_range(self.domain).within(UNIT)
        guessing = type(loss) is ZeroOne or (type(loss) is Absolute and in_unit)
        if guessing and not self._planted:
            return lambda fit: as_float(0.5)  # the label is a coin that no feature has seen
        models = learner.declaration.hypotheses
        if isinstance(models, Votes):
            return lambda fit: self._risk_of_vote(fit.model, models, loss)
        if isinstance(models, LinearModels) and not models.features:
            return lambda fit: models.scorer(loss)(jnp.full(2, fit.model), jnp.arange(2)).mean()
        return None

    def answer_formula(self, learner: QueryAnswerer) -> Callable[[], Array] | None:
        return (
            (lambda: jnp.full(self.d, self.p))
            if learner.declaration.statistic == "feature_sums"
            else None
        )

    def population(self, models: LinearModels) -> Callable[[], Population] | None:
        if models.features:
            return None
        return lambda: Population(jnp.zeros((2, 1)), jnp.arange(2), jnp.full(2, 0.5))

    def shortcut(self, statistic: str, n: int) -> Shortcut | None:
        if statistic == "feature_sums" and not self._planted:
            return Shortcut("binomial counts", CountsFirst(self, binomial(n, self.p), self.d))
        # Unless p is ½, the features' agreements depend on each other through the labels. A column
        # is built row after row, which pays only where there are many columns to leave unbuilt.
        if statistic == "promising" and self.p == 0.5 and self.d >= max(n, _WIDE):
            kinds = (self._planted, min(0.5 + self.signal, 1)), (self.d - self._planted, 0.5)
            feature_groups = tuple(
                FeatureGroup.of(length, n, chance) for length, chance in kinds if length
            )
            first = PromisingFirst(
                self, feature_groups, Buffers(n, self._planted, self.d - self._planted)
            )
            return Shortcut("promising features first", first)
        return None

    def _row(self, key: PRNGKeyArray) -> Dataset:
        """One row, with the law of `sample(key, 1)`, which would draw a whole word for each bit."""
        y = random.coins(key, (1,))

        def features(count: int, chance: float | Array, stream: int) -> Array:
            words = bernoulli_bits(key, (-(-count // 32), 1), chance, stream)
            return (words >> jnp.arange(32, dtype=jnp.uint32) & 1).ravel()[:count]

        x = features(self.d, self.p, 1)
        if self._planted:
            chances = self.p + self.signal, jnp.maximum(self.p - self.signal, 0)
            if_one, if_zero = (features(self._planted, chance, 2) for chance in chances)
            x = x.at[: self._planted].set(jnp.where(y == 1, if_one, if_zero))
        return Dataset(as_float(x[None]), y)

    def _columns(self, key: PRNGKeyArray, n: int) -> BitColumns:
        return BitColumns.of(key, n, self.p, self.signal, self.d, self._planted)

    def _risk_of_vote(self, kept: Bool[Array, " d"], votes: Votes, loss: Loss) -> Float[Array, ""]:
        """Given the label, the vote is the sum of two binomials: the signal's and the noise's."""
        planted, rest = self._planted, self.d - self._planted
        signal_voters, noise_voters = kept[:planted].sum(), kept[planted:].sum()
        noise = binomial_masses(noise_voters, self.p, rest)
        at_least = jnp.append(jnp.cumsum(noise[::-1])[::-1], 0)
        missing = votes.needed(signal_voters + noise_voters) - jnp.arange(planted + 1)
        carries = at_least[jnp.clip(missing, 0, rest + 1)]

        def risk_given(label: int) -> Array:
            chance = jnp.clip(self.p + (2 * label - 1) * self.signal, 0, 1)
            says_one = (binomial_masses(signal_voters, chance, planted) * carries).sum()
            if_zero, if_one = loss(jnp.arange(2.0), jnp.full(2, label))
            return says_one * if_one + (1 - says_one) * if_zero

        return (risk_given(0) + risk_given(1)) / 2
