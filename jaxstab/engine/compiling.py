"""Compiles a loop through JAX's persistent cache, which is pointed at our folder for that long."""

import contextlib
import functools
import os
import platform
import re
import stat
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

from jaxstab.engine.hardware import is_out_of_memory
from jaxstab.identity.digests import digest

_MOST_BYTES = 2**28
_ENTRIES = "jit_run_batches*"
_TURN = threading.Condition()
_AT_WORK: list[Path | None] = []  # the folder of each compilation that is under way
_CONFIGURED = contextlib.ExitStack()


def compiled(lowered: Any, options: dict[str, Any], *, cache: bool) -> Any:
    """`lowered`, compiled now or by an earlier process."""
    with _turn(_folder() if cache else None):
        return _compile(lowered, options)


@contextlib.contextmanager
def _turn(folder: Path | None) -> Iterator[None]:
    """JAX has one cache for the whole process, so compilations overlap only if they share it."""
    with _TURN:
        _TURN.wait_for(lambda: set(_AT_WORK) <= {folder})
        if folder is not None and not _AT_WORK:
            _CONFIGURED.enter_context(_cache_in(folder))
        _AT_WORK.append(folder)
    try:
        yield
    finally:
        with _TURN:
            _AT_WORK.pop()
            if not _AT_WORK:
                _TURN.notify_all()
                _CONFIGURED.close()


def _compile(lowered: Any, options: dict[str, Any]) -> Any:
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError as error:
        if not options or is_out_of_memory(error):
            raise
        return lowered.compile()  # the options only tune, and a later XLA may not take them


@contextlib.contextmanager
def _cache_in(folder: Path) -> Iterator[None]:
    def configure(settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    ours = {
        "jax_compilation_cache_dir": str(folder),
        "jax_persistent_cache_min_compile_time_secs": 0.0,
    }
    theirs = {name: getattr(jax.config, name) for name in ours}
    try:
        configure(ours)
        with warnings.catch_warnings(record=True) as complaints:
            warnings.filterwarnings("always", ".*persistent compilation cache")
            yield
    finally:
        configure(theirs)
    # JAX never writes over an entry that it could not read.
    damaged = any("Error reading" in str(each.message) for each in complaints)
    with contextlib.suppress(OSError):  # another process was first
        _prune(folder, 0 if damaged else _MOST_BYTES)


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


def _prune(folder: Path, room: float) -> None:
    """Keep the entries that were last used. JAX's own limit needs a lock file."""
    entries = [(entry.stat(), entry) for entry in folder.glob(_ENTRIES)]
    for status, entry in sorted(entries, key=lambda each: -max(each[0].st_atime, each[0].st_mtime)):
        room -= status.st_size
        if room < 0:
            entry.unlink()


@functools.cache
def _processor() -> str:
    """Tells this kind of processor from another that shares the home folder."""
    try:
        described = Path("/proc/cpuinfo").read_text()
    except OSError:
        return digest([platform.machine(), platform.processor()])[:8]
    facts = re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", described, re.M)
    return digest(sorted(set(facts)))[:8]
