"""What runs on a Dask worker. It needs jaxstab, and none of the driver's files."""

import collections
import contextlib
import pickle
import threading
from typing import Any, NamedTuple

import distributed
import jax

import jaxstab
from jaxstab.engine.plan import Plan
from jaxstab.engine.runner import Job, Piece
from jaxstab.sweeps.grid.cells import Compilation
from jaxstab.sweeps.store.manifest import environment
from jaxstab.sweeps.work import Local, explain

Order = tuple[int, int, int]  # a job's position in its group, and the range of its trials

_PROGRAMS_KEPT = 64


class Payload(NamedTuple):
    """A whole sweep. Pickled as one, it holds a table once however many cells use it."""

    local: Local
    groups: list[tuple[Plan, list[Job]]]
    jax_settings: dict[str, Any]


class Reply(NamedTuple):
    """Some of the trials that a task was asked for. Errors are text, since any may not pickle."""

    pieces: list[tuple[int, int, Any]]  # the position of the order, the first trial, the values
    origin: dict[str, str]
    remarks: list[str]


class SweepPlugin(distributed.WorkerPlugin):
    """Brings a sweep to each worker once, even one that joins late, and keeps its programs."""

    def __init__(self, payload: bytes) -> None:
        self._packed, self._version = payload, jaxstab.__version__

    def setup(self, worker: Any) -> None:
        self._payload: Payload | None = None
        self._compilations = collections.OrderedDict[int, Compilation]()
        self.busy = threading.Lock()  # a task uses all of a worker's cores or devices

    def open(self) -> Payload:
        """Unpack on first use, where an error fails a task and not the worker's start."""
        if self._version != jaxstab.__version__:
            raise RuntimeError(
                f"The worker has jaxstab {jaxstab.__version__} and the driver {self._version}. "
                "Install the same on both."
            )
        if self._payload is None:
            self._payload, self._packed = pickle.loads(self._packed), b""
        return self._payload

    def compilation(self, group: int) -> Compilation:
        if group not in self._compilations:
            self._compilations[group] = Compilation(self.open().groups[group][0])
        self._compilations.move_to_end(group)
        if len(self._compilations) > _PROGRAMS_KEPT:
            self._compilations.popitem(last=False)
        return self._compilations[group]


def compute(plugin_name: str, group: int, orders: list[Order], seconds: float) -> Reply:
    """As many of the orders' trials as `seconds` allow, from the first on."""
    worker = distributed.get_worker()
    plugin: Any = worker.plugins[plugin_name]
    try:
        with plugin.busy, contextlib.ExitStack() as settings:
            payload = plugin.open()
            for name, value in payload.jax_settings.items():
                settings.enter_context(getattr(jax, name)(value))
            runner = payload.local.runner(plugin.compilation(group), worker.state.nthreads)
            known = payload.groups[group][1]
            jobs = [known[job]._replace(start=start, stop=stop) for job, start, stop in orders]
            pieces = [*map(_sendable, runner.pieces(jobs, seconds))]
    except Exception as error:
        return Reply([(order, 0, explain(error)) for order in range(len(orders))], {}, [])
    origin = environment() | {"device": f"Dask workers ({runner.device})"}
    return Reply(
        pieces,
        origin,
        [*payload.groups[group][0].experiment.learner.declaration.failure_messages()],
    )


def _sendable(piece: Piece) -> tuple[int, int, Any]:
    job, start, _, values = piece
    return job, start, explain(values) if isinstance(values, Exception) else values.copy()
