"""Cuts jobs into Dask tasks of a few seconds, and gives their trials as they finish.

Dask runs the tasks, one at a time on a worker, and repeats those of workers that die. It cannot
know who has compiled what, or how large a worker's batches are. So a task is cut to suit an idle
worker, which it names as its preference.
"""

import asyncio
import bisect
import collections
import contextlib
import dataclasses
import math
import statistics
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import distributed
import jax

from jaxstab.engine.cluster import connection
from jaxstab.engine.cluster.worker import Span, Speed, batches, compute, sent
from jaxstab.engine.errors import RemoteError, explain
from jaxstab.engine.program import Sizing
from jaxstab.engine.task import Chunk, Job
from jaxstab.notes import Note

SECONDS_PER_TASK = 4.0  # then its trials can be saved
_LEAST_SECONDS = 0.3  # or handing it out would take a good part of the time
_BYTES_PER_TASK = 2**25
_BYTES_AHEAD = 2**28  # held for want of earlier trials; beyond it, only those are computed
_SUSPECT_DEATHS = 2  # then the trials run apart from others, to show whether they are the cause
_MOST_DEATHS = 5


def chunks(
    target: Any,
    jobs: Sequence[Job],
    sizing: Sizing,
    waiting: Callable[[], None],
    note: connection.Notify,
    *,
    in_order: bool = False,
) -> Generator[Chunk, None, None]:
    """As `Executor.chunks`. With `in_order` there is one job, whose trials come in their order."""
    ahead, start = dict[int, Chunk](), jobs[0].start if in_order else 0
    with (
        connection.connected(target, note) as client,
        sent(client, jobs, sizing) as plugin,
        contextlib.closing(connection.running_workers(client, note)) as workers,
        contextlib.closing(_Dispatcher(client, plugin, jobs, note)) as dispatcher,
    ):
        while not dispatcher.finished:
            waiting()
            before = max(ahead) if sum(map(_bytes, ahead.values())) > _BYTES_AHEAD else math.inf
            for chunk in dispatcher.step(next(workers), before):
                if not in_order or isinstance(chunk.values, Exception):
                    yield chunk
                    continue
                ahead[chunk.start] = chunk
                while (first := ahead.pop(start, None)) is not None:
                    start = first.stop
                    yield first


@dataclasses.dataclass(eq=False)
class _Queue:
    """The trials of one program that are in no task, and how each worker has fared with it."""

    spans: list[Span] = dataclasses.field(default_factory=list)  # sorted
    speeds: dict[str, Speed] = dataclasses.field(default_factory=dict)
    refusals: dict[str, str] = dataclasses.field(default_factory=dict)
    bytes_per_trial: float = 1.0

    def seconds_left(self, workers: int) -> float:
        """For so many workers of the usual speed. It is long until one of them is timed."""
        rates = [each.trials_per_second for each in self.speeds.values() if each.rounds_per_second]
        trials = sum(each.stop - each.start for each in self.spans)
        return trials / workers / statistics.fmean(rates or [1.0])

    def batches_left(self) -> int:
        size = min((each.batch_size for each in self.speeds.values()), default=1)
        return sum(batches(each, size) for each in self.spans)

    def take(self, speed: Speed, seconds: float, wanted: Callable[[Span], bool]) -> list[Span]:
        """The first trials that fill whole rounds for that long. Suspects go alone, and briefly."""
        size, taken, position = speed.batch_size, list[Span](), 0
        fitting = _BYTES_PER_TASK / (self.bytes_per_trial * size * speed.slots)
        room = speed.slots * max(1, round(min(seconds * speed.rounds_per_second, fitting)))
        while room and position < len(self.spans):
            span = self.spans[position]
            if not wanted(span) or (taken and _is_suspect(span)):
                position += 1
                continue
            room = max(1, room // 4) if _is_suspect(span) else room
            stop = min(span.stop, span.start - span.start % size + room * size)
            self.spans[position : position + 1] = [span._replace(start=stop)] * (stop < span.stop)
            taken.append(span._replace(stop=stop))
            room = 0 if _is_suspect(span) else room - batches(taken[-1], size)
        return taken


class _Submitted(NamedTuple):
    queue: _Queue
    spans: list[Span]
    future: Any  # Dask's
    result: futures.Future[tuple[str, Speed | str, list[Chunk]]]

    @property
    def only_compiles(self) -> bool:
        return self.spans[0].start == self.spans[0].stop


class _Dispatcher:
    """Keeps one task submitted for each worker."""

    def __init__(
        self, client: Any, plugin: str, jobs: Sequence[Job], note: connection.Notify
    ) -> None:
        self._client, self._plugin, self._note = client, plugin, note
        self._failed, self._tasks = set[int](), dict[str, _Submitted]()
        self._queue_of = dict[str, _Queue]()  # by worker
        queues = collections.defaultdict[str | None, _Queue](_Queue)
        for position, job in enumerate(jobs):
            self._put(queues[job.program], Span(position, job.start, job.stop))
        self._queues = list(queues.values())

    @property
    def finished(self) -> bool:
        """No one waits for a worker that only compiles."""
        computing = any(not task.only_compiles for task in self._tasks.values())
        return not computing and not any(queue.spans for queue in self._queues)

    def step(self, workers: list[str], before: float) -> list[Chunk]:
        """What arrives in the next moment. No trial from `before` on is begun."""
        # With nothing to wait for, a future that never ends makes this a pause.
        results = [task.result for task in self._tasks.values()] or [futures.Future()]
        futures.wait(results, connection.SECONDS_PER_LOOK, futures.FIRST_COMPLETED)
        ended = [worker for worker, task in self._tasks.items() if task.result.done()]
        found = [chunk for worker in ended for chunk in self._collect(worker)]
        found += [*self._take_back_stranded(workers), *self._fail_refused(workers)]
        self._queue_of = {w: self._queue_of[w] for w in workers if w in self._queue_of}
        for worker in workers:  # before the caller reads what was found, which takes time
            if worker not in self._tasks:
                self._feed(worker, before)
        return found

    def close(self) -> None:
        for worker in list(self._tasks):
            self._release(worker)

    def _feed(self, worker: str, before: float) -> None:
        queue, sharing = self._queue_of.get(worker), collections.Counter(self._queue_of.values())
        if queue is None or not queue.spans or worker in queue.refusals:
            # A program that no worker has, so that few compile it; or else the one that lags most.
            self._queue_of.pop(worker, None)
            usable = [each for each in self._queues if each.spans and worker not in each.refusals]
            queue = next((each for each in usable if not sharing[each]), None) or max(
                (each for each in usable if sharing[each] < each.batches_left()),
                key=lambda each: each.seconds_left(sharing[each]),
                default=None,
            )
            if queue is None:
                return
            self._queue_of[worker] = queue
            sharing[queue] += 1
        # One suspect at a time, since Dask may move two to one worker, and blames both if it dies.
        taken = any(_is_suspect(task.spans[0]) for task in self._tasks.values())
        if worker in queue.speeds:  # tasks shorten near the end, so that workers finish together
            seconds = min(max(queue.seconds_left(sharing[queue]), _LEAST_SECONDS), SECONDS_PER_TASK)
            spans = queue.take(
                queue.speeds[worker],
                seconds,
                lambda span: span.start < before and not (taken and _is_suspect(span)),
            )
        else:
            first = queue.spans[0]
            spans = [first._replace(stop=first.start, deaths=0 if taken else first.deaths)]
            seconds = math.inf
        if spans:
            self._submit(worker, queue, spans, 1.25 * seconds + _LEAST_SECONDS)

    def _submit(self, worker: str, queue: _Queue, spans: list[Span], seconds: float) -> None:
        client = self._client
        where = {"workers": [worker], "allow_other_workers": True}
        options = where | {"priority": spans[0].deaths, "pure": False}
        future = client.submit(compute, self._plugin, spans, seconds, **options)

        # `as_completed` never yields a future whose result is lost and then fails when repeated.
        async def fetch() -> Any:
            return await client.gather(future, asynchronous=True)

        result = asyncio.run_coroutine_threadsafe(fetch(), client.loop.asyncio_loop)
        self._tasks[worker] = _Submitted(queue, spans, future, result)

    def _release(self, worker: str) -> _Submitted:
        task = self._tasks.pop(worker)
        task.future.release()  # which also ends the wait for its result
        return task

    def _collect(self, worker: str) -> Iterator[Chunk]:
        queue, spans, _, result = task = self._release(worker)
        try:
            worker, speed, found = result.result()
        except futures.CancelledError:
            raise ConnectionError(connection.GONE) from None
        except distributed.KilledWorker as error:
            yield from self._retry(task, error.allowed_failures + 1)
            return
        except Exception as error:
            speed, found = explain(error), []
        if isinstance(speed, str):  # another worker may have the memory or library that it lacks
            queue.refusals[worker] = speed
        else:
            queue.speeds[worker] = speed
        reached = {(chunk.job, chunk.start): chunk.stop for chunk in found if chunk.stop}
        for span in spans:
            self._put(queue, span._replace(start=reached.get(span[:2], span.start)))
        for chunk in found:
            if isinstance(chunk.values, Exception):
                yield from self._fail(queue, {chunk.job}, str(chunk.values))
            elif chunk.job not in self._failed:
                queue.bytes_per_trial = max(1, _bytes(chunk) / (chunk.stop - chunk.start))
                yield chunk

    def _take_back_stranded(self, workers: list[str]) -> Iterator[Chunk]:
        """Dask leaves a task on a paused worker, and moves none to a worker that joins later."""
        absent = self._tasks.keys() - workers
        if absent and any(worker not in self._tasks for worker in workers):
            processing = self._client.processing()
            moved = {key for worker in workers for key in processing.get(worker, ())}
            for worker in absent:
                if (future := self._tasks[worker].future).key not in moved and not future.done():
                    yield from self._retry(self._release(worker), int(worker not in processing))

    def _retry(self, task: _Submitted, deaths: int) -> Iterator[Chunk]:
        """Trials fail only once they ran apart, since a time limit ends many workers in a row."""
        queue, first = task.queue, task.spans[0]
        deaths += max(span.deaths for span in task.spans)
        if not _is_suspect(first):
            deaths = min(deaths, _SUSPECT_DEATHS)
        if task.only_compiles and (queue.speeds or not queue.spans):
            return
        if deaths >= _MOST_DEATHS:
            jobs, doing = {first.job}, f"computed trials {first.start:,} to {first.stop - 1:,}"
            if task.only_compiles:
                jobs, doing = {span.job for span in queue.spans}, "compiled it"
            why = (
                f"KilledWorker: {deaths} or more workers in a row died while they {doing}. Their "
                "logs may say why: a crash, too little memory, or a time limit shorter than one "
                "batch takes."
            )
            yield from self._fail(queue, jobs, why)
        elif task.only_compiles:
            queue.spans[0] = queue.spans[0]._replace(deaths=max(deaths, queue.spans[0].deaths))
        else:
            for span in task.spans:
                self._put(queue, span._replace(deaths=deaths))

    def _fail_refused(self, workers: list[str]) -> Iterator[Chunk]:
        """The jobs of programs that no worker can run."""
        for queue in (each for each in self._queues if each.refusals):
            reasons = [queue.refusals[worker] for worker in workers if worker in queue.refusals]
            if reasons and len(reasons) == len(workers):
                jobs = {span.job for span in queue.spans}
                yield from self._fail(queue, jobs, statistics.mode(reasons))
            elif reasons and queue.speeds:
                text = f"A worker could not run what others ran: {reasons[0].splitlines()[0]}"
                self._note([Note(text, UserWarning)])

    def _put(self, queue: _Queue, span: Span) -> None:
        if span.start < span.stop and span.job not in self._failed:
            bisect.insort(queue.spans, span)

    def _fail(self, queue: _Queue, jobs: set[int], why: str) -> list[Chunk]:
        new = sorted(jobs - self._failed)
        self._failed |= jobs
        queue.spans = [span for span in queue.spans if span.job not in jobs]
        return [Chunk.failed(job, RemoteError(why)) for job in new]


def _is_suspect(span: Span) -> bool:
    return span.deaths >= _SUSPECT_DEATHS


def _bytes(chunk: Chunk) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(chunk.values))
