"""Whether jaxstab's own code is as it was. In a checkout its version does not tell."""

import inspect
import os
import sys
from collections.abc import Iterator
from typing import Any

import jaxstab
from jaxstab.identity.digests import digest
from jaxstab.identity.libraries import is_users, package_of


def stamp() -> str | None:
    """Changes with any of its files. None if this process may run other code than they hold."""
    try:
        files = sorted(_files(os.path.dirname(jaxstab.__file__)))
    except OSError:  # it is in an archive, or is being changed
        return None
    if not files or any(changed >= jaxstab._IMPORTED_AT for _, _, changed in files):
        return None
    return None if _is_patched() else digest(files)


def _files(folder: str) -> Iterator[tuple[str, int, int]]:
    for each in list(os.scandir(folder)):
        if each.name.endswith(".py"):
            status = each.stat()  # a copy may keep the time of modification, but not that of change
            yield each.path, status.st_size, max(status.st_mtime_ns, status.st_ctime_ns)
        elif each.is_dir() and each.name != "__pycache__":
            yield from _files(each.path)


def _is_patched() -> bool:
    """Whether a function, class or method of it has been replaced by the user's."""
    ours = [each for name, each in sys.modules.copy().items() if package_of(name) == "jaxstab"]
    members = [member for module in ours for member in [*getattr(module, "__dict__", {}).values()]]
    classes = {c for c in members if isinstance(c, type) and package_of(c.__module__) == "jaxstab"}
    members += [member for kind in classes for member in [*vars(kind).values()]]
    homes = {each for each in map(_home, members) if each and not each.startswith("namedtuple_")}
    return any(map(is_users, homes))


def _home(member: Any) -> str | None:
    """The module of its code. A function's `__module__` may be that of one which it wraps."""
    if isinstance(member, property):
        member = member.fget
    elif isinstance(member, staticmethod | classmethod):
        member = member.__func__
    if inspect.isfunction(member):
        return member.__globals__.get("__name__")
    return member.__module__ if isinstance(member, type) else None
