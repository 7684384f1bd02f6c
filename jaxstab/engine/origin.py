"""The way back from a result to its trials."""

import warnings
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxstab.bounds.bound import Bound
from jaxstab.bounds.finder import applicable
from jaxstab.core.trial import Trial
from jaxstab.engine.diagnosis import Cause, cause_of_failure
from jaxstab.engine.entry import Engine
from jaxstab.engine.hardware import Devices
from jaxstab.engine.plan import Plan
from jaxstab.engine.program import Programs
from jaxstab.engine.resolution import unresolved
from jaxstab.identity.computation import changeable, split
from jaxstab.stats.tally import Tally

_CHANGED = "The experiment, or something that its code reads, has changed since this run"


class Run:
    """A plan as it was when it ran. What the user changes later is noticed, and never mixed in."""

    def __init__(
        self, plan: Plan, seed: int, level: float, batch_size: int | None, devices: Devices
    ) -> None:
        self.experiment, self.shortcuts, self.caveats = (
            plan.experiment,
            plan.shortcuts,
            plan.caveats,
        )
        self.described, self.quantities, self.events = plan.described, plan.quantities, plan.events
        self._plan, self._seed, self._level, self._batch_size = plan, seed, level, batch_size
        self._platform = devices if isinstance(devices, str) else None  # devices cannot be pickled
        self._stamp: tuple[str, str] | None = None
        self._cause: Cause | None = None

    def stamp(self, programs: Programs) -> None:
        self._stamp = self._computation(programs)

    def bounds(self) -> list[Bound]:
        return applicable(self.experiment, self._plan.recipe.measures, delta=1 - self._level)

    def cause(self, trial: int | None) -> Cause:
        """Why this trial failed. It is asked of the first that did, and then kept."""
        if self._cause is None:
            with Engine(None, self._platform) as engine:
                self._cause = cause_of_failure(self._plan.recipe, self._seed, trial, engine)
        return self._cause

    def why_failed(self, trial: int | None) -> str:
        return self.cause(trial).text

    def unresolved(self, tally: Tally) -> str | None:
        with Engine(None, self._platform) as engine:
            return unresolved(
                self._plan, self._seed, engine, lambda name, most: tally.summary(name).values[:most]
            )

    def replay(self, trial: int) -> Trial:
        if self._computation(Programs()) != self._stamp:
            message = f"{_CHANGED}. The trial is replayed as things are now, and may differ."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return self._plan.replay(self._seed, trial)

    def recompute(self, trials: int, entries: Sequence[str]) -> Float[np.ndarray, "trials entries"]:
        """The values of consecutive entries."""
        first = self._plan.columns.index(entries[0])
        with Engine(self._batch_size, self._platform, progress=None) as engine:
            if self._computation(engine.programs) != self._stamp:
                raise ValueError(
                    f"{_CHANGED}, so the trials of {entries[0]} cannot be computed again. Run with "
                    "keep_samples=True to keep them."
                )
            chunks = engine.stream(self._plan.recipe, self._seed, 0, trials)
            return np.concatenate(
                [c[:, first : first + len(entries)].astype(float) for c in chunks]
            )

    def _computation(self, programs: Programs) -> tuple[str, str]:
        return programs(self._plan.recipe).name, changeable(split(self._plan.recipe)[0])
