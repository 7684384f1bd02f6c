"""A pair of neighbouring samples and a test row: how it is scored, saved and replayed."""

import dataclasses
import io
import math
import operator
import os
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, Shaped, UInt32

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.data import Dataset, Edits, map_rows, row_count
from jaxstab.core.experiment import Experiment
from jaxstab.core.trees import widened
from jaxstab.core.trial import Changes, Neighbour
from jaxstab.engine.errors import on_ctrl_c
from jaxstab.engine.executor import Executor
from jaxstab.engine.task import Task
from jaxstab.measures.probing import change_ranges, change_sizes
from jaxstab.results import archive, files
from jaxstab.stats import intervals
from jaxstab.stats.estimate import Estimate

SUBJECTS = ("loss", "prediction")
SEEDS_AT_ONCE = 16
_FORMAT = 1
_ARRAYS = ("x", "y", "index", "replacement_x", "replacement_y", "test_x", "test_y", "on")


def change(
    experiment: Experiment, on: str, rows: Dataset, index: Int[Array, ""], key: PRNGKeyArray
) -> Float[Array, ""]:
    """One run's change. `rows` holds S, the replacement for row `index`, and the test row."""
    sample, replacement, test = (
        map_rows(operator.itemgetter(part), widened(rows).within(experiment.domain))
        for part in (slice(-2), slice(-2, -1), slice(-1, None))
    )
    edits = Edits(index[None], replacement)
    near = Neighbour(experiment, sample, edits, experiment.learner.fit_pair(key, sample, edits))
    return change_sizes(experiment, Changes.between(*near.contrast(test), test))[on][0]


@dataclasses.dataclass(frozen=True, eq=False)
class Witness:
    """Where a learner was found least stable.

    `worst_case` finds one: a sample, a replacement for one of its rows, and a test row.

    Args:
        x: The features of S.
        y: Its labels.
        index: The row of S that is replaced.
        replacement_x: The features of the row that replaces it.
        replacement_y: That row's label.
        test_x: The features of the row at which the change is taken.
        test_y: That row's label.
        on: "loss" or "prediction".
        weights: Those of S, the replacement and the test row, if rows have any.

    Examples:
        Among eight zeros, one label becomes 1.

        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> x, y, one = np.zeros((8, 1)), np.zeros(8), np.ones(())
        >>> witness = js.Witness(x, y, 0, x[0], one, x[0], one, on="prediction")
        >>> witness.replay(experiment, trials=10).value
        0.125
    """

    x: PyTree = dataclasses.field(repr=False)
    y: Shaped[np.ndarray, "n *label"] = dataclasses.field(repr=False)
    index: int
    replacement_x: PyTree = dataclasses.field(repr=False)
    replacement_y: Shaped[np.ndarray, "*label"]
    test_x: PyTree = dataclasses.field(repr=False)
    test_y: Shaped[np.ndarray, "*label"]
    on: str
    weights: Float[np.ndarray, " n+2"] | None = dataclasses.field(default=None, repr=False)

    def replay(
        self,
        experiment: Experiment,
        trials: int = 4000,
        seed: int = 0,
        *,
        level: float = 0.95,
        **options: Any,
    ) -> Estimate:
        """The mean change here over the learner's randomness: a lower bound on the worst case.

        If every trial gives the same change, the learner counts as deterministic, and `low` is it.

        Args:
            experiment: The learner and the loss. Its n must be that of the witness.
            trials: How many of the learner's seeds to average over.
            seed: From 0 to 2⁶⁴ − 1. It fixes every draw.
            level: The confidence level of the interval.
            **options: `batch_size`, `devices` and `progress`, as for `run`.

        Returns:
            The change, as an `Estimate`.
        """
        trials = checks.whole_number("trials", trials, least=2, most=10**8)
        level = checks.real_number("level", level, above=0, below=1)
        if experiment.n != row_count(self.x):
            raise ValueError(f"The witness has {row_count(self.x)} rows, but n = {experiment.n}.")
        if self.on == "loss":
            experiment.require_loss("This witness")
        with on_ctrl_c(lambda: (None, "")), Executor(**options) as executor:
            return replayed(self, experiment, trials, seed, level, executor)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .npz file with one array per attribute, and `format`.

        With a pytree of features, no labels or weights, it is in the format of a saved result.

        Args:
            path: Where to write it.
        """
        if not isinstance(self.x, np.ndarray) or self.y is None or self.weights is not None:
            archive.write(Path(path).expanduser(), self)
            return
        content = io.BytesIO()
        np.savez_compressed(content, format=_FORMAT, **{name: vars(self)[name] for name in _ARRAYS})
        files.write_atomically(Path(path).expanduser(), content.getvalue())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Witness":
        """Read a witness that `save` wrote.

        Args:
            path: The file.

        Returns:
            The witness.
        """
        if archive.holds_one(Path(path).expanduser()):
            return archive.read(Path(path).expanduser(), {cls.__name__: archive.builder(cls)}, cls)
        try:
            with np.load(Path(path).expanduser(), allow_pickle=False) as file:
                version, stored = int(file["format"]), dict(file)
            if version <= _FORMAT:
                parts: dict[str, Any] = {name: stored[name] for name in _ARRAYS}
                parts.update(index=int(parts["index"]), on=str(parts["on"]))
                return cls(**parts)
        except Exception as error:  # a damaged archive fails in many ways
            cause = getattr(error, "strerror", None) or "it is not a saved witness, or is damaged"
            raise ValueError(f"Cannot read {path}: {cause}.") from None
        raise ValueError(f"{path} has format {version}, from a later jaxstab. Upgrade to read it.")


def witness_of(rows: Dataset, index: int, on: str) -> Witness:
    """From rows that are laid out as `change` takes them."""
    sample, replacement, test = (
        jax.tree.map(operator.itemgetter(part), (rows.x, rows.y)) for part in (slice(-2), -2, -1)
    )
    return Witness(*sample, index, *replacement, *test, on, rows.weights)  # type: ignore[arg-type, call-arg]


def replayed(
    witness: Witness,
    experiment: Experiment,
    trials: int,
    seed: int,
    level: float,
    executor: Executor,
) -> Estimate:
    found = executor.gather(_replay(witness, experiment), seed, 0, trials)
    samples = np.where(np.isfinite(found), np.float64(found), np.nan)
    limits = change_ranges(experiment)[witness.on]
    if np.ptp(samples) <= 1e-6 * samples.max():
        return intervals.maximum(samples, limits)
    mean = intervals.mean(samples, level, limits, "lower bound")
    return mean if math.isnan(mean.value) else dataclasses.replace(mean, method="fresh seeds")


def may_be_random(witness: Witness, experiment: Experiment, executor: Executor) -> bool:
    """Whether the change reads the learner's seed. Code on the host always seems to."""
    program = executor.program(_replay(witness, experiment))
    return program.reads_seed and not program.cost.calls_host


def _replay(witness: Witness, experiment: Experiment) -> "_Replay":
    x, y = jax.tree.map(
        lambda sample, *others: np.concatenate([sample, others]),
        (witness.x, witness.y),
        (witness.replacement_x, witness.replacement_y),
        (witness.test_x, witness.test_y),
    )
    rows = Dataset(x, y, weights=witness.weights)  # type: ignore[arg-type]
    return _Replay(experiment, rows, np.int32(witness.index), witness.on)


class _Replay(Task):
    """Each trial is the change at one witness, with its own seed for the learner."""

    rows: Dataset
    replaced: Any
    on: str = eqx.field(static=True)

    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> Float[Array, ""]:
        key = random.fold(random.trial_key(seed, index), random.Role.ALGORITHM.value)
        return change(self.experiment, self.on, self.rows, self.replaced, key)
