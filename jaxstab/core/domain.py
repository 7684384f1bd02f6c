"""What is known about a distribution's rows before any is drawn."""

import dataclasses
import math
from typing import Any, NamedTuple


class Range(NamedTuple):
    """A closed interval of real numbers; an end may be infinite.

    Args:
        low: The lower end.
        high: The upper end.

    Examples:
        >>> unit = js.Range(0, 1)
        >>> unit.width, unit.within(js.Range(low=0))
        (1, True)
    """

    low: float = -math.inf
    high: float = math.inf

    @property
    def width(self) -> float:
        """high − low."""
        return self.high - self.low

    def within(self, other: "Range") -> bool:
        """Whether all of this interval lies in `other`.

        Args:
            other: The interval that may hold it.
        """
        return other.low <= self.low and self.high <= other.high

    def __str__(self) -> str:
        return f"[{self.low:g}, {self.high:g}]"


REALS = Range()
UNIT = Range(0.0, 1.0)


@dataclasses.dataclass(frozen=True)
class Domain:
    """Facts that hold for every row. The defaults claim nothing.

    Args:
        features: The range of each feature.
        feature_norm: A bound on the Euclidean norm of a row's features.
        bits: Whether every feature is 0 or 1.
        labels: The range of the labels.
        whole_labels: Whether each entry of a label is one of 0, 1, 2, …, and so could name a class.
        classes: The number of classes, if the labels do name classes.
        labelled: Whether the rows have labels.
        weights: The range of the rows' weights, if they have any.
        weight_spread: E[w²]/E[w]²: how many weighted rows make a mean as good as one plain row.
            With groups, w is the total weight of a group's rows.
        padded: Whether samples vary in size, and so hold padding: see `Sample.present`. They then
            have weights even if `weights` is None.
        grouped: Whether rows are drawn in whole groups. n then counts those.
        stratified: Whether each sample holds a fixed number of each class.
        originals: For a learner on the host, the table as it was given: see `hosted.originals`.
        ordered: Whether a sample is a stretch of a series, whose rows may depend on each other.

    Examples:
        >>> domain = js.distributions.LogisticSphere(3).domain
        >>> domain.feature_norm, domain.classes
        (1.0, 2)
        >>> print(js.Domain(labels=js.Range(0, 10)).targets)
        [0, 10]
    """

    features: Range = REALS
    feature_norm: float = math.inf
    bits: bool = False
    labels: Range = REALS
    whole_labels: bool = False
    classes: int | None = None
    labelled: bool = True
    weights: Range | None = None
    weight_spread: float = 1.0
    padded: bool = False
    grouped: bool = False
    stratified: bool = False
    originals: Any = dataclasses.field(default=None, repr=False)
    ordered: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def unit(self) -> str:
        """What n counts."""
        return "group" if self.grouped else "row"

    @property
    def binary(self) -> bool:
        return self.classes == 2

    @property
    def multiclass(self) -> bool:
        return self.classes is not None and self.classes > 2

    @property
    def targets(self) -> Range:
        """The range of what a prediction aims at: a label, or a class's probability."""
        return UNIT if self.classes else self.labels


BINARY_LABELS = Domain(labels=UNIT, whole_labels=True, classes=2)
