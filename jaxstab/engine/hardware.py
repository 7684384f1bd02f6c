"""The devices of this machine: which there are, their memory, and how each likes its work."""

import collections
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import psutil

from jaxstab.engine import control_groups
from jaxstab.engine.cost import Cost
from jaxstab.engine.unused_gpu import unused_gpu
from jaxstab.notes import Note

Device = Any  # `jax.Device`, which type checkers cannot see
Devices = Device | Sequence[Device] | str | None
# That a CPU's compiler spends. With "some" it takes half the time, and the code up to 4 times as
# long. With "none" it takes a fifth, and the code 3 to 20 times as long.
Effort = Literal["none", "some", "full"]


class BatchLimits(NamedTuple):
    """How much a kind of device should be given at once.

    Attributes:
        array_bytes: The largest array of a batch.
        work: The array elements that a batch computes.
        trials: The trials of a batch.
        elements_per_operation: Below this, starting an operation costs more than doing it. A
            batch may then outgrow `array_bytes`, as in a long loop of small steps.
        values_per_call: The output buffer of one call, which holds at least one batch.
        calls_in_flight: Per thread. With two, the host handles one while the device runs the other.
    """

    array_bytes: int
    work: int
    trials: int
    elements_per_operation: int
    values_per_call: int
    calls_in_flight: int


# A core is fastest while a batch stays in its cache. An accelerator wants all that it can get.
_CPU = BatchLimits(600_000, 2**31, 2**9, 640, values_per_call=2**17, calls_in_flight=1)
_ACCELERATOR = BatchLimits(2**31, 2**39, 2**18, 2**20, values_per_call=0, calls_in_flight=2)
_MOST_OUTGROWTH = 16
_FEWEST_IN_SMALL_STEPS = 4  # with fewer trials, SGD on wide rows is half as fast
_LANES = 64  # a shorter loop is unrolled, and then not vectorised

_UNWANTED_CPU_PASSES = (
    "cpu-parallel-task-assigner",  # each core runs trials of its own
    "cse_barrier_expander",  # it would erase what `kernels.fusion` asks for
    "small-while-loop-hoisting",  # a hoisted loop cannot hold a barrier
)
_CPU_COMPILER_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_disable_hlo_passes": ",".join(_UNWANTED_CPU_PASSES),
}
_LEVEL = "xla_backend_optimization_level"
_BY_EFFORT: dict[Effort, dict[str, Any]] = {"none": {_LEVEL: 0}, "some": {}, "full": {}}
if jax.__version_info__ < (0, 11):  # later ones drop the emitters that are quickest to compile
    # Each of the usual 32 parts would copy the module that those emitters fill.
    _OLD = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 2}
    _BY_EFFORT |= {"none": _OLD | {_LEVEL: 0}, "some": _OLD | {_LEVEL: 1}}
_WORK_PER_EQUATION = 2**19  # beyond which unoptimised code loses more than it saves in compiling
_SAVED_IN_ANY = 2**10  # equations: even a short program takes a while to optimise
_WORTH_FULL_EFFORT = 32  # times that work


def choose_devices(devices: Devices, prefer_cpu: bool = False) -> list[Device]:
    """With `prefer_cpu` the default is the CPU, since one thread for each GPU leaves cores idle."""
    if prefer_cpu:
        _require_cpu()
    if devices is None and not prefer_cpu:
        devices = jax.config.jax_default_device  # type: ignore[attr-defined]
    if devices is None:
        return jax.local_devices(backend="cpu" if prefer_cpu else None)
    if isinstance(devices, str):
        try:
            return jax.local_devices(backend=devices)
        except RuntimeError:
            raise ValueError(
                f"JAX sees no {devices!r} device here, only {jax.default_backend()!r}. "
                "Leave devices out, or install JAX for that hardware."
            ) from None
    chosen: list[Device] = list(devices) if isinstance(devices, Sequence) else [devices]
    if not chosen or not all(isinstance(device, jax.Device) for device in chosen):
        raise ValueError(
            f'devices must be JAX devices, such as jax.devices()[:2], or a platform such as "cpu"; '
            f"got {devices!r}."
        )
    if len({device.platform for device in chosen}) > 1:
        raise ValueError("devices must all be of one platform: GPUs, TPUs or CPUs.")
    if not set(chosen) <= set(jax.local_devices(backend=chosen[0].platform)):
        raise ValueError(
            "Some of these devices belong to other hosts. Choose from jax.local_devices(), and "
            'divide a sweep among the hosts with shard="host".'
        )
    return list(dict.fromkeys(chosen))


def _require_cpu() -> None:
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError:
        asked = jax.config.jax_platforms  # type: ignore[attr-defined]
        raise ValueError(
            "This runs code outside JAX, such as a scikit-learn estimator. JAX calls that through "
            f"its CPU device, which JAX_PLATFORMS={asked} leaves out. "
            f"Set JAX_PLATFORMS={asked},cpu."
        ) from None


def notes_on(devices: Devices, sharded: bool) -> list[Note]:
    """What may be amiss with this choice of devices."""
    found = [unused_gpu()] if (devices or jax.config.jax_default_device) is None else []  # type: ignore[attr-defined]
    if jax.process_count() > 1 and not sharded and isinstance(devices, str | None):
        found.append(
            f"JAX spans {jax.process_count()} hosts here, and each computes on its own devices "
            "alone. Hosts that make the same call repeat the same trials, so their results must "
            'not be pooled. To divide the trials among them, run a sweep with shard="host" or '
            "--shard host."
        )
    return [Note(each, UserWarning) for each in found if each]


def threads(devices: list[Device], cores: int | None = None) -> list[Device]:
    """One entry per thread that feeds a device.

    XLA's CPU device runs calls from different threads side by side. So one thread per core uses
    them all, with no flag that has to be set before JAX starts.
    """
    if devices[0].platform != "cpu":
        return devices
    return [devices[i % len(devices)] for i in range(max(len(devices), cores or usable_cores()))]


def describe(threads: list[Device]) -> str:
    if threads[0].platform == "cpu":
        return f"CPU, {len(threads)} thread{'s' * (len(threads) > 1)}"
    kinds = collections.Counter(device.device_kind for device in threads)
    return f"{threads[0].platform.upper()}, " + " and ".join(f"{n} × {k}" for k, n in kinds.items())


def batch_limits(platform: str) -> BatchLimits:
    return _CPU if platform == "cpu" else _ACCELERATOR


def batch_size_for(device: Device, cost: Cost, share: int, host_batch: int = 1) -> int:
    """For a thread that will be given `share` trials, of which it then computes under twice.

    It is a power of two, so that runs of other lengths seldom compile anew.
    """
    if cost.matrices and device.platform == "cpu":  # see `deadlocks_side_by_side`
        return 1
    wanted = _CPU._replace(trials=host_batch) if cost.calls_host else batch_limits(device.platform)
    array, work = max(1, cost.largest_array), max(1, cost.work)
    filling = wanted.elements_per_operation * cost.operations // work
    worth_starting = min(
        max(filling, _FEWEST_IN_SMALL_STEPS) if filling else 0,
        _MOST_OUTGROWTH * wanted.array_bytes // array,
        wanted.trials // _MOST_OUTGROWTH,
    )
    size = max(wanted.array_bytes // array, worth_starting)
    if cost.waits:  # all wait for the slowest, so a batch should be no larger than it must
        size = min(size, 2 * wanted.elements_per_operation * cost.operations // work)
    if cost.lanes:
        size = max(size, min(_LANES, _MOST_OUTGROWTH * wanted.array_bytes // array))
    fitting = min(size, wanted.work // work, wanted.trials, share)
    return 2 ** (max(1, fitting).bit_length() - 1)


def host_batch_for(trials: int) -> int:
    """A call to the host has an unknown price, so a batch of them is a small share of the run."""
    return max(1, min(trials // 32, 16))


def deadlocks_side_by_side(device: Device, cost: Cost, batch_size: int) -> bool:
    """Whether calls must take turns.

    Given a stack of matrices, jaxlib 0.10's LAPACK kernels hand them to XLA's thread pool and wait.
    If every thread of that pool is such a kernel, none is left to do the work.
    """
    return device.platform == "cpu" and cost.matrices * batch_size > 1


def effort_repaid(cost: Cost, trials: int) -> Effort:
    """For a program that will run only these trials. A library does its matrix products."""
    work = trials * (cost.work - cost.products)
    ratio = work / (_WORK_PER_EQUATION * (cost.equations + _SAVED_IN_ANY))
    return "full" if ratio > _WORTH_FULL_EFFORT else "some" if ratio > 1 else "none"


def compiler_options(device: Device, cost: Cost, effort: Effort = "full") -> dict[str, Any]:
    if device.platform == "gpu" and cost.adds_in_any_order:  # or equal fits would end apart
        return {"xla_gpu_exclude_nondeterministic_ops": True}
    if device.platform != "cpu":
        return {}
    return _CPU_COMPILER_OPTIONS | _BY_EFFORT[effort]


def is_out_of_memory(error: Exception) -> bool:
    """JAX raises its own error on a program's first call, and a `ValueError` on later ones.

    Only the first has XLA's status code as a field. Both have it in their text.
    """
    is_from_jax = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
    return is_from_jax and "RESOURCE_EXHAUSTED" in str(error)


def free_memory(device: Device) -> int:
    stats = None if device.platform == "cpu" else device.memory_stats()
    if stats and "bytes_limit" in stats:
        return stats["bytes_limit"] - stats.get("bytes_in_use", 0)
    return free_host_memory()


def free_host_memory() -> int:
    """What the machine has free, or what a job's or a container's limit leaves if that is less."""
    limits = control_groups.memory_left(), _address_space_left()
    return int(min(psutil.virtual_memory().available, *limits))


def _address_space_left() -> float:
    """The most that `ulimit -v` can leave, on the systems that enforce it."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return math.inf
    process = psutil.Process()
    limit = process.rlimit(psutil.RLIMIT_AS)[0]
    return math.inf if limit == psutil.RLIM_INFINITY else limit - process.memory_info().rss


def mappings_run_low() -> bool:
    """Whether this process holds half of the memory mappings that Linux allows it."""
    try:
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
        return 2 * Path("/proc/self/maps").read_bytes().count(b"\n") > limit
    except OSError:  # other systems have no such limit
        return False


def usable_cores() -> int:
    """The cores that this process may run on, under any affinity mask or quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, math.ceil(min(cores or 1, control_groups.cpu_quota())))
