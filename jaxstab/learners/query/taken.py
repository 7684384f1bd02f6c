"""A few rows of a sample whose columns are dear: built only at the features that are read."""

from typing import Protocol

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxstab.core.data import Dataset
from jaxstab.core.source_table import origin_of, tied
from jaxstab.kernels.fusion import lookup, short_sum
from jaxstab.kernels.masks import fold_marked, group_for
from jaxstab.learners.query.capacity import Crowd
from jaxstab.learners.query.votes import Band, agreements, votes

_MOST_ROWS = 32


class Source(Protocol):
    """What the rows were taken from."""

    @property
    def crowd(self) -> Crowd: ...

    def entries(self, rows: Int[Array, " m"], features: Int[Array, " k"]) -> Bool[Array, "m k"]: ...


class TakenBits(Dataset):
    """Some rows of a source. The compiler drops `x` if nothing but these summaries is read.

    It is tied to the source and the rows' positions there. A copy is not, and is a plain dataset.
    """

    @classmethod
    def of(cls, plain: Dataset, source: Source, rows: Int[Array, " m"]) -> Dataset:
        """`plain`, which holds these rows of `source`. Many rows are better built whole."""
        if len(rows) > _MOST_ROWS:
            return plain
        return tied(cls(plain.x, plain.y, domain=plain.domain), (source, rows))

    def magnitude(self) -> Float[Array, ""]:
        if origin_of(self) is None:
            return super().magnitude()
        return Dataset((), self.y, intact=self.intact).magnitude()

    def agreements_among(self, band: Band, counts: Int[Array, " d"]) -> Int[Array, " d"]:
        if (origin := origin_of(self)) is None:
            return agreements(self)
        (source, rows), d = origin, len(counts)

        def fill(found: Array, features: Array, real: Array) -> Array:
            agree = source.entries(rows, features) == self.y[:, None]
            places = jnp.where(real, features, d)
            return found.at[places].set(agree.sum(0, dtype=jnp.uint8), mode="drop")

        found, room = jnp.zeros(d, jnp.uint8), source.crowd.within(band)
        return fold_marked(fill, found, band.holds(counts), group_for(d), room).astype(jnp.int32)

    def votes(self, voters: Bool[Array, " d"]) -> Int[Array, " m"]:
        return self._votes(voters[None], 0)[0]

    def paired_votes(self, voters: Bool[Array, "2 d"], edited: int) -> Int[Array, "2 m"]:
        return self._votes(voters, edited)

    def _votes(self, each: Bool[Array, "models d"], edited: int) -> Int[Array, "models m"]:
        if (origin := origin_of(self)) is None:
            return jnp.stack([votes(Dataset(self.x), voters) for voters in each])
        source, rows = origin

        def add(counts: Array, features: Array, real: Array) -> Array:
            voting = jnp.stack([real & lookup(mask, features) for mask in each])
            ones = voting[:, None] & source.entries(rows, features)
            return counts + short_sum(ones.astype(jnp.int32), 2)

        counts, group = jnp.zeros((len(each), len(self)), jnp.int32), group_for(each.shape[1])
        return fold_marked(add, counts, each.any(0), group, source.crowd.voters(edited))
