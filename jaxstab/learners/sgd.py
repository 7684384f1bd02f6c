"""Projected stochastic gradient descent."""

import functools
import typing
import warnings
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jaxstab import checks
from jaxstab.core import trees
from jaxstab.core.data import Dataset, Edits, Sample, as_matrix
from jaxstab.core.declarations import Declaration, GradientSteps
from jaxstab.core.domain import Domain
from jaxstab.core.learner import Pair
from jaxstab.kernels import linear_sgd, linear_sgd_blocks
from jaxstab.kernels.forms import on_accelerator
from jaxstab.kernels.fusion import lookup
from jaxstab.kernels.linear_steps import LinearSteps, Visits
from jaxstab.kernels.packed_scan import packed_scan
from jaxstab.kernels.small_products import fusing_small_products
from jaxstab.learners.descent import Descent, Keys, mean_weight
from jaxstab.learners.optimizer_states import State, evaluation_point
from jaxstab.learners.orders import Order, visits
from jaxstab.models.linear import Linear
from jaxstab.projections import Ball

_Batches = Int[Array, "steps batch_size runs"]
_Means = Float[Array, " runs"] | None
_Row = Int[Array, ""] | None
_Trained = tuple[PyTree, Float[Array, " steps"]]
_WIDEST_VECTORISED, _MOST_ROWS_VECTORISED = 64, 8  # beyond these, transposing the rows does not pay


class SGD(Descent):
    """Projected stochastic gradient descent: every step takes the gradient on a few rows.

    Args:
        order: "replacement" draws each row uniformly; "shuffle-once" repeats one random
            permutation; "reshuffle" takes a new permutation after every n rows.
        batch_size: Rows per step. They follow that order, across the end of a permutation too.
    """

    __doc__ += f"\n    {Descent.__doc__}"

    order: Order = eqx.field(default="replacement", static=True)
    batch_size: int = eqx.field(default=1, static=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of("order", self.order, typing.get_args(Order))
        self.batch_size = checks.whole_number("batch_size", self.batch_size)

    def fit(self, key: PRNGKeyArray, sample: Sample) -> PyTree:
        rows = sample.dense()
        batches = self.batches(key, len(rows), rows.removed)
        return _run(self._train(key, rows, batches[..., None], [rows])[0], 0)

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        """Both runs in one loop, over one table that holds S and the rows that replace some."""
        keys, rows, n = Keys.of(key), sample.dense(), len(sample)
        before, replaced = self._visits(keys, n, None), None
        if (entering := edits.entering(sample)) is None:
            after = self._visits(keys, n, jnp.sort(edits.rows))
            self._warn_of_shifted_masks(keys, rows)
        else:
            rows, hits = rows.join(entering), before[..., None] == edits.rows
            after = jnp.where(hits.any(-1), n + hits.argmax(-1).astype(jnp.int32), before)
            replaced = edits.rows[0] if len(edits.rows) == 1 else None
        batches, samples = jnp.stack([before, after], axis=-1), [sample, edits.apply(sample)]
        params, distances = self._train(key, rows, batches, samples, replaced)
        return Pair(_run(params, 0), _run(params, 1), distances=distances)

    def batches(
        self, key: PRNGKeyArray, n: int, removed: Int[Array, " m"] | None = None
    ) -> Int[Array, "steps batch_size"]:
        """The rows that `fit` reads at each step, given its key and a sample of n rows."""
        if removed is None:
            return self._visits(Keys.of(key), n, None)
        rows = self._visits(Keys.of(key), n + len(removed), removed)
        return rows - (removed < rows[..., None]).sum(-1, dtype=jnp.int32)

    def declare(self) -> Declaration:
        return super().declare().replace(check=self._check)

    def _check(self, domain: Domain, n: int) -> None:
        if self.order != "replacement" and self.batch_size > n:
            raise ValueError(
                f"batch_size = {self.batch_size} is more than the n = {n} rows that "
                f"order={self.order!r} goes through. Lower it, or use GD."
            )

    def _warn_of_shifted_masks(self, keys: Keys, rows: Dataset) -> None:
        if self.order == "replacement":
            return
        if self._draws_noise(evaluation_point(self._start(keys, rows)), rows.x, keys):
            warnings.warn(
                f"With order={self.order!r}, removing a row brings each later row to another step "
                "and so another dropout mask. The change then includes the noise of the masks. Use "
                'order="replacement", or ReplaceOne().',
                stacklevel=1,
            )

    def _gradient_steps(self) -> GradientSteps:
        return super()._gradient_steps()._replace(order=self.order, batch_size=self.batch_size)

    def _visits(
        self, keys: Keys, n: int, removed: Int[Array, " m"] | None
    ) -> Int[Array, "steps batch_size"]:
        rows = visits(keys.order, self.order, n, self.steps * self.batch_size, removed)
        return rows.reshape(self.steps, self.batch_size)

    def _train(
        self,
        key: PRNGKeyArray,
        rows: Dataset,
        batches: _Batches,
        samples: Sequence[Sample],
        replaced: _Row = None,
    ) -> _Trained:
        """The last models, with a first axis for the runs, and how far the last run is from the
        first after each step. `samples` are the runs' own, by which weighted rows are scaled.
        `replaced` is as for `linear_sgd.train`."""
        means = None if rows.weights is None else jnp.array([*map(mean_weight, samples)])
        if self._is_linear(rows):
            if on_accelerator() and linear_sgd_blocks.serves(self.batch_size):
                weights, distances = linear_sgd_blocks.train(*self._linear(rows, batches, means))
                return self._as_models(weights), distances
            width = sum(leaf.size for leaf in jax.tree.leaves(rows.x)) // len(rows)
            if width <= _WIDEST_VECTORISED and self.batch_size <= _MOST_ROWS_VECTORISED:
                return _train_vectorised((self, rows, means), key, batches, replaced)
        return self._train_any(key, rows, batches, means)

    def _train_any(
        self, key: PRNGKeyArray, rows: Dataset, batches: _Batches, means: _Means
    ) -> _Trained:
        keys, runs = Keys.of(key), batches.shape[-1]

        def advance(taken: Array, state: State, batch: Dataset, mean: Array | None) -> State:
            step = functools.partial(self._step, keys, taken)
            return (fusing_small_products(step) if on_accelerator() else step)(state, batch, mean)

        def step(states: State, inputs: tuple[Array, Array]) -> tuple[State, Array]:
            taken, positions = inputs
            advance_all = jax.vmap(functools.partial(advance, taken))
            states = advance_all(states, jax.vmap(rows.take)(positions), means)
            models = jax.vmap(evaluation_point)(states)
            return states, trees.distance(_run(models, 0), _run(models, -1))

        start = jax.tree.map(lambda leaf: jnp.stack([leaf] * runs), self._start(keys, rows))
        inputs = lax.iota(jnp.int32, self.steps), batches.swapaxes(1, 2)
        end, distances = (packed_scan if on_accelerator() else lax.scan)(step, start, inputs)
        return jax.vmap(evaluation_point)(end), distances

    def _is_linear(self, rows: Dataset) -> bool:
        """Whether `LinearSteps` describes this training."""
        one_score = rows.y is not None and rows.y.ndim == 1 and not rows.domain.multiclass
        round_set = self._constraint is None or type(self._constraint) is Ball
        return type(self.model) is Linear and self._plain and one_score and round_set

    def _linear(
        self, rows: Dataset, batches: _Batches, means: _Means
    ) -> tuple[LinearSteps, Float[Array, "n d"], Array, Visits]:
        """The arguments of the linear kernels. An intercept is a last feature of ones."""
        rule = LinearSteps(self.loss.of_score, self.learning_rate, self.l2, self._constraint)  # type: ignore[arg-type]
        x = jnp.pad(as_matrix(rows.x), ((0, 0), (0, int(self.model.intercept))), constant_values=1)
        if rows.weights is None or means is None:
            return rule, x, rows.y, Visits(batches)
        return rule, x, rows.y, Visits(batches, lookup(rows.weights, batches) / means)

    def _as_models(self, weights: Float[Array, "d runs"]) -> PyTree:
        return (weights[:-1].T, weights[-1]) if self.model.intercept else weights.T


@eqx.filter_custom_jvp
def _train_vectorised(
    inputs: tuple[SGD, Dataset, _Means], key: PRNGKeyArray, batches: _Batches, replaced: _Row
) -> _Trained:
    sgd, rows, means = inputs
    weights, distances = linear_sgd.train(*sgd._linear(rows, batches, means), replaced)
    return sgd._as_models(weights), distances


@_train_vectorised.def_jvp
def _differentiate_the_general_loop(primals: tuple, tangents: tuple) -> tuple[_Trained, _Trained]:
    inputs, key, batches, _ = primals

    def train(inputs: tuple[SGD, Dataset, _Means]) -> _Trained:
        sgd, rows, means = inputs
        return sgd._train_any(key, rows, batches, means)

    return eqx.filter_jvp(train, (inputs,), tangents[:1])


def _run(stacked: PyTree, number: int) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[number], stacked)
