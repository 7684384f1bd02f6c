"""What stands between an analyst and the rows."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxstab import checks
from jaxstab.adaptive.mechanisms import Mechanism, Round
from jaxstab.core.data import Dataset, Sample
from jaxstab.core.domain import UNIT, Range
from jaxstab.core.user_code import call_traced, one_array
from jaxstab.learners.replicable.statistical import Queries

State = TypeVar("State")

_FEATURES_AT_ONCE = 2**18  # per trial: bounds the memory of a query, whatever n is


class Ledger(NamedTuple):
    """The rounds so far, what they took of the budget, and whether all queries were in range."""

    rounds: Int[Array, ""]
    spent: Int[Array, ""]
    sound: Bool[Array, ""]


class Oracle:
    """An analyst's access to one sample: freely to its training rows, by queries to its holdout.

    A query is a function `queries(x, y)` that gives one value per row, or several. It is called on
    a block of rows at a time, so a row's values must depend on that row alone.

    An `Analysis` builds one for each fit, and hands it to its analyst.

    Args:
        key: The mechanism's randomness.
        sample: The training rows, followed by the holdout.
        mechanism: What answers, such as `Plain()`.
        training: The number of training rows.
        parts: For `SampleSplitting`, into how many parts the holdout is cut.

    Attributes:
        rows: The number of holdout rows behind each answer.

    Examples:
        >>> rows = js.Dataset(jnp.zeros((4, 1)), jnp.array([1.0, 1.0, 1.0, 0.0]))
        >>> oracle = js.adaptive.Oracle(jax.random.key(0), rows, js.adaptive.Plain(), training=2)
        >>> float(oracle.ask_training(lambda x, y: y)), float(oracle.ask(lambda x, y: y))
        (1.0, 0.5)
    """

    def __init__(
        self, key: PRNGKeyArray, sample: Sample, mechanism: Mechanism, training: int, parts: int = 1
    ) -> None:
        self.rows = (len(sample) - training) // parts
        self._key, self._sample, self._mechanism, self._training = key, sample, mechanism, training
        self._ledger = Ledger(jnp.int32(0), jnp.int32(0), jnp.bool_(True))
        self._rounds = 0  # as in the ledger, but known while tracing
        self._trace = get_opaque_trace_state()

    def ask(self, queries: Queries, within: tuple[float, float] = UNIT) -> Float[Array, "*queries"]:
        """One round: the mechanism's answer for the mean of each query.

        A value outside `within` fails the trial. The answers are clipped to it.

        Args:
            queries: `queries(x, y)`, which gives one value per row, or several.
            within: The range of those values.

        Returns:
            The answers, in the shape of one row's values.
        """
        span, mechanism, ledger = _span(within), self._mechanism, self._ledger
        start = self._training + (ledger.rounds * self.rows if mechanism.splits else 0)
        holdout = means(queries, self._sample, start, self.rows, span)
        training = self.ask_training(queries, span).ravel() if mechanism.reads_training else None
        key = jax.random.fold_in(self._key, ledger.rounds)
        answers, spent = mechanism.answer(
            Round(key, holdout.ravel(), training, span == UNIT, ledger.spent)
        )
        self._record(holdout, rounds=ledger.rounds + 1, spent=spent)
        self._rounds += 1
        return jnp.clip(answers, *span).reshape(holdout.shape)

    def ask_training(
        self, queries: Queries, within: tuple[float, float] = UNIT
    ) -> Float[Array, "*queries"]:
        """Each query's exact mean on the training rows. This is not a round.

        Args:
            queries: `queries(x, y)`, which gives one value per row, or several.
            within: The range of those values. One outside it fails the trial.

        Returns:
            The means, in the shape of one row's values.
        """
        self._require_training()
        found = means(queries, self._sample, 0, self._training, _span(within))
        self._record(found)
        return found

    @property
    def training(self) -> Dataset:
        """The training rows, to use in any way."""
        self._require_training()
        return self._sample.take(lax.iota(jnp.int32, self._training))

    def repeat(
        self, times: int, step: Callable[[Int[Array, ""], State], State], state: State
    ) -> State:
        """`state = step(i, state)` for i = 0, …, times − 1, compiled once. `step` may ask.

        Use it in place of JAX's own loops, across which the oracle cannot count its rounds.

        Args:
            times: The number of steps.
            step: `step(i, state) -> state`.
            state: The first state: any pytree of arrays.

        Returns:
            The last state.
        """
        self._require_own_trace()
        times, earlier, outer = checks.whole_number("times", times), self._rounds, self._trace

        def advance(i: Array, carried: tuple[State, Ledger]) -> tuple[State, Ledger]:
            self._ledger, self._rounds, self._trace = carried[1], earlier, get_opaque_trace_state()
            return step(i, carried[0]), self._ledger

        state, self._ledger = lax.fori_loop(0, times, advance, (state, self._ledger))
        self._rounds, self._trace = earlier + times * (self._rounds - earlier), outer
        return state

    def _record(self, found: Array, **counts: Array) -> None:
        self._require_own_trace()
        sound = self._ledger.sound & jnp.isfinite(found).all()
        self._ledger = self._ledger._replace(sound=sound, **counts)

    def _require_own_trace(self) -> None:
        # JAX's trace state differs inside each loop, branch, vmap or jit, and nothing else does.
        if get_opaque_trace_state() != self._trace:
            raise ValueError(
                "The analyst asks inside a JAX loop, branch, vmap or jit, where its rounds cannot "
                "be counted. Use oracle.repeat, or a Python loop."
            )

    def _require_training(self) -> None:
        if not self._training:
            raise ValueError(
                "The analyst reads training rows, and there are none. Set some aside: "
                "Analysis(…, training_share=0.5)."
            )


def means(
    queries: Queries, sample: Sample, start: int | Int[Array, ""], size: int, within: Range
) -> Float[Array, "*queries"]:
    """Each query's mean on `size` rows from `start` on, by any weights. NaN outside `within`."""
    checks.function("queries", queries, "queries(x, y) -> one value per row, or several")
    features = sum(x.size for x in jax.tree.leaves(sample.take(jnp.zeros(1, jnp.int32)).x))
    blocks = -(-size // max(1, _FEATURES_AT_ONCE // features))
    length = -(-size // blocks)

    def sums(block: Array) -> Array:
        positions = block * length + lax.iota(jnp.int32, length)
        rows = sample.take(start + jnp.minimum(positions, size - 1))
        values = one_array("queries", call_traced("queries", queries, rows.x, rows.y))
        if values.shape[:1] != (length,) or not values.size:
            raise ValueError(
                f"Your queries function returned shape {values.shape} for {length} rows. It must "
                "return one value per row, or several, and not their mean."
            )
        counted = (positions < size).reshape(-1, *[1] * (values.ndim - 1))
        if values.dtype == bool and UNIT.within(within) and rows.weights is None:
            return (values & counted).sum(0, dtype=jnp.int32)
        values = jnp.where((within.low <= values) & (values <= within.high), values, jnp.nan)
        if rows.weights is not None:
            values *= rows.weights.reshape(counted.shape)
        return jnp.where(counted, values, 0).sum(0)

    total = lax.map(sums, lax.iota(jnp.int32, blocks)).sum(0)
    if sample.weights is None:
        return total / float(size)
    return total / lax.dynamic_slice_in_dim(sample.weights, start, size).sum()


def _span(within: tuple[float, float]) -> Range:
    return Range(*checks.interval("within", within))
