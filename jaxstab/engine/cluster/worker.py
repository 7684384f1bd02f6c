"""What runs on a Dask worker. It needs jaxstab, and none of the driver's files."""

import contextlib
import itertools
import pickle
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import distributed

import jaxstab
from jaxstab.engine.errors import RemoteError, explain
from jaxstab.engine.local import Runner
from jaxstab.engine.program import Program, Sizing
from jaxstab.engine.software import environment
from jaxstab.engine.task import Chunk, Job, Task, joined
from jaxstab.engine.unused_gpu import unused_by_worker
from jaxstab.identity.computation import jax_settings, with_settings
from jaxstab.notes import Note
from jaxstab.pickling import packed

_SENDING_ATTEMPTS = 3  # one fails if any worker dies meanwhile


class Span(NamedTuple):
    """Trials start, …, stop − 1 of the job at a position, and the workers that died with them."""

    job: int
    start: int
    stop: int
    deaths: int = 0


class Speed(NamedTuple):
    """How a worker runs a program. A round is one batch in each of its `Runner`'s slots."""

    batch_size: int
    slots: int
    rounds_per_second: float  # 0 until it is timed

    @property
    def trials_per_second(self) -> float:
        return self.batch_size * self.slots * self.rounds_per_second


class Jobs(distributed.WorkerPlugin):
    """Brings the jobs to each worker once, even one that joins late, and keeps its `Runner`."""

    def __init__(self, jobs: Sequence[Job], sizing: Sizing) -> None:
        # Pickled as one, they hold a table once however many of them use it.
        self._packed, self._version = packed((jobs, sizing, jax_settings())), jaxstab.__version__
        self._unpacked: tuple[Sequence[Job], Sizing, dict[str, Any]] | None = None
        self._last: tuple[str | None, Runner] | None = None

    def compute(self, spans: list[Span], seconds: float, cores: int) -> tuple[Speed, list[Chunk]]:
        if self._version != jaxstab.__version__:
            raise RuntimeError(
                f"The worker has jaxstab {jaxstab.__version__} and the driver {self._version}. "
                "Install the same on both."
            )
        if self._unpacked is None:  # here, where an error fails a task and not the worker's start
            self._unpacked, self._packed = pickle.loads(self._packed), b""
            self._software, self._unused_gpu = environment(), unused_by_worker()
        every, sizing, settings = self._unpacked
        jobs = [every[each.job]._replace(start=each.start, stop=each.stop) for each in spans]
        with with_settings(settings):
            if self._last is None or self._last[0] != jobs[0].program:
                self._last = None  # so that its memory is free for the next
                self._last = jobs[0].program, runner_for(jobs[0].task, sizing, cores)
            runner, began = self._last[1], time.perf_counter()
            parts = list(runner.chunks(jobs, seconds))
        size, slots, found = runner.executable().batch_size, len(runner.slots), []
        rounds = -(-sum(batches(each, size) for each in parts) // slots)
        origin = self._software | {"device": f"Dask workers ({runner.device})"}
        notes = [Note(f"On a worker: {self._unused_gpu}", UserWarning)] if self._unused_gpu else []
        for position, group in itertools.groupby(parts, lambda each: each.job):
            (job, start, *_), same = spans[position], list(group)
            error = same.pop().values if isinstance(same[-1].values, Exception) else None
            if same:
                values = joined([each.values for each in same])
                statuses = {trial: all_ for each in same for trial, all_ in each.statuses.items()}
                said = [*same[0].notes, *notes]
                found.append(Chunk(job, start, same[-1].stop, values, statuses, origin, said))
            if error is not None:
                found.append(Chunk.failed(job, RemoteError(explain(error))))
        return Speed(size, slots, rounds / max(time.perf_counter() - began, 1e-6)), found


@contextlib.contextmanager
def sent(client: Any, jobs: Sequence[Job], sizing: Sizing) -> Iterator[str]:
    """Put the jobs on every worker, present and future. Gives the name of their plugin."""

    def abandoned(dask_scheduler: Any) -> list[str]:  # by drivers that were killed
        ours = [name for name in dask_scheduler.worker_plugins if name.startswith("jaxstab ")]
        return [name for name in ours if name.split()[1] not in dask_scheduler.clients]

    plugin, name = Jobs(jobs, sizing), f"jaxstab {client.id} {uuid.uuid4().hex}"
    unwanted = [name, *client.run_on_scheduler(abandoned)]
    try:
        for attempt in range(1, _SENDING_ATTEMPTS + 1):
            try:
                client.register_plugin(plugin, name=name)
                break
            except OSError as error:
                if attempt == _SENDING_ATTEMPTS or client.status != "running":
                    raise ConnectionError(f"Cannot send the work to Dask: {error}") from None
        yield name
    finally:
        for each in unwanted if client.status == "running" else ():
            with contextlib.suppress(Exception):  # it only frees memory, and a worker may be gone
                client.unregister_worker_plugin(each)


def compute(plugin: str, spans: list[Span], seconds: float) -> tuple[str, Speed | str, list[Chunk]]:
    """The Dask task. It begins no batch after `seconds`, and for an empty span it only compiles.

    Returns:
        The worker's address, its speed or why it cannot run the program, and the trials.
    """
    worker: Any = distributed.get_worker()
    try:
        # A task uses all threads or devices. Dask's resources could say so, but its scheduler loses
        # a task that it moves to a worker which has not yet declared them.
        with vars(worker).setdefault("_jaxstab_lock", threading.Lock()):
            speed, found = worker.plugins[plugin].compute(spans, seconds, worker.state.nthreads)
        return worker.contact_address, speed, found
    except Exception as error:
        return worker.contact_address, explain(error), []


def runner_for(task: Task, sizing: Sizing, cores: int) -> Runner:
    return Runner(Program.of(task), sizing, cores=cores)


def batches(trials: Span | Chunk, size: int) -> int:
    """How many it takes to compute them. Batches begin at multiples of their size."""
    return -(-trials.stop // size) - trials.start // size
