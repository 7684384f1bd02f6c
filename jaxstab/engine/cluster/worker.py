"""What runs on a Dask worker. It needs jaxstab, and none of the driver's files."""

import contextlib
import pickle
import threading
import time
from typing import Any

import distributed
import jax

import jaxstab
from jaxstab.engine import hosts
from jaxstab.engine.batches import Chunk, joined
from jaxstab.engine.cluster.shares import Pace, Share
from jaxstab.engine.cluster.work import Payload, Reply
from jaxstab.engine.errors import explain
from jaxstab.engine.local import Runner
from jaxstab.engine.unused_gpu import unused_by_worker
from jaxstab.identity.computation import with_settings


class Delivery(distributed.WorkerPlugin):
    """Brings the work to each worker once, even one that joins late, and keeps its program."""

    def __init__(self, payload: bytes) -> None:
        self._packed, self._version = payload, jaxstab.__version__

    def setup(self, worker: Any) -> None:
        self._payload: Payload | None = None
        self._compiled: tuple[int, Runner] | None = None
        self._busy = threading.Lock()  # a share that the driver gave up on may still be running

    def compute(self, share: Share, cores: int) -> Reply:
        with self._busy:
            payload = self._opened()
            with with_settings(payload.jax_settings), hosts.divided():
                return self._compute(payload, share, cores)

    def _opened(self) -> Payload:
        """Unpack on first use, where an error fails a task and not the worker's start."""
        if self._version != jaxstab.__version__:
            raise RuntimeError(
                f"The worker has jaxstab {jaxstab.__version__} and the driver {self._version}. "
                "Install the same on both."
            )
        if self._payload is None:
            payload: Payload = pickle.loads(self._packed)
            self._software, self._caution = payload.software(), unused_by_worker()
            self._payload, self._packed = payload, b""
        return self._payload

    def _compute(self, payload: Payload, share: Share, cores: int) -> Reply:
        began, group = time.perf_counter(), payload.groups[share.group]
        if self._compiled is None or self._compiled[0] != share.group:
            self._compiled = None  # so that the last one's memory is free for the next
            self._compiled = share.group, group.runner(cores)
        runner = self._compiled[1]
        jobs = [group.jobs[o.job]._replace(start=o.start, stop=o.stop) for o in share.orders]
        chunks, stops, errors = dict[int, list[Chunk]](), dict[int, int](), dict[int, str]()
        with contextlib.closing(runner.pieces(jobs, share.seconds)) as pieces:
            for order, _, stop, chunk in pieces:
                if isinstance(chunk, Exception):
                    errors[order] = explain(chunk)
                else:  # a copy, since a view would keep a call's whole buffer alive
                    chunks.setdefault(order, []).append(joined([chunk]))
                    stops[order] = stop
        values = {order: joined(each) for order, each in chunks.items()}
        size = sum(leaf.nbytes for leaf in jax.tree.leaves(values))
        return Reply(
            {order: (stops[order], each) for order, each in values.items()},
            errors,
            Pace(runner.batch_size, runner.slots, time.perf_counter() - began, size),
            self._software | {"device": f"Dask workers ({runner.device})"},
            group.remarks(),
            self._caution,
        )


def compute(delivery: str, share: Share) -> Reply | str:
    """As many of the share's trials as its time allows; or why this worker cannot compute any."""
    worker = distributed.get_worker()
    try:
        plugin: Any = worker.plugins[delivery]
        return plugin.compute(share, worker.state.nthreads)
    except Exception as error:
        return explain(error)
