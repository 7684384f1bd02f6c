"""What a driver sends to its workers, and what it gets from them."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxstab.engine.cluster.shares import Pace
from jaxstab.engine.local import Job, Runner
from jaxstab.engine.program import Program
from jaxstab.engine.task import Task


@dataclasses.dataclass(frozen=True)
class Group:
    """Jobs that share the program of `task`. The other fields are as for `Runner`."""

    task: Task
    jobs: list[Job]
    trials: int
    batch_size: int | None = None
    host_batch: int = 1

    def runner(self, cores: int) -> Runner:
        sizes: dict[str, Any] = {"trials": self.trials, "host_batch": self.host_batch}
        return Runner(Program.of(self.task), self.batch_size, None, cores, **sizes)

    def remarks(self) -> list[str]:
        """What the learner has reported in this process about trials that failed."""
        return [*self.task.experiment.learner.declaration.failure_messages()]


class Payload(NamedTuple):
    """All the work. Pickled as one, it holds a table once however many jobs use it."""

    groups: list[Group]
    software: Callable[[], dict[str, str]]  # describes the process that calls it
    jax_settings: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Reply:
    """What a worker made of a share.

    Attributes:
        values: By the position of an order, its first trials: all, unless time ran out.
        errors: By the position of an order, what ended it.
        origin: The worker's software and devices.
        caution: What is amiss with those devices.
    """

    values: dict[int, tuple[int, Values]]  # with the trial that they stop before
    errors: dict[int, str]
    pace: Pace
    origin: dict[str, str]
    remarks: list[str]
    caution: str | None


class Computed(NamedTuple):
    """Trials start, …, stop − 1 of a job, and the software and devices that gave them."""

    group: int
    job: int
    start: int
    stop: int
    values: Values
    origin: dict[str, str]


class Remark(NamedTuple):
    """What a learner reported about trials that failed."""

    message: str
