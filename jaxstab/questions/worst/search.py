"""Climbs toward the least stable samples: by random changes, and by gradient where there is one."""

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
from jaxstab.core.experiment import Experiment
from jaxstab.engine.executor import Executor
from jaxstab.engine.task import Task, joined
from jaxstab.questions.worst.space import Space
from jaxstab.questions.worst.witness import SEEDS_AT_ONCE, Witness, change, witness_of
from jaxstab.tracing import Scope

ADAM = optax.scale_by_adam()
_CLIMBERS, _ASCENDERS = 16, 4
_SEEDS_TRIED, _SEEDS_PER_SCORE, _SEEDS_TO_CHOOSE = 4, 2 * SEEDS_AT_ONCE, 512
_ROUNDS_AT_ONCE = 10
_FIRST_STEP = 0.1  # of the space's size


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


class Scoring(Problem):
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


class Search:
    """The search of one space.

    Attributes:
        best: The least stable pair so far, or None before any is scored.
        randomised: Whether the learner's seed was seen to matter.
        by_gradient: Whether the learner had a gradient to follow.
        failed: On how many candidates the learner failed.
    """

    def __init__(self, experiment: Experiment, space: Space, on: str, executor: Executor) -> None:
        self._problem, self._space, self._executor = (experiment, on), space, executor
        self.best: Witness | None = None
        self.randomised, self.by_gradient, self.failed = False, False, 0

    def run(self, key: PRNGKeyArray, rounds: int) -> Witness:
        start, probe, seeds, climb, ascend, choose = jax.random.split(key, 6)
        spans = [
            np.array([first, min(first + _ROUNDS_AT_ONCE, rounds)], np.int32)
            for first in range(0, rounds, _ROUNDS_AT_ONCE)
        ]
        ascenders = _ASCENDERS if self._space.continuous else 0
        self._executor.expect(
            _CLIMBERS + len(spans) * (_CLIMBERS + ascenders) + _ASCENDERS + ascenders
        )
        keys = (
            jax.random.split(start, _CLIMBERS),
            jax.random.split(probe, (_CLIMBERS, _SEEDS_TRIED)),
        )
        candidates, differ = self._take(Start(*self._problem, *keys), _CLIMBERS)
        self.randomised = bool(differ.any())
        seeds = jax.random.split(seeds, _SEEDS_PER_SCORE if self.randomised else 1)
        scores = np.full(_CLIMBERS, -np.inf, self._problem[0].dtype)
        climb = jax.random.split(climb, rounds)
        for span in spans:
            move = Climb(*self._problem, candidates, scores, seeds, climb, span)
            candidates, scores, failures = self._take(move, _CLIMBERS)
            self.failed += int(failures.sum())
            self._choose(candidates, scores)
        leaders = at(candidates, np.argsort(-scores, kind="stable")[:_ASCENDERS])
        if ascenders:
            leaders = self._with_ascended(
                leaders, len(seeds), jax.random.split(ascend, rounds), spans
            )
        seeds = jax.random.split(choose, _SEEDS_TO_CHOOSE if self.randomised else 1)
        finals = self._take(Scoring(*self._problem, leaders, seeds), len(leaders.replaced))
        return self._choose(leaders, finals)

    def _with_ascended(
        self, leaders: Neighbours, seeds: int, rounds: PRNGKeyArray, spans: list[np.ndarray]
    ) -> Neighbours:
        facts, x = self._space.facts, leaders.rows.x
        is_ball = self._space.shape == "ball"
        reach = facts.feature_norm / x[0, 0].size ** 0.5 if is_ball else facts.features.width
        rates = np.linspace(2 * _FIRST_STEP * reach, 0, len(rounds), endpoint=False, dtype=x.dtype)
        with Scope(self._problem[0].dtype).entered():
            candidates, states = leaders, jax.device_get(jax.vmap(ADAM.init)(x))
        for span in spans:
            move = Ascend(*self._problem, candidates, states, seeds, rounds, rates, span)
            try:
                self._executor.program(move)
            except (ValueError, TypeError, NotImplementedError):  # a while loop or a host call
                return leaders
            candidates, states, largest = self._take(move, _ASCENDERS)
            self.by_gradient |= bool(largest.any())
            if not self.by_gradient:
                return leaders
        return joined([leaders, candidates])

    def _take(self, move: Problem, candidates: int) -> PyTree:
        return self._executor.gather(move, 0, 0, candidates, few=True)

    def _choose(self, candidates: Neighbours, scores: np.ndarray) -> Witness:
        rows, index = at(candidates, int(np.nan_to_num(scores, nan=-np.inf).argmax()))
        self.best = witness_of(rows, int(index), self._problem[1])
        return self.best
