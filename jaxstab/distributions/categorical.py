"""Items with given probabilities, and no labels."""

from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxstab.core import items, random, sizes
from jaxstab.core.data import Dataset, average
from jaxstab.core.distribution import Distribution, Reordered, RiskFormula, Shortcut
from jaxstab.core.domain import Domain, Range
from jaxstab.core.learner import Learner, QueryAnswerer
from jaxstab.core.loss import Loss
from jaxstab.core.trees import as_float
from jaxstab.kernels.binomial import Counts, binomial
from jaxstab.kernels.multinomial import Multinomial

_ROWS_PER_ITEM = 8  # below which the rows are as quick to draw as their counts


class Categorical(Distribution):
    """Each row is one of the items 0, 1, 2, …, and item i has chance `probabilities[i]`.

    `x` is a column of integers, of shape (n, 1), and there are no labels. A learner that reads only
    how often each item occurs is given multinomial counts, whose cost does not grow with n.

    Args:
        probabilities: A number for each item. None is negative, and they sum to 1.

    Examples:
        >>> items = js.distributions.Categorical([0.7, 0.2, 0.1])
        >>> experiment = js.Experiment(js.learners.StatisticalQueries(), items, n=4)
        >>> js.replay(experiment, trial=0).sample.x.shape
        (4, 1)
    """

    probabilities: Float[np.ndarray, " items"]
    _table: Counts = eqx.field(init=False, repr=False)
    _takes_padding: ClassVar = True

    def __post_init__(self) -> None:
        self.probabilities = masses = _checked(self.probabilities)
        slots = 2 ** max(1, (len(masses) - 1).bit_length())
        self._table = Counts.of(0, np.pad(masses, (0, slots - len(masses))))

    def sample(self, key: PRNGKeyArray, n: int) -> Dataset:
        return Dataset(self._table.sample(key, (n, 1)))

    @property
    def domain(self) -> Domain:
        last = float(len(self.probabilities) - 1)
        return Domain(Range(0.0, last), feature_norm=last, bits=last <= 1, labelled=False)

    @property
    def _shape(self) -> tuple[None, int]:
        return None, 1

    def risk_formula(self, learner: Learner, loss: Loss) -> RiskFormula:
        return lambda fit: fit.risk(self._population())

    def answer_formula(self, learner: QueryAnswerer) -> Callable[[], Array]:
        def item_by_item() -> Array:
            rows = self._population()
            each = jax.vmap(lambda x: learner.query_means(Dataset(x[None], domain=self.domain)))
            return average(each(rows.x), rows)

        if learner.declaration.reads_weights:
            return lambda: learner.query_means(self._population())
        return item_by_item

    def shortcut(self, statistic: str, n: int) -> Shortcut | None:
        masses = self.probabilities
        if statistic not in (items.STATISTIC, "feature_sums") or n < _ROWS_PER_ITEM * len(masses):
            return None
        law = binomial(n, float(masses[1])) if len(masses) == 2 else Multinomial.of(masses)
        return Shortcut("multinomial counts", ItemCountsFirst(self, law))

    def _population(self) -> Dataset:
        every = lax.iota(jnp.int32, len(self.probabilities))[:, None]
        return Dataset(every, weights=as_float(self.probabilities), domain=self.domain)


class ItemCountsFirst(Reordered):
    """`plain`, with its training samples drawn as counts. Two items need only one binomial."""

    law: Counts | Multinomial
    _counts: ClassVar = True

    def sample(self, key: PRNGKeyArray, n: sizes.Count) -> items.CountedItems:
        if isinstance(self.law, Multinomial):
            counts = self.law.sample(key, sizes.value(n))
        else:
            ones = self.law.sample(key, (1,))
            counts = jnp.concatenate([sizes.value(n) - ones, ones])
        size = None if isinstance(n, int) else n
        return items.CountedItems(counts, random.fold(key, 1), sizes.most(n), _size=size)


def _checked(given: Any) -> Float[np.ndarray, " items"]:
    try:
        masses = np.asarray(given)
    except ValueError:  # lists of unlike lengths
        masses = np.asarray(None)
    if masses.dtype.kind not in "iuf" or masses.ndim != 1 or not len(masses):
        raise ValueError(
            f"probabilities must be a list with a number for each item, not {given!r:.80}."
        )
    masses = masses.astype(np.float64)
    if not (masses >= 0).all():
        item = int(np.argmin(masses >= 0))
        raise ValueError(f"probabilities must be at least 0, but item {item} has {masses[item]:g}.")
    if not abs(masses.sum() - 1) <= 1e-6:
        raise ValueError(
            f"probabilities must sum to 1, not {masses.sum():.8g}. Divide them by their sum."
        )
    masses /= masses.sum()
    masses.flags.writeable = False  # the table of draws rests on them
    return masses
