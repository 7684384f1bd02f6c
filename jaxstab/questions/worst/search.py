"""Climbs toward the least stable samples: by random changes, and by gradient where there is one."""

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from jaxstab.core.experiment import Experiment
from jaxstab.engine.executor import Executor
from jaxstab.engine.task import joined
from jaxstab.questions.worst import moves
from jaxstab.questions.worst.moves import Neighbours, at
from jaxstab.questions.worst.space import Space
from jaxstab.questions.worst.witness import SEEDS_AT_ONCE, Witness, witness_of
from jaxstab.tracing import Scope

_CLIMBERS, _ASCENDERS = 16, 4
_SEEDS_TRIED, _SEEDS_PER_SCORE, _SEEDS_TO_CHOOSE = 4, 2 * SEEDS_AT_ONCE, 512
_ROUNDS_AT_ONCE = 10
_FIRST_STEP = 0.1  # of the space's size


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
        candidates, differ = self._take(moves.Start(*self._problem, *keys), _CLIMBERS)
        self.randomised = bool(differ.any())
        seeds = jax.random.split(seeds, _SEEDS_PER_SCORE if self.randomised else 1)
        scores = np.full(_CLIMBERS, -np.inf, self._problem[0].dtype)
        climb = jax.random.split(climb, rounds)
        for span in spans:
            move = moves.Climb(*self._problem, candidates, scores, seeds, climb, span)
            candidates, scores, failures = self._take(move, _CLIMBERS)
            self.failed += int(failures.sum())
            self._choose(candidates, scores)
        leaders = at(candidates, np.argsort(-scores)[:_ASCENDERS])
        if ascenders:
            leaders = self._with_ascended(
                leaders, len(seeds), jax.random.split(ascend, rounds), spans
            )
        seeds = jax.random.split(choose, _SEEDS_TO_CHOOSE if self.randomised else 1)
        finals = self._take(moves.Objective(*self._problem, leaders, seeds), len(leaders.replaced))
        return self._choose(leaders, finals)

    def _with_ascended(
        self, leaders: Neighbours, seeds: int, rounds: PRNGKeyArray, spans: list[np.ndarray]
    ) -> Neighbours:
        facts, x = self._space.facts, leaders.rows.x
        is_ball = self._space.shape == "ball"
        reach = facts.feature_norm / x[0, 0].size ** 0.5 if is_ball else facts.features.width
        rates = np.linspace(2 * _FIRST_STEP * reach, 0, len(rounds), endpoint=False, dtype=x.dtype)
        with Scope(self._problem[0].dtype).entered():
            candidates, states = leaders, jax.device_get(jax.vmap(moves.ADAM.init)(x))
        for span in spans:
            move = moves.Ascend(*self._problem, candidates, states, seeds, rounds, rates, span)
            try:
                self._executor.program(move)
            except (ValueError, TypeError, NotImplementedError):  # a while loop or a host call
                return leaders
            candidates, states, largest = self._take(move, _ASCENDERS)
            self.by_gradient |= bool(largest.any())
            if not self.by_gradient:
                return leaders
        return joined([leaders, candidates])

    def _take(self, move: moves.Problem, candidates: int) -> PyTree:
        return self._executor.gather(move, 0, 0, candidates, few=True)

    def _choose(self, candidates: Neighbours, scores: np.ndarray) -> Witness:
        rows, index = at(candidates, int(np.nan_to_num(scores, nan=-np.inf).argmax()))
        self.best = witness_of(rows, int(index), self._problem[1])
        return self.best
