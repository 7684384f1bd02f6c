"""A sweep's cells as curves along one dimension of its grid, and their log-log slopes."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxstab.stats.estimate import Estimate
from jaxstab.sweeps.grid.axes import Label, shown
from jaxstab.sweeps.store.stored import CellResult

Step = tuple[Label, ...]


@dataclasses.dataclass(frozen=True)
class Dimension:
    """Axes that move together, with their steps: ascending if numeric, else as they were given."""

    axes: tuple[str, ...]
    steps: list[Step]
    numeric: bool  # whether the first axis can serve as a coordinate

    @classmethod
    def of(cls, axes: Sequence[str], outcomes: Sequence[CellResult]) -> "Dimension":
        steps = [*dict.fromkeys(tuple(o.cell.point[axis] for axis in axes) for o in outcomes)]
        firsts = {step[0] for step in steps}
        numeric = len(firsts) == len(steps) and all(type(x) in (int, float) for x in firsts)
        return cls(tuple(axes), sorted(steps) if numeric else steps, numeric)

    @property
    def title(self) -> str:
        first, *others = self.axes
        if self.numeric and others:
            return f"{first} (with {', '.join(others)})"
        return ", ".join(self.axes)

    @property
    def logarithmic(self) -> bool:
        """Whether the steps are spread more evenly on a logarithmic scale."""
        x = np.array([step[0] for step in self.steps] if self.numeric else [0], float)
        if x[0] <= 0:
            return False
        linear, log = (np.diff(each).std() / np.diff(each).mean() for each in (x, np.log(x)))
        return bool(log < linear or x[-1] >= 100 * x[0])

    def step(self, outcome: CellResult) -> Step:
        return tuple(outcome.cell.point[axis] for axis in self.axes)

    def name(self, step: Step) -> str:
        return ", ".join(f"{a} = {shown(x)}" for a, x in zip(self.axes, step, strict=True))


class Slope(NamedTuple):
    """The exponent p of a fitted y = c·xᵖ, within ± margin."""

    value: float
    margin: float
    points: int


class Curve(NamedTuple):
    """The cells that differ only along one dimension, in its order. `x` is a value or a rank."""

    label: str
    x: list[float]
    outcomes: list[CellResult]
    estimates: list[Estimate]


def curves(
    outcomes: Sequence[CellResult], quantity: str, along: Dimension, others: Sequence[Dimension]
) -> list[Curve]:
    """Each curve that has a number for `quantity`."""
    ranks = {step: rank for rank, step in enumerate(along.steps)}
    groups: dict[str, list[CellResult]] = {}
    for outcome in outcomes:
        if quantity in outcome.estimates:
            label = ", ".join(other.name(other.step(outcome)) for other in others)
            groups.setdefault(label, []).append(outcome)
    found = []
    for label, group in groups.items():
        group.sort(key=lambda outcome: ranks[along.step(outcome)])
        steps = map(along.step, group)
        x = [float(step[0]) if along.numeric else ranks[step] for step in steps]  # type: ignore[arg-type]
        found.append(Curve(label, x, group, [outcome.estimates[quantity] for outcome in group]))
    return [curve for curve in found if not all(math.isnan(e.value) for e in curve.estimates)]


def slope(x: Sequence[float], estimates: Sequence[Estimate], level: float) -> Slope | None:
    """Least squares on the logarithms, of at least three points that are clearly above 0.

    Cells share their seed, so their errors are correlated. The margin adds the errors as if they
    all pulled one way, which covers any correlation. It says nothing of how straight the curve is.
    """
    usable = [(at, e) for at, e in zip(x, estimates, strict=True) if at > 0 and e.low > 0]
    if len(usable) < 3:
        return None
    logs = np.log([at for at, _ in usable])
    weights = (logs - logs.mean()) / np.square(logs - logs.mean()).sum()
    values, errors = np.array([(e.value, e.stderr) for _, e in usable]).T
    margin = special.ndtri((1 + level) / 2) * np.abs(weights) @ (errors / values)
    return Slope(float(weights @ np.log(values)), float(margin), len(usable))
