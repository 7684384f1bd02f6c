"""A kernel's values between a sample's rows and other rows.

On a table of wide rows they are computed once for all trials, and looked up.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from jaxstab.core.data import Dataset, Sample, as_matrix
from jaxstab.core.source_table import SourceTable, source_of
from jaxstab.kernels import passes
from jaxstab.kernels.fusion import dot, lookup, stored
from jaxstab.kernels.inverse import WIDEST_IN_LANES
from jaxstab.kernels.lanes import one_by_one
from jaxstab.learners.knn.distances import by_feature, in_blocks, is_wide, summed
from jaxstab.tracing import on_accelerator

Table = Float[Array, "table table"]

# Each is exp(−scale·Σ term(aⱼ − bⱼ)/term(bandwidth)).
KERNELS = {"rbf": (jnp.square, 0.5), "laplacian": (jnp.abs, 1.0)}

_MOST_BYTES = 2**28  # of a table's matrix
_MOST_ROWS_EACH = 64  # of the table, for each row of the sample
_ROWS_AT_ONCE = 4
_FURTHEST = 4  # bandwidths from the centre, within which products of rows lose at most a digit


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

    def matrix(self, rows: Sample) -> Partial:
        """A function that gives it, so that a solver can make it just before it is read."""
        if source := _listed(rows, rows):
            return Partial(one_by_one(_part_of), source.once(_of_table, self), rows.ids)
        x = as_matrix(rows.x)
        return Partial(jnp.asarray, self._from(x)(by_feature(x)))

    def sums(
        self, rows: Sample, coefficients: Float[Array, "n outputs"], at: Sample
    ) -> Float[Array, "m outputs"]:
        """Σ coefficientsᵢ·k(rowsᵢ, x) at each x."""
        if not (source := _listed(rows, at)):
            values, flipped = self._from(as_matrix(rows.x)), stored(coefficients.T)
            return in_blocks(lambda x: dot(flipped, values(x)).T, as_matrix(at.x), len(rows))
        sums = one_by_one(_sums_over)(source.once(_of_table, self), rows.ids, coefficients)
        return lookup(stored(sums).T, at.ids)  # type: ignore[arg-type]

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
            return self._of(jnp.abs(norms + jnp.square(probes).sum(0) - 2 * dot(x, probes)))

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


def _of_table(table: Dataset, kernel: Kernel) -> Table:
    x = as_matrix(table.x)
    columns = by_feature(x)
    return in_blocks(lambda block: kernel._by_differences(block, columns), x, len(x))


def _part_of(table: Table, ids: Int[Array, " n"]) -> Float[Array, "n n"]:
    def of_some(rows: Int[Array, " few"]) -> Float[Array, "few n"]:
        # Copies of whole rows are read in order, and so come from memory far sooner.
        copies = stored(jnp.stack([lookup(table, row) for row in rows]))
        return jax.vmap(lookup, (0, None))(copies, ids)

    if on_accelerator():
        return stored(table.at[ids[:, None], ids].get(mode="promise_in_bounds"))
    groups = jnp.pad(ids, (0, -len(ids) % _ROWS_AT_ONCE)).reshape(-1, _ROWS_AT_ONCE)
    return lax.collapse(lax.map(of_some, groups), 0, 2)[: len(ids)]


def _sums_over(
    table: Table, ids: Int[Array, " n"], coefficients: Float[Array, "n outputs"]
) -> Float[Array, "outputs table"]:
    def add(total: Array, term: tuple[Array, Array]) -> tuple[Array, None]:
        return total + term[0][:, None] * lookup(table, term[1]), None

    if on_accelerator():
        return dot(coefficients.T, lookup(table, ids))
    zeros = jnp.zeros((coefficients.shape[1], len(table)), table.dtype)
    # In a loop no row is copied.
    return lax.scan(add, zeros, (coefficients, ids), unroll=2 * _ROWS_AT_ONCE)[0]
