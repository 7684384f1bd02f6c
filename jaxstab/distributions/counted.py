"""The shortcut for independent bits: draw each feature's count, and rows only on demand."""

import dataclasses
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jaxstab.core import random, sizes
from jaxstab.core.data import Dataset, Sample
from jaxstab.core.distribution import Part, Reordered
from jaxstab.kernels.binomial import Counts
from jaxstab.kernels.fusion import stored, stored_pair
from jaxstab.tracing import on_accelerator, working_float

_WIDE = 32  # features


class CountedBits(Sample):
    """n binary rows with fair labels, known by each feature's number of ones.

    Given its count, a column of independent bits is a uniformly random arrangement. So the rows
    exist, agree with the counts, and can each be read without building the others.

    Attributes:
        anchor: The row that needs no shuffle. Each column's is rotated so that this row's rank is
            drawn directly, which leaves the arrangement uniform.
    """

    counts: Int[Array, " d"]
    key: PRNGKeyArray
    n: int = eqx.field(static=True)
    anchor: Int[Array, "1"]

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
        n, d = self.n, len(self.counts)

        def shuffle(_: tuple) -> tuple[Array, Array]:
            keys = jax.vmap(lambda feature: random.fold(self.key, feature))(lax.iota(jnp.uint32, d))
            ranks = _ranks(keys, n, jnp.concatenate([self.anchor, rows]))
            return jnp.bool_(False), (ranks[0] - ranks[1:]) % n

        # A loop of one turn or none, since under `vmap` a branch computes both of its sides.
        start = (rows != self.anchor).any(), jnp.zeros((len(rows), d), jnp.int32)
        _, behind = lax.while_loop(lambda state: state[0], shuffle, start)
        ranks = random.integers(self.key, (d,), n, stream=2) - behind
        return (self.counts > jnp.where(ranks < 0, ranks + n, ranks)).astype(working_float())

    def _labels(self, rows: Int[Array, " m"]) -> Float[Array, " m"]:
        bits, _ = random.threefry(self.key, rows.astype(jnp.uint32), stream=1)
        return (bits >> 31).astype(working_float())


class CountsFirst(Reordered):
    """`plain`, with its training samples drawn as d binomial counts."""

    binomial: Counts
    d: int = eqx.field(static=True)
    _counts: ClassVar = True

    def sample(self, key: PRNGKeyArray, n: sizes.Count) -> CountedBits:
        counts, size = self.binomial.sample(key, (self.d,)), None if isinstance(n, int) else n
        return CountedBits(counts, key, sizes.most(n), jnp.zeros(1, jnp.int32), _size=size)

    def deal(self, key: PRNGKeyArray, part: Part) -> Sample:
        if not isinstance(rows := super().deal(key, part), CountedBits):
            return rows
        # The row that a perturbation of one random row will edit. The law is the same for any.
        anchor = random.integers(random.role_key(key, random.Role.PERTURBATION), (1,), part.size)
        return dataclasses.replace(rows, anchor=anchor)


def _ranks(keys: Shaped[Array, " d"], n: int, rows: Int[Array, " m"]) -> Int[Array, "m d"]:
    """`random.shuffled` under each key. With the keys on the last axis, a CPU vectorises it."""
    if len(keys) < _WIDE or on_accelerator():
        return jax.vmap(lambda key: random.shuffled(key, n, rows))(keys).T

    def two_rounds(entries: Array, pair: Array) -> tuple[Array, None]:
        for odd, salt in enumerate(stored_pair(*random.threefry(keys, pair, stream=1))):
            partners = stored(random._scaled(*random.threefry(keys, 2 * pair + odd), n)) - entries
            partners = jnp.where(partners < 0, partners + n, partners)
            coin = random.scramble(jnp.maximum(entries, partners).astype(jnp.uint32) ^ salt) >> 31
            entries = stored(jnp.where(coin == 1, partners, entries))
        return entries, None

    start = jnp.broadcast_to(rows.astype(jnp.int32)[:, None], (len(rows), len(keys)))
    return lax.scan(two_rounds, start, lax.iota(jnp.uint32, n.bit_length() + 12))[0]
