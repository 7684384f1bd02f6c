"""The variance of a model's true error between seeds, apart from the noise of the test rows."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from jaxtyping import Float
from scipy import special

from jaxstab.questions.refits.findings import Findings
from jaxstab.questions.refits.record import Setup
from jaxstab.questions.refits.task import Refitted
from jaxstab.stats import intervals
from jaxstab.stats.estimate import Estimate


def of(setup: Setup, read: Callable[..., Iterable[Refitted]]) -> Findings:
    """It is the mean covariance over seeds of the errors at two different test rows, or groups."""
    points, level = setup.points, setup.level
    weights, (order, starts) = points.masses, points.by_unit()
    shares = np.add.reduceat(weights[order], starts) / weights.sum()

    def errors() -> Iterator[Float[np.ndarray, "seeds units"]]:
        for block in read(lambda block: block):
            scores = block.scores[~block.failed, setup.at_points].astype(float)  # type: ignore[index]
            weighted = ((setup.loss is None) - scores) * (weights / weights.sum())
            yield np.add.reduceat(weighted[:, order], starts, axis=1)

    count, total = 0, np.zeros(len(shares))
    for each in errors():
        count, total = count + len(each), total + each.sum(0)
    if count < 3 or np.count_nonzero(shares) < 3:
        raise ValueError("seed_variance needs at least three seeds that fit, and three test rows.")
    shifts, own, with_others = [], [], np.zeros(len(shares))
    for each in errors():
        apart = each - total / count
        # A learner that ignores its seed leaves only the rounding of the sum.
        apart[np.abs(apart) <= np.finfo(float).eps * np.abs(total)] = 0
        shifts.append(apart.sum(1))
        own.append(np.square(apart).sum(1))
        with_others += (apart * (shifts[-1][:, None] - apart)).sum(0) / (count - 1)
    shift, pairs = np.concatenate(shifts), 1 - shares @ shares
    observed = shift**2 * count / (count - 1)
    true = (observed - np.concatenate(own) * count / (count - 1)) / pairs
    # Other test rows would give another value too. Each row's part in it says by how much.
    by_rows = 2 * np.linalg.norm(with_others - true.mean() * shares * (1 - shares)) / pairs
    described = {
        "error": (
            intervals.mean(shift + total.sum() / count, level),
            "mean error at the test rows",
        ),
        "variance": (
            _widened(intervals.mean(true, level), by_rows, level),
            "of the true error between seeds; unbiased, so it can be negative",
        ),
        "observed": (intervals.mean(observed, level), "variance of the error at the test rows"),
        "noise": (
            intervals.mean(observed - true, level),
            "the part of that which the test rows add",
        ),
    }
    variance = described["variance"][0]
    low, high = (math.sqrt(max(0, end)) for end in (variance.low, variance.high))
    note = f"The true error's standard deviation between seeds is from {low:.2g} to {high:.2g}."
    if not np.concatenate(own).any():
        note = "Every seed gave the same errors, as it does if the learner draws nothing at random."
    heading = [setup.heading, f"{count:,} seeds, {len(points):,} test rows"]
    return Findings(heading, described, level).with_notes([note])


def _widened(estimate: Estimate, stderr: float, level: float) -> Estimate:
    value, reach = estimate.value, float(special.ndtri((1 + level) / 2)) * stderr
    moved = estimate.with_ends(
        lambda low, high: (
            value - math.hypot(value - low, reach),
            value + math.hypot(high - value, reach),
        )
    )
    return dataclasses.replace(moved, stderr=math.hypot(estimate.stderr, stderr))
