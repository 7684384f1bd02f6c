"""What a score on the table will be on new rows, by the bootstrap."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxstab.core.data import Dataset
from jaxstab.core.domain import Domain
from jaxstab.core.experiment import Experiment
from jaxstab.core.loss import Loss, Outputs
from jaxstab.measures.metrics import Metric
from jaxstab.measures.score import NO_PROBABILITIES, Score
from jaxstab.notes import FailedTrialsWarning, Note, warn
from jaxstab.questions.refits.blocks import Reader
from jaxstab.questions.refits.findings import Findings
from jaxstab.questions.refits.record import Setup
from jaxstab.questions.refits.task import Refitted
from jaxstab.stats import intervals
from jaxstab.stats.estimate import Estimate
from jaxstab.stats.summary import UNDEFINED, Summary
from jaxstab.tracing import Scope

# On the refit's own sample, the table, and the rows left out.
Values = Float[np.ndarray, "refits 3"]
_CELLS = 2**17  # that are scored at once
_IN_BAG = 0.632  # the share of the rows that a bootstrap sample holds
_SHUFFLED_ROWS = 40_000  # in all, which leaves a no-information AUC an error of 0.003
_INTERVALS = (
    "The intervals say only how far more refits could move these numbers. The true value on "
    "new rows is less certain than that, since the table is itself a sample."
)


def of(
    setup: Setup, read: Callable[..., Iterable], given: Any, options: dict, chance: float | None
) -> Findings:
    """`read` is as in `Refits`, and `chance` is `no_information` of their score, if known."""
    notes, errors, is_slope = list[str | None](), list[Exception](), False
    scorer: Callable[[Refitted], tuple[Values, Any]]
    if given is None:
        title = "share of right decisions" if setup.loss is None else f"loss {setup.loss}"
        scorer = Reader(_mean_scores, setup.rows.masses, 1 if setup.loss is None else -1)
    else:
        metric = Score(given, **options)._metric_for(setup.decides or setup.lacks_probabilities)
        metric.check(Domain(classes=setup.classes, labelled=setup.rows.y is not None))
        is_slope = metric.name == "calibration_slope"
        if is_slope and setup.lacks_probabilities:
            raise ValueError(NO_PROBABILITIES)
        title = metric.title
        rows = setup.rows.y, setup.rows.masses
        scorer = Reader(_built_in, metric, setup.classes, setup.decides, *rows)
        if not isinstance(given, str):
            scorer = functools.partial(_on_host, setup, metric, errors)
    value = float(scorer(setup.whole)[0][0, 1])
    if not math.isfinite(value):
        cause = _raised(errors) or f"The fit on the whole table has failed, or has no {title}."
        raise ValueError(cause)
    values, failed = map(np.concatenate, zip(*read(scorer), strict=True))
    values = values.astype(float)
    if unscored := np.count_nonzero(np.isnan(values).any(1) & ~failed):
        cause = _raised(errors) or "A probability of exactly 0 or 1 was wrong, or a solver failed."
        count = f"The {title} failed in {unscored:,} of {len(values):,} refits, which are left out."
        notes.append(Note(f"{count} {cause}", FailedTrialsWarning))
    if given is not None:
        chance = Summary(scorer(_shuffled(setup))[0][:, 1]).mean
    own, table, left_out = values.T
    lacking = np.isinf(own) | np.isinf(table)
    gaps = np.where(lacking, UNDEFINED, np.where(lacking, 0, own) - np.where(lacking, 0, table))
    optimism = intervals.mean(gaps, setup.level)
    corrected = dataclasses.replace(
        optimism.with_ends(lambda low, high: (value - high, value - low)),
        value=value - optimism.value,
    )
    bag = intervals.mean(np.where(np.isinf(left_out), UNDEFINED, left_out), setup.level)
    apparent = Estimate(value, value, value, 0.0, 1, 0, "estimate", "exact", 0, (value, value))
    expected, method = bag, "out_of_bag"
    if chance is not None and math.isfinite(chance):
        expected, method = _expected(value, bag, chance, is_slope), "the .632+ bootstrap"
    described = {
        "expected": (expected, f"{title} to expect on new rows, by {method}"),
        "apparent": (apparent, f"{title} of the whole table's fit, on that table"),
        "optimism": (optimism, "the same of a refit on its own sample, less that on the table"),
        "corrected": (corrected, "apparent − optimism (Harrell); unsound if the fit is close"),
        "out_of_bag": (bag, "of a refit on the rows that it lacks; it errs on the bad side"),
    }
    warn(notes)
    heading = [setup.heading, f"{len(gaps):,} refits"]
    return Findings(heading, described, setup.level).with_notes([*notes, _INTERVALS])


def no_information(setup: Setup, experiment: Experiment) -> float | None:
    """The whole table's mean loss, or share of right decisions, were labels unrelated to rows."""
    if setup.design != "Bootstrap" or setup.whole.scores is None or setup.rows.y is None:
        return None
    shuffled = _shuffled(setup)
    said, copies = _outputs(shuffled, setup.decides), len(shuffled.failed)
    has_scores = experiment.learner.declaration.gives_scores and (
        setup.decides or setup.classes == 2
    )
    scores = shuffled.logits if has_scores else None
    with Scope(experiment.dtype).entered():
        outputs = jax.tree.map(np.concatenate, said._replace(score=scores))
        losses = _losses(experiment.loss, outputs, np.concatenate([setup.rows.y] * copies))
    loss = np.average(np.reshape(losses, (copies, -1)).mean(0), weights=setup.rows.masses)
    return float(1 - loss if setup.loss is None else loss)


@eqx.filter_jit
def _losses(loss: Loss, outputs: Outputs, y: Any) -> Float[Array, " rows"]:
    return loss.of_outputs(outputs, y)


def _shuffled(setup: Setup) -> Refitted:
    """Copies of the whole table's fit, in each of which its predictions go to rows at random."""
    rows, mass = len(setup.rows), np.cumsum(setup.rows.masses)
    by_weight = np.searchsorted(mass, (np.arange(rows) + 0.5) / rows * mass[-1])
    copies = min(max(2, _SHUFFLED_ROWS // rows), 200)
    orders = np.random.default_rng(0).permuted(np.tile(by_weight, (copies, 1)), axis=1)
    whole = setup.whole
    parts = whole.predictions, whole.logits, whole.decisions
    said, logits, named = jax.tree.map(lambda each: each[0][orders], parts)
    counts, failed = np.ones(orders.shape, whole.counts.dtype), np.zeros(copies, bool)
    return Refitted(counts, said, None, np.zeros(copies), None, failed, logits, named)


def _expected(own: float, bag: Estimate, chance: float, is_slope: bool) -> Estimate:
    """The .632+ estimate (Efron and Tibshirani 1997).

    It leans the more on the rows left out, the more of the fit's lead over chance is lost on them.
    """

    def estimate(left_out: float) -> float:
        # Memorised rows raise a slope without limit, which would make overfitting look like its
        # opposite. So a slope counts above 1 only as far as the rows left out have it too.
        apparent = min(own, max(1, left_out)) if is_slope else own
        lead = apparent - chance
        overfit = min(max((apparent - left_out) / lead, 0), 1) if lead else 0
        further = (1 - _IN_BAG) * _IN_BAG * overfit / (1 - (1 - _IN_BAG) * overfit)
        return (1 - _IN_BAG) * apparent + _IN_BAG * left_out - further * overfit * lead

    value = estimate(bag.value)
    stderr = (estimate(bag.value + bag.stderr) - estimate(bag.value - bag.stderr)) / 2
    moved = bag.with_ends(lambda low, high: (estimate(low), estimate(high)))
    return dataclasses.replace(moved, value=value, stderr=stderr)


def _raised(errors: list[Exception]) -> str | None:
    return f"The metric raised {type(errors[0]).__name__}: {errors[0]}" if errors else None


def _mean_scores(block: Refitted, weights: Any, sign: int) -> tuple[Values, Any]:
    xp = weights.__array_namespace__()
    scores = block.scores[:, : len(weights)].astype(weights.dtype)  # type: ignore[index]
    masses = xp.stack([each * weights for each in _three_sets(block.counts)], 1)
    totals, sums = masses.sum(2), xp.einsum("tsr,tr->ts", masses, scores)
    means = xp.where(totals > 0, sign * sums / xp.where(totals > 0, totals, 1), UNDEFINED)
    return xp.where(block.failed[:, None], xp.nan, means), block.failed


def _three_sets(counts: Any) -> tuple[Any, Any, Any]:
    """How often each row counts in the three sets of `Values`."""
    return counts, 0 * counts + 1, (counts == 0).astype(counts.dtype)


def _outputs(block: Refitted, decides: bool) -> Outputs:
    """At the table's rows."""
    parts = block.predictions, block.decisions
    said, named = jax.tree.map(lambda each: each[:, : block.counts.shape[1]], parts)
    return Outputs(said, decision=named, **{"margin" if decides else "logit": block.logits})


def _built_in(
    block: Refitted, metric: Metric, classes: int | None, decides: bool, y: Any, weights: Any
) -> tuple[Values, Any]:
    metric.check_outputs(decides, block.logits is not None)
    scored = functools.partial(_scored, metric, classes, y, weights)
    outputs, refits = _outputs(block, decides), len(block.failed)
    if not isinstance(block.counts, np.ndarray):
        return scored(block.counts, outputs), block.failed
    size, found = max(1, _CELLS // outputs.prediction[0].size), []
    with Scope(outputs.prediction.dtype.name).entered():
        for start in range(0, refits, size):
            some = np.minimum(start + np.arange(size), refits - 1)  # one shape, compiled once
            part = jax.tree.map(operator.itemgetter(some), (block.counts, outputs))
            found.append(np.asarray(scored(*part), float))
    return np.concatenate(found)[:refits], block.failed


@functools.partial(jax.jit, static_argnums=(0, 1))
def _scored(
    metric: Metric, classes: int | None, y: Array, weights: Array, counts: Array, said: Outputs
) -> Float[Array, "refits 3"]:
    def of_refit(counts: Array, said: Outputs) -> Array:
        def scored(weights: Array) -> Array:
            rows = Dataset(y, y, weights=weights, domain=Domain(classes=classes))
            value, defined = metric(rows, said)
            return jnp.where(defined, value, UNDEFINED)

        return jnp.stack([scored(each * weights) for each in _three_sets(counts)])

    return jax.vmap(of_refit)(counts, said)


def _on_host(
    setup: Setup, metric: Metric, errors: list[Exception], block: Refitted
) -> tuple[Values, Any]:
    """A user's function is given a row as often as the sample held it."""
    function: Callable[..., float] = metric.on_host  # type: ignore[assignment]
    y, weights, every = setup.rows.y, setup.rows.weights, np.arange(len(setup.rows))
    assert y is not None
    metric.check_outputs(setup.decides, block.logits is not None)
    y, predictions = y.astype(int if setup.classes else float), np.asarray(block.predictions)

    def scored(refit: int, counts: np.ndarray) -> float:
        if not len(rows := np.repeat(every, counts)):
            return UNDEFINED
        given = None if weights is None else weights[rows]
        try:
            named = None if block.decisions is None else block.decisions[refit, rows].astype(int)
            scores = None if block.logits is None else block.logits[refit, rows].astype(float)
            rest = named, given, None, scores
            return function(y[rows], predictions[refit, rows].astype(float), *rest)
        except Exception as error:
            errors[:1] = errors[:1] or [error]
            return math.nan

    refits = enumerate(block.counts)
    values = [[scored(at, each) for each in _three_sets(own)] for at, own in refits]
    return np.array(values), block.failed
