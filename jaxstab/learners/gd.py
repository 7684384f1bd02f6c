"""Projected gradient descent."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab.core import trees
from jaxstab.core.data import Dataset, Edits, Sample, as_matrix, masses
from jaxstab.core.learner import Pair
from jaxstab.kernels import passes
from jaxstab.kernels.linear_gd import SharedSteps
from jaxstab.learners.descent import Descent, Keys, mean_weight
from jaxstab.learners.optimizer_states import PRIVATE, State, evaluation_point, holds
from jaxstab.learners.tallies import small_stock, tallied
from jaxstab.models.linear import Linear

# A model for each sample, and how far the last is from the first after each step.
_Trained = tuple[list[PyTree], Float[Array, " steps"]]


class GD(Descent):
    """Projected gradient descent: every step takes the gradient on all the rows."""

    __doc__ += f"\n\n    {Descent.__doc__}"

    def fit(self, key: PRNGKeyArray, sample: Sample) -> PyTree:
        return self._train(key, sample)[0][0]

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        (before, after), distances = self._train(key, sample, edits.apply(sample))
        return Pair(before, after, distances=distances)

    def _train(self, key: PRNGKeyArray, *samples: Sample) -> _Trained:
        keys = Keys.of(key)
        start = self._start(keys, samples[0].dense())
        sums_rows = type(self.model) is Linear and not holds(start.optimizer, PRIVATE)
        stocks = [small_stock(sample) if sums_rows else None for sample in samples]
        sides = [
            tallied(sample, stock) if stock else sample.dense()
            for sample, stock in zip(samples, stocks, strict=True)
        ]
        one_score = jax.tree.leaves(start.params)[0].ndim == 1 and sides[0].y is not None
        if all(stocks) and self._plain and one_score:
            models, distances = self._train_in_lanes(sides)
        else:
            models, distances = self._train_any(keys, start, sides)
        if any(stocks):
            passes.require(trees.bounded(models, jnp.inf))
        return models, distances

    def _train_any(self, keys: Keys, start: State, sides: list[Dataset]) -> _Trained:
        means = [*map(mean_weight, sides)]

        def step(states: list[State], taken: Array) -> tuple[list[State], Array]:
            runs = zip(states, sides, means, strict=True)
            states = [self._step(keys, taken, *run) for run in runs]
            return states, trees.distance(evaluation_point(states[0]), evaluation_point(states[-1]))

        ends, distances = lax.scan(step, [start] * len(sides), lax.iota(jnp.int32, self.steps))
        return [*map(evaluation_point, ends)], distances

    def _train_in_lanes(self, sides: list[Dataset]) -> _Trained:
        x = jnp.pad(
            as_matrix(sides[0].x), ((0, 0), (0, int(self.model.intercept))), constant_values=1
        )
        project = jax.tree_util.Partial(GD._project_vector, self)
        settings = self.loss.of_score, self.learning_rate, self.l2, project, self.steps
        vectors, distances = SharedSteps(x, sides[0].y, *settings)(*map(masses, sides))  # type: ignore[arg-type]
        return [*map(self._from_vector, vectors)], distances

    def _project_vector(self, vector: Float[Array, " d"]) -> Float[Array, " d"]:
        return jnp.hstack(jax.tree.leaves(self._project(self._from_vector(vector))))

    def _from_vector(self, vector: Float[Array, " d"]) -> PyTree:
        return (vector[:-1], vector[-1]) if self.model.intercept else vector
