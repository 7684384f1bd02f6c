"""A sample as the design matrix of a linear fit: its own rows, or weights on those of its table.

With weights on a small table, trials share each matrix product.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from jaxstab.core import random
from jaxstab.core.data import Dataset, Features, Sample, as_matrix, average
from jaxstab.core.source_table import SourceTable, source_of
from jaxstab.core.trees import as_float
from jaxstab.kernels import passes
from jaxstab.kernels.design import Regressors, can_share
from jaxstab.kernels.fusion import lookup, stored

_MOST_ROWS_EACH = 4  # of the table, for each row of the sample


class DesignMatrix(NamedTuple):
    """Rows and their regressors. With an intercept those are x − centre and a column of ones."""

    rows: Sample
    regressors: Regressors
    centre: Float[Array, " d"] | None

    @classmethod
    def own(cls, sample: Sample, intercept: bool) -> "DesignMatrix":
        x, centre = _columns(sample, intercept, trimmed=not passes.in_first_pass())
        return cls(sample, Regressors.own(x), centre)

    @classmethod
    def shared(cls, sample: Sample, intercept: bool) -> "DesignMatrix | None":
        source = small_source(sample)
        if source is None or not can_share(len(source), as_matrix(source.rows.x).shape[1]):
            return None
        return cls(tallied(sample, source), *source.once(_shared_design, intercept))

    def penalties(self, l2: float | Array) -> Float[Array, " columns"]:
        each = jnp.full(self.regressors.x.shape[1], l2, self.regressors.x.dtype)
        return each if self.centre is None else each.at[-1].set(0)

    def model(self, solution: Float[Array, "columns *output"]) -> PyTree:
        if self.centre is None:
            return solution
        w = solution[:-1]
        return w, solution[-1] - jnp.tensordot(self.centre, w, 1, precision="highest")

    def solution(self, model: PyTree) -> Float[Array, " columns"]:
        if self.centre is None:
            return model
        w, b = model
        return jnp.append(w, b + (self.centre * w).sum())


def _columns(
    rows: Sample, intercept: bool, trimmed: bool = False
) -> tuple[Float[Array, "n columns"], Array | None]:
    x = as_matrix(rows.x)
    if not intercept:
        return x, None
    centre = average(x, rows)
    if trimmed:  # a far-out cell's share of the mean would leave its column all but constant
        away = jnp.abs(x - centre)
        near = away <= 2 * average(away, rows)
        centre = average(jnp.where(near, x, 0), rows) / average(near.astype(x.dtype), rows)
    return jnp.pad(x - centre, ((0, 0), (0, 1)), constant_values=1), centre


def _shared_design(rows: Dataset, intercept: bool) -> tuple[Regressors, Array | None]:
    x, centre = _columns(rows, intercept)
    return Regressors.shared(x), centre


def small_source(sample: Sample) -> SourceTable | None:
    """The sample's table, if work on all of it that trials share is less than work on a copy."""
    source = source_of(sample)
    is_small = source is not None and len(source) <= _MOST_ROWS_EACH * len(sample)
    return source if is_small and passes.in_first_pass() else None


def tallied(sample: Sample, source: SourceTable) -> Dataset:
    """The table, weighted by how often the sample holds each row.

    A row of weight 0 can still overflow, so `require` that what comes of these rows is finite.
    """
    table = source.rows
    ids = lookup(source.once(first_twins), sample.ids)  # type: ignore[arg-type]
    each = 1 if sample.present is None else sample.present.astype(jnp.int32)
    zeros = jnp.zeros(len(table), jnp.int32)
    counts = zeros.at[ids].add(each, mode="promise_in_bounds", wrap_negative_indices=False)
    weights = as_float(counts) * (1 if table.weights is None else as_float(table.weights))
    return Dataset(table.x, table.y, weights=stored(weights), domain=sample.domain)


def row_by_row(
    function: Callable[[Features], Float[Array, "n *output"]], rows: Sample
) -> Float[Array, "n *output"]:
    """`function(rows.x)`, for a product of each row with the model."""
    source = source_of(rows)
    if source is None or len(source) > 4 * _MOST_ROWS_EACH * len(rows):
        return function(rows.x)
    return stored(lookup(stored(function(source.rows.x)), rows.ids))  # type: ignore[arg-type]


def first_twins(table: Dataset) -> Int[Array, " rows"]:
    """The first row that equals each. Equal samples then have equal tallies, and round alike."""
    rows = as_matrix((table.x, table.y, table.weights))
    words = lax.bitcast_convert_type(rows.astype(jnp.float32), jnp.uint32)
    salted = random.scramble(random.scramble(words) + lax.iota(jnp.uint32, rows.shape[1]))
    hashes, places = (
        (salted ^ salted >> 15).sum(1, dtype=jnp.uint32),
        lax.iota(jnp.int32, len(rows)),
    )
    ascending, order = lax.sort((hashes, places), num_keys=2)
    first = lookup(order, jnp.searchsorted(ascending, hashes, method="scan"))
    return jnp.where((lookup(rows, first) == rows).all(1), first, places)
