"""Starts Dask workers on this machine, as many as its devices can serve."""

import contextlib
import json
import logging
import os
import subprocess
import sys
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxstab import checks
from jaxstab.engine import hardware

_LEAST_BYTES_EACH = 10**8  # what a worker takes to import JAX
_LOOPBACK = "127.0.0.1"
_QUESTION = (
    "import jax, json, jaxstab.startup; jaxstab.startup.require_jax();"
    "devices = jax.local_devices();"
    "print(json.dumps([devices[0].platform, len(devices), jax.process_count()]))"
)


class _Machine(NamedTuple):
    platform: str
    devices: int
    hosts: int


@contextlib.contextmanager
def local_cluster(workers: int) -> Iterator[Any]:
    """Worker processes that listen on 127.0.0.1 alone."""
    import distributed

    environments = _environments(checks.whole_number("workers", workers), _machine())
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


def _environments(workers: int, machine: _Machine) -> list[dict[str, str]]:
    """What each worker's environment adds to the driver's."""
    if machine.hosts > 1:
        raise ValueError(
            f"This machine is one of {machine.hosts} hosts that JAX spans, and the workers of each "
            "would repeat the same trials. Leave out --workers, and give --shard host."
        )
    if machine.platform == "cpu":
        if workers > (most := hardware.free_host_memory() // _LEAST_BYTES_EACH):
            raise ValueError(
                f"{workers:,} workers would not fit in this machine's memory, which has room for "
                f"at most {most:,}. It has {hardware.usable_cores()} cores to give them."
            )
        chosen = os.environ.get("JAX_PLATFORMS") == "cpu"  # then no GPU is idle by mistake
        return [{"CUDA_VISIBLE_DEVICES": ""} if chosen else {}] * workers
    if machine.platform == "gpu":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",") if visible else [*map(str, range(machine.devices))]
        # The driver may hold a GPU too, and JAX would otherwise claim most of one for each process.
        modest = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        return [modest | {"CUDA_VISIBLE_DEVICES": g} for g in gpus[: min(workers, machine.devices)]]
    if workers > 1:
        warnings.warn(
            f"One process holds all of a machine's {machine.platform.upper()}s, so one worker was "
            f"started and not {workers}. It computes on all {machine.devices} devices.",
            UserWarning,
            stacklevel=1,
        )
    # Once named, a platform that cannot start is an error, and not a quiet run on the CPU.
    return [{"JAX_PLATFORMS": f"{machine.platform},cpu"}]


def _machine() -> _Machine:
    """What JAX sees here. It is asked in a process that then lets the devices go."""
    modest = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    command = [sys.executable, "-c", _QUESTION]
    answer = subprocess.run(command, env=modest, capture_output=True, text=True, errors="replace")
    if answer.returncode != 0:
        lines = [line for line in answer.stderr.splitlines() if line.strip()]
        cause = lines[-1] if lines else f"It ended with status {answer.returncode}."
        raise ValueError(f"JAX cannot start in a worker. {cause.removeprefix('ValueError: ')}")
    return _Machine(*json.loads(answer.stdout.splitlines()[-1]))
