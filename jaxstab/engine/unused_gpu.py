"""Notices an NVIDIA GPU that JAX cannot use, since a run then falls back on the CPU in silence."""

import os
import re
from importlib import metadata
from pathlib import Path

import jax

_DEVICES, _DRIVER = Path("/dev"), Path("/proc/driver/nvidia/version")
_LEAST_DRIVER = {13: 580, 12: 525}  # for each version of CUDA
_EXTRAS = {13: "cuda", 12: "cuda12"}


def unused_gpu() -> str | None:
    """What to do about it, or None if there is no such GPU or the user chose the CPU."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    chosen = hidden or jax.config.jax_platforms  # type: ignore[attr-defined]
    if chosen or jax.default_backend() != "cpu" or not any(_DEVICES.glob("nvidia[0-9]*")):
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


def _fix() -> str:
    version = re.search(r"\b(\d{3})\.\d+", _DRIVER.read_text() if _DRIVER.exists() else "")
    driver = int(version[1]) if version else _LEAST_DRIVER[13]
    cuda = next((cuda for cuda, least in _LEAST_DRIVER.items() if driver >= least), None)
    if cuda is None:
        return f"Its driver is version {driver}, and JAX needs {_LEAST_DRIVER[12]} or newer."
    if any(metadata.distributions(name=f"jax-cuda{cuda}-plugin")):
        return "To see why, run: JAX_PLATFORMS=cuda python -c 'import jax; jax.devices()'."
    return f"Install jaxstab with its {_EXTRAS[cuda]} extra, which suits this driver."
