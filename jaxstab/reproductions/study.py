"""What a study is, and the bench that it runs on."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.ticker import LogFormatter
from numpy.typing import ArrayLike

from jaxstab.core.domain import REALS, Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.measure import Measure
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan
from jaxstab.engine.progress import Progress
from jaxstab.engine.ranges import with_ranges
from jaxstab.engine.run import execute
from jaxstab.notes import Note
from jaxstab.reproductions.claims import Claim
from jaxstab.results.result import Result
from jaxstab.results.style import THEORY, new_figure
from jaxstab.stats import intervals
from jaxstab.stats.estimate import Estimate, Kind

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# With about a hundred claims, 95% intervals would make a true one fail in most runs.
LEVEL = 0.9999


class Bench:
    """Runs a study's experiments at the chosen scale, and holds its figure.

    Attributes:
        scale: What multiplies each number of trials.
        device: What the last run ran on.
        notes: What its runs have warned of.
    """

    def __init__(self, scale: float, seed: int, progress: Progress = None) -> None:
        self.scale, self.seed, self.progress, self.device = scale, seed, progress, ""
        self.figure: Figure | None = None
        self.notes = list[Note]()

    def trials(self, usual: int) -> int:
        return max(2, math.ceil(usual * self.scale))

    def run(self, experiment: Experiment, measures: Sequence[Measure], trials: int) -> Result:
        plan = with_ranges(Plan.of(experiment, measures))
        with Executor(progress=self.progress, once=True) as executor:
            result, _ = execute(executor, plan, self.trials(trials), self.seed, LEVEL, padded=True)
        result = result.with_notes(executor.notes)
        self.device = result.device
        self.notes += [each for each in result.notes if each.category]
        return result

    def axes(self, columns: int, rows: int = 1, **options: Any) -> list["Axes"]:
        self.figure, axes = new_figure(rows, columns, **options)
        return axes


class Reproduction(NamedTuple):
    """`body` runs the experiments, draws on the bench's axes, and yields the claims.

    `needs` names an optional extra, which is also a module, without which the study is skipped.
    """

    name: str
    title: str
    summary: str
    body: Callable[[Bench], Iterator[Claim]]
    needs: str | None = None


def study(
    name: str, title: str, summary: str, needs: str | None = None
) -> Callable[[Callable], Reproduction]:
    return lambda body: Reproduction(name, title, " ".join(summary.split()), body, needs)


def mean_of(
    samples: Float[np.ndarray, " trials"], limits: Range = REALS, kind: Kind = "estimate"
) -> Estimate:
    """The estimate of a number put together from several quantities of each trial."""
    return intervals.mean(samples, LEVEL, limits, kind)


def as_observed(maximum: Estimate) -> Estimate:
    """A sampled maximum as a fact about these trials, and not as a bound on all others."""
    return dataclasses.replace(maximum, high=maximum.value, kind="estimate")


def at_witness(lower: Estimate) -> Estimate:
    """The change on the pair that a search found, and not a bound on that of the worst pair."""
    return dataclasses.replace(lower, kind="estimate")


def theory_line(ax: "Axes", x: ArrayLike, y: ArrayLike, label: str, style: str = "--") -> None:
    ax.plot(x, y, style, color=THEORY, linewidth=1.2, label=label)


def finish(ax: "Axes", title: str, x: str, y: str, log: str = "", where: str = "best") -> None:
    """Label a panel. `log` names its logarithmic axes, such as "xy"."""
    ax.set(xlabel=x, ylabel=y)
    ax.set(**{f"{axis}scale": "log" for axis in log})
    if "x" in log:
        ax.xaxis.set_minor_formatter(LogFormatter())  # 200 is narrower than 2 × 10²
    ax.set_title(title, loc="left", fontsize="medium")
    ax.legend(frameon=False, fontsize="small", loc=where)  # type: ignore[call-overload]
