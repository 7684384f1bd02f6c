"""Population risks as sums: Gauss rules for linear models, and binomial sums for votes."""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxstab.core.declarations import LinearModels
from jaxstab.core.distribution import RiskFormula
from jaxstab.core.fit import Fit
from jaxstab.core.learner import Learner
from jaxstab.core.loss import Loss
from jaxstab.core.trees import as_float
from jaxstab.tracing import working_float

Scalar = Float[Array, ""]
Nodes = Float[Array, " nodes"]
Scorer = Callable[[Nodes, Nodes], Nodes]  # (scores, labels) -> losses

_POINTS_PER_PANEL = {"float32": 8, "float64": 24}
# Scores at which a built-in link has a corner, or a sigmoid changes its pace.
_LINK_BREAKS = (-16.0, -6.0, -2.5, -1.0, 0.0, 0.5, 1.0, 2.5, 6.0, 16.0)
_NORMAL_BREAKS = np.array([-8, -4, -2, 0, 2, 4, 8], np.float32)


def linear_formula(
    learner: Learner, loss: Loss, d: int, risk: Callable[[Array, Scalar, Scorer, Nodes], Scalar]
) -> RiskFormula | None:
    """`risk(w, b, scorer, breaks)` as a formula, if the models are linear and the loss is known.

    `breaks` holds every score at which the loss is not smooth. Split there, a Gauss rule is exact
    to rounding, however large w is.
    """
    models = learner.declaration.hypotheses
    if not isinstance(models, LinearModels) or loss.corners is None:
        return None
    if loss.reads_scores and not models.loss.reads_scores:
        return None  # the loss is then undefined at scores outside [0, 1]

    def formula(fit: Fit) -> Scalar:
        corners = [corner + label for corner in loss.corners or () for label in (0, 1)]
        breaks = jnp.array([*_LINK_BREAKS, *corners])
        return risk(*models.coefficients(fit.model, d), models.scorer(loss), breaks)

    return formula


def gauss_rule(fixed: Float[np.ndarray, " edges"], more: Nodes | np.ndarray) -> tuple[Nodes, Nodes]:
    """Points and weights over the span of `fixed`, in panels that end at `fixed` and at `more`."""
    more = jnp.clip(jnp.nan_to_num(more), fixed[0], fixed[-1])
    edges = as_float(jnp.sort(jnp.concatenate([fixed, more])))[:, None]
    points, weights = _legendre(working_float())
    half = jnp.diff(edges, axis=0) / 2
    return (edges[:-1] + half * (1 + points)).ravel(), (half * weights).ravel()


def normal_rule(more: Nodes | np.ndarray) -> tuple[Nodes, Nodes]:
    """Points and probabilities for a standard normal variable."""
    z, weights = gauss_rule(_NORMAL_BREAKS, more)
    return z, weights * jnp.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)


def normal_risk(scorer: Scorer, mean: Scalar, spread: Scalar, label: int, breaks: Nodes) -> Scalar:
    """The expected loss of a normal score against one label."""
    z, mass = normal_rule((breaks - mean) / spread)
    return (mass * scorer(mean + spread * z, jnp.full_like(z, label))).sum()


def sphere_rule(d: int, more: Nodes | np.ndarray) -> tuple[Nodes, Nodes]:
    """Angles φ and probabilities, where sin φ is a coordinate of the unit sphere in d ≥ 2."""
    reach = min(math.pi / 2, 8 / math.sqrt(max(1, d - 2)))
    angles, weights = gauss_rule(np.linspace(-reach, reach, 9, dtype=working_float()), more)
    log_cosine = jnp.log1p(-jnp.minimum(jnp.sin(angles) ** 2, 1 - jnp.finfo(angles.dtype).eps)) / 2
    mass = weights * jnp.exp((d - 2) * log_cosine)
    return angles, mass / mass.sum()


def sphere_coordinate(d: int) -> tuple[Float[np.ndarray, " nodes"], Float[np.ndarray, " nodes"]]:
    """Points and probabilities for one coordinate of the unit sphere in d dimensions."""
    if d == 1:
        return np.array([-1, 1], np.float32), np.array([0.5, 0.5], np.float32)
    # The Gauss rule, by Golub and Welsch, from the recurrence of Gegenbauer's polynomials.
    k = np.arange(2, 48)
    couplings = np.sqrt([1 / d, *(k * (k + d - 3) / ((2 * k + d - 2) * (2 * k + d - 4)))])
    points, vectors = np.linalg.eigh(np.diag(couplings, -1))
    return points.astype(working_float()), (vectors[0] ** 2).astype(working_float())


def binomial_masses(n: Int[Array, ""], p: float | Array, most: int) -> Float[Array, " most+1"]:
    """P[Bin(n, p) = k] for k = 0, …, `most`, where n ≤ `most`.

    The ratios of neighbouring masses are multiplied outward from the mode. In float32, the
    difference of log-factorials would keep only three digits.
    """
    k = jnp.arange(most + 1)
    mode = jnp.minimum(jnp.floor((n + 1) * p), n)
    up = jnp.where(k > mode, jnp.maximum(n - k + 1, 0) * p / (k * jnp.maximum(1 - p, 1e-30)), 1)
    down = jnp.where(k < mode, (k + 1) * (1 - p) / ((n - k) * p), 1)
    masses = jnp.cumprod(up) * jnp.cumprod(down[::-1])[::-1]
    return masses / masses.sum()


@functools.cache
def _legendre(dtype: np.dtype) -> list[Float[np.ndarray, " points"]]:
    rule = np.polynomial.legendre.leggauss(_POINTS_PER_PANEL[dtype.name])
    return [part.astype(dtype) for part in rule]
