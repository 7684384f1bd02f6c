"""k-NN at the rows of the table that its sample came from, where that is quicker than a search."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float

from jaxstab.core.data import Dataset, Sample, as_matrix
from jaxstab.core.source_table import SourceTable, source_of
from jaxstab.kernels import passes
from jaxstab.kernels.fusion import lookup, stored
from jaxstab.learners.knn import sorted_lists

_MOST_SEARCHES = 256  # of one trial's size, that sorting the table may cost


class TableVotes(NamedTuple):
    """One sample's vote at every row of its table. What nothing reads is never computed.

    Attributes:
        fewest: The number of probes from which these votes cost less than a search.
    """

    k: int
    source: SourceTable
    votes: Float[Array, "table *output"]
    sure: Bool[Array, " table"]
    fewest: float

    @classmethod
    def of(cls, k: int, sample: Sample) -> "TableVotes | None":
        if (source := source_of(sample)) is None or not passes.in_first_pass():
            return None
        n, table, d = len(sample), *as_matrix(source.rows.x).shape
        length, copies = sorted_lists.Sizes.of(k, n, table, source.distinct)
        # In comparisons of one key. The training rows and the test rows share one walk.
        walk, search = table * length * copies * (min(k, 18) + 4), n * (d / 4 + 8)
        fewest = max(walk / search / 2, table**2 / n / _MOST_SEARCHES)
        if fewest > min(table, max(1024, 4 * n)) or length.bit_length() + n.bit_length() > 31:
            return None
        rows, nearest = source.rows.within(sample.domain), source.once(_sorted, length)
        votes = sorted_lists.vote(k, nearest, rows.targets(), rows.weights, sample.ids, copies)  # type: ignore[arg-type]
        return cls(k, source, *votes, fewest)

    def at(self, rows: Sample) -> Float[Array, "m *output"] | None:
        if (
            source_of(rows) is not self.source
            or len(rows) < self.fewest
            or not passes.in_first_pass()
        ):
            return None
        passes.require(self.sure)
        return stored(lookup(self.votes, rows.ids))  # type: ignore[arg-type]


def _sorted(rows: Dataset, length: int) -> sorted_lists.Lists:
    return sorted_lists.Lists.of(as_matrix(rows.x), length)
