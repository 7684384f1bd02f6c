"""What a learner that rounds another's model offers, and the chance that two models round alike."""

from typing import Protocol, runtime_checkable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxstab.core import trees
from jaxstab.core.data import Sample
from jaxstab.core.model import Model, contents, require_comparable


@runtime_checkable
class Rounding(Protocol):
    """Its `fit` is `_rounded(key, _unrounded(key, sample), width)`."""

    @property
    def width(self) -> float: ...
    def _unrounded(self, key: PRNGKeyArray, sample: Sample) -> Model: ...
    def _rounded(self, key: PRNGKeyArray, model: Model, width: float | Array) -> Model: ...


def differences(first: Model, second: Model) -> tuple[Float[Array, " d"], Bool[Array, ""]]:
    """How far apart two models' floats are, and whether all else in them is the same."""
    require_comparable(first, second)
    (one, rest), (other, others) = (
        eqx.partition(contents(each), eqx.is_inexact_array) for each in (first, second)
    )
    trees.agree(one, other, 0)  # which refuses unlike shapes
    pairs = zip(trees.numbers(one), trees.numbers(other), strict=True)
    apart = [_distance(trees.as_float(a), trees.as_float(b)).ravel() for a, b in pairs]
    return jnp.concatenate(apart or [trees.as_float(jnp.zeros(1))]), trees.agree(rest, others, 0)


def same_cell(apart: Float[Array, " d"], width: float | Array) -> Float[Array, ""]:
    """Πⱼ max(0, 1 − apartⱼ/width), by logarithms, since each of many factors could round to 1."""
    return jnp.exp(jnp.log1p(-jnp.minimum(apart / width, 1)).sum())


def _distance(a: Float[Array, "*shape"], b: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """A product that is fused into the difference would keep equal numbers from cancelling."""
    return jnp.where(a == b, 0, jnp.abs(a - b))
