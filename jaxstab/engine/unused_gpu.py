"""Notices an NVIDIA GPU that JAX cannot use, since a run then falls back on the CPU in silence."""

import functools
import math
import os
import re
import shutil
import subprocess
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import jax

_DEVICES, _DRIVER = Path("/dev"), Path("/proc/driver/nvidia/version")
_WSL_LIBRARIES = Path("/usr/lib/wsl/lib")  # where Windows puts its driver's files


class _Cuda(NamedTuple):
    """A version of CUDA: the extra that installs JAX for it, and the least that it runs on."""

    version: int
    extra: str
    driver: int
    capability: float


_CUDAS = _Cuda(13, "cuda", 580, 7.5), _Cuda(12, "cuda12", 525, 5.2)


def unused_gpu() -> str | None:
    """What to do about it, or None if there is no such GPU or the user chose the CPU."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    chosen = hidden or jax.config.jax_platforms  # type: ignore[attr-defined]
    if chosen or jax.default_backend() != "cpu":
        return None
    if not any(_DEVICES.glob("nvidia[0-9]*")) and not _is_under_wsl():
        return None
    return (
        f"This machine has an NVIDIA GPU that JAX cannot use, so trials run on the CPU. {_fix()} "
        "To choose the CPU, set JAX_PLATFORMS=cpu."
    )


def unused_by_worker() -> str | None:
    """The same for a worker, whose JAX_PLATFORMS may be the driver's and not the user's choice."""
    platforms = jax.config.jax_platforms  # type: ignore[attr-defined]
    if not platforms or jax.default_backend() != "cpu":
        return unused_gpu()
    if {"cuda", "gpu"} & set(platforms.split(",")):
        return (
            f"JAX_PLATFORMS is {platforms}, but JAX finds no GPU, so trials run on the CPU. Ask "
            "the batch system for one, as with --gres=gpu:1."
        )
    if os.environ.get("CUDA_VISIBLE_DEVICES", "") not in ("", "-1", "NoDevFiles"):
        return (
            f"A GPU is idle and trials run on the CPU, since JAX_PLATFORMS is {platforms}. A Slurm "
            "job inherits that from the driver. Put `export JAX_PLATFORMS=cuda,cpu` in its script."
        )
    return None


def _is_under_wsl() -> bool:
    """There any maker's card is /dev/dxg, and only NVIDIA's driver brings libcuda."""
    return (_DEVICES / "dxg").exists() and any(_WSL_LIBRARIES.glob("libcuda.so*"))


def _fix() -> str:
    (driver, capability), (newest, oldest) = _driver_and_capability(), _CUDAS
    if capability and capability < oldest.capability:
        return f"Its compute capability is {capability}, and JAX needs {oldest.capability} or more."
    if driver and driver < oldest.driver:
        where = " Update it in Windows, and install none inside WSL." * _is_under_wsl()
        return f"Its driver is version {driver}, and JAX needs {oldest.driver} or newer.{where}"
    is_old = (driver or math.inf) < newest.driver or (capability or math.inf) < newest.capability
    suited = _CUDAS[is_old:]
    if any(map(_is_installed, suited)):
        return "To see why, run: JAX_PLATFORMS=cuda python -c 'import jax; jax.devices()'."
    if _is_installed(newest):  # JAX would load either plugin
        plugins = f"jax-cuda{newest.version}-plugin jax-cuda{newest.version}-pjrt"
        return (
            f"It or its driver is too old for CUDA {newest.version}. Run `pip uninstall "
            f"{plugins}`, and install jaxstab with its {oldest.extra} extra."
        )
    advice = f"Install jaxstab with its {suited[0].extra} extra"
    if is_old or (driver and capability):
        return f"{advice}, which suits this card and driver."
    return (
        f"{advice}, or with {oldest.extra} if the driver is older than {newest.driver} or the "
        f"card's compute capability is below {newest.capability}, as on a V100 or GTX 1080."
    )


def _is_installed(cuda: _Cuda) -> bool:
    return any(metadata.distributions(name=f"jax-cuda{cuda.version}-plugin"))


def _driver_and_capability() -> tuple[int | None, float | None]:
    """The driver's version and the oldest card's compute capability, as far as they are known."""
    said = _nvidia_smi()
    driver = re.search(r"\b(\d{3})\.\d+", _DRIVER.read_text() if _DRIVER.exists() else said)
    capabilities = map(float, re.findall(r", (\d+\.\d+)$", said, re.MULTILINE))
    return driver and int(driver[1]), min(capabilities, default=None)


@functools.cache  # it can take a second, and each run asks
def _nvidia_smi() -> str:
    program = shutil.which("nvidia-smi") or _WSL_LIBRARIES / "nvidia-smi"
    query = [program, "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
