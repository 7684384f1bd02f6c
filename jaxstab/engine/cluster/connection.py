"""Reaches a Dask cluster or starts one on this machine, and waits for its workers."""

import contextlib
import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import distributed

from jaxstab import checks
from jaxstab.engine import hardware
from jaxstab.notes import Note, warn

Notify = Callable[[Iterable[Note]], None]

SECONDS_PER_LOOK = 0.25
RESUMES = "A stored sweep resumes where it stopped."
GONE = f"The Dask scheduler went away. {RESUMES}"
_SECONDS_BEFORE_NOTE = 30.0
_SECONDS_TO_SUBMIT = 300.0  # for a new cluster to ask its batch system for jobs
_ADVICE = (
    "cluster.scale() does not replace a job that has ended, and cluster.adapt(minimum_jobs=N, "
    "maximum_jobs=N) does."
)
_LEAST_BYTES_EACH = 10**8  # what a worker takes to import JAX
_LOOPBACK = "127.0.0.1"
_QUESTION = (
    "import jax, json, jaxstab.startup; jaxstab.startup.require_jax();"
    "devices = jax.local_devices();"
    "print(json.dumps([devices[0].platform, len(devices), jax.process_count()]))"
)


def check_client(client: Any, devices: Any = None) -> None:
    """A client, a scheduler's address, or a number of workers to start here."""
    if not isinstance(client, distributed.Client | str | int) or isinstance(client, bool):
        raise ValueError(
            "client must be a distributed.Client or a scheduler's address; got "
            f"{type(client).__name__}. For a cluster, pass Client(cluster)."
        )
    if getattr(client, "asynchronous", False):
        raise ValueError("client is asynchronous. Pass its scheduler's address instead.")
    if getattr(client, "status", None) in ("closing", "closed"):
        raise ValueError("client is closed. Pass one that is connected to a cluster.")
    if devices is not None:
        raise ValueError("Give client or devices, not both: each worker uses its own devices.")


@contextlib.contextmanager
def connected(target: Any, note: Notify) -> Iterator[Any]:
    with contextlib.ExitStack() as stack:
        if isinstance(target, int):
            target = stack.enter_context(local_cluster(target, note))
        if not isinstance(target, distributed.Client):
            try:
                target = stack.enter_context(distributed.Client(target, set_as_default=False))
            except OSError as error:
                raise ConnectionError(f"Cannot reach the Dask scheduler: {error}") from None
        try:
            yield target
        except distributed.comm.CommClosedError:
            raise ConnectionError(GONE) from None


def running_workers(client: Any, note: Notify) -> Generator[list[str], None, None]:
    """The workers that take tasks, whenever asked. It raises if there are none and none to come."""
    last_seen, ever_seen, demand = time.monotonic(), False, None
    while client.status == "running":
        try:
            running, asked = [*client.sync(client.scheduler.ncores_running)], time.monotonic()
        except OSError:
            break
        if running:
            last_seen, ever_seen, demand = asked, True, None
        elif demand is None:  # a waiting task makes an adaptive cluster grow
            demand = client.submit(int, pure=False)
        elif demand.status == "error":
            raise ConnectionError(
                "The Dask cluster has had no workers for as long as its no-workers-timeout allows. "
                + RESUMES
            )
        elif (ever_seen or asked - last_seen > _SECONDS_TO_SUBMIT) and _has_ended(client):
            raise ConnectionError(
                "All workers of the Dask cluster have ended, perhaps at their time limit, and no "
                f"more are queued. {_ADVICE} {RESUMES}"
            )
        elif asked - last_seen > _SECONDS_BEFORE_NOTE:
            state = "only paused workers, short of memory," if client.nthreads() else "no workers"
            text = (
                f"The Dask cluster has had {state} for {_SECONDS_BEFORE_NOTE:.0f} seconds, and the "
                f"run waits. If its jobs are no longer queued, see their logs. {_ADVICE}"
            )
            note([Note(text, UserWarning)])
        yield running
        while time.monotonic() < asked + SECONDS_PER_LOOK:
            yield running
    raise ConnectionError(GONE)


def _has_ended(client: Any) -> bool:
    """Whether the cluster is of a fixed size, and has written off all the jobs it asked for."""
    cluster = client.cluster  # Dask has no public way to ask whether it adapts
    is_fixed = isinstance(cluster, distributed.SpecCluster) and cluster._adaptive is None
    return is_fixed and bool(cluster.plan) and not cluster.requested and not client.nthreads()


@contextlib.contextmanager
def local_cluster(workers: int, note: Notify = warn) -> Iterator[Any]:
    """Worker processes that listen on 127.0.0.1 alone."""
    environments = _environments(checks.whole_number("workers", workers), note, *_machine())
    # Dask opens an HTTP port even with no dashboard, and on every interface unless told otherwise.
    private = {"host": _LOOPBACK, "dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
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


def _environments(
    workers: int, note: Notify, platform: str, devices: int, hosts: int
) -> list[dict[str, str]]:
    """What each worker's environment adds to the driver's."""
    if hosts > 1:
        raise ValueError(
            f"This machine is one of {hosts} hosts that JAX spans, and the workers of each "
            "would repeat the same trials. Leave out --workers, and give --shard host."
        )
    if platform == "cpu":
        if workers > (most := hardware.free_host_memory() // _LEAST_BYTES_EACH):
            raise ValueError(
                f"{workers:,} workers would not fit in this machine's memory, which has room for "
                f"at most {most:,}. It has {hardware.usable_cores()} cores to give them."
            )
        chosen = os.environ.get("JAX_PLATFORMS") == "cpu"  # then no GPU is idle by mistake
        return [{"CUDA_VISIBLE_DEVICES": ""} if chosen else {}] * workers
    if platform == "gpu":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",") if visible else [*map(str, range(devices))]
        # The driver may hold a GPU too, and JAX would otherwise claim most of one for each process.
        modest = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        return [modest | {"CUDA_VISIBLE_DEVICES": g} for g in gpus[: min(workers, devices)]]
    if workers > 1:
        text = (
            f"One process holds all of a machine's {platform.upper()}s, so one worker was started "
            f"and not {workers}. It computes on all {devices} devices."
        )
        note([Note(text, UserWarning)])
    # Once named, a platform that cannot start is an error, and not a quiet run on the CPU.
    return [{"JAX_PLATFORMS": f"{platform},cpu"}]


def _machine() -> tuple[str, int, int]:
    """JAX's platform, devices and hosts. It is asked in a process that then lets them go."""
    modest = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    command = [sys.executable, "-c", _QUESTION]
    answer = subprocess.run(command, env=modest, capture_output=True, text=True, errors="replace")
    if answer.returncode != 0:
        lines = [line for line in answer.stderr.splitlines() if line.strip()]
        cause = lines[-1] if lines else f"It ended with status {answer.returncode}."
        raise ValueError(f"JAX cannot start in a worker. {cause.removeprefix('ValueError: ')}")
    return tuple(json.loads(answer.stdout.splitlines()[-1]))
