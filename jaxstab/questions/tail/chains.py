"""The tasks of splitting. One trial of the engine is one Markov chain, for one level."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from jaxstab.core import random
from jaxstab.core.trees import choose
from jaxstab.engine.plan import Recipe
from jaxstab.kernels import passes
from jaxstab.notes import Note
from jaxstab.questions.loops import prepared
from jaxstab.questions.tail.draws import Draws, Layout
from jaxstab.stats.summary import UNDEFINED

MOST_RECORDS = 256  # of a chain's values. A longer one records every few
# Folded into a trial's key. No role is so large, so chains are independent of the plain trials.
_MASKS, _FIRST_STAGE = 2**16, 2**17


def scores(values: Any, sign: Any, numpy: Any = np) -> Any:
    """Values, turned so that the event is a high score. A failure is in every event."""
    defined = numpy.where(values == UNDEFINED, -np.inf, sign * values)
    return numpy.where(numpy.isnan(values), np.inf, defined)


class Walked(NamedTuple):
    """What a chain gives.

    Attributes:
        draws: One of its recorded states that reach the following level, all with equal chance.
        score: That state's.
        records: The scores of all its recorded states.
        counts: Its moves, and for each seed those that drew it again. Then the accepted ones.
    """

    draws: Draws
    score: Float[Any, "*chains"]
    records: Float[Any, "*chains records"]
    counts: Int[Any, "*chains 2 1+seeds"]


class _Stage(Recipe):
    number: UInt32[np.ndarray, ""]

    def notes(self) -> list[Note]:
        """Those of the plain trials hold."""
        return []

    def _key(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> PRNGKeyArray:
        return random.fold(random.trial_key(seed, index), _FIRST_STAGE + self.number)


class Start(_Stage):
    """Independent draws."""

    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> Draws:  # type: ignore[override]
        return Layout(self).drawn(self._key(seed, index))


class Walk(_Stage):
    """Each chain makes its moves, and refuses those that would take it below the level.

    All that differs between levels and seeds is an argument, so one program serves them all.

    Attributes:
        draws: Where each chain starts, with its `scores`.
        masks: 0, or a number that fixes which units all of a chain's moves draw again. Such a chain
            stays where it is, and records the best score that any move has given. With the
            number's negative, they draw all the other units.
        levels: This one, and the following.
        share: Of the units, that a move draws again.
        lengths: The number of moves, and of those from one record to the next.
    """

    column: int = eqx.field(static=True)
    sign: float
    draws: Draws
    scores: Float[np.ndarray, " chains"]
    masks: Int[np.ndarray, " chains"]
    levels: Float[np.ndarray, "2"]
    share: Float[np.ndarray, ""]
    lengths: Int[np.ndarray, "2"]

    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> Walked:  # type: ignore[override]
        layout, key = Layout(self), self._key(seed, index)
        draws, score, mask = jax.tree.map(lambda a: a[index], (self.draws, self.scores, self.masks))
        held = random.fold(random.trial_key(seed, jnp.abs(mask).astype(jnp.uint32)), _MASKS)
        (moves, stride), share = self.lengths, jnp.asarray(self.share)

        def scored(draws: Draws) -> Float[Array, ""]:
            return scores(layout.values(draws)[self.column], self.sign, jnp).astype(score.dtype)

        evaluate = prepared(passes.passed_on(scored), draws)

        def step(move: Array, state: tuple) -> tuple:
            now, found, hits, valid = state
            own = random.fold(key, move)
            which = lax.select(mask == 0, own, held)
            tried, reseeded = layout.moved(which, own, now[0], share, mask < 0)
            score, is_valid = evaluate(tried)
            accepted = (score >= self.levels[0]) & (mask == 0)
            stayed = now[0], jnp.maximum(now[1], score)  # which is higher only under a mask
            now = choose(accepted, (tried, score), stayed)
            hit = (now[1] >= self.levels[1]) & ((move + 1) % stride == 0)
            hits += hit
            is_kept = hit & (random.uniform(own, (), stream=4) * hits < 1)  # reservoir sampling
            kept = choose(is_kept, now, (found.draws, found.score))
            made = jnp.append(True, reseeded)
            found = Walked(
                kept[0],
                kept[1],
                found.records.at[move // stride].set(now[1]),
                found.counts + jnp.stack([made, made & accepted]),
            )
            return now, found, hits, valid if is_valid is None else valid & is_valid

        counts = jnp.zeros((2, 1 + len(draws.seeds)), jnp.int32)
        found = Walked(draws, score, jnp.zeros(MOST_RECORDS, score.dtype), counts)
        state = (draws, score), found, jnp.int32(0), jnp.bool_(True)
        _, found, _, valid = lax.fori_loop(jnp.int32(0), moves, step, state)
        if passes.in_first_pass():  # a chain with one invalid fit is made again by the exact way
            passes.require(valid)
        return found
