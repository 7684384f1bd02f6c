"""Times contenders in turns. Each has a process of its own, so that its peak memory is its own."""

import contextlib
import math
import multiprocessing
import platform
import re
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads import Case, call_for

_contender: Any = None  # of this process


class Timing(NamedTuple):
    name: str
    trials_per_second: float
    first_call_seconds: float  # nearly all of it compiling, for jaxstab and Numba
    peak_megabytes: float
    mean: float
    stderr: float


def fresh_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def alone(function, *arguments):
    with fresh_process() as process:
        return process.submit(function, *arguments).result()


def race(entries: list[tuple[str, Case]], seconds: float, rounds: int) -> list[Timing]:
    """The median of warm runs of about `seconds`. Turns let a busy machine slow all alike."""
    with contextlib.ExitStack() as stack:
        runners = []
        for name, case in entries:
            process = stack.enter_context(fresh_process())
            try:
                first_call, trials = process.submit(_warm_up, name, case, seconds).result()
            except ImportError as error:
                print(f"{name} is left out: {error}", file=sys.stderr)
            else:
                runners.append((name, process, first_call, trials, []))
        for _ in range(rounds):
            for _, process, _, trials, runs in runners:
                runs.append(process.submit(_summarised, trials).result())
        return [
            Timing(
                name,
                median(rate for rate, *_ in runs),
                first_call,
                process.submit(peak_megabytes).result(),
                *runs[-1][1:],
            )
            for name, process, first_call, _, runs in runners
        ]


def machine() -> dict[str, str]:
    import jax

    from jaxstab.engine import hardware

    described = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    model = re.search(r"model name\s*: (.*)", described)
    return {
        "device": hardware.describe(hardware.threads(jax.local_devices())),
        "processor": model[1] if model else platform.processor(),
        "python": platform.python_version(),
        "jax": jax.__version__,
    }


def peak_megabytes() -> float:
    """On the accelerator if JAX uses one, and else of this process."""
    if "jax" in sys.modules:
        statistics = sys.modules["jax"].local_devices()[0].memory_stats() or {}
        if statistics.get("peak_bytes_in_use"):
            return statistics["peak_bytes_in_use"] / 1e6
    if sys.platform == "linux":  # where ru_maxrss starts from the parent's peak
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def jaxstab_for(case: Case):
    """A function from a number of trials to their values, through `js.run` with its defaults."""
    import jaxstab as js

    run, (experiment, measure, quantity) = js.run, call_for(case)
    options = {"progress": False, "shortcuts": case.sizes.get("shortcuts", True)}
    return lambda trials: run(experiment, measure, trials, **options).samples[quantity]


def _warm_up(name: str, case: Case, seconds: float) -> tuple[float, int]:
    """The time of the first call, and the trials that take about `seconds`."""
    global _contender
    if name == "jaxstab":
        _contender = jaxstab_for(case)
    elif name == "numpy":
        from benchmarks import everyday

        _contender = everyday.CASES[case.workload]().peer
    elif case.workload == "mlp":
        from benchmarks import network

        _contender = getattr(network, name)
    else:
        from benchmarks import peers

        peers.resize(case.workload, case.sizes)
        _contender = getattr(peers, name)
    first_call, values = _timed(4)
    trials = len(values)  # a peer may round up to a whole batch
    while (elapsed := _timed(trials)[0]) < seconds / 2:
        trials *= 4
    return first_call, max(len(values), int(trials * seconds / elapsed))


def _timed(trials: int) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    values = _contender(trials)
    return time.perf_counter() - start, values


def _summarised(trials: int) -> tuple[float, float, float]:
    elapsed, values = _timed(trials)
    stderr = float(values.std(ddof=1)) / math.sqrt(len(values))
    return len(values) / elapsed, float(values.mean()), stderr
