"""Metrics of a whole set of weighted rows. Each gives its value, and whether it has one."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxstab.kernels import solvers
from jaxstab.tracing import on_accelerator

Rows = Float[Array, " n"]
Found = tuple[Float[Array, ""], Bool[Array, ""]]
_NEWTON_GOAL, _NEWTON_TOLERANCE = 1e-12, 1e-7
_MOST_COMPARED = 3072  # rows. A CPU compares all their pairs sooner than it sorts them
_ROWS_PER_STEP = 16


def auc(y: Rows, score: Rows, weights: Rows) -> Found:
    """The chance that a positive row scores above a negative one. A tie counts a half."""
    if len(score) <= _MOST_COMPARED and not on_accelerator():
        positive, negative = weights * y, weights * (1 - y)
        above = _weight_above(score, positive)
    else:
        positive, negative, starts = _ranked(y, score, weights)
        above = jnp.add(*_totals(positive, starts)) / 2
    # XLA would multiply by the reciprocal of a total that a batch shares, and miss an AUC of 1.
    won, lost = (negative * above).sum(), (negative * (positive.sum() - above)).sum()
    return ratio(won, won + lost)


def average_precision(y: Rows, score: Rows, weights: Rows) -> Found:
    """The mean over positive rows of the precision among the rows that score at least as high."""
    positive, negative, starts = _ranked(y, score, weights)
    found, called = (_totals(each, starts)[1] for each in (positive, positive + negative))
    return ratio((positive * ratio(found, called)[0]).sum(), positive.sum())


def f1(y: Rows, decision: Rows, weights: Rows) -> Found:
    return ratio(2 * (weights * y * decision).sum(), (weights * (y + decision)).sum())


def recall(y: Rows, decision: Rows, weights: Rows) -> Found:
    return ratio((weights * y * decision).sum(), (weights * y).sum())


def r2(y: Rows, prediction: Rows, weights: Rows) -> Found:
    spread = jnp.where(_varies(y, weights), (weights * _centred(y, weights) ** 2).sum(), 0)
    unexplained, defined = ratio((weights * (y - prediction) ** 2).sum(), spread)
    return 1 - unexplained, defined


def linear_slope(y: Rows, prediction: Rows, weights: Rows) -> Found:
    """Of the least-squares line of the labels on the predictions."""
    x = jnp.where(_varies(prediction, weights), _centred(prediction, weights), 0)
    return ratio((weights * x * _centred(y, weights)).sum(), (weights * x * x).sum())


def logistic_slope(y: Rows, logit: Rows, weights: Rows) -> Found:
    """Of the logistic regression of the labels on the logits. It is infinite if they separate."""
    logit = jnp.where(weights > 0, logit, 0)
    (low_0, high_0), (low_1, high_1) = (_ends(logit, weights * each) for each in (1 - y, y))
    defined = (low_0 < high_1) & (low_1 < high_0) & jnp.isfinite(logit).all()
    mass = weights / weights.sum()
    x = jnp.where(defined, _centred(logit, weights), 0)
    scale = jnp.where(defined, jnp.sqrt((mass * x * x).sum()), 1)
    design = jnp.stack([x / scale, jnp.ones_like(x)], 1)
    penalties = jnp.where(defined, 0, jnp.ones(2, x.dtype))  # lest the batch wait for no answer
    found = solvers.logistic_newton(design, y, mass, penalties, _NEWTON_GOAL)
    return jnp.where(found.gap <= _NEWTON_TOLERANCE, found.weights[0] / scale, jnp.nan), defined


def ratio(above: Array, below: Array) -> tuple[Array, Array]:
    return above / jnp.where(below > 0, below, 1), below > 0


def _weight_above(score: Rows, weights: Rows) -> Rows:
    """For each row, the weight of those that score higher, and half of that of its ties."""

    def add(total: Rows, rows: list[Array]) -> tuple[Rows, None]:
        ones = ((rows[0][at], rows[1][at]) for at in range(_ROWS_PER_STEP))
        parts = (jnp.where(s > score, w, jnp.where(s == score, w / 2, 0)) for s, w in ones)
        return total + sum(parts), None

    padded = (jnp.pad(each, (0, -len(each) % _ROWS_PER_STEP)) for each in (score, weights))
    steps = [each.reshape(-1, _ROWS_PER_STEP) for each in padded]
    return lax.scan(add, jnp.zeros_like(weights), steps)[0]


def _ranked(y: Rows, score: Rows, weights: Rows) -> tuple[Rows, Rows, Bool[Array, " n"]]:
    """Each class's weights from the highest score down, and where each run of ties starts."""
    keys, positive, negative = lax.sort((-score, weights * y, weights * (1 - y)), is_stable=False)
    return positive, negative, jnp.append(True, keys[1:] != keys[:-1])


def _totals(weights: Rows, starts: Bool[Array, " n"]) -> tuple[Rows, Rows]:
    """For each row, the weight before its run of ties, and that up to the end of the run."""
    running = weights.cumsum()
    before = lax.cummax(jnp.where(starts, jnp.append(0, running[:-1]), 0))
    return before, lax.cummin(jnp.where(jnp.roll(starts, -1), running, jnp.inf), reverse=True)


def _centred(values: Rows, weights: Rows) -> Rows:
    return values - (weights * values).sum() / weights.sum()


def _ends(values: Rows, weights: Rows) -> tuple[Array, Array]:
    counted = weights > 0
    return values.min(where=counted, initial=jnp.inf), values.max(where=counted, initial=-jnp.inf)


def _varies(values: Rows, weights: Rows) -> Bool[Array, ""]:
    return jnp.less(*_ends(values, weights))
