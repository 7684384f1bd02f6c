"""The shortcut for fair bits: draw which features look promising, and columns only on demand.

The Query learner keeps one feature in forty of pure noise, and reads the rows of those alone.
"""

import itertools

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxstab.core import random
from jaxstab.core.data import Dataset, Sample
from jaxstab.core.distribution import Part, Reordered
from jaxstab.kernels.binomial import Counts, binomial, count_by, split_binomial
from jaxstab.kernels.fusion import lookup, stored, stored_on_cpu
from jaxstab.learners.query import subsets
from jaxstab.learners.query.bits import votes_of_columns
from jaxstab.learners.query.samples import (
    BufferedBits,
    Buffers,
    PackedBits,
    ScoredBits,
    TakenBits,
)
from jaxstab.learners.query.votes import promising_count

_LABELS, _COUNTS, _MARKS, _COLUMNS = 0, 1, 2, 4  # streams; a group of features adds its number


class FeatureGroup(eqx.Module):
    """Features that each equal the label with one chance, independently in every row.

    Attributes:
        per_block: The law of how many features in a block are promising.
        below: The law of a feature's agreements if it is not promising,
        above: and if it is.
    """

    length: int = eqx.field(static=True)
    per_block: Counts
    below: Counts
    above: Counts

    @classmethod
    def of(cls, length: int, n: int, chance: float) -> "FeatureGroup":
        share, below, above = split_binomial(n, chance, promising_count(n))
        return cls(length, binomial(subsets.BLOCK, share), below, above)


class PromisingBits(Sample):
    """n binary rows, known by their labels and by which features are promising.

    A feature's agreements follow their law given that mark. Given their number, the rows in which
    it agrees are a uniformly random set. So the rows exist, and each column can be built alone.
    """

    marks: Bool[Array, " d"]
    labels: UInt32[Array, " words"]
    feature_groups: tuple[FeatureGroup, ...]
    key: PRNGKeyArray
    capacities: Buffers = eqx.field(static=True)

    @property
    def n(self) -> int:
        return self.capacities.n

    def __len__(self) -> int:
        return self.n

    @property
    def x(self) -> Float[Array, "n d"]:
        return self._packed().x

    @property
    def y(self) -> Float[Array, " n"]:
        return PackedBits(self.labels[:, None], self.labels, self.n).y

    def take(self, rows: Int[Array, " m"]) -> Dataset:
        return TakenBits.of(self._packed().take(rows), self, rows)

    def entries(self, rows: Int[Array, " m"], features: Int[Array, " k"]) -> Bool[Array, "m k"]:
        """`x[rows][:, features] == 1`."""
        sizes = self._agreements(features, lookup(self.marks, features))
        agree = subsets.members(self.key, features, sizes, self.n, _COLUMNS, rows)
        return agree == (lookup(self.y, rows) == 1)[:, None]

    def magnitude(self) -> Float[Array, ""]:
        return jnp.float32(1)

    def agreements(self) -> Int[Array, " d"]:
        return self._agreements(lax.iota(jnp.int32, len(self.marks)), self.marks)

    def promising(self) -> Bool[Array, " d"]:
        return self.marks

    def votes(self, voters: Bool[Array, " d"]) -> Int[Array, " n"]:
        return votes_of_columns(self._columns, voters, self.n, self.capacities.voters())

    def _packed(self) -> PackedBits:
        columns = self._columns(lax.iota(jnp.int32, len(self.marks)))
        return PackedBits(columns, self.labels, self.n, domain=self.domain)

    def _agreements(self, features: Int[Array, " m"], marks: Bool[Array, " m"]) -> Int[Array, " m"]:
        bits = stored_on_cpu(random.threefry(self.key, features.astype(jnp.uint32), _COUNTS)[0])
        laws, which = (
            [law for group in self.feature_groups for law in (group.below, group.above)],
            jnp.int32(marks),
        )
        for start in itertools.accumulate(group.length for group in self.feature_groups[:-1]):
            which += 2 * jnp.int32(features >= start)
        return count_by(laws, which, bits)

    def _columns(self, features: Int[Array, " m"]) -> UInt32[Array, "words m"]:
        sizes = self._agreements(features, lookup(self.marks, features))
        agreeing = subsets.of_sizes(self.key, features, sizes, self.n, _COLUMNS)
        return ~(agreeing ^ self.labels[:, None])


class PromisingFirst(Reordered):
    """`plain`, whose features come in one or two groups, with the promising ones drawn first."""

    feature_groups: tuple[FeatureGroup, ...]
    capacities: Buffers = eqx.field(static=True)

    def deal(self, key: PRNGKeyArray, part: Part) -> Sample:
        # As a constant and no longer an argument, p = ½ needs no loop over its digits.
        fair = eqx.tree_at(lambda shortcut: shortcut.plain.p, self, 0.5)
        rows = Reordered.deal(fair, key, part)
        if isinstance(rows, ScoredBits):
            return BufferedBits(rows.features, rows.labels, rows.n, rows.columns, self.capacities)
        return rows

    def sample(self, key: PRNGKeyArray, n: int) -> PromisingBits:
        marks = [
            subsets.independent(key, group.per_block, group.length, _MARKS + number)
            for number, group in enumerate(self.feature_groups)
        ]
        labels = random.bits(key, (-(-n // 32),), _LABELS)
        return PromisingBits(
            stored(jnp.concatenate(marks)), labels, self.feature_groups, key, self.capacities
        )
