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
from jaxstab.core.scope import Scope
from jaxstab.measures.metrics import Metric
from jaxstab.measures.score import Score
from jaxstab.questions.refits.findings import Findings
from jaxstab.questions.refits.record import Setup
from jaxstab.questions.refits.task import Refitted
from jaxstab.stats import intervals
from jaxstab.stats.estimate import Estimate
from jaxstab.stats.summary import UNDEFINED

Pairs = Float[np.ndarray, "refits 2"]  # on the refit's own sample, and on the table
_CELLS = 2**17  # that are scored at once


def of(
    setup: Setup, blocks: Iterable[Refitted], given: Any, options: dict, failures: str | None
) -> Findings:
    if given is None:
        title = "share of right decisions" if setup.loss is None else f"loss {setup.loss}"
        scorer = functools.partial(_mean_scores, setup)
    else:
        metric = Score(given, **options)._metric
        metric.check(Domain(classes=setup.classes, labelled=setup.rows.y is not None))
        title = metric.title
        scorer = functools.partial(_built_in if isinstance(given, str) else _on_host, setup, metric)
    value = float(scorer(setup.whole)[0, 1])
    if not math.isfinite(value):
        raise ValueError(f"The fit on the whole table has failed, or has no {title}.")
    own, table = np.concatenate([scorer(block) for block in blocks]).T
    lacking = np.isinf(own) | np.isinf(table)
    gaps = np.where(lacking, UNDEFINED, np.where(lacking, 0, own) - np.where(lacking, 0, table))
    optimism = intervals.mean(gaps, setup.level)
    corrected = dataclasses.replace(
        optimism.with_ends(lambda low, high: (value - high, value - low)),
        value=value - optimism.value,
    )
    apparent = Estimate(value, value, value, 0.0, 1, 0, "estimate", "exact", 0, (value, value))
    described = {
        "apparent": (apparent, f"{title} of the whole table's fit, on that table"),
        "optimism": (optimism, "the same of a refit on its own sample, less that on the table"),
        "corrected": (corrected, "apparent − optimism: what to expect on new rows"),
    }
    caveat = "Intervals cover the chance in the bootstrap, not how another table would differ."
    return Findings(
        [setup.heading, f"{len(gaps):,} refits"], described, setup.level, [caveat, failures]
    )


def _mean_scores(setup: Setup, block: Refitted) -> Pairs:
    scores, weights = block.scores[:, : len(setup.rows)].astype(float), _weights(setup)  # type: ignore[index]
    own = block.counts * weights
    pairs = np.stack([(own * scores).sum(1) / own.sum(1), scores @ weights / weights.sum()], 1)
    return np.where(block.failed[:, None], np.nan, pairs if setup.loss is None else -pairs)


def _built_in(setup: Setup, metric: Metric, block: Refitted) -> Pairs:
    said = block.predictions[:, : len(setup.rows)]  # type: ignore[index]
    size, found = max(1, _CELLS // said[0].size), []
    with Scope(said.dtype.name).entered():
        for start in range(0, len(said), size):
            some = np.minimum(start + np.arange(size), len(said) - 1)  # one shape, compiled once
            arrays = setup.rows.y, _weights(setup), block.counts[some], said[some]
            found.append(np.asarray(_pairs(metric, setup.classes, *arrays), float))
    return np.concatenate(found)[: len(said)]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _pairs(
    metric: Metric, classes: int | None, y: Array, weights: Array, counts: Array, said: Array
) -> Float[Array, "refits 2"]:
    def pair(counts: Array, said: Array) -> Array:
        def scored(weights: Array) -> Array:
            rows = Dataset(y, y, weights=weights, domain=Domain(classes=classes))
            value, defined = metric(rows, Outputs(said))
            return jnp.where(defined, value, UNDEFINED)

        return jnp.stack([scored(counts * weights), scored(weights)])

    return jax.vmap(pair)(counts, said)


def _on_host(setup: Setup, metric: Metric, block: Refitted) -> Pairs:
    """A user's function is given a row as often as the sample held it."""
    function: Callable[..., float] = metric.on_host  # type: ignore[assignment]
    y, weights, every = setup.rows.y, setup.rows.weights, np.arange(len(setup.rows))
    assert y is not None
    y = y.astype(int if setup.classes else float)
    return np.array(
        [
            [
                function(
                    y[rows], said[rows].astype(float), None if weights is None else weights[rows]
                )
                for rows in (np.repeat(every, counts), every)
            ]
            for counts, said in zip(block.counts, block.predictions, strict=True)  # type: ignore[arg-type]
        ]
    )


def _weights(setup: Setup) -> Float[np.ndarray, " rows"]:
    return np.ones(len(setup.rows)) if setup.rows.weights is None else setup.rows.weights
