"""Samples of a small table as weights on all its rows. Trials then share each matrix product."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxstab.core import random
from jaxstab.core.data import Dataset, Features, Sample, as_matrix
from jaxstab.core.source_table import SourceTable, source_of
from jaxstab.core.trees import as_float
from jaxstab.kernels import passes
from jaxstab.kernels.fusion import lookup, stored

_MOST_ROWS_EACH = 4  # of the table, for each row of the sample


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
    ids = lookup(source.once(_first_twins), sample.ids)  # type: ignore[arg-type]
    counts = jnp.zeros(len(table), jnp.int32).at[ids].add(1, mode="promise_in_bounds")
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


def _first_twins(table: Dataset) -> Int[Array, " rows"]:
    """The first row that equals each. Equal samples then have equal tallies, and round alike."""
    rows = as_matrix((table.x, table.y, table.weights))
    words = lax.bitcast_convert_type(rows.astype(jnp.float32), jnp.uint32)
    salted = random.scramble(random.scramble(words) + lax.iota(jnp.uint32, rows.shape[1]))
    hashes, places = (
        (salted ^ salted >> 15).sum(1, dtype=jnp.uint32),
        lax.iota(jnp.int32, len(rows)),
    )
    hashes, order = lax.sort((hashes, places), num_keys=2)
    run_starts = lax.cummax(jnp.where(hashes != jnp.roll(hashes, 1), places, 0))
    first = places.at[order].set(order[run_starts])
    return jnp.where((rows[first] == rows).all(1), first, places)
