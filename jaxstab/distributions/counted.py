"""The shortcut for independent bits: draw each feature's count, and rows only on demand."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxstab.core import random
from jaxstab.core.data import Dataset, Sample
from jaxstab.core.distribution import Reordered
from jaxstab.core.scope import working_float
from jaxstab.kernels.binomial import Counts


class CountedBits(Sample):
    """n binary rows with fair labels, known by each feature's number of ones.

    Given its count, a column of independent bits is a uniformly random arrangement. So the rows
    exist, agree with the counts, and can each be read without building the others.
    """

    counts: Int[Array, " d"]
    key: PRNGKeyArray
    n: int = eqx.field(static=True)

    def __len__(self) -> int:
        return self.n

    @property
    def x(self) -> Float[Array, "n d"]:
        return self._features(lax.iota(jnp.int32, self.n))

    @property
    def y(self) -> Float[Array, " n"]:
        return self._labels(lax.iota(jnp.int32, self.n))

    def take(self, rows: Int[Array, " m"]) -> Dataset:
        return Dataset(self._features(rows), self._labels(rows), domain=self.domain)

    def magnitude(self) -> Float[Array, ""]:
        return jnp.float32(1)

    def feature_sums(self) -> Int[Array, " d"]:
        return self.counts

    def _features(self, rows: Int[Array, " m"]) -> Float[Array, "m d"]:
        def ranks(feature: Array) -> Array:
            return random.shuffled(random.fold(self.key, feature), self.n, rows)

        features = lax.iota(jnp.uint32, len(self.counts))
        return (self.counts > jax.vmap(ranks)(features).T).astype(working_float())

    def _labels(self, rows: Int[Array, " m"]) -> Float[Array, " m"]:
        words, _ = random.threefry(self.key, rows.astype(jnp.uint32), stream=1)
        return (words >> 31).astype(working_float())


class CountsFirst(Reordered):
    """`plain`, with its training samples drawn as d binomial counts."""

    binomial: Counts
    d: int = eqx.field(static=True)

    def sample(self, key: PRNGKeyArray, n: int) -> CountedBits:
        return CountedBits(self.binomial.sample(key, (self.d,)), key, n)
