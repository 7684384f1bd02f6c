"""The software that trials are computed with."""

import functools
import importlib.metadata
import platform

import jaxstab

_PACKAGES = ("jax", "jaxlib", "equinox", "optax", "numpy", "scipy")


def environment() -> dict[str, str]:
    """The software of this process."""
    return {"jaxstab": jaxstab.__version__} | _underneath()


@functools.cache
def _underneath() -> dict[str, str]:
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    system = {"python": platform.python_version(), "system": platform.platform()}
    return versions | system
