"""A sweep's cells as curves along one dimension of its grid, and their log-log slopes."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxstab import checks
from jaxstab.results.display import any_of, shown
from jaxstab.stats.estimate import Estimate
from jaxstab.sweeps.grid.axes import SCORED_BY, Label
from jaxstab.sweeps.store.manifest import StoredBound

Step = tuple[Label, ...]
Labels = Mapping[str, Label]
FEWEST_FOR_SLOPE = 3


class CellEstimate(NamedTuple):
    """One quantity of one cell, with the bounds on it that are not vacuous."""

    point: Labels
    estimate: Estimate
    bounds: Sequence[StoredBound] = ()


@dataclasses.dataclass(frozen=True)
class Dimension:
    """Axes that move together, with their steps: ascending if numeric, else as they were given."""

    axes: tuple[str, ...]
    steps: list[Step]
    numeric: bool  # whether the first axis can serve as a coordinate

    @classmethod
    def of(cls, axes: Sequence[str], points: Iterable[Labels]) -> "Dimension":
        steps = [*dict.fromkeys(tuple(point[axis] for axis in axes) for point in points)]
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
        if x[0] <= 0 or len(x) < 2:
            return False
        linear, log = (np.diff(each).std() / np.diff(each).mean() for each in (x, np.log(x)))
        return bool(log < linear or x[-1] >= 100 * x[0])

    def step(self, point: Labels) -> Step:
        return tuple(point[axis] for axis in self.axes)

    def name(self, step: Step) -> str:
        return ", ".join(f"{a} = {shown(x)}" for a, x in zip(self.axes, step, strict=True))


class Curve(NamedTuple):
    """The cells that differ only along one dimension, in its order. `x` is a value or a rank."""

    label: str
    steps: tuple[Step, ...]  # on the other dimensions
    x: list[float]
    cells: list[CellEstimate]

    @property
    def estimates(self) -> list[Estimate]:
        return [cell.estimate for cell in self.cells]

    @property
    def has_values(self) -> bool:
        return not all(math.isnan(each.value) for each in self.estimates)


class Slope(NamedTuple):
    """The exponent p of a fitted y = c·xᵖ, with its interval and how many cells were fitted."""

    value: float
    low: float
    high: float
    cells: int


def selected(points: Sequence[Labels], where: Mapping[str, Any] | None) -> list[int]:
    """The positions of the points that `where` asks for. A number may be given as it is printed."""
    checks.instance("where", where or {}, Mapping, '{"n": 100}')  # type: ignore[type-abstract]
    kept = [*range(len(points))]
    for axis, wanted in (where or {}).items():
        checks.one_of("axis", axis, points[0])
        values = [*dict.fromkeys(point[axis] for point in points)]
        printed = {shown(value): value for value in values}
        chosen = [
            each if each in values else printed[checks.one_of(axis, shown(each), printed)]
            for each in any_of(wanted)
        ]
        kept = [at for at in kept if points[at][axis] in chosen]
    if not kept:
        raise ValueError(f"This sweep has no cell with {where}.")
    return kept


def dimensions(
    cells: Sequence[CellEstimate], x: Any, col: str | None = None
) -> tuple[Dimension, list[Dimension]]:
    """That of `x`, and those that tell the lines of one panel apart. A line has one loss."""
    points = [cell.point for cell in cells]

    def count(*axes: str) -> int:
        return len({tuple(point[axis] for axis in axes) for point in points})

    varied = [axis for axis in points[0] if count(axis) > 1 and axis not in (col, SCORED_BY)]
    choices = varied or [axis for axis in points[0] if axis != SCORED_BY]
    if isinstance(x, str) and x == "n" and x not in points[0] and len(choices) == 1:
        (x,) = choices
    taken = [checks.one_of("axis", each, points[0]) for each in [x, *[col] * (col is not None)]]
    if x == col:
        raise ValueError(f"{x!r} cannot be both x and col. Give col another axis.")
    groups: list[list[str]] = []
    for axis in varied:
        if count(axis, *taken) > count(*taken):  # or it moves together with those
            tied = (g for g in groups if count(g[0]) == count(axis) == count(g[0], axis))
            if group := next(tied, None):
                group.append(axis)
            else:
                groups.append([axis])
    if count(*points[0]) < len(points):
        raise ValueError("Some rows are at the same point. Keep the column of every axis.")
    others = [Dimension.of(group, points) for group in groups]
    return Dimension.of([x], points), others + ([] if SCORED_BY in taken else losses(points))


def losses(points: Sequence[Labels]) -> list[Dimension]:
    """The dimension of their losses, if they name several."""
    is_mixed = len({point.get(SCORED_BY) for point in points}) > 1
    return [Dimension.of([SCORED_BY], points)] if is_mixed else []


def curves(
    cells: Iterable[CellEstimate], along: Dimension, others: Sequence[Dimension]
) -> list[Curve]:
    """One for each combination of steps of `others`."""
    ranks = {step: rank for rank, step in enumerate(along.steps)}
    groups: dict[tuple[Step, ...], list[CellEstimate]] = {}
    for cell in cells:
        groups.setdefault(tuple(other.step(cell.point) for other in others), []).append(cell)
    found = []
    for steps, group in groups.items():
        group.sort(key=lambda cell: ranks[along.step(cell.point)])
        places = (along.step(cell.point) for cell in group)
        x = [float(step[0]) if along.numeric else ranks[step] for step in places]  # type: ignore[arg-type]
        found.append(Curve(_label(others, steps), steps, x, group))
    return found


def _label(others: Sequence[Dimension], steps: Sequence[Step]) -> str:
    """A loss, which is the last dimension, goes by its name alone."""
    if others and others[-1].axes == (SCORED_BY,):
        rest, (loss,) = _label(others[:-1], steps[:-1]), steps[-1]
        return f"{rest} ({loss})" if rest else str(loss)
    return ", ".join(map(Dimension.name, others, steps))


def slope(x: Sequence[float], estimates: Sequence[Estimate]) -> Slope:
    """Least squares on the logarithms of the points that are clearly above 0, or NaN for too few.

    Cells share their seed, so their errors are correlated. The interval moves each point to the
    end of its own that tilts the line most, which covers any correlation. It says nothing of how
    straight the curve is. Sampled maxima have no such ends.
    """
    pairs = zip(x, estimates, strict=True)
    usable = [(at, e) for at, e in pairs if at > 0 and e.low > 0 and e.value < math.inf]
    if len(usable) < FEWEST_FOR_SLOPE:
        return Slope(math.nan, math.nan, math.nan, len(usable))
    logs = np.log([at for at, _ in usable])
    weights = (logs - logs.mean()) / np.square(logs - logs.mean()).sum()
    values, *ends = np.log([(e.value, e.low, e.high) for _, e in usable]).T
    if any(e.kind == "lower bound" and e.low == e.value for _, e in usable):
        return Slope(float(weights @ values), math.nan, math.nan, len(usable))
    counts = np.abs(weights) > 1e-9 * np.abs(weights).max()  # the middle may have an open end
    low, high = np.sort(weights[counts] * np.array(ends)[:, counts], axis=0).sum(1)
    return Slope(float(weights @ values), float(low), float(high), len(usable))
