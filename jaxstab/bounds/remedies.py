"""What bagging guarantees, for any learner."""

import dataclasses
import math
from collections.abc import Iterator

import jax.numpy as jnp

from jaxstab import checks
from jaxstab.bounds.bound import Bound
from jaxstab.bounds.theorems import size_of
from jaxstab.core.declarations import Bags
from jaxstab.core.experiment import Experiment
from jaxstab.core.overrides import outdated
from jaxstab.core.perturbation import Perturbation
from jaxstab.perturbations import RemoveOne


def bagging(n: int, share: float, bags: int | None = None) -> float:
    """p/(4(n − 1)(1 − p)) + p/B: a bound on the mean squared change when a random row is removed.

    The change is that of a bagged prediction in [0, 1], at any one point and on any sample. Each of
    B bags holds a share p of the n rows, drawn without replacement. The first term is the theorem
    of Soloff, Barber and Willett (2024), for infinitely many bags: `bags=None`.

    The second is the variance of a mean of B independent changes, each at most 1, and 0 unless its
    bag held the row. So it needs the bags that lack the row to be kept, as `Bagged` keeps them.

    Args:
        n: The number of rows.
        share: p, the share of the rows in each bag.
        bags: B, or None for infinitely many.

    Returns:
        The bound on the mean squared change.

    Examples:
        >>> js.bounds.bagging(n=101, share=0.5)
        0.0025
        >>> round(js.bounds.bagging(n=101, share=0.5, bags=100), 6)
        0.0075

    References:
        Soloff, Barber and Willett, "Bagging Provides Assumption-free Stability", 2024.
    """
    n = checks.whole_number("n", n, least=2)
    p = checks.real_number("share", share, above=0, below=1)
    sampling = 0.0 if bags is None else p / checks.whole_number("bags", bags)
    return p / (4 * (n - 1) * (1 - p)) + sampling


def bagged(experiment: Experiment, bags: Bags, change: Perturbation | None) -> Iterator[Bound]:
    """The bounds on `Stability`'s quantities: a mean change is at most its root mean square."""
    domain, n = experiment.domain, experiment.n
    predictions = experiment.learner.declaration.prediction_range(domain)
    name, source = "bagging", "Soloff, Barber and Willett 2024, plus the variance of the bags"
    reason = None
    if math.isinf(predictions.width):
        reason = "the predictions are unbounded: clip them, and declare their prediction_range"
    elif not _removes_at_random(change):
        reason = "it is proved for removing a random row: use Stability(perturbation=RemoveOne())"
    for what, slope, trivial in (
        ("prediction", 1.0, predictions.width),
        (
            "loss",
            experiment.loss.lipschitz(predictions, domain),
            experiment.loss.range(predictions, domain).width,
        ),
    ):
        bound = Bound(f"{what}_change", name, source, None, reason)
        if reason:
            yield bound
        elif math.isinf(slope):
            yield dataclasses.replace(bound, reason="the loss that is scored is not Lipschitz")
        else:
            # A vector moves as far as its largest entry, whose square is at most the entries' sum.
            squared = _entries(experiment) * bagging(n, bags.size / n, bags.number)
            value = slope * predictions.width * math.sqrt(squared)
            yield dataclasses.replace(bound, value=value, trivial=trivial)
        average = "it bounds the mean over the removed row, and single rows can exceed it"
        yield Bound(f"max_{what}_change", name, source, None, average)


def _removes_at_random(change: Perturbation | None) -> bool:
    if not isinstance(change, RemoveOne) or outdated(type(change), "removed_rows", ["edits"]):
        return False
    return change.index is None


def _entries(experiment: Experiment) -> int:
    """How many numbers one prediction holds, found without computing one."""
    first, predict = jnp.zeros(1, jnp.int32), experiment.learner.predict
    return size_of(experiment, lambda model, sample: predict(model, sample.take(first).x))
