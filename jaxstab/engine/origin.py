"""The way back from a result to its trials."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxstab.bounds.bound import Bound
from jaxstab.bounds.finder import applicable
from jaxstab.core.trial import Trial
from jaxstab.engine.diagnosis import Cause, cause_of_failure
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan, Recipe
from jaxstab.engine.program import Program
from jaxstab.engine.resolution import unresolved
from jaxstab.identity.computation import changeable, split
from jaxstab.stats.summary import Accumulator

_CHANGED = "The experiment, or something that its code reads, has changed since this run"


class RunOrigin:
    """A plan as it was when it ran. What the user changes later is noticed, and never mixed in."""

    def __init__(
        self, plan: Plan, task: Recipe, seed: int, level: float, executor: Executor
    ) -> None:
        self.experiment, self.shortcuts = plan.experiment, plan.shortcuts
        self.described, self.quantities, self.events = plan.described, plan.quantities, plan.events
        self._plan, self._task, self._seed, self._level = plan, task, seed, level
        self._batch_size, devices = executor.batch_size, executor.devices
        self._platform = devices if isinstance(devices, str) else None  # devices cannot be pickled
        self._stamp: tuple[str, str] | None = None
        self._cause: Cause | None = None
        self._failures, self._notes = executor.failures, executor.notes  # which grow as it runs

    def stamp(self, program: Program) -> None:
        self._stamp = self._computation(program)

    def notes(self) -> list[str]:
        return [*self._notes, *self._plan.notes()]

    def bounds(self) -> list[Bound]:
        return applicable(self.experiment, self._plan.recipe.measures, delta=1 - self._level)

    def cause(self, trial: int | None) -> Cause:
        """Why this trial failed. It is asked of the first that did, and then kept."""
        if self._cause is None:
            with Executor(None, self._platform, quiet=True) as executor:
                recipe, failures = self._plan.recipe, self._failures
                self._cause = cause_of_failure(recipe, self._seed, trial, executor, failures)
        return self._cause

    def why_failed(self, trial: int | None) -> str:
        return self.cause(trial).text

    def unresolved(self, collected: Accumulator) -> str | None:
        with Executor(None, self._platform, quiet=True) as executor:
            return unresolved(
                self._plan,
                self._seed,
                executor,
                lambda name, most: collected.summary(name).values[:most],
            )

    def replay(self, trial: int) -> Trial:
        if self._computation(Program.of(self._task)) != self._stamp:
            raise ValueError(
                f"{_CHANGED}, so this would be another trial. To replay it as things are now, call "
                f"jaxstab.replay(experiment, {trial}, seed={self._seed})."
            )
        return self._plan.replay(self._seed, trial)

    def recompute(self, trials: int, entries: Sequence[str]) -> Float[np.ndarray, "trials entries"]:
        """The values of consecutive entries."""
        first = self._plan.columns.index(entries[0])
        with Executor(self._batch_size, self._platform, progress=None) as executor:
            if self._computation(executor.program(self._task)) != self._stamp:
                raise ValueError(
                    f"{_CHANGED}, so the trials of {entries[0]} cannot be computed again. Run with "
                    "keep_samples=True to keep them."
                )
            chunks = executor.stream(self._task, self._seed, 0, trials)
            return np.concatenate(
                [c[:, first : first + len(entries)].astype(float) for c in chunks]
            )

    def _computation(self, program: Program) -> tuple[str, str]:
        return program.name, changeable(split(self._plan.recipe)[0])
