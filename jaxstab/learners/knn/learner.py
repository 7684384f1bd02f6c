"""k nearest neighbours, with ties broken by row position."""

import dataclasses
import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxstab import checks
from jaxstab.core import sizes
from jaxstab.core.data import Dataset, Edits, Features, Sample, as_matrix, has_own_weights, size_of
from jaxstab.core.declarations import Declaration, UniformlyStable
from jaxstab.core.domain import Domain
from jaxstab.core.learner import Learner, Pair
from jaxstab.core.loss import Loss, Outputs, with_exact_ties
from jaxstab.core.memo import copied
from jaxstab.core.source_table import origin_of, tied
from jaxstab.learners.knn import neighbours
from jaxstab.learners.knn.distances import METRICS, as_points, is_wide, pair_time
from jaxstab.learners.knn.edits import NeighbourLists
from jaxstab.learners.knn.sorted_lists import ListSizes, TableVotes, sorting_pays

_FEW = 32  # neighbours
_PER_NEIGHBOUR = 1000  # nanoseconds, for one that is only in the capacity: loops end at k


class KNN(Learner):
    """Predict the mean label of the k nearest rows, or with many classes their shares.

    Of rows at the same distance, as computed, the earlier is nearer. That fixed order is what makes
    one changed row move a prediction by at most 1/k, in either metric. The model is the training
    sample.

    Rows with weights vote by their weights, and a row of weight 0 is no one's neighbour.

    Args:
        k: The number of nearest rows that vote.
        metric: "euclidean", or "cosine" for 1 − a·b/(‖a‖·‖b‖). As in scikit-learn, a row of zeros
            is then at distance 1 from every row.

    Examples:
        >>> rows = [0.0, 1.0, 2.0, 3.0], [0, 0, 1, 1]
        >>> js.fit(js.learners.KNN(2), rows, seed=0).predict([[0.2], [1.4], [9.0]]).tolist()
        [0.0, 0.5, 1.0]
        >>> rows, knn = ([[9.0, 9.0], [1.0, 0.0]], [1, 0]), js.learners.KNN(1, metric="cosine")
        >>> js.fit(knn, rows, seed=0).predict([[1.0, 1.0]]).tolist()
        [1.0]
    """

    k: int = eqx.field(static=True)
    metric: str = eqx.field(default="euclidean", static=True)
    _k: sizes.Count | None = eqx.field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.k = checks.whole_number("k", self.k)
        checks.one_of("metric", self.metric, METRICS)

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Dataset:
        model = Dataset(sample.x, sample.y, weights=sample.weights, domain=sample.domain)
        if isinstance(size_of(sample), sizes.Size):  # which then knows its size
            model = dataclasses.replace(sample.dense())
        return tied(model, TableVotes.of(self._count, self.metric, sample))

    def predict(self, model: Dataset, x: Features) -> Float[Array, "m *output"]:
        votes = neighbours.vote(self._count, self._voters(model), self._probes(x))
        return with_exact_ties(votes, self.k, model.domain)

    def outputs(self, model: Dataset, rows: Sample) -> Outputs:
        if self._is_listed(model, rows):
            return Outputs(with_exact_ties(origin_of(model).at(rows), self.k, model.domain))
        return Outputs(self.predict(model, rows.x))

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        before, after = self.fit(key, sample), self.fit(key, edits.apply(sample))
        if not self._is_plain(sample):
            return Pair(before, after)

        def contrast(rows: Sample) -> tuple[Outputs, Outputs]:
            # The stand-in must give a finite loss: a label may not, under a logarithm.
            stand_in = 0.5 if sample.domain.classes else before.targets().mean(0)
            k, voters, new = self._count, self._voters(before), edits.replacements
            # Two walks take longer to compile than one search, which on narrow rows is as quick.
            searched = 2 * neighbours.rows_counted(k, len(sample), 2 * len(edits.rows))
            listed = (self._is_listed(model, rows, searched) for model in (before, after))
            if is_wide(voters.x.shape[1]) and all(listed):
                both = jnp.stack([origin_of(model).at(rows) for model in (before, after)], 1)
                agree = (both == both[:, :1]).all(tuple(range(1, both.ndim)), keepdims=True)
                # A row's twin has another place in the lists, where its vote rounds otherwise.
                both = jnp.where(agree | edits.change_nothing(sample), stand_in, both)
            else:
                entering = None if new is None else self._voters(new.within(sample.domain))
                probes = self._probes(rows.x)
                both = neighbours.vote_twice(k, voters, edits.rows, entering, probes, stand_in)
            both = with_exact_ties(both, self.k, sample.domain)
            return Outputs(both[:, 0]), Outputs(both[:, 1])

        return Pair(before, after, contrast)

    def declare(self) -> Declaration:
        source = "one of the k labels changes, since ties go by row position"
        return Declaration(
            needs_labels=True,
            reads_weights=True,
            model_is_rows=True,
            check=self._check,
            prediction_range=lambda domain: domain.targets,
            dependence=lambda domain, n: UniformlyStable(
                domain.targets.width / self.k, "k-NN", source
            ),
            row_edits=self._search_once,
            further_revision=self._further_revision,
        )

    @property
    def _count(self) -> sizes.Count:
        return self.k if self._k is None else self._k

    def _with_capacities(self, capacities: sizes.Capacities) -> tuple[Learner, sizes.Count]:
        n, table, d = capacities.n, capacities.table, capacities.width
        probes = min(table or math.inf, max(1024, 5 * n))
        per_row = probes * pair_time(d)
        if table and sorting_pays(table, d, n * per_row):
            walk = ListSizes.of(self.k, n, n, table, True).walk_time(table, table)
            per_row = min(per_row, walk / n)
        rows = capacities.rows(per_row, shared=256)
        # Up to `_FEW` each neighbour takes a pass. Beyond, a bisection costs the same for any k.
        least, shared = (1, _FEW) if self.k <= _FEW else (_FEW + 1, 256)
        cost = _PER_NEIGHBOUR * _FEW / shared
        k = capacities.of(self.k, cost, shared=shared, least=least, most=sizes.most(rows))
        return copied(self, k=sizes.most(k), _k=k if isinstance(k, sizes.Size) else None), rows

    def _is_listed(self, model: Dataset, rows: Sample, searched: float | None = None) -> bool:
        known = origin_of(model)
        is_own = isinstance(known, TableVotes) and known.k is self._count
        return is_own and known.metric == self.metric and known.serves(rows, searched)

    def _further_revision(self, domain: Domain, loss: Loss, removes: bool) -> int:
        """1 where `with_exact_ties` can change a vote. Below 41, k·(1/k) is 1 in any floats."""
        may_round = self.k >= 41 or domain.weights is not None or domain.padded
        return int(bool(domain.classes) and may_round)

    def _check(self, domain: Domain, n: int) -> None:
        if self.k > n:
            raise ValueError(
                f"KNN needs k ≤ n, but k = {self.k} and there are n = {n} rows to train on. "
                "Lower k or raise n."
            )

    def _search_once(self, table: Dataset, probes: Dataset | None) -> NeighbourLists | None:
        if self.k >= len(table) or not self._is_plain(table):
            return None
        return NeighbourLists.search(self.k, self.metric, table, probes)

    def _is_plain(self, sample: Sample) -> bool:
        """Whether a prediction is the plain vote that the quick paths compute."""
        inherits = all(
            getattr(type(self), m) is getattr(KNN, m) for m in ("fit", "predict", "outputs")
        )
        return inherits and not has_own_weights(sample)

    def _voters(self, rows: Sample) -> neighbours.Voters:
        x, targets = as_points(as_matrix(rows.x), self.metric), rows.targets()
        if has_own_weights(rows):
            return neighbours.Voters(x, targets, weights=rows.weights)
        return neighbours.Voters(x, targets, present=rows.present)

    def _probes(self, x: Features) -> Float[Array, "m d"]:
        return as_points(as_matrix(x), self.metric, probing=True)
