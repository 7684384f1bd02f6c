"""Binary rows stored 32 to a word, and summarised without unpacking."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxstab.core.data import Dataset, Sample
from jaxstab.learners.query.bits import sums_of_marked
from jaxstab.tracing import working_float


class PackedBits(Sample):
    """Row i is bit i mod 32 of word i // 32. The bits beyond row n − 1 are arbitrary.

    Attributes:
        features: One column of words per feature.
        labels: The labels' words.
    """

    features: UInt32[Array, "words d"]
    labels: UInt32[Array, " words"]
    n: int = eqx.field(static=True)

    def __len__(self) -> int:
        return self.n

    @property
    def x(self) -> Float[Array, "n d"]:
        return self._unpack(self.features)

    @property
    def y(self) -> Float[Array, " n"]:
        return self._unpack(self.labels[:, None])[:, 0]

    def take(self, rows: Int[Array, " m"]) -> Dataset:
        word, bit = rows // 32, (rows % 32).astype(jnp.uint32)
        x, y = (self.features[word] >> bit[:, None]) & 1, (self.labels[word] >> bit) & 1
        return Dataset(x.astype(working_float()), y.astype(working_float()), domain=self.domain)

    def magnitude(self) -> Float[Array, ""]:
        return jnp.float32(1)

    def feature_sums(self) -> Int[Array, " d"]:
        return self._count_ones(self.features)

    def agreements(self) -> Int[Array, " d"]:
        return self._count_ones(~(self.features ^ self.labels[:, None]))

    def votes(self, voters: Bool[Array, " d"]) -> Int[Array, " n"]:
        return self._votes(voters, 0)

    def paired_votes(self, voters: Bool[Array, "2 d"], edited: int) -> Int[Array, "2 n"]:
        return self._votes(voters, edited)

    def _votes(self, voters: Bool[Array, "*votes d"], edited: int) -> Int[Array, "*votes n"]:
        return sums_of_marked(self.features, voters, self.n)

    def _count_ones(self, words: UInt32[Array, "words d"]) -> Int[Array, " d"]:
        if self.n % 32:
            is_last = lax.iota(jnp.int32, len(words))[:, None] == len(words) - 1
            words = jnp.where(is_last, words & np.uint32(2 ** (self.n % 32) - 1), words)
        return lax.population_count(words).sum(0, dtype=jnp.int32)

    def _unpack(self, words: UInt32[Array, "words d"]) -> Float[Array, "n d"]:
        rows = (words[:, None] >> lax.iota(jnp.uint32, 32)[:, None]) & 1
        return rows.reshape(-1, words.shape[1])[: self.n].astype(working_float())
