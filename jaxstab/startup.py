"""A process's start: importing only what it needs, and whether JAX can run in it.

Where JAX cannot, it hangs or gives no reason.
"""

import contextlib
import gc
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import lazy_loader

from jaxstab import checks

IMPORTED_AT = time.time_ns()  # before any other module that a trial runs
_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
_EXTRAS = {"cuda": "cuda", "gpu": "cuda", "tpu": "tpu"}
_forked = False


def lazy_names(package: str, file: str) -> tuple[Callable[[str], Any], Any, list[str]]:
    """A package's `__getattr__`, `__dir__` and `__all__`, from the stub beside its file."""
    get, listing, names = lazy_loader.attach_stub(package, file)
    return importing()(get), listing, names


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """For work that makes many lasting objects. The collector would take a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """The same for imports, whose objects then join the oldest generation without a search."""
    before = len(sys.modules)
    with without_collection():
        yield
        if len(sys.modules) > before and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()


def require_jax() -> None:
    """Start JAX, or say why it cannot."""
    require_unforked()
    import jax

    try:
        jax.local_devices()
    except (RuntimeError, AssertionError) as error:  # the second, without a word, for a missing GPU
        if not (asked := jax.config.jax_platforms):  # type: ignore[attr-defined]
            raise
        raise ValueError(_advice(asked, str(error))) from None


def require_unforked() -> None:
    if _forked:
        raise ValueError(
            "This process was forked after JAX had started, and JAX would hang in it. Start "
            'processes with multiprocessing.get_context("spawn"). One run already uses every '
            "core, and `sweep` runs many."
        )


def _advice(asked: str, error: str) -> str:
    names = [name.strip() for name in asked.split(",")]
    culprit = next((name for name in names if f"backend '{name}'" in error), names[0])
    if culprit not in (*_PLATFORMS, *_EXTRAS):
        fix = checks.suggestion(culprit, _PLATFORMS)
        return f"JAX_PLATFORMS is {asked!r}, and JAX knows no platform {culprit!r}. {fix}"
    hardware = "TPU" if culprit == "tpu" else "CPU" if culprit == "cpu" else "GPU"
    reason = error.partition(": ")[2].partition(" (set JAX_PLATFORMS")[0].partition("\n")[0]
    fix = "To run on the CPU, unset it or set JAX_PLATFORMS=cpu."
    if culprit in _EXTRAS:
        fix += f" To use a {hardware} that is there, install jaxstab[{_EXTRAS[culprit]}]."
    if _EXTRAS.get(culprit) == "cuda":
        fix += " A driver below 580, or a card below compute capability 7.5, needs jaxstab[cuda12]."
    reason = f" JAX says: {reason.rstrip('.')}." if reason else ""
    return f"JAX_PLATFORMS is {asked!r}, but JAX finds no {hardware} here. {fix}{reason}"


def _jax_has_started() -> bool:
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def _note_fork() -> None:
    global _forked
    _forked = _jax_has_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
if _jax_has_started():
    import psutil

    # The fork may lie before this import. It leaves none of XLA's threads.
    _forked = psutil.Process().num_threads() <= threading.active_count()
