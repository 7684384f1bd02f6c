"""Whose code a module is, and whether what it gives can depend on anything unseen."""

import functools
import os
import re
import site
import sys
from pathlib import Path
from typing import Any

from jaxstab.identity.installed import installation_of, installations_at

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
    """Whether a module is the user's own, and not jaxstab or an installed library."""
    package = package_of(module)
    if package == "jaxstab" or package in sys.stdlib_module_names:
        return False
    if (file := _file_of(module or "")) is None:
        return True
    if installation := installation_of(file):
        return installation.is_local_project
    # A system's package manager may keep no record that names the module.
    has_version = hasattr(sys.modules.get(package), "__version__")
    return not (has_version and any(map(Path(file).is_relative_to, site.getsitepackages())))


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


def torch_dtype() -> str | None:
    """PyTorch's default, which a fit takes from the process that traces it, if not float32."""
    default = getattr(sys.modules.get("torch"), "get_default_dtype", None)
    return None if default is None or str(default()) == "torch.float32" else str(default())


@functools.cache
def version_of(package: str) -> str:
    """A library's version, with a hash of its code if the version may not stand for that."""
    if package in sys.stdlib_module_names:
        return ""
    module, file = sys.modules.get(package), _file_of(package)
    paths = [file] if file else getattr(module, "__path__", [])  # a namespace has only folders
    found = [each for path in paths for each in installations_at(path)]
    version = getattr(module, "__version__", None) or [each.metadata.version for each in found]
    return " ".join([str(version), *filter(None, (each.code_hash for each in found))])


def _file_of(module: str) -> str | None:
    """Its own or its package's: a module made in C has none, and `torch.ops` has a made-up one."""
    while module:
        file = getattr(sys.modules.get(module), "__file__", None)
        if isinstance(file, str) and os.path.isabs(file):
            return file
        module = module.rpartition(".")[0]
    return None
