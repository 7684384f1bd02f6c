"""Whose code a module is, and whether what it gives can depend on anything unseen."""

import functools
import importlib.metadata
import re
import sys
import sysconfig
from typing import Any

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))

# Their functions compute from their arguments alone, but for those that `reads_outside` names.
_PURE = frozenset(
    "_functools _operator abc builtins chex cmath collections copyreg dataclasses enum equinox "  # noqa: SIM905
    "flax functools itertools jax jaxlib jaxstab jaxtyping math ml_dtypes numbers numpy operator "
    "optax scipy sklearn types typing".split()
)
_OUTSIDE_PACKAGES = frozenset(
    "h5py http importlib requests shelve socket sqlite3 subprocess urllib".split()  # noqa: SIM905
)
_OUTSIDE_NAMES = re.compile(
    r"open|input|eval|exec|globals|modules|__import__|__globals__|environ|getenv|argv|stdin|FLAGS"
    r"|(load|read)(_.*|txt|mat|lines?)?|fetch_.*|fromfile|genfromtxt|memmap"
    r"|listdir|scandir|iterdir|r?glob|exists|is_?file"
)

_SKLEARN_LOOKS = ("display", "print_changed_only", "skip_parameter_validation")


def package_of(module: str | None) -> str:
    return (module or "builtins").partition(".")[0]


def is_users(module: str | None) -> bool:
    """Whether a module is the user's own, and not jaxstab or an installed package."""
    if package_of(module) == "jaxstab" or package_of(module) in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return not file.startswith(_INSTALLED) and "site-packages" not in file


def is_pure(module: str | None) -> bool:
    return package_of(module) in _PURE and not (module or "").startswith("numpy.random")


def reads_outside(name: str) -> bool:
    """Whether a function, attribute or package of this name reads files, settings or a network."""
    return name in _OUTSIDE_PACKAGES or _OUTSIDE_NAMES.fullmatch(name) is not None


def sklearn_config() -> dict[str, Any]:
    """What `set_config` has changed in this thread, of all that can change a fit."""
    if (module := sys.modules.get("sklearn._config")) is None or not hasattr(module, "get_config"):
        return {}
    defaults = getattr(module, "_global_config", {})
    return {
        name: value
        for name, value in module.get_config().items()
        if name not in _SKLEARN_LOOKS and value != defaults.get(name)
    }


@functools.cache
def version_of(package: str) -> str:
    if package in sys.stdlib_module_names:
        return ""
    version = getattr(sys.modules.get(package), "__version__", None)
    return str(version or [*map(importlib.metadata.version, _distributions().get(package, ()))])


_distributions = functools.cache(importlib.metadata.packages_distributions)
