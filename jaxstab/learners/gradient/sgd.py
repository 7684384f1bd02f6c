"""Projected stochastic gradient descent."""

import dataclasses
import functools
import typing
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxstab import checks, tracing
from jaxstab.core import random, trees
from jaxstab.core.data import Dataset, Edits, Sample, as_matrix, skip
from jaxstab.core.declarations import Declaration, GradientSteps
from jaxstab.core.domain import Domain
from jaxstab.core.learner import Pair, Watch
from jaxstab.kernels.fusion import lookup
from jaxstab.learners.gradient import linear_sgd, linear_sgd_blocks
from jaxstab.learners.gradient.augmenting import Augment, augmented, check_augment
from jaxstab.learners.gradient.descent import MOST_STEPS, Descent
from jaxstab.learners.gradient.linear_steps import LinearSteps, Visits
from jaxstab.learners.gradient.optimizer_states import State, evaluation_point
from jaxstab.learners.gradient.orders import Order, visits, visits_among
from jaxstab.learners.gradient.scans import packed_scan, watched_scan
from jaxstab.learners.gradient.small_products import fusing_small_products
from jaxstab.learners.gradient.training import Keys, Trainer
from jaxstab.models.linear import Linear
from jaxstab.notes import Note
from jaxstab.projections import Ball
from jaxstab.tracing import on_accelerator

_Batches = Int[Array, "steps batch_size runs"]
_Means = Float[Array, " runs"] | None
_Row = Int[Array, ""] | None
# The last models, with a first axis for the runs, and how far the last run is from the first after
# each step.
_Trained = tuple[PyTree, Float[Array, " steps"]]
_WIDEST_VECTORISED, _MOST_ROWS_VECTORISED = 64, 8  # beyond these, transposing the rows does not pay


class _Runs(NamedTuple):
    """The runs that one loop makes, over one table that holds the rows of them all.

    Attributes:
        means: Each run's mean weight, by which weighted rows are scaled.
        lengths: How many of the steps each run takes, if not all.
        replaced: As for `linear_sgd.train`.
        shifted: Whether a row that both runs hold can come at different steps.
    """

    rows: Dataset
    batches: _Batches
    means: _Means = None
    lengths: Int[Array, " runs"] | None = None
    replaced: _Row = None
    shifted: bool = False


class SGD(Descent):
    """Projected stochastic gradient descent: every step takes the gradient on a few rows.

    A step is w ← Π(w − αₜ·g), where g is the gradient of the mean loss on those rows plus
    l2/2·‖w‖². A sample and its neighbour are trained with the same randomness.

    The model that a fit returns is the last iterate, or the point that the optimizer says to
    evaluate if it keeps another, as lookahead and the schedule-free ones do. If the model keeps
    state, such as running statistics, it is `Fitted(parameters, state)`.

    Args:
        loss: The training loss.
        steps: The number of updates.
        learning_rate: αₜ: a number, or a schedule that maps the steps taken so far to one. Leave it
            out for an optimizer that has a default rate, or takes none.
        radius: Project onto the Euclidean ball of this radius.
        l2: The weight of the penalty. It is no part of the risks that are reported.
        order: "replacement" draws each row uniformly; "shuffle-once" repeats one random
            permutation; "reshuffle" takes a new permutation after every n rows; "fixed" goes
            through the rows in the sample's order, again and again.
        batch_size: Rows per step. They follow that order, across the end of a pass too, so no batch
            is short.
        model: What to train: see `jaxstab.models`. By default linear, with no intercept, from 0.
        optimizer: An optax factory such as `optax.adam`, which is given `learning_rate` and
            `optimizer_options`; or a built optimizer, which has its own rate.
        optimizer_options: Further arguments of the factory.
        projection: Π, in place of `radius`: see `jaxstab.projections`.
        trainable: Which parameters w stands for: a layer's name such as "Dense_1", a list of names,
            a function of a name such as "Dense_1/kernel", a pytree of booleans or an NNX filter.
            The others never change, and a module that has only such is in inference mode.
        epochs: The number of passes over the rows, in place of `steps`. It takes
            ⌈epochs·n/batch_size⌉ steps, and fills the last batch from the next pass.
        augment: `augment(key, x)` changes a batch of features before a step, and gives the same
            shapes. Both fits of a pair get the same keys. Risks are taken without it.

    Examples:
        >>> sgd = js.learners.SGD(js.losses.Logistic(), steps=4, learning_rate=0.5)
        >>> experiment = js.Experiment(sgd, js.distributions.LogisticSphere(2), n=8)
        >>> result = js.run(experiment, js.measures.Stability(), trials=200)
        >>> result["loss_change"].high < result.bound("loss_change").value
        True

    References:
        Hardt, Recht and Singer, "Train Faster, Generalize Better: Stability of Stochastic Gradient
        Descent", 2016.
    """

    order: Order = eqx.field(default="replacement", static=True)
    batch_size: int = eqx.field(default=1, static=True)
    epochs: int | None = eqx.field(default=None, static=True, kw_only=True)
    augment: Augment | None = eqx.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of("order", self.order, typing.get_args(Order))
        self.batch_size = checks.whole_number("batch_size", self.batch_size)
        if self.augment is not None:
            checks.function("augment", self.augment, "augment(key, x) -> x")

    def fit(self, key: PRNGKeyArray, sample: Sample) -> PyTree:
        return _run(self._train(key, self._alone(key, sample))[0], 0)

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        """Both runs in one loop, over one table that holds S and the rows that replace some."""
        params, distances = self._train(key, self._paired(key, sample, edits))
        return Pair(_run(params, 0), _run(params, 1), distances=distances)

    def fit_watched(
        self, key: PRNGKeyArray, sample: Sample, edits: Edits | None, watches: Sequence[Watch]
    ) -> tuple[Pair, list[PyTree]]:
        runs = self._alone(key, sample) if edits is None else self._paired(key, sample, edits)
        (params, distances), readings = self._train_any(key, runs, watches)
        return Pair(_run(params, 0), _run(params, -1), distances=distances), readings

    def batches(
        self,
        key: PRNGKeyArray,
        n: int,
        removed: Int[Array, " m"] | None = None,
        present: Bool[Array, " n"] | None = None,
    ) -> Int[Array, "steps batch_size"]:
        """The rows that `fit` reads at each step, given its key and a sample of n rows.

        `removed` and `present` are the sample's. With padding, `epochs` end before these do.
        """
        steps = self._steps_on(n)
        if removed is None:
            return self._visits(Keys.of(key), steps, n, None, present)
        rows = self._visits(Keys.of(key), steps, n + len(removed), removed, present)
        return rows - (removed < rows[..., None]).sum(-1, dtype=jnp.int32)

    def declare(self) -> Declaration:
        iterations = self.steps or self._steps_on
        return super().declare().replace(check=self._check, iterations=iterations)

    def _check_length(self) -> None:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError(
                "Give SGD either steps or epochs. With epochs, name the rate too: "
                "SGD(loss, epochs=30, learning_rate=0.1)."
            )
        if self.epochs is None:
            super()._check_length()
        else:
            self.epochs = checks.whole_number("epochs", self.epochs)

    def _steps_on(self, n: int | None) -> int:
        if self.epochs is None:
            return super()._steps_on(n)
        if n is None:
            raise ValueError("With epochs, the number of steps depends on the rows: give n.")
        if self.epochs * n + self.batch_size > MOST_STEPS:
            raise ValueError(
                f"{self.epochs:,} epochs of {n:,} rows are more than the {MOST_STEPS:,} visits "
                "that a fit can make. Lower epochs."
            )
        return -(-self.epochs * n // self.batch_size)

    def _check(self, domain: Domain, n: int) -> None:
        if self.order != "replacement" and self.batch_size > n:
            raise ValueError(
                f"batch_size = {self.batch_size} is more than the n = {n} rows that "
                f"order={self.order!r} goes through. Lower it, or use GD."
            )
        if self.epochs is not None:
            steps = self._steps_on(n)
            # This may be called in a trace. The rates are needed now, unless they are traced too.
            if not any(isinstance(a, jax.core.Tracer) for a in jax.tree.leaves(self.learning_rate)):
                with jax.ensure_compile_time_eval():
                    self._check_schedule(steps)

    def _gradient_steps(self, domain: Domain, n: int) -> GradientSteps:
        steps = super()._gradient_steps(domain, n)
        if self.augment is not None:
            steps = steps._replace(departure="augmented rows")
        elif self.epochs is not None and domain.padded:
            steps = steps._replace(departure="a number of steps that varies with the sample")
        return steps._replace(order=self.order, batch_size=self.batch_size)

    def _alone(self, key: PRNGKeyArray, sample: Sample) -> _Runs:
        rows = sample.dense()
        batches = self.batches(key, len(rows), rows.removed, rows.present)
        return _Runs(rows, batches[..., None], _mean_weights(rows, [rows]), self._lengths([rows]))

    def _paired(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> _Runs:
        keys, rows, n = Keys.of(key), sample.dense(), len(sample)
        visited = functools.partial(self._visits, keys, self._steps_on(n), n)
        before, replaced = visited(None, sample.present), None
        entering, neighbour = edits.entering(sample), functools.cache(lambda: edits.apply(sample))
        padded = any(each is not None and each.present is not None for each in (sample, entering))
        present = neighbour().present if padded else None
        if entering is None:
            after = visited(jnp.sort(edits.rows), present)
        else:
            after = visited(None, present) if padded else before
            rows, hits = rows.join(entering), after[..., None] == edits.rows
            after = jnp.where(hits.any(-1), n + hits.argmax(-1).astype(jnp.int32), after)
            replaced = edits.rows[0] if len(edits.rows) == 1 and not padded else None
        batches, samples = jnp.stack([before, after], axis=-1), [sample, neighbour()]
        shifted = self.order != "replacement" and (padded or entering is None)
        means, lengths = _mean_weights(rows, samples), self._lengths(samples)
        return _Runs(rows, batches, means, lengths, replaced, shifted)

    def _visits(
        self,
        keys: Keys,
        steps: int,
        n: int,
        removed: Int[Array, " m"] | None,
        present: Bool[Array, " remaining"] | None,
    ) -> Int[Array, "steps batch_size"]:
        """As positions among the n rows that there were before any was removed."""
        if present is None:
            rows = visits(keys.order, self.order, n, steps * self.batch_size, removed)
        else:
            if removed is not None:
                places = skip(lax.iota(jnp.int32, len(present)), removed)
                present = jnp.zeros(n, bool).at[places].set(present)
            rows = visits_among(keys.order, self.order, present, steps * self.batch_size)
        return rows.reshape(steps, self.batch_size)

    def _lengths(self, samples: Sequence[Sample]) -> Int[Array, " runs"] | None:
        alike = all(each.present is None and len(each) == len(samples[0]) for each in samples)
        if self.epochs is None or alike:
            return None
        return -(-self.epochs * jnp.array([*map(_size, samples)], jnp.int32) // self.batch_size)

    def _train(self, key: PRNGKeyArray, runs: _Runs) -> _Trained:
        rows, batches, means = runs.rows, runs.batches, runs.means
        if self._is_linear(rows) and runs.lengths is None:
            if on_accelerator() and linear_sgd_blocks.serves(self.batch_size):
                weights, distances = linear_sgd_blocks.train(*self._linear(rows, batches, means))
                return self._as_models(weights), distances
            width = sum(leaf.size for leaf in jax.tree.leaves(rows.x)) // len(rows)
            if width <= _WIDEST_VECTORISED and self.batch_size <= _MOST_ROWS_VECTORISED:
                return _train_vectorised((self, rows, means), key, batches, runs.replaced)
        return self._train_any(key, runs)[0]

    def _train_any(
        self, key: PRNGKeyArray, runs: _Runs, watches: Sequence[Watch] = ()
    ) -> tuple[_Trained, list[PyTree]]:
        keys, (steps, _, count) = Keys.of(key), runs.batches.shape
        training = Trainer(self, keys, runs.rows)
        self._check_training(training, runs)

        def advance(
            taken: Array, state: State, batch: Dataset, mean: Array | None, length: Array | None
        ) -> State:
            if self.augment is not None:
                x = augmented(self.augment, random.fold(keys.augmentation(), taken), batch.x)
                batch = dataclasses.replace(batch, x=x)
            step = functools.partial(training.step, taken)
            moved = (fusing_small_products(step) if on_accelerator() else step)(state, batch, mean)
            return moved if length is None else trees.choose(taken < length, moved, state)

        def step(states: State, inputs: tuple[Array, Array]) -> tuple[State, Array]:
            taken, positions = inputs
            batches = jax.vmap(runs.rows.take)(positions)
            advance_all = jax.vmap(functools.partial(advance, taken))
            states = advance_all(states, batches, runs.means, runs.lengths)
            trained = jax.vmap(evaluation_point)(states)
            return states, trees.distance(_run(trained, 0), _run(trained, -1))

        def models(states: State) -> list[PyTree]:
            return [training.model(_run(states, number)) for number in range(count)]

        start = jax.tree.map(lambda leaf: jnp.stack([leaf] * count), training.start)
        inputs = lax.iota(jnp.int32, steps), runs.batches.swapaxes(1, 2)
        if on_accelerator() and not watches:
            (end, distances), readings = packed_scan(step, start, inputs), list[PyTree]()
        else:
            end, distances, readings = watched_scan(step, start, inputs, models, watches)
        return (jax.vmap(training.model)(end), distances), readings

    def _check_training(self, training: Trainer, runs: _Runs) -> None:
        x = runs.rows.x
        if self.augment is not None:
            check_augment(self.augment, x, self.batch_size)
        if self.batch_size == 1 and training.mixes_rows(x):
            tracing.note(
                Note(
                    "The model takes statistics over each batch, and batch_size is 1: a row is "
                    "normalised by itself. Give SGD a larger batch_size.",
                    UserWarning,
                )
            )
        if runs.shifted and (self.augment is not None or training.draws_noise(x)):
            noise = "dropout mask" if self.augment is None else "augmentation"
            raise ValueError(
                f"With order={self.order!r}, a change in the number of rows brings each later row "
                f"to another step and so another {noise}, whose noise would pass for the effect "
                'of that change. Use order="replacement", or replace single rows.'
            )

    def _is_linear(self, rows: Dataset) -> bool:
        """Whether `LinearSteps` describes this training."""
        one_score = rows.y is not None and rows.y.ndim == 1 and not rows.domain.multiclass
        round_set = self._constraint is None or type(self._constraint) is Ball
        plain = self._plain and self.trainable is None and self.augment is None
        return type(self.model) is Linear and plain and one_score and round_set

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
        return sgd._train_any(key, _Runs(rows, batches, means))[0]

    return eqx.filter_jvp(train, (inputs,), tangents[:1])


def _size(sample: Sample) -> int | Int[Array, ""]:
    return len(sample) if sample.present is None else sample.present.sum(dtype=jnp.int32)


def _mean_weights(rows: Dataset, samples: Sequence[Sample]) -> _Means:
    """Over each sample's present rows, if the table that holds them all has weights."""

    def mean(sample: Sample) -> Float[Array, ""] | float:
        if sample.weights is None:
            return 1.0
        return (
            sample.weights.mean()
            if sample.present is None
            else sample.weights.sum() / _size(sample)
        )

    return None if rows.weights is None else jnp.array([*map(mean, samples)])


def _run(stacked: PyTree, number: int) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[number], stacked)
