"""Computes a sweep on Dask workers. Results come back to the driver, which alone saves."""

import contextlib
import dataclasses
from typing import Any

from jaxstab.engine.cluster.connection import check_client
from jaxstab.engine.cluster.dispatch import dispatched
from jaxstab.engine.cluster.shares import Failed
from jaxstab.engine.cluster.work import Computed, Group
from jaxstab.sweeps.store.manifest import environment
from jaxstab.sweeps.store.parts import Block
from jaxstab.sweeps.work import Events, Failure, Local, Work


@dataclasses.dataclass(frozen=True)
class Cluster:
    """An executor. It connects, or starts its workers, only once there is work to do.

    Attributes:
        local: How each worker computes.
        target: A client, a scheduler's address, or a number of workers to start here.
    """

    local: Local
    target: Any

    def __post_init__(self) -> None:
        check_client(self.target, self.local.devices)

    def __call__(self, work: Work) -> Events:
        trials, batch_size, spans = self.local.trials, self.local.batch_size, list(work.values())
        groups = [
            Group(compilation.plan.recipe, [span.job for span in each], trials, batch_size)
            for compilation, each in work.items()
        ]
        with contextlib.closing(dispatched(self.target, groups, environment)) as events:
            for event in events:
                if isinstance(event, Computed):
                    cell = spans[event.group][event.job].cell
                    columns = tuple(cell.plan.columns)
                    yield Block(cell.id, event.start, columns, event.values, event.origin)
                elif isinstance(event, Failed):
                    yield Failure(spans[event.group][event.job].cell.id, event.message)
                else:
                    yield event
