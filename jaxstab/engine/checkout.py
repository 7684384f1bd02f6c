"""Whether jaxstab's own code is as it was. In a checkout its version does not tell."""

import os
import sys
from collections.abc import Iterator
from types import FunctionType

from jaxstab import startup
from jaxstab.identity.digests import digest
from jaxstab.identity.libraries import is_users, package_of


def stamp() -> str | None:
    """Changes with any of its files. None if this process may run other code than they hold."""
    try:
        files = sorted(_files(os.path.dirname(startup.__file__)))
    except OSError:  # it is in an archive, or is being changed
        return None
    if not files or any(changed >= startup.IMPORTED_AT for _, _, changed in files):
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
    classes = {each for each in members if isinstance(each, type)}
    for kind in classes:
        members += vars(kind).values() if package_of(kind.__module__) == "jaxstab" else ()
    members += [each.fget for each in members if type(each) is property]
    members += [each.__func__ for each in members if type(each) in (staticmethod, classmethod)]
    # A function's `__module__` may be that of one which it wraps.
    homes = {each.__globals__.get("__name__") for each in members if type(each) is FunctionType}
    homes |= {kind.__module__ for kind in classes}
    return any(is_users(each) for each in homes if each and not each.startswith("namedtuple_"))
