"""A kernel's values between a sample's rows and other rows.

On a table of wide rows they are computed once for all trials, and looked up.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxstab.core.data import Dataset, Sample, as_matrix
from jaxstab.core.source_table import SourceTable, source_of
from jaxstab.kernels import passes
from jaxstab.kernels.fusion import lookup, stored
from jaxstab.kernels.inverse import WIDEST_IN_LANES
from jaxstab.kernels.lanes import one_by_one
from jaxstab.learners.knn.distances import by_feature, in_blocks, is_wide, summed
from jaxstab.learners.linear.design_matrix import first_twins
from jaxstab.tracing import on_accelerator

# Each is exp(−scale·Σ term(aⱼ − bⱼ)/term(bandwidth)).
KERNELS = {"rbf": (jnp.square, 0.5), "laplacian": (jnp.abs, 1.0)}

_MOST_BYTES = 2**28  # of a table's matrix
_MOST_ROWS_EACH = 64  # of the table, for each row of the sample
_PRODUCTS_PER_LOOKUP = 64  # that take as long, where a batch shares the matrix
_FURTHEST = 4  # bandwidths from the centre, within which products of rows lose at most a digit

_dot = functools.partial(jnp.matmul, precision="highest")


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    """Traced numbers cannot be compared, so equal kernels hold the very same bandwidth."""

    name: str
    bandwidth: float | Float[Array, ""]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Kernel):
            return False
        return self.name == other.name and self.bandwidth is other.bandwidth

    def __hash__(self) -> int:
        return hash(self.name)

    def matrix(self, rows: Sample) -> Float[Array, "n n"]:
        if source := _listed(rows, rows):
            return _looked_up(source.once(_of_table, self), rows.ids, rows.ids)
        x = as_matrix(rows.x)
        return self._from(x)(by_feature(x))

    def sums(
        self, rows: Sample, coefficients: Float[Array, "n outputs"], at: Sample
    ) -> Float[Array, "m outputs"]:
        """Σ coefficientsᵢ·k(rowsᵢ, x) at each x."""
        if not (source := _listed(rows, at)):
            values, flipped = self._from(as_matrix(rows.x)), stored(coefficients.T)
            return in_blocks(lambda x: _dot(flipped, values(x)).T, as_matrix(at.x), len(rows))
        table = source.once(_of_table, self)
        if table.size > _PRODUCTS_PER_LOOKUP * len(rows) * len(at):
            return _dot(stored(coefficients.T), _looked_up(table, rows.ids, at.ids)).T
        places = lookup(source.once(first_twins), rows.ids)  # type: ignore[arg-type]
        spread = jax.ops.segment_sum(coefficients, places, len(table))
        return lookup(_dot(spread.T, table).T, at.ids)  # type: ignore[arg-type]

    def _from(self, x: Float[Array, "n d"]) -> Callable[[Array], Float[Array, "n m"]]:
        """The values at probes that are laid out `by_feature`."""
        if self.name != "rbf" or x.shape[1] <= WIDEST_IN_LANES or not passes.in_first_pass():
            columns = by_feature(x)
            return lambda probes: self._by_differences(columns, probes)
        # ‖a‖² + ‖b‖² − 2a·b is far quicker, but cancels. Where only b lies far out, k is all but 0.
        centre = x.mean(0)
        x = stored(x - centre)
        norms = jnp.square(x).sum(1, keepdims=True)
        passes.require(norms <= jnp.square(_FURTHEST * self.bandwidth))

        def by_products(probes: Float[Array, "d m"]) -> Float[Array, "n m"]:
            probes = stored(probes - centre[:, None])
            return self._of(jnp.abs(norms + jnp.square(probes).sum(0) - 2 * _dot(x, probes)))

        return by_products

    def _by_differences(
        self, first: Float[Array, "d n"], second: Float[Array, "d m"]
    ) -> Float[Array, "n m"]:
        return self._of(summed(KERNELS[self.name][0], first, second))

    def _of(self, distances: Float[Array, "n m"]) -> Float[Array, "n m"]:
        term, scale = KERNELS[self.name]
        rate = scale / term(jnp.asarray(self.bandwidth, distances.dtype))
        # Held finite, so that equal rows have the value 1 under any bandwidth.
        return stored(jnp.exp(-jnp.minimum(rate, jnp.finfo(rate.dtype).max) * distances))


def _listed(rows: Sample, at: Sample) -> SourceTable | None:
    """The table of both, if looking its values up is quicker than computing them."""
    source, x = source_of(rows, at), as_matrix(rows.x)
    # Its matrix is made in the trace that drew from it, where an inner one's bandwidth is unknown.
    is_own = passes.in_first_pass() and any(each is source for _, each in passes.source_tables())
    if source is None or not is_own or not is_wide(x.shape[1]):
        return None
    fits = len(source) ** 2 * x.dtype.itemsize <= _MOST_BYTES
    return source if fits and len(source) <= _MOST_ROWS_EACH * len(x) else None


def _of_table(table: Dataset, kernel: Kernel) -> Float[Array, "table table"]:
    x = as_matrix(table.x)
    columns = by_feature(x)
    return in_blocks(lambda block: kernel._by_differences(block, columns), x, len(x))


def _looked_up(
    table: Float[Array, "table table"], *ids: Int[Array, " _"] | None
) -> Float[Array, "n m"]:
    def part(table: Array, rows: Int[Array, " n"], columns: Int[Array, " m"]) -> Array:
        if on_accelerator():
            return table.at[rows[:, None], columns].get(mode="promise_in_bounds")
        # A copy of the whole row is read in order, and so comes from memory far sooner.
        return lax.map(lambda row: lookup(stored(lookup(table, row)), columns), rows)

    return stored(one_by_one(part)(table, *ids))
