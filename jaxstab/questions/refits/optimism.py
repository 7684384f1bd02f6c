"""A score on the table, corrected by the bootstrap for having been trained on."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxstab.core.data import Dataset
from jaxstab.core.domain import Domain
from jaxstab.core.loss import Outputs
from jaxstab.measures.metrics import Metric
from jaxstab.measures.score import Score
from jaxstab.notes import Note, warn
from jaxstab.questions.refits.findings import Findings
from jaxstab.questions.refits.record import Setup
from jaxstab.questions.refits.task import Refitted
from jaxstab.stats import intervals
from jaxstab.stats.estimate import Estimate
from jaxstab.stats.summary import UNDEFINED
from jaxstab.tracing import Scope

Values = Float[
    np.ndarray, "refits 3"
]  # on the refit's own sample, the table, and the rows left out
_CELLS = 2**17  # that are scored at once


def of(setup: Setup, blocks: Iterable[Refitted], given: Any, options: dict) -> Findings:
    notes: list[str | None] = []
    if given is None:
        title = "share of right decisions" if setup.loss is None else f"loss {setup.loss}"
        scorer = functools.partial(_mean_scores, setup)
    else:
        metric = Score(given, **options)._metric
        metric.check(Domain(classes=setup.classes, labelled=setup.rows.y is not None))
        title, notes = metric.title, [*metric.notes(setup.decides)]
        scorer = functools.partial(_built_in if isinstance(given, str) else _on_host, setup, metric)
    value = float(scorer(setup.whole)[0, 1])
    if not math.isfinite(value):
        raise ValueError(f"The fit on the whole table has failed, or has no {title}.")
    own, table, left_out = np.concatenate([scorer(block) for block in blocks]).T
    lacking = np.isinf(own) | np.isinf(table)
    gaps = np.where(lacking, UNDEFINED, np.where(lacking, 0, own) - np.where(lacking, 0, table))
    optimism = intervals.mean(gaps, setup.level)
    corrected = dataclasses.replace(
        optimism.with_ends(lambda low, high: (value - high, value - low)),
        value=value - optimism.value,
    )
    bag = intervals.mean(np.where(np.isinf(left_out), UNDEFINED, left_out), setup.level)
    apparent = Estimate(value, value, value, 0.0, 1, 0, "estimate", "exact", 0, (value, value))
    described = {
        "apparent": (apparent, f"{title} of the whole table's fit, on that table"),
        "optimism": (optimism, "the same of a refit on its own sample, less that on the table"),
        "corrected": (corrected, "apparent − optimism: what to expect on new rows"),
        "out_of_bag": (bag, "of a refit on the rows that it lacks; it errs on the bad side"),
    }
    notes += [_undercorrected(value, optimism, bag)]
    notes.append(
        "The intervals say only how far more refits could move these numbers. The true value on "
        "new rows is less certain than that, since the table is itself a sample."
    )
    warn(notes)
    heading = [setup.heading, f"{len(gaps):,} refits"]
    return Findings(heading, described, setup.level).with_notes(notes)


def _undercorrected(apparent: float, optimism: Estimate, bag: Estimate) -> str | None:
    """Optimism is ⅔ of apparent − out of bag for a smooth fit, and 37% for one that memorises.

    The second is too little: such a fit does on new rows as it does out of bag.
    """
    sign = math.copysign(1, apparent - bag.value)
    least = min(sign * (apparent - end) for end in (bag.low, bag.high))
    if not 0 < max(sign * optimism.low, sign * optimism.high) < least / 2:
        return None
    return Note(
        "This learner fits its own rows so closely that the bootstrap corrects too little, and "
        f"`corrected` is too good. Expect a value nearer to `out_of_bag`, {bag.value:.3g}.",
        RuntimeWarning,
    )


def _mean_scores(setup: Setup, block: Refitted) -> Values:
    scores, weights = block.scores[:, : len(setup.rows)].astype(float), _weights(setup)  # type: ignore[index]
    masses = np.stack([each * weights for each in _three_sets(block.counts)], 1)
    totals, sums = masses.sum(2), np.einsum("tsr,tr->ts", masses, scores)
    means = (1 if setup.loss is None else -1) * sums / np.where(totals > 0, totals, 1)
    return np.where(block.failed[:, None], np.nan, np.where(totals > 0, means, UNDEFINED))


def _three_sets(counts: Any) -> tuple[Any, Any, Any]:
    """How often each row counts in the three sets of `Values`."""
    return counts, 0 * counts + 1, (counts == 0).astype(counts.dtype)


def _built_in(setup: Setup, metric: Metric, block: Refitted) -> Values:
    said = block.predictions[:, : len(setup.rows)]  # type: ignore[index]
    size, found = max(1, _CELLS // said[0].size), []
    with Scope(said.dtype.name).entered():
        for start in range(0, len(said), size):
            some = np.minimum(start + np.arange(size), len(said) - 1)  # one shape, compiled once
            arrays = setup.rows.y, _weights(setup), block.counts[some], said[some]
            found.append(np.asarray(_scored(metric, setup.classes, *arrays), float))
    return np.concatenate(found)[: len(said)]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _scored(
    metric: Metric, classes: int | None, y: Array, weights: Array, counts: Array, said: Array
) -> Float[Array, "refits 3"]:
    def of_refit(counts: Array, said: Array) -> Array:
        def scored(weights: Array) -> Array:
            rows = Dataset(y, y, weights=weights, domain=Domain(classes=classes))
            value, defined = metric(rows, Outputs(said))
            return jnp.where(defined, value, UNDEFINED)

        return jnp.stack([scored(each * weights) for each in _three_sets(counts)])

    return jax.vmap(of_refit)(counts, said)


def _on_host(setup: Setup, metric: Metric, block: Refitted) -> Values:
    """A user's function is given a row as often as the sample held it."""
    function: Callable[..., float] = metric.on_host  # type: ignore[assignment]
    y, weights, every = setup.rows.y, setup.rows.weights, np.arange(len(setup.rows))
    assert y is not None
    y = y.astype(int if setup.classes else float)

    def scored(said: np.ndarray, counts: np.ndarray) -> float:
        if not len(rows := np.repeat(every, counts)):
            return UNDEFINED
        given = None if weights is None else weights[rows]
        return function(y[rows], said[rows].astype(float), given)

    refits = zip(block.predictions, block.counts, strict=True)  # type: ignore[arg-type]
    return np.array([[scored(said, each) for each in _three_sets(own)] for said, own in refits])


def _weights(setup: Setup) -> Float[np.ndarray, " rows"]:
    return np.ones(len(setup.rows)) if setup.rows.weights is None else setup.rows.weights
