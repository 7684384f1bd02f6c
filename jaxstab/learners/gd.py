"""Projected gradient descent."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxstab.core import trees
from jaxstab.core.data import Edits, Sample
from jaxstab.core.learner import Pair
from jaxstab.learners.descent import Descent, Keys, mean_weight
from jaxstab.learners.optimizer_states import State, evaluation_point


class GD(Descent):
    """Projected gradient descent: every step takes the gradient on all the rows."""

    __doc__ += f"\n\n    {Descent.__doc__}"

    def fit(self, key: PRNGKeyArray, sample: Sample) -> PyTree:
        keys, rows = Keys.of(key), sample.dense()

        def step(taken: Array, state: State) -> State:
            return self._step(keys, taken, state, rows, mean_weight(rows))

        return evaluation_point(lax.fori_loop(0, self.steps, step, self._start(keys, rows)))

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        keys, sides = Keys.of(key), (sample.dense(), edits.apply(sample))

        def step(states: list[State], taken: Array) -> tuple[list[State], Array]:
            states = [
                self._step(keys, taken, state, rows, mean_weight(rows))
                for state, rows in zip(states, sides, strict=True)
            ]
            return states, trees.distance(*map(evaluation_point, states))

        start = [self._start(keys, sides[0])] * 2
        (before, after), distances = lax.scan(step, start, lax.iota(jnp.int32, self.steps))
        return Pair(evaluation_point(before), evaluation_point(after), distances=distances)
