"""Means over a few uneven groups of a table.

A trial's own mean divides by the weight of the groups that it drew. The mean of that ratio over
trials gives too little to the large groups. Dividing by the weight that so many groups have on
average leaves no bias (Horvitz and Thompson 1952), but one trial may then leave a mean's range.
"""

import dataclasses
import math
from typing import NamedTuple

from jaxtyping import Array, Float

from jaxstab.core.data import Sample
from jaxstab.core.distribution import Part
from jaxstab.core.domain import Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Quantity
from jaxstab.core.random import Role

# The relative variance of a part's weight, up to which the bias is a tenth of a trial's noise.
NEGLIGIBLE = 0.01
_POOLED = ", pooled over trials"
_ROUNDING = 1e-3  # of `weight_spread`


class Pooling(NamedTuple):
    """How to scale a mean over one part of a trial. By default it stays as it is.

    Attributes:
        usual: The part's weight on average.
        largest: The most that it can have, as a multiple of that.
    """

    usual: Float[Array, ""] | float | None = None
    largest: float = 1.0

    @classmethod
    def of(cls, experiment: Experiment, part: Part, kept: float = 1.0) -> "Pooling":
        """`kept` is the share of the part that is not left out again."""
        table = experiment.distribution
        most = 1 + math.sqrt(_variance(experiment, part.size, _ROUNDING) * table.capacity)  # type: ignore[operator]
        usual = kept * part.size * table._unit_weight()
        return cls(usual, most * table._largest_factor(part) / kept)

    @classmethod
    def of_probes(
        cls, experiment: Experiment, wanted: int, samples: int, fresh: int = 0
    ) -> "Pooling":
        if not experiment.domain.grouped:
            return cls()
        n, capacity = experiment.n, experiment.distribution.capacity
        if not is_needed(experiment, size := experiment.spare_rows(wanted, samples * n + fresh)):
            return cls()
        # Under strata the fresh groups may be among the probes, and are then left out.
        kept = 1 - experiment.domain.stratified * fresh / (capacity - samples * n)  # type: ignore[operator]
        return cls.of(experiment, Part(Role.PROBES, size, -size, n, samples), kept)

    @classmethod
    def of_sample(cls, experiment: Experiment, tested: int) -> "Pooling":
        """It is pooled if so many test groups are, so that a constant has no gap."""
        sample = Part(Role.SAMPLE, experiment.n, 0)
        return cls.of(experiment, sample) if is_needed(experiment, tested) else cls()

    def __call__(self, mean: Array, rows: Sample, best: float = 0.0) -> Array:
        """From the plain mean over these rows. What is summed is the distance from `best`."""
        if self.usual is None:
            return mean
        return best + (mean - best) * (rows.weights.sum() / self.usual)  # type: ignore[union-attr]

    def range(self, plain: Range, best: float = 0.0) -> Range:
        if self.usual is None:
            return plain
        low, high = (best + (each - best) * self.largest for each in plain)
        return Range(min(low, best), max(high, best))

    def described(self, plain: Quantity, best: float = 0.0) -> Quantity:
        if self.usual is None:
            return plain
        wider = self.range(plain.range, best)
        return dataclasses.replace(plain, meaning=plain.meaning + _POOLED, range=wider)


def is_needed(experiment: Experiment, groups: int) -> bool:
    """For a mean over so many. With replacement the number of probes grows instead."""
    return is_possible(experiment) and _variance(experiment, groups) > NEGLIGIBLE


def is_pooled(quantity: Quantity) -> bool:
    return quantity.meaning.endswith(_POOLED)


def is_possible(experiment: Experiment) -> bool:
    return experiment.domain.grouped and experiment.distribution.capacity is not None


def _variance(experiment: Experiment, groups: int, slack: float = 0.0) -> float:
    """That of the weight of so many groups, over the square of its mean."""
    left = 1 / groups - 1 / experiment.distribution.capacity  # type: ignore[operator]
    return (experiment.domain.weight_spread - 1 + slack) * left
