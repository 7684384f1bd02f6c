"""Computes a sweep on dask.distributed. Results come back to the driver, which alone saves."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import importlib.util
import logging
import os
import subprocess
import sys
import threading
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxstab import checks
from jaxstab.engine import hardware
from jaxstab.identity.computation import jax_settings
from jaxstab.sweeps.store.parts import Block
from jaxstab.sweeps.work import Events, Failure, Local, Remark, Span, Work, explain

SECONDS_PER_TASK = 5.0  # then a worker returns what it has, so that it can be saved
_SECONDS_PER_LOOK = 0.5  # for workers that joined
_LOOPBACK = "127.0.0.1"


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
        kinds = (_distributed().Client, str, int)
        if not isinstance(self.target, kinds) or isinstance(self.target, bool):
            raise ValueError(
                "client must be a distributed.Client or a scheduler's address; got "
                f"{type(self.target).__name__}. For a cluster, pass Client(cluster)."
            )

    def __call__(self, work: Work) -> Events:
        with _connected(self.target) as client, _delivered(client, self.local, work) as plugin:
            yield from _Dispatcher(client, plugin, work).events()


@contextlib.contextmanager
def local_cluster(workers: int) -> Iterator[Any]:
    """Worker processes that listen on 127.0.0.1 alone: one per GPU, or sharing the CPU's cores."""
    distributed = _distributed()
    workers, gpus = checks.whole_number("workers", workers), _gpus()
    # Dask opens an HTTP port even with no dashboard, and on every interface unless told otherwise.
    private = {"host": _LOOPBACK, "dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
    # The driver may hold a GPU too, and JAX would otherwise claim most of one for each process.
    on_gpus = [
        {"CUDA_VISIBLE_DEVICES": gpu, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"} for gpu in gpus
    ]
    environments = on_gpus[:workers] or [{"JAX_PLATFORMS": "cpu"}] * workers
    options = private | {"memory_limit": 0, "silence_logs": logging.CRITICAL}
    options |= {"nthreads": max(1, hardware.usable_cores() // len(environments))}
    # Ctrl-C reaches every process of a terminal. It is the driver's to act on.
    options |= {"preload": ["import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"]}
    with distributed.SpecCluster(
        scheduler={"cls": distributed.Scheduler, "options": private | {"port": 0}},
        workers={
            number: {"cls": distributed.Nanny, "options": options | {"env": environment}}
            for number, environment in enumerate(environments)
        },
        silence_logs=logging.CRITICAL,
    ) as cluster:
        yield cluster


class _Task(NamedTuple):
    group: int
    orders: list[tuple[int, int, int]]


class _Dispatcher:
    """Keeps each worker busy with one task, which is a share of the trials that are left.

    Shares shrink towards the end, so workers finish together. A compilation smaller than a share
    goes to one worker whole, so that the others need not compile it.
    """

    def __init__(self, client: Any, plugin: str, work: Work) -> None:
        self._client, self._plugin = client, plugin
        self._spans: list[list[Span]] = list(work.values())
        self._queues = {
            group: collections.deque((job, s.start, s.stop) for job, s in enumerate(spans))
            for group, spans in enumerate(self._spans)
        }
        self._left = sum(span.stop - span.start for spans in self._spans for span in spans)
        self._total = self._left
        self._running: dict[Any, _Task] = {}
        self._some_done = threading.Event()
        self._last_group = -1
        self._crashed: set[int] = set()
        self._failed: set[str] = set()

    def events(self) -> Events:
        try:
            while self._queues or self._running:
                self._assign()
                self._some_done.wait(_SECONDS_PER_LOOK)
                self._some_done.clear()
                for future in [future for future in self._running if future.done()]:
                    yield from self._collect(future, self._running.pop(future))
                    future.release()
                yield None
        finally:
            for future in self._running:
                future.release()

    def _assign(self) -> None:
        from jaxstab.sweeps.cluster.worker import compute

        if self._client.status != "running":
            raise _lost()
        # Tasks name no worker: Dask strands such a task if all workers are lost at once. The worker
        # that has just come free gets the next task anyway, and so keeps its compilation.
        workers = max(1, len(self._client.nthreads()))  # a waiting task makes a cluster scale up
        while self._queues and len(self._running) < workers:
            under_way = {task.group for task in self._running.values()}
            group = self._last_group
            if group not in self._queues:
                group = min(self._queues, key=under_way.__contains__)
            self._last_group = -1
            share = max(self._left // (2 * workers), self._total // (32 * workers), 1)
            if orders := self._take(group, share):
                arguments = self._plugin, group, orders, SECONDS_PER_TASK
                future = self._client.submit(compute, *arguments, key=("jaxstab", uuid.uuid4().hex))
                future.add_done_callback(lambda _: self._some_done.set())
                self._running[future] = _Task(group, orders)

    def _take(self, group: int, trials: int) -> list[tuple[int, int, int]]:
        queue, orders = self._queues[group], list[tuple[int, int, int]]()
        while queue and trials and not (orders and group in self._crashed):
            job, start, stop = queue.popleft()
            if self._spans[group][job].cell.id not in self._failed:
                if stop - start > trials:
                    queue.appendleft((job, start + trials, stop))
                    stop = start + trials
                orders.append((job, start, stop))
                trials -= stop - start
            self._left -= stop - start
        if not queue:
            del self._queues[group]
        return orders

    def _collect(self, future: Any, task: _Task) -> Events:
        group, orders = task
        self._last_group = group
        reached = [start for _, start, _ in orders]
        try:
            pieces, origin, remarks = future.result()
        except concurrent.futures.CancelledError:
            raise _lost() from None
        except Exception as error:  # it killed its workers; find the cell that does, by itself
            self._crashed.add(group)
            pieces, origin, remarks = [(0, 0, explain(error))] * (len(orders) == 1), {}, []
        yield from map(Remark, remarks)
        for order, start, values in pieces:
            cell = self._spans[group][orders[order][0]].cell
            if isinstance(values, str):
                self._failed.add(cell.id)
                reached[order] = orders[order][2]
                yield Failure(cell.id, values)
            else:
                reached[order] = start + len(values)
                yield Block(cell.id, start, tuple(cell.plan.columns), values, origin)
        for (job, _, stop), start in zip(orders[::-1], reached[::-1], strict=True):
            if start < stop:
                self._queues.setdefault(group, collections.deque()).appendleft((job, start, stop))
                self._left += stop - start


@contextlib.contextmanager
def _connected(target: Any) -> Iterator[Any]:
    distributed = _distributed()
    with contextlib.ExitStack() as stack:
        if isinstance(target, int):
            target = stack.enter_context(local_cluster(target))
        if not isinstance(target, distributed.Client):
            try:
                target = stack.enter_context(distributed.Client(target, set_as_default=False))
            except OSError as error:
                raise ConnectionError(f"Cannot reach the Dask scheduler: {error}") from None
        try:
            yield target
        except distributed.comm.CommClosedError:
            raise _lost() from None


@contextlib.contextmanager
def _delivered(client: Any, local: Local, work: Work) -> Iterator[str]:
    """Send the sweep to every worker, present and future. Gives the name that it has there."""
    from jaxstab.hosted.packing import packed
    from jaxstab.sweeps.cluster.worker import Payload, SweepPlugin

    groups = [(key.plan, [s.job for s in spans]) for key, spans in work.items()]
    payload = Payload(local, groups, jax_settings())

    def abandoned(dask_scheduler: Any) -> list[str]:
        """What drivers that were killed have left on the cluster."""
        ours = [name for name in dask_scheduler.worker_plugins if name.startswith("jaxstab ")]
        return [name for name in ours if name.split()[1] not in dask_scheduler.clients]

    for name in client.run_on_scheduler(abandoned):
        _withdraw(client, name)
    plugin = f"jaxstab {client.id} {uuid.uuid4().hex}"
    client.register_plugin(SweepPlugin(packed(payload)), name=plugin)
    try:
        yield plugin
    finally:
        _withdraw(client, plugin)


def _withdraw(client: Any, plugin: str) -> None:
    if client.status == "running":
        with contextlib.suppress(Exception):  # it only frees memory, and a worker may be gone
            client.unregister_worker_plugin(plugin)


def _gpus() -> list[str]:
    """The GPUs that JAX can use, as CUDA names them. Asked in a process that then lets them go."""
    if importlib.util.find_spec("jax_plugins") is None:
        return []
    count = "import jax; print(sum(d.platform == 'gpu' for d in jax.local_devices()))"
    modest = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    answer = subprocess.run([sys.executable, "-c", count], env=modest, capture_output=True)
    found = int(answer.stdout.split()[-1]) if answer.returncode == 0 else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (visible.split(",") if visible else [*map(str, range(found))])[:found]


def _lost() -> ConnectionError:
    return ConnectionError("The Dask scheduler went away. A stored sweep resumes where it stopped.")


def _distributed() -> Any:
    try:
        import distributed
    except ImportError as error:
        raise ImportError(
            'Running on workers needs Dask. Install it: pip install "jaxstab[dask]"'
        ) from error
    return distributed
