"""The steps of the search, as tasks. Each trial is one candidate."""

import operator
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxstab.core import random, trees
from jaxstab.core.data import Dataset, map_rows
from jaxstab.engine.task import Task
from jaxstab.questions.worst.space import Space
from jaxstab.questions.worst.witness import SEEDS_AT_ONCE, change

ADAM = optax.scale_by_adam()


class Neighbours(NamedTuple):
    rows: Dataset  # S, then the replacement, then the test row
    replaced: Int[Array, ""]


class Problem(Task):
    """A step of the search. Its experiment's distribution is the space that is searched."""

    on: str = eqx.field(static=True)

    @property
    def space(self) -> Space:
        assert isinstance(self.experiment.distribution, Space)
        return self.experiment.distribution

    def score(self, candidate: Neighbours, keys: PRNGKeyArray) -> Float[Array, ""]:
        """The mean change over these seeds of the learner."""
        each = jax.vmap(lambda key: change(self.experiment, self.on, *candidate, key))
        return lax.map(each, keys.reshape(-1, min(len(keys), SEEDS_AT_ONCE))).mean()

    def draw(self, key: PRNGKeyArray) -> Neighbours:
        n = self.experiment.n
        return Neighbours(self.space.sample(key, n + 2), random.integers(key, (), n, stream=2))


class Start(Problem):
    """A random candidate, and whether a few seeds give different models on it."""

    keys: PRNGKeyArray  # for each candidate
    seeds: PRNGKeyArray  # several for each

    def values(self, seed: Array, index: Array) -> tuple[Neighbours, Bool[Array, ""]]:
        candidate = self.draw(self.keys[index])
        sample = candidate.rows.take(jnp.arange(self.experiment.n))
        fit = self.experiment.learner.fit
        models = lax.map(lambda key: trees.numbers(fit(key, sample)), self.seeds[index])
        return candidate, ~trees.agree(models, [jnp.roll(leaf, 1, 0) for leaf in models], 0.0)


class Objective(Problem):
    candidates: Neighbours
    seeds: PRNGKeyArray

    def values(self, seed: Array, index: Array) -> Float[Array, ""]:
        return self.score(at(self.candidates, index), self.seeds)


class Climb(Problem):
    """Some rounds in which a candidate tries a change, and keeps it unless it is worse.

    So plateaus are crossed. A trial gives the candidate, its score, and how many tries failed.
    """

    candidates: Neighbours
    scores: Float[np.ndarray, " candidates"]
    seeds: PRNGKeyArray
    rounds: PRNGKeyArray
    span: Int[np.ndarray, "2"]  # the rounds to take now

    def values(self, seed: Array, index: Array) -> tuple[Neighbours, Array, Array]:
        def step(number: Array, state: tuple) -> tuple:
            candidate, score, failed = state
            key = jax.random.split(self.rounds[number], len(self.scores))[index]
            tried = _mutate(self, candidate, key)
            found = self.score(tried, self.seeds).astype(score.dtype)
            kept = jax.tree.map(
                lambda new, old: jnp.where(found >= score, new, old), tried, candidate
            )
            return kept, jnp.fmax(found, score), failed + jnp.isnan(found)

        start = at(self.candidates, index), self.scores[index], jnp.int32(0)
        return lax.fori_loop(self.span[0], self.span[1], step, start)


class Ascend(Problem):
    """Some rounds of projected ascent on the features, through training.

    A trial gives the candidate, its optimizer's state, and the largest entry of any gradient.
    """

    candidates: Neighbours
    states: optax.OptState
    seeds: int = eqx.field(static=True)
    rounds: PRNGKeyArray
    rates: Float[np.ndarray, " rounds"]
    span: Int[np.ndarray, "2"]

    def values(self, seed: Array, index: Array) -> tuple[Neighbours, optax.OptState, Array]:
        def step(number: Array, state: tuple) -> tuple:
            candidate, moments, largest = state
            rows, keys = candidate.rows, jax.random.split(self.rounds[number], self.seeds)

            def objective(x: Array) -> Array:
                return self.score(
                    candidate._replace(rows=eqx.tree_at(lambda r: r.x, rows, x)), keys
                )

            gradient = jnp.nan_to_num(jax.grad(objective)(rows.x), posinf=0, neginf=0)
            direction, moments = ADAM.update(gradient, moments)
            moved = self.space.nearest(rows.x + self.rates[number] * direction, rows.y)
            return (
                candidate._replace(rows=moved),
                moments,
                jnp.maximum(largest, jnp.abs(gradient).max()),
            )

        candidate = at(self.candidates, index)
        start = candidate, at(self.states, index), jnp.zeros((), candidate.rows.x.dtype)
        return lax.fori_loop(self.span[0], self.span[1], step, start)


def at(stacked: PyTree, position: PyTree) -> PyTree:
    return jax.tree.map(operator.itemgetter(position), stacked)


def _mutate(problem: Problem, candidate: Neighbours, key: PRNGKeyArray) -> Neighbours:
    """Overwrite some rows, or only their features or labels, from fresh rows or from one other."""
    (rows, index), space, n = candidate, problem.space, problem.experiment.n
    fresh, new_index = problem.draw(key)
    which, source, part, style, share, size = random.uniform(key, (6,), stream=3)
    position, special = jnp.arange(n + 2), jnp.stack([index, n, n + 1])
    chosen = jnp.where(
        which < 0.5,
        position == special[(6 * which).astype(jnp.int32) % 3],
        (random.uniform(key, (n + 2,), stream=4) < 2 * float(n) ** -share)
        & (position != index)
        & (position < n),
    )
    donor = jnp.append(special, new_index)[(8 * source).astype(jnp.int32) % 4]
    offered = map_rows(lambda own, new: jnp.where(source < 0.5, own[donor], new), rows, fresh)
    if space.table is None:  # a table's features and labels go together
        x, y = offered.x, offered.y
        if space.continuous:
            mirrored = sum(space.facts.features) - x
            nudged = rows.x + 0.02**size * (fresh.x - rows.x)
            x = jnp.select([style < 0.25, style < 0.5], [mirrored, nudged], x)
        offered = space.nearest(jnp.where(part < 0.3, rows.x, x), jnp.where(part > 0.6, rows.y, y))
    mutated = map_rows(lambda *both: jax.vmap(lax.select)(chosen, *both), offered, rows)
    return Neighbours(mutated, jnp.where(which > 0.97, new_index, index))
