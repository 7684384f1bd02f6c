"""Whether float32 resolves what a run has measured."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxstab.core.experiment import Experiment
from jaxstab.core.loss import Absolute
from jaxstab.engine.diagnosis import examine
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan
from jaxstab.losses import Squared
from jaxstab.stats.summary import is_provisional
from jaxstab.tracing import in_float32

Reader = Callable[[str, int], np.ndarray]

OVERFLOW = "A sound fit has a prediction or a loss that is too large for float32."

_FEWEST_STEPS = 32  # of float32, in an effect: rounding then errs by a few percent in one trial
_POWERS: dict[type, int] = {Absolute: 1, Squared: 2}
_TRIALS_READ = 512
_HUGE = 1e15  # below the root mean square of any rows among which one square overflows
_LEAST_SPREAD = 0.01  # of a direction that a sparse fit is taken to use


def unresolved(plan: Plan, seed: int, executor: Executor, first_values: Reader) -> str | None:
    """A sentence, if changes or errors are so small beside the predictions that they are rounding.

    `first_values(name, trials)` gives what a quantity was in up to that many trials.
    """
    experiment = plan.experiment
    if not in_float32(experiment.dtype) or not experiment.learner.declaration.predicts:
        return None

    def finite(name: str, most: int) -> np.ndarray:
        values = first_values(name, most)
        return values[np.isfinite(values)]

    size = max(map(abs, experiment.prediction_range))
    solved = ("prediction", "parameter") if experiment.learner.declaration.tolerance else ()
    for name in plan.quantities:
        for what in (each for each in solved if name.endswith(f"{each}_change")):
            if why := _within_tolerance(experiment, finite(name, _TRIALS_READ), what):
                return why
        if not name.endswith("max_prediction_change"):
            continue
        changes = finite(name, _TRIALS_READ)
        changes = changes[changes > 0]
        if not len(changes) or not _few_digits(changes):
            continue
        if math.isinf(size):  # this costs a compilation, so only if the values look rounded
            size = examine(plan.recipe, seed, 0, executor)["largest prediction"]
        if changes.max() < 4 * (least := _least_resolved(size)) and np.median(changes) < least:
            return _rounded_changes(size, float(np.median(changes)))
    return _rounded_errors(experiment, plan, finite)


def overflowed(
    plan: Plan,
    seed: int,
    executor: Executor,
    first_values: Reader,
    numbers: Iterable[int] = range(_TRIALS_READ),
) -> str | None:
    """A sentence, if the first trial that failed is only too large for float32.

    `numbers` are those of the trials that `first_values` reads.
    """
    if not may_overflow(plan.experiment):
        return None
    failed = (
        np.flatnonzero(np.isnan(values) & ~is_provisional(values))[:1]
        for values in (
            first_values(name, _TRIALS_READ) for name in plan.quantities if name in plan.described
        )
    )
    if (place := next((int(each[0]) for each in failed if len(each)), None)) is None:
        return None
    trial, wide = next(itertools.islice(numbers, place, None)), plan.in_float64(OVERFLOW).recipe
    is_huge = gives_huge(lambda: executor.gather(wide, seed, trial, trial + 1, few=True))
    return OVERFLOW if is_huge else None


def may_overflow(experiment: Experiment) -> bool:
    """Whether it may predict as a log link does, which makes 10²⁰ of one far-out cell."""
    declared = experiment.learner.declaration
    is_known = declared.iterations or declared.hypotheses or experiment.domain.classes
    is_open = experiment.may_widen and declared.predicts and not is_known
    return is_open and math.isinf(declared.prediction_range(experiment.domain).width)


def gives_huge(in_float64: Callable[[], Any]) -> bool:
    """Whether its arrays hold a finite number that is, or comes from, one beyond float32."""
    try:
        values = in_float64()
    except Exception:  # a user's code may work in float32 alone, and then its failures stand
        return False
    return any((np.isfinite(each) & (abs(each) > _HUGE)).any() for each in jax.tree.leaves(values))


class FirstTrials:
    """Watches the first trials of a run that may still be made in float64."""

    def __init__(self, plan: Plan, seed: int, executor: Executor) -> None:
        self._plan, self._seed = plan, seed
        self._devices, self._failures = executor.devices, executor.failures
        self._chunks: list[np.ndarray] = []

    def while_resolved(self, chunks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        wanted = _TRIALS_READ if self._plan.experiment.may_widen else 0
        for chunk in chunks:
            if wanted > 0:
                self._chunks.append(chunk[:wanted])
                wanted -= len(chunk)
                if wanted <= 0 and self.unresolved:
                    return
            yield chunk

    @functools.cached_property
    def unresolved(self) -> str | None:
        if not self._chunks:
            return None
        with Executor(None, self._devices, quiet=True) as executor:
            asked = self._plan, self._seed, executor, self._values
            return unresolved(*asked) or (None if self._failures.text() else overflowed(*asked))

    def _values(self, name: str, most: int) -> np.ndarray:
        column = self._plan.columns.index(name)
        return np.concatenate([each[:, column] for each in self._chunks], dtype=float)


def unresolved_effect(experiment: Experiment, changes: np.ndarray) -> str | None:
    """The same for the mean changes of predictions that each of several rows causes."""
    size, most = max(map(abs, experiment.prediction_range)), np.nan_to_num(changes).max()
    size = size if math.isfinite(size) else max(map(abs, experiment.domain.targets))
    if in_float32(experiment.dtype) and size < math.inf and 0 < most < _least_resolved(size):
        return _rounded_changes(size, most)
    return _within_tolerance(experiment, changes) if in_float32(experiment.dtype) else None


def _within_tolerance(
    experiment: Experiment, changes: np.ndarray, what: str = "prediction"
) -> str | None:
    """A solver stops at a small slope, which is far from the minimum along a weak direction."""
    tolerance, width = experiment.learner.declaration.tolerance, experiment.domain.targets.width
    if not tolerance or not len(changes := changes[changes > 0]):
        return None
    missed = tolerance * (width if width < math.inf else experiment.distribution._label_width())
    if not 0 < missed < math.inf:
        return None
    direction, feature = experiment.distribution._least_spreads()
    gain = 1 / max(direction, _LEAST_SPREAD)
    missed *= max(5, gain) if what == "prediction" else max(5, gain**2) / feature
    if not changes.mean() < missed:
        return None
    return (
        f"The {what}s move by about {changes.mean():.2g}, which float32 cannot resolve: the "
        "solver's tolerance would show in that."
    )


def _rounded_changes(size: float, change: float) -> str:
    return (
        f"Predictions of size {size:.3g} move by about {change:.2g}, which float32 cannot resolve: "
        "the changes are largely rounding."
    )


def _rounded_errors(experiment: Experiment, plan: Plan, first_values: Reader) -> str | None:
    power = _POWERS.get(type(experiment.loss))
    size = max(map(abs, experiment.domain.labels))
    if power is None or experiment.domain.classes or math.isinf(size):
        return None
    names = (f"{measure.prefix}risk" for measure in plan.recipe.measures)
    name = next((each for each in names if each in plan.quantities), None)
    risks = first_values(name, _TRIALS_READ) if name else np.zeros(0)
    if not len(risks := risks[risks >= 0]):
        return None
    if not 0 < (error := float(risks.mean()) ** (1 / power)) < _least_resolved(size):
        return None
    return (
        f"Labels of size {size:.3g} are missed by about {error:.2g}, which float32 cannot resolve: "
        "the risk is largely rounding."
    )


def _few_digits(values: np.ndarray) -> bool:
    """Subtracting floats that nearly agree leaves a number with few binary digits."""
    return bool(np.mean(np.frexp(values)[0] * 2**10 % 1 == 0) > 0.5)


def _least_resolved(size: float) -> float:
    return _FEWEST_STEPS * float(np.spacing(np.float32(size))) / 2
