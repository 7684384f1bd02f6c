"""Projected gradient descent."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab.core import trees
from jaxstab.core.data import Dataset, Edits, Sample
from jaxstab.core.learner import Pair, Watch
from jaxstab.core.sizes import Capacities, Count
from jaxstab.core.source_table import source_of
from jaxstab.kernels import passes
from jaxstab.learners.gradient import linear_gd
from jaxstab.learners.gradient.descent import Descent, tier
from jaxstab.learners.gradient.linear_steps import LinearSteps
from jaxstab.learners.gradient.optimizer_states import PRIVATE, State, evaluation_point, holds
from jaxstab.learners.gradient.scans import counted_scan, watched_scan
from jaxstab.learners.gradient.training import Keys, Trainer
from jaxstab.learners.linear.design_matrix import tallied
from jaxstab.models.linear import Linear
from jaxstab.models.mlp import MLP

# A model for each sample, how far the last is from the first after each step, and the readings.
_Trained = tuple[list[PyTree], Float[Array, " steps"] | None, list[PyTree]]
_IDLE_STEP = 1e-3  # nanoseconds. With 0, a single run would give up its loop of known length too
_COUNTS_PADDING = (
    "would count the padding that fills up these samples, whose size varies. Use SGD, which visits "
    "only real rows."
)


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

    def _with_capacities(self, capacities: Capacities) -> tuple["GD", Count]:
        steps = self._steps_on(None)
        n: Count = capacities.n
        sums_rows = type(self.model) in (Linear, MLP)  # another model may mix padding into its rows
        if sums_rows and (self._plain or not self._stepper.may_count_rows()):
            # By tiers, so that a sweep over steps gives n few capacities.
            n = capacities.rows(tier(steps, 2**8, 2**4) / 2 * self._row_cost(capacities.width))
        if capacities.watched:
            return self, n
        length = capacities.of(steps, _IDLE_STEP, shared=tier(steps, 2**10, 2**4))
        return self._with_length("steps", length), n

    def _row_cost(self, width: int) -> float:
        """Roughly, the nanoseconds that a row adds to a step."""
        units = np.sum(self.model.hidden) if isinstance(self.model, MLP) else 0
        return (1 + width / 10) * (1 + int(units) / 2)

    def _train(
        self, key: PRNGKeyArray, samples: Sequence[Sample], watches: Sequence[Watch] = ()
    ) -> _Trained:
        training = Trainer(self, Keys.of(key), samples[0].dense())
        start, padded = training.start, any(each.present is not None for each in samples)
        if padded or getattr(samples[-1], "removed", None) is not None:
            _check_uneven(training, samples[-1].dense(), padded)
        rule = None if holds(start.optimizer, PRIVATE) else self._linear_steps(samples[0])
        steps, plain = self._steps_taken(0), self._plain and self._round and not watches
        form = "own" if rule is None else linear_gd.cheapest(rule, samples, steps, plain)
        if rule is not None and form == "dual":
            return self._train_dual(rule, samples, steps)
        sources = [source_of(each) if form == "shared" else None for each in samples]
        sides = [
            tallied(sample, source) if source else sample.dense()
            for sample, source in zip(samples, sources, strict=True)
        ]
        means = [None if side.weights is None else side.weights.mean() for side in sides]
        gradients = [
            None if rule is None else linear_gd.Gradient(rule, side, source)
            for side, source in zip(sides, sources, strict=True)
        ]

        def step(states: list[State], taken: Array) -> list[State]:
            runs = zip(states, sides, means, gradients, strict=True)
            return [training.step(taken, *run) for run in runs]

        def distance(states: list[State]) -> Array:
            return trees.distance(evaluation_point(states[0]), evaluation_point(states[-1]))

        def models(states: list[State]) -> list[PyTree]:
            return [*map(training.model, states)]

        starts = [start] * len(sides)
        ends, distances, readings = watched_scan(step, starts, steps, distance, models, watches)
        if form == "shared":
            passes.require(trees.bounded(models(ends), jnp.inf))
        return models(ends), distances, readings

    def _train_dual(self, rule: LinearSteps, samples: Sequence[Sample], steps: Count) -> _Trained:
        source = linear_gd.gram_source(samples)
        runs = [linear_gd.DualRun(rule, each, self.model.intercept, source) for each in samples]

        def step(states: list, taken: Array) -> list:
            return [run.step(taken, state) for run, state in zip(runs, states, strict=True)]

        def distance(states: list) -> Array:
            return trees.distance(runs[0].model(states[0]), runs[-1].model(states[-1]))

        ends, distances = counted_scan(step, [run.start for run in runs], steps, distance)
        return [run.checked(end) for run, end in zip(runs, ends, strict=True)], distances, []


def _check_uneven(training: Trainer, rows: Dataset, padded: bool) -> None:
    """For samples that hold padding, or that have lost a row."""
    if padded and training.loss_mixes_rows(rows):
        raise ValueError(f"Your loss reads across its batch, so it {_COUNTS_PADDING}")
    if padded and (training.mixes_rows(rows.x) or holds(training.start.optimizer, PRIVATE)):
        what = "The model's batch statistics" if training.mixes_rows(rows.x) else "The optimizer"
        raise ValueError(f"{what} {_COUNTS_PADDING}")
    if training.mixes_rows(rows.x) and training.draws_noise(rows.x):
        raise ValueError(
            "In a model with batch statistics, removing a row brings each later row to another "
            "dropout mask, whose noise would pass for that row's effect. Use ReplaceOne(), or SGD."
        )
