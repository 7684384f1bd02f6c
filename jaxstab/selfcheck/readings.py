"""Arrays read from trials that the engine runs, in the forms and passes of the device at hand."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree, UInt32

from jaxstab.core import random
from jaxstab.core.data import Dataset, Edits, Sample
from jaxstab.core.experiment import Experiment
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.trial import Trial
from jaxstab.engine.executor import Executor
from jaxstab.engine.plan import Plan
from jaxstab.engine.task import Task
from jaxstab.selfcheck.verdicts import require

Rows = tuple[Array, Array]
TRIALS = 16


class ReplaceOrKeep(Perturbation):
    """A coin decides whether S′ = S, so one program shows both, and no compiler can tell which."""

    def edits(self, key: PRNGKeyArray, sample: Sample, fresh: Callable[[], Dataset]) -> Edits:
        row, coin = random.integers(key, (1,), len(sample)), random.integers(key, (1,), 2, 1)
        return Edits(row, sample.take(row).join(fresh()).take(coin))

    @property
    def fresh_rows(self) -> int:
        return 1

    def __str__(self) -> str:
        return "one row is replaced, or else kept"


class _Reading(Task):
    perturbation: Perturbation
    reader: Callable[[Trial], PyTree] = eqx.field(static=True)

    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> PyTree:
        return self.reader(Trial(self.experiment, random.trial_key(seed, index), self.perturbation))


def read(
    experiment: Experiment,
    reader: Callable[[Trial], PyTree],
    perturbation: Perturbation | None = None,
    trials: int = TRIALS,
) -> list[Any]:
    """What `reader` gives in each trial, as NumPy arrays."""
    with_shortcuts = Plan.of(experiment, ()).recipe.experiment
    with Executor(quiet=True) as executor:
        task = _Reading(with_shortcuts, perturbation or ReplaceOrKeep(), reader)
        leaves, structure = jax.tree.flatten(executor.gather(task, 0, 0, trials))
    return [jax.tree.unflatten(structure, each) for each in zip(*leaves, strict=True)]


def both_samples(trial: Trial) -> tuple[Rows, Rows]:
    after = trial.neighbour().sample
    return (trial.sample.x, trial.sample.y), (after.x, after.y)


def require_no_change(samples: list[tuple[Rows, Rows]], changes: list[Any]) -> None:
    """Each trial's changes must be exactly 0 if its S′ = S, and some others must not."""
    same = np.array([all(map(np.array_equal, before, after)) for before, after in samples])
    sizes = np.array([np.abs(change).max() for change in changes])
    require(same.any() and sizes[~same].any(), "the trials lack an S′ = S, or any change at all")
    require(sizes[same] == 0, f"S′ = S gives a change of {sizes[same].max():.2g}, and not 0")
