"""The software that trials are computed with."""

import importlib.metadata
import platform

import jaxstab

_PACKAGES = ("jax", "jaxlib", "equinox", "optax", "numpy", "scipy")


def environment() -> dict[str, str]:
    """The software of this process."""
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    system = {"python": platform.python_version(), "system": platform.platform()}
    return {"jaxstab": jaxstab.__version__} | versions | system
