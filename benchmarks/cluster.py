"""How much of their time Dask workers spend computing. Run: python -m benchmarks.cluster

The dispatcher, the scheduler and the workers are real, and listen on 127.0.0.1. The trials are not:
a batch is a sleep, so that two cores can stand in for a cluster. Workers are threads of this
process. "used" is the time in batches that a worker's threads spend on wanted trials, over all of
their time from the call to its return. Compiling counts as unused.
"""

import argparse
import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import dask
import distributed
import numpy as np

from jaxstab.engine.cluster.dispatch import dispatched
from jaxstab.engine.cluster.work import Computed
from jaxstab.engine.local import Job, Piece

_PRIVATE = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
# Each worker would profile and monitor the whole process, which here they all share.
_UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.tick.interval": "1s",
}


def computed_on(client: Any) -> int:
    """The trials that its workers have computed, with those that only filled a batch."""
    return sum(client.run(lambda dask_worker: vars(dask_worker).pop("computed", 0)).values())


@dataclasses.dataclass
class SleepingRunner:
    """Takes as long as a `Runner` would, and gives each trial its own number as its value."""

    batch_size: int
    slots: int
    seconds_per_batch: float
    device: str = "simulated"

    def pieces(self, jobs: Sequence[Job], seconds: float) -> Iterator[Piece]:
        size, worker = self.batch_size, distributed.get_worker()
        most, batches = self.slots * (1 + min(seconds, 3600) // self.seconds_per_batch), 0
        pieces = []
        for position, (_, _, start, stop) in enumerate(jobs):
            stop = min(stop, start - start % size + int(most - batches) * size)
            if start < stop:
                batches += math.ceil(stop / size) - start // size
                pieces.append(Piece(position, start, stop, np.arange(start, stop, dtype=np.int32)))
        time.sleep(math.ceil(batches / self.slots) * self.seconds_per_batch)
        worker.computed = getattr(worker, "computed", 0) + batches * size
        yield from pieces


@dataclasses.dataclass
class SleepingGroup:
    """Stands in for a `Group`."""

    jobs: list[Job]
    batch_size: int
    seconds_per_batch: float
    compile_seconds: float = 0.0

    def runner(self, cores: int) -> SleepingRunner:
        time.sleep(self.compile_seconds)
        return SleepingRunner(self.batch_size, cores, self.seconds_per_batch)

    def remarks(self) -> list[str]:
        return []


@contextlib.contextmanager
def threaded_cluster(threads: Sequence[int]) -> Iterator[Any]:
    """A client of workers in this process, each with so many threads."""
    options = _PRIVATE | {"memory_limit": 0, "silence_logs": logging.CRITICAL}
    with (
        dask.config.set(_UNWATCHED),
        distributed.SpecCluster(
            scheduler={"cls": distributed.Scheduler, "options": _PRIVATE | {"port": 0}},
            workers={
                number: {"cls": distributed.Worker, "options": options | {"nthreads": count}}
                for number, count in enumerate(threads)
            },
            silence_logs=logging.CRITICAL,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


class Case(NamedTuple):
    threads: list[int]
    programs: int
    cells: int  # of each program
    batch_size: int
    seconds_per_batch: float


CASES = {
    "16 threads each, one cell": Case([16] * 32, 1, 1, 64, 0.05),
    "large batches, 10 cells": Case([1] * 32, 1, 10, 8192, 0.25),
    "1 to 32 threads, 4 programs": Case([1, 4, 16, 32] * 8, 4, 5, 64, 0.05),
    "16 threads each, 50 programs": Case([16] * 32, 50, 2, 64, 0.05),
}


def measure(case: Case, seconds: float) -> tuple[float, float, float]:
    """The run's seconds, the share that was used, and trials computed over trials wanted."""
    trial_seconds = case.seconds_per_batch / case.batch_size
    trials = round(seconds * sum(case.threads) / trial_seconds / (case.programs * case.cells))
    jobs = [Job([], 0, 0, trials)] * case.cells
    groups: list[Any] = [SleepingGroup(jobs, *case[3:], compile_seconds=0.5)] * case.programs
    with threaded_cluster(case.threads) as client:
        began = time.perf_counter()
        done = sum(e.stop - e.start for e in dispatched(client, groups) if isinstance(e, Computed))
        took = time.perf_counter() - began
        computed = computed_on(client)
    assert done == trials * case.programs * case.cells
    used = done * trial_seconds / (took * sum(case.threads))
    return took, used, computed / done


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of work for each worker")
    seconds = parser.parse_args().seconds
    print(f"{'32 workers':32}{'seconds':>8}{'used':>8}{'computed / wanted':>19}")
    for name, case in CASES.items():
        took, used, computed = measure(case, seconds)
        print(f"{name:32}{took:8.1f}{used:8.1%}{computed:19.3f}", flush=True)


if __name__ == "__main__":
    main()
