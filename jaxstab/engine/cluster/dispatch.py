"""Runs groups of jobs on dask.distributed, and brings their trials back as they finish."""

import asyncio
import contextlib
import uuid
import warnings
from collections.abc import Callable, Generator
from concurrent import futures
from typing import Any, NamedTuple

from jaxstab.engine.cluster.backlog import Order
from jaxstab.engine.cluster.connection import connected, delivered, lost
from jaxstab.engine.cluster.roster import SECONDS_PER_LOOK, Roster
from jaxstab.engine.cluster.shares import Failed, Share, Shares
from jaxstab.engine.cluster.work import Computed, Group, Payload, Remark, Reply
from jaxstab.engine.errors import explain
from jaxstab.identity.computation import jax_settings

# None comes between the others, so that a caller can show progress and see errors while it waits.
Event = Computed | Failed | Remark | None


def dispatched(
    target: Any,
    groups: list[Group],
    software: Callable[[], dict[str, str]] = dict,
    before: Callable[[], float] | None = None,
) -> Generator[Event, None, None]:
    """Every trial of every job once, in any order, unless the job has `Failed`.

    Args:
        target: As for `check_client`.
        groups: What to compute.
        software: Called on each worker, for the origin of its trials.
        before: Gives the trial from which on none is to be begun for now.
    """
    pending = Shares(
        [Order(number, job.start, job.stop) for number, job in enumerate(group.jobs)]
        for group in groups
    )
    with (
        connected(target) as client,
        delivered(client, Payload(groups, software, jax_settings())) as delivery,
        contextlib.closing(_Dispatcher(client, delivery, pending)) as dispatcher,
    ):
        while not pending.finished:
            if before is not None:
                pending.before = before()
            yield from dispatcher.step()
            yield None
    if unused := pending.unused():
        worker, why = next(iter(unused.items()))
        warnings.warn(
            f"{len(unused)} of the workers could not run what the others ran. The one at {worker} "
            f"said: {why.splitlines()[0]}",
            UserWarning,
            stacklevel=1,
        )


class _Task(NamedTuple):
    share: Share
    future: Any  # Dask's
    reply: futures.Future[Reply | str]


class _Dispatcher:
    """Keeps each worker busy with one task.

    A task takes all of a worker's threads, which Dask does not know: left to itself, it would put
    several on one worker. So each names its worker, and is handed out again here if that is lost.
    """

    def __init__(self, client: Any, delivery: str, pending: Shares) -> None:
        self._client, self._delivery, self._shares = client, delivery, pending
        self._roster = Roster(client)
        self._tasks: dict[str, _Task] = {}
        self._known: set[str] = set()
        self._cautions: set[str | None] = {None}

    def step(self) -> list[Event]:
        """What has happened in the next moment. By then the workers have their next tasks."""
        self._roster.look()
        self._assign()
        # With nothing to wait for, a future that never ends makes this a pause.
        replies = [task.reply for task in self._tasks.values()] or [futures.Future()]
        futures.wait(replies, SECONDS_PER_LOOK, futures.FIRST_COMPLETED)
        events: list[Event] = []
        for worker in [worker for worker, task in self._tasks.items() if task.reply.done()]:
            events += self._collect(worker)
        for worker in self._known - self._roster.present:
            self._known.remove(worker)
            self._end(worker)
            events += self._shares.died(worker)
        events += self._shares.hopeless(self._roster.running)
        self._assign()
        return events

    def close(self) -> None:
        self._roster.close()
        for worker in list(self._tasks):
            self._end(worker)

    def _assign(self) -> None:
        running = self._roster.running
        for worker in running:
            if worker not in self._tasks and (share := self._shares.next_for(worker)):
                self._submit(worker, share)
        if any(worker not in self._tasks for worker in running):
            # A worker that has paused may never go on, so one that is idle takes over.
            for worker in (self._known & self._roster.present).difference(running):
                self._end(worker)
                self._shares.withdraw(worker)

    def _submit(self, worker: str, share: Share) -> None:
        from jaxstab.engine.cluster.worker import compute

        client, key = self._client, f"jaxstab-{uuid.uuid4().hex}"
        future = client.submit(compute, self._delivery, share, key=key, workers=[worker])

        # Asked for in the background: if the worker dies with it, `result()` would never return.
        async def fetch() -> Reply | str:
            return await client.gather(future, asynchronous=True)

        reply = asyncio.run_coroutine_threadsafe(fetch(), client.loop.asyncio_loop)
        self._tasks[worker] = _Task(share, future, reply)
        self._known.add(worker)

    def _end(self, worker: str) -> None:
        if (task := self._tasks.pop(worker, None)) is not None:
            task.reply.cancel()
            task.future.release()

    def _collect(self, worker: str) -> list[Event]:
        import distributed

        share, _, answer = self._tasks[worker]
        self._end(worker)
        try:
            reply = answer.result()
        except futures.CancelledError:
            raise lost() from None
        except distributed.KilledWorker:  # it came back at the same address, and died again
            return [*self._shares.died(worker)]
        except Exception as error:
            reply = explain(error)
        if isinstance(reply, str):
            self._shares.refused(worker, reply)
            return []
        if reply.caution not in self._cautions:
            self._cautions.add(reply.caution)
            warnings.warn(f"On the worker at {worker}: {reply.caution}", UserWarning, stacklevel=1)
        events: list[Event] = [*map(Remark, reply.remarks)]
        reached = [order.start for order in share.orders]
        for position, (stop, values) in reply.values.items():
            job, start, *_ = share.orders[position]
            events.append(Computed(share.group, job, start, stop, values, reply.origin))
            reached[position] = stop
        for position, message in reply.errors.items():
            self._shares.drop(share.group, share.orders[position].job)
            events.append(Failed(share.group, share.orders[position].job, message))
        self._shares.done(worker, reached, reply.pace)
        return events
