"""Projected stochastic gradient descent."""

import dataclasses
import functools
import math
import typing
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxstab import checks, tracing
from jaxstab.core import random, sizes, trees
from jaxstab.core.data import Dataset, Edits, Sample, as_matrix, has_own_weights, size_of, skip
from jaxstab.core.declarations import Declaration, GradientSteps
from jaxstab.core.domain import Domain
from jaxstab.core.learner import Pair, Watch
from jaxstab.core.sizes import Capacities, Count
from jaxstab.kernels.fusion import lookup
from jaxstab.learners.gradient import linear_sgd, linear_sgd_blocks
from jaxstab.learners.gradient.augmenting import Augment, augmented, check_augment
from jaxstab.learners.gradient.descent import MOST_STEPS, Descent, tier
from jaxstab.learners.gradient.linear_steps import LinearSteps, Visits, as_parameters
from jaxstab.learners.gradient.linear_updates import Updates
from jaxstab.learners.gradient.optimizer_states import State, evaluation_point
from jaxstab.learners.gradient.orders import Order, visits, visits_among
from jaxstab.learners.gradient.scans import packed_scan, parts, watched_scan
from jaxstab.learners.gradient.small_products import fusing_small_products
from jaxstab.learners.gradient.training import Keys, Trainer
from jaxstab.notes import Note
from jaxstab.tracing import on_accelerator

_Batches = Int[Array, "steps batch_size runs"]
_Means = Float[Array, " runs"] | None
_Row = Int[Array, ""] | None
# The last models, with a first axis for the runs, and how far the last run is from the first after
# each step.
_Trained = tuple[PyTree, Float[Array, " steps"] | None]
# Beyond these, transposing the rows does not pay. With several classes it does at any width.
_WIDEST_VECTORISED, _MOST_ROWS_VECTORISED = 64, 8
_MOST_WEIGHTS_VECTORISED = 2**14  # of one run, so that a vector of runs stays near the cache
_IDLE_VISIT = 6  # nanoseconds, to draw a row that no step reads


class _Runs(NamedTuple):
    """The runs that one loop makes, over one table that holds the rows of them all.

    Attributes:
        steps: How many of the batches are read.
        means: Each run's mean weight, by which weighted rows are scaled.
        lengths: How many of the steps each run takes, if not all.
        replaced: As for `linear_sgd.train`.
        shifted: Whether a row that both runs hold can come at different steps.
    """

    rows: Dataset
    batches: _Batches
    steps: Count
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
        n: Count,
        removed: Int[Array, " m"] | None = None,
        present: Bool[Array, " n"] | None = None,
    ) -> Int[Array, "steps batch_size"]:
        """The rows that `fit` reads at each step, given its key and a sample of n rows.

        `removed` and `present` are the sample's. With padding, `epochs` end before these do.
        """
        steps = self._steps_taken(n)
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

    def _steps_taken(self, n: Count) -> Count:
        if self.epochs is None:
            return super()._steps_taken(n)
        self._steps_on(sizes.most(n))  # which refuses too many
        return parts(self._epochs * n, self.batch_size)

    @property
    def _epochs(self) -> Count:
        assert self.epochs is not None
        return self.epochs if self._length is None else self._length

    def _with_capacities(self, capacities: Capacities) -> tuple["SGD", Count]:
        copying = capacities.width / 4
        if capacities.watched:
            return self, capacities.n if self.epochs else capacities.rows(copying)
        if self.epochs is None:
            steps, cost = self._steps_on(None), _IDLE_VISIT * self.batch_size
            length = capacities.of(steps, cost, shared=tier(steps, 2**11, 2**3))
            return self._with_length("steps", length), capacities.rows(copying)
        epochs = capacities.of(self.epochs, _IDLE_VISIT * tier(capacities.n, 2**9, 2), shared=2**7)
        n = capacities.rows(copying + _IDLE_VISIT * sizes.most(epochs))
        return self._with_length("epochs", epochs), n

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
        rows, n = sample.dense(), size_of(sample)
        batches = self.batches(key, n, rows.removed, _gaps(rows))[..., None]
        means = _mean_weights([rows]) if has_own_weights(rows) else None
        return _Runs(rows, batches, self._steps_taken(n), means, self._lengths([rows]))

    def _paired(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> _Runs:
        rows, n, entering = sample.dense(), size_of(sample), edits.entering(sample)
        steps, neighbour = self._steps_taken(n), functools.cache(lambda: edits.apply(sample))
        visited = functools.partial(self._visits, Keys.of(key), steps, n)
        before, replaced = visited(None, _gaps(sample)), None
        padded = isinstance(n, int) and any(
            each is not None and each.present is not None for each in (sample, entering)
        )
        present = neighbour().present if padded else None
        if entering is None:
            after = visited(jnp.sort(edits.rows), present)
        else:
            after = visited(None, present) if padded else before
            rows, hits = rows.join(entering), after[..., None] == edits.rows
            after = jnp.where(hits.any(-1), len(sample) + hits.argmax(-1).astype(jnp.int32), after)
            replaced = edits.rows[0] if len(edits.rows) == 1 and not padded else None
        weighted = rows.weights is not None if isinstance(n, int) else has_own_weights(sample)
        means = _mean_weights([sample, neighbour()]) if weighted else None
        lengths = None if self.epochs is None else self._lengths([sample, neighbour()])
        shifted = self.order != "replacement" and (padded or entering is None)
        batches = jnp.stack([before, after], axis=-1)
        return _Runs(rows, batches, steps, means, lengths, replaced, shifted)

    def _visits(
        self,
        keys: Keys,
        steps: Count,
        n: Count,
        removed: Int[Array, " m"] | None,
        present: Bool[Array, " remaining"] | None,
    ) -> Int[Array, "steps batch_size"]:
        """As positions among the n rows that there were before any was removed."""
        count = steps * self.batch_size
        if present is None:
            rows = visits(keys.order, self.order, n, count, removed)
        else:
            if removed is not None:
                places = skip(lax.iota(jnp.int32, len(present)), removed)
                present = jnp.zeros(sizes.most(n), bool).at[places].set(present)
            rows = visits_among(keys.order, self.order, present, sizes.most(count))
        return rows.reshape(-1, self.batch_size)

    def _lengths(self, samples: Sequence[Sample]) -> Int[Array, " runs"] | None:
        alike = all(_gaps(each) is None and len(each) == len(samples[0]) for each in samples)
        if self.epochs is None or alike:
            return None
        visited = sizes.value(self._epochs) * jnp.array([*map(_size, samples)], jnp.int32)
        return -(-visited // self.batch_size)

    def _train(self, key: PRNGKeyArray, runs: _Runs) -> _Trained:
        rule = self._linear_steps(runs.rows)
        if rule is None or self.augment is not None or runs.lengths is not None:
            return self._train_any(key, runs)[0]
        plain = self._plain and self._round
        simplest = plain and not rule.classes
        if on_accelerator() and simplest and linear_sgd_blocks.serves(self.batch_size):
            weights, distances = linear_sgd_blocks.train(*self._linear(runs))
            return self._as_models(weights), distances
        if self._vectorises(runs.rows, rule) and (simplest or not on_accelerator()):
            updates = None if plain else self._updates(key, runs.rows)
            if plain or updates:
                return _train_vectorised((self, runs), key, updates)
        return self._train_any(key, runs)[0]

    def _vectorises(self, rows: Dataset, rule: LinearSteps) -> bool:
        width = sum(leaf.size for leaf in jax.tree.leaves(rows.x)) // len(rows)
        scores = math.prod(rule.classes)
        return (
            (width <= _WIDEST_VECTORISED or scores > 1)
            and self.batch_size <= _MOST_ROWS_VECTORISED
            and width * scores <= _MOST_WEIGHTS_VECTORISED
        )

    def _updates(self, key: PRNGKeyArray, rows: Dataset) -> Updates | None:
        project = None if self._round else jax.tree_util.Partial(SGD._project, self)
        batch = rows.take(jnp.zeros(self.batch_size, jnp.int32))
        return Updates.of(Trainer(self, Keys.of(key), rows), self._stepper, project, batch)

    def _train_any(
        self, key: PRNGKeyArray, runs: _Runs, watches: Sequence[Watch] = ()
    ) -> tuple[_Trained, list[PyTree]]:
        keys, count = Keys.of(key), runs.batches.shape[2]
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

        def step(states: State, taken: Array) -> State:
            rows = lax.dynamic_index_in_dim(
                positions, taken, keepdims=False, allow_negative_indices=False
            )
            advance_all = jax.vmap(functools.partial(advance, taken))
            return advance_all(states, jax.vmap(runs.rows.take)(rows), runs.means, runs.lengths)

        def distance(states: State) -> Array:
            trained = jax.vmap(evaluation_point)(states)
            return trees.distance(_run(trained, 0), _run(trained, -1))

        def models(states: State) -> list[PyTree]:
            return [training.model(_run(states, number)) for number in range(count)]

        positions = runs.batches.swapaxes(1, 2)
        start = jax.tree.map(lambda leaf: jnp.stack([leaf] * count), training.start)
        loop = step, start, runs.steps, distance
        if on_accelerator() and not watches:
            (end, distances), readings = packed_scan(*loop), list[PyTree]()
        else:
            end, distances, readings = watched_scan(*loop, models, watches)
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

    def _linear(self, runs: _Runs) -> tuple[LinearSteps, Float[Array, "n d"], Array, Visits]:
        """The arguments of the linear kernels. An intercept is a last feature of ones."""
        rows, rule = runs.rows, self._linear_steps(runs.rows)
        assert rule is not None
        x = jnp.pad(as_matrix(rows.x), ((0, 0), (0, int(self.model.intercept))), constant_values=1)
        weights = None if runs.means is None else lookup(rows.weights, runs.batches) / runs.means  # type: ignore[arg-type]
        return rule, x, rows.y, Visits(runs.batches, weights, runs.steps)

    def _as_models(self, weights: Float[Array, "d *classes runs"]) -> PyTree:
        parameters = as_parameters(weights, self.model.intercept)
        return jax.tree.map(lambda each: jnp.moveaxis(each, -1, 0), parameters)


@eqx.filter_custom_jvp
def _train_vectorised(
    inputs: tuple[SGD, _Runs], key: PRNGKeyArray, updates: Updates | None
) -> _Trained:
    sgd, runs = inputs
    weights, distances = linear_sgd.train(*sgd._linear(runs), runs.replaced, updates)
    return sgd._as_models(weights), distances


@_train_vectorised.def_jvp
def _differentiate_the_general_loop(primals: tuple, tangents: tuple) -> tuple[_Trained, _Trained]:
    def train(inputs: tuple[SGD, _Runs]) -> _Trained:
        return inputs[0]._train_any(primals[1], inputs[1])[0]

    return eqx.filter_jvp(train, primals[:1], tangents[:1])


def _gaps(sample: Sample) -> Bool[Array, " n"] | None:
    """Its `present`, unless the padding only fills a capacity, which changes no draw."""
    return sample.present if isinstance(size_of(sample), int) else None


def _size(sample: Sample) -> int | Int[Array, ""]:
    return len(sample) if sample.present is None else sample.present.sum(dtype=jnp.int32)


def _mean_weights(samples: Sequence[Sample]) -> _Means:
    """Over each sample's present rows."""

    def mean(sample: Sample) -> Float[Array, ""] | float:
        if sample.weights is None:
            return 1.0
        return (
            sample.weights.mean()
            if sample.present is None
            else sample.weights.sum() / _size(sample)
        )

    return jnp.array([*map(mean, samples)])


def _run(stacked: PyTree, number: int) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[number], stacked)
