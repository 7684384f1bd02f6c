"""A sample as the design of a linear fit: its own rows, or weights on the table's."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxstab.core.data import Dataset, Sample, as_matrix, average
from jaxstab.kernels.design import Design, can_share
from jaxstab.learners.linear.table_weights import small_source, tallied


class Laid(NamedTuple):
    """Rows and their design. With an intercept that is x − centre, and then a column of ones."""

    rows: Sample
    design: Design
    centre: Float[Array, " d"] | None

    @classmethod
    def own(cls, sample: Sample, intercept: bool) -> "Laid":
        x, centre = _columns(sample, intercept)
        return cls(sample, Design.own(x), centre)

    @classmethod
    def shared(cls, sample: Sample, intercept: bool) -> "Laid | None":
        source = small_source(sample)
        if source is None or not can_share(len(source), as_matrix(source.rows.x).shape[1]):
            return None
        return cls(tallied(sample, source), *source.once(_shared_design, intercept))

    def penalties(self, l2: float | Array) -> Float[Array, " columns"]:
        each = jnp.full(self.design.x.shape[1], l2, self.design.x.dtype)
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


def _columns(rows: Sample, intercept: bool) -> tuple[Float[Array, "n columns"], Array | None]:
    x = as_matrix(rows.x)
    if not intercept:
        return x, None
    centre = average(x, rows)
    return jnp.pad(x - centre, ((0, 0), (0, 1)), constant_values=1), centre


def _shared_design(rows: Dataset, intercept: bool) -> tuple[Design, Array | None]:
    x, centre = _columns(rows, intercept)
    return Design.shared(x), centre
