"""Samples of bits that are stored compactly, and build only the columns that are read."""

import math
from typing import NamedTuple, Protocol

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxstab.core import random
from jaxstab.core.data import Dataset, Sample
from jaxstab.core.source_table import origin_of, tied
from jaxstab.kernels.fusion import lookup, short_sum
from jaxstab.kernels.masks import fold_marked, group_for
from jaxstab.learners.query.bits import bernoulli_bits, sums_of_marked, votes_of_columns
from jaxstab.learners.query.votes import Band, agreements, promising_count, votes
from jaxstab.tracing import on_accelerator, working_float

# Deviations to spare. A trial that overflows takes a second pass, which must first be compiled.
_SPARE_ON_CPU, _SPARE_ON_ACCELERATOR = 4.5, 5
_MOST_ROWS = 32
_NOISE, _IF_ONE, _IF_ZERO = 1, 2, 3  # streams
_NARROW = 256  # features, which are quicker to draw than to choose among


class Buffers(NamedTuple):
    """How many features a buffer must hold, for n rows. It holds all that carry a signal.

    A capacity is seldom exceeded. It is None if it would be a large share of all the features.
    """

    n: int
    planted: int
    noise: int

    def voters(self, edited: int = 0) -> int | None:
        """For those that the model keeps, or that of a sample which differs in `edited` rows."""
        needed = promising_count(self.n)
        kept = _reaching(self.n, needed)
        # Another feature is kept only if it is near, and disagreed in some row that left.
        near = _reaching(self.n, needed - edited) - kept
        return self._capacity(kept + min(kept, near * (1 - 0.5**edited)))

    def within(self, band: Band) -> int | None:
        return self._capacity(_reaching(band.rows, band.low) - _reaching(band.rows, band.high))

    def _capacity(self, share: float) -> int | None:
        mean = share * self.noise
        if not on_accelerator() and 4 * self.planted > mean:  # a core pays for idle slots
            return None
        spare = _SPARE_ON_ACCELERATOR if on_accelerator() else _SPARE_ON_CPU
        capacity = self.planted + mean + spare * (math.sqrt(mean) + 1)
        return 16 * math.ceil(capacity / 16) if 4 * capacity <= self.planted + self.noise else None


def _reaching(rows: int, count: int) -> float:
    """The chance that a feature of noise equals the label in at least `count` rows."""
    return float(scipy.special.bdtrc(min(count - 1, rows), rows, 0.5)) if count > 0 else 1.0


class PackedBits(Sample):
    """Binary rows stored 32 to a word, and summarised without unpacking.

    Row i is bit i mod 32 of word i // 32. The bits beyond row n − 1 are arbitrary.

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


class BitSource(Protocol):
    """What the rows were taken from."""

    @property
    def capacities(self) -> Buffers: ...

    def entries(self, rows: Int[Array, " m"], features: Int[Array, " k"]) -> Bool[Array, "m k"]: ...


class TakenBits(Dataset):
    """A few rows of a source, built only at the features that are read.

    The compiler drops `x` if nothing but these summaries is read. The sample is tied to the
    source and the rows' positions there. A copy is not, and is a plain dataset.
    """

    @classmethod
    def of(cls, plain: Dataset, source: BitSource, rows: Int[Array, " m"]) -> Dataset:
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

        found, capacity = jnp.zeros(d, jnp.uint8), source.capacities.within(band)
        return fold_marked(fill, found, band.holds(counts), group_for(d), capacity).astype(
            jnp.int32
        )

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
        return fold_marked(add, counts, each.any(0), group, source.capacities.voters(edited))


class BitColumns(eqx.Module):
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
    ) -> "BitColumns":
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
        return bernoulli_bits(self.key, shape, self.p, _NOISE, features)

    def _informative(self, features: Int[Array, " m"] | None) -> UInt32[Array, "words m"]:
        shape, positive = (len(self.labels), self.planted), self.labels[:, None]
        high, low = self.p + self.signal, jnp.maximum(self.p - self.signal, 0)
        if_one = bernoulli_bits(self.key, shape, high, _IF_ONE, features)
        if_zero = bernoulli_bits(self.key, shape, low, _IF_ZERO, features)
        return (positive & if_one) | (~positive & if_zero)


class ScoredBits(PackedBits):
    """Rows that a model meets once. If only votes are read, only the voters' columns are drawn."""

    columns: BitColumns

    def _votes(self, voters: Bool[Array, "*votes d"], edited: int) -> Int[Array, "*votes n"]:
        if self.columns.d <= _NARROW:
            return super()._votes(voters, edited)
        return votes_of_columns(self.columns.at, voters, self.n, self._capacity(edited))

    def _capacity(self, edited: int) -> int | None:
        return None


class BufferedBits(ScoredBits):
    """The same, where the number of voters is roughly known."""

    capacities: Buffers = eqx.field(static=True)

    def dense(self) -> Dataset:
        return TakenBits.of(super().dense(), self, lax.iota(jnp.int32, self.n))

    def entries(self, rows: Int[Array, " m"], features: Int[Array, " k"]) -> Bool[Array, "m k"]:
        """`x[rows][:, features] == 1`."""
        return PackedBits(self.columns.at(features), self.labels, self.n).take(rows).x == 1

    def _capacity(self, edited: int) -> int | None:
        return self.capacities.voters(edited)
