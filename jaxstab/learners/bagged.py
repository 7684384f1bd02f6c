"""Bagging: the mean prediction of one learner's fits on many random subsamples."""

import math
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.data import NO_ID, Dataset, Edits, Features, Sample, only, skip
from jaxstab.core.declarations import Bags, Declaration
from jaxstab.core.domain import BINARY_LABELS, Domain
from jaxstab.core.learner import Learner, Pair
from jaxstab.core.loss import Loss, Outputs, with_exact_ties
from jaxstab.core.model import Model
from jaxstab.core.overrides import outdated
from jaxstab.core.trees import as_float
from jaxstab.kernels import passes

_BAGS_AT_ONCE = 8


class Bagged(Learner):
    """Fit `learner` on random subsamples, drawn without replacement, and average the predictions.

    If the predictions are bounded this is stable, whatever `learner` is: see `bounds.bagging`.
    The model is the bags' models, stacked along a first axis. An event that `learner` reports
    happens here if it happens in any bag.

    A neighbour has the same bags, and only those that hold an edited row are fitted again. When a
    row is removed the bags keep their size, as in the theorem: a random other row takes its place.

    Args:
        learner: Any learner that predicts.
        bags: The number of subsamples.
        share: The share of the rows in each. It is rounded up, but a bag never holds all rows.

    Examples:
        One row can move 1-NN's prediction by 1. With bags, it moves only those that hold it.

        >>> bagged = js.learners.Bagged(js.learners.KNN(1), bags=20, share=0.25)
        >>> experiment = js.Experiment(bagged, js.distributions.GaussianClasses(1), n=8)
        >>> result = js.run(experiment, js.measures.Stability(probes=4), trials=50)
        >>> result["max_prediction_change"].value < 0.75
        True

    References:
        Soloff, Barber and Willett, "Bagging Provides Assumption-free Stability", 2024.
    """

    learner: Learner
    bags: int = eqx.field(default=100, static=True)
    share: float = eqx.field(default=0.5, static=True)

    def __post_init__(self) -> None:
        checks.instance("learner", self.learner, Learner, "KNN(1) or from_functions(fit, predict)")
        inner = self.learner.declaration
        if not inner.predicts:
            raise ValueError(
                f"Bagged averages predictions, and {type(self.learner).__name__} makes none. "
                "Give it a learner that predicts."
            )
        if inner.clusters or inner.components:
            raise ValueError(
                "Bagged averages predictions, but each fit puts its clusters or components in an "
                "order of its own, so their mean means nothing. Measure the learner without bags."
            )
        self.bags = checks.whole_number("bags", self.bags)
        self.share = checks.real_number("share", self.share, above=0, below=1)

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Model:
        return self._per_bag(self._fitter(key, sample))

    def predict(self, model: Model, x: Features) -> Float[Array, "n *output"]:
        each = self._per_bag(lambda bag: as_float(self.learner.predict(_of(model, bag), x)))
        return self._averaged(Outputs(each), BINARY_LABELS).prediction  # x says nothing of classes

    def outputs(self, model: Model, rows: Sample) -> Outputs:
        return self._averaged(self._per_bag(self._scorer(model, rows)), rows.domain)

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        is_padded = sample.present is not None
        if (is_padded or _splits(self.learner)) and draws_on_groups(self.learner, sample):
            return Pair(*self._fit_both(key, [sample, edits.apply(sample)]))
        if is_padded:  # any bag may change with the number of rows
            return super().fit_pair(key, sample, edits)
        members = self.members(key, len(sample), _removed(sample))
        touched = (members[..., None] == edits.rows).any((1, 2))
        before = self.fit(key, sample)
        if _removed(sample) is not None:  # the neighbour forgets that removal, and so these bags
            return Pair(before, self.fit(key, edits.apply(sample)))
        after = self._per_bag(self._fitter(key, edits.apply(sample)), touched, before)

        def contrast(rows: Sample) -> tuple[Outputs, Outputs]:
            old = self._per_bag(self._scorer(before, rows))
            new = self._per_bag(self._scorer(after, rows), touched, old)
            return self._averaged(old, rows.domain), self._averaged(new, rows.domain)

        return Pair(before, after, contrast)

    def members(
        self, key: PRNGKeyArray, n: int, removed: Int[Array, " m"] | None = None
    ) -> Int[Array, "bags size"]:
        """The rows in each bag, given the key of `fit` and a sample of n rows."""
        spares = 0 if removed is None else len(removed)
        size = self._size(n + spares)
        if size > n:
            raise ValueError(f"Bags of {size} rows cannot be filled from {n}. Lower share.")

        def draw(bag: Array) -> Array:
            positions = lax.iota(jnp.int32, size + spares)
            rows = random.shuffled(_keys(key, bag)[0], n + spares, positions)
            return rows if removed is None else with_spares(rows, removed)

        return jax.vmap(draw)(lax.iota(jnp.int32, self.bags))

    def declare(self) -> Declaration:
        inner = self.learner.declaration

        def check(domain: Domain, n: int) -> None:
            try:
                inner.check(domain, self._size(n))
            except ValueError as error:
                raise ValueError(
                    f"Each bag holds {self._size(n)} of the {n} rows. {error}"
                ) from None

        def further_revision(domain: Domain, loss: Loss, removes: bool) -> int:
            can_tie = bool(domain.classes) and self._votes
            return inner.further_revision(domain, loss, removes) + can_tie + domain.padded

        def draws_by_position(rows: Dataset) -> bool:
            """Without padding, a spare takes the place of a removed row."""
            return rows.domain.padded and inner.draws_by_position(rows)  # type: ignore[misc]

        return inner.wrapped(
            check=check,
            events={name: f"{meaning}, in some bag" for name, meaning in inner.events.items()},
            diagnose=lambda models: jax.tree.map(jnp.any, eqx.filter_vmap(inner.diagnose)(models)),
            dependence=lambda domain, n: Bags(self.bags, self._size(n)),
            further_revision=further_revision,
            decides=False,
            draws_by_position=inner.draws_by_position and draws_by_position,
        )

    @property
    def _votes(self) -> bool:
        """Predictions that follow from scores do not tie, unless they are decisions."""
        return self.learner.declaration.decides or not self.learner.declaration.gives_scores

    def _averaged(self, each: Outputs, domain: Domain) -> Outputs:
        mean = jax.tree.map(lambda part: part.mean(0), each)
        if not self._votes:
            return mean
        return mean._replace(prediction=with_exact_ties(mean.prediction, self.bags, domain))

    def _size(self, n: int) -> int:
        return max(1, min(math.ceil(round(self.share * n, 6)), n - 1))  # 0.07·100 exceeds 7

    def _fitter(self, key: PRNGKeyArray, sample: Sample) -> Callable[[Array], Model]:
        rows_of = self._bagger(key, sample)
        return lambda bag: self.learner.fit(_keys(key, bag)[1], rows_of(bag))

    def _fit_both(self, key: PRNGKeyArray, samples: Sequence[Sample]) -> list[Model]:
        baggers = [self._bagger(key, each) for each in samples]
        return self._per_bag(
            lambda bag: fit_both(self.learner, _keys(key, bag)[1], [each(bag) for each in baggers])
        )

    def _bagger(self, key: PRNGKeyArray, sample: Sample) -> Callable[[Array], Dataset]:
        if sample.present is not None:
            return lambda bag: self._padded(key, sample, bag)
        members, rows = self.members(key, len(sample), _removed(sample)), sample.dense()
        return lambda bag: rows.take(members[bag])

    def _padded(self, key: PRNGKeyArray, sample: Sample, bag: Int[Array, ""]) -> Dataset:
        """One bag of a sample with padding: the first of its real rows in a shuffle of all.

        They keep their places in it, so that a learner which draws by position sees only the rows
        that change. The few that lie beyond the bag's capacity fill the gaps.
        """
        length, present = len(sample), jnp.asarray(sample.present)
        if (removed := _removed(sample)) is not None:  # the shuffle is that of before
            places, length = skip(lax.iota(jnp.int32, length), removed), length + len(removed)
            present = jnp.zeros(length, bool).at[places].set(present)
        order = random.shuffled(_keys(key, bag)[0], length, lax.iota(jnp.int32, length))
        capacity = self._size(length)
        size = jnp.array([*map(self._size, range(length + 1))])[present.sum()]
        chosen = present[order] & (jnp.cumsum(present[order]) <= size)
        beyond = chosen & (lax.iota(jnp.int32, length) >= capacity)
        late = order[jnp.nonzero(beyond, size=capacity, fill_value=chosen.argmax())]
        stays, gaps = chosen[:capacity], jnp.cumsum(~chosen[:capacity]) - 1
        rows = jnp.where(stays, order[:capacity], late[gaps])
        rows = rows if removed is None else _renumbered(rows, removed)
        return only(sample.take(rows), stays | (gaps < beyond.sum()))

    def _scorer(self, models: Model, rows: Sample) -> Callable[[Array], Outputs]:
        def outputs(bag: Array) -> Outputs:
            own = self.learner.outputs(_of(models, bag), rows)
            return Outputs(as_float(own.prediction), chances=own.chances)  # scores do not average

        return outputs

    def _per_bag(
        self,
        function: Callable[[Array], PyTree],
        needed: Bool[Array, " bags"] | None = None,
        known: PyTree = None,
    ) -> PyTree:
        """`function` of each bag's number, stacked. Bags that are not `needed` stay as `known`."""
        at_once = min(self.bags, _BAGS_AT_ONCE)
        in_group = eqx.filter_vmap(passes.passed_on(function))
        slots = -(-self.bags // at_once) * at_once
        shapes, flags = eqx.filter_eval_shape(in_group, jnp.zeros(at_once, jnp.int32))
        shapes, fixed = eqx.partition(shapes, lambda leaf: isinstance(leaf, jax.ShapeDtypeStruct))
        groups: int | Array
        if needed is None:
            queue, groups = lax.iota(jnp.int32, slots), slots // at_once
            start = jax.tree.map(lambda s: jnp.zeros((self.bags, *s.shape[1:]), s.dtype), shapes)
        else:
            queue = jnp.nonzero(needed, size=slots, fill_value=self.bags)[0].astype(jnp.int32)
            groups, start = -(-needed.sum() // at_once), eqx.filter(known, eqx.is_array)

        def fill(group: Array, state: tuple[PyTree, Array]) -> tuple[PyTree, Array]:
            (results, valid), bags = state, queue.reshape(-1, at_once)[group]
            found, each_valid = eqx.filter(in_group(jnp.minimum(bags, self.bags - 1)), eqx.is_array)
            results = jax.tree.map(lambda a, b: a.at[bags].set(b, mode="drop"), results, found)
            return results, valid if flags is None else valid & each_valid.all()

        results, valid = lax.fori_loop(0, groups, fill, (start, jnp.bool_(True)))
        passes.require(None if flags is None else valid)
        return eqx.combine(results, fixed)


def _of(models: Model, bag: Int[Array, ""]) -> Model:
    return jax.tree.map(lambda leaf: leaf[bag] if eqx.is_array(leaf) else leaf, models)


def _keys(key: PRNGKeyArray, bag: Int[Array, ""]) -> tuple[PRNGKeyArray, PRNGKeyArray]:
    """One bag's keys: for its rows, and for its fit."""
    return jax.random.fold_in(key, 2 * bag), jax.random.fold_in(key, 2 * bag + 1)


def _removed(sample: Sample) -> Int[Array, " m"] | None:
    return sample.removed if isinstance(sample, Dataset) else None


def _splits(learner: Learner) -> bool:
    """Whether it hands parts of its sample to other learners, by our own `fit`."""
    return hasattr(learner, "_fit_both") and not outdated(type(learner), "_fit_both", ["fit"])


def fit_both(learner: Learner, key: PRNGKeyArray, samples: Sequence[Sample]) -> list[Model]:
    """Its models of two samples, in which the rows that they share have the same draws."""
    if _splits(learner):
        return learner._fit_both(key, samples)  # type: ignore[attr-defined]
    return [learner.fit(key, each) for each in _differences_last(*samples)]


def draws_on_groups(learner: Learner, rows: Sample) -> bool:
    """Whether the rows are a table's groups, and the learner draws by a row's position."""
    draws = learner.declaration.draws_by_position
    try:
        return rows.domain.grouped and draws is not None and draws(rows.dense())
    except ValueError:  # it draws by size, for which a trial refuses it if that changes
        return True


def _differences_last(one: Sample, other: Sample) -> list[Dataset]:
    """Both, with the places in which they differ at their ends.

    The host drops padding, so a row that comes or goes would move the draws of all behind it.
    """
    ids = [jnp.where(each.present, each.ids, NO_ID) for each in (one, other)]  # type: ignore[arg-type]
    n = min(map(len, ids))
    order = jnp.argsort(ids[0][:n] != ids[1][:n], stable=True)
    return [each.take(jnp.append(order, jnp.arange(n, len(each)))) for each in (one, other)]


def with_spares(rows: Int[Array, " size+m"], removed: Int[Array, " m"]) -> Int[Array, " size"]:
    """A bag, followed by m spare rows, as a bag of the rows that remain, in their new numbers.

    A spare takes the very position of a removed row, so that a learner which reads its rows in
    order sees no other change. No remaining row is favoured, so the bag is still uniform.
    """
    size, gone = len(rows) - len(removed), (rows[:, None] == removed).any(1)
    spares = rows[size:][jnp.nonzero(~gone[size:], size=len(removed))]
    bag = jnp.where(gone[:size], spares[jnp.cumsum(gone[:size]) - 1], rows[:size])
    return _renumbered(bag, removed)


def _renumbered(rows: Int[Array, " size"], removed: Int[Array, " m"]) -> Int[Array, " size"]:
    return rows - (removed < rows[:, None]).sum(1, dtype=jnp.int32)
