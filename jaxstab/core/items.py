"""Samples of items, for algorithms that read only how often each occurs."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jaxstab.core import random
from jaxstab.core.data import Dataset, Sample, divisor, flatten_rows, size_of
from jaxstab.core.trees import as_float

STATISTIC = "item_counts"


class CountedItems(Sample):
    """n rows of one item each, known by how often each of 0, 1, 2, … occurs.

    Given the counts, the rows are a uniformly random arrangement, and each can be read by itself.
    """

    counts: Int[Array, " items"]
    key: PRNGKeyArray
    n: int = eqx.field(static=True)

    def __len__(self) -> int:
        return self.n

    @property
    def x(self) -> Int[Array, "n 1"]:
        return self.take(lax.iota(jnp.int32, self.n)).x

    @property
    def y(self) -> None:
        return None

    def take(self, rows: Int[Array, " m"]) -> Dataset:
        ranks = random.shuffled(self.key, self.n, rows)
        items = jnp.searchsorted(jnp.cumsum(self.counts), ranks, side="right")
        return Dataset(items.astype(jnp.int32)[:, None], domain=self.domain)

    def magnitude(self) -> Float[Array, ""]:
        return as_float(jnp.where(self.counts > 0, self._items, 0).max(initial=1))

    def feature_sums(self) -> Shaped[Array, " 1"]:
        if len(self.counts) == 2:
            return self.counts[1:]
        return (as_float(self.counts) * as_float(self._items)).sum(keepdims=True)

    @property
    def _items(self) -> Int[Array, " items"]:
        return lax.iota(jnp.int32, len(self.counts))


def condensed(sample: Sample) -> Sample:
    """Rows with the same weighted means as `sample`: one per item, if it is known by its counts."""
    if not isinstance(sample, CountedItems):
        return sample
    return Dataset(sample._items[:, None], weights=sample.counts, domain=sample.domain)


def item_shares(sample: Sample) -> tuple[Shaped[Array, " m"], Float[Array, " m"]]:
    """The items of a sample of one column, ascending, and the share of the rows that each has.

    The arrays have a fixed length, so an item may be listed again, with a share of 0. Shares follow
    the rows' weights. A learner that reads nothing else may declare `statistic="item_counts"`, and
    `Categorical` then draws the counts alone.

    Args:
        sample: Rows of one number each.

    Returns:
        The items and their shares, as two arrays of one length.

    Examples:
        >>> items, shares = js.learners.item_shares(js.Dataset(jnp.array([[7], [2], [7], [7]])))
        >>> items[shares > 0].tolist(), shares[shares > 0].tolist()
        ([2, 7], [0.25, 0.75])
    """
    if isinstance(sample, CountedItems):
        return sample._items, as_float(sample.counts) / divisor(size_of(sample))
    columns = [flatten_rows(jnp.asarray(leaf)) for leaf in jax.tree.leaves(sample.x)]
    if (width := sum(each.shape[1] for each in columns)) != 1:
        raise ValueError(
            f"Each row must be one item, but these rows have {width} features. Give one column, "
            "with a number for each kind of row, or use distributions.Categorical."
        )
    items = columns[0][:, 0]
    items = items.astype(jnp.int32) if items.dtype.itemsize < 4 else items
    if sample.weights is None:  # counted in integers, which stay exact
        items, weights = jnp.sort(items), jnp.ones(len(items), jnp.int32)
    else:
        items, weights = lax.sort((items, as_float(sample.weights)), num_keys=1)
    is_first = jnp.append(True, items[1:] != items[:-1])
    firsts = lax.cummax(jnp.where(is_first, lax.iota(jnp.int32, len(items)), 0))
    totals = jnp.zeros_like(weights).at[firsts].add(weights, indices_are_sorted=True)
    return items, as_float(totals) / as_float(weights.sum())
