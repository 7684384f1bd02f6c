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
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import dask
import distributed
import numpy as np

from jaxstab.engine import cluster
from jaxstab.engine.cluster import worker
from jaxstab.engine.program import Sizing
from jaxstab.engine.task import Chunk, Job
from jaxstab.notes import warn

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
class Sleep:
    """Stands in for a task, and for its `Runner`. Each trial's value is its own number."""

    batch_size: int
    seconds_per_batch: float
    compile_seconds: float = 0.0
    slots: Sequence[int] = ()
    device: str = "simulated"

    def runner(self, sizing: Sizing, cores: int) -> "Sleep":
        time.sleep(self.compile_seconds)
        return dataclasses.replace(self, slots=range(cores))

    def executable(self) -> "Sleep":
        return self

    def chunks(self, jobs: Sequence[Job], seconds: float) -> list[Chunk]:
        size, slots, here = self.batch_size, len(self.slots), distributed.get_worker()
        most, batches, found = slots * (1 + min(seconds, 3600) // self.seconds_per_batch), 0, []
        for position, (_, _, start, stop, _) in enumerate(jobs):
            stop = min(stop, start - start % size + int(most - batches) * size)
            if start < stop:
                values = np.arange(start, stop, dtype=np.int32)
                found.append(Chunk(position, start, stop, values, {}, {}))
                batches += worker.batches(found[-1], size)
        time.sleep(-(-batches // slots) * self.seconds_per_batch)
        here.computed = getattr(here, "computed", 0) + batches * size
        return found


def slept(
    client: Any, jobs: Sequence[Job], waiting: Any = lambda: None, **options: Any
) -> Iterator[Chunk]:
    """The chunks of jobs whose tasks are `Sleep`s, from workers in this process."""
    with mock.patch.object(worker, "runner_for", lambda task, *sizes: task.runner(*sizes)):
        yield from cluster.chunks(client, jobs, Sizing(), waiting, warn, **options)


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
        ) as workers,
        distributed.Client(workers, set_as_default=False) as client,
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
    task: Any = Sleep(case.batch_size, case.seconds_per_batch, compile_seconds=0.5)
    jobs = [
        Job(task, 0, 0, trials, str(p)) for p in range(case.programs) for _ in range(case.cells)
    ]
    with threaded_cluster(case.threads) as client:
        began = time.perf_counter()
        done = sum(chunk.stop - chunk.start for chunk in slept(client, jobs))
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
