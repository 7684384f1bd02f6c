"""Statistical queries, answered by their sample means."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from jaxstab import checks
from jaxstab.core import sizes
from jaxstab.core.data import Edits, Features, Labels, Sample, divisor, flatten_rows, size_of
from jaxstab.core.declarations import Declaration, QueryAnswers
from jaxstab.core.domain import UNIT, Domain
from jaxstab.core.learner import Pair, QueryAnswerer
from jaxstab.core.user_code import call_traced, one_array

Queries = Callable[[Features, Labels], Shaped[Array, "n m"]]


class MeanAnswerer(QueryAnswerer):
    """Answers that are a function of the queries' sample means. The model is the answers."""

    queries: eqx.AbstractVar[Queries | None]

    def __check_init__(self) -> None:
        if self.queries is not None:
            checks.function("queries", self.queries, "queries(x, y) -> one column per query")

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Float[Array, " m"]:
        return self._answer(key, self.query_means(sample), sample.domain)

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        means = edits.adjust(sample, self._sums) / float(edits.size_after(len(sample)))
        return Pair(self.fit(key, sample), self._answer(key, means, sample.domain))

    def predict(self, model: Float[Array, " m"], x: Features) -> Float[Array, " n"]:
        raise ValueError(f"{type(self).__name__} makes no predictions: its model is its answers.")

    def query_means(self, sample: Sample) -> Float[Array, " m"]:
        return self._sums(sample) / divisor(size_of(sample))

    def declare(self) -> Declaration:
        return Declaration(
            predicts=False,
            statistic="feature_sums" if self.queries is None else None,
            dependence=self._dependence,
        )

    def _dependence(self, domain: Domain, n: int) -> QueryAnswers:
        return QueryAnswers(None, None, self._in_unit(domain))

    def _answer(
        self, key: PRNGKeyArray, means: Float[Array, " m"], domain: Domain
    ) -> Float[Array, " m"]:
        return means

    def _in_unit(self, domain: Domain) -> bool:
        return self.queries is not None or domain.features.within(UNIT)

    def _sums(self, sample: Sample) -> Shaped[Array, " m"]:
        if self.queries is None:
            return sample.feature_sums()
        values = query_values(self.queries, sample)
        return values.sum(0, dtype=jnp.int32) if values.dtype == bool else values.sum(0)


class StatisticalQueries(MeanAnswerer):
    """The sample mean of each query.

    Its model is these answers, and it predicts nothing. `QueryError` measures their accuracy.

    Args:
        queries: `queries(x, y)` gives a column of values in [0, 1] for each query; a value outside
            fails the trial. By default the queries are the features.

    Examples:
        >>> agrees = js.learners.StatisticalQueries(lambda x, y: x == y[:, None])
        >>> rows = [[0, 1], [1, 1], [0, 0], [1, 0]], [1, 1, 0, 0]
        >>> js.fit(agrees, rows, seed=0).model.tolist()
        [0.5, 1.0]
    """

    queries: Queries | None = eqx.field(default=None, static=True)
    _with_capacities = sizes.of_counts


def query_values(queries: Queries, sample: Sample) -> Shaped[Array, "n m"]:
    """Each query on each row, or NaN where that is outside [0, 1]."""
    values = one_array("queries", call_traced("queries", queries, sample.x, sample.y))
    if values.shape[:1] != (len(sample),):
        raise ValueError(
            f"Your queries function returned shape {values.shape} for {len(sample)} rows. It "
            "must return one row of values per row, with a column per query, not their means."
        )
    values = flatten_rows(values)
    if values.dtype == bool:
        return values
    return jnp.where((values >= 0) & (values <= 1), values, jnp.nan)
