"""Projected gradient descent."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab.core import trees
from jaxstab.core.data import Dataset, Edits, Sample, as_matrix, masses
from jaxstab.core.learner import Pair, Watch
from jaxstab.kernels import passes
from jaxstab.learners.gradient.descent import Descent
from jaxstab.learners.gradient.linear_gd import SharedSteps
from jaxstab.learners.gradient.optimizer_states import PRIVATE, State, evaluation_point, holds
from jaxstab.learners.gradient.scans import watched_scan
from jaxstab.learners.gradient.training import Keys, Trainer
from jaxstab.learners.linear.design_matrix import small_source, tallied
from jaxstab.models.linear import Linear

# A model for each sample, how far the last is from the first after each step, and the readings.
_Trained = tuple[list[PyTree], Float[Array, " steps"], list[PyTree]]


class GD(Descent):
    """Projected gradient descent: every step takes the gradient on all the rows.

    A step is w ← Π(w − αₜ·g), where g is the gradient of the mean loss plus l2/2·‖w‖².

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
        model: What to train: see `jaxstab.models`. By default linear, with no intercept, from 0.
        optimizer: An optax factory such as `optax.adam`, which is given `learning_rate` and
            `optimizer_options`; or a built optimizer, which has its own rate.
        optimizer_options: Further arguments of the factory.
        projection: Π, in place of `radius`: see `jaxstab.projections`.
        trainable: Which parameters w stands for: a layer's name such as "Dense_1", a list of names,
            a function of a name such as "Dense_1/kernel", a pytree of booleans or an NNX filter.
            The others never change, and a module that has only such is in inference mode.

    Examples:
        Each step halves the distance to the minimum, w = 2.

        >>> gd = js.learners.GD(js.losses.Squared(), steps=3, learning_rate=0.25)
        >>> js.fit(gd, ([1.0, -1.0], [2.0, -2.0]), seed=0).model.tolist()
        [1.75]
    """

    def fit(self, key: PRNGKeyArray, sample: Sample) -> PyTree:
        return self._train(key, [sample])[0][0]

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        return self.fit_watched(key, sample, edits, ())[0]

    def fit_watched(
        self, key: PRNGKeyArray, sample: Sample, edits: Edits | None, watches: Sequence[Watch]
    ) -> tuple[Pair, list[PyTree]]:
        samples = [sample] if edits is None else [sample, edits.apply(sample)]
        models, distances, readings = self._train(key, samples, watches)
        return Pair(models[0], models[-1], distances=distances), readings

    def _train(
        self, key: PRNGKeyArray, samples: Sequence[Sample], watches: Sequence[Watch] = ()
    ) -> _Trained:
        training = Trainer(self, Keys.of(key), samples[0].dense())
        start, padded = training.start, any(each.present is not None for each in samples)
        if padded or getattr(samples[-1], "removed", None) is not None:
            _check_uneven(training, samples[-1].dense(), padded)
        sums_rows = type(self.model) is Linear and not holds(start.optimizer, PRIVATE)
        sources = [small_source(sample) if sums_rows and not padded else None for sample in samples]
        sides = [
            tallied(sample, source) if source else sample.dense()
            for sample, source in zip(samples, sources, strict=True)
        ]
        one_score = jax.tree.leaves(start.params)[0].ndim == 1 and sides[0].y is not None
        if all(sources) and self._plain and one_score and self.trainable is None and not watches:
            trained = self._train_in_lanes(sides)
        else:
            trained = self._train_any(training, sides, watches)
        if any(sources):
            passes.require(trees.bounded(trained[0], jnp.inf))
        return trained

    def _train_any(
        self, training: Trainer, sides: list[Dataset], watches: Sequence[Watch]
    ) -> _Trained:
        means = [None if side.weights is None else side.weights.mean() for side in sides]

        def step(states: list[State], taken: Array) -> tuple[list[State], Array]:
            states = [training.step(taken, *run) for run in zip(states, sides, means, strict=True)]
            return states, trees.distance(evaluation_point(states[0]), evaluation_point(states[-1]))

        def models(states: list[State]) -> list[PyTree]:
            return [*map(training.model, states)]

        starts, numbers = [training.start] * len(sides), lax.iota(jnp.int32, self._steps_on(None))
        ends, distances, readings = watched_scan(step, starts, numbers, models, watches)
        return models(ends), distances, readings

    def _train_in_lanes(self, sides: list[Dataset]) -> _Trained:
        x = jnp.pad(
            as_matrix(sides[0].x), ((0, 0), (0, int(self.model.intercept))), constant_values=1
        )
        project = jax.tree_util.Partial(GD._project_vector, self)
        settings = self.loss.of_score, self.learning_rate, self.l2, project, self.steps
        vectors, distances = SharedSteps(x, sides[0].y, *settings)(*map(masses, sides))  # type: ignore[arg-type]
        return [*map(self._from_vector, vectors)], distances, []

    def _project_vector(self, vector: Float[Array, " d"]) -> Float[Array, " d"]:
        return jnp.hstack(jax.tree.leaves(self._project(self._from_vector(vector))))

    def _from_vector(self, vector: Float[Array, " d"]) -> PyTree:
        return (vector[:-1], vector[-1]) if self.model.intercept else vector


def _check_uneven(training: Trainer, rows: Dataset, padded: bool) -> None:
    """For samples that hold padding, or that have lost a row."""
    if padded and (training.mixes_rows(rows.x) or holds(training.start.optimizer, PRIVATE)):
        what = "The model's batch statistics" if training.mixes_rows(rows.x) else "The optimizer"
        raise ValueError(
            f"{what} would count the padding that fills up these samples, whose size varies. Use "
            "SGD, which visits only real rows."
        )
    if training.mixes_rows(rows.x) and training.draws_noise(rows.x):
        raise ValueError(
            "In a model with batch statistics, removing a row brings each later row to another "
            "dropout mask, whose noise would pass for that row's effect. Use ReplaceOne(), or SGD."
        )
