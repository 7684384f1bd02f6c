"""Gradient descent on a linear model, in whichever of three forms takes the least work.

A step is two products with the sample's own rows; or two with all the rows of a small table, which
the trials of a batch share; or one with the n × n products of the sample's rows.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jaxstab.core import sizes, trees
from jaxstab.core.data import Dataset, Sample, as_matrix, masses
from jaxstab.core.sizes import Count
from jaxstab.core.source_table import SourceTable, source_of
from jaxstab.kernels import passes
from jaxstab.kernels.fusion import dot, lookup, stored, stored_on_cpu, transposed
from jaxstab.learners.gradient.linear_steps import LinearSteps
from jaxstab.learners.linear.design_matrix import first_twins, small_source
from jaxstab.tracing import on_accelerator

Form = Literal["own", "shared", "dual"]

# Prices, in multiply-adds of a large product.
_READ_ON_CPU, _READ_ON_ACCELERATOR = 3, 30  # of a number that no other trial reads
_SLOPE, _GATHER, _SMALL_PRODUCT = 40, 60, 25_000
_SHARED_SLOWER = 1.4  # a batch has few trials if the table is wide
_ALIGNMENT = 16  # so that each line of a matrix starts a machine vector
_LARGEST_SHARED_GRAM = 2**12  # rows
_MOST_ROUNDINGS = 2**7


def cheapest(rule: LinearSteps, samples: Sequence[Sample], steps: Count, plain: bool) -> Form:
    """`plain` says that `rule` is all there is to the training, as the dual form needs."""
    n, d, k = len(samples[0]), _width(samples[0]), math.prod(rule.classes)
    read = _READ_ON_ACCELERATOR if on_accelerator() else _READ_ON_CPU
    work: dict[Form, float] = {"own": 2 * (n * d * (k + read) + _SMALL_PRODUCT) + n * k * _SLOPE}
    if all(sources := [*map(small_source, samples)]):
        work["shared"] = len(sources[0] or ()) * k * (2 * d * _SHARED_SLOWER + _SLOPE)
    if plain and passes.in_first_pass() and n < 2 * d:
        each = _GATHER if gram_source(samples) else d
        setup = each / math.sqrt(sizes.least(steps) * sizes.most(steps))
        work["dual"] = n * n * (k + read + setup) + 2 * _SMALL_PRODUCT + n * k * _SLOPE
    return min(work, key=work.__getitem__)


class Gradient:
    """Of the mean loss plus l2/2·‖w‖². With a `source`, the rows are that table's, weighted."""

    def __init__(self, rule: LinearSteps, rows: Dataset, source: SourceTable | None) -> None:
        self._rule, self._y, self._shares = rule, _aligned(rows.y), _shares(rows)
        self._x, self._columns = source.once(_both_ways) if source else _both_ways(rows)

    def __call__(self, params: PyTree) -> PyTree:
        w, b = params if isinstance(params, tuple) else (params, None)
        # Without the barriers, XLA would swap the factors in place of transposing w.
        scores = dot(stored_on_cpu(w.T), self._columns)
        slopes = self._rule.slopes(scores if b is None else scores + b[..., None], self._y)
        slopes = stored((self._shares * slopes).astype(w.dtype))
        along_w = stored_on_cpu(dot(slopes, self._x))[..., : len(w)].T + self._rule.l2 * w
        return along_w if b is None else (along_w, slopes.sum(-1) + self._rule.l2 * b)


class _Dual(NamedTuple):
    """w = Σ coefficientsᵢ·xᵢ, where every step keeps it, and its scores at those rows."""

    coefficients: Float[Array, "*classes n"]
    scores: Float[Array, "*classes n"]

    def squared_norm(self) -> Float[Array, ""]:
        return (self.coefficients * self.scores).sum()


class DualRun:
    """One sample's training, on the products of its rows. A `source` has them at hand."""

    def __init__(
        self, rule: LinearSteps, sample: Sample, intercept: bool, source: SourceTable | None
    ) -> None:
        self._rule, self._intercept = rule, intercept
        self._x, self._y = _aligned(as_matrix(sample.x)), _aligned(sample.y)
        self._shares = _shares(sample)
        self._gram = stored(_gram(sample, self._x, source) + intercept)
        zeros = jnp.zeros((*rule.classes, len(self._x)), self._x.dtype)
        self.start = _Dual(zeros, zeros)

    def step(self, taken: Int[Array, ""], state: _Dual) -> _Dual:
        rule, rate = self._rule, self._rule.rate(taken)
        moves = rate * self._shares * rule.slopes(state.scores, self._y)
        moved = stored(((1 - rate * rule.l2) * state.coefficients - moves).astype(self._x.dtype))
        state = _Dual(moved, dot(moved, self._gram))
        if rule.ball is None:
            return state
        shrink = rule.shrink(state.squared_norm())
        return _Dual(shrink * state.coefficients, shrink * state.scores)

    def model(self, state: _Dual) -> PyTree:
        w = stored(dot(state.coefficients, self._x)).T
        return (w, state.coefficients.sum(-1)) if self._intercept else w

    def checked(self, state: _Dual) -> PyTree:
        """`model`, if it has these scores. Coefficients can grow while their sum cancels."""
        model = self.model(state)
        w, b = model if self._intercept else (model, jnp.zeros(()))
        scores = dot(w.T, self._x.T) + b[..., None]
        slack = _MOST_ROUNDINGS * jnp.finfo(scores.dtype).eps
        passes.require(jnp.abs(scores - state.scores) <= slack * jnp.abs(scores).max())
        if self._rule.ball is not None:
            square = trees.squared_norm(model)
            passes.require(jnp.abs(square - state.squared_norm()) <= slack * square)
        return model


def _both_ways(rows: Dataset) -> tuple[Float[Array, "n aligned"], Float[Array, "d n"]]:
    """A product is twice as quick if neither of its factors has to be transposed."""
    x = _aligned(as_matrix(rows.x))
    return jnp.pad(x, ((0, 0), (0, -x.shape[1] % _ALIGNMENT))), transposed(x)


def _gram(
    sample: Sample, x: Float[Array, "n d"], source: SourceTable | None
) -> Float[Array, "n n"]:
    if source is None:
        return dot(x, x.T)
    # Equal rows are read at one place, so that equal samples round alike.
    ids = _aligned(lookup(source.once(first_twins), sample.ids))  # type: ignore[arg-type]
    return lookup(source.once(_table_gram), ids[:, None] * len(source) + ids)


def gram_source(samples: Sequence[Sample]) -> SourceTable | None:
    """For all the samples or none, since a table's products round otherwise than a sample's."""
    source = source_of(*samples)
    fits = source is not None and len(source) <= _LARGEST_SHARED_GRAM
    return source if fits and _width(samples[0]) > _GATHER else None


def _table_gram(table: Dataset) -> Float[Array, " rows*rows"]:
    x = as_matrix(table.x)
    return dot(x, x.T).ravel()


def _width(sample: Sample) -> int:
    return as_matrix(sample.x).shape[1]


def _aligned(column: Array) -> Array:
    """With copies of the last row, to which `_shares` gives no weight."""
    copies = lax.broadcast(column[-1], (-len(column) % _ALIGNMENT,))
    return jnp.concatenate([column, copies])


def _shares(rows: Sample) -> Float[Array, " n"]:
    return stored(jnp.pad(masses(rows), (0, -len(rows) % _ALIGNMENT)))
