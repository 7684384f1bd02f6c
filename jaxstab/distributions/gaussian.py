"""Distributions built on standard normal features, with the signal in the first coordinate."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.data import Dataset
from jaxstab.core.declarations import LinearModels
from jaxstab.core.distribution import Distribution, Population, RiskFormula
from jaxstab.core.domain import BINARY_LABELS, Domain, Range
from jaxstab.core.fit import Fit
from jaxstab.core.learner import Learner, QueryAnswerer
from jaxstab.core.loss import Loss
from jaxstab.distributions import quadrature
from jaxstab.distributions.quadrature import Nodes, Scalar, Scorer
from jaxstab.losses import Squared
from jaxstab.projections import Projection

_STEEPEST_EXACT_SCALE = 16  # beyond it the Gauss rules no longer resolve the label's sigmoid
_FINE_PANELS = np.linspace(-5, 5, 21, dtype=np.float32)


class _FirstCoordinate(Distribution):
    """Features with mean 0, of which only the first bears on the label."""

    d: int = eqx.field(static=True)

    @abc.abstractmethod
    def _linear_risk(self, w: Float[Array, " d"], b: Scalar, loss: Scorer, breaks: Nodes) -> Scalar:
        """The risk of the score w·x + b."""

    @abc.abstractmethod
    def _first_coordinate(self) -> Population:
        """The joint law of x₁ and y, as a Gauss rule."""

    @property
    def _integrable(self) -> bool:
        return True

    @property
    def _shape(self) -> tuple[None, int]:
        return None, self.d

    def risk_formula(self, learner: Learner, loss: Loss) -> RiskFormula | None:
        if not self._integrable:
            return None
        return quadrature.linear_formula(learner, loss, self.d, self._linear_risk)

    def answer_formula(self, learner: QueryAnswerer) -> Callable[[], Array] | None:
        return (
            (lambda: jnp.zeros(self.d)) if learner.declaration.statistic == "feature_sums" else None
        )

    def population(self, models: LinearModels) -> Callable[[], Population] | None:
        # The other features are symmetric noise, so by Jensen's inequality their best weight is 0.
        within = models.constraint
        symmetric = within is None or (isinstance(within, Projection) and within.sign_symmetric)
        return self._first_coordinate if symmetric and self._integrable else None


class GaussianClasses(_FirstCoordinate):
    """A fair label, and x ~ N(0, I) with its first coordinate shifted by ±separation/2.

    The least error rate is Φ(−separation/2). Linear models have an exact risk under built-in
    losses.

    Args:
        d: The number of features.
        separation: The distance between the means of the two classes.

    Examples:
        >>> data = js.distributions.GaussianClasses(2, separation=3)
        >>> rows = jax.jit(data.sample, static_argnums=1)(jax.random.key(0), 10_000)
        >>> x, y = np.asarray(rows.x), np.asarray(rows.y)
        >>> round(float(x[y == 1, 0].mean() - x[y == 0, 0].mean()))
        3
    """

    separation: float = 2.0
    _takes_padding: ClassVar = True

    def __post_init__(self) -> None:
        self.d = checks.whole_number("d", self.d)
        self.separation = checks.real_number("separation", self.separation, least=0)

    def sample(self, key: PRNGKeyArray, n: int) -> Dataset:
        y = random.coins(key, (n,), stream=1)
        shift = jnp.where(jnp.arange(self.d) == 0, (y[:, None] - 0.5) * self.separation, 0)
        return Dataset(random.normal(key, (n, self.d)) + shift, y)

    @property
    def domain(self) -> Domain:
        return BINARY_LABELS

    def _linear_risk(self, w: Float[Array, " d"], b: Scalar, loss: Scorer, breaks: Nodes) -> Scalar:
        shift, spread = w[0] * self.separation / 2, jnp.linalg.norm(w)
        negative = quadrature.normal_risk(loss, b - shift, spread, 0, breaks)
        return (negative + quadrature.normal_risk(loss, b + shift, spread, 1, breaks)) / 2

    def _first_coordinate(self) -> Population:
        z, mass = quadrature.normal_rule(_FINE_PANELS)
        x = jnp.concatenate([z - self.separation / 2, z + self.separation / 2])
        return Population(x[:, None], jnp.repeat(jnp.arange(2), len(z)), jnp.tile(mass, 2) / 2)


class LogisticSphere(_FirstCoordinate):
    """x uniform on the unit sphere, and P(y = 1) = sigmoid(scale·x₁).

    Every row has norm 1, which gives the bounds for gradient methods their constants. Linear models
    have an exact risk under built-in losses if d ≥ 2 and |scale| ≤ 16.

    Args:
        d: The number of features.
        scale: How strongly the label follows the first feature. With 0 it is a fair coin.

    Examples:
        >>> data = js.distributions.LogisticSphere(5)
        >>> rows = jax.jit(data.sample, static_argnums=1)(jax.random.key(0), 3)
        >>> [round(float(np.linalg.norm(row)), 4) for row in np.asarray(rows.x)]
        [1.0, 1.0, 1.0]
    """

    scale: float = 4.0
    _gentle: bool = eqx.field(init=False, static=True, repr=False)
    _takes_padding: ClassVar = True

    def __post_init__(self) -> None:
        self.d = checks.whole_number("d", self.d)
        self.scale = checks.real_number("scale", self.scale)
        self._gentle = abs(self.scale) <= _STEEPEST_EXACT_SCALE

    def sample(self, key: PRNGKeyArray, n: int) -> Dataset:
        x = random.normal(key, (n, self.d))
        x = x / jnp.linalg.norm(x, axis=1, keepdims=True)
        y = random.uniform(key, (n,), stream=1) < jax.nn.sigmoid(self.scale * x[:, 0])
        return Dataset(x, y.astype(x.dtype))

    @property
    def domain(self) -> Domain:
        return dataclasses.replace(BINARY_LABELS, features=Range(-1.0, 1.0), feature_norm=1.0)

    @property
    def _integrable(self) -> bool:
        return self._gentle and self.d > 1

    def _linear_risk(self, w: Float[Array, " d"], b: Scalar, loss: Scorer, breaks: Nodes) -> Scalar:
        # The score depends on x's angle to the plane normal to w; the label also on where x lies
        # within that plane.
        size = jnp.linalg.norm(w)
        along = jnp.where(size > 0, w[0] / size, 1)
        angles, mass = quadrature.sphere_rule(
            self.d, jnp.arcsin(jnp.clip((breaks - b) / size, -1, 1))
        )
        across, shares = quadrature.sphere_coordinate(self.d - 1)
        sideways = jnp.sqrt(jnp.maximum(1 - along**2, 0)) * jnp.cos(angles)
        first = along * jnp.sin(angles)[:, None] + sideways[:, None] * across
        positive = (jax.nn.sigmoid(self.scale * first) * shares).sum(1)
        scores = b + size * jnp.sin(angles)
        if_zero, if_one = (loss(scores, jnp.full_like(scores, label)) for label in (0, 1))
        return (mass * (positive * if_one + (1 - positive) * if_zero)).sum()

    def _first_coordinate(self) -> Population:
        angles, mass = quadrature.sphere_rule(self.d, _FINE_PANELS / 4 / math.sqrt(self.d))
        x = jnp.tile(jnp.sin(angles), 2)
        y = jnp.repeat(jnp.arange(2), len(angles))
        chance = jax.nn.sigmoid((2 * y - 1) * self.scale * x)
        return Population(x[:, None], y, jnp.tile(mass, 2) * chance)


class LinearGaussian(_FirstCoordinate):
    """A linear regression problem: x ~ N(0, I), and y = x₁ + noise·N(0, 1).

    The least squared risk is noise². Linear models have an exact risk under built-in losses.

    Args:
        d: The number of features.
        noise: The standard deviation of the label, given x.

    Examples:
        Least squares has a mean training risk of noise²·(1 − d/n).

        >>> data = js.distributions.LinearGaussian(2, noise=1)
        >>> experiment = js.Experiment(js.learners.Ridge(), data, n=20)
        >>> 0.9 in js.run(experiment, js.measures.Gap(), trials=200)["train_risk"]
        True
    """

    noise: float = 1.0
    _takes_padding: ClassVar = True

    def __post_init__(self) -> None:
        self.d = checks.whole_number("d", self.d)
        self.noise = checks.real_number("noise", self.noise, least=0)

    def sample(self, key: PRNGKeyArray, n: int) -> Dataset:
        x = random.normal(key, (n, self.d))
        return Dataset(x, x[:, 0] + self.noise * random.normal(key, (n,), stream=1))

    def risk_formula(self, learner: Learner, loss: Loss) -> RiskFormula | None:
        models = learner.declaration.hypotheses
        if not (isinstance(models, LinearModels) and type(loss) is type(models.loss) is Squared):
            return super().risk_formula(learner, loss)

        def mean_square(fit: Fit) -> Scalar:
            w, b = models.coefficients(fit.model, self.d)
            return self._error_variance(w) + b**2

        return mean_square

    def _linear_risk(self, w: Float[Array, " d"], b: Scalar, loss: Scorer, breaks: Nodes) -> Scalar:
        # A built-in loss that takes these labels depends on the error alone, which is normal.
        return quadrature.normal_risk(loss, b, jnp.sqrt(self._error_variance(w)), 0, breaks)

    def _error_variance(self, w: Float[Array, " d"]) -> Scalar:
        return jnp.square(w - (jnp.arange(self.d) == 0)).sum() + self.noise**2

    def _first_coordinate(self) -> Population:
        z, mass = quadrature.normal_rule(_FINE_PANELS[:0])
        x, y = jnp.repeat(z, len(z)), (z[:, None] + self.noise * z).ravel()
        return Population(x[:, None], y, jnp.outer(mass, mass).ravel())
