"""The trials of one task from a cluster, in their order, as `Executor.stream` gives them."""

import contextlib
import math
import warnings
from collections.abc import Generator
from typing import Any

import jax

from jaxstab.core import random
from jaxstab.engine import hardware
from jaxstab.engine.cluster.connection import is_closed
from jaxstab.engine.cluster.dispatch import dispatched
from jaxstab.engine.cluster.shares import Failed
from jaxstab.engine.cluster.work import Computed, Group, Remark
from jaxstab.engine.local import Job
from jaxstab.engine.progress import Progress, reporting
from jaxstab.engine.task import Task
from jaxstab.identity.computation import split

_BYTES_AHEAD = 2**28  # held for want of earlier trials; beyond it, only those are computed
_REMARKS_KEPT = 3


class Workers:
    """A cluster, for a result that may outlive it.

    Args:
        client: As for `check_client`, or None for no cluster.

    Attributes:
        remarks: What the learner reported there about trials that failed.
    """

    def __init__(self, client: Any = None) -> None:
        self._client = client
        self.remarks: list[str] = []

    def __reduce__(self) -> tuple[type, tuple]:
        return Workers, ()  # a connection cannot be pickled

    @property
    def available(self) -> bool:
        return self._client is not None and not is_closed(self._client)

    def stream(
        self,
        task: Task,
        seed: int,
        start: int,
        stop: int,
        batch_size: int | None = None,
        progress: Progress = False,
    ) -> Generator[Values, None, None]:
        """The values of trials start, …, stop − 1, in consecutive chunks."""
        for caution in sorted(set(task.cautions())):
            warnings.warn(caution, UserWarning, stacklevel=4)
        job, trials = Job(split(task)[0], random.checked_seed(seed), start, stop), stop - start
        group = Group(task, [job], trials, batch_size, hardware.host_batch_for(trials))
        ahead: dict[int, Computed] = {}
        devices: set[str] = set()
        done = 0

        def before() -> float:
            held = jax.tree.leaves([each.values for each in ahead.values()])
            return max(ahead) if sum(leaf.nbytes for leaf in held) > _BYTES_AHEAD else math.inf

        with (
            contextlib.closing(dispatched(self._client, [group], before=before)) as events,
            reporting(progress, lambda: " and ".join(sorted(devices))) as report,
        ):
            for event in events:
                if isinstance(event, Failed):
                    raise RuntimeError(f"On the Dask workers: {event.message}")
                if isinstance(event, Remark):
                    self.remarks = [*dict.fromkeys([*self.remarks, event.message])][:_REMARKS_KEPT]
                if isinstance(event, Computed):
                    ahead[event.start] = event
                    while (first := ahead.pop(start, None)) is not None:
                        yield first.values
                        start = first.stop
                    devices.add(event.origin["device"])
                    done += event.stop - event.start
                    report(done, trials)
