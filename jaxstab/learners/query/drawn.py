"""Independent bits, of which any column can be drawn without the others."""

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt32

from jaxstab.core import random
from jaxstab.core.data import Dataset
from jaxstab.learners.query.bits import bernoulli_words, votes_of_columns
from jaxstab.learners.query.capacity import Crowd
from jaxstab.learners.query.packed import PackedBits
from jaxstab.learners.query.taken import TakenBits

_NOISE, _IF_ONE, _IF_ZERO = 1, 2, 3  # streams
_NARROW = 256  # features, which are quicker to draw than to choose among


class Columns(eqx.Module):
    """The features of `RandomBits` in one draw. The first `planted` follow the labels."""

    key: PRNGKeyArray
    labels: UInt32[Array, " words"]
    p: float
    signal: float
    d: int = eqx.field(static=True)
    planted: int = eqx.field(static=True)

    @classmethod
    def of(
        cls, key: PRNGKeyArray, n: int, p: float, signal: float, d: int, planted: int
    ) -> "Columns":
        return cls(key, random.bits(key, (-(-n // 32),)), p, signal, d, planted)

    def whole(self) -> UInt32[Array, "words d"]:
        runs = [self._informative(None)] if self.planted else []
        if self.planted < self.d:
            runs.append(self._noise(None))
        return jnp.concatenate(runs, axis=1)

    def at(self, features: Int[Array, " m"]) -> UInt32[Array, "words m"]:
        """`whole()[:, features]`."""
        if self.planted == self.d:
            return self._informative(features)
        noise = self._noise(features - self.planted)
        if not self.planted:
            return noise
        return jnp.where(features < self.planted, self._informative(features), noise)

    def _noise(self, features: Int[Array, " m"] | None) -> UInt32[Array, "words m"]:
        shape = len(self.labels), self.d - self.planted
        return bernoulli_words(self.key, shape, self.p, _NOISE, features)

    def _informative(self, features: Int[Array, " m"] | None) -> UInt32[Array, "words m"]:
        shape, positive = (len(self.labels), self.planted), self.labels[:, None]
        high, low = self.p + self.signal, jnp.maximum(self.p - self.signal, 0)
        if_one = bernoulli_words(self.key, shape, high, _IF_ONE, features)
        if_zero = bernoulli_words(self.key, shape, low, _IF_ZERO, features)
        return (positive & if_one) | (~positive & if_zero)


class ScoredBits(PackedBits):
    """Rows that a model meets once. If only votes are read, only the voters' columns are drawn."""

    columns: Columns

    def _votes(self, voters: Bool[Array, "*votes d"], edited: int) -> Int[Array, "*votes n"]:
        if self.columns.d <= _NARROW:
            return super()._votes(voters, edited)
        return votes_of_columns(self.columns.at, voters, self.n, self._room(edited))

    def _room(self, edited: int) -> int | None:
        return None


class CrowdedBits(ScoredBits):
    """The same, where the number of voters is roughly known."""

    crowd: Crowd = eqx.field(static=True)

    def dense(self) -> Dataset:
        return TakenBits.of(super().dense(), self, lax.iota(jnp.int32, self.n))

    def entries(self, rows: Int[Array, " m"], features: Int[Array, " k"]) -> Bool[Array, "m k"]:
        """`x[rows][:, features] == 1`."""
        return PackedBits(self.columns.at(features), self.labels, self.n).take(rows).x == 1

    def _room(self, edited: int) -> int | None:
        return self.crowd.voters(edited)
