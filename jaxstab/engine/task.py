"""What the engine is asked to compute, and what it gives back."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PyTree, UInt32

from jaxstab.core.experiment import Experiment
from jaxstab.core.host_calls import Status
from jaxstab.notes import Note

Values = Any  # the NumPy arrays that a trial gives, with a first axis for the trials


class Task(eqx.Module):
    """Independent trials, written for one. Its floats and arrays are arguments of its program."""

    experiment: Experiment

    @abc.abstractmethod
    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> PyTree:
        """The arrays that the trial with this number gives."""

    def notes(self) -> list[Note]:
        """What is known before it runs that a reader of its results must know."""
        return self.experiment.notes()


class Job(NamedTuple):
    """Trials start, …, stop − 1 of a task.

    Attributes:
        program: The name of its program, where a call has jobs of several.
    """

    task: Task
    seed: int
    start: int
    stop: int
    program: str | None = None


class Chunk(NamedTuple):
    """Trials start, …, stop − 1 of the job at position `job`, or the error that ended that job.

    Attributes:
        statuses: By trial, what its calls to the host had to say, if anything.
        origin: The "device" that computed them, and the software if that was another process's.
        notes: What was noticed while they were traced, or of the devices.
    """

    job: int
    start: int
    stop: int
    values: Values | Exception
    statuses: dict[int, list[Status]]
    origin: dict[str, str]
    notes: Sequence[Note] = ()

    @classmethod
    def failed(cls, job: int, error: Exception) -> "Chunk":
        return cls(job, 0, 0, error, {}, {})


def joined(parts: Sequence[Values]) -> Values:
    return jax.tree.map(lambda *each: np.concatenate(each), *parts)
