"""Projected gradient descent."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxstab.core import trees
from jaxstab.core.data import Edits, Sample
from jaxstab.core.learner import Pair
from jaxstab.learners.descent import Descent, Keys, State, mean_weight


class GD(Descent):
    """Projected gradient descent: every step takes the gradient on all the rows."""

    __doc__ += f"\n\n    {Descent.__doc__}"

    def fit(self, key: PRNGKeyArray, sample: Sample) -> PyTree:
        keys, rows = Keys.of(key), sample.dense()

        def step(taken: Array, state: State) -> State:
            return self._step(keys, taken, state, rows, mean_weight(rows))

        return lax.fori_loop(0, self.steps, step, self._start(keys, rows)).params

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        keys, sides = Keys.of(key), (sample.dense(), edits.apply(sample))

        def step(states: list[State], taken: Array) -> tuple[list[State], Array]:
            states = [
                self._step(keys, taken, state, rows, mean_weight(rows))
                for state, rows in zip(states, sides, strict=True)
            ]
            return states, trees.distance(*(state.params for state in states))

        start = [self._start(keys, sides[0])] * 2
        (before, after), distances = lax.scan(step, start, lax.iota(jnp.int32, self.steps))
        return Pair(before.params, after.params, distances=distances)
