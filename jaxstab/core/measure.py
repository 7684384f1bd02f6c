"""The interface of a measure, and the description of the quantities that it yields."""

import abc
import dataclasses
import hashlib
import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxstab import checks
from jaxstab.core.domain import REALS, Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.learner import Watch
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.random import Role
from jaxstab.core.trial import Trial
from jaxstab.kernels.prng import fold
from jaxstab.notes import Note
from jaxstab.stats.estimate import Kind
from jaxstab.stats.tails import FarOut

MOST_ENTRIES = 1_000_000  # of one quantity; each has a name and an estimate of its own


@dataclasses.dataclass(frozen=True)
class Quantity:
    """How to read and summarise a number, or an array of them, that each trial yields.

    Args:
        meaning: A phrase for the results table.
        summary: What is estimated: the mean, the probability of a 1, or the maximum.
        range: The values that a trial can give.
        kind: Whether the summary estimates the quantity as defined, or only bounds it.
        caveat: A sentence, or a `Note`, that joins the result's `notes`.
        worst: Which of several values is the worst: the largest, the smallest, or the one of the
            largest size.
        points: For a vector, the number by which each entry is known, if not its position.
        shape: The shape of what a trial gives. Each entry is estimated as a quantity of its own,
            such as `name[3]` or `name[1,0]`.
        overstated: The most by which each trial's value may lie above the truth, as when a solver
            stops early. Intervals reach that much lower.
        proven: Set by a run: `range`, narrowed by theorems and cleared of assumptions.
        far_out: Set by a run on a table: the rows that lie far from the others, from the furthest
            on, as (the chance that a trial meets one so far out, its effect in usual deviations).

    Examples:
        >>> chances = js.measures.Quantity("chance of each class", range=js.Range(0, 1), shape=(3,))
        >>> chances.columns("p")
        ['p[0]', 'p[1]', 'p[2]']
    """

    meaning: str
    summary: Literal["mean", "probability", "maximum"] = "mean"
    range: Range = REALS
    kind: Kind = "estimate"
    caveat: str | None = None
    worst: Literal["largest", "smallest", "size"] = "largest"
    points: tuple[int, ...] | None = None
    shape: tuple[int, ...] = ()
    overstated: float = dataclasses.field(default=0.0, kw_only=True)
    proven: Range | None = dataclasses.field(default=None, kw_only=True, repr=False)
    far_out: FarOut = dataclasses.field(default=(), kw_only=True, repr=False)

    def __post_init__(self) -> None:
        sizes = self.shape if isinstance(self.shape, Iterable) else (self.shape,)
        shape = tuple(checks.whole_number("Each size in shape", size) for size in sizes)
        if self.points is not None:
            if shape not in ((), (len(self.points),)):
                raise ValueError(f"There are {len(self.points)} points, but the shape is {shape}.")
            shape = (len(self.points),)
        if math.prod(shape) > MOST_ENTRIES:
            raise ValueError(
                f"A quantity of shape {shape} is too large: it has at most {MOST_ENTRIES:,} "
                "entries. Let the measure give fewer, or a summary of them."
            )
        object.__setattr__(self, "shape", shape)

    @property
    def limits(self) -> Range:
        """The range on which a guaranteed interval may rest."""
        return self.range if self.proven is None else self.proven

    def columns(self, name: str) -> list[str]:
        """The name of each entry, in the order of `ravel`."""
        if self.points is not None:
            return [f"{name}[{point}]" for point in self.points]
        places = (",".join(map(str, place)) for place in np.ndindex(self.shape))
        return [f"{name}[{place}]" if place else name for place in places]


class Masked(NamedTuple):
    """A quantity that is not defined everywhere, such as a mean over rows that may be absent.

    Where `valid` is false, the trial has no value for that entry, and has not failed. Each entry is
    estimated from the trials in which it is defined.

    Args:
        value: A number or an array, as the measure would otherwise give.
        valid: Whether it is defined: one flag, or one for each entry.

    Examples:
        >>> class AmongOnes(js.measures.Measure):
        ...     def quantities(self, experiment):
        ...         return {"x": js.measures.Quantity("mean feature of the rows labelled 1")}
        ...     def __call__(self, trial):
        ...         x, y = trial.sample.x[:, 0], trial.sample.y
        ...         return {"x": js.measures.Masked((x * y).sum() / y.sum(), y.sum() > 0)}
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=2)
        >>> found = js.run(experiment, AmongOnes(), trials=200)["x"]
        >>> found.undefined > 0, found.failed
        (True, 0)
    """

    value: ArrayLike
    valid: ArrayLike


class Measure(eqx.Module):
    """Numbers computed from one trial. Subclasses implement `quantities` and `__call__`.

    Args:
        prefix: Put before each quantity's name, so that one run can hold two such measures.

    Examples:
        >>> class Level(js.measures.Measure):
        ...     def quantities(self, experiment):
        ...         return {"level": js.measures.Quantity("the constant that was fitted")}
        ...     def __call__(self, trial):
        ...         return {"level": trial.model}
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> 0.5 in js.run(experiment, Level(), trials=200)["level"]
        True
    """

    prefix: str = eqx.field(default="", static=True, kw_only=True)

    @abc.abstractmethod
    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        """Describe what `__call__` yields. Raises `ValueError` if it does not apply."""

    @abc.abstractmethod
    def __call__(self, trial: Trial) -> Mapping[str, Array | Masked]:
        """A value for each quantity.

        An entry of an array that is not finite has failed by itself. If a scalar is not finite, the
        trial fails for the whole measure.
        """

    def random_key(self, trial: Trial) -> PRNGKeyArray:
        """A key for this measure's own draws, independent of all else in the trial.

        It follows from the seed, the trial, the name of the class and `prefix`. So it is the same
        for every learner and in every cell of a sweep, whatever other measures there are.

        Args:
            trial: What `__call__` was given.

        Returns:
            A JAX key, which is the same at each call. Split it for several draws.
        """
        name = hashlib.sha256(f"{type(self).__name__}:{self.prefix}".encode()).digest()
        first, second = np.frombuffer(name, ">u4", 2).tolist()
        return fold(fold(trial.key(Role.ANALYSIS), first), second)

    @property
    def perturbations(self) -> tuple[Perturbation, ...]:
        """The neighbours that `__call__` asks for. They are fitted first, to share S's model."""
        return ()

    def watch(self, trial: Trial) -> Watch | None:
        """What to read while the learner trains, which `trial.readings(self)` then gives.

        All the measures of a run watch one training: of S, and of the first of `perturbations`.
        """
        return None

    def notes(self, experiment: Experiment) -> list[Note]:
        """What a reader must know if its numbers do not mean here what they seem to."""
        return []

    @property
    def _reads_steps(self) -> bool:
        """Whether it reads single steps of a training, whose number must then be static."""
        return False

    def _sized_for(self, experiment: Experiment) -> "Measure":
        """Itself, with any default size that depends on the experiment settled."""
        return self


def as_measures(measures: Any) -> tuple[Measure, ...]:
    """One measure or several, as a tuple. Its entries are not checked."""
    single = isinstance(measures, str) or not isinstance(measures, Iterable)
    return (measures,) if single else tuple(checks.listed("measures", measures, 10_000))
