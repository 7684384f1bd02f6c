"""What a later process can reuse, in a folder that is safe to load code from.

A program of jaxstab's and its libraries' code alone is stored here whole, under a key that needs no
trace. Any other is traced again, and then found in JAX's own compilation cache, in the same folder.
"""

import contextlib
import functools
import hashlib
import io
import os
import pickle
import platform
import re
import stat
import threading
from pathlib import Path
from typing import Any, NamedTuple

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

from jaxstab.engine import checkout
from jaxstab.engine.software import environment
from jaxstab.identity.digests import digest
from jaxstab.identity.libraries import version_of

_MOST_BYTES = 2**28
_LEAST_SECONDS = 0.1  # of compiling, for an entry: JAX's own default of 1 would miss small programs
_COMPILER_FLAGS = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")
_ENABLING = threading.Lock()


class Entry(NamedTuple):
    """A file for one value. It begins with a checksum, so one that is damaged holds nothing."""

    path: Path

    def read(self) -> Any:
        """The value, or None."""
        with contextlib.suppress(Exception):
            held = self.path.read_bytes()
            if held[:32] == self._checksum(held[32:]):
                return pickle.loads(held[32:])
        return None

    def write(self, value: Any) -> None:
        with contextlib.suppress(Exception):  # the disk may be full, or the value not pickle
            held = pickled(value)
            self.path.write_bytes(self._checksum(held) + held)

    def part(self, *key: Any) -> "Entry | None":
        """The entry for something that is made from this one, maybe much later."""
        found = _entry_in(self.path.parent, [self.path.name, key])
        return found if os.path.exists(found.path) or checkout.stamp() else None

    def _checksum(self, held: bytes) -> bytes:
        return hashlib.sha256(self.path.name.encode() + held).digest()


def entry(*key: Any) -> Entry | None:
    """For this key, under the present software and settings. None if nothing may be stored."""
    folder = enable()
    if folder is None or not jax.config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
        return None
    if (source := checkout.stamp()) is None:
        return None
    software = [source, environment(), *map(version_of, ("jax", "jaxlib", "equinox", "numpy"))]
    return _entry_in(folder, [key, software])


def _entry_in(folder: Path, key: Any) -> Entry:
    settings = {name: repr(value) for name, value in jax.config.values.items()}
    flags = [os.environ.get(name) for name in _COMPILER_FLAGS]
    return Entry(folder / f"jaxstab-{digest([key, settings, flags])}-cache")


def pickled(value: Any) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        # A module's tree structure holds a marker of Equinox's, which it knows by its identity.
        kind = type(thing)
        is_marker = kind.__name__ == "_Missing" and kind.__module__.startswith("equinox.")
        return (_the_marker, (kind,)) if is_marker else NotImplemented


def _the_marker(kind: type) -> Any:
    return jax.tree.unflatten(jax.tree.structure(kind()), [])


def enable() -> Path | None:
    """Turn JAX's cache on, once for a process, unless its user has one. Gives the folder."""
    with _ENABLING:
        return _enabled()


@functools.cache
def _enabled() -> Path | None:
    if jax.config.jax_compilation_cache_dir or (folder := _folder()) is None:  # type: ignore[attr-defined]
        return None
    with contextlib.suppress(OSError):  # another process was first
        _prune(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    if jax.config.jax_persistent_cache_min_compile_time_secs == 1:  # type: ignore[attr-defined]
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _LEAST_SECONDS)
    compilation_cache.reset_cache()  # JAX decides at its first compilation whether it has one
    return folder


def _folder() -> Path | None:
    """The cache's folder, unless it is turned off or others could plant code in it."""
    chosen = os.environ.get("JAXSTAB_CACHE")
    if chosen == "off":
        return None
    try:
        root = Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("jaxstab")
        root.mkdir(0o700, parents=True, exist_ok=True)
        status = root.stat()
        writable_by_others = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or writable_by_others):
            return None
        (root / _processor()).mkdir(0o700, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return root / _processor()


def _prune(folder: Path) -> None:
    """Keep the entries that were last used.

    JAX's own limit locks a file for each read, which the jobs on a shared disk would queue for.
    """
    room, entries = _MOST_BYTES, [(entry.stat(), entry) for entry in folder.glob("*-cache")]
    for status, entry in sorted(entries, key=lambda each: -max(each[0].st_atime, each[0].st_mtime)):
        room -= status.st_size
        if room < 0 or not status.st_size:  # JAX never writes over what a full disk left empty
            entry.unlink()


def _processor() -> str:
    """Tells this kind of processor from another that shares the home folder."""
    try:
        described = Path("/proc/cpuinfo").read_text()
    except OSError:
        return digest([platform.machine(), platform.processor()])[:8]
    facts = re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", described, re.M)
    return digest(sorted(set(facts)))[:8]
