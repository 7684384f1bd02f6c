"""Turns JAX's persistent compilation cache on, in a folder that is safe to load code from."""

import contextlib
import functools
import os
import platform
import re
import stat
from pathlib import Path

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

from jaxstab.identity.digests import digest

_MOST_BYTES = 2**28
_LEAST_SECONDS = 0.1  # of compiling, for an entry: JAX's own default of 1 would miss small programs


@functools.cache
def enable() -> None:
    """Once for a process, unless its user has a cache of their own."""
    if jax.config.jax_compilation_cache_dir or (folder := _folder()) is None:  # type: ignore[attr-defined]
        return
    with contextlib.suppress(OSError):  # another process was first
        _prune(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    if jax.config.jax_persistent_cache_min_compile_time_secs == 1:  # type: ignore[attr-defined]
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _LEAST_SECONDS)
    compilation_cache.reset_cache()  # JAX decides at its first compilation whether it has one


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
