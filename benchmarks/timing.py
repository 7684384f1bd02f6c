"""Times contenders in turns. Each has a process of its own, so that its peak memory is its own."""

import contextlib
import math
import multiprocessing
import os
import platform
import re
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks.workloads import Case, call_for

_ROUNDS, _FEWEST_TRIALS, _MOST_TRIALS = 3, 16, 2**27
_MOST_SECONDS = 300  # for one call, after which its process is ended
_contender: Any = None  # of this process


class Timing(NamedTuple):
    trials_per_second: float
    first_call_seconds: float  # nearly all of it compiling, for jaxstab and Numba
    peak_megabytes: float
    mean: float
    stderr: float


@contextlib.contextmanager
def fresh_process() -> Iterator[Callable[..., Any]]:
    """Gives `call(function, *arguments)`, which runs there."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pid = pool.submit(os.getpid).result()

        def call(function, *arguments):
            try:
                return pool.submit(function, *arguments).result(_MOST_SECONDS)
            except TimeoutError:
                os.kill(pid, signal.SIGKILL)
                raise TimeoutError(f"no answer in {_MOST_SECONDS} s") from None

        yield call


def alone(function, *arguments):
    with fresh_process() as call:
        return call(function, *arguments)


def race(case: Case, seconds: float) -> dict[str, Timing | Exception]:
    """The median of warm runs of about `seconds`. Turns let a busy machine slow all alike."""
    found: dict[str, Any] = dict.fromkeys(("jaxstab", *case.peers))
    with contextlib.ExitStack() as stack:
        calls = {name: stack.enter_context(fresh_process()) for name in found}

        def of_each(function, *arguments) -> dict[str, Any]:
            answers = {}
            for name, call in [*calls.items()]:
                try:
                    answers[name] = call(function, name, *arguments)
                except Exception as error:
                    found[name] = error
                    del calls[name]
            return answers

        warm = of_each(_warm_up, case, seconds)
        rounds = [of_each(_summarised, warm) for _ in range(_ROUNDS)]
        for name, last in rounds[-1].items():
            rate = median(each[name][0] for each in rounds)
            found[name] = Timing(rate, warm[name][0], *last[1:])
    return found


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
    elif case.workload == "mlp" or name.endswith("_jit_vmap"):
        from benchmarks import network, plain

        _contender = getattr(network if case.workload == "mlp" else plain, name)
    else:
        from benchmarks import peers

        peers.resize(case.workload, case.sizes)
        _contender = getattr(peers, name)
    first_call, values = _timed(_contender, 4)
    return first_call, trials_in(_contender, seconds, len(values))  # a peer may fill a batch


def trials_in(contender: Callable[[int], Any], seconds: float, trials: int) -> int:
    """How many take about `seconds`. An accelerator may compile anew for each length."""

    def is_long() -> bool:
        return elapsed >= seconds / 2 or trials == _MOST_TRIALS

    while True:
        elapsed = _timed(contender, trials)[0]
        if is_long():
            elapsed = min(elapsed, _timed(contender, trials)[0])
        if is_long():
            return min(max(_FEWEST_TRIALS, int(trials * seconds / elapsed)), _MOST_TRIALS)
        trials = min(int(trials * seconds * 0.75 / elapsed) + 1, _MOST_TRIALS)


def _timed(contender: Callable[[int], Any], trials: int) -> tuple[float, Any]:
    start = time.perf_counter()
    values = contender(trials)
    return time.perf_counter() - start, values


def _summarised(name: str, warm: dict[str, tuple[float, int]]) -> tuple[float, ...]:
    elapsed, values = _timed(_contender, warm[name][1])
    stderr = float(values.std(ddof=1)) / math.sqrt(len(values))
    return len(values) / elapsed, peak_megabytes(), float(values.mean()), stderr
